"""Opens the database and runs reads and transactions on it. `sql` says how to write a statement."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar
from weakref import ref

from permission_system import config
from permission_system.concurrency import forks, shielded, shielded_context, timeouts
from permission_system.concurrency.timeouts import OPEN_TIMEOUT, FairLock
from permission_system.errors import LedgerError, Refusal
from permission_system.events.spool import Spool
from permission_system.ledger import sql
from permission_system.ledger.backend import (
    LOCK_WITHIN,
    READERS,
    Backend,
    Conflict,
    DatabaseConnection,
    Found,
    Listener,
    Read,
    Row,
)
from permission_system.ledger.sqlite import SQLite
from permission_system.ledger.states import REMOTE, REMOTE_LEASE
from permission_system.ledger.url import Url

log = logging.getLogger(__name__)

T = TypeVar("T")

STUCK_AFTER = 0.5  # seconds without progress, after which a call that is past its deadline stops trying

_VERSION = "SELECT version_num FROM ledger_version"

# Called first in each transaction of this context. It raises if the caller has lost the right to write.
write_check: ContextVar[Callable[["Transaction"], object] | None] = ContextVar("write_check", default=None)

_ledgers: "set[ref[Ledger]]" = set()
_opening = FairLock("The ledger", most=OPEN_TIMEOUT)  # held to open a database, and to fork
_crossed_a_fork: set[str] = set()  # databases of which this process inherited a connection
_in_use_at_fork: set[str] = set()
_inherited: list[DatabaseConnection] = []  # kept from the collector: closing them would disturb the parent's


class Ledger(AbstractContextManager["Ledger"]):
    """The database that all processes share. Safe between threads and across a fork; a failure is a `LedgerError`.

    If its file is deleted or replaced, it goes on with the one that every other process now finds.
    """

    @shielded
    def __init__(self, url: str | None = None) -> None:
        self.backend = _backend(url or os.environ.get(config.LEDGER_VARIABLE))
        self._failures = (self.backend.error, OSError)
        self._idle: list[DatabaseConnection] = []  # the pool; the locks keep it to `READERS` and one
        self._failed = 0.0  # when the database last could not be used
        self._files: list[tuple[int, int] | None] = []  # those that the connections have open
        self.replacements = 0  # how often it was found deleted or replaced
        self._stuck_from = math.inf  # by `time.monotonic`: when it counts as stuck, unless a write gets through
        self._silent_from = math.inf  # likewise, unless a prefetch or a write gets through
        self.commit_took = 0.0  # seconds, the last time
        self.owes_scrub = False  # a reader kept it from removing the copies of what it erased
        self.next_upkeep = 0.0  # by `time.monotonic`; see `upkeep`
        self.long_counts: dict[object, tuple[int, float]] = {}  # see `entries.page`
        self.spool = Spool()
        self._make_locks()
        forks.after_fork(self._leave_inherited)
        with _opening:
            _ledgers.add(ref(self, _ledgers.discard))
            self._open()

    def __exit__(self, *_: object) -> None:
        self.close()

    @shielded
    def close(self) -> None:
        """Closes the connections. Using it again opens new ones."""
        with suppress(IndexError):  # one that is in use now is closed the next time
            while True:
                self._idle.pop().close()
        self.spool.close()

    @shielded
    def rows(self, statement: str, **values: Any) -> list[Row]:
        """One read, outside any transaction."""
        self._follow_replacement()
        return self._once(lambda connection: connection.rows(statement, values))

    @shielded
    def prefetch(self, *reads: Read) -> "Prefetched":
        """Make the reads of an optimistic transaction now, with no lock, if that saves round trips under it."""
        if not (reads and self.backend.is_distant):
            return Prefetched(self, [])
        self._silent_from = min(self._silent_from, time.monotonic() + STUCK_AFTER)
        found = self._once(partial(self.backend.prefetch, reads=reads))
        self._silent_from = math.inf
        return Prefetched(self, found)

    @shielded_context
    def write(self, *prefetched: "Prefetched", durable: bool = False) -> Iterator["Transaction"]:
        """The only writer, across all processes, until the block ends. An exception undoes the block.

        Every commit survives `kill -9`. A `durable` one waits for the disk, and so survives a power loss too.

        With `prefetched` it may be optimistic: the block may see outdated rows, and then ends in a `Conflict`. So it
        must change nothing outside the transaction, and the caller must be ready to run it again without them.
        """
        is_optimistic = bool(prefetched) and self.backend.is_distant
        found = [one for each in prefetched for one in each.found] if is_optimistic else None
        self._follow_replacement()
        self._expect_progress()
        with self.write_lock:
            self._expect_progress()
            connection, now = self._start(partial(self.backend.begin, found=found, durable=durable))
            expired = time.monotonic() + LOCK_WITHIN
            transaction = Transaction(self, connection, now)
            committing = False
            try:
                if check := write_check.get():
                    check(transaction)
                yield transaction
                committing, sent = True, time.monotonic()
                locked_at = self.backend.commit(connection, transaction.to_notify) or now
            except BaseException as error:
                was_rejected = isinstance(error, (self.backend.error, Conflict)) and not connection.broken
                was_unchecked = connection.is_deferred and not committing
                self._roll_back(connection)
                if not isinstance(error, Conflict):  # the second attempt will tell
                    self._stuck_from = 0 if isinstance(error, self._failures) else math.inf
                if committing and self.backend.loses_replies and not was_rejected:
                    call_each(transaction.if_unconfirmed)
                    if is_optimistic:  # it may still be on its way, and must not land behind a later transaction
                        time.sleep(max(expired - time.monotonic(), 0))
                if isinstance(error, self._failures):
                    raise self._unavailable(error) from None
                if was_unchecked and isinstance(error, Refusal) and not isinstance(error, LedgerError):
                    raise Conflict from error  # it may be about rows that have changed
                raise
            self._stuck_from = self._silent_from = math.inf
            self.commit_took = time.monotonic() - sent
            self.spool.mark_commit(locked_at)
            if transaction.erases_secret:
                self.owes_scrub = True  # the owner tries again, or else the next sweep
                with suppress(*self._failures):
                    self.owes_scrub = not self.backend.scrub(connection)
            self._idle.append(connection)
            call_each(transaction.in_order)
        call_each(transaction.afterwards)

    @shielded
    def listen(self, name: str) -> Listener:
        with self._reporting():
            return self.backend.listen(name)

    def is_alive(self, owner_id: str, renewed: float) -> bool:
        """An outage may have kept the owner from renewing too, so its lease counts from the end of that."""
        if owner_id.startswith(REMOTE):
            return self.backend.now() < max(renewed, self._failed) + REMOTE_LEASE
        with self._reporting():
            return self.backend.is_alive(owner_id, max(renewed, self._failed))

    @shielded
    def scrub(self) -> bool:
        """Remove the copies of erased content. False if that has to be tried again."""
        with suppress(LedgerError):
            return self.is_replaced() or self._once(self.backend.scrub)
        return False

    def is_replaced(self) -> bool:
        """Whether its file is gone, or is another one now. The next read or write would make or open the new one."""
        return self.backend.files()[:1] != self._files[:1]

    def refuse_if_stuck(self) -> None:
        """A call that is past its deadline does not wait for a database that has failed, or keeps others waiting."""
        if time.monotonic() >= min(self._stuck_from, self._silent_from) and timeouts.is_overdue():
            raise LedgerError("unavailable", f"The ledger at {self.backend.where} is locked or does not respond")

    def _expect_progress(self) -> None:
        self.refuse_if_stuck()
        self._stuck_from = min(self._stuck_from, time.monotonic() + STUCK_AFTER)

    def _make_locks(self) -> None:
        """Threads queue here, which is fairer and faster than in the database, and needs few connections."""
        what = f"The ledger at {self.backend.where}"
        self.write_lock = FairLock(what)
        self._read_lock = FairLock(what, READERS)

    def _leave_inherited(self) -> None:
        self._make_locks()
        if self.backend.where in _in_use_at_fork:
            _inherited.extend(self._idle)
            self._idle = []

    def _follow_replacement(self) -> None:
        if not self._is_stale():
            return
        with _opening:
            if self._is_stale():
                # SQLite shares a file's state among all the connections of a process.
                with _disconnected(each for each in _all_ledgers() if each.backend.where == self.backend.where):
                    self.replacements += self.is_replaced()
                    self._open()

    def _is_stale(self) -> bool:
        """Also true after `close`, if SQLite then removed its write-ahead log."""
        return self.backend.files() != self._files or self._files[:1] == [None]

    def _open(self) -> None:
        self._refuse_if_inherited()
        with self._reporting():
            connection = self.backend.connect()
            try:
                found = self._read_version(connection)
                self.backend.prepare(connection)
                if found != sql.VERSION:
                    from permission_system.ledger import tables

                    tables.bring_up_to_date(self.backend, self._read_version)
                self._files = self.backend.files()
            except BaseException:
                self.backend.close_untouched(connection)
                raise
        self._idle.append(connection)

    def _read_version(self, connection: DatabaseConnection) -> str | None:
        """None for an empty database. It only reads, so that a ledger from a newer version stays as it is."""
        if not connection.rows(self.backend.find_table, {"name": "ledger_version"}):
            return None
        found = max((str(version) for (version,) in connection.rows(_VERSION)), default=None)
        if found and found > sql.VERSION:
            raise LedgerError(
                "unavailable",
                f"The ledger at {self.backend.where} was written by a newer permission-system "
                f"(schema {found}; this one reads up to {sql.VERSION}). Upgrade permission-system to use it",
            )
        return found

    def _refuse_if_inherited(self) -> None:
        if self.backend.where in _crossed_a_fork and isinstance(self.backend, SQLite):
            raise self._unavailable("it was stuck in use when this process was forked. Start the process again")

    def _once(self, work: Callable[[DatabaseConnection], T]) -> T:
        with self._read_lock:
            connection, result = self._start(work)
            self._idle.append(connection)
        return result

    def _start(self, first: Callable[[DatabaseConnection], T], retry: bool = True) -> tuple[DatabaseConnection, T]:
        """Take a connection and do the first thing on it. One that dropped while in the pool is replaced."""
        self._refuse_if_inherited()
        began = time.monotonic()
        try:
            connection = self._idle.pop()
        except IndexError:
            with self._reporting():
                connection = self.backend.connect()
        try:
            return connection, first(connection)
        except BaseException as error:
            dropped = connection.broken
            self._roll_back(connection)
            if not isinstance(error, self._failures):
                raise
            if not (dropped and retry) or (timeouts.is_overdue() and time.monotonic() > began + STUCK_AFTER):
                raise self._unavailable(error) from None
        self.close()
        return self._start(first, retry=False)

    def _roll_back(self, connection: DatabaseConnection) -> None:
        """Closing is not enough: SQLite keeps its lock for as long as a traceback keeps a cursor alive."""
        try:
            connection.roll_back()
            self._idle.append(connection)
        except self.backend.error:
            connection.close()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except self._failures as error:
            raise self._unavailable(error) from None

    def _unavailable(self, cause: object) -> LedgerError:
        self._failed = self.backend.now()
        # Only the driver's first line: the rest may quote the statement's values.
        reason = str(cause).partition("\n")[0]
        return LedgerError("unavailable", f"The ledger at {self.backend.where} cannot be used: {reason}")


class Transaction:
    """One write to the ledger, and what is to happen once it ends."""

    def __init__(self, ledger: Ledger, connection: DatabaseConnection, now: float) -> None:
        self.ledger = ledger
        self.now = now
        self.to_notify: set[str] = set()  # listeners to wake once it is committed
        self.in_order: list[Callable[[], object]] = []  # quick calls, made before this process's next transaction
        self.afterwards: list[Callable[[], object]] = []  # calls made after the commit, with no lock held
        self.if_unconfirmed: list[Callable[[], object]] = []  # calls made if nobody can tell whether it was committed
        self.erases_secret = False  # if so, no copy of what it erased may outlast the commit
        self._connection = connection

    def rows(self, statement: str, **values: Any) -> list[Row]:
        return self._connection.rows(statement, values)

    def run(self, statement: str, /, **values: Any) -> None:
        """It costs no round trip: it goes out with the next read or the commit, and so may fail only there."""
        self._connection.run(statement, values)

    def count(self, statement: str, /, **values: Any) -> int:
        """Like `run`, but it waits to tell how many rows were changed."""
        return self._connection.count(statement, values)


class Prefetched:
    """Rows that were read ahead of an optimistic transaction. A query that it does not hold goes to the ledger."""

    def __init__(self, ledger: Ledger, found: list[Found]) -> None:
        self.found = found
        self._ledger = ledger

    def rows(self, statement: str, **values: Any) -> list[Row]:
        for read, rows, _ in self.found:
            if (read.statement, read.values) == (statement, values):
                return rows
        return self._ledger.rows(statement, **values)


Reader = Ledger | Transaction | Prefetched
Write = Callable[[Transaction], object]


def _backend(address: str | None) -> Backend:
    if not address:
        return SQLite(str(config.ledger_file()))
    url = Url(address)
    if url.is_sqlite:
        return SQLite(url.database)
    from permission_system.ledger.postgres import PostgreSQL

    return PostgreSQL(url)


def call_each(callbacks: list[Callable[[], object]]) -> None:
    checked = write_check.set(None)  # what follows from a commit is no longer its caller's doing
    try:
        for callback in callbacks:
            try:
                callback()
            except Exception:
                log.exception("A callback failed after a transaction")
    finally:
        write_check.reset(checked)


def _all_ledgers() -> list[Ledger]:
    return [ledger for reference in _ledgers.copy() if (ledger := reference())]


@contextmanager
def _disconnected(ledgers: Iterable[Ledger]) -> Iterator[None]:
    """Waits for their reads and transactions, closes their connections, and keeps other threads from making more."""
    with ExitStack() as held:
        for ledger in ledgers:
            for lock in (ledger.write_lock, *[ledger._read_lock] * READERS):
                held.enter_context(lock)
            ledger.close()
        yield


@shielded_context
def _without_connections() -> Iterator[None]:
    """No connection may cross a fork.

    The child's copy of SQLite would count on the parent's file locks. When the parent let go of them, other processes
    would delete the write-ahead log under the child. Closing an inherited connection is no safer than using it.
    """
    with _opening, ExitStack() as held:
        for ledger in _all_ledgers():
            try:
                held.enter_context(_disconnected([ledger]))
            except LedgerError:
                _in_use_at_fork.add(ledger.backend.where)
        held.callback(_in_use_at_fork.clear)
        yield


def _start_afresh() -> None:
    global _opening
    _opening = FairLock("The ledger", most=OPEN_TIMEOUT)
    _crossed_a_fork.update(_in_use_at_fork)


forks.during_fork(_without_connections)
os.register_at_fork(after_in_child=_start_afresh)
