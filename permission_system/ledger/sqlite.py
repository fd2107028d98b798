"""The ledger in one owner-only file, with a folder of doorbells beside it."""

import os
import secrets
import sqlite3
import time
from collections.abc import Collection
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Self

from sqlalchemy import URL, QueuePool, create_engine

from permission_forwarding.doorbell import Doorbell, is_attended, ring
from permission_forwarding.files import private_dir
from permission_system.ledger import patience
from permission_system.ledger.backend import FOLLOWERS, READERS
from permission_system.ledger.refusals import LedgerError

_LOG_BYTES = 8 * 1024 * 1024  # what the write-ahead log shrinks to after a long reader made it grow


class _Cursor(sqlite3.Cursor):
    def execute(self, statement: str, values: Any = (), /) -> Self:
        """SQLite's own wait for a lock knows no deadline, and backs off until busier processes starve it."""
        began, most = time.monotonic(), None
        while True:
            try:
                return super().execute(statement, values)
            except sqlite3.OperationalError as error:
                waited, most = time.monotonic() - began, most or patience.seconds()
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or waited > most:
                    raise
                time.sleep(min(0.0002 + waited / 8, 0.005))


class _Connection(sqlite3.Connection):
    is_durable = False

    def cursor(self, factory: Any = _Cursor) -> Any:
        return super().cursor(factory)


class SQLite:
    loses_replies = False
    lease: float | None = None

    def __init__(self, url: URL) -> None:
        if url.database in (None, "", ":memory:"):
            raise LedgerError("unavailable", "A SQLite ledger needs a file, as in sqlite:////path/to/ledger.db")
        path = Path(str(url.database)).expanduser().resolve()
        self.where = str(path)
        self._bells = Path(f"{path}-bells")
        self._followers = self._bells / FOLLOWERS
        self.engine = create_engine(
            "sqlite://",
            creator=self._connect,
            paramstyle="named",
            poolclass=QueuePool,
            pool_size=READERS + 1,
            max_overflow=-1,
            pool_use_lifo=True,
            pool_reset_on_return=None,
        )

    def _connect(self) -> sqlite3.Connection:
        path = Path(self.where)
        private_dir(path.parent)
        # Closing a descriptor of a database in use would drop this process's locks on it, so only create it.
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
        connection = _Connection(path, timeout=0, isolation_level=None, check_same_thread=False)
        for setting in ("synchronous=NORMAL", "secure_delete=ON", f"journal_size_limit={_LOG_BYTES}"):
            connection.cursor().execute(f"PRAGMA {setting}").fetchall()
        return connection

    def prepare(self, cursor: Any) -> None:
        private_dir(self._followers)
        cursor.execute("PRAGMA journal_mode=WAL").fetchall()

    def begin(self, cursor: Any, durable: bool = False) -> float:
        if durable != cursor.connection.is_durable:
            # On macOS a plain fsync leaves the data in the drive's cache.
            cursor.execute(f"PRAGMA fullfsync={durable:d}")
            cursor.execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
            cursor.connection.is_durable = durable
        cursor.execute("BEGIN IMMEDIATE")
        return time.time()

    def is_free(self, connection: Any) -> bool:
        try:
            connection.executescript("BEGIN IMMEDIATE; ROLLBACK")  # unlike `execute`, it does not retry
        except sqlite3.Error:
            return False
        return True

    def commit(self, cursor: Any, rings: Collection[str]) -> None:
        cursor.execute("COMMIT")
        with suppress(OSError):  # the change stands, and listeners look again by themselves
            for name in rings:
                if name != FOLLOWERS:
                    ring(self._bells / name)
            if FOLLOWERS in rings:
                for name in os.listdir(self._followers):
                    if not name.endswith(".tmp") and not ring(self._followers / name):
                        (self._followers / name).unlink(missing_ok=True)

    def now(self) -> float:
        return time.time()

    def listen(self, name: str) -> Doorbell:
        return Doorbell(self._followers / secrets.token_hex(8) if name == FOLLOWERS else self._bells / name)

    def is_alive(self, host_id: str, renewed: float) -> bool:
        bell = self._bells / host_id
        if is_attended(bell):
            return True
        bell.unlink(missing_ok=True)
        return False

    def scrub(self, cursor: Any) -> None:
        """Erased pages are zeroed, but the write-ahead log has their older versions until it is emptied."""
        for name in os.listdir(self._bells):  # a host that was killed before it registered leaves only its bell
            if name.isalnum() and name != FOLLOWERS:
                self.is_alive(name, 0)
        cursor.execute("PRAGMA busy_timeout=50").fetchall()
        try:
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        finally:
            cursor.execute("PRAGMA busy_timeout=0").fetchall()

    def leave_untouched(self) -> None:
        """The last connection to close folds the write-ahead log into the file, unless it is read-only."""
        with ExitStack() as last:
            with suppress(OSError, sqlite3.Error):
                if os.path.getsize(f"{self.where}-wal"):
                    reader = sqlite3.connect(f"{Path(self.where).as_uri()}?mode=ro", timeout=0, uri=True)
                    last.enter_context(closing(reader)).execute("PRAGMA schema_version").fetchall()
            self.engine.dispose()
