"""Follows a host's transcript, for the few facts that no hook event reports."""

import json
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
