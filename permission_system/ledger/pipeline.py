"""A connection to PostgreSQL that makes few round trips, since a writer makes them while all others wait.

A statement whose result nobody awaits is queued, and goes out with the next one that is awaited. So writes travel with
the COMMIT, and the reads that a transaction announces travel with the BEGIN. This uses libpq's pipeline mode directly:
through psycopg's cursors, each statement would cost more than its round trip.
"""

import itertools
import re
import time
from collections.abc import Generator, Mapping
from functools import cache
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.waiting import Wait

from permission_system.concurrency import timeouts
from permission_system.concurrency.timeouts import LOCK_TIMEOUT
from permission_system.ledger.backend import Row

MOST_QUEUED = 500  # a long transaction must not look idle to the server
_SENT_WHOLE = 4096  # bytes of values that, with their framing, fit libpq's buffer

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
        self._announced: dict[_Call, None] = {}
        self._fetched: dict[_Call, list[Row]] = {}
        self._loader = Transformer(self)

    @property
    def broken(self) -> bool:
        """Also if an interrupt left replies unread."""
        return self.closed or bool(self.pgconn.pipeline_status)

    def prefetch(self, statement: str, values: Mapping[str, Any]) -> None:
        """Queue a read. Its rows are kept until the transaction ends, or writes to a table that the read names."""
        if (call := _call(statement, values)) not in self._fetched:
            self._announced[call] = None

    def rows(self, statement: str, values: Mapping[str, Any] = {}) -> list[Row]:
        call = _call(statement, values)
        return self._fetched[call] if call in self._fetched else self._load(self._send(call))

    def count(self, statement: str, values: Mapping[str, Any] = {}) -> int:
        return self._send(self._changing(statement, values)).command_tuples or 0

    def run(self, statement: str, values: Mapping[str, Any] = {}) -> None:
        if len(self._queue) < MOST_QUEUED:
            self._queue.append(self._changing(statement, values))
        else:
            self.count(statement, values)

    def roll_back(self) -> None:
        self._queue, self._announced, self._fetched = [], {}, {}
        if self.broken or self.pgconn.transaction_status != TransactionStatus.IDLE:
            self.count("ROLLBACK")

    def _changing(self, statement: str, values: Mapping[str, Any]) -> _Call:
        call = _call(statement, values)
        table = call[0].table.encode()
        if not table:
            self._announced = {}
        self._fetched = {read: rows for read, rows in self._fetched.items() if table not in read[0].text}
        return call

    def _send(self, last: _Call) -> PGresult:
        """One round trip. Announced reads go at its end, where they see every write before them."""
        if self.broken:
            raise psycopg.OperationalError("the connection is lost")
        self.pgconn.enter_pipeline_mode()
        calls, reads = [*self._queue, last], [each for each in self._announced if each != last]
        self._queue, self._announced = [], {}
        due, syncs = self._submit(calls + reads)
        replies = self.wait(self._receive(syncs))
        self.pgconn.exit_pipeline_mode()
        results: list[PGresult] = []
        for prepared, reply in zip([*due, None], replies, strict=False):  # the last, if any, is an error of the sync
            if reply.status == ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(reply)
            if prepared:
                self._on_server.add(prepared)
            else:
                results.append(reply)
        self._fetched.update(zip(reads, map(self._load, results[len(calls) :]), strict=True))
        return results[len(calls) - 1]

    def _submit(self, calls: list[_Call]) -> tuple[list[bytes | None], int]:
        """Returns the replies that are due, each as the name of the statement that it prepares, and the syncs."""
        # The server drops a frozen lock holder only after a sync, so what goes out in parts has one in each.
        in_parts = sum(len(value or b"") + 8 for _, values in calls for value in values) > _SENT_WHOLE
        due: list[bytes | None] = []
        for place, (statement, values) in enumerate(calls, 1):
            if statement.name not in self._on_server and statement.name not in due:
                self.pgconn.send_prepare(statement.name, statement.text)
                due.append(statement.name)
            self.pgconn.send_query_prepared(statement.name, values)
            due.append(None)
            if in_parts or place == len(calls):
                self.pgconn.pipeline_sync()
        return due, len(calls) if in_parts else 1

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
