"""The owner's side of the ledger: one for each PermissionSystem, with one thread that hears what clients did."""

import atexit
import json
import logging
import math
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from sqlalchemy import bindparam, func, select

from permission_hookspecs.events import FormPublished, PromptOpened, Why
from permission_system.concurrency import set_result_once, shielded, shielded_context, timeouts
from permission_system.concurrency.timeouts import LOCK_TIMEOUT, Timers
from permission_system.errors import LedgerError, Refusal
from permission_system.ledger import entries, fence, journal, sessions, upkeep
from permission_system.ledger.database import Ledger, Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.models import TurnState, checked_name, refusing
from permission_system.ledger.sessions import SessionRow
from permission_system.ledger.states import Kind
from permission_system.ledger.tables import grants, hosts
from permission_system.text import well_formed_data

# The owner's half of an entry that somebody waits on: a future, a deadline and a way to withdraw it.


# A host's hold on one session, for one generation. The owners of prompts, forms and turns are built on it.


if TYPE_CHECKING:
    pass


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
        set_result_once(self.future, outcome)

    def _forget(self) -> None:
        self._binding.watches.pop(self.id, None)
        self._host.alarms.clear(self.id)


log = logging.getLogger(__name__)

Write = Callable[[Transaction], object]

TICK = 1.0  # how often a host that waits for something looks by itself, in case a ring was lost
PRUNE_EVERY = 60.0
SCRUB_WITHIN = 10.0  # however busy the host is

_REGISTER = hosts.insert().inline()
_RENEW = hosts.update().where(hosts.c.id == bindparam("key")).values(renewed=bindparam("renewed"))
_GRANTS_STAMP = select(func.count(), func.max(grants.c.created))


class Owner:
    @shielded
    def __init__(self, ledger: Ledger, announce: Callable[[str, Any, str], object]) -> None:
        """`announce(channel, event, session_id)` is called in the order of commits, and must not block."""
        self.id = secrets.token_hex(8)
        self.ledger = ledger
        self.announce = announce
        self.alarms = Timers()
        self.bindings: dict[str, OwnedSession] = {}  # by epoch
        self.grants_stamp: object = None  # changes with the grants, so that each waiting prompt need not read them
        self._backlog: dict[Write, None] = {}
        self._doubted: dict[str, Entry] = {}  # by id: heard in a transaction that may not have been committed
        self._closed = False
        self._asleep = False  # the thread has no tick coming
        self._stirred = False  # something happened since the last tick
        self._unscrubbed = False
        self._next_prune = self._next_renewal = self._next_scrub = 0.0
        self._replacements = ledger.replacements
        self._listener = ledger.listen(self.id)
        self._listener_lock = threading.Lock()
        try:
            with ledger.write() as transaction:
                self.renew(transaction)
        except BaseException:
            self._listener.close()
            raise
        fence.local_hosts[self.id] = self._hear
        self._thread = threading.Thread(target=self._run, name="permission-system wake-ups", daemon=True)
        self._thread.start()
        atexit.register(self._erase_at_exit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @shielded
    def open_session(
        self,
        session_id: str,
        *,
        agent: str | None = None,
        cwd: str | None = None,
        project: str | None = None,
        starts_turns: bool = True,
    ) -> OwnedSession:
        """Take the session over from whoever had it, and settle what they left open.

        `starts_turns=False` is for a program that cannot begin a turn on demand: a message to its idle session is a
        `followup` and reserves nothing.
        """
        return OwnedSession(self, session_id, agent, cwd, project, starts_turns)

    @shielded
    def close(self) -> None:
        """Cancels whatever still waits. The ledger stays open."""
        if not self._serves():
            return
        bindings = list(self.bindings.values())
        atexit.unregister(self._erase_at_exit)
        if not self.ledger.is_replaced():  # closing must not make a deleted folder again
            with suppress(LedgerError), self.write() as transaction:
                for binding in bindings:
                    binding.record_close(transaction)
                upkeep.close_dead_owners(transaction, {self.id})
        for binding in bindings:
            binding.release()
        fence.local_hosts.pop(self.id, None)
        with self._listener_lock:
            self._closed = True
            self._listener.wake()
        self.alarms.close()
        if threading.current_thread() is not self._thread:
            self._thread.join(LOCK_TIMEOUT)

    @shielded_context
    def write(self) -> Iterator[Transaction]:
        """A transaction that begins with everything this host still owes the ledger."""
        if not self._serves():
            raise LedgerError("unavailable", "This host is closed, or belongs to the process that forked this one")
        with self.ledger.write() as transaction:
            self._listener.restore()
            if self._replacements != self.ledger.replacements:
                self._move_in(transaction)
            self._hear_again(transaction)  # first, or it would also hear what this transaction does
            for job in list(self._backlog):
                with suppress(Refusal):
                    job(transaction)
                transaction.in_order.append(partial(self._backlog.pop, job, None))
            yield transaction

    @shielded
    def write_or_retry(self, job: Write) -> None:
        """Write now or, if the database is down, as soon as it is back. The job must be harmless to repeat."""
        try:
            with self.write() as transaction:
                job(transaction)
        except LedgerError:
            self.later(job)

    def later(self, job: Write) -> None:
        if self._serves():
            self._backlog[job] = None
            self._wake()

    def stir(self) -> None:
        """Make sure that ticks are coming."""
        self._stirred = True
        if self._asleep:
            self._wake()

    def renew(self, transaction: Transaction) -> None:
        """Extend the lease. A host that was taken for dead comes back, with the sessions nobody else took."""
        if not transaction.run(_RENEW, key=self.id, renewed=transaction.now):
            transaction.run(_REGISTER, id=self.id, renewed=transaction.now)
            for binding in list(self.bindings.values()):
                binding.revive(transaction)

    def _serves(self) -> bool:
        return self.id in fence.local_hosts

    def _wake(self) -> None:
        if self._serves():  # a forked child has neither the listener nor its thread
            with self._listener_lock:
                if not self._closed:
                    self._listener.wake()

    def _move_in(self, transaction: Transaction) -> None:
        """Take this host's place in a ledger that replaced the one it had."""
        self.renew(transaction)
        for binding in list(self.bindings.values()):
            binding.revive(transaction)
            binding.end_lost_watches(transaction)
        transaction.in_order.append(partial(setattr, self, "_replacements", self.ledger.replacements))

    def _erase_at_exit(self) -> None:
        """Leave no exact content behind if the program never calls `close`. Later exit functions can still ask."""
        if not self._serves() or self.ledger.is_replaced():
            return
        waiting = [watch for binding in list(self.bindings.values()) for watch in list(binding.watches.values())]
        if waiting:
            with suppress(LedgerError), self.write() as transaction:
                fence.end(transaction, (entries.get(transaction, each.kind, each.id) for each in waiting), "owner_gone")
        if self._unscrubbed:
            self.ledger.scrub()

    def _hear(self, transaction: Transaction, entry: Entry, event: fence.Closed | None) -> None:
        self._unscrubbed = True
        self.stir()
        if event:
            transaction.in_order.append(partial(self.announce, event.channel, event, entry.session_id))
        transaction.in_order.append(partial(self._doubted.pop, entry.id, None))
        transaction.on_doubt.append(partial(self._doubt, entry))
        if binding := self.bindings.get(entry.epoch):
            binding.hear(transaction, entry)

    def _doubt(self, entry: Entry) -> None:
        self._doubted[entry.id] = entry
        self._wake()

    def _hear_again(self, transaction: Transaction) -> None:
        """A connection can drop after its commit went through."""
        for entry in list(self._doubted.values()):
            transaction.in_order.append(partial(self._doubted.pop, entry.id, None))
            stored = fence.reread(transaction, entry)
            if stored is not entry and not stored.unread_by:
                self._hear(transaction, stored, fence.closing_event(stored))

    def _run(self) -> None:
        next_tick = time.monotonic()
        while not self._closed:
            # A deleted ledger is made again only for a session that needs it.
            needed = self._is_busy() or self._backlog or not self.ledger.is_replaced()
            if needed:
                self._attempt(self._catch_up)
            else:
                self._stirred = self._unscrubbed = False
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + TICK
                if needed:
                    self._attempt(self._tick)
            if self._falls_asleep():
                self._listener.wait(None)
                self._asleep = False
                next_tick = time.monotonic() + TICK
            else:
                self._listener.wait(next_tick - time.monotonic())
        with self._listener_lock:
            self._listener.close()
        if self._unscrubbed:
            self.ledger.scrub()

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            self._stirred = True  # so that the next tick tries again
            log.log(logging.INFO if isinstance(error, LedgerError) else logging.ERROR, "%s", error, exc_info=True)

    def _falls_asleep(self) -> bool:
        if self._stirred or self._unscrubbed or self._backlog or self.ledger.backend.lease:
            return False
        self._asleep = True  # set before looking, so that a `stir` is either seen here or wakes the thread
        if self._stirred or self._is_busy():
            self._asleep = False
            return False
        return True

    def _is_busy(self) -> bool:
        return any(binding.is_busy() for binding in list(self.bindings.values()))

    def _catch_up(self) -> None:
        has_work = self._backlog or self._doubted or entries.any_unread(self.ledger, self.id)
        self._listener.restore()
        if not has_work and self._replacements == self.ledger.replacements:
            return
        news: list[Entry] = []
        try:
            with self.write() as transaction:
                news = entries.unread(transaction, self.id)
                self._take_up(transaction, news)
        except Exception:
            if len(news) > 1:
                self._take_up_singly(news)
            raise

    def _take_up_singly(self, news: list[Entry]) -> None:
        """One move that cannot be stored must not hold up the others."""
        for entry in news:
            reached = False
            try:
                with self.write() as transaction:
                    reached, entry = True, fence.reread(transaction, entry)
                    self._take_up(transaction, [entry] if entry.unread_by else [])
            except Exception:
                if not reached:
                    raise

    def _take_up(self, transaction: Transaction, news: list[Entry]) -> None:
        for entry in news:
            self._hear(transaction, entry, fence.closing_event(entry))
            if entry.unread_by:
                entries.mark_read(transaction, entry)

    def _tick(self) -> None:
        now, lease = time.monotonic(), self.ledger.backend.lease
        quiet, self._stirred = not self._stirred, False
        if lease and now >= self._next_renewal:
            with self.ledger.write() as transaction:
                self.renew(transaction)
            self._next_renewal = now + lease / 3
        if self._is_busy():
            with suppress(LedgerError):
                self.grants_stamp = self.ledger.rows(_GRANTS_STAMP)
        for binding in list(self.bindings.values()):
            binding.tick()
        if self._unscrubbed and (quiet or now >= self._next_scrub):
            self._unscrubbed, self._next_scrub = False, now + SCRUB_WITHIN
            if not self.ledger.scrub():
                self._unscrubbed = True
        if now >= self._next_prune:
            upkeep.sweep(self.ledger)
            self._next_prune = now if upkeep.prune(self.ledger) else now + PRUNE_EVERY
