"""The owner's side of the ledger: one for each PermissionSystem, with one thread that hears what clients did."""

import atexit
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Self

from sqlalchemy import bindparam, func, select

from permission_system.concurrency.interrupts import shielded, shielded_context
from permission_system.concurrency.timeouts import PATIENCE, Timers
from permission_system.errors import LedgerError, Refusal
from permission_system.ledger import entries, fence, upkeep
from permission_system.ledger.database import Ledger, Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.owned_session import OwnedSession
from permission_system.ledger.tables import grants, hosts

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
            self._thread.join(PATIENCE)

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
