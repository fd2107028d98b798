"""A connection to PostgreSQL that makes few round trips.

A statement whose result nobody awaits is queued, and goes out with the next one that is awaited. So writes travel with
the COMMIT, and in an optimistic transaction so does the BEGIN. This uses libpq's pipeline mode directly: through
psycopg's cursors, each statement would cost more than its round trip.
"""

import itertools
import re
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.waiting import Wait

from permission_system.concurrency import timeouts
from permission_system.concurrency.timeouts import LOCK_TIMEOUT
from permission_system.ledger.backend import Conflict, Row

MOST_QUEUED = 500  # a long transaction must not look idle to the server
CONFLICT = "permission-system will repeat this transaction"  # in the error of a statement that reports a `Conflict`
LOCKED_AT = "permission_system.locked_at"  # the transaction's setting for which `:locked_at` stands
_SENT_WHOLE = 8000  # bytes that fit libpq's buffer

Query = tuple[str, Mapping[str, Any]]

_PARAMETER = re.compile(r":(\w+)")
_WRITTEN_TABLE = re.compile(r"\s*(?:INSERT INTO|UPDATE|DELETE FROM) (\w+)")
_numbers = itertools.count()


class _Statement(NamedTuple):
    name: bytes  # under which it is prepared
    text: bytes  # with `$1` for each `:name`
    parameters: tuple[str, ...]
    table: str  # the one that it writes to; empty if it could be any


_Call = tuple[_Statement, tuple[bytes | None, ...]]


class PipelinedConnection(psycopg.Connection[Any]):
    """The error of a queued statement is raised by the call that sends it."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._queue: list[_Call] = []
        self._on_server: set[bytes] = set()  # the names of the statements that it has prepared
        self._opening: list[_Call] = []  # of a transaction that the server has yet to hear of
        self._fetched: dict[_Call, list[Row]] = {}
        self._loader = Transformer(self)

    @property
    def broken(self) -> bool:
        """Also if an interrupt left replies unread."""
        return self.closed or bool(self.pgconn.pipeline_status)

    @property
    def is_deferred(self) -> bool:
        return bool(self._opening)

    def defer(self, opening: Iterable[Query], fetched: Iterable[tuple[Query, list[Row]]]) -> None:
        """Begin a transaction, but send its `opening` only with the first statement that has to go out.

        The rows that were `fetched` answer their queries until it writes to a table that the query names.
        """
        self._opening = [_call(*query) for query in opening]
        self._fetched = {_call(*query): rows for query, rows in fetched}

    def end(self, *queries: Query) -> list[list[Row]]:
        """Send a transaction's last statements. One that is still deferred and has written nothing is just dropped."""
        self._fetched = {}
        if self._opening and not self._queue:
            self._opening = []
            return []
        return self.rows_of_each(queries)

    def rows(self, statement: str, values: Mapping[str, Any] = {}) -> list[Row]:
        call = _call(statement, values)
        return self._fetched[call] if call in self._fetched else self._load(*self._send([call]))

    def rows_of_each(self, queries: Iterable[Query]) -> list[list[Row]]:
        return [self._load(result) for result in self._send([_call(*query) for query in queries])]

    def count(self, statement: str, values: Mapping[str, Any] = {}) -> int:
        return self._send([self._changing(statement, values)])[0].command_tuples or 0

    def run(self, statement: str, values: Mapping[str, Any] = {}) -> None:
        if len(self._queue) < MOST_QUEUED:
            self._queue.append(self._changing(statement, values))
        else:
            self.count(statement, values)

    def roll_back(self) -> None:
        self._queue, self._opening, self._fetched = [], [], {}
        if self.broken or self.pgconn.transaction_status != TransactionStatus.IDLE:
            self.count("ROLLBACK")

    def _changing(self, statement: str, values: Mapping[str, Any]) -> _Call:
        call = _call(statement, values)
        table = call[0].table.encode()
        self._fetched = {read: rows for read, rows in self._fetched.items() if table not in read[0].text}
        return call

    def _send(self, awaited: Sequence[_Call]) -> list[PGresult]:
        """One round trip."""
        if self.broken:
            raise psycopg.OperationalError("the connection is lost")
        self.pgconn.enter_pipeline_mode()
        calls = [*self._opening, *self._queue, *awaited]
        was_deferred, self._opening, self._queue = self.is_deferred, [], []
        due, syncs = self._submit(calls)
        replies = self.wait(self._receive(syncs))
        self.pgconn.exit_pipeline_mode()
        results: list[PGresult] = []
        errors: list[psycopg.Error] = []
        for prepared, reply in zip([*due, None], replies, strict=False):  # the last, if any, is an error of the sync
            if (status := reply.status) == ExecStatus.FATAL_ERROR:
                errors.append(psycopg.errors.error_from_result(reply))
            elif not prepared:
                results.append(reply)
            elif status == ExecStatus.COMMAND_OK:
                self._on_server.add(prepared)
        if errors:
            is_late = was_deferred and isinstance(errors[0], psycopg.errors.LockNotAvailable)
            raise Conflict if is_late or CONFLICT in (errors[0].diag.message_primary or "") else errors[0]
        return results[-len(awaited) :]

    def _submit(self, calls: list[_Call]) -> tuple[list[bytes | None], int]:
        """Returns the replies that are due, each as the name of the statement that it prepares, and the syncs."""
        due: list[bytes | None] = []
        syncs, unsent = 1, 0
        for statement, values in calls:
            is_new = statement.name not in self._on_server and statement.name not in due
            size = 64 + 4 * len(values) + sum(map(len, filter(None, values))) + is_new * len(statement.text)
            if unsent and unsent + size > _SENT_WHOLE:
                # The server drops a frozen lock holder only after a sync, so each part that goes out ends with one.
                self.pgconn.pipeline_sync()
                syncs, unsent = syncs + 1, 0
            unsent += size
            if is_new:
                self.pgconn.send_prepare(statement.name, statement.text)
                due.append(statement.name)
            self.pgconn.send_query_prepared(statement.name, values)
            due.append(None)
        self.pgconn.pipeline_sync()
        return due, syncs

    def _receive(self, syncs: int) -> Generator[Wait, Any, list[PGresult]]:
        pgconn, replies = self.pgconn, []
        while pgconn.flush():
            if (yield Wait.RW):
                pgconn.consume_input()
        while syncs:
            while pgconn.is_busy():
                if (yield Wait.R):
                    pgconn.consume_input()
            if (reply := pgconn.get_result()) is None:
                if self.closed:
                    raise psycopg.OperationalError("the connection is lost")
            elif reply.status == ExecStatus.PIPELINE_SYNC:
                syncs -= 1
            else:
                replies.append(reply)
        return replies

    def _load(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, tuple)

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._until_silent(gen), *arguments, **options)

    def _until_silent(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Hangs up on a silent server. TCP notices nothing while a frozen server's kernel or a proxy replies."""
        replied = time.monotonic()
        most = timeouts.seconds(LOCK_TIMEOUT + 1)  # longer than the server waits for the lock
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    replied = time.monotonic()
                elif time.monotonic() - replied > most:
                    self.pgconn.finish()
                    raise psycopg.OperationalError("the server does not respond")
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value


@cache
def _translated(statement: str) -> _Statement:
    statement = statement.replace(":locked_at", f"CAST(current_setting('{LOCKED_AT}') AS float8)")
    names = list(dict.fromkeys(_PARAMETER.findall(statement)))
    text = _PARAMETER.sub(lambda found: f"${names.index(found[1]) + 1}", statement)
    written = _WRITTEN_TABLE.match(statement)
    return _Statement(b"s%d" % next(_numbers), text.encode(), tuple(names), written[1] if written else "")


def _call(statement: str, values: Mapping[str, Any]) -> _Call:
    """Values go as text, and the server infers their types from the statement."""
    translated = _translated(statement)
    texts = tuple([None if (value := values[name]) is None else str(value).encode() for name in translated.parameters])
    if b"\0" in b"".join(filter(None, texts)):  # libpq would cut the value there
        raise psycopg.DataError("PostgreSQL text fields cannot contain NUL (0x00) bytes")
    return translated, texts
