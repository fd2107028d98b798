"""What one client knows about one session, as a state machine free of I/O.

Feed it replies, events and snapshots; it returns the requests to make and the updates to show. It keeps the active
turn and the pending message apart, takes a message's fate only from a reply, an admission or a snapshot that names
that message, and never guesses it from a turn's end or an empty queue.
"""

from collections import deque
from dataclasses import dataclass
from typing import Any

from permission_hookspecs.events import MessageAdmission
from permission_system.errors import Code, Refusal
from permission_system.ledger.models import Guard, SessionInfo
from permission_system.steering.models import Message, Placement, Snapshot, StopRequest, StopResult, Ticket

MAX_BUFFERED = 10_000

_UNCERTAIN = (None, "unavailable", "outcome_unknown")  # None: no reply came


@dataclass(frozen=True)
class Output:
    """An event of a turn that this client follows."""

    turn_id: str
    event: Any


@dataclass(frozen=True)
class Admitted:
    """A message reached the agent, in the turn `turn_id`."""

    message: Message
    turn_id: str


@dataclass(frozen=True)
class Unsent:
    """A message did not reach the agent and never will. Its attachments are still staged."""

    message: Message
    cause: str  # retracted, abandoned, or a refusal's code


Update = Output | Admitted | Unsent


class SessionView:
    """One client's picture of a session: `session`, its `active_turn`, and the `pending` message, if any."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.session = snapshot.session
        self.active_turn = snapshot.session.turn_id
        self.pending: Message | None = None  # to retry after a lost reply, send it again as it is
        self.staged: list[str] = []
        self.stopping: StopRequest | None = None
        self.closed = False
        self._unresolved_stop: StopRequest | None = None
        self._buffer: deque[Output] = deque(maxlen=MAX_BUFFERED)
        self._ended: deque[str] = deque(maxlen=64)

    def stage(self, *attachments: str) -> None:
        self.staged += [each for each in dict.fromkeys(attachments) if each not in self.staged]

    def send(
        self, text: str, message_id: str, *, guard: Guard | None = None, placement: Placement = "current_turn"
    ) -> Message:
        """The request to make. One message is pending at a time."""
        if self.closed:
            raise Refusal("unavailable", "This client is closed")
        if self.pending:
            raise Refusal("session_busy", "The last message has no outcome yet")
        self.pending = Message(
            message_id=message_id,
            text=text,
            attachments=tuple(self.staged),
            placement=placement,
            guard=guard,
            origin_epoch=self.session.runtime_epoch,
        )
        return self.pending

    def sent(self, ticket: Ticket) -> list[Update]:
        started = ticket.started_turn_id if self._awaits(ticket.message_id) else None
        return [*(self._follow(started) if started else ()), *self.on_admission(ticket)]

    def send_failed(self, message_id: str, code: Code | None) -> list[Update]:
        """Only a definite refusal ends the message."""
        return [] if code in _UNCERTAIN else self._settle(message_id, str(code), None)

    def stop(self, operation_id: str) -> StopRequest | None:
        """The request to make: for the pending message, else the active turn. None if it would be a duplicate.

        After a Stop with an unknown outcome, the same request is given again, so that its result can be recalled.
        """
        message_id = self.pending.message_id if self.pending else None
        target = (None if message_id else self.active_turn, message_id)
        if self.closed or not any(target) or (self.stopping and self.stopping.target == target):
            return None
        self.stopping = self._unresolved_stop
        if not self.stopping or self.stopping.target != target:
            self.stopping = StopRequest(
                operation_id=operation_id,
                turn_id=target[0],
                message_id=message_id,
                origin_epoch=self.session.runtime_epoch,
            )
        self._unresolved_stop = self.stopping
        return self.stopping

    def stopped(self, request: StopRequest, result: StopResult) -> list[Update]:
        self._finish_stop(request, certain=True)
        if request.message_id is None:
            return []
        # A Stop for a message interrupts only the turn that admitted it.
        return self._settle(request.message_id, "admitted" if result.turn_id else "retracted", result.turn_id)

    def stop_failed(self, request: StopRequest, code: Code | None) -> None:
        self._finish_stop(request, certain=code not in _UNCERTAIN)

    def on_output(self, turn_id: str, event: Any) -> list[Update]:
        """Output of an unknown turn is held back while that turn may turn out to own the pending message."""
        if self.closed:
            return []
        if self.pending and turn_id != self.active_turn:
            self._buffer.append(Output(turn_id, event))
            return []
        return [Output(turn_id, event)]

    def on_admission(self, fact: MessageAdmission | Ticket) -> list[Update]:
        if fact.session_id != self.session.session_id or fact.state in ("queued", "in_flight"):
            return []
        return self._settle(fact.message_id, fact.state, fact.turn_id)

    def on_session(self, session: SessionInfo) -> list[Update]:
        """A report that is older than what is known changes nothing."""
        if self.closed or session.session_id != self.session.session_id or _age(session) < _age(self.session):
            return []
        if self.session.turn_id:
            self._ended.append(self.session.turn_id)
        self.session, self.active_turn = session, session.turn_id
        while session.turn_id and session.turn_id in self._ended:
            self._ended.remove(session.turn_id)
        return self._follow(session.turn_id) if session.turn_id else []

    def on_snapshot(self, snapshot: Snapshot) -> list[Update]:
        """After a reconnect. Ask for it with the pending message's id; if that stays pending, send it again."""
        updates = [update for ticket in snapshot.tickets for update in self.on_admission(ticket)]
        return updates + self.on_session(snapshot.session)

    def close(self) -> None:
        """Nothing is reported or consumed afterwards."""
        self.closed = True
        self._buffer.clear()

    def _awaits(self, message_id: str) -> bool:
        return not self.closed and self.pending is not None and self.pending.message_id == message_id

    def _settle(self, message_id: str, fate: str, turn_id: str | None) -> list[Update]:
        if self.pending is None or not self._awaits(message_id):
            return []
        message, self.pending = self.pending, None
        updates: list[Update] = [Unsent(message, fate)]
        if fate == "admitted" and turn_id:
            self.staged = [each for each in self.staged if each not in message.attachments]
            updates = [Admitted(message, turn_id), *self._follow(turn_id)]
        self._buffer.clear()
        return updates

    def _follow(self, turn_id: str) -> list[Update]:
        if turn_id not in self._ended:
            self.active_turn = turn_id
        replay: list[Update] = [output for output in self._buffer if output.turn_id == turn_id]
        self._buffer = deque((output for output in self._buffer if output.turn_id != turn_id), MAX_BUFFERED)
        return replay

    def _finish_stop(self, request: StopRequest, certain: bool) -> None:
        if self.stopping == request:
            self.stopping = None
        if certain and self._unresolved_stop == request:
            self._unresolved_stop = None


def _age(session: SessionInfo) -> tuple[int, int, int]:
    return session.generation, session.guard.run, session.guard.context_revision
