"""The owner's half of an entry that somebody waits on: a future, a deadline and a way to withdraw it."""

import json
import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from permission_hookspecs.events import FormPublished, PromptOpened, Why
from permission_system.concurrency import timeouts
from permission_system.concurrency.background import offer
from permission_system.concurrency.interrupts import shielded
from permission_system.errors import Refusal
from permission_system.ledger import entries, fence, journal, sessions
from permission_system.ledger.database import Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.models import TurnState, checked_name, refusing
from permission_system.ledger.sessions import SessionRow
from permission_system.ledger.states import Kind
from permission_system.text import well_formed_data

# A host's hold on one session, for one generation. The owners of prompts, forms and turns are built on it.


if TYPE_CHECKING:
    from permission_system.ledger.owner import Owner


class OwnedSession:
    def __init__(
        self,
        host: "Owner",
        session_id: str,
        agent: str | None,
        cwd: str | None,
        project: str | None,
        starts_turns: bool,
    ) -> None:
        self.host = host
        self.session_id = checked_name(session_id, "A session id")
        self.epoch = secrets.token_hex(8)
        self.agent, self.cwd, self.project = agent, cwd, project
        self.turn_id: str | None = None  # of the turn that this process is running
        self.closed = False
        self.watches: dict[str, PendingEntry[Any]] = {}  # by entry id
        self.hearers: dict[str, Callable[[Transaction, Entry], None]] = {}  # by kind, for entries that clients issue
        self.on_release: list[Callable[[], object]] = []
        about = json.dumps(well_formed_data({"agent": agent, "cwd": cwd, "project": project}))
        with host.write() as transaction:
            host.renew(transaction)  # a host that was taken for dead and died again would leave this open for ever
            transaction.on_doubt.append(partial(host.later, self.record_close))
            previous = sessions.get(transaction, session_id)
            if previous:
                sessions.close(transaction, previous, "replaced")
            self.generation: int = previous.generation + 1 if previous else 1
            row = SessionRow(
                session_id, host.id, self.generation, self.epoch, about, int(starts_turns), transaction.now
            )
            with refusing("invalid_request", "The session cannot be recorded"):
                sessions.save(transaction, row)
        self._last_row = row  # as it was last read or written here, in case the ledger is deleted
        host.bindings[self.epoch] = self

    @shielded
    def close(self) -> None:
        """Cancel the session's prompts and forms, and abandon its tickets."""
        if not self.closed:
            if not self.host.ledger.is_replaced():  # closing must not make a deleted folder again
                self.host.write_or_retry(self.record_close)
            self.release()

    def row(self, transaction: Transaction) -> SessionRow:
        """Every write of the owner starts here, so that a superseded host can change nothing."""
        row = sessions.get(transaction, self.session_id) or self.revive(transaction)
        if row is None or row.epoch != self.epoch:
            raise Refusal("stale_binding", f"Session {self.session_id} was opened again elsewhere")
        if self.closed:
            raise Refusal("stale_binding", f"Session {self.session_id} is closed")
        if row.closed:
            self.host.renew(transaction)
            row = sessions.get(transaction, self.session_id) or row
        self._last_row = row
        return row

    def entry(self, kind: Kind, id: str, name: str, state: str, identity: str, created: float) -> Entry:
        return Entry(id, kind.name, name, self.host.id, self.session_id, self.epoch, state, identity, created)

    def hear(self, transaction: Transaction, entry: Entry) -> None:
        if watch := self.watches.get(entry.id):
            watch.hear(transaction, entry)
        elif hearer := self.hearers.get(entry.kind):
            hearer(transaction, entry)

    def is_busy(self) -> bool:
        return bool(self.watches or self.turn_id)

    def tick(self) -> None:
        for watch in list(self.watches.values()):
            watch.tick()

    def give_up(self, why: Why, turn_id: str | None = None) -> None:
        """Wake the waiters of one turn, or all, whether or not the ledger could be told."""
        for watch in list(self.watches.values()):
            if turn_id is None or watch.turn_id == turn_id:
                watch.give_up(why)

    def record_close(self, transaction: Transaction) -> None:
        row = sessions.get(transaction, self.session_id)
        if row and row.epoch == self.epoch:
            sessions.close(transaction, row, "closed")
        transaction.in_order.append(partial(setattr, self, "closed", True))

    def release(self) -> None:
        self.closed = True
        self.host.bindings.pop(self.epoch, None)
        self.give_up("closed")
        for callback in self.on_release:
            callback()

    def revive(self, transaction: Transaction) -> SessionRow | None:
        """Open the session again if its host was taken for dead, or its ledger was deleted."""
        row = sessions.get(transaction, self.session_id)
        if self.closed:
            return row
        if row is None:
            last = self._last_row
            state: TurnState = "idle" if self.turn_id is None else "running"
            row = replace(last, closed=0, turn_id=self.turn_id, turn_state=state, revision=last.revision + 1)
            if self.turn_id and last.turn_state == "stopping":
                row.turn_state = "stopping"
            sessions.save(transaction, row)
        elif row.epoch == self.epoch and row.closed:
            row.closed = 0
            sessions.save(transaction, row)
        return row

    def end_lost_watches(self, transaction: Transaction) -> None:
        """Nobody can answer what a deleted ledger listed, so its waiters must not wait on."""
        for watch in list(self.watches.values()):
            if entries.get(transaction, watch.kind, watch.id) is None:
                transaction.afterwards.append(partial(watch.give_up, "owner_gone"))


Result = TypeVar("Result")

GRACE = 0.5  # how long the ledger gets to record an ending before the waiter is woken without it


class PendingEntry(ABC, Generic[Result]):
    """Cancelling `future`, as asyncio does with a task that awaits it, withdraws the entry."""

    kind: ClassVar[Kind]

    def __init__(self, binding: OwnedSession, turn_id: str | None) -> None:
        self.id = fence.mint()
        self.turn_id = turn_id
        self.future: Future[Result] = Future()
        self._binding = binding
        self._host = binding.host
        self._expires: float | None = None
        self._ending: Why | None = None  # once set, no action is taken up
        self.future.add_done_callback(self._on_done)

    @shielded
    def cancel(self, why: Why = "cancelled") -> None:
        """Never raises. An outcome that came first stands."""
        if self._begin_ending(why):
            self._host.write_or_retry(partial(self._record_ending, why))
            self.give_up(why)

    def give_up(self, why: Why) -> None:
        self._finish(self._ended(self.kind.ending(why), why))

    def hear(self, transaction: Transaction, entry: Entry) -> None:
        if entry.closed:
            outcome = self._ended(entry.state, entry.why) if entry.why else self._settled(entry)
            transaction.afterwards.append(partial(self._finish, outcome))

    def tick(self) -> None:
        """Called about once a second. An alarm's clock stands still while the machine sleeps; the ledger's does not."""
        if self._expires is not None and self._host.ledger.backend.now() >= self._expires:
            self._cancel_soon("timed_out")

    @abstractmethod
    def _ended(self, state: str, why: Why) -> Result: ...

    @abstractmethod
    def _settled(self, entry: Entry) -> Result: ...

    def _start(self, entry: Entry, event: PromptOpened | FormPublished, timeout: float | None) -> None:
        if timeout is not None and math.isnan(timeout):
            raise Refusal("invalid_request", "A timeout must be a number of seconds, or None")
        entry.turn_id = self.turn_id
        withdraw = partial(self._host.later, partial(self._record_ending, "cancelled"))
        try:
            with timeouts.within(timeout), self._host.write() as transaction:
                transaction.on_doubt.append(withdraw)
                session = self._binding.row(transaction)
                self._binding.watches[self.id] = self
                self._make_room(transaction, entry)
                journal.append(transaction, event.channel, entry.session_id, entry.identity)
                transaction.in_order.append(partial(self._host.announce, event.channel, event, entry.session_id))
                fence.issue(transaction, entry)
                if self.turn_id and self.turn_id != session.turn_id:
                    fence.end(transaction, [entry], "turn_ended")
                elif self.turn_id and session.turn_state == "stopping":
                    fence.end(transaction, [entry], "stopped")
                elif entry.expires is not None:
                    left = entry.expires - transaction.now
                    self._host.alarms.set(self.id, left, partial(self._cancel_soon, "timed_out"))
        except BaseException as error:
            self._forget()
            if not isinstance(error, Exception):  # interrupted: it may have been committed all the same
                withdraw()
            raise
        self._expires = entry.expires

    def _make_room(self, transaction: Transaction, entry: Entry) -> None:
        """Close what the new entry replaces."""

    @shielded
    def _cancel_soon(self, why: Why) -> None:
        """Like `cancel`, for threads that must not wait for the database."""
        if self._begin_ending(why):
            self._host.later(partial(self._record_ending, why))

    def _begin_ending(self, why: Why) -> bool:
        if self.id not in self._binding.watches:
            return False
        self._ending = self._ending or why
        self._host.alarms.set(self.id, GRACE, partial(self.give_up, why))
        return True

    def _record_ending(self, why: Why, transaction: Transaction) -> None:
        fence.end(transaction, [entries.get(transaction, self.kind, self.id)], why)

    def _on_done(self, future: Future[Result]) -> None:
        if future.cancelled():
            self._cancel_soon("cancelled")

    @shielded
    def _finish(self, outcome: Result) -> None:
        self._forget()
        self._wake(outcome)

    def _wake(self, outcome: Result) -> None:
        offer(self.future, outcome)

    def _forget(self) -> None:
        self._binding.watches.pop(self.id, None)
        self._host.alarms.clear(self.id)
