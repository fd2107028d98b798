"""The ledger on PostgreSQL, for owners on many machines.

Writers take turns under one advisory lock, as they do on SQLite. The same SQL is then correct on both, and the
journal's order is the order of commits, so that no follower can skip an event.
"""

import math
import os
import re
import select
import time
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from permission_system.concurrency import timeouts
from permission_system.concurrency.timeouts import LOCK_TIMEOUT
from permission_system.errors import needs_extra
from permission_system.ledger.backend import FOLLOWERS, OBSERVERS, Connection, Row
from permission_system.ledger.url import Url

with needs_extra("postgres"):
    import psycopg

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
# These take the lock away from a writer whose machine vanished in mid-statement.
_SERVER_SETTINGS = f"""
    SET tcp_keepalives_idle = {LOCK_TIMEOUT:.0f};
    SET tcp_keepalives_interval = 1;
    SET tcp_user_timeout = {_MILLISECONDS * 2}
"""
# The second timeout takes it away from one that froze between statements.
_BEGIN = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = {_MILLISECONDS};
    SET LOCAL idle_in_transaction_session_timeout = {_MILLISECONDS - 1000};
    SELECT date_part('epoch', clock_timestamp()), date_part('epoch', pg_postmaster_start_time())
    FROM pg_advisory_xact_lock({int.from_bytes(b"permsys")})
"""
# Every other value of the setting waits for the disk already, and some for a standby too.
_WAIT_FOR_DISK = """
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
"""


def _channel(name: str) -> str:
    return '"permission_system_{}"'.format(name.replace('"', '""'))


@cache
def _translated(statement: str) -> bytes:
    return re.sub(r":(\w+)", r"%(\1)s", statement.replace("%", "%%")).encode()


class _PostgresConnection(psycopg.Connection[Any]):
    """Hangs up on a server that is silent. TCP notices nothing while a frozen server's kernel or a proxy replies."""

    def rows(self, statement: str, values: Mapping[str, Any] = {}) -> list[Row]:
        return self.execute(_translated(statement), values).fetchall()

    def run(self, statement: str, values: Mapping[str, Any] = {}) -> int:
        return self.execute(_translated(statement), values).rowcount

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._until_silent(gen), *arguments, **options)

    def _until_silent(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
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

    def connect(self) -> _PostgresConnection:
        options = {"connect_timeout": math.ceil(timeouts.seconds()), **self._options}
        connection = _PostgresConnection.connect(**options, autocommit=True)
        connection.execute(_SERVER_SETTINGS)
        return connection

    def prepare(self, connection: Any) -> None:
        self._clock_offset = connection.execute("SELECT date_part('epoch', now())").fetchone()[0] - time.time()

    def files(self) -> list[tuple[int, int] | None]:
        return []

    def begin(self, connection: Any, durable: bool = False) -> float:
        now, self._server_started = connection.execute(_BEGIN, prepare=False).set_result(-1).fetchone()
        if durable:
            connection.execute(_WAIT_FOR_DISK)
        self._clock_offset = now - time.time()
        return float(now)

    def commit(self, connection: Any, to_notify: Collection[str]) -> None:
        connection.execute("".join(f"NOTIFY {_channel(name)};" for name in to_notify) + "COMMIT", prepare=False)

    def now(self) -> float:
        return time.time() + self._clock_offset

    def listen(self, name: str) -> "_PostgresListener":
        return _PostgresListener(self.connect, FOLLOWERS if name == OBSERVERS else name)

    def has_followers(self) -> bool:
        return True  # the database does not tell who listens

    def is_alive(self, owner_id: str, renewed: float) -> bool:
        # Nobody can renew while the server is down, so its start gives everyone a new lease.
        return self.now() < max(renewed, self._server_started) + (self.lease or 0)

    def scrub(self, connection: Any) -> bool:
        """Dead rows are left to autovacuum."""
        return True

    def close_untouched(self, connection: Connection) -> None:
        connection.close()


class _PostgresListener:
    """LISTEN on a connection of its own, which is made again whenever it drops."""

    def __init__(self, connect: Callable[[], _PostgresConnection], name: str) -> None:
        self._connect = connect
        self._name = name
        self._connection: _PostgresConnection | None = None
        self._checked = 0.0
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)

    def wait(self, seconds: float | None) -> bool:
        try:
            if self._connection is None or time.monotonic() - self._checked > PROBE_AFTER:
                with timeouts.within(0):  # the caller has a lease to renew
                    self._connection = self._connection or self._connect()
                    self._connection.execute(f"LISTEN {_channel(self._name)}".encode())
                self._checked = time.monotonic()
            elif not list(self._connection.notifies(timeout=0)):
                if not self._sleep(seconds, self._connection.fileno()):
                    return False
                list(self._connection.notifies(timeout=0))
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
