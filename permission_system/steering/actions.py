"""How messages, Stops and turns change the ledger. Each is one transaction: nothing lands between check and change."""

from collections.abc import Collection
from dataclasses import replace

from permission_hookspecs.events import MessageAdmission
from permission_system.errors import GuardConflict, Refusal
from permission_system.events.masking import mask
from permission_system.ledger import entries, fence, sessions
from permission_system.ledger.database import Reader, Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.models import checked_name
from permission_system.ledger.sessions import SessionRow
from permission_system.ledger.states import FORM, PROMPT, STOP, TICKET, Kind
from permission_system.steering.models import MAX_QUEUE, Disposition, Message, StopRequest, StopResult, Ticket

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
    session.move_turn("starting", f"turn-{fence.new_id()}")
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
    session.move_turn("stopping", session.turn_id)
    session.revision += 1
    _end_prompts_and_forms(transaction, session)
    for ticket in waiting(transaction, session.id):
        if ticket.state == "queued":
            give_back(transaction, session, ticket)
    if not begun:
        end_turn(transaction, session)


def end_turn(transaction: Transaction, session: SessionRow, stored: Collection[str] = ()) -> None:
    """Leases lapse, except of the `stored` messages; what is left starts a successor. The caller saves the session."""
    _end_prompts_and_forms(transaction, session)
    tickets = waiting(transaction, session.id)
    for ticket in tickets:
        if ticket.state == "in_flight" and ticket.name in stored:
            fence.move(transaction, ticket, "admitted")
        elif ticket.state == "in_flight":
            give_back(transaction, session, ticket)
    session.move_turn("idle", None)
    session.revision += 1
    if session.starts_turns and not all(ticket.closed for ticket in tickets):
        reserve_turn(session)


def _end_prompts_and_forms(transaction: Transaction, session: SessionRow) -> None:
    for kind in (PROMPT, FORM):
        own = [entry for entry in entries.still_open(transaction, kind, session.id) if entry.turn_id == session.turn_id]
        fence.end(transaction, own, "stopped" if session.turn_state == "stopping" else "turn_ended")


def find_session(reader: Reader, session_id: str) -> SessionRow:
    if session := sessions.get(reader, session_id):
        return session
    raise Refusal("not_found", f"There is no session {session_id[:100]!r}")


def ticket_id(session_id: str, message_id: str | None) -> str:
    return fence.digest(TICKET.name, session_id, message_id)


def find_ticket(reader: Reader, session_id: str, message_id: str) -> Entry:
    if entry := entries.get(reader, TICKET, ticket_id(session_id, message_id)):
        return entry
    raise Refusal("not_found", f"Session {session_id[:100]!r} never recorded a message {message_id[:100]!r}")


def accept(transaction: Transaction, session_id: str, message: Message, by: str | None) -> Ticket:
    id = ticket_id(session_id, message.message_id)
    fingerprint = fence.digest(message.text, message.placement, *message.attachments)
    if entry := fence.recall(transaction, TICKET, id, fingerprint):
        if not entry.closed:
            fence.require_owner(transaction, entry.host_id)
        return ticket_of(entry)
    session = find_session(transaction, session_id)
    _check_target(transaction, session, message)
    entry = _entry(transaction, session, TICKET, id, "queued", fingerprint, by)
    disposition = _place(transaction, session, entry, message)
    admission = MessageAdmission(
        session_id=session_id, runtime_epoch=session.epoch, message_id=message.message_id, state="queued"
    )
    ticket = Ticket(
        **vars(admission),
        text=message.text,
        attachments=message.attachments,
        placement=message.placement,
        by=by,
        created=entry.created,
        disposition=disposition,
        started_turn_id=session.turn_id if disposition == "turn_started" else None,
    )
    masked = ticket.model_copy(update={"text": mask(ticket.text), "attachments": tuple(map(mask, ticket.attachments))})
    entry.name = ticket.message_id
    entry.identity = admission.model_dump_json(exclude={"turn_id"})
    entry.body = ticket.model_dump_json()
    entry.summary = masked.model_dump_json()
    fence.issue(transaction, entry)
    return ticket


def stop(transaction: Transaction, session_id: str, request: StopRequest, by: str | None) -> Entry:
    """Returns the receipt. Its note is the run of the turn that it interrupted."""
    id = fence.digest(STOP.name, session_id, request.operation_id)
    fingerprint = fence.digest(request.turn_id, request.message_id)
    if receipt := fence.recall(transaction, STOP, id, fingerprint):
        return receipt
    session = find_session(transaction, session_id)
    if not session.closed:
        fence.require_owner(transaction, session.host_id)
    run = session.run
    if request.message_id is None:
        result = _interrupt(transaction, session, request.turn_id, request.origin_epoch or session.epoch)
    else:
        result = _stop_ticket(transaction, session, find_ticket(transaction, session_id, request.message_id))
    receipt = _entry(transaction, session, STOP, id, result.outcome, fingerprint, by)
    receipt.result = result.model_dump_json()
    receipt.note = str(run) if result.turn_id else None
    fence.issue(transaction, receipt)
    return receipt


def is_torn_down(reader: Reader, receipt: Entry) -> bool:
    now = find_session(reader, receipt.session_id)
    return bool(now.closed) or (now.epoch, str(now.run), now.turn_state) != (receipt.epoch, receipt.note, "stopping")


def _entry(
    transaction: Transaction, session: SessionRow, kind: Kind, id: str, state: str, fingerprint: str, by: str | None
) -> Entry:
    entry = Entry(id, kind.name, id, session.host_id, session.id, session.epoch, state, "{}", transaction.now)
    return replace(entry, fingerprint=fingerprint, by=by and checked_name(by, "The sender's name"))


def _check_target(transaction: Transaction, session: SessionRow, message: Message) -> None:
    if message.origin_epoch not in (None, session.epoch):
        raise Refusal("not_found", "The program that this message was for never recorded it, and is gone")
    if message.guard and (session.closed or session.turn_state == "stopping" or message.guard != session.guard()):
        raise GuardConflict("guard_conflict", "The turn has ended or moved on since you saw it. Nothing was sent")
    if session.closed:
        raise Refusal("not_found", f"Session {session.id!r} is closed")
    fence.require_owner(transaction, session.host_id)


def _place(transaction: Transaction, session: SessionRow, entry: Entry, message: Message) -> Disposition:
    ahead = entries.still_open(transaction, TICKET, session.id)
    if len(ahead) >= MAX_QUEUE:
        raise Refusal("session_busy", f"{MAX_QUEUE} messages are already waiting for this session")
    if ahead:
        entry.created = max(entry.created, ahead[-1].created + 1e-6)  # in order even if the clock steps back
    if session.turn_state == "idle" and session.starts_turns:
        reserve_turn(session)
        sessions.save(transaction, session)
        return "turn_started"
    if session.turn_state in ("starting", "running") and message.placement == "current_turn":
        return "steering"
    if session.turn_state == "running":
        entry.note = held_note(session)
    return "followup"


def _interrupt(transaction: Transaction, session: SessionRow, turn_id: str | None, epoch: str) -> StopResult:
    if session.closed or (session.turn_id, session.epoch) != (turn_id, epoch):
        raise Refusal("operation_conflict", "That turn is not the active one. Nothing was stopped")
    interrupt_turn(transaction, session)
    sessions.save(transaction, session)
    return StopResult(outcome="interrupted", turn_id=turn_id)


def _stop_ticket(transaction: Transaction, session: SessionRow, ticket: Entry) -> StopResult:
    match ticket.state:
        case "admitted":
            return _interrupt(transaction, session, ticket.turn_id, ticket.epoch)
        case "in_flight":
            raise Refusal("outcome_unknown", "A turn is taking this message right now. Nothing was stopped; try again")
        case "abandoned":
            raise Refusal("operation_conflict", "This message was abandoned, and never ran")
        case "queued":
            fence.move(transaction, ticket, "retracted")
            if session.turn_state == "starting" and not waiting(transaction, session.id):
                end_turn(transaction, session)
                sessions.save(transaction, session)
    return StopResult(outcome="retracted", message_id=ticket.name)
