"""What the owner's sides of prompts and forms share: a future, a deadline and a way to withdraw."""

import math
from abc import ABC, abstractmethod
from concurrent.futures import Future
from functools import partial
from typing import ClassVar, Generic, TypeVar

from pydantic import BaseModel

from permission_hookspecs.events import FormPublished, PromptOpened, Why
from permission_system.concurrency import set_result_once, shielded, timeouts
from permission_system.errors import Refusal
from permission_system.ledger import entries, fence, journal, sessions
from permission_system.ledger.database import Transaction, Write
from permission_system.ledger.entries import Entry
from permission_system.ledger.owner import OwnedSession
from permission_system.ledger.states import Kind

T = TypeVar("T")

GRACE = 0.5  # how long the ledger gets to record an ending before the wait ends without it


class PendingEntry(ABC, Generic[T]):
    """A prompt or form that this process has listed in the ledger. `future` gives its outcome.

    Cancelling `future`, as asyncio does with a task that awaits it, withdraws the entry.
    """

    kind: ClassVar[Kind]

    def __init__(self, owned: OwnedSession, turn_id: str | None) -> None:
        self.id = fence.new_id()
        self.turn_id = turn_id
        self.future: Future[T] = Future()
        self._owned = owned
        self._owner = owned.owner
        self._expires: float | None = None
        self._ending: Why | None = None  # once set, no action is taken up
        self.future.add_done_callback(self._on_done)

    @shielded
    def cancel(self, why: Why = "cancelled") -> None:
        """Withdraw it. This never raises, and an outcome that came first stands."""
        if self._begin_ending(why):
            self._owner.write_or_retry(partial(self._record_ending, why))
            self.give_up(why)

    def give_up(self, why: Why) -> None:
        """End the wait without telling the ledger."""
        self._finish(self._outcome(self.kind.ending(why), why))

    def on_change(self, transaction: Transaction, entry: Entry) -> None:
        if entry.closed:
            outcome = self._outcome(entry.state, entry.why, entry)
            transaction.afterwards.append(partial(self._finish, outcome))

    def tick(self) -> None:
        """Called about once a second. A timer's clock stands still while the machine sleeps; the ledger's does not."""
        if self._expires is not None and self._owner.ledger.backend.now() >= self._expires:
            self._cancel_soon("timed_out")

    @abstractmethod
    def _outcome(self, state: str, why: Why | None = None, entry: Entry | None = None) -> T:
        """What `future` gives for a final state. `why` is set if it ended without the action that it waited for."""

    def _entry(self, name: str, state: str, event: BaseModel, created: float, expires: float | None) -> Entry:
        holder = self._owner.id, self._owned.session_id, self._owned.epoch
        identity = event.model_dump_json()
        return Entry(self.id, self.kind.name, name, *holder, state, identity, created, 0, expires, self.turn_id)

    def _start(
        self, entry: Entry, event: PromptOpened | FormPublished, timeout: float | None, on_open: Write | None = None
    ) -> None:
        if timeout is not None and math.isnan(timeout):
            raise Refusal("invalid_request", "A timeout must be a number of seconds, or None")
        tried: list[bool] = []

        def record(transaction: Transaction) -> None:
            tried.append(True)
            # The caller will be told that it failed, perhaps only after somebody has answered.
            transaction.if_unconfirmed.append(partial(setattr, self, "_ending", "cancelled"))
            if not self._ending:  # or the caller has stopped waiting for this
                self._record_start(transaction, Entry(**vars(entry)), event, on_open)

        try:
            with timeouts.within(timeout):
                self._owner.write_shared(record, sessions.read_of(entry.session_id))
        except BaseException:
            self._ending = "cancelled"
            self._forget()
            if tried:  # it may have been committed all the same
                self._owner.later(partial(self._record_ending, "cancelled"))
            raise
        self._expires = entry.expires

    def _record_start(
        self, transaction: Transaction, entry: Entry, event: PromptOpened | FormPublished, on_open: Write | None
    ) -> None:
        session = self._owned.row(transaction)
        self._owned.pending[self.id] = self
        self._close_replaced(transaction, entry)
        journal.append(transaction, event.channel, entry.session_id, entry.identity)
        transaction.in_order.append(partial(self._owner.announce, event.channel, event, entry.session_id))
        fence.issue(transaction, entry)
        if on_open:
            on_open(transaction)
        if self.turn_id and self.turn_id != session.turn_id:
            fence.end(transaction, [entry], "turn_ended")
        elif self.turn_id and session.turn_state == "stopping":
            fence.end(transaction, [entry], "stopped")
        elif entry.expires is not None:
            self._owner.timers.set(self.id, entry.expires - transaction.now, self._on_deadline)

    def _on_deadline(self) -> None:
        self._cancel_soon("timed_out")

    def _close_replaced(self, transaction: Transaction, entry: Entry) -> None:
        """Close what the new entry replaces."""

    @shielded
    def _cancel_soon(self, why: Why) -> None:
        """Like `cancel`, for threads that must not wait for the database."""
        if self._begin_ending(why):
            self._owner.later(partial(self._record_ending, why))

    def _begin_ending(self, why: Why) -> bool:
        if self.id not in self._owned.pending:
            return False
        self._ending = self._ending or why
        self._owner.timers.set(self.id, GRACE, partial(self.give_up, why))
        return True

    def _record_ending(self, why: Why, transaction: Transaction) -> None:
        fence.end(transaction, [entries.get(transaction, self.kind, self.id)], why)

    def _on_done(self, future: Future[T]) -> None:
        if future.cancelled():
            self._cancel_soon("cancelled")

    @shielded
    def _finish(self, outcome: T) -> None:
        self._forget()
        set_result_once(self.future, outcome)

    def _forget(self) -> None:
        self._owned.pending.pop(self.id, None)
        self._owner.timers.clear(self.id)
