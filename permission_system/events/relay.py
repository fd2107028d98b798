"""The thread that reads the stream across processes, for all the `everywhere` listeners of one bus."""

import logging
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Protocol

from permission_system.events.records import StreamEvent, StreamPage

RETRY_SECONDS = 0.25

log = logging.getLogger("permission_system.events")


class Readable(Protocol):
    """The part of a `Stream` that a relay uses."""

    def read(self, timeout: float | None = None) -> StreamPage: ...
    def interrupt(self) -> None: ...
    def close(self) -> None: ...


class StreamRelay:
    """Hands each event of a stream to `deliver`, which must not block. It outlasts a database that is down."""

    def __init__(self, stream: Readable, deliver: Callable[[StreamEvent], object]) -> None:
        self._stream = stream
        self._deliver = deliver
        self._waiting: SimpleQueue[threading.Lock] = SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="permission-system stream", daemon=True)
        self._thread.start()

    def catch_up(self, deadline: float) -> bool:
        """Wait until all that has happened by now was delivered, or `time.monotonic()` reaches the deadline."""
        reached = threading.Lock()
        reached.acquire()
        self._waiting.put(reached)
        self._stream.interrupt()
        return reached.acquire(timeout=min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX))

    def close(self, timeout: float) -> None:
        self._closed = True
        self._stream.interrupt()
        self._thread.join(timeout)

    def _run(self) -> None:
        waiting: list[threading.Lock] = []
        failing = False
        while not self._closed:
            waiting += [self._waiting.get() for _ in range(self._waiting.qsize())]
            try:
                page = self._stream.read(0 if waiting else None)
            except Exception as error:
                if not failing:
                    log.warning("The events of other processes are held up: %s", error)
                failing = True
                time.sleep(RETRY_SECONDS)
                continue
            failing = False
            if page.gap:
                log.warning("Some events of other processes were deleted before they could be read")
            for event in page.events:
                self._deliver(event)
            while waiting and not page.more:
                waiting.pop().release()
        self._stream.close()
