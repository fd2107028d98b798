"""The session row: which owner holds a session, under which epoch, and the turn it is in."""

import json
from dataclasses import dataclass, fields

from permission_hookspecs.events import Why
from permission_hookspecs.lifecycle import SessionEnded, TurnEnded
from permission_hookspecs.tenants import Tenants, full_id
from permission_system.errors import Refusal
from permission_system.ledger import entries, fence, journal, sql, undecided
from permission_system.ledger.backend import Read
from permission_system.ledger.database import Reader, Transaction
from permission_system.ledger.models import Guard, SessionChanged, SessionInfo
from permission_system.ledger.states import TURN_MOVES, TurnState


@dataclass
class SessionRow:
    """A row of the table `sessions`. The fields are its columns, in order."""

    id: str
    host_id: str
    generation: int
    epoch: str
    about: str  # JSON: agent, cwd, project
    starts_turns: int  # whether a message to the idle session reserves a turn
    opened: float
    closed: float = 0
    turn_id: str | None = None
    turn_state: TurnState = "idle"
    run: int = 0  # counts turns, so that one resumed under its old id is still told apart
    revision: int = 0

    def move_turn(self, state: TurnState, turn_id: str | None) -> None:
        if state not in TURN_MOVES[self.turn_state]:
            raise Refusal("stale_turn", f"A turn that is {self.turn_state} cannot become {state}")
        self.turn_state = state
        self.turn_id = turn_id

    def guard(self) -> Guard:
        return Guard(
            session_id=self.id,
            runtime_epoch=self.epoch,
            turn_id=None if self.closed else self.turn_id,
            run=self.run,
            context_revision=self.revision,
        )

    def info(self) -> SessionInfo:
        return SessionInfo(
            session_id=self.id,
            host_id=self.host_id,
            generation=self.generation,
            runtime_epoch=self.epoch,
            opened=self.opened,
            closed=self.closed or None,
            turn_id=None if self.closed else self.turn_id,
            turn_state="idle" if self.closed else self.turn_state,
            guard=self.guard(),
            **json.loads(self.about),
        )


_COLUMNS = ", ".join(field.name for field in fields(SessionRow))
_INSERT = sql.insert("sessions", _COLUMNS)
_UPDATE = sql.update("sessions", _COLUMNS.removeprefix("id, "))
_UPDATE_TURN = sql.update("sessions", "turn_id, turn_state, run, revision")
_BY_ID = f"SELECT {_COLUMNS} FROM sessions WHERE id = :id"
_OPEN = f"SELECT {_COLUMNS} FROM sessions WHERE closed = 0 ORDER BY opened"
_OPEN_FROM = f"SELECT {_COLUMNS} FROM sessions WHERE closed = 0 AND substr(id, 1, :length) = :start"


def read_of(id: str) -> Read:
    """What `get` reads."""
    return Read(_BY_ID, {"id": id})


def get(reader: Reader, id: str) -> SessionRow | None:
    rows = reader.rows(_BY_ID, id=id) if id.isprintable() else []
    return SessionRow(*rows[0]) if rows else None


def still_open(reader: Reader, tenants: Tenants = None) -> list[SessionRow]:
    if tenants is None:
        return [SessionRow(*row) for row in reader.rows(_OPEN)]
    starts = (full_id(tenant, "") for tenant in tenants)
    rows = (row for start in starts for row in reader.rows(_OPEN_FROM, start=start, length=len(start)))
    return sorted((SessionRow(*row) for row in rows), key=lambda session: session.opened)


def save(transaction: Transaction, session: SessionRow) -> None:
    if not transaction.count(_UPDATE, **vars(session)):
        transaction.run(_INSERT, **vars(session))
    _publish_change(transaction, session)


def save_turn(transaction: Transaction, session: SessionRow) -> None:
    """For a row that this transaction has read. It touches no index, and awaits no reply."""
    transaction.run(_UPDATE_TURN, **vars(session))
    _publish_change(transaction, session)


def _publish_change(transaction: Transaction, session: SessionRow) -> None:
    changed = SessionChanged(session=session.info())
    journal.append(transaction, changed.channel, session.id, changed.model_dump_json())


def close(transaction: Transaction, session: SessionRow, why: Why) -> None:
    """Give everything that is open in the session its final state. Keyed calls go on waiting."""
    if session.closed:
        return
    fence.end(transaction, entries.owned(transaction, session.epoch), why)
    undecided.deny_all(transaction, session.id, session.epoch, why)
    if session.turn_id and session.turn_state != "starting":
        ending = "stopped" if session.turn_state == "stopping" else why
        journal.publish(transaction, TurnEnded(session_id=session.id, turn_id=session.turn_id, why=ending))
    journal.publish(transaction, SessionEnded(session_id=session.id, why=why))
    session.closed = transaction.now
    save(transaction, session)
