"""Turns: the owner runs them and takes tickets into them, and a client's message or Stop may reserve or end one."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

from permission_hookspecs.events import Why
from permission_hookspecs.lifecycle import TurnEnded, TurnStarted
from permission_system.concurrency import set_result_once, shielded
from permission_system.errors import LedgerError, Refusal
from permission_system.events.masking import masked_end
from permission_system.ledger import entries, fence, journal, keyed_calls, sessions
from permission_system.ledger.database import Reader, Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.models import checked_name
from permission_system.ledger.owner import TICK, OwnedSession
from permission_system.ledger.sessions import SessionRow
from permission_system.ledger.states import FORM, PROMPT, STOP, TICKET
from permission_system.steering.models import Ticket

log = logging.getLogger(__name__)

RETURNED = "returned"  # the note of a ticket that was leased and given back


class TurnKeeper(ABC):
    """Runs one session's turns, one at a time. `Turns` records them in a ledger; a remote agent tells a server."""

    def __init__(self, session_id: str, emit: Callable[[str, Any], object]) -> None:
        """`emit(channel, event)` tells this process, and must not block."""
        self.session_id = session_id
        self.emit = emit
        self.current: Turn | None = None
        self._changed = threading.Event()
        self._unended: set[Turn] = set()  # announced as started, and not yet as ended

    @property
    @abstractmethod
    def closed(self) -> bool: ...

    @abstractmethod
    def begin(self, turn_id: str | None = None) -> "Turn": ...

    @abstractmethod
    def wait_for_input(self, timeout: float | None = None) -> bool: ...

    # `Turn` says what these do.

    @abstractmethod
    def lease(self, turn: "Turn") -> list[Ticket]: ...

    @abstractmethod
    def admit(self, turn: "Turn", names: set[str]) -> None:
        """With no names, only the context has changed."""

    @abstractmethod
    def give_back(self, turn: "Turn", names: set[str]) -> None: ...

    @abstractmethod
    def end(self, turn: "Turn") -> None: ...

    def may_have_messages(self) -> bool:
        return True

    def _follow(self, previous: "Turn | None", turn: "Turn | None") -> None:
        """Tell those who wait that one turn has taken another's place."""
        self._changed.set()
        if previous:
            self._announce_end(previous, None)
            set_result_once(previous._over, None)
        if turn:
            self._unended.add(turn)
            self.emit(TurnStarted.channel, TurnStarted(session_id=self.session_id, turn_id=turn.id))

    def _announce_end(self, turn: "Turn", why: Why | None) -> None:
        with suppress(KeyError):
            self._unended.remove(turn)
            why = "stopped" if turn.stopped else why
            ended = TurnEnded(session_id=self.session_id, turn_id=turn.id, why=why, last_message=turn._last_message)
            self.emit(TurnEnded.channel, ended)

    def _on_release(self) -> None:
        self._changed.set()
        if turn := self.current:
            self._announce_end(turn, "closed")
            turn._mark_stopped()


class Turns(TurnKeeper):
    """The turns of a session that this process owns in the ledger."""

    def __init__(self, owned: OwnedSession) -> None:
        super().__init__(owned.session_id, lambda *told: owned.owner.announce(told[0], told[1], owned.session_id))
        self._owned = owned
        self._owner = owned.owner
        owned.handlers[TICKET.name] = lambda transaction, _: transaction.afterwards.append(self._changed.set)
        owned.handlers[STOP.name] = self._on_stop_recorded
        owned.on_release.append(self._on_release)

    @property
    def closed(self) -> bool:
        return self._owned.closed

    @shielded
    def begin(self, turn_id: str | None = None) -> "Turn":
        """End the running turn and begin the next: the reserved one, if there is one and no other id is given.

        Given the id of the turn that is running and not stopped, it returns that turn.
        """
        previous = self.current
        if previous and previous.id == turn_id and not previous.stopped:
            return previous
        if turn_id is not None:
            checked_name(turn_id, "A turn id")
        with self._owned.owner.write() as transaction:
            session = self._owned.row(transaction)
            begin_turn(transaction, session, turn_id, self.current._stored if self.current else ())
            turn = Turn(self, str(session.turn_id), session.run)
            transaction.in_order.append(partial(self._set_current, turn))
        self._owned.owner.wake()
        return turn

    def wait_for_input(self, timeout: float | None = None) -> bool:
        """Block until a message waits for a turn to begin (True), or the time is up or the session closed (False)."""
        owned = self._owned
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not owned.closed:
            self._changed.clear()
            with suppress(LedgerError):
                session = sessions.get(owned.owner.ledger, owned.session_id)
                if session is None or session.epoch != owned.epoch:
                    break
                if self.current is None and waiting(owned.owner.ledger, session.id):
                    return True
            if (left := deadline - time.monotonic()) <= 0:
                break
            self._changed.wait(min(left, TICK))
        return False

    def lease(self, turn: "Turn") -> list[Ticket]:
        try:
            session = sessions.get(self._owner.ledger, self.session_id)
            if session and session.epoch == self._owned.epoch:
                if turn._is_in(session) and session.turn_state == "stopping":
                    turn._mark_stopped()
                if not _leasable(self._owner.ledger, session):
                    return []
            with self._owner.write() as transaction:
                session = self._owned.row(transaction)
                leased = lease_tickets(transaction, session) if turn._is_in(session) else []
                unseen = partial(self._give_back, turn, {ticket.name for ticket in leased})
                transaction.if_unconfirmed.append(partial(self._owner.later, unseen))
        except LedgerError as error:
            log.warning("%s", error)
            return []
        return [ticket_of(ticket) for ticket in leased]

    def admit(self, turn: "Turn", names: set[str]) -> None:
        def record(transaction: Transaction) -> None:
            if turn._is_in(session := self._owned.row(transaction)):
                admit_tickets(transaction, session, names)
            elif names:
                raise no_lease()

        self._owner.write_or_retry(record)
        turn._stored |= names

    def give_back(self, turn: "Turn", names: set[str]) -> None:
        self._owner.write_or_retry(partial(self._give_back, turn, names))

    def end(self, turn: "Turn") -> None:
        def record(transaction: Transaction) -> None:
            session = self._owned.row(transaction)
            if turn._is_in(session):
                end_turn(transaction, session, turn._stored, turn._last_message)
                sessions.save_turn(transaction, session)

        if self.current is not turn:
            return
        with suppress(Refusal):
            self._owner.write_or_retry(record)
        if self.current is turn:
            self._set_current(None)
            self._owned.give_up("turn_ended", turn.id)

    def _give_back(self, turn: "Turn", names: set[str], transaction: Transaction) -> None:
        if not turn._is_in(session := self._owned.row(transaction)):
            raise no_lease()
        give_back_tickets(transaction, session, names)

    def _set_current(self, turn: "Turn | None") -> None:
        previous, self.current = self.current, turn
        self._owned.turn_id = turn.id if turn else None
        self._follow(previous, turn)

    def _on_stop_recorded(self, transaction: Transaction, stop: Entry) -> None:
        turn = self.current
        if turn and stop.note == str(turn._run):
            transaction.afterwards.insert(0, turn._mark_stopped)  # before those who wait on its prompts wake and look


class Turn(AbstractContextManager["Turn"]):
    """One stretch of an agent's work, which other processes can send messages to, or stop. `session.turn()` begins one.

    Before each model request: `lease` the waiting messages, put their texts into the conversation, then `ack` them.
    As a context manager it ends with the block.
    """

    def __init__(self, turns: TurnKeeper, id: str, run: int) -> None:
        self.id = id
        self._turns = turns
        self._run = run
        self._stop: Future[None] = Future()
        self._stopped = False  # read with no lock, which an interrupt could leave held
        self._over: Future[None] = Future()
        self._stored: set[str] = set()  # acknowledged, though the ledger may not know yet
        self._last_message: str | None = None  # masked

    def __exit__(self, *_: object) -> None:
        self.end()

    @property
    def stopped(self) -> bool:
        """Whether somebody asked to stop the turn, or its session was closed. Then wind up the work, and call `end`."""
        return self._stopped

    @property
    def session_closed(self) -> bool:
        """Whether its session was closed or opened again, which stops the turn although nobody asked for that."""
        return self._turns.closed

    @property
    def may_have_messages(self) -> bool:
        """False if `lease` would find nothing, as far as a remote agent has heard. That spares it a request."""
        return self._turns.may_have_messages()

    @shielded
    def on_stop(self, callback: Callable[[], object]) -> None:
        """Call back once when the turn is stopped, or now if it is already. It runs on any thread: do not block."""
        self._stop.add_done_callback(lambda _: callback())

    @shielded
    def on_end(self, callback: Callable[[], object]) -> None:
        """Like `on_stop`, for the turn's end. The beginning of the next turn ends it too."""
        self._over.add_done_callback(lambda _: callback())

    @shielded
    def lease(self) -> list[Ticket]:
        """Take the steering messages that wait for this turn, as tickets. Follow it with `ack` or `nack`.

        It also brings `stopped` up to date. While the database is down it returns none, and they stay queued.
        """
        return self._turns.lease(self)

    @shielded
    def ack(self, *tickets: Ticket) -> None:
        """Confirm that these leased messages are now in the conversation, which makes their tickets `admitted`.

        It raises a `Refusal` once the turn has ended.
        """
        if names := {ticket.message_id for ticket in tickets} - self._stored:
            self._turns.admit(self, names)

    @shielded
    def nack(self, *tickets: Ticket) -> None:
        """Put leased messages back at the front of the queue. If the turn was stopped, they are retracted."""
        if names := {ticket.message_id for ticket in tickets}:
            self._turns.give_back(self, names)

    @shielded
    def context_changed(self) -> None:
        """Say that the model has a new message, or is another model. Guards taken before now no longer hold."""
        self._turns.admit(self, set())

    @shielded
    def end(self, last_message: str | None = None) -> None:
        """End the turn: cancel its prompts, and leave the messages that it did not take to the next turn.

        It never raises, and never touches a later turn.
        `last_message` is what the agent said at the end. `turns:ended` and notices carry it, masked and cut short.
        """
        if isinstance(last_message, str):
            self._last_message = masked_end(last_message) or None
        self._turns.end(self)

    def _is_in(self, session: SessionRow) -> bool:
        return session.run == self._run and session.turn_id is not None

    def _mark_stopped(self) -> None:
        self._stopped = True
        set_result_once(self._stop, None)


def held_note(session: SessionRow) -> str:
    """The note of a ticket that waits for the end of the session's present turn."""
    return f"after run {session.run}"


def waiting(reader: Reader, session_id: str) -> list[Entry]:
    """The unsettled tickets, in the order in which they are taken."""
    return sorted(entries.still_open(reader, TICKET, session_id), key=lambda ticket: ticket.note != RETURNED)


def _leasable(reader: Reader, session: SessionRow) -> list[Entry]:
    held = held_note(session)
    return [ticket for ticket in waiting(reader, session.id) if ticket.state == "queued" and ticket.note != held]


def ticket_of(entry: Entry) -> Ticket:
    turn_id = entry.turn_id if entry.state == "admitted" else None
    fate = {"state": entry.state, "turn_id": turn_id, "why": entry.why}
    return Ticket.model_validate_json(entry.content).model_copy(update=fate)


def reserve_turn(session: SessionRow) -> None:
    session.move_turn("starting", f"turn-{fence.new_id()}")
    session.run += 1


def begin_turn(
    transaction: Transaction,
    session: SessionRow,
    turn_id: str | None,
    stored: Collection[str] = (),
    *,
    unreserved_id: str | None = None,
) -> None:
    """End the running turn and begin the next. Without `turn_id` that is the reserved one, if there is one."""
    if session.turn_state in ("running", "stopping"):
        end_turn(transaction, session, stored)
    if session.turn_state == "idle" or turn_id not in (None, session.turn_id):
        reserve_turn(session)
        turn_id = turn_id or unreserved_id
    session.move_turn("running", turn_id or session.turn_id)
    sessions.save_turn(transaction, session)
    journal.publish(transaction, TurnStarted(session_id=session.id, turn_id=str(session.turn_id)))


def lease_tickets(transaction: Transaction, session: SessionRow) -> list[Entry]:
    leased = _leasable(transaction, session) if session.turn_state == "running" else []
    for ticket in leased:
        fence.move(transaction, ticket, "in_flight", turn_id=session.turn_id)
    return leased


def admit_tickets(transaction: Transaction, session: SessionRow, names: set[str]) -> None:
    """The turn's context has changed, and now holds these messages."""
    for ticket in _leases(transaction, session, names):
        fence.move(transaction, ticket, "admitted")
    session.revision += 1
    sessions.save_turn(transaction, session)


def give_back_tickets(transaction: Transaction, session: SessionRow, names: set[str]) -> None:
    for ticket in _leases(transaction, session, names):
        _return_ticket(transaction, session, ticket)


def no_lease() -> Refusal:
    return Refusal("stale_turn", "This turn holds no lease on that ticket")


def _leases(transaction: Transaction, session: SessionRow, names: set[str]) -> list[Entry]:
    leased = [each for each in waiting(transaction, session.id) if each.name in names and each.turn_id] if names else []
    if len(leased) < len(names):
        raise no_lease()
    return leased


def _return_ticket(transaction: Transaction, session: SessionRow, ticket: Entry) -> None:
    if session.turn_state == "stopping":
        fence.move(transaction, ticket, "retracted", why="stopped", turn_id=None)
    else:
        fence.move(transaction, ticket, "queued", note=RETURNED, turn_id=None)


def interrupt_turn(transaction: Transaction, session: SessionRow) -> None:
    """A running turn is `stopping` until its owner ends it. The caller saves the turn."""
    if session.turn_state == "stopping":
        return
    begun = session.turn_state == "running"
    session.move_turn("stopping", session.turn_id)
    session.revision += 1
    _end_prompts_and_forms(transaction, session)
    keyed_calls.stop_turn(transaction, session.id, session.turn_id)
    for ticket in waiting(transaction, session.id):
        if ticket.state == "queued":
            _return_ticket(transaction, session, ticket)
    if not begun:
        _pass_on(transaction, session, ())


def end_turn(
    transaction: Transaction, session: SessionRow, stored: Collection[str] = (), last_message: str | None = None
) -> None:
    """End the session's turn, or give up the one that is reserved. The caller saves the turn."""
    has_begun = session.turn_state != "starting"
    why: Why | None = "stopped" if session.turn_state == "stopping" else None
    ended = TurnEnded(session_id=session.id, turn_id=str(session.turn_id), why=why, last_message=last_message)
    _end_prompts_and_forms(transaction, session)
    _pass_on(transaction, session, stored)
    if has_begun:
        journal.publish(transaction, ended)


def _pass_on(transaction: Transaction, session: SessionRow, stored: Collection[str]) -> None:
    """Leases lapse, except of the `stored` messages; what is left starts a successor."""
    tickets = waiting(transaction, session.id)
    for ticket in tickets:
        if ticket.state == "in_flight" and ticket.name in stored:
            fence.move(transaction, ticket, "admitted")
        elif ticket.state == "in_flight":
            _return_ticket(transaction, session, ticket)
    session.move_turn("idle", None)
    session.revision += 1
    if session.starts_turns and not all(ticket.closed for ticket in tickets):
        reserve_turn(session)


def _end_prompts_and_forms(transaction: Transaction, session: SessionRow) -> None:
    owned = entries.owned(transaction, session.epoch)
    for kind in (PROMPT, FORM):
        own = [entry for entry in owned if (entry.kind, entry.turn_id) == (kind.name, session.turn_id)]
        fence.end(transaction, own, "stopped" if session.turn_state == "stopping" else "turn_ended")
