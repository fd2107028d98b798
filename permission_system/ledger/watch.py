"""The owner's half of an entry that somebody waits on: a future, a deadline and a way to withdraw it."""

import math
from abc import ABC, abstractmethod
from concurrent.futures import Future
from functools import partial
from typing import ClassVar, Generic, TypeVar

from permission_hookspecs.lifecycle import FormPublished, PromptOpened, Why
from permission_system.background import offer
from permission_system.interrupts import shielded
from permission_system.ledger import entries, fence, journal, patience
from permission_system.ledger.binding import Binding
from permission_system.ledger.database import Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.refusals import Refusal
from permission_system.ledger.states import Kind

Outcome = TypeVar("Outcome")

GRACE = 0.5  # how long the ledger gets to record an ending before the waiter is woken without it


class Watch(ABC, Generic[Outcome]):
    """Cancelling `future`, as asyncio does with a task that awaits it, withdraws the entry."""

    kind: ClassVar[Kind]

    def __init__(self, binding: Binding, turn_id: str | None) -> None:
        self.id = fence.mint()
        self.turn_id = turn_id
        self.future: Future[Outcome] = Future()
        self._binding = binding
        self._host = binding.host
        self._expires: float | None = None
        self._ending: Why | None = None  # once set, no action is taken up
        self.future.add_done_callback(self._on_done)

    @shielded
    def cancel(self, why: Why = "cancelled") -> None:
        """Never raises. An outcome that came first stands."""
        if self._begin_ending(why):
            self._host.insist(partial(self._record_ending, why))
            self.give_up(why)

    def give_up(self, why: Why) -> None:
        self._finish(self._ended(self.kind.ending(why), why))

    def hear(self, transaction: Transaction, entry: Entry) -> None:
        if entry.closed:
            outcome = self._ended(entry.state, entry.why) if entry.why else self._settled(entry)
            transaction.afterwards.append(partial(self._finish, outcome))

    def tick(self) -> None:
        """Called about once a second. An alarm's clock stands still while the machine sleeps; the ledger's does not."""
        if self._expires is not None and self._host.ledger.backend.now() >= self._expires:
            self._cancel_soon("timed_out")

    @abstractmethod
    def _ended(self, state: str, why: Why) -> Outcome: ...

    @abstractmethod
    def _settled(self, entry: Entry) -> Outcome: ...

    def _start(self, entry: Entry, event: PromptOpened | FormPublished, timeout: float | None) -> None:
        if timeout is not None and math.isnan(timeout):
            raise Refusal("invalid_request", "A timeout must be a number of seconds, or None")
        entry.turn_id = self.turn_id
        withdraw = partial(self._host.later, partial(self._record_ending, "cancelled"))
        try:
            with patience.within(timeout), self._host.write() as transaction:
                transaction.on_doubt.append(withdraw)
                session = self._binding.row(transaction)
                self._binding.watches[self.id] = self
                self._make_room(transaction, entry)
                journal.append(transaction, event.channel, entry.session_id, entry.identity)
                transaction.in_order.append(partial(self._host.announce, event.channel, event, entry.session_id))
                fence.issue(transaction, entry)
                if self.turn_id and self.turn_id != session.turn_id:
                    fence.end(transaction, [entry], "turn_ended")
                elif self.turn_id and session.turn_state == "stopping":
                    fence.end(transaction, [entry], "stopped")
                elif entry.expires is not None:
                    left = entry.expires - transaction.now
                    self._host.alarms.set(self.id, left, partial(self._cancel_soon, "timed_out"))
        except BaseException as error:
            self._forget()
            if not isinstance(error, Exception):  # interrupted: it may have been committed all the same
                withdraw()
            raise
        self._expires = entry.expires

    def _make_room(self, transaction: Transaction, entry: Entry) -> None:
        """Close what the new entry replaces."""

    @shielded
    def _cancel_soon(self, why: Why) -> None:
        """Like `cancel`, for threads that must not wait for the database."""
        if self._begin_ending(why):
            self._host.later(partial(self._record_ending, why))

    def _begin_ending(self, why: Why) -> bool:
        if self.id not in self._binding.watches:
            return False
        self._ending = self._ending or why
        self._host.alarms.set(self.id, GRACE, partial(self.give_up, why))
        return True

    def _record_ending(self, why: Why, transaction: Transaction) -> None:
        fence.end(transaction, [entries.get(transaction, self.kind, self.id)], why)

    def _on_done(self, future: Future[Outcome]) -> None:
        if future.cancelled():
            self._cancel_soon("cancelled")

    @shielded
    def _finish(self, outcome: Outcome) -> None:
        self._forget()
        self._wake(outcome)

    def _wake(self, outcome: Outcome) -> None:
        offer(self.future, outcome)

    def _forget(self) -> None:
        self._binding.watches.pop(self.id, None)
        self._host.alarms.clear(self.id)
