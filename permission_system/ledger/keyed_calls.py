"""Calls that have a key: the entry that lets each be allowed once, and what ends its wait with no agent alive.

`states.KEYED_CALL` has the transitions. The entry's name is the call's request id, its identity is the event that
says that it can be resumed, and its summary is the decision event to fill in if it is refused. Its note is
the id of its latest prompt and, once it is settled, a mark of the attempt that settled it.
"""

import json
from contextlib import closing
from datetime import UTC, datetime
from typing import Any, Literal

from permission_hookspecs import DecisionEvent, Resolution, ResumableEvent, channels
from permission_hookspecs.events import Why, WireModel
from permission_system.events import audit
from permission_system.ledger import entries, fence, journal, sql
from permission_system.ledger.database import Ledger, Reader, Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.states import ENDINGS, KEYED_CALL, PROMPT

FETCH_SECONDS = 7 * 24 * 3600  # how long an answer waits for its agent
REMEMBER_SECONDS = 30 * 24 * 3600  # how long a key is known after that

_DUE = f"{entries.WHERE} {sql.IS_PARKED} AND expires <= :now ORDER BY expires LIMIT :limit"
_IN_TURN = f"{entries.WHERE} {sql.IS_WITHDRAWABLE} AND session_id = :session_id AND turn_id = :turn_id"
_ANY_OPEN = "SELECT id FROM entries WHERE session_id = :session_id AND kind = :kind AND closed = 0 LIMIT 1"
_OUTCOMES: dict[str, Literal["denied", "timed_out", "cancelled"]] = {
    "user_denied": "denied",
    "timed_out": "timed_out",
    "cancelled": "cancelled",
}


class Denial(WireModel):
    """The result of a keyed call that may not run. Its reason is masked."""

    resolution: Resolution
    reason: str | None = None
    logged_in: str | None = None  # the place of the audit log that has it already


def call_id_of(session_id: str, key: str) -> str:
    return fence.digest(KEYED_CALL.name, session_id, key)


def get(reader: Reader, session_id: str, key: str) -> Entry | None:
    return entries.get(reader, KEYED_CALL, call_id_of(session_id, key))


def current(ledger: Ledger, session_id: str, key: str) -> Entry | None:
    """Like `get`, but one that is overdue is ended first."""
    call = get(ledger, session_id, key)
    if call and is_due(call, ledger.backend.now()):
        with ledger.write() as transaction:
            call = fence.reread(transaction, call)
            if is_due(call, transaction.now):
                expire(transaction, call)
    return call


def any_open(reader: Reader, session_id: str) -> bool:
    return bool(reader.rows(_ANY_OPEN, session_id=session_id, kind=KEYED_CALL.name))


def prompt_of(reader: Reader, call: Entry) -> Entry | None:
    """The latest prompt of a call that is not settled."""
    return entries.get(reader, PROMPT, call.note) if call.note and not call.closed else None


def approve(transaction: Transaction, call: Entry, action: str, by: str | None) -> None:
    fence.move(transaction, call, "approved", action=action, by=by, expires=transaction.now + FETCH_SECONDS)
    _announce(transaction, call)


def refuse(transaction: Transaction, call: Entry, denial: Denial, **changes: Any) -> None:
    """Its decision is published and logged now, since its agent may never come back for it."""
    was_waiting = call.state == "waiting"
    result, expires = denial.model_dump_json(), transaction.now + FETCH_SECONDS
    fence.move(transaction, call, "refused", result=result, expires=expires, **changes)
    outcome = {
        "resolution": denial.resolution,
        "reason": f"The call was not decided: {ENDINGS[call.why]}." if call.why else denial.reason,
        "decided_by": call.by or "nobody",
        "time": datetime.fromtimestamp(transaction.now, UTC),
        "waited_ms": round((transaction.now - call.created) * 1000, 3),
    }
    event = DecisionEvent.model_validate_json(call.summary or "").model_copy(update=outcome)
    journal.append(transaction, channels.DECISION, call.session_id, event.model_dump_json())
    if place := _log_refusal(call, event):
        fence.move(
            transaction, call, "refused", result=denial.model_copy(update={"logged_in": place}).model_dump_json()
        )
    if was_waiting:
        _announce(transaction, call)


def _log_refusal(call: Entry, event: DecisionEvent) -> str | None:
    """Complete the entry that the gate left, in this machine's log. If that fails, whoever fetches the call logs it."""
    if not (entry := json.loads(call.body or "{}").get("auditEntry")):
        return None
    outcome = {"resolution": event.resolution, "decidedBy": event.decided_by, "waitedMs": event.waited_ms}
    try:
        with closing(audit.AuditLog()) as log:
            log.append(entry | outcome | {"reason": event.reason})
    except OSError as error:
        audit.log.error("A decision could not be logged: %r", error)
        return None
    return log.place


def withdraw(transaction: Transaction, call: Entry | None, why: Why) -> bool:
    """End its prompt, or take back an approval that was not used. False if there is neither."""
    if call is None or call.state not in ("waiting", "approved"):
        return False
    fence.end(transaction, [prompt_of(transaction, call)], why)
    transaction.erases_secret |= call.action is not None
    denial = Denial(resolution="timed_out" if why == "timed_out" else "cancelled")
    refuse(transaction, call, denial, why=why, by=None, action=None)
    return True


def stop_turn(transaction: Transaction, session_id: str, turn_id: str | None) -> None:
    for row in transaction.rows(_IN_TURN, session_id=session_id, turn_id=turn_id):
        withdraw(transaction, Entry(*row), "stopped")


def is_due(call: Entry, now: float) -> bool:
    return not call.closed and call.expires is not None and now >= call.expires


def expire(transaction: Transaction, call: Entry) -> None:
    if not withdraw(transaction, call, "timed_out"):
        fence.move(transaction, call, "denied")


def due(reader: Reader, now: float, limit: int) -> list[Entry]:
    return [Entry(*row) for row in reader.rows(_DUE, now=now, limit=limit)]


def resumable_event(call: Entry) -> ResumableEvent:
    outcome = _OUTCOMES[Denial.model_validate_json(call.result).resolution] if call.result else "approved"
    return ResumableEvent.model_validate({**json.loads(call.identity), "outcome": outcome, "by": call.by})


def _announce(transaction: Transaction, call: Entry) -> None:
    journal.append(transaction, channels.RESUMABLE, call.session_id, resumable_event(call).model_dump_json())
