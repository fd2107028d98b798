"""Opens the database and runs reads and transactions on it.

Statements are built with SQLAlchemy Core, compiled once, and run on the driver's own cursor, which is several times
faster than going through a Core connection. Define them at module level, with `bindparam` for what varies.
"""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self, TypeVar
from weakref import WeakSet

from sqlalchemy import URL, ClauseElement, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError
from sqlalchemy.pool import PoolProxiedConnection

from permission_system import home
from permission_system.interrupts import shielded_context
from permission_system.ledger import schema
from permission_system.ledger.backend import READERS, Backend, Listener
from permission_system.ledger.patience import Turnstile
from permission_system.ledger.refusals import LedgerError
from permission_system.ledger.sqlite import SQLite

log = logging.getLogger(__name__)

Row = tuple[Any, ...]
Result = TypeVar("Result")

_ledgers: "WeakSet[Ledger]" = WeakSet()


class Ledger:
    """Safe to share between threads. Every failure of the database is a `LedgerError`."""

    def __init__(self, url: str | None = None) -> None:
        self.backend = _backend(url or os.environ.get("PERMISSION_SYSTEM_LEDGER"))
        self._engine = self.backend.engine
        self._driver_error: type[Exception] = self._engine.dialect.loaded_dbapi.Error
        self._failures = (self._driver_error, SQLAlchemyError, OSError)
        self._compiled: dict[ClauseElement, tuple[str, dict[str, Any]]] = {}
        self._failed = 0.0  # when the database last could not be used
        self._at_hand: list[PoolProxiedConnection] = []  # the last one used: a checkout costs as much as a query
        self._make_turnstiles()
        _ledgers.add(self)
        try:
            self._prepare()
        except BaseException:
            self.backend.leave_untouched()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while connection := self._take_at_hand():
            connection.close()
        self._engine.dispose()

    def rows(self, statement: ClauseElement, **values: Any) -> list[Row]:
        """One read, outside any transaction."""
        rows: list[Row] = self._once(lambda cursor: self._execute(cursor, statement, values).fetchall())
        return rows

    @shielded_context
    def write(self, *, durable: bool = False) -> Iterator["Transaction"]:
        """The only writer, across all processes, until the block ends. An exception undoes the block.

        Every commit survives `kill -9`. A `durable` one waits for the disk, and so survives a power loss too.
        """
        with self._write_lock:
            connection, cursor, now = self._start(partial(self.backend.begin, durable=durable))
            transaction, committing = Transaction(self, cursor, now), False
            try:
                yield transaction
                committing = True
                self.backend.commit(cursor, transaction.rings)
            except BaseException as error:
                self._roll_back(connection)
                if committing and self.backend.loses_replies:
                    _call_each(transaction.on_doubt)
                if isinstance(error, self._failures):
                    raise self._unavailable(error) from None
                raise
            self._put_back(connection)
            _call_each(transaction.in_order)
        _call_each(transaction.afterwards)

    def is_free(self) -> bool:
        """Whether a transaction would begin at once. Another writer may still slip in, for a moment as a rule."""
        if not (self._write_lock.is_free() and (connection := self._take_at_hand())):
            return False
        try:
            return self.backend.is_free(connection.driver_connection)
        finally:
            self._put_back(connection)

    def listen(self, name: str) -> Listener:
        with self._reporting():
            return self.backend.listen(name)

    def is_alive(self, host_id: str, renewed: float) -> bool:
        """An outage may have kept the host from renewing too, so its lease counts from the end of that."""
        with self._reporting():
            return self.backend.is_alive(host_id, max(renewed, self._failed))

    def scrub(self) -> None:
        with suppress(LedgerError):
            self._once(self.backend.scrub)

    def _make_turnstiles(self) -> None:
        """Threads queue here, which is fairer and faster than in the database, and needs few connections."""
        what = f"The ledger at {self.backend.where}"
        self._write_lock, self._read_places = Turnstile(what), Turnstile(what, READERS)

    def _prepare(self) -> None:
        with self._reporting(), self._engine.connect() as connection:
            current = schema.is_current(connection, self.backend.where)
            cursor = connection.connection.cursor()
            self.backend.prepare(cursor)
            if not current:
                self.backend.begin(cursor)
                if not schema.is_current(connection, self.backend.where):
                    schema.bring_up_to_date(connection)
                self.backend.commit(cursor, ())

    def _once(self, work: Callable[[Any], Result]) -> Result:
        with self._read_places:
            connection, _, result = self._start(work)
            self._put_back(connection)
        return result

    def _take_at_hand(self) -> PoolProxiedConnection | None:
        try:
            return self._at_hand.pop()
        except IndexError:
            return None

    def _put_back(self, connection: PoolProxiedConnection) -> None:
        connection.close() if self._at_hand else self._at_hand.append(connection)

    def _start(self, first: Callable[[Any], Result], retry: bool = True) -> tuple[PoolProxiedConnection, Any, Result]:
        """Take a connection and do the first thing on it. One that dropped while in the pool is replaced."""
        try:
            connection = self._take_at_hand() or self._engine.raw_connection()
        except self._failures as error:
            raise self._unavailable(error) from None
        try:
            cursor = connection.cursor()
            return connection, cursor, first(cursor)
        except BaseException as error:
            dropped = getattr(connection.driver_connection, "broken", False)
            self._roll_back(connection)
            if not isinstance(error, self._failures):
                raise
            if not (dropped and retry):
                raise self._unavailable(error) from None
        self.close()
        return self._start(first, retry=False)

    def _execute(self, cursor: Any, statement: ClauseElement, values: Mapping[str, Any]) -> Any:
        if (compiled := self._compiled.get(statement)) is None:
            built = statement.compile(dialect=self._engine.dialect)
            compiled = self._compiled[statement] = str(built), dict(built.params or {})
        return cursor.execute(compiled[0], {**compiled[1], **values})

    def _roll_back(self, connection: PoolProxiedConnection) -> None:
        """Closing is not enough: SQLite keeps its lock for as long as a traceback keeps a cursor alive."""
        try:
            connection.cursor().execute("ROLLBACK")
            connection.close()
        except self._driver_error:
            connection.invalidate()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except self._failures as error:
            raise self._unavailable(error) from None

    def _unavailable(self, cause: object) -> LedgerError:
        self._failed = self.backend.now()
        # Only the driver's first line: the rest may quote the statement's values.
        reason = str(cause.orig if isinstance(cause, DBAPIError) else cause).partition("\n")[0]
        return LedgerError("unavailable", f"The ledger at {self.backend.where} cannot be used: {reason}")


class Transaction:
    def __init__(self, ledger: Ledger, cursor: Any, now: float) -> None:
        self.ledger = ledger
        self.now = now
        self.rings: set[str] = set()  # listeners to wake once it is committed
        self.in_order: list[Callable[[], object]] = []  # quick calls, made before this process's next transaction
        self.afterwards: list[Callable[[], object]] = []  # calls made after the commit, with no lock held
        self.on_doubt: list[Callable[[], object]] = []  # calls made if nobody can tell whether it was committed
        self._cursor = cursor

    def rows(self, statement: ClauseElement, **values: Any) -> list[Row]:
        rows: list[Row] = self.ledger._execute(self._cursor, statement, values).fetchall()
        return rows

    def run(self, statement: ClauseElement, /, **values: Any) -> int:
        """Returns how many rows it changed."""
        changed: int = self.ledger._execute(self._cursor, statement, values).rowcount
        return changed


Reader = Ledger | Transaction


def _backend(address: str | None) -> Backend:
    try:
        url = make_url(address or URL.create("sqlite", database=str(home.state_dir() / "ledger.db")))
    except (ArgumentError, ValueError):
        url = URL.create("unreadable")
    if url.get_backend_name() == "sqlite":
        return SQLite(url)
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise LedgerError("unavailable", "The ledger's URL must be sqlite:///FILE or postgresql://USER@HOST/DATABASE")
    if "@" in f"{url.host}{url.database}":
        raise LedgerError("unavailable", "The ledger's URL has a stray @. In a password, write it as %40")
    from permission_system.ledger.postgres import PostgreSQL

    return PostgreSQL(url)


def _call_each(callbacks: list[Callable[[], object]]) -> None:
    for callback in callbacks:
        try:
            callback()
        except Exception:
            log.exception("A callback failed after a transaction")


def _leave_inherited() -> None:
    # A forked worker must not speak on its parent's connections.
    for ledger in _ledgers:
        ledger._engine.dispose(close=False)
        ledger._at_hand.clear()
        ledger._make_turnstiles()


os.register_at_fork(after_in_child=_leave_inherited)
