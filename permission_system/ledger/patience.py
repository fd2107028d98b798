"""How long a caller waits for a database that is locked or silent. Importing this loads no database code."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from permission_system.ledger.refusals import LedgerError

PATIENCE = 5.0  # seconds
LEAST = 2.0  # what even an overdue call waits, so that a short timeout is not mistaken for a failure


_deadline = ContextVar("deadline", default=math.inf)


@contextmanager
def within(seconds: float | None) -> Iterator[None]:
    """Inside, waits end with this time, or `LEAST` after they begin if that is later."""
    outer = _deadline.get()
    _deadline.set(outer if seconds is None else min(outer, time.monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.set(outer)


def seconds(most: float | None = None) -> float:
    """How long a wait that begins now may take."""
    return min(most or PATIENCE, max(_deadline.get() - time.monotonic(), LEAST))


class Turnstile:
    """A lock that is waited for as long as those ahead get through: a long line is no failure, but a stuck one is."""

    def __init__(self, what: str, places: int = 1, most: float | None = None) -> None:
        self._what = what
        self._lock = threading.RLock() if places == 1 else threading.Semaphore(places)
        self._most = most
        self._passed = 0

    def is_free(self) -> bool:
        if free := self._lock.acquire(blocking=False):
            self._lock.release()
        return free

    def __enter__(self) -> None:
        passed = self._passed
        while not self._lock.acquire(timeout=seconds(self._most)):
            if self._passed == passed or time.monotonic() >= _deadline.get():
                raise LedgerError("unavailable", f"{self._what} is locked or does not respond")
            passed = self._passed

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._passed += not isinstance(error, LedgerError)
        self._lock.release()
