"""One listener's bounded queue and the thread that empties it."""

import inspect
import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any

from permission_system.concurrency import as_coroutine, shielded
from permission_system.events.masking import mask

QUEUE_LIMIT = 10_000

log = logging.getLogger("permission_system.events")


class Listener:
    """Those who emit and wait use only what an interrupt cannot break: a `SimpleQueue` and bare locks."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.dropped = 0
        self.failures = 0
        self._closed = False
        self.start_afresh()

    def start_afresh(self) -> None:
        """With no thread and nothing queued. In a forked child, the queued events are the parent's to deliver."""
        self._queue: SimpleQueue[Callable[[], Any]] = SimpleQueue()
        self._lock = threading.Lock()
        self._delivered = 0
        self._stalled_at = -1
        self._thread: threading.Thread | None = None

    def put(self, delivery: Callable[[], Any]) -> None:
        if self._queue.qsize() < QUEUE_LIMIT:
            self._enqueue(delivery)
            return
        self.dropped += 1
        if self.dropped.bit_count() == 1:  # the 1st, 2nd, 4th...
            log.warning("Listener %s is not keeping up: %d events dropped", self.name, self.dropped)

    def catch_up(self, deadline: float) -> bool:
        """Wait until all that is queued now has been delivered, or `time.monotonic()` reaches the deadline."""
        if threading.current_thread() is self._thread or (self._queue.empty() and self._thread is None):
            return True
        reached = threading.Lock()
        reached.acquire()
        self._enqueue(reached.release)
        if reached.acquire(timeout=min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)):
            return True
        self._stalled_at = self._delivered
        return False

    @property
    def stalled(self) -> bool:
        """Still busy with the event that made an earlier wait run out."""
        return self._stalled_at == self._delivered

    def close(self) -> None:
        """Let the thread end once its queue is empty."""
        self._closed = True
        if self._thread:
            self._enqueue(lambda: None)

    def _enqueue(self, delivery: Callable[[], Any]) -> None:
        self._queue.put(delivery)
        if self._thread is None:
            self._start()

    @shielded
    def _start(self) -> None:
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name=f"listener {self.name}", daemon=True)
                self._thread.start()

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
                self._delivered += 1

    def _next(self) -> Callable[[], Any] | None:
        if self._closed:
            with self._lock:
                thread, self._thread = self._thread, None  # before looking, so that a `put` is seen or starts another
                if self._queue.empty():
                    return None
                self._thread = thread
        return self._queue.get()
