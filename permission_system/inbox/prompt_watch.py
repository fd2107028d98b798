"""Waits for prompts that no process owns. One thread follows the journal for all the waiters on a ledger."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from weakref import WeakKeyDictionary

from permission_hookspecs import channels
from permission_hookspecs.events import Why
from permission_system.concurrency import in_background, set_result_once
from permission_system.concurrency.forks import after_fork
from permission_system.errors import LedgerError
from permission_system.inbox.models import Outcome, Prompt
from permission_system.inbox.prompts import Inbox
from permission_system.ledger.backend import OBSERVERS
from permission_system.ledger.clients import SWEEP_EVERY, Follower
from permission_system.ledger.database import Ledger
from permission_system.ledger.models import JournalPage

log = logging.getLogger(__name__)

_watches: "WeakKeyDictionary[Ledger, _Watch]" = WeakKeyDictionary()
_LOOK_AGAIN = Outcome(state="cancelled", why="superseded")


class WatchedPrompt:
    """One caller's wait for a keyed call's prompt. `future` is done once it is worth judging the call again."""

    def __init__(self, ledger: Ledger, prompt: Prompt, is_outdated: Callable[[bool], bool]) -> None:
        """`is_outdated(grants_changed)` is called about once a second."""
        self.prompt = prompt
        self.future: Future[Outcome] = Future()
        self.is_outdated = is_outdated
        _watches.setdefault(ledger, _Watch()).add(ledger, self)

    def cancel(self, why: Why = "cancelled") -> None:
        """End this wait. The prompt stays open."""
        set_result_once(self.future, Outcome(state="cancelled", why=why))


class _Watch:
    """Its thread runs for as long as somebody waits."""

    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._waiters: set[WatchedPrompt] = set()
        self._follower: Follower | None = None

    def add(self, ledger: Ledger, waiter: WatchedPrompt) -> None:
        with self._lock:
            if self._follower is None:
                self._follower = Follower(ledger, name=OBSERVERS)
                in_background(self._run, ledger, self._follower)
            self._waiters.add(waiter)
        waiter.future.add_done_callback(lambda _: self._remove(waiter))
        _look(ledger, waiter)  # it may have been settled before the follower's cursor

    def _remove(self, waiter: WatchedPrompt) -> None:
        with self._lock:
            self._waiters.discard(waiter)
            if self._follower and not self._waiters:
                self._follower.interrupt()

    def _run(self, ledger: Ledger, follower: Follower) -> None:
        next_check, grants_changed = time.monotonic() + SWEEP_EVERY, True
        with closing(follower):
            while self._is_needed():
                try:
                    page = follower.read(next_check - time.monotonic())
                except Exception as error:
                    log.log(logging.INFO if isinstance(error, LedgerError) else logging.ERROR, "%s", error)
                    time.sleep(SWEEP_EVERY / 4)
                    page = JournalPage(events=(), cursor=follower.cursor)
                closed = {each.payload["promptId"] for each in page.events if each.channel == channels.PROMPT_CLOSED}
                grants_changed |= any(each.channel == channels.GRANTS_CHANGED for each in page.events)
                for waiter in self._waiters.copy() if closed or page.gap else ():
                    if page.gap or waiter.prompt.ref in closed:
                        _look(ledger, waiter)
                if time.monotonic() >= next_check:
                    for waiter in self._waiters.copy():
                        _check(waiter, grants_changed or page.gap, ledger.backend.now())
                    next_check, grants_changed = time.monotonic() + SWEEP_EVERY, False

    def _is_needed(self) -> bool:
        with self._lock:
            if not self._waiters:
                self._follower = None
            return bool(self._waiters)


def _look(ledger: Ledger, waiter: WatchedPrompt) -> None:
    outcome: Outcome | None = _LOOK_AGAIN
    with suppress(LedgerError):
        if prompt := Inbox(ledger).get(waiter.prompt.ref):
            outcome = prompt.outcome
    if outcome:
        set_result_once(waiter.future, outcome)


def _check(waiter: WatchedPrompt, grants_changed: bool, now: float) -> None:
    """A wait ends at its deadline even if the ledger is down."""
    try:
        is_outdated = now >= (waiter.prompt.expires or math.inf) or waiter.is_outdated(grants_changed)
    except LedgerError:
        is_outdated = False
    except Exception:  # the gate meets the same failure, and reports it
        is_outdated = True
    if is_outdated:
        set_result_once(waiter.future, _LOOK_AGAIN)
