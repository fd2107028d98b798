"""The owner's side of steering: running turns, and taking tickets into them."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Self

from permission_system.concurrency import set_result_once, shielded
from permission_system.errors import LedgerError, Refusal
from permission_system.ledger import fence, sessions
from permission_system.ledger.database import Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.models import checked_name
from permission_system.ledger.owner import TICK, OwnedSession
from permission_system.ledger.sessions import SessionRow
from permission_system.ledger.states import STOP, TICKET
from permission_system.steering import actions
from permission_system.steering.models import Ticket

log = logging.getLogger(__name__)


class Turns:
    """One for each binding. A session runs one turn at a time."""

    def __init__(self, binding: OwnedSession) -> None:
        self.current: Turn | None = None
        self._binding = binding
        self._news = threading.Event()
        binding.hearers[TICKET.name] = lambda transaction, _: transaction.afterwards.append(self._news.set)
        binding.hearers[STOP.name] = self._hear_stop
        binding.on_release.append(self._on_release)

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
        with self._binding.host.write() as transaction:
            session = self._binding.row(transaction)
            if session.turn_state in ("running", "stopping"):
                actions.end_turn(transaction, session, self.current._stored if self.current else ())
            if session.turn_state == "idle" or turn_id not in (None, session.turn_id):
                actions.reserve_turn(session)
            session.turn_id, session.turn_state = turn_id or session.turn_id, "running"
            sessions.save(transaction, session)
            turn = Turn(self, str(session.turn_id), session.run)
            transaction.in_order.append(partial(self._set_current, turn))
        self._binding.host.stir()
        return turn

    def wait_for_input(self, timeout: float | None = None) -> bool:
        """Block until a message waits for a turn to begin (True), or the time is up or the session closed (False)."""
        binding, deadline = self._binding, math.inf if timeout is None else time.monotonic() + timeout
        while not binding.closed:
            self._news.clear()
            with suppress(LedgerError):
                session = sessions.get(binding.host.ledger, binding.session_id)
                if session is None or session.epoch != binding.epoch:
                    break
                if self.current is None and actions.waiting(binding.host.ledger, session.id):
                    return True
            if (left := deadline - time.monotonic()) <= 0:
                break
            self._news.wait(min(left, TICK))
        return False

    def _set_current(self, turn: "Turn | None") -> None:
        previous, self.current, self._binding.turn_id = self.current, turn, turn.id if turn else None
        self._news.set()
        if previous:
            set_result_once(previous._over, None)

    def _hear_stop(self, transaction: Transaction, stop: Entry) -> None:
        turn = self.current
        if turn and stop.note == str(turn._run):
            transaction.afterwards.insert(0, turn._mark_stopped)  # before its prompts' waiters wake and look

    def _on_release(self) -> None:
        self._news.set()
        if self.current:
            self.current._mark_stopped()


class Turn:
    """As a context manager it ends with the block.

    Before each model request: `lease`, put the texts into the conversation, then `ack`.
    """

    def __init__(self, turns: Turns, id: str, run: int) -> None:
        self.id = id
        self._turns = turns
        self._binding = turns._binding
        self._host = turns._binding.host
        self._run = run
        self._stop: Future[None] = Future()
        self._stopped = False  # read with no lock, which an interrupt could leave held
        self._over: Future[None] = Future()
        self._stored: set[str] = set()  # acknowledged, though the ledger may not know yet

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    @property
    def stopped(self) -> bool:
        """Somebody asked to stop it, or its session was closed. Whoever waits for the teardown waits for `end`."""
        return self._stopped

    @shielded
    def on_stop(self, callback: Callable[[], object]) -> None:
        """Called once, from any thread, or at once if it is stopped already. It must not block."""
        self._stop.add_done_callback(lambda _: callback())

    @shielded
    def on_end(self, callback: Callable[[], object]) -> None:
        """Like `on_stop`, for its end, which the beginning of the next turn also brings."""
        self._over.add_done_callback(lambda _: callback())

    @shielded
    def lease(self) -> list[Ticket]:
        """Take the tickets that wait for this turn. It also brings `stopped` up to date.

        With none waiting it only reads. While the database is down it returns none, and they stay queued.
        """
        try:
            session = sessions.get(self._host.ledger, self._binding.session_id)
            if session and session.epoch == self._binding.epoch:
                if self._is_in(session) and session.turn_state == "stopping":
                    self._mark_stopped()
                if not actions.leasable(self._host.ledger, session):
                    return []
            with self._host.write() as transaction:
                session = self._binding.row(transaction)
                running = self._is_in(session) and session.turn_state == "running"
                leased = actions.leasable(transaction, session) if running else []
                for ticket in leased:
                    fence.move(transaction, ticket, "in_flight", turn_id=self.id)
                unseen = partial(self._give_back, {ticket.name for ticket in leased})
                transaction.on_doubt.append(partial(self._host.later, unseen))
        except LedgerError as error:
            log.warning("%s", error)
            return []
        return [actions.ticket_of(ticket) for ticket in leased]

    @shielded
    def ack(self, *tickets: Ticket) -> None:
        """The messages are stored in the conversation: admit them. Refused once their lease has lapsed."""
        names = {ticket.message_id for ticket in tickets} - self._stored

        def admit(transaction: Transaction) -> None:
            session, leased = self._leases(transaction, names)
            for ticket in leased:
                fence.move(transaction, ticket, "admitted")
            self._advance(transaction, session)

        if names:
            self._host.write_or_retry(admit)
            self._stored |= names

    @shielded
    def nack(self, *tickets: Ticket) -> None:
        """Give them back, to the front of the queue. Those of a stopped turn are retracted."""
        if names := {ticket.message_id for ticket in tickets}:
            self._host.write_or_retry(partial(self._give_back, names))

    def context_changed(self) -> None:
        """A new message, agent, model or variant: guards taken before now no longer hold."""
        self._host.write_or_retry(lambda transaction: self._advance(transaction, self._binding.row(transaction)))

    @shielded
    def end(self) -> None:
        """Cancel its prompts and pass its tickets on. It never raises, and never touches a later turn."""

        def record(transaction: Transaction) -> None:
            session = self._binding.row(transaction)
            if self._is_in(session):
                actions.end_turn(transaction, session, self._stored)
                sessions.save(transaction, session)

        if self._turns.current is not self:
            return
        with suppress(Refusal):
            self._host.write_or_retry(record)
        if self._turns.current is self:
            self._turns._set_current(None)
            self._binding.give_up("turn_ended", self.id)

    def _is_in(self, session: SessionRow) -> bool:
        return session.run == self._run and session.turn_id is not None

    def _leases(self, transaction: Transaction, names: set[str]) -> tuple[SessionRow, list[Entry]]:
        session = self._binding.row(transaction)
        leased = [each for each in actions.waiting(transaction, session.id) if each.name in names and each.turn_id]
        if not self._is_in(session) or len(leased) < len(names):
            raise Refusal("stale_turn", "This turn holds no lease on that ticket")
        return session, leased

    def _give_back(self, names: set[str], transaction: Transaction) -> None:
        session, leased = self._leases(transaction, names)
        for ticket in leased:
            actions.give_back(transaction, session, ticket)

    def _advance(self, transaction: Transaction, session: SessionRow) -> None:
        if self._is_in(session):
            session.revision += 1
            sessions.save(transaction, session)

    def _mark_stopped(self) -> None:
        self._stopped = True
        set_result_once(self._stop, None)
