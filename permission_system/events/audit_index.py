"""An index of one day of the audit log, in an SQLite file beside it. Only readers of the log make or open it.

The log is cut into blocks at fixed offsets, and a line belongs to the block in which it starts. A block is indexed when
a search first needs it, so the latest entries are found without indexing the rest. The index is only a cache: one that
is damaged, or no longer fits its log, is built again, and one that cannot be written is kept in memory.
"""

import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from permission_system.events import audit
from permission_system.events.audit import AuditEntry

T = TypeVar("T")

BLOCK_BYTES = 512 * 1024

# The fields that a search can ask to be equal to a value. Entries that agree in all of them share a row of `kinds`.
FIELDS = ("agent_name", "project", "session_id", "tool", "result", "resolution", "effect")
# The resolutions of calls for which a person was asked.
PROMPTED = frozenset(
    ("user_approved", "user_approved_for_session", "user_approved_for_project", "user_denied", "timed_out", "cancelled")
)

_LOCK_SECONDS = 5
_CHECKED_BYTES = 1024
_SCHEMA = (
    "CREATE TABLE log (inode, size, modified, checksum)",
    "CREATE TABLE blocks (number INTEGER PRIMARY KEY, indexed_to)",
    f"CREATE TABLE kinds (id INTEGER PRIMARY KEY, {', '.join(FIELDS)}, words, UNIQUE ({', '.join(FIELDS)}, words))",
    "CREATE TABLE entries (start INTEGER PRIMARY KEY, kind, time, prompted, value, words, tenant)",
    "CREATE INDEX prompts ON entries (start, kind, time) WHERE prompted",
    "CREATE INDEX tenants ON entries (tenant, start) WHERE tenant IS NOT NULL",
)
_VERSION = zlib.crc32(repr((_SCHEMA, BLOCK_BYTES, sorted(PROMPTED))).encode()) >> 1


class DayIndex:
    """One day's log with its index, locked against other readers. `with_index` opens one."""

    def __init__(self, path: Path, log: BinaryIO, database: sqlite3.Connection, *, is_stored: bool) -> None:
        self._path = path
        self._log = log
        self._database = database
        self._is_stored = is_stored
        self._kinds: dict[tuple[str, ...], int] = {}
        self.size = self._fit_to_log()

    def rows(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        return self._database.execute(statement, values).fetchall()

    def entry(self, start: int) -> tuple[AuditEntry, int]:
        """The entry whose line starts there, and the line's length."""
        self._log.seek(start)
        line = self._log.readline()
        if entry := audit.parse(line, self._path):
            return entry, len(line)
        raise sqlite3.DatabaseError("the index does not fit the log")

    def ranges(self, low: int, high: int, deadline: float, *, backwards: bool) -> Iterator[tuple[int, int]]:
        """Cut the offsets from `low` to `high` into ranges, each of which is indexed by the time it is yielded.

        Past the deadline it stops early, but not before it has indexed something.
        """
        high = min(high, self.size)
        indexed_to = dict(self.rows("SELECT number, indexed_to FROM blocks"))
        numbers = range(low // BLOCK_BYTES, -(-high // BLOCK_BYTES))

        def is_indexed(number: int) -> bool:
            return bool(indexed_to.get(number, 0) >= min((number + 1) * BLOCK_BYTES, high))

        def bounds(run: list[int]) -> tuple[int, int]:
            return max(min(run) * BLOCK_BYTES, low), min((max(run) + 1) * BLOCK_BYTES, high)

        for is_ready, run in groupby(reversed(numbers) if backwards else numbers, is_indexed):
            if is_ready:
                yield bounds(list(run))
                continue
            for number in run:
                self._index(number, indexed_to.get(number, number * BLOCK_BYTES))
                yield bounds([number])
                if self._is_stored and time.monotonic() > deadline:
                    return

    def _index(self, number: int, start: int) -> None:
        """Add the lines that start in the block, from `start` on."""
        self._log.seek(max(start - 1, 0))
        start += len(self._log.readline()) - 1 if start else 0  # past the end of a line that started earlier
        rows = []
        while start < min((number + 1) * BLOCK_BYTES, self.size):
            line = self._log.readline()
            if entry := audit.parse(line, self._path):
                value = (entry.value or "").lower()
                prompted = entry.resolution in PROMPTED
                kind, words = self._kind(entry), _own_words(entry)
                rows.append((start, kind, entry.time.timestamp(), prompted, value, words, entry.tenant))
            start += len(line) or self.size  # the log may have been cut meanwhile
        self._database.executemany("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        self.rows("REPLACE INTO blocks VALUES (?, ?)", (number, start))

    def _kind(self, entry: AuditEntry) -> int:
        key = (*[getattr(entry, name) or "" for name in FIELDS], _shared_words(entry))
        if key not in self._kinds:
            marks, same = ", ?" * len(key), " AND ".join(f"{name} = ?" for name in (*FIELDS, "words"))
            self.rows(f"INSERT OR IGNORE INTO kinds VALUES (NULL{marks})", key)
            self._kinds[key] = self.rows(f"SELECT id FROM kinds WHERE {same}", key)[0][0]
        return self._kinds[key]

    def _fit_to_log(self) -> int:
        """Start afresh unless the log has only grown. Returns the size of its whole lines."""
        status, size = os.fstat(self._log.fileno()), audit.whole_size(self._path)
        now = (str(status.st_ino), size, status.st_mtime_ns, self._checksum(size))
        known = self.rows("SELECT * FROM log") if self.rows("PRAGMA user_version") == [(_VERSION,)] else []
        if known == [now]:
            return size
        if not any(inode == now[0] and old < size and self._checksum(old) == check for inode, old, _, check in known):
            for (table,) in self.rows("SELECT name FROM sqlite_master WHERE type = 'table'"):
                self.rows(f'DROP TABLE "{table}"')
            for statement in (*_SCHEMA, f"PRAGMA user_version = {_VERSION}"):
                self.rows(statement)
        self.rows("DELETE FROM log")
        self.rows("INSERT INTO log VALUES (?, ?, ?, ?)", now)
        return size

    def _checksum(self, end: int) -> int:
        start = max(end - _CHECKED_BYTES, 0)
        return zlib.crc32(os.pread(self._log.fileno(), end - start, start))


def with_index(path: Path, work: Callable[[DayIndex], T]) -> T | None:
    """Do the work on one day's index. It may be done again from its start. None if that day's log has gone."""
    stored = audit.index_of(path)
    try:
        log = path.open("rb")
    except FileNotFoundError:
        return None
    with log:
        for _ in range(2):
            try:
                os.close(os.open(stored, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            except FileExistsError:
                pass  # and not opened: closing it would drop the locks that other threads hold on it
            except OSError:
                break
            try:
                return _in_transaction(path, log, stored, work)
            except sqlite3.OperationalError:  # locked, read-only or full
                break
            except sqlite3.DatabaseError:
                with suppress(OSError):
                    stored.unlink()
        return _in_transaction(path, log, None, work)


def _in_transaction(path: Path, log: BinaryIO, stored: Path | None, work: Callable[[DayIndex], T]) -> T:
    address = f"{stored.absolute().as_uri()}?mode=rw" if stored else "file::memory:"
    with closing(sqlite3.connect(address, timeout=_LOCK_SECONDS, isolation_level=None, uri=True)) as database:
        database.create_function("folded", 1, str.lower, deterministic=True)  # SQLite's own knows only ASCII
        database.create_function("basename", 1, os.path.basename, deterministic=True)
        database.execute("PRAGMA secure_delete = ON")  # what was taken out of the log must not linger here
        database.execute("BEGIN IMMEDIATE")
        result = work(DayIndex(path, log, database, is_stored=stored is not None))
        database.execute("COMMIT")
        return result


def _shared_words(entry: AuditEntry) -> str:
    """What a search finds that is the same for many entries."""
    words = [entry.agent_name, entry.project, entry.session_id, entry.tool, entry.decided_by, entry.matched_pattern]
    for grant in entry.grants:
        words += grant.id, grant.by, grant.pattern
    return "\n".join(filter(None, words)).lower()


def _own_words(entry: AuditEntry) -> str:
    """What a search finds besides the value: the reason, and the whole of a command that the value cuts short."""
    command = entry.input.get("command")
    is_cut = isinstance(command, str) and len(command) > len(entry.value or "")
    return f"{entry.reason or ''}\n{command}".lower() if is_cut else (entry.reason or "").lower()
