"""Copies a command's output onward, and keeps it back while a dialog is open."""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from permission_system.concurrency import in_background
from permission_system.console.terminal import is_readable

MOST_HELD = 4 * 2**20  # bytes; beyond it the command waits, as for any slow reader
_CHUNK = 2**16


class Outlet:
    """Owns `source`, and closes it if `target` takes no more, so that the command hears of a broken pipe."""

    def __init__(self, source: int, target: int) -> None:
        self._source, self._target = source, target
        self._backlog = bytearray()  # a chunk leaves it only once it is written
        self._changed = threading.Condition()
        self._holding = self._writing = self._ended = False
        self._writer = in_background(self._write)
        in_background(self._read)

    @contextmanager
    def held(self) -> Iterator[None]:
        """What the command wrote before it asked comes out first."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._backlog or self._has_more()), 0.2)
            self._holding = True
            self._changed.wait_for(lambda: not self._writing, 1)
        try:
            yield
        finally:
            with self._changed:
                self._holding = False
                self._changed.notify_all()

    def finish(self) -> None:
        """Deliver what has been written so far. A descendant that lingers is not waited for."""
        with self._changed:
            most = len(self._backlog) + MOST_HELD
            while len(self._backlog) < most and self._has_more():
                self._take()
            self._ended, self._holding = True, False
            self._changed.notify_all()
        self._writer.result()

    def _has_more(self) -> bool:
        return not self._ended and is_readable(self._source)

    def _take(self) -> None:
        try:
            chunk = os.read(self._source, _CHUNK)
        except OSError:
            chunk = b""
        self._backlog += chunk
        self._ended = not chunk
        self._changed.notify_all()

    def _read(self) -> None:
        while not self._ended:
            select.select([self._source], [], [])
            with self._changed:
                self._changed.wait_for(lambda: len(self._backlog) < MOST_HELD)
                if self._has_more():
                    self._take()
        os.close(self._source)

    def _write(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: not self._holding and (self._backlog or self._ended))
                if not (chunk := self._backlog[:_CHUNK]):
                    return
                self._writing = True
            try:
                select.select([], [self._target], [])  # whoever shares it may have made it non-blocking
                written = os.write(self._target, chunk)
            except BlockingIOError:
                written = 0
            except OSError:
                written = None
            with self._changed:
                del self._backlog[:written]
                self._writing, self._ended = False, self._ended or written is None
                self._changed.notify_all()
