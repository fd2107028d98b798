"""Time limits: how long a caller waits for a locked or silent database, locks that keep to them, and timers."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic

from permission_system.concurrency import T, shielded
from permission_system.concurrency.forks import after_fork
from permission_system.errors import LedgerError

LOCK_TIMEOUT = 5.0  # seconds
OPEN_TIMEOUT = 30.0  # for a thread that is opening the ledger, and may be importing or migrating
MIN_TIMEOUT = 2.0  # what even an overdue call waits, so that a short timeout is not mistaken for a failure

log = logging.getLogger(__name__)

_deadline = ContextVar("deadline", default=math.inf)


@contextmanager
def within(seconds: float | None) -> Iterator[None]:
    """Inside, waits end with this time, or `MIN_TIMEOUT` after they begin if that is later."""
    outer = _deadline.get()
    _deadline.set(outer if seconds is None else min(outer, time.monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.set(outer)


def seconds(most: float | None = None) -> float:
    """How long a wait that begins now may take."""
    return min(most or LOCK_TIMEOUT, max(_deadline.get() - time.monotonic(), MIN_TIMEOUT))


def is_overdue() -> bool:
    return time.monotonic() > _deadline.get()


class FairLock:
    """A lock that is waited for as long as those ahead get through: a long line is no failure, but a stuck one is.

    Only the first in line watches for that. Thousands of threads that all woke to look would stall the interpreter.
    Use it in `shielded` code, since an interrupt could leave it held.

    If its holder goes on to wait for an `inner` lock, then those who get through that one count as progress too.
    """

    def __init__(self, what: str, places: int = 1, most: float | None = None, inner: "FairLock | None" = None) -> None:
        self._what = what
        self._lock = threading.RLock() if places == 1 else threading.Semaphore(places)
        self._front = threading.Lock()
        self._most = most
        self._inner = inner
        self._moved = 0.0  # when somebody last got through

    def __enter__(self) -> None:
        if not (self._lock.acquire(blocking=False) or self._wait_in_line()):
            raise LedgerError("unavailable", f"{self._what} is locked or does not respond")

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if not isinstance(error, LedgerError):
            self._moved = time.monotonic()
        self._lock.release()

    def _wait_in_line(self) -> bool:
        joined, allowed = time.monotonic(), seconds(threading.TIMEOUT_MAX / 2)
        if not self._front.acquire(timeout=allowed):
            return False
        try:
            while True:
                stuck = max(joined, self._moved, (self._inner or self)._moved) + (self._most or LOCK_TIMEOUT)
                left = min(stuck, joined + allowed) - time.monotonic()
                if (taken := self._lock.acquire(timeout=max(left, 0))) or left <= 0:
                    return taken
        finally:
            self._front.release()


class Lazy(Generic[T]):
    """A part of the ledger, opened once, at its first use. A forked process opens its own, unless it is `inherited`."""

    def __init__(self, open: Callable[[], T], *, inherited: bool = False) -> None:
        self.opened: T | None = None
        self._open = open
        self._inherited = inherited
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = FairLock("The ledger", most=OPEN_TIMEOUT)
        self.opened = self.opened if self._inherited else None

    def get(self) -> T:
        return self.opened or self._open_once()

    @shielded
    def _open_once(self) -> T:
        with self._lock:
            self.opened = self.opened or self._open()
            return self.opened

    @shielded
    def finish_opening(self) -> None:
        with self._lock:
            pass


class Timers:
    """At most one alarm for each key. Their thread runs only while some are set, and never waits for the database."""

    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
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
