"""The ledger on PostgreSQL, for owners on many machines.

Writers take turns under one advisory lock, as they do on SQLite. The same SQL is then correct on both, and the
journal's order is the order of commits, so that no follower can skip an event.
"""

import math
import os
import select
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

from permission_system.concurrency import timeouts
from permission_system.concurrency.timeouts import LOCK_TIMEOUT
from permission_system.errors import needs_extra
from permission_system.ledger.backend import FOLLOWERS, OBSERVERS, DatabaseConnection, Read
from permission_system.ledger.url import Url

with needs_extra("postgres"):
    import psycopg
    from psycopg.sql import SQL, Identifier

    from permission_system.ledger.pipeline import PipelinedConnection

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
# The first three take the lock away from a writer whose machine vanished, and the last from one that froze.
_SERVER_SETTINGS = f"""
    SET tcp_keepalives_idle = {LOCK_TIMEOUT:.0f};
    SET tcp_keepalives_interval = 1;
    SET tcp_user_timeout = {_MILLISECONDS * 2};
    SET lock_timeout = {_MILLISECONDS};
    SET idle_in_transaction_session_timeout = {_MILLISECONDS - 1000}
"""
_LOCK = f"""
    SELECT date_part('epoch', clock_timestamp()), date_part('epoch', pg_postmaster_start_time())
    FROM pg_advisory_xact_lock({int.from_bytes(b"permsys")})
"""
# Every other value of the setting waits for the disk already, and some for a standby too.
_WAIT_FOR_DISK = """
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
"""
_CHANNEL = "permission_system_{}"


class PostgreSQL:
    dialect = "postgresql+psycopg"
    error: type[Exception] = psycopg.Error
    find_table = "SELECT 1 FROM pg_class WHERE relname = :name AND pg_table_is_visible(oid)"
    loses_replies = True

    def __init__(self, url: Url) -> None:
        self.where = url.shown
        self.lease: float | None = LEASE
        self._options: dict[str, Any] = _CONNECTION_DEFAULTS | url.libpq_options()
        self._clock_offset = 0.0
        self._server_started = 0.0

    def connect(self) -> PipelinedConnection:
        options = {"connect_timeout": math.ceil(timeouts.seconds()), **self._options, "client_encoding": "utf8"}
        connection = PipelinedConnection.connect(**options, autocommit=True, prepare_threshold=None)
        connection.execute(_SERVER_SETTINGS)
        return connection

    def prepare(self, connection: DatabaseConnection) -> None:
        self._clock_offset = connection.rows("SELECT date_part('epoch', now())")[0][0] - time.time()

    def files(self) -> list[tuple[int, int] | None]:
        return []

    def begin(self, connection: DatabaseConnection, reads: Iterable[Read] = (), durable: bool = False) -> float:
        connection.run("BEGIN ISOLATION LEVEL READ COMMITTED")
        if durable:
            connection.run(_WAIT_FOR_DISK)
        for read in reads:  # they go out behind the next query, and so run under the lock
            connection.prefetch(*read)
        ((now, self._server_started),) = connection.rows(_LOCK)
        self._clock_offset = now - time.time()
        return float(now)

    def commit(self, connection: DatabaseConnection, to_notify: Collection[str]) -> None:
        for name in to_notify:
            connection.run("SELECT pg_notify(:channel, '')", {"channel": _CHANNEL.format(name)})
        connection.count("COMMIT")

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
