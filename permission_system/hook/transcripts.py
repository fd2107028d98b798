"""Reads hosts' transcripts, which are files of JSON lines: for facts that no hook event reports, and for past calls."""

import json
import mmap
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from permission_system.policy.paths import find_project

if TYPE_CHECKING:
    from permission_system.policy.history import PastCall

Record = dict[str, Any]

_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError, OverflowError)
_project_of = lru_cache(256)(find_project)


class Transcript:
    """Reads the records that a host adds to its transcript from now on. A missing or unreadable file yields none."""

    def __init__(self, path: str | None) -> None:
        self._path = path or ""
        self._offset = self._size()
        self._reading = threading.Lock()

    def news(self, clue: str) -> list[Record]:
        """The records added since the last look whose text holds `clue`."""
        found = []
        with self._reading, suppress(OSError):
            if self._size() > self._offset:
                with open(self._path, "rb") as file:
                    file.seek(self._offset)
                    for line in file:
                        if not line.endswith(b"\n"):
                            break
                        self._offset += len(line)
                        with suppress(ValueError, RecursionError):
                            found += [json.loads(line)] if clue.encode() in line else []
        return [record for record in found if isinstance(record, dict)]

    def _size(self) -> int:
        return os.path.getsize(self._path) if os.path.isfile(self._path) else 0


def latest_records(path: str | Path | None, clue: str, *, within: int = 2**20) -> Iterator[Record]:
    """The records `within` so many bytes of a transcript's end whose text holds `clue`, the latest first."""
    if not (path and os.path.isfile(path)):
        return
    with (
        suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        end, earliest = len(content), max(len(content) - within, 0)
        while (found := content.rfind(clue.encode(), earliest, end)) >= 0:
            content.seek(end := content.rfind(b"\n", 0, found) + 1)
            with suppress(ValueError, RecursionError):
                if isinstance(record := json.loads(content.readline()), dict):
                    yield record


def calls_in(
    file: Path, clue: bytes, read: "Callable[[Record], Iterable[tuple[str, PastCall]]]"
) -> "Iterator[tuple[str, PastCall]]":
    """The calls, with their ids, that `read` finds in the lines that match `clue`. Malformed lines are skipped."""
    if file.is_file():
        with file.open("rb") as lines:
            for line in filter(re.compile(clue).search, lines):
                with suppress(*_MALFORMED):
                    yield from read(json.loads(line))


def past_call(record: Record, tool: Any, input: Any, cwd: Any, start: str) -> "PastCall":
    from permission_system.policy.history import PastCall

    if not (isinstance(tool, str) and isinstance(input, dict) and cwd.startswith("/")) or "\0" in cwd:
        raise ValueError("not a call")
    time = datetime.fromisoformat(record["timestamp"]).astimezone()
    return PastCall(time, tool, input, cwd, _project_of(start), None)


def result_text(content: Any) -> str:
    """The start of a tool's result, which is where a host says that it did not run the call."""
    parts = [part.get("text", "") for part in content] if isinstance(content, list) else [content]
    return "\n".join(str(part)[:300] for part in parts[:2])
