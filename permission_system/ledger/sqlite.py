"""The ledger in one owner-only file, with a folder of doorbells (named pipes that wake a listener) beside it."""

import fcntl
import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from permission_forwarding.doorbell import Doorbell, has_listener, notify
from permission_forwarding.files import private_dir
from permission_system.concurrency import timeouts
from permission_system.errors import LedgerError
from permission_system.ledger.backend import FOLLOWERS, OBSERVERS, DatabaseConnection, Found, Read, Row

OLDEST_VERSION = (3, 15)  # for row values, which page through entries

_LOG_BYTES = 8 * 1024 * 1024  # what the write-ahead log shrinks to after a long reader made it grow


class _SQLiteConnection(sqlite3.Connection):
    broken = False
    is_deferred = False
    is_durable = False

    def rows(self, statement: str, values: Mapping[str, Any] = {}) -> list[Row]:
        return self._execute(statement, values).fetchall()

    def run(self, statement: str, values: Mapping[str, Any] = {}) -> None:
        self._execute(statement, values)

    def count(self, statement: str, values: Mapping[str, Any] = {}) -> int:
        return self._execute(statement, values).rowcount

    def roll_back(self) -> None:
        self.rollback()

    def _execute(self, statement: str, values: Mapping[str, Any]) -> sqlite3.Cursor:
        """SQLite's own wait for a lock knows no deadline, and backs off until busier processes starve it."""
        began = most = 0.0
        while True:
            try:
                return self.execute(statement, values)
            except sqlite3.OperationalError as error:
                began, most = began or time.monotonic(), most or timeouts.seconds()
                waited = time.monotonic() - began
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or waited > most:
                    raise
                time.sleep(min(0.0002 + waited / 8, 0.005))


class SQLite:
    dialect = "sqlite"
    error: type[Exception] = sqlite3.Error
    find_table = "SELECT 1 FROM sqlite_master WHERE name = :name"
    is_distant = False
    loses_replies = False
    lease: float | None = None

    def __init__(self, file: str) -> None:
        if file in ("", ":memory:"):
            raise LedgerError("unavailable", "A SQLite ledger needs a file, as in sqlite:////path/to/ledger.db")
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            needed = ".".join(map(str, OLDEST_VERSION))
            raise LedgerError(
                "unavailable",
                f"The ledger needs SQLite {needed} or later, but this Python has {sqlite3.sqlite_version}. "
                "Use a Python with a newer one, or PostgreSQL",
            )
        path = Path(file).expanduser().resolve()
        self.where = str(path)
        self._bells = Path(f"{path}-bells")
        self._followers = self._bells / FOLLOWERS
        self._log_files = f"{path}-wal", f"{path}-shm"

    def connect(self) -> _SQLiteConnection:
        if not os.path.exists(self.where):
            self._create()
        connection = _SQLiteConnection(self.where, timeout=0, isolation_level=None, check_same_thread=False)
        for setting in ("synchronous=NORMAL", "secure_delete=ON", f"journal_size_limit={_LOG_BYTES}"):
            connection.rows(f"PRAGMA {setting}")
        return connection

    def _create(self) -> None:
        """Make the file owner-only. The log of a deleted database, which others may still have open, goes first."""
        path = Path(self.where)
        folder = os.open(private_dir(path.parent), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            # Closing a descriptor of a database in use would drop this process's locks on it, so only create it.
            if not path.exists():
                for stale in self._log_files:
                    Path(stale).unlink(missing_ok=True)
                with suppress(FileExistsError):
                    path.touch(0o600, exist_ok=False)
        finally:
            os.close(folder)

    def files(self) -> list[tuple[int, int] | None]:
        return [_inode(path) for path in (self.where, *self._log_files)]

    def prepare(self, connection: _SQLiteConnection) -> None:
        private_dir(self._followers)
        connection.rows("PRAGMA journal_mode=WAL")
        connection.rows("PRAGMA schema_version")  # a read opens the log, which then stays until the connection closes

    def prefetch(self, connection: _SQLiteConnection, reads: Sequence[Read]) -> list[Found]:
        return []

    def begin(
        self, connection: _SQLiteConnection, found: Sequence[Found] | None = None, durable: bool = False
    ) -> float:
        if durable != connection.is_durable:
            # On macOS a plain fsync leaves the data in the drive's cache.
            connection.run(f"PRAGMA fullfsync={durable:d}")
            connection.run(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
            connection.is_durable = durable
        connection.run("BEGIN IMMEDIATE")
        return time.time()

    def commit(self, connection: _SQLiteConnection, to_notify: Collection[str]) -> None:
        connection.run("COMMIT")
        with suppress(OSError):  # the change stands, and listeners look again by themselves
            for name in to_notify:
                if name != FOLLOWERS:
                    notify(self._bells / name)
            if FOLLOWERS in to_notify:
                for name in os.listdir(self._followers):
                    if not name.endswith(".tmp") and not notify(self._followers / name):
                        (self._followers / name).unlink(missing_ok=True)

    def now(self) -> float:
        return time.time()

    def listen(self, name: str) -> "_DoorbellListener":
        follows = name in (FOLLOWERS, OBSERVERS)
        return _DoorbellListener(self._followers / f"{secrets.token_hex(8)}.{name}" if follows else self._bells / name)

    def has_followers(self) -> bool:
        return any(map(has_listener, self._followers.glob(f"*.{FOLLOWERS}")))

    def is_alive(self, owner_id: str, renewed: float) -> bool:
        bell = self._bells / owner_id
        if has_listener(bell):
            return True
        bell.unlink(missing_ok=True)
        return False

    def scrub(self, connection: _SQLiteConnection) -> bool:
        """Erased pages are zeroed, but the write-ahead log has their older versions until it is emptied."""
        for name in os.listdir(private_dir(self._bells)):  # an owner killed before it registered leaves its bell
            if name.isalnum() and name != FOLLOWERS:
                self.is_alive(name, 0)
        connection.rows("PRAGMA busy_timeout=50")
        try:
            ((busy, _, _),) = connection.rows("PRAGMA wal_checkpoint(TRUNCATE)")
            return not busy
        finally:
            connection.rows("PRAGMA busy_timeout=0")

    def close_untouched(self, connection: DatabaseConnection) -> None:
        """The last connection to close folds the write-ahead log into the file, unless it is read-only."""
        with ExitStack() as last:
            with suppress(OSError, sqlite3.Error):
                if os.path.getsize(f"{self.where}-wal"):
                    reader = sqlite3.connect(f"{Path(self.where).as_uri()}?mode=ro", timeout=0, uri=True)
                    last.enter_context(closing(reader)).execute("PRAGMA schema_version").fetchall()
            connection.close()


class _DoorbellListener:
    """A doorbell that is made again if it was deleted. Without it, other processes take its owner for dead."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        private_dir(path.parent)
        self._bells = [Doorbell(path)]  # the last is the one in use; a thread may still be waiting on another

    def wait(self, seconds: float | None) -> bool:
        with self._lock:
            replaced = len(self._bells) > 1
            while len(self._bells) > 1:
                self._bells.pop(0).close()
            (bell,) = self._bells
        return replaced or bell.wait(seconds)

    def wake(self) -> None:
        with self._lock:
            for bell in self._bells:
                bell.wake()

    def restore(self) -> None:
        with self._lock, suppress(OSError):  # it is tried again
            if self._bells and not os.path.exists(path := self._bells[-1].path):
                private_dir(path.parent)
                self._bells.append(Doorbell(path))
                self._bells[-2].wake()

    def close(self) -> None:
        with self._lock:
            while self._bells:
                self._bells.pop().close()


def _inode(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
