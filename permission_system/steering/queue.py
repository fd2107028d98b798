"""A session's tickets and turn, changed inside a transaction by its owner or by a client."""

from collections.abc import Collection

from permission_system.ledger import entries, fence
from permission_system.ledger.database import Reader, Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.sessions import SessionRow
from permission_system.ledger.states import FORM, PROMPT, TICKET
from permission_system.steering.models import Ticket

RETURNED = "returned"  # the note of a ticket that was leased and given back


def held_note(session: SessionRow) -> str:
    """The note of a ticket that waits for the end of the session's present turn."""
    return f"after run {session.run}"


def waiting(reader: Reader, session_id: str) -> list[Entry]:
    """The unsettled tickets, in the order in which they are taken."""
    return sorted(entries.still_open(reader, TICKET, session_id), key=lambda ticket: ticket.note != RETURNED)


def leasable(reader: Reader, session: SessionRow) -> list[Entry]:
    held = held_note(session)
    return [ticket for ticket in waiting(reader, session.id) if ticket.state == "queued" and ticket.note != held]


def ticket_of(entry: Entry) -> Ticket:
    turn_id = entry.turn_id if entry.state == "admitted" else None
    fate = {"state": entry.state, "turn_id": turn_id, "why": entry.why}
    return Ticket.model_validate_json(entry.content).model_copy(update=fate)


def reserve_turn(session: SessionRow) -> None:
    session.turn_id, session.turn_state = f"turn-{fence.mint()}", "starting"
    session.run += 1


def give_back(transaction: Transaction, session: SessionRow, ticket: Entry) -> None:
    if session.turn_state == "stopping":
        fence.move(transaction, ticket, "retracted", why="stopped", turn_id=None)
    else:
        fence.move(transaction, ticket, "queued", note=RETURNED, turn_id=None)


def interrupt_turn(transaction: Transaction, session: SessionRow) -> None:
    """A running turn is `stopping` until its owner ends it. The caller saves the session."""
    if session.turn_state == "stopping":
        return
    begun = session.turn_state == "running"
    session.turn_state = "stopping"
    session.revision += 1
    _cancel_waiters(transaction, session)
    for ticket in waiting(transaction, session.id):
        if ticket.state == "queued":
            give_back(transaction, session, ticket)
    if not begun:
        end_turn(transaction, session)


def end_turn(transaction: Transaction, session: SessionRow, stored: Collection[str] = ()) -> None:
    """Leases lapse, except of the `stored` messages; what is left starts a successor. The caller saves the session."""
    _cancel_waiters(transaction, session)
    tickets = waiting(transaction, session.id)
    for ticket in tickets:
        if ticket.state == "in_flight" and ticket.name in stored:
            fence.move(transaction, ticket, "admitted")
        elif ticket.state == "in_flight":
            give_back(transaction, session, ticket)
    session.turn_id, session.turn_state = None, "idle"
    session.revision += 1
    if session.starts_turns and not all(ticket.closed for ticket in tickets):
        reserve_turn(session)


def _cancel_waiters(transaction: Transaction, session: SessionRow) -> None:
    for kind in (PROMPT, FORM):
        own = [entry for entry in entries.still_open(transaction, kind, session.id) if entry.turn_id == session.turn_id]
        fence.end(transaction, own, "stopped" if session.turn_state == "stopping" else "turn_ended")
