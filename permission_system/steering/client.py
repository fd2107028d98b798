"""The client's side of steering: sessions, messages and Stop, from any process that can open the ledger."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from permission_hookspecs.events import MessageAdmission
from permission_hookspecs.tenants import Tenants, local_id, reaches
from permission_system.errors import GuardConflict, Refusal
from permission_system.events.masking import mask
from permission_system.ledger import entries, fence, journal, sessions, upkeep
from permission_system.ledger.clients import acting, wait_until
from permission_system.ledger.database import Ledger, Reader, Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.models import Guard, Page, SessionInfo, checked_name, refusing
from permission_system.ledger.sessions import SessionRow
from permission_system.ledger.states import STOP, TICKET, Kind
from permission_system.steering import models, turns

_LIKE = "SELECT id FROM sessions WHERE id LIKE :pattern ESCAPE '!'"


class Steering:
    """The running agents on one ledger, to list, send messages to and stop. It is `system.steering`."""

    def __init__(self, ledger: Ledger, tenants: Tenants = None) -> None:
        self._ledger = ledger
        self._tenants = tenants

    def sessions(self) -> list[SessionInfo]:
        """The open sessions of live owners, oldest first."""
        upkeep.sweep(self._ledger)
        return [session.info() for session in sessions.still_open(self._ledger, self._tenants)]

    def resolve(self, name: str) -> str:
        """The id of the session that a person means: by its id, its agent's name or the start of its id.

        A tenant may be left out of the id. An open session comes before a closed one.
        A name that fits several is refused, with their ids.
        """
        running = self.sessions()
        pattern = "%{}%".format(re.sub("[!%_]", r"!\g<0>", name))
        rows = self._ledger.rows(_LIKE, pattern=pattern) if name and name.isprintable() else []
        known = (id for (id,) in rows if reaches(self._tenants, id))
        ids = {id for id in known if id.startswith(name) or local_id(id).startswith(name)}
        if name in ids:
            return name
        ids = {id for id in ids if local_id(id) == name} or ids
        named = [each.session_id for each in running if each.agent == name]
        found = named or [each.session_id for each in running if each.session_id in ids] or sorted(ids)
        if not found:
            raise Refusal("not_found", f"There is no session {name[:100]!r}")
        return models.only_match(name, found)

    def guard(self, session_id: str) -> Guard:
        """The session's turn as it is now, to pass to `steer`."""
        self._require(session_id)
        return _find_session(self._ledger, session_id).guard()

    def snapshot(self, session_id: str, message_id: str | None = None) -> models.Snapshot:
        """The session with its unsettled tickets, and that of `message_id` in any state, if it was ever recorded."""
        self._require(session_id)
        upkeep.sweep(self._ledger)
        with self._ledger.write() as transaction:  # for the lock: these reads must agree
            session = _find_session(transaction, session_id)
            tickets = turns.waiting(transaction, session_id)
            asked = entries.get(transaction, TICKET, ticket_id(session_id, message_id))
            cursor = journal.head(transaction)
        if asked and asked.closed:
            tickets.append(asked)
        return models.Snapshot(session=session.info(), tickets=tuple(map(turns.ticket_of, tickets)), cursor=cursor)

    def ticket(self, session_id: str, message_id: str) -> models.Ticket:
        """What became of one message. `not_found` means that it was never recorded, and so has not run."""
        if not reaches(self._tenants, session_id):
            raise _no_ticket(session_id, message_id)
        upkeep.sweep(self._ledger)
        return turns.ticket_of(find_ticket(self._ledger, session_id, message_id))

    def history(
        self, *, session_id: str | None = None, limit: int = 100, after: str | None = None
    ) -> "Page[models.Ticket]":
        """Settled tickets, the latest first."""
        return entries.page(
            self._ledger, TICKET, turns.ticket_of, session_id, limit, after, settled=True, tenants=self._tenants
        )

    def steer(
        self,
        session_id: str,
        text: str,
        *,
        message_id: str | None = None,
        guard: Guard | Mapping[str, object] | None = None,
        placement: models.Placement = "current_turn",
        attachments: Sequence[str] = (),
        origin_epoch: str | None = None,
        by: str | None = None,
    ) -> models.Ticket:
        """Record a message, in the same step as checking its guard. The same `message_id` again gets the same ticket.

        With `origin_epoch`, a message that an earlier owner never recorded is `not_found`, and does not run.
        """
        message = checked_message(text, message_id, guard, placement, attachments, origin_epoch)
        self._require(session_id)
        with suppress(fence.OwnerGone), acting(self._ledger) as transaction:
            return record_message(transaction, session_id, message, by)
        with acting(self._ledger) as transaction:  # the dead owner's session is closed now, so the reply is definite
            return record_message(transaction, session_id, message, by)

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
    ) -> models.StopResult:
        """Interrupt exactly this turn, or retract exactly this ticket or, if it was admitted, interrupt its turn.

        `wait` is how long to await the turn's end. `outcome_unknown` asks for a retry with the same `operation_id`.
        """
        request = checked_stop(turn_id, message_id, operation_id, origin_epoch)
        self._require(session_id)
        with acting(self._ledger) as transaction:
            receipt = record_stop(transaction, session_id, request, by)
        if wait and not wait_until(self._ledger, lambda: _has_ended(self._ledger, receipt), wait):
            raise Refusal("outcome_unknown", "The turn was told to stop, but has not ended yet")
        return models.StopResult.model_validate_json(receipt.result or "")

    def _require(self, session_id: str) -> None:
        if not reaches(self._tenants, session_id):
            raise _no_session(session_id)


def checked_message(
    text: str,
    message_id: str | None,
    guard: Guard | Mapping[str, object] | None,
    placement: models.Placement,
    attachments: Sequence[str],
    origin_epoch: str | None,
) -> models.Message:
    message_id = checked_name(fence.new_id() if message_id is None else message_id, "A message id")
    options = {"attachments": attachments, "placement": placement, "guard": guard, "origin_epoch": origin_epoch}
    with refusing("invalid_request", "The message cannot be sent"):
        return models.Message.model_validate({"message_id": message_id, "text": text, **options})


def checked_stop(
    turn_id: str | None, message_id: str | None, operation_id: str | None, origin_epoch: str | None
) -> models.StopRequest:
    with refusing("invalid_request", "The Stop cannot be sent"):
        return models.StopRequest(
            operation_id=operation_id or fence.new_id(),
            turn_id=turn_id,
            message_id=message_id,
            origin_epoch=origin_epoch,
        )


def _no_session(session_id: str) -> Refusal:
    return Refusal("not_found", f"There is no session {session_id[:100]!r}")


def _no_ticket(session_id: str, message_id: str) -> Refusal:
    return Refusal("not_found", f"Session {session_id[:100]!r} never recorded a message {message_id[:100]!r}")


def _find_session(reader: Reader, session_id: str) -> SessionRow:
    if session := sessions.get(reader, session_id):
        return session
    raise _no_session(session_id)


def ticket_id(session_id: str, message_id: str | None) -> str:
    return fence.digest(TICKET.name, session_id, message_id)


def find_ticket(reader: Reader, session_id: str, message_id: str) -> Entry:
    if entry := entries.get(reader, TICKET, ticket_id(session_id, message_id)):
        return entry
    raise _no_ticket(session_id, message_id)


def record_message(transaction: Transaction, session_id: str, message: models.Message, by: str | None) -> models.Ticket:
    id = ticket_id(session_id, message.message_id)
    fingerprint = fence.digest(message.text, message.placement, *message.attachments)
    if entry := fence.recall(transaction, TICKET, id, fingerprint):
        if not entry.closed:
            fence.require_owner(transaction, entry.host_id)
        return turns.ticket_of(entry)
    session = _find_session(transaction, session_id)
    _check_target(transaction, session, message)
    entry = _entry(transaction, session, TICKET, id, "queued", fingerprint, by)
    disposition = _place(transaction, session, entry, message)
    admission = MessageAdmission(
        session_id=session_id, runtime_epoch=session.epoch, message_id=message.message_id, state="queued"
    )
    ticket = models.Ticket(
        **vars(admission),
        text=message.text,
        attachments=message.attachments,
        placement=message.placement,
        by=by,
        created=entry.created,
        disposition=disposition,
        started_turn_id=session.turn_id if disposition == "turn_started" else None,
    )
    masked = ticket.model_copy(update={"text": mask(ticket.text), "attachments": tuple(map(mask, ticket.attachments))})
    entry.name = ticket.message_id
    entry.identity = admission.model_dump_json(exclude={"turn_id"})
    entry.body = ticket.model_dump_json()
    entry.summary = masked.model_dump_json()
    fence.issue(transaction, entry)
    return ticket


def record_stop(transaction: Transaction, session_id: str, request: models.StopRequest, by: str | None) -> Entry:
    """Returns the receipt. Its note is the run of the turn that it interrupted."""
    id = fence.digest(STOP.name, session_id, request.operation_id)
    fingerprint = fence.digest(request.turn_id, request.message_id)
    if receipt := fence.recall(transaction, STOP, id, fingerprint):
        return receipt
    session = _find_session(transaction, session_id)
    if not session.closed:
        fence.require_owner(transaction, session.host_id)
    run = session.run
    if request.message_id is None:
        result = _interrupt(transaction, session, request.turn_id, request.origin_epoch or session.epoch)
    else:
        result = _stop_ticket(transaction, session, find_ticket(transaction, session_id, request.message_id))
    receipt = _entry(transaction, session, STOP, id, result.outcome, fingerprint, by)
    receipt.result = result.model_dump_json()
    receipt.note = str(run) if result.turn_id else None
    fence.issue(transaction, receipt)
    return receipt


def _has_ended(reader: Reader, receipt: Entry) -> bool:
    now = _find_session(reader, receipt.session_id)
    return bool(now.closed) or (now.epoch, str(now.run), now.turn_state) != (receipt.epoch, receipt.note, "stopping")


def _entry(
    transaction: Transaction, session: SessionRow, kind: Kind, id: str, state: str, fingerprint: str, by: str | None
) -> Entry:
    entry = Entry(id, kind.name, id, session.host_id, session.id, session.epoch, state, "{}", transaction.now)
    return replace(entry, fingerprint=fingerprint, by=by and checked_name(by, "The sender's name"))


def _check_target(transaction: Transaction, session: SessionRow, message: models.Message) -> None:
    if message.origin_epoch not in (None, session.epoch):
        raise Refusal("not_found", "The program that this message was for never recorded it, and is gone")
    if message.guard and (session.closed or session.turn_state == "stopping" or message.guard != session.guard()):
        raise GuardConflict("guard_conflict", "The turn has ended or moved on since you saw it. Nothing was sent")
    if session.closed:
        raise Refusal("not_found", f"Session {session.id!r} is closed")
    fence.require_owner(transaction, session.host_id)


def _place(transaction: Transaction, session: SessionRow, entry: Entry, message: models.Message) -> models.Disposition:
    ahead = entries.still_open(transaction, TICKET, session.id)
    if len(ahead) >= models.MAX_QUEUE:
        raise Refusal("session_busy", f"{models.MAX_QUEUE} messages are already waiting for this session")
    if ahead:
        entry.created = max(entry.created, ahead[-1].created + 1e-6)  # in order even if the clock steps back
    if session.turn_state == "idle" and session.starts_turns:
        turns.reserve_turn(session)
        sessions.save_turn(transaction, session)
        return "turn_started"
    if session.turn_state in ("starting", "running") and message.placement == "current_turn":
        return "steering"
    if session.turn_state == "running":
        entry.note = turns.held_note(session)
    return "followup"


def _interrupt(transaction: Transaction, session: SessionRow, turn_id: str | None, epoch: str) -> models.StopResult:
    if session.closed or (session.turn_id, session.epoch) != (turn_id, epoch):
        raise Refusal("operation_conflict", "That turn is not the active one. Nothing was stopped")
    turns.interrupt_turn(transaction, session)
    sessions.save_turn(transaction, session)
    return models.StopResult(outcome="interrupted", turn_id=turn_id)


def _stop_ticket(transaction: Transaction, session: SessionRow, ticket: Entry) -> models.StopResult:
    match ticket.state:
        case "admitted":
            return _interrupt(transaction, session, ticket.turn_id, ticket.epoch)
        case "in_flight":
            raise Refusal("outcome_unknown", "A turn is taking this message right now. Nothing was stopped; try again")
        case "abandoned":
            raise Refusal("operation_conflict", "This message was abandoned, and never ran")
        case "queued":
            fence.move(transaction, ticket, "retracted")
            if session.turn_state == "starting" and not turns.waiting(transaction, session.id):
                turns.end_turn(transaction, session)
                sessions.save_turn(transaction, session)
    return models.StopResult(outcome="retracted", message_id=ticket.name)
