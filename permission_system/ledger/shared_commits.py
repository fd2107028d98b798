"""Group commit: the writes that wait in one process go into one transaction.

A commit holds the write lock for a round trip and a flush to the disk, however little it writes. So the thread whose
turn it is does the jobs of those behind it too. If one of them fails, all are undone, and each thread writes alone.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Literal

from permission_system.concurrency.timeouts import FairLock
from permission_system.errors import LedgerError
from permission_system.ledger.backend import Read
from permission_system.ledger.database import Ledger, Transaction, Write, call_each, write_check

MOST_JOBS = 50  # in one transaction, so that other processes get their turn


@dataclass
class _Share:
    reads: Sequence[Read]
    state: Literal["unwritten", "committed", "in doubt"] = "unwritten"


class SharedCommits:
    """The line of one owner's writers. `begin` opens their transactions, each of which starts with the job `first`."""

    def __init__(
        self, ledger: Ledger, begin: Callable[..., AbstractContextManager[Transaction]], first: Write, its_read: Read
    ) -> None:
        self._ledger = ledger
        self._begin = begin
        self._first = first
        self._first_read = its_read
        self._line = FairLock(f"The ledger at {ledger.backend.where}")
        self._waiting: dict[Write, _Share] = {}
        self._is_writing = False

    def write(self, job: Write, reads: Sequence[Read]) -> None:
        """Returns once the job is committed. Any thread may call it, and again after a rollback.

        After a `LedgerError` it may be committed all the same, but before any transaction that begins later.
        """
        share = _Share(reads)
        if write_check.get() is None:  # which is about this caller alone
            self._wait_or_lead(job, share)
        if share.state == "in doubt":
            raise LedgerError("unavailable", f"The ledger at {self._ledger.backend.where} did not confirm a write")
        if share.state == "unwritten":
            with self._begin(*reads) as transaction:
                job(transaction)

    def let_finish(self) -> bool:
        """Wait for the transaction that is under way. False if there is none."""
        if was_writing := self._is_writing:
            with self._line:
                pass
        return was_writing

    def _wait_or_lead(self, job: Write, share: _Share) -> None:
        self._ledger.refuse_if_stuck()
        self._waiting[job] = share
        try:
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
        known = [read for each in list(self._waiting.values())[:MOST_JOBS] for read in each.reads]
        self._is_writing = True
        try:
            with self._begin(self._first_read, *share.reads, *known) as transaction:
                for each in [job, *list(self._waiting)[:MOST_JOBS]]:  # more may have come while it waited for the lock
                    if taken := self._waiting.pop(each, None):
                        group[each] = taken
                        transaction.prefetch(taken.reads)
                transaction.in_order.append(partial(_mark, group, "committed"))
                transaction.if_unconfirmed.append(partial(_mark, group, "in doubt"))
                for each in dict.fromkeys([self._first, *group]):
                    each(transaction)
                afterwards, transaction.afterwards = transaction.afterwards, []
        except Exception:
            if not group or share.state == "in doubt":
                raise
            return []
        finally:
            self._is_writing = False
        return afterwards


def _mark(group: dict[Write, _Share], state: Literal["committed", "in doubt"]) -> None:
    for share in group.values():
        share.state = state
