"""How a client acts: one transaction, then, if the owner has the last move, a wait for it."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from permission_system.concurrency.interrupts import shielded_context
from permission_system.errors import LedgerError
from permission_system.ledger import fence, upkeep
from permission_system.ledger.database import Ledger, Transaction
from permission_system.ledger.entries import Entry

SWEEP_AFTER = 0.25


@shielded_context
def acting(ledger: Ledger) -> Iterator[Transaction]:
    """A write transaction. If it runs into a dead owner, what that owner left open is closed."""
    try:
        with ledger.write() as transaction:
            yield transaction
    except fence.OwnerGone:
        upkeep.sweep(ledger)
        raise


def wait_until(ledger: Ledger, happened: Callable[[], bool], seconds: float) -> bool:
    """Look at growing intervals: an owner mostly replies sooner than a listener could be set up."""
    began = swept = time.monotonic()
    while True:
        with suppress(LedgerError):
            if happened():
                return True
            if time.monotonic() - swept > SWEEP_AFTER:
                swept = time.monotonic()
                upkeep.sweep(ledger)
        waited = time.monotonic() - began
        if waited >= seconds:
            return False
        time.sleep(min(0.0002 + waited / 4, 0.05))


def wait_for_owner(ledger: Ledger, entry: Entry, done: Callable[[Entry], object], seconds: float) -> Entry:
    """The entry once it is done, or as it stands when the time is up."""

    def happened() -> bool:
        nonlocal entry
        entry = fence.reread(ledger, entry)
        return bool(done(entry))

    if not done(entry):
        wait_until(ledger, happened, seconds)
    return entry
