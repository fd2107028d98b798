"""The client's side of steering: sessions, messages and Stop, from any process that can open the ledger."""

from collections.abc import Mapping, Sequence

from permission_system.errors import Refusal
from permission_system.ledger import entries, fence, journal, sessions, upkeep
from permission_system.ledger.clients import acting, wait_until
from permission_system.ledger.database import Ledger
from permission_system.ledger.models import Guard, Page, SessionInfo, checked_name, refusing
from permission_system.ledger.states import TICKET
from permission_system.steering import actions
from permission_system.steering.models import Message, Placement, Snapshot, StopRequest, StopResult, Ticket


class Steering:
    """The running agents on one ledger, to list, send messages to and stop. It is `system.steering`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def sessions(self) -> list[SessionInfo]:
        """The open sessions of live owners, oldest first."""
        upkeep.sweep(self._ledger)
        return [session.info() for session in sessions.still_open(self._ledger)]

    def guard(self, session_id: str) -> Guard:
        """The session's turn as it is now, to pass to `steer`."""
        return actions.find_session(self._ledger, session_id).guard()

    def snapshot(self, session_id: str, message_id: str | None = None) -> Snapshot:
        """The session with its unsettled tickets, and that of `message_id` in any state, if it was ever recorded."""
        upkeep.sweep(self._ledger)
        with self._ledger.write() as transaction:  # for the lock: these reads must agree
            session = actions.find_session(transaction, session_id)
            tickets = actions.waiting(transaction, session_id)
            asked = entries.get(transaction, TICKET, actions.ticket_id(session_id, message_id))
            cursor = journal.head(transaction)
        if asked and asked.closed:
            tickets.append(asked)
        return Snapshot(session=session.info(), tickets=tuple(map(actions.ticket_of, tickets)), cursor=cursor)

    def ticket(self, session_id: str, message_id: str) -> Ticket:
        """What became of one message. `not_found` means that it was never recorded, and so has not run."""
        upkeep.sweep(self._ledger)
        return actions.ticket_of(actions.find_ticket(self._ledger, session_id, message_id))

    def history(self, *, session_id: str | None = None, limit: int = 100, after: str | None = None) -> Page[Ticket]:
        """Settled tickets, the latest first."""
        return entries.page(self._ledger, TICKET, actions.ticket_of, session_id, limit, after, settled=True)

    def steer(
        self,
        session_id: str,
        text: str,
        *,
        message_id: str | None = None,
        guard: Guard | Mapping[str, object] | None = None,
        placement: Placement = "current_turn",
        attachments: Sequence[str] = (),
        origin_epoch: str | None = None,
        by: str | None = None,
    ) -> Ticket:
        """Record a message, in the same step as checking its guard. The same `message_id` again gets the same ticket.

        With `origin_epoch`, a message that an earlier owner never recorded is `not_found`, and does not run.
        """
        with refusing("invalid_request", "The message cannot be sent"):
            message = Message.model_validate(
                {
                    "message_id": checked_name(fence.new_id() if message_id is None else message_id, "A message id"),
                    "text": text,
                    "attachments": attachments,
                    "placement": placement,
                    "guard": guard,
                    "origin_epoch": origin_epoch,
                }
            )
        try:
            return self._accept(session_id, message, by)
        except fence.OwnerGone:  # its session is closed by now, so there is a definite reply
            return self._accept(session_id, message, by)

    def stop(
        self,
        session_id: str,
        *,
        turn_id: str | None = None,
        message_id: str | None = None,
        operation_id: str | None = None,
        origin_epoch: str | None = None,
        wait: float = 0,
        by: str | None = None,
    ) -> StopResult:
        """Interrupt exactly this turn, or retract exactly this ticket or, if it was admitted, interrupt its turn.

        `wait` is how long to await the turn's end. `outcome_unknown` asks for a retry with the same `operation_id`.
        """
        with refusing("invalid_request", "The Stop cannot be sent"):
            request = StopRequest(
                operation_id=operation_id or fence.new_id(),
                turn_id=turn_id,
                message_id=message_id,
                origin_epoch=origin_epoch,
            )
        with acting(self._ledger) as transaction:
            receipt = actions.stop(transaction, session_id, request, by)
        if wait and not wait_until(self._ledger, lambda: actions.is_torn_down(self._ledger, receipt), wait):
            raise Refusal("outcome_unknown", "The turn was told to stop, but has not ended yet")
        return StopResult.model_validate_json(receipt.result or "")

    def _accept(self, session_id: str, message: Message, by: str | None) -> Ticket:
        with acting(self._ledger) as transaction:
            return actions.accept(transaction, session_id, message, by)
