"""First come, first shown: one dialog at a time."""

import threading
from concurrent.futures import Future

from permission_system.forks import after_fork


class Line:
    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._places: dict[Future[None], None] = {}

    def join(self) -> Future[None]:
        """A place, which is done once it is at the front."""
        place: Future[None] = Future()
        with self._lock:
            self._places[place] = None
            self._call_next()
        return place

    def leave(self, place: Future[None]) -> None:
        with self._lock:
            self._places.pop(place, None)
            self._call_next()

    def _call_next(self) -> None:
        front = next(iter(self._places), None)
        if front is not None and not front.done():
            front.set_result(None)
