"""Puts exactly one decision into the journal for each call that a person is asked about, even if its program dies.

The call's row is written with its first prompt. Whoever deletes the row publishes the decision: the gate, or
else whoever closes the session, with a denial that the gate left there.
"""

from datetime import UTC, datetime
from functools import partial
from typing import Protocol

from permission_hookspecs import DecisionEvent, channels
from permission_hookspecs.events import Why
from permission_system.ledger import fence, journal, sql
from permission_system.ledger.database import Transaction
from permission_system.ledger.states import ENDINGS

_INSERT = sql.insert("undecided", "id, epoch, fallback")
_DELETE = "DELETE FROM undecided WHERE id = :id"
_OF_SESSION = "SELECT id, fallback FROM undecided WHERE epoch = :epoch"


class HeldSession(Protocol):
    """The part of an `OwnedSession` that an undecided call uses."""

    session_id: str
    undecided_under: str


class UndecidedCall:
    """The row of one asked call. `decide` is harmless to repeat."""

    def __init__(self, session: HeldSession, fallback: str) -> None:
        self._session = session
        self._fallback = fallback
        self._id = fence.new_id()
        self._is_listed = False

    def add(self, transaction: Transaction) -> None:
        """In a transaction that has found the session open, as otherwise nobody would remove the row."""
        if self._is_listed:
            return
        transaction.run(_INSERT, id=self._id, epoch=self._session.undecided_under, fallback=self._fallback)
        transaction.in_order.append(partial(setattr, self, "_is_listed", True))

    def decide(self, channel: str, payload: str, transaction: Transaction) -> None:
        journal.append(transaction, channel, self._session.session_id, payload, self._id if self._is_listed else None)
        transaction.run(_DELETE, id=self._id)
        for callbacks in (transaction.in_order, transaction.if_unconfirmed):  # a repeat then finds no row
            callbacks.append(partial(setattr, self, "_is_listed", True))


def deny_all(transaction: Transaction, session_id: str | None, epoch: str, why: Why) -> None:
    """Publish a denial for each call of a session that is being closed, or that a dead server held."""
    now = datetime.fromtimestamp(transaction.now, UTC)
    for id, fallback in transaction.rows(_OF_SESSION, epoch=epoch):
        event = DecisionEvent.model_validate_json(fallback)
        ending = {
            "resolution": "confirmation_unavailable" if why == "owner_gone" else "cancelled",
            "reason": f"The call was not decided: {ENDINGS[why]}.",
            "time": now,
            "waited_ms": round(event.waited_ms + max((now - (event.time or now)).total_seconds(), 0) * 1000, 3),
        }
        transaction.run(_DELETE, id=id)
        denial = event.model_copy(update=ending).model_dump_json()
        journal.append(transaction, channels.DECISION, session_id or event.session_id or "", denial)
