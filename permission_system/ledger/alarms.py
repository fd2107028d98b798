"""Deadlines, on a thread that never touches the database and so is never held up by it."""

import logging
import threading
import time
from collections.abc import Callable

from permission_system.forks import after_fork
from permission_system.interrupts import shielded

log = logging.getLogger(__name__)


class Alarms:
    """At most one alarm for each key. The thread runs only while some are set."""

    def __init__(self) -> None:
        self._start_afresh()
        after_fork(self._start_afresh)

    def _start_afresh(self) -> None:
        self._alarms: dict[object, tuple[float, Callable[[], object]]] = {}
        self._changed = threading.Condition()
        self._next: float | None = None  # when the thread looks again; None if there is no thread

    @shielded
    def set(self, key: object, seconds: float, call: Callable[[], object]) -> None:
        when = time.monotonic() + seconds
        with self._changed:
            self._alarms[key] = when, call
            if self._next is None:
                self._next = when
                threading.Thread(target=self._run, name="permission-system deadlines", daemon=True).start()
            elif when < self._next:
                self._changed.notify()

    @shielded
    def clear(self, key: object) -> None:
        with self._changed:
            self._alarms.pop(key, None)

    @shielded
    def close(self) -> None:
        with self._changed:
            self._alarms.clear()
            self._changed.notify()

    def _run(self) -> None:
        while due := self._wait():
            while due:
                try:
                    due.pop()()
                except Exception:
                    log.exception("A deadline's callback failed")

    def _wait(self) -> list[Callable[[], object]]:
        with self._changed:
            while True:
                # Staying a second longer lets one thread serve a run of prompts that are each answered at once.
                now = time.monotonic()
                self._next = min(min((when for when, _ in self._alarms.values()), default=now + 1), now + 60)
                self._changed.wait(self._next - now)
                if not self._alarms:
                    self._next = None
                    return []
                now = time.monotonic()
                if keys := [key for key, (when, _) in self._alarms.items() if when <= now]:
                    return [self._alarms.pop(key)[1] for key in keys]
