"""The ledger on PostgreSQL, for owners on many machines.

Writers take turns under one advisory lock, as they do on SQLite. The same SQL is then correct on both, and the
journal's order is the order of commits, so that no follower can skip an event.

A writer that holds the lock across the network keeps all others waiting for a round trip. An optimistic transaction
does not: it reads with no lock, and then sends the lock, a check of what it read, its writes and the COMMIT
together. If a row has changed meanwhile, the check fails and the transaction is undone.
"""

import json
import math
import os
import select
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

from permission_system.concurrency import timeouts
from permission_system.concurrency.timeouts import LOCK_TIMEOUT
from permission_system.errors import needs_extra
from permission_system.ledger.backend import FOLLOWERS, LOCK_WITHIN, OBSERVERS, DatabaseConnection, Found, Read
from permission_system.ledger.url import Url

with needs_extra("postgres"):
    import psycopg
    from psycopg.sql import SQL, Identifier

    from permission_system.ledger.pipeline import CONFLICT, LOCKED_AT, PipelinedConnection, Query

LEASE = 15.0
RECONNECT_AFTER = 0.2
PROBE_AFTER = 10.0  # seconds between a listener's checks that its connection still carries anything

_MILLISECONDS = int(LOCK_TIMEOUT * 1000)
_CONNECTION_DEFAULTS = {
    "tcp_user_timeout": str(_MILLISECONDS * 2),
    "keepalives_idle": str(int(LOCK_TIMEOUT)),
    "keepalives_interval": "1",
    "application_name": "permission-system",
}
# The first keeps writes from going ahead without the lock if the BEGIN that they were sent behind fails. The next three
# take the lock away from a writer whose machine vanished, and the last from one that froze.
_SERVER_SETTINGS = f"""
    SET default_transaction_read_only = on;
    SET tcp_keepalives_idle = {LOCK_TIMEOUT:.0f};
    SET tcp_keepalives_interval = 1;
    SET tcp_user_timeout = {_MILLISECONDS * 2};
    SET lock_timeout = {_MILLISECONDS};
    SET idle_in_transaction_session_timeout = {_MILLISECONDS - 1000}
"""
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE"
_NOW = "date_part('epoch', clock_timestamp())"
_STARTED = "date_part('epoch', pg_postmaster_start_time())"
_CLOCK = f"SELECT {_NOW}, {_STARTED}"
_CONFLICT = f"CAST(concat('{CONFLICT}') AS boolean)"  # plain SQL has no other way to raise an error
_LOCK = f"""
    SELECT now, {_STARTED} FROM (
        SELECT CAST(set_config('{LOCKED_AT}', CAST({_NOW} AS text), true) AS float8) AS now
        FROM pg_advisory_xact_lock({int.from_bytes(b"permsys")})
    ) AS locked WHERE CASE WHEN now < :deadline THEN true ELSE {_CONFLICT} END
"""
_CHECK = f"""
    SELECT {_CONFLICT} FROM ({{}}) AS found
    HAVING count(*) FILTER (WHERE version = ANY(string_to_array(:versions, ' '))) <> :count OR count(*) > :most
"""
_NOTIFY = "SELECT :locked_at, count(pg_notify(channel, '')) FROM json_array_elements_text(:channels) AS channel"
# Every other value of the setting waits for the disk already, and some for a standby too.
_WAIT_FOR_DISK = """
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
"""
_CHANNEL = "permission_system_{}"


class PostgreSQL:
    dialect = "postgresql+psycopg"
    error: type[Exception] = psycopg.Error
    find_table = "SELECT 1 FROM pg_class WHERE relname = :name AND pg_table_is_visible(oid)"
    is_distant = True
    loses_replies = True

    def __init__(self, url: Url) -> None:
        self.where = url.shown
        self.lease: float | None = LEASE
        self._options: dict[str, Any] = _CONNECTION_DEFAULTS | url.libpq_options()
        self._clock_offset = 0.0
        self._monotonic_offset = 0.0  # errs on the early side, whatever is done to this machine's clock
        self._server_started = 0.0

    def connect(self) -> PipelinedConnection:
        options = {"connect_timeout": math.ceil(timeouts.seconds()), **self._options, "client_encoding": "utf8"}
        connection = PipelinedConnection.connect(**options, autocommit=True, prepare_threshold=None)
        connection.execute(_SERVER_SETTINGS)
        return connection

    def prepare(self, connection: DatabaseConnection) -> None:
        self._set_clock(*connection.rows(_CLOCK)[0])

    def files(self) -> list[tuple[int, int] | None]:
        return []

    def prefetch(self, connection: PipelinedConnection, reads: Sequence[Read]) -> list[Found]:
        queries = [(_with_versions(read.statement), read.values) for read in reads]
        (clock,), *results = connection.rows_of_each([(_CLOCK, {}), *queries])
        self._set_clock(*clock)
        return [
            Found(read, [row[1:] for row in rows], [row[0] for row in rows])
            for read, rows in zip(reads, results, strict=True)
        ]

    def begin(
        self, connection: PipelinedConnection, found: Sequence[Found] | None = None, durable: bool = False
    ) -> float:
        opening: list[Query] = [(_BEGIN, {}), (_WAIT_FOR_DISK, {})] if durable else [(_BEGIN, {})]
        if found is None:
            return self._set_clock(*connection.rows_of_each([*opening, (_LOCK, {"deadline": math.inf})])[-1][0])
        now = time.monotonic() + self._monotonic_offset
        opening += [
            (f"SET LOCAL lock_timeout = {LOCK_WITHIN * 1000:.0f}", {}),
            (_LOCK, {"deadline": now + LOCK_WITHIN}),
        ]
        for read, rows, versions in found:
            expected = {
                "versions": " ".join(versions),
                "count": len(rows),
                "most": None if read.may_grow else len(rows),
            }
            opening.append((_CHECK.format(_with_versions(read.statement)), {**read.values, **expected}))
        connection.defer(opening, [(read[:2], rows) for read, rows, _ in found])
        return now

    def commit(self, connection: PipelinedConnection, to_notify: Collection[str]) -> float | None:
        channels = json.dumps([_CHANNEL.format(name) for name in to_notify])
        results = connection.end((_NOTIFY, {"channels": channels}), ("COMMIT", {}))
        return results[0][0][0] if results else None

    def _set_clock(self, now: float, server_started: float) -> float:
        self._clock_offset, self._monotonic_offset = now - time.time(), now - time.monotonic()
        self._server_started = server_started
        return now

    def now(self) -> float:
        return time.time() + self._clock_offset

    def listen(self, name: str) -> "_PostgresListener":
        return _PostgresListener(self.connect, FOLLOWERS if name == OBSERVERS else name)

    def has_followers(self) -> bool:
        return True  # the database does not tell who listens

    def is_alive(self, owner_id: str, renewed: float) -> bool:
        # Nobody can renew while the server is down, so its start gives everyone a new lease.
        return self.now() < max(renewed, self._server_started) + (self.lease or 0)

    def scrub(self, connection: DatabaseConnection) -> bool:
        """Dead rows are left to autovacuum."""
        return True

    def close_untouched(self, connection: DatabaseConnection) -> None:
        connection.close()


def _with_versions(statement: str) -> str:
    """A row's version is the transaction that wrote it, and its place."""
    return statement.replace("SELECT", "SELECT concat(xmin, ctid) AS version,", 1)


class _PostgresListener:
    """LISTEN on a connection of its own, which is made again whenever it drops."""

    def __init__(self, connect: Callable[[], PipelinedConnection], name: str) -> None:
        self._connect = connect
        self._listen = SQL("LISTEN {}").format(Identifier(_CHANNEL.format(name)))
        self._connection: PipelinedConnection | None = None
        self._checked = 0.0
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)

    def wait(self, seconds: float | None) -> bool:
        try:
            if self._connection is None or time.monotonic() - self._checked > PROBE_AFTER:
                with timeouts.within(0):  # the caller has a lease to renew
                    self._connection = self._connection or self._connect()
                    self._connection.execute(self._listen)
                self._checked = time.monotonic()
            elif not _is_notified(self._connection):
                if not self._sleep(seconds, self._connection.fileno()):
                    return False
                _is_notified(self._connection)
        except psycopg.Error:
            self._disconnect()
            self._sleep(RECONNECT_AFTER if seconds is None else min(seconds, RECONNECT_AFTER))
        return True

    def wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._waker, b".")

    def restore(self) -> None:
        """`wait` connects again by itself."""

    def close(self) -> None:
        self._disconnect()
        os.close(self._woken)
        os.close(self._waker)

    def _sleep(self, seconds: float | None, *descriptors: int) -> bool:
        poll = select.poll()
        for descriptor in (self._woken, *descriptors):
            poll.register(descriptor, select.POLLIN)
        ready = dict(poll.poll(None if seconds is None else max(seconds, 0) * 1000))
        if self._woken in ready:
            os.read(self._woken, 65536)
        return bool(ready)

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _is_notified(connection: PipelinedConnection) -> bool:
    """Takes the notifications that have arrived."""
    connection.pgconn.consume_input()
    return bool(list(iter(connection.pgconn.notifies, None)))
