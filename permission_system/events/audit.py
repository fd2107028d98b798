"""The audit log: one owner-only JSON Lines file for each UTC day, appended to by all of a user's processes."""

import json
import logging
import math
import mmap
import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic_core import PydanticSerializationError, to_json

from permission_forwarding.files import private_dir
from permission_hookspecs import WireModel
from permission_hookspecs.tenants import tenant_field
from permission_system import config
from permission_system.concurrency.forks import after_fork
from permission_system.text import MAX_DEPTH, well_formed_data

VERSION = 1
DAY_SECONDS = 86_400

_DAY = "????-??-??"
_ENTRY_START = b'{"v":'
_LINE = _ENTRY_START + b'%d,"time":"%b.%06dZ",%b\n'  # version, second, microsecond, the rest of the object

log = logging.getLogger("permission_system.audit")


class GrantUsed(WireModel):
    """A grant that allowed a call, as it was at that time. `by` is who gave it, and `created` when."""

    id: str
    scope: Literal["session", "project"]
    surface: str
    pattern: str
    description: str
    broad: bool
    by: str | None
    created: float


class AuditEntry(WireModel):
    """One decision in the audit log. `masked` says that masking or cutting changed the input.

    The result `defer` says that the policy had no opinion, and the agent's host decided by its own rules.
    """

    v: int
    time: datetime
    request_id: str
    session_id: str
    turn_id: str | None = None
    call_id: str | None = None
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
    waited_ms: float | None = None
    grants: tuple[GrantUsed, ...] = ()
    edited_by: str | None = None  # who made `input` from the agent's `original_input`
    original_input: dict[str, Any] | None = None
    note: str | None = None  # for the model
    approvers: tuple[str, ...] = ()  # where a rule wants several
    tenant: str | None = tenant_field()


def audit_dir() -> Path:
    return config.state_dir() / "audit"


class AuditLog:
    """Appends entries to the file of the day, and deletes the files that are older than `keep_days`, if given."""

    def __init__(self, keep_days: int | None = None) -> None:
        self.folder = audit_dir()
        self._keep_days = keep_days
        self._new_lock()
        after_fork(self._new_lock)
        self._descriptor: int | None = None
        self._day = 0

    @property
    def place(self) -> str:
        """Tells it from the logs of other machines and users."""
        return f"{os.uname().nodename}:{self.folder}"

    def append(self, fields: dict[str, Any]) -> None:
        """Write an entry from its masked camelCase fields. Raises OSError unless all of it was written."""
        try:
            body = to_json(fields, ensure_ascii=True)
        except PydanticSerializationError:  # a lone surrogate, as in a folder's name that is not UTF-8
            body = json.dumps(fields, separators=(",", ":")).encode()
        with self._lock:
            second, microsecond = divmod(time.time_ns() // 1000, 1_000_000)
            line = _LINE % (VERSION, _written_second(second), microsecond, body[1:])
            # One write to a file opened for appending: lines of different processes never mix.
            if os.write(self._open(second // DAY_SECONDS), line) < len(line):
                raise OSError(f"No room left for the audit log in {self.folder}")

    def close(self) -> None:
        with self._lock:
            self._release()

    def _new_lock(self) -> None:
        self._lock = threading.Lock()

    def _open(self, day: int) -> int:
        if self._descriptor is None or day != self._day or not os.fstat(self._descriptor).st_nlink:
            self._release()
            path = private_dir(self.folder) / _file_name(day * DAY_SECONDS)
            self._descriptor, self._day = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), day
            if self._keep_days is not None:
                oldest_kept = _file_name(max(day - self._keep_days, 0) * DAY_SECONDS)
                for old in day_files(self.folder):
                    if old.name < oldest_kept:
                        old.unlink(missing_ok=True)
                remove_stray_indexes(self.folder)
        return self._descriptor

    def _release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def read_entries(since: datetime | None = None) -> Iterator[AuditEntry]:
    """Every entry from that time on, oldest first. `audit_search` finds particular ones."""
    first = _file_name(since.timestamp()) if since else ""
    for path in day_files():
        if path.name >= first:
            with path.open("rb") as file:
                entries = (parse(line, path) for line in file if line.endswith(b"\n"))  # else it is still being written
                yield from (each for each in entries if each and (since is None or each.time >= since.astimezone(UTC)))


def whole_size(path: Path) -> int:
    """The offset at which a day's last whole line ends."""
    with path.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return 0  # an empty file cannot be mapped
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.rfind(b"\n") + 1


def parse(line: bytes, path: Path) -> AuditEntry | None:
    """The line's entry. If it has none, a warning names the file."""
    # A full disk leaves half a line, to which the next whole entry is then joined.
    start = 0
    is_odd = b"\\ud" in line or line.count(b"{") + line.count(b"[") > MAX_DEPTH
    if not is_odd:
        with suppress(ValueError):
            return AuditEntry.model_validate_json(line)
    while start >= 0:
        try:
            fields = json.loads(line[start:])
            # The entry itself is one level above its input.
            return AuditEntry.model_validate(well_formed_data(fields, -1) if is_odd else fields)
        except (ValueError, RecursionError):
            start = line.find(_ENTRY_START, start + 1)
    log.warning("Skipped an unreadable line in %s", path)
    return None


@lru_cache(1)
def _written_second(second: int) -> bytes:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second)).encode()


def _file_name(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d.jsonl", time.gmtime(timestamp))


def day_files(folder: Path | None = None) -> list[Path]:
    """The files of the log, oldest first."""
    return sorted((folder or audit_dir()).glob(f"{_DAY}.jsonl"))


def start_of_day(path: Path) -> float:
    try:
        return datetime.fromisoformat(path.stem).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return math.nan  # a stray file, which is in no range of time


def index_of(path: Path) -> Path:
    return path.with_suffix(".index")


def remove_stray_indexes(folder: Path | None = None) -> None:
    """An index lasts no longer than its day's log."""
    for index in (folder or audit_dir()).glob(f"{_DAY}.index*"):
        if not index.with_suffix(".jsonl").exists():
            with suppress(OSError):
                index.unlink()
