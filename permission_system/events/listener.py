"""One listener's bounded queue and the thread that empties it."""

import inspect
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from permission_system.background import as_coroutine
from permission_system.events.masking import mask

QUEUE_LIMIT = 10_000

log = logging.getLogger("permission_system.events")


class Listener:
    def __init__(self, name: str) -> None:
        self.name = name
        self.dropped = 0
        self.failures = 0
        self._queue: deque[Callable[[], Any]] = deque()
        self._changed = threading.Condition()
        self._accepted = 0
        self._delivered = 0
        self._stalled_at = -1
        self._closed = False
        self._thread: threading.Thread | None = None

    def put(self, delivery: Callable[[], Any]) -> None:
        with self._changed:
            if len(self._queue) < QUEUE_LIMIT:
                self._queue.append(delivery)
                self._accepted += 1
                if self._thread is None:
                    self._thread = threading.Thread(target=self._work, name=f"listener {self.name}", daemon=True)
                    self._thread.start()
                self._changed.notify_all()
                return
            self.dropped += 1
            dropped = self.dropped
        if dropped.bit_count() == 1:  # the 1st, 2nd, 4th...
            log.warning("Listener %s is not keeping up: %d events dropped", self.name, dropped)

    def catch_up(self, deadline: float) -> bool:
        """Wait until all that is queued now has been delivered, or `time.monotonic()` reaches the deadline."""
        if threading.current_thread() is self._thread:
            return True
        with self._changed:
            target = self._accepted
            if self._changed.wait_for(lambda: self._delivered >= target, deadline - time.monotonic()):
                return True
            self._stalled_at = self._delivered
            return False

    @property
    def stalled(self) -> bool:
        """Still busy with the event that made an earlier wait run out."""
        return self._stalled_at == self._delivered

    def close(self) -> None:
        """Let the thread end once its queue is empty."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _work(self) -> None:
        with ExitStack() as cleanup:
            runner = None
            while delivery := self._next():
                try:
                    if inspect.isawaitable(result := delivery()):
                        import asyncio

                        runner = runner or cleanup.enter_context(asyncio.Runner())
                        runner.run(as_coroutine(result))
                except BaseException as error:
                    self.failures += 1
                    log.warning("Listener %s failed: %s", self.name, mask(repr(error)))
                with self._changed:
                    self._delivered += 1
                    self._changed.notify_all()

    def _next(self) -> Callable[[], Any] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closed)
            if self._queue:
                return self._queue.popleft()
            self._thread = None
            return None
