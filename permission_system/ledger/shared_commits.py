"""Group commit: the writes that wait in one process go into one transaction.

A commit takes round trips and a flush to the disk, however little it writes. So the thread whose
turn it is does the jobs of those behind it too, in an optimistic transaction. If one of them fails, all are undone,
and each thread writes alone, under the lock.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Literal

from permission_system.concurrency.timeouts import FairLock
from permission_system.errors import LedgerError
from permission_system.ledger.backend import Conflict, Read
from permission_system.ledger.database import Ledger, Prefetched, Transaction, Write, call_each, write_check

MOST_JOBS = 50  # in one transaction, so that other processes get their turn


@dataclass
class _Share:
    prefetched: Prefetched
    state: Literal["unwritten", "committed", "in doubt"] = "unwritten"
    was_tried: threading.Event | None = None  # while it waits for a commit to share

    @property
    def has_listing(self) -> bool:
        return any(each.read.may_grow for each in self.prefetched.found)


class SharedCommits:
    """The line of one owner's writers. `begin` opens their transactions."""

    def __init__(self, ledger: Ledger, begin: Callable[..., AbstractContextManager[Transaction]]) -> None:
        self._ledger = ledger
        self._begin = begin
        self._line = FairLock(f"The ledger at {ledger.backend.where}", inner=ledger.write_lock)
        self._waiting: dict[Write, _Share] = {}

    def write(self, job: Write, reads: Sequence[Read], linger: float = 0) -> None:
        """Returns once the job is committed. Any thread may call it, and again after a rollback.

        `reads` are those that the job makes. Any other costs a round trip under the lock.
        It waits up to `linger` seconds for another thread's commit, before it makes its own.

        After a `LedgerError` it may be committed all the same, but before any transaction that begins later.
        """
        state = "unwritten"
        if write_check.get() is None:  # which is about this caller alone
            self._ledger.refuse_if_stuck()
            share = _Share(self._ledger.prefetch(*reads))
            self._wait_or_lead(job, share, linger)
            state = share.state
        if state == "in doubt":
            raise LedgerError("unavailable", f"The ledger at {self._ledger.backend.where} did not confirm a write")
        if state == "unwritten":
            with self._begin() as transaction:
                job(transaction)

    def _wait_or_lead(self, job: Write, share: _Share, linger: float) -> None:
        share.was_tried = threading.Event() if linger > 0 else None
        self._waiting[job] = share
        try:
            if share.was_tried:
                share.was_tried.wait(linger)
            with self._line:
                afterwards = self._lead(job, share) if job in self._waiting else []
            call_each(afterwards)
        except LedgerError:
            if share.state != "committed":
                raise
        finally:
            self._waiting.pop(job, None)

    def _lead(self, job: Write, share: _Share) -> list[Callable[[], object]]:
        """Returns the calls that are to be made with no lock held."""
        group: dict[Write, _Share] = {}
        chosen = {job: share, **dict(self._longest_waiting())}
        try:
            with self._begin(*(each.prefetched for each in chosen.values())) as transaction:
                # More may have come while it waited for the lock, but what those prefetched would not be checked.
                chosen |= {each: its for each, its in self._longest_waiting() if not its.prefetched.found}
                for each, its in chosen.items():
                    if self._waiting.get(each) is its and self._waiting.pop(each, None) is not None:
                        group[each] = its
                transaction.in_order.append(partial(_mark, group, "committed"))
                transaction.if_unconfirmed.append(partial(_mark, group, "in doubt"))
                # A listing goes first: the rows that the others add would make it be read again, under the lock.
                for each in sorted(group, key=lambda each: not group[each].has_listing):
                    each(transaction)
                afterwards, transaction.afterwards = transaction.afterwards, []
        except Conflict:
            self._waiting.pop(job, None)  # it may have come before the jobs were taken
            return []
        except Exception:
            if not group or share.state == "in doubt":
                raise
            return []
        finally:
            for its in group.values():
                if its.was_tried:
                    its.was_tried.set()
        return afterwards

    def _longest_waiting(self) -> Iterator[tuple[Write, _Share]]:
        return islice(self._waiting.copy().items(), MOST_JOBS)  # a copy, since other threads add to it


def _mark(group: dict[Write, _Share], state: Literal["committed", "in doubt"]) -> None:
    for share in group.values():
        share.state = state
