"""The owner's side of the ledger: holding sessions, and learning what clients did to their entries."""

import atexit
import json
import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, ClassVar, Protocol

from permission_hookspecs.events import Why, WireModel
from permission_hookspecs.lifecycle import SessionStarted, TurnStarted
from permission_system.concurrency import shielded, shielded_context, timeouts
from permission_system.concurrency.timeouts import LOCK_TIMEOUT, Timers
from permission_system.errors import LedgerError, Refusal
from permission_system.events.records import payload_json
from permission_system.ledger import entries, fence, journal, sessions, sql, upkeep
from permission_system.ledger.backend import Read
from permission_system.ledger.database import Ledger, Prefetched, Transaction, Write
from permission_system.ledger.entries import Entry
from permission_system.ledger.models import checked_name, refusing
from permission_system.ledger.sessions import SessionRow
from permission_system.ledger.shared_commits import SharedCommits
from permission_system.ledger.states import Kind, TurnState
from permission_system.text import well_formed_data

log = logging.getLogger(__name__)

TICK = 1.0  # how often an owner that waits for something looks by itself, in case a notification was lost
GRANTS_PAUSE = 0.1  # at least, between two looks at the grants that notifications bring about
LINGER = 0.01  # how long after taking up a move an owner expects the next, if `CROWD` entries wait
CROWD = 8
SCRUB_WITHIN = 10.0  # however busy the owner is

REGISTER = sql.insert("hosts", "id, renewed")
RENEW = sql.update("hosts", "renewed")
_GRANTS_STAMP = "SELECT count(*), max(created) FROM grants"


class Owner(AbstractContextManager["Owner"]):
    """One `PermissionSystem`'s presence in the ledger. While it lives, its sessions' entries can be acted on.

    Its thread applies clients' moves and retries failed writes. About once a second it *ticks*: it renews the lease,
    checks deadlines and removes old data. With nothing to wait for, the thread sleeps.
    """

    @shielded
    def __init__(self, ledger: Ledger, announce: Callable[[str, Any, str], object]) -> None:
        """`announce(channel, event, session_id)` is called in the order of commits, and must not block."""
        self.id = secrets.token_hex(8)
        self.ledger = ledger
        self.announce = announce
        self.timers = Timers()
        self.sessions: dict[str, OwnedSession] = {}  # by epoch
        self.grants_stamp: object = None  # changes with the grants, so that each waiting prompt need not read them
        self._backlog: dict[Write, None] = {}  # in order
        self._shared = SharedCommits(ledger, self.write)
        self._unconfirmed: dict[str, Entry] = {}  # by id: changed in a transaction that may not have been committed
        self._closed = False
        self._asleep = False  # the thread has no tick coming
        self._active = False  # something happened since the last tick
        self._unscrubbed = False  # the database may hold old copies of erased content
        self._next_prune = self._next_renewal = self._next_scrub = 0.0
        self._took_up = -math.inf  # when it last found a client's move
        self._replacements = ledger.replacements
        self._listener = ledger.listen(self.id)
        self._listener_lock = threading.Lock()
        try:
            with ledger.write() as transaction:
                self.renew(transaction)
        except BaseException:
            self._listener.close()
            raise
        fence.local_owners[self.id] = self._on_change
        self._thread = threading.Thread(target=self._run, name="permission-system wake-ups", daemon=True)
        self._thread.start()
        atexit.register(self._erase_at_exit)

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
        started_in: str | None = None,
    ) -> "OwnedSession":
        """Take the session over from whoever had it, and settle what they left open.

        `starts_turns=False` is for a program that cannot begin a turn on demand: a message to its idle session is a
        `followup` and reserves nothing. `started_in` is the id of a spool that has the session's start already.
        """
        owned = OwnedSession(self, checked_name(session_id, "A session id"), agent, cwd, project)
        owned.take_over(starts_turns, started_in)
        return owned

    @shielded
    def close(self) -> None:
        """Cancels whatever still waits. The ledger stays open."""
        if not self._is_open():
            return
        held = list(self.sessions.values())
        atexit.unregister(self._erase_at_exit)
        if not self.ledger.is_replaced():  # closing must not make a deleted folder again
            with suppress(LedgerError), self.write() as transaction:
                for owned in held:
                    owned.record_close(transaction)
                upkeep.close_dead_owners(transaction, {self.id})
        for owned in held:
            owned.release()
        fence.local_owners.pop(self.id, None)
        with self._listener_lock:
            self._closed = True
            self._listener.wake()
        self.timers.close()
        if threading.current_thread() is not self._thread:
            self._thread.join(LOCK_TIMEOUT)

    @shielded_context
    def write(self, *prefetched: Prefetched) -> Iterator[Transaction]:
        """A transaction that begins with everything this owner still owes the ledger."""
        self._require_open()
        with self.ledger.write(*prefetched) as transaction:
            self._listener.restore()
            if self._replacements != self.ledger.replacements:
                self._join_replacement(transaction)
            self._recheck(transaction)  # first, or it would also report what this transaction does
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

    @shielded
    def write_shared(self, job: Write, *reads: Read) -> None:
        """Like `write`, but in one commit with the jobs of other threads. See `SharedCommits.write`.

        While a crowd of prompts is being answered, the job waits for the commit that takes up the next answer.
        """
        self._require_open()
        self._shared.write(job, reads, self._linger())

    @shielded
    def write_event(self, job: Write, *reads: Read) -> None:
        """Like `write_or_retry`, for what is only news: it does not wait for a database that is known to be stuck."""
        if not self.ledger.is_replaced():  # closing must not make a deleted folder again
            try:
                with timeouts.within(0):
                    self.write_shared(job, *reads)
            except LedgerError:
                self.later(job)
            except Refusal:
                pass

    def later(self, job: Write) -> None:
        """Have the thread write it, as soon as the database allows."""
        if self._is_open():
            self._backlog[job] = None
            self._wake_thread()

    def wake(self) -> None:
        """Make sure that the thread is ticking."""
        self._active = True
        if self._asleep:
            self._wake_thread()

    def renew(self, transaction: Transaction) -> None:
        """Extend the lease. An owner that was taken for dead comes back, with the sessions nobody else took."""
        if not transaction.count(RENEW, id=self.id, renewed=transaction.now):
            transaction.run(REGISTER, id=self.id, renewed=transaction.now)
            for owned in list(self.sessions.values()):
                owned.revive(transaction)

    def _is_open(self) -> bool:
        return self.id in fence.local_owners

    def _require_open(self) -> None:
        if not self._is_open():
            raise LedgerError("unavailable", "This system is closed, or belongs to the process that forked this one")

    def _wake_thread(self) -> None:
        if self._is_open():  # a forked child has neither the listener nor its thread
            with self._listener_lock:
                if not self._closed:
                    self._listener.wake()

    def _join_replacement(self, transaction: Transaction) -> None:
        """Take this owner's place in a ledger that replaced the one it had."""
        self.renew(transaction)
        for owned in list(self.sessions.values()):
            owned.revive(transaction)
        for pending in self._pending():  # nobody can answer what only the deleted ledger listed
            if entries.get(transaction, pending.kind, pending.id) is None:
                transaction.afterwards.append(partial(pending.give_up, "owner_gone"))
        transaction.in_order.append(partial(setattr, self, "_replacements", self.ledger.replacements))

    def _erase_at_exit(self) -> None:
        """Leave no exact content behind if the program never calls `close`. Later exit functions can still ask."""
        if not self._is_open() or self.ledger.is_replaced():
            return
        if (waiting := self._pending()) or self._backlog:
            with suppress(LedgerError), self.write() as transaction:
                fence.end(transaction, (entries.get(transaction, each.kind, each.id) for each in waiting), "owner_gone")
        if self._unscrubbed:
            self.ledger.scrub()

    def _on_change(self, transaction: Transaction, entry: Entry, event: fence.Closed | None) -> None:
        self._unscrubbed = True
        self.wake()
        if event:
            transaction.in_order.append(partial(self.announce, event.channel, event, entry.session_id))
        transaction.in_order.append(partial(self._unconfirmed.pop, entry.id, None))
        transaction.if_unconfirmed.append(partial(self._recheck_later, entry))
        if owned := self.sessions.get(entry.epoch):
            owned.on_change(transaction, entry)

    def _recheck_later(self, entry: Entry) -> None:
        self._unconfirmed[entry.id] = entry
        self._wake_thread()

    def _recheck(self, transaction: Transaction) -> None:
        """A connection can drop after its commit went through."""
        for entry in list(self._unconfirmed.values()):
            transaction.in_order.append(partial(self._unconfirmed.pop, entry.id, None))
            stored = fence.reread(transaction, entry)
            if stored is not entry and not stored.unread_by:
                self._on_change(transaction, stored, fence.closing_event(stored))

    def _run(self) -> None:
        next_tick, is_notified = time.monotonic(), False
        next_look, earliest_look = math.inf, 0.0  # at the grants
        while not self._closed:
            # A deleted ledger is made again only for a session that needs it.
            needed = self._is_busy() or self._backlog or not self.ledger.is_replaced()
            if needed:
                self._attempt(partial(self._catch_up, is_notified))
            else:
                self._active = self._unscrubbed = False
            if is_notified:
                next_look = earliest_look
            if (began := time.monotonic()) >= next_look:
                self._attempt(self._notice_grants)
                next_look, earliest_look = math.inf, began + max(GRANTS_PAUSE, 10 * (time.monotonic() - began))
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + TICK
                if needed:
                    self._attempt(self._tick)
            if self._falls_asleep():
                self._listener.wait(None)
                self._asleep = is_notified = False
                next_tick = time.monotonic() + TICK
            else:
                is_notified = self._listener.wait(min(next_tick, next_look) - time.monotonic())
        with self._listener_lock:
            self._listener.close()
        if self._unscrubbed:
            self.ledger.scrub()

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            self._active = True  # so that the next tick tries again
            log.log(logging.INFO if isinstance(error, LedgerError) else logging.ERROR, "%s", error, exc_info=True)

    def _falls_asleep(self) -> bool:
        if self._active or self._unscrubbed or self._backlog or self.ledger.backend.lease:
            return False
        self._asleep = True  # set before looking, so that a `wake` is either seen here or wakes the thread
        if self._active or self._is_busy():
            self._asleep = False
            return False
        return True

    def _pending(self) -> list["WaitedOn"]:
        return [each for owned in list(self.sessions.values()) for each in list(owned.pending.values())]

    def _linger(self) -> float:
        """How long a job should wait for this owner's thread to take it along."""
        left = self._took_up + LINGER - time.monotonic()
        if left <= 0 or threading.current_thread() is self._thread:
            return 0
        waiting = accumulate(len(owned.pending) for owned in list(self.sessions.values()))
        return left if any(count >= CROWD for count in waiting) else 0

    def _is_busy(self) -> bool:
        return any(owned.pending or owned.turn_id for owned in list(self.sessions.values()))

    def _catch_up(self, is_notified: bool) -> None:
        # A notification saves looking for moves first.
        has_moves = is_notified and not self._closed
        has_work = self._backlog or self._unconfirmed or has_moves or entries.unread(self.ledger, self.id)
        self._listener.restore()
        if not has_work and self._replacements == self.ledger.replacements:
            return
        try:
            self.write_shared(self._take_up, entries.read_of_unread(self.id))
        except Exception:
            if len(unread := entries.unread(self.ledger, self.id)) > 1:
                self._apply_singly(unread)
            raise

    def _take_up(self, transaction: Transaction) -> None:
        if unread := entries.unread(transaction, self.id):
            self._took_up = time.monotonic()
        self._apply(transaction, unread)

    def _apply_singly(self, unread: list[Entry]) -> None:
        """One move that cannot be stored must not hold up the others."""
        for entry in unread:
            reached = False
            try:
                with self.write() as transaction:
                    reached = True
                    entry = fence.reread(transaction, entry)
                    self._apply(transaction, [entry] if entry.unread_by else [])
            except Exception:
                if not reached:
                    raise

    def _apply(self, transaction: Transaction, unread: list[Entry]) -> None:
        for entry in unread:
            self._on_change(transaction, entry, fence.closing_event(entry))
            if entry.unread_by:
                transaction.run(entries.MARK_READ, id=entry.id)

    def _notice_grants(self) -> None:
        """A new grant notifies the owners of prompts, so that the calls which it covers need not wait for the tick."""
        if self._pending() and (stamp := self.ledger.rows(_GRANTS_STAMP)) != self.grants_stamp:
            self.grants_stamp = stamp
            for pending in self._pending():
                pending.tick()

    def _tick(self) -> None:
        now = time.monotonic()
        lease = self.ledger.backend.lease
        quiet = not self._active
        self._active = False
        if lease and now >= self._next_renewal:
            with self.ledger.write() as transaction:
                self.renew(transaction)
            self._next_renewal = now + lease / 3
        if self._is_busy():
            with suppress(LedgerError):
                self.grants_stamp = self.ledger.rows(_GRANTS_STAMP)
        for pending in self._pending():
            pending.tick()
        if self._unscrubbed and (quiet or now >= self._next_scrub):
            self._unscrubbed = False
            self._next_scrub = now + SCRUB_WITHIN
            if not self.ledger.scrub():
                self._unscrubbed = True
        if now >= self._next_prune:
            upkeep.sweep(self.ledger)
            self._next_prune = now if upkeep.prune(self.ledger) else now + upkeep.PRUNE_EVERY


class WaitedOn(Protocol):
    """An entry that somebody in this process waits on. `inbox.pending_entry` has the class."""

    kind: ClassVar[Kind]
    id: str
    turn_id: str | None

    def on_change(self, transaction: Transaction, entry: Entry) -> None: ...

    def tick(self) -> None: ...

    def give_up(self, why: Why) -> None: ...


class OwnedSession:
    """An owner's hold on one session, until it is closed or another owner opens the same id."""

    def __init__(self, owner: Owner, session_id: str, agent: str | None, cwd: str | None, project: str | None) -> None:
        self.owner = owner
        self.session_id = session_id
        self.epoch = secrets.token_hex(8)  # names this hold, and is never used again
        self.undecided_under = self.epoch  # whoever closes that denies the calls that are left undecided
        self.agent = agent
        self.cwd = cwd
        self.project = project
        self.turn_id: str | None = None  # of the turn that this process is running
        self.closed = False
        self.pending: dict[str, WaitedOn] = {}  # by entry id
        self.handlers: dict[str, Callable[[Transaction, Entry], None]] = {}  # by kind, for entries that clients issue
        self.on_release: list[Callable[[], object]] = []

    def take_over(self, starts_turns: bool, started_in: str | None) -> None:
        owner, id = self.owner, self.session_id
        about = json.dumps(well_formed_data({"agent": self.agent, "cwd": self.cwd, "project": self.project}))
        with owner.write() as transaction:
            owner.renew(transaction)  # one that was taken for dead and died again would leave this open for ever
            transaction.if_unconfirmed.append(partial(owner.later, self.record_close))
            if previous := sessions.get(transaction, id):
                sessions.close(transaction, previous, "replaced")
            self.generation: int = previous.generation + 1 if previous else 1
            row = SessionRow(id, owner.id, self.generation, self.epoch, about, int(starts_turns), transaction.now)
            with refusing("invalid_request", "The session cannot be recorded"):
                sessions.save(transaction, row)
                self._publish_start(transaction, row, started_in)
        self._last_row = row  # as it was last read or written here, in case the ledger is deleted
        owner.sessions[self.epoch] = self

    @shielded
    def close(self) -> None:
        """Cancel the session's prompts and forms, and abandon its tickets."""
        if not self.closed:
            if not self.owner.ledger.is_replaced():  # closing must not make a deleted folder again
                self.owner.write_or_retry(self.record_close)
            self.release()

    def row(self, transaction: Transaction) -> SessionRow:
        """Every write of the owner starts here, so that a superseded owner can change nothing."""
        row = sessions.get(transaction, self.session_id) or self.revive(transaction)
        if row is None or row.epoch != self.epoch:
            raise Refusal("stale_binding", f"Session {self.session_id} was opened again elsewhere")
        if self.closed:
            raise Refusal("stale_binding", f"Session {self.session_id} is closed")
        if row.closed:
            self.owner.renew(transaction)
            row = sessions.get(transaction, self.session_id) or row
        self._last_row = row
        return row

    def publish(self, channel: str, event: WireModel) -> None:
        """Put a masked event into the journal, unless the session is over."""

        def append(transaction: Transaction) -> None:
            self.row(transaction)
            if not written:
                journal.append(transaction, channel, self.session_id, payload)
                transaction.in_order.append(partial(written.append, True))
                transaction.if_unconfirmed.append(partial(written.append, True))  # rather lost than repeated

        payload = payload_json(event.model_dump()).decode()
        written: list[bool] = []
        self.owner.write_event(append, sessions.read_of(self.session_id))

    def on_change(self, transaction: Transaction, entry: Entry) -> None:
        if pending := self.pending.get(entry.id):
            pending.on_change(transaction, entry)
        elif handler := self.handlers.get(entry.kind):
            handler(transaction, entry)

    def give_up(self, why: Why, turn_id: str | None = None) -> None:
        """End the waits of one turn, or all, whether or not the ledger could be told."""
        for each in list(self.pending.values()):
            if turn_id is None or each.turn_id == turn_id:
                each.give_up(why)

    def record_close(self, transaction: Transaction) -> None:
        row = sessions.get(transaction, self.session_id)
        if row and row.epoch == self.epoch:
            sessions.close(transaction, row, "closed")
        transaction.in_order.append(partial(setattr, self, "closed", True))

    def release(self) -> None:
        self.closed = True
        self.owner.sessions.pop(self.epoch, None)
        self.give_up("closed")
        for callback in self.on_release:
            callback()

    def revive(self, transaction: Transaction) -> SessionRow | None:
        """Open the session again if its owner was taken for dead, or its ledger was deleted."""
        row = sessions.get(transaction, self.session_id)
        if self.closed:
            return row
        if row is None:
            last = self._last_row
            state: TurnState = "stopping" if last.turn_state == "stopping" else "running"
            row = replace(last, closed=0, turn_id=self.turn_id, revision=last.revision + 1)
            row.turn_state = "idle" if self.turn_id is None else state
        elif row.epoch == self.epoch and row.closed:
            row.closed = 0
        else:
            return row
        sessions.save(transaction, row)
        self._publish_start(transaction, row, None)
        return row

    def _publish_start(self, transaction: Transaction, row: SessionRow, started_in: str | None) -> None:
        about = row.info()
        event = SessionStarted(session_id=row.id, agent_name=about.agent, cwd=about.cwd, project=about.project)
        journal.append(transaction, event.channel, row.id, json.dumps(event.to_wire() | {"spool": started_in}))
        if row.turn_id and row.turn_state != "starting":
            journal.publish(transaction, TurnStarted(session_id=row.id, turn_id=row.turn_id))
