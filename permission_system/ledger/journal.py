"""The lifecycle events of every process, numbered without holes in the order of their commits."""

import json

from permission_hookspecs.lifecycle import SessionEnded, SessionStarted, TurnEnded, TurnStarted
from permission_system.ledger.backend import FOLLOWERS
from permission_system.ledger.database import Reader, Transaction
from permission_system.ledger.models import MAX_PAGE, JournalEvent, JournalPage

_COLUMNS = "seq, channel, session_id, time, payload"
_HEAD = "SELECT coalesce(max(seq), 0) FROM journal"
_BEGINNING = "SELECT coalesce(min(seq) - 1, 0) FROM journal"
# Events have the time at which the lock was taken, which rises with their numbers. The stream's order rests on that.
_APPEND = f"INSERT INTO journal ({_COLUMNS}) VALUES (({_HEAD}) + 1, :channel, :session_id, :locked_at, :payload)"
_APPEND_IF_UNDECIDED = f"""
    INSERT INTO journal ({_COLUMNS}) SELECT ({_HEAD}) + 1, :channel, :session_id, :locked_at, :payload
    FROM undecided WHERE id = :id
"""
_FROM = f"SELECT {_COLUMNS} FROM journal WHERE seq >= :seq ORDER BY seq LIMIT {MAX_PAGE + 1}"


def append(
    transaction: Transaction, channel: str, session_id: str, payload: str, if_undecided: str | None = None
) -> None:
    """With `if_undecided`, only if that call still has its row. To look first would take a round trip."""
    statement = _APPEND_IF_UNDECIDED if if_undecided else _APPEND
    transaction.run(
        statement, channel=channel, session_id=session_id, locked_at=transaction.now, payload=payload, id=if_undecided
    )
    transaction.to_notify.add(FOLLOWERS)


def publish(transaction: Transaction, event: SessionStarted | SessionEnded | TurnStarted | TurnEnded) -> None:
    append(transaction, event.channel, event.session_id, event.model_dump_json())


def head(reader: Reader) -> int:
    """The cursor of the newest event. Take it before reading the state that later events are to update."""
    cursor: int = reader.rows(_HEAD)[0][0]
    return cursor


def beginning(reader: Reader) -> int:
    """The cursor before the oldest event that is kept."""
    cursor: int = reader.rows(_BEGINNING)[0][0]
    return cursor


def read(reader: Reader, after: int) -> JournalPage:
    """The next events. Pruning spares the newest, so a cursor that leads nowhere is always noticed as a gap."""
    rows = reader.rows(_FROM, seq=after) if 0 <= after < 2**63 else []
    if (rows[0][0] > after + 1) if rows else after != 0:
        return JournalPage(events=(), cursor=head(reader), gap=True)
    events = tuple(
        JournalEvent(cursor=seq, channel=channel, session_id=session_id, time=time, payload=json.loads(payload))
        for seq, channel, session_id, time, payload in rows
        if seq > after
    )
    return JournalPage(events=events, cursor=events[-1].cursor if events else after)
