"""A client's side of the ledger: acting in one transaction, waiting for the owner's move, following the journal."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress

from permission_system.concurrency import shielded_context
from permission_system.errors import LedgerError
from permission_system.ledger import fence, journal, upkeep
from permission_system.ledger.backend import FOLLOWERS, Conflict
from permission_system.ledger.database import Ledger, Prefetched, T, Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.models import JournalPage

# A dead owner notifies nobody, so whoever waits looks for dead owners this often, in seconds.
SWEEP_AFTER = 0.25  # while waiting for one owner
SWEEP_EVERY = 1.0  # while following the journal


@shielded_context
def acting(ledger: Ledger, *prefetched: Prefetched) -> Iterator[Transaction]:
    """A write transaction. If it runs into a dead owner, what that owner left open is closed."""
    try:
        with ledger.write(*prefetched) as transaction:
            yield transaction
    except fence.OwnerGone:
        upkeep.sweep(ledger)
        raise


def act(ledger: Ledger, prefetched: Prefetched, job: Callable[[Transaction], T]) -> T:
    """Run a job while `acting` optimistically, and once more under the lock if that fails."""
    with suppress(Conflict), acting(ledger, prefetched) as transaction:
        return job(transaction)
    with acting(ledger) as transaction:
        return job(transaction)


def wait_until(ledger: Ledger, happened: Callable[[], bool], seconds: float) -> bool:
    """Look at growing intervals: an owner mostly replies sooner than a listener could be set up."""
    began = swept = time.monotonic()
    while True:
        looked = time.monotonic()
        with suppress(LedgerError):
            if happened():
                return True
            if time.monotonic() - swept > SWEEP_AFTER:
                swept = time.monotonic()
                upkeep.sweep(ledger)
        waited = time.monotonic() - began
        if waited >= seconds:
            return False
        time.sleep(max(looked + min(0.0002 + waited / 10, 0.05) - time.monotonic(), 0))


def wait_for_owner(ledger: Ledger, entry: Entry, done: Callable[[Entry], object], seconds: float) -> Entry:
    """The entry once it is done, or as it stands when the time is up."""

    def happened() -> bool:
        nonlocal entry
        entry = fence.reread(ledger, entry)
        return bool(done(entry))

    if not done(entry):
        time.sleep(min(ledger.commit_took, 0.005, max(seconds, 0)))  # the owner's commit will be no quicker than ours
        wait_until(ledger, happened, seconds)
    return entry


class Follower(AbstractContextManager["Follower"]):
    """Waits for the journal to grow. Any number may follow a ledger. One thread reads each; any may `interrupt` it."""

    def __init__(self, ledger: Ledger, after: int | None = None, name: str = FOLLOWERS) -> None:
        """With no cursor, it starts at the present."""
        self.cursor = journal.head(ledger) if after is None else after
        self._ledger = ledger
        self._replacements = ledger.replacements
        self._listener = ledger.listen(name)
        self._next_sweep = 0.0
        self._interrupted = False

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
                self.cursor = page.cursor
                self._interrupted = False
                return page
            self._listener.wait(min(deadline, self._next_sweep) - time.monotonic())

    def interrupt(self) -> None:
        self._interrupted = True
        self._listener.wake()

    def close(self) -> None:
        self._listener.close()
