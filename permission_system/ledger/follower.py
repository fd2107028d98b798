"""Waits for the journal to grow."""

import math
import time
from typing import Self

from permission_system.ledger import journal, upkeep
from permission_system.ledger.backend import FOLLOWERS
from permission_system.ledger.database import Ledger
from permission_system.ledger.models import JournalPage

SWEEP_EVERY = 1.0  # a dead owner rings nobody


class Follower:
    """Any number may follow one ledger, in any process. One thread reads each; another may `interrupt` it."""

    def __init__(self, ledger: Ledger, after: int | None = None) -> None:
        """With no cursor, it starts at the present."""
        self.cursor = journal.head(ledger) if after is None else after
        self._ledger = ledger
        self._replacements = ledger.replacements
        self._listener = ledger.listen(FOLLOWERS)
        self._next_sweep = 0.0
        self._interrupted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def read(self, timeout: float | None = None) -> JournalPage:
        """The next events or a gap; an empty page on timeout or interruption. It can go on after a LedgerError."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            if time.monotonic() >= self._next_sweep:
                self._next_sweep = time.monotonic() + SWEEP_EVERY
                upkeep.sweep(self._ledger)
            page = journal.read(self._ledger, self.cursor)
            self._listener.restore()
            if (replacements := self._ledger.replacements) != self._replacements:  # the cursor was the old one's
                page = JournalPage(events=(), cursor=journal.head(self._ledger), gap=True)
                self._replacements = replacements
            if page.events or page.gap or self._interrupted or time.monotonic() >= deadline:
                self.cursor, self._interrupted = page.cursor, False
                return page
            self._listener.wait(min(deadline, self._next_sweep) - time.monotonic())

    def interrupt(self) -> None:
        self._interrupted = True
        self._listener.wake()

    def close(self) -> None:
        self._listener.close()
