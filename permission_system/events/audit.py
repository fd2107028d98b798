"""The audit log: one owner-only JSON Lines file for each UTC day, appended to by all of a user's processes."""

import json
import logging
import mmap
import os
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any, Literal

from permission_forwarding.files import private_dir
from permission_hookspecs import WireModel
from permission_system import config
from permission_system.concurrency.forks import after_fork
from permission_system.text import MAX_DEPTH, well_formed_data

VERSION = 1
_DAY_SECONDS = 86_400
_TAIL_BYTES = 4 * 1024 * 1024
_ENTRY_START = b'{"v":'
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

log = logging.getLogger("permission_system.audit")


class AuditEntry(WireModel):
    """One decision in the audit log. `masked` says that masking or cutting changed the input.

    The result `defer` says that the policy had no opinion, and the agent's host decided by its own rules.
    """

    v: int
    time: datetime
    request_id: str
    session_id: str
    turn_id: str | None = None
    agent_name: str | None = None
    cwd: str
    project: str
    source: str
    tool: str
    input: dict[str, Any]
    masked: bool
    value: str | None = None
    effect: str | None = None
    result: Literal["allow", "deny", "defer"]
    resolution: str
    decided_by: str
    surface: str | None = None
    matched_pattern: str | None = None
    origin: str | None = None
    file: str | None = None
    reason: str | None = None


def audit_dir() -> Path:
    return config.state_dir() / "audit"


class AuditLog:
    """Appends entries to the file of the day, and deletes the files that are older than `keep_days`."""

    def __init__(self, keep_days: int) -> None:
        self.folder = audit_dir()
        self._keep_days = keep_days
        self._new_lock()
        after_fork(self._new_lock)
        self._descriptor: int | None = None
        self._day = 0

    def append(self, fields: dict[str, Any]) -> None:
        """Write an entry from its masked camelCase fields. Raises OSError unless all of it was written."""
        body = _encode(fields)
        with self._lock:
            now = datetime.now(UTC)
            line = f'{{"v":{VERSION},"time":"{now:%Y-%m-%dT%H:%M:%S.%f}Z",{body[1:]}\n'.encode()
            # One write to a file opened for appending: lines of different processes never mix.
            if os.write(self._open(int(now.timestamp()) // _DAY_SECONDS), line) < len(line):
                raise OSError(f"No room left for the audit log in {self.folder}")

    def close(self) -> None:
        with self._lock:
            self._release()

    def _new_lock(self) -> None:
        self._lock = threading.Lock()

    def _open(self, day: int) -> int:
        if self._descriptor is None or day != self._day or not os.fstat(self._descriptor).st_nlink:
            self._release()
            path = private_dir(self.folder) / _file_name(day * _DAY_SECONDS)
            self._descriptor, self._day = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), day
            oldest_kept = _file_name(max(day - self._keep_days, 0) * _DAY_SECONDS)
            for old in _day_files(self.folder):
                if old.name < oldest_kept:
                    old.unlink(missing_ok=True)
        return self._descriptor

    def _release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


class AuditReader:
    """Each `read` yields the entries that were added since the last one, oldest first."""

    def __init__(self, since: datetime | None = None) -> None:
        self._folder = audit_dir()
        self._since = since and since.astimezone(UTC)
        self._offsets: dict[str, int] = {}

    def read(self) -> Iterator[AuditEntry]:
        for path in self._files():
            with path.open("rb") as file:
                file.seek(self._offsets.setdefault(path.name, 0))
                for line in file:
                    if line.endswith(b"\n"):  # else it is still being written
                        self._offsets[path.name] += len(line)
                        yield from self._entries(line, path)

    def read_last(self, count: int, wanted: Callable[[AuditEntry], bool]) -> list[AuditEntry]:
        """The latest wanted entries, oldest first. It reads backwards, and no further than it must."""
        files = self._files()
        self._offsets = {path.name: next(_lines_backwards(path), (0, b""))[0] for path in files}
        lines = ((line, path) for path in files[::-1] for _, line in _lines_backwards(path, self._offsets[path.name]))
        entries = chain.from_iterable(starmap(self._entries, lines))
        return list(islice(filter(wanted, entries), count))[::-1]

    def _files(self) -> list[Path]:
        first = _file_name(self._since.timestamp()) if self._since else ""
        return [path for path in _day_files(self._folder) if path.name >= first]

    def _entries(self, line: bytes, path: Path) -> list[AuditEntry]:
        """The line's entry, unless it is unreadable or too old."""
        entry = _parse(line, path)
        return [entry] if entry and (self._since is None or entry.time >= self._since) else []


def read_entries(since: datetime | None = None) -> Iterator[AuditEntry]:
    return AuditReader(since).read()


def latest_entries(count: int) -> list[AuditEntry]:
    """The latest first. Only the end of the log is read, so there are fewer if entries are very long."""
    entries: list[AuditEntry] = []
    budget = _TAIL_BYTES
    for path in reversed(_day_files(audit_dir())):
        for _, line in _lines_backwards(path):
            budget -= len(line)
            if len(entries) == count or budget < 0:
                return entries
            if entry := _parse(line, path):
                entries.append(entry)
    return entries


def _lines_backwards(path: Path, end: int | None = None) -> Iterator[tuple[int, bytes]]:
    """Each whole line before `end`, the last first, with the offset at which it ends."""
    with path.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return  # an empty file cannot be mapped
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            end = content.rfind(b"\n", 0, len(content) if end is None else end) + 1
            while end:
                start = content.rfind(b"\n", 0, end - 1) + 1
                yield end, content[start:end]
                end = start


def _parse(line: bytes, path: Path) -> AuditEntry | None:
    # A full disk leaves half a line, to which the next whole entry is then joined.
    start = 0
    is_odd = b"\\ud" in line or line.count(b"{") + line.count(b"[") > MAX_DEPTH
    while start >= 0:
        try:
            fields = json.loads(line[start:])
            # The entry itself is one level above its input.
            return AuditEntry.model_validate(well_formed_data(fields, -1) if is_odd else fields)
        except (ValueError, RecursionError):
            start = line.find(_ENTRY_START, start + 1)
    log.warning("Skipped an unreadable line in %s", path)
    return None


def _file_name(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d.jsonl", time.gmtime(timestamp))


def _day_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("????-??-??.jsonl"))
