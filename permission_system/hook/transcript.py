"""Follows a host's transcript, for the few facts that no hook event reports."""

import json
import mmap
import os
import threading
from contextlib import suppress
from typing import Any


class Transcript:
    """A file of JSON lines. A missing or unreadable one just has no news."""

    def __init__(self, path: str | None) -> None:
        self._path = path or ""
        self._offset = self._size()
        self._reading = threading.Lock()

    def news(self, clue: str) -> list[dict[str, Any]]:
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


def latest_record(path: str | None, type: str) -> Any:
    """The last record of a type, or None. Quotes inside a text are escaped, so no text can pose as one."""
    if not (path and os.path.isfile(path)):
        return None
    with suppress(OSError, ValueError, RecursionError), open(path, "rb") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            found = content.rfind(f'"type":"{type}"'.encode())
            content.seek(content.rfind(b"\n", 0, max(found, 0)) + 1)
            line = content.readline()
        return json.loads(line) if found >= 0 else None
    return None
