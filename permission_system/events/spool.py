"""The spool: files that carry the events which must not open a database, such as the decisions of rules.

Each process of a user appends to it with one write, whoever listens, and listeners read at their own pace. It is a row
of numbered segments, of which the oldest are deleted. A segment ends with the line that reaches `SEGMENT_BYTES`. A
line that landed after that one does not count, and its writer repeats it in the next segment, so no lock is needed.

A line is an event or a *commit mark*. Each write to the ledger leaves a mark with its time, which tells a reader where
the journal's events belong among the spool's.
"""

import fcntl
import logging
import math
import os
import secrets
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from permission_forwarding.files import private_dir, write_atomically
from permission_system import config
from permission_system.concurrency.forks import after_fork

SEGMENT_BYTES = 1024 * 1024
KEEP_SEGMENTS = 32
KEEP_SECONDS = 24 * 3600

_START = b"\x1e"  # begins each line, so that half a line, as a full disk leaves it, does not spoil the next
_LINE = _START + b"%d\t%b\t%b\t%b\n"  # nanoseconds since the epoch, channel, session id, payload
_ROUNDING = 1000  # nanoseconds, so that a mark's time is never read back as earlier than its transaction's
_CHECK_EVERY = 0.05  # seconds between a busy writer's checks that its segment was not deleted

log = logging.getLogger("permission_system.events")


class SpoolLine(NamedTuple):
    """An event in the spool, or a commit mark, which has no `channel`. `end` is the position that follows it."""

    end: int
    time: float
    channel: str
    session_id: bytes
    payload: bytes


class Spool:
    """The spool in the user's state folder. A *position* in it counts bytes as if no segment was ever deleted."""

    def __init__(self) -> None:
        self._folder = config.state_dir() / "events"
        self._followed = str(self._folder / "followed")
        self._descriptor: int | None = None
        self._number = 0  # of the segment that is open
        self._has_failed = False
        self._next_check = 0.0
        self._start_afresh()
        after_fork(self._start_afresh)

    def id(self) -> str:
        """Tells this spool from another machine's, and from one that was deleted."""
        path = self._folder / "id"
        with suppress(FileNotFoundError):
            return path.read_text()
        folder = os.open(private_dir(self._folder), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if not path.exists():
                write_atomically(path, secrets.token_hex(4).encode())
        finally:
            os.close(folder)
        return path.read_text()

    # Writing. It never raises, and never waits for a reader.

    def append(self, channel: str, session_id: str, payload: bytes, *, create: bool = True) -> bool:
        """True if the event was written. Without `create`, a spool that does not exist is not made."""
        return self._write(_LINE % (time.time_ns(), channel.encode(), session_id.encode(), payload), create)

    def mark_commit(self, ledger_time: float) -> None:
        self._write(_LINE % (math.ceil(ledger_time * 1e9) + _ROUNDING, b"", b"", b""), create=False)

    def is_followed(self) -> bool:
        """Whether anybody has read it lately, and so may come back for more."""
        return os.access(self._followed, os.F_OK) and _is_recent(self._followed)

    def close(self) -> None:
        with self._lock:
            self._release()

    def _write(self, line: bytes, create: bool) -> bool:
        with self._lock:
            try:
                full = -1
                while True:  # it comes round only if others have filled a segment meanwhile
                    if self._descriptor is not None and (now := time.monotonic()) > self._next_check:
                        self._next_check = now + _CHECK_EVERY
                        if not os.fstat(self._descriptor).st_nlink:
                            self._release()
                    if self._descriptor is None:
                        if not (create or self._folder.is_dir()):
                            return False
                        self._descriptor = self._open_newest(full)
                    if os.write(self._descriptor, line) < len(line):
                        raise OSError(f"No room left in {self._folder}")
                    if os.lseek(self._descriptor, 0, os.SEEK_CUR) - len(line) < SEGMENT_BYTES:
                        return True
                    full = self._number
                    self._release()
            except OSError as error:
                if not self._has_failed:
                    log.warning("Other processes may miss events of this one: %s", error)
                self._has_failed = True
        return False

    def _open_newest(self, full: int) -> int:
        """Only a write shows a segment to be `full`. That write also ends half a line, at which readers would wait."""
        private_dir(self._folder)
        newest = max(self._segments(), default=0)
        self._number = newest + (newest == full)
        descriptor = os.open(self._path(self._number), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        for number in self._segments()[:-1]:
            if number > self._number - KEEP_SEGMENTS and _is_recent(self._path(number)):
                break
            with suppress(OSError):
                os.unlink(self._path(number))
        return descriptor

    def _release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _start_afresh(self) -> None:
        """A forked child shares its parent's file offset, by which a writer learns where its own line landed."""
        self._lock = threading.Lock()
        self._release()

    # Reading

    def mark_followed(self) -> None:
        (private_dir(self._folder) / "followed").touch(0o600)

    def first_kept(self, position: int = 0) -> int:
        """The position itself if it can be read from. If it was deleted, the next that can, or else the end."""
        end = self.end()
        later = (number * SEGMENT_BYTES for number in self._segments() if number >= position // SEGMENT_BYTES)
        return min(max(position, next(later, end)), end)

    def end(self) -> int:
        newest, size = max(self._segments(), default=0), 0
        with suppress(FileNotFoundError):
            size = os.path.getsize(self._path(newest))
        return newest * SEGMENT_BYTES + min(size, SEGMENT_BYTES)

    def read(self, position: int) -> tuple[list[SpoolLine], int]:
        """The whole lines from there to the end of that segment, and the position after them."""
        number, offset = divmod(position, SEGMENT_BYTES)
        limit = (number + 1) * SEGMENT_BYTES
        lines = []
        with suppress(FileNotFoundError), open(self._path(number), "rb") as file:
            file.seek(offset)
            for line in file:
                if position == limit or not line.endswith(b"\n"):  # it does not count, or is still being written
                    break
                start = line.rfind(_START)
                counts, position = 0 <= start < limit - position, min(position + len(line), limit)
                with suppress(ValueError):
                    when, channel, session_id, payload = line[start + 1 :].split(b"\t", 3)
                    if counts:
                        lines.append(SpoolLine(position, int(when) / 1e9, channel.decode(), session_id, payload))
        return lines, position

    def _segments(self) -> list[int]:
        try:
            return sorted(int(name) for name in os.listdir(self._folder) if name.isdecimal())
        except FileNotFoundError:
            return []

    def _path(self, number: int) -> str:
        return f"{self._folder}/{number:08}"


def _is_recent(path: str) -> bool:
    try:
        return os.path.getmtime(path) > time.time() - KEEP_SECONDS
    except OSError:
        return False
