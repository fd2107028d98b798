"""The sessions of remote agents. A server keeps nothing of them: it applies a batch, or waits for news, in the ledger.

`gate.remote_models` has the theory.
"""

import asyncio
import json
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from permission_hookspecs.events import FormClosed, MessageAdmission
from permission_hookspecs.lifecycle import SessionStarted, TurnStarted
from permission_hookspecs.tenants import full_id, local_id, tenant_of
from permission_system.concurrency import CancelToken, on_own_thread, set_result_once
from permission_system.errors import Code, LedgerError, Refusal
from permission_system.events.masking import masked_end
from permission_system.gate import remote_models as wire
from permission_system.gate.ask_server import WAIT_SECONDS
from permission_system.inbox import forms
from permission_system.inbox.form_models import FormSchema, read_schema
from permission_system.ledger import entries, fence, journal, remote_owners, sessions, sql, upkeep
from permission_system.ledger.backend import OBSERVERS
from permission_system.ledger.database import Ledger, Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.models import checked_name, refusing
from permission_system.ledger.sessions import SessionRow
from permission_system.ledger.states import FORM, REMOTE, SUBMISSION, Kind
from permission_system.steering import client, turns
from permission_system.steering.models import Message, StopRequest, StopResult, Ticket

MOST_SESSIONS = 2500  # open, for one token

_INSTANCE_ID = re.compile("[0-9a-f]{12}")  # longer ids can be foreseen, and so taken from other sessions' entries
_LOOK_EVERY = 0.25  # seconds; a submission to a form is not in the journal, and so notifies nobody

_SET_ABOUT = sql.update("sessions", "about")


def listed_id(token: str, session_id: str) -> str:
    """The id with the token's name, in its tenant. That name has no colon, so no token can name another's session."""
    id = f"{token}:{local_id(session_id)}"
    if tenant_of(id):
        raise Refusal("invalid_request", "With this token's name, the session's id would read as a tenant's")
    return full_id(tenant_of(session_id), id)


class RemoteSessions:
    """A server's side of remote sessions."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._lock = threading.Lock()
        self._waits: dict[CancelToken, str] = {}  # each with its owner's id
        self._is_watching = False
        with ledger.write() as transaction:
            remote_owners.renew_all(transaction)

    def apply(self, token: str, batch: wire.SessionBatch) -> wire.SessionState:
        with self._ledger.write() as transaction:
            session = _opened(transaction, token, batch)
            about = json.loads(session.about)
            refused: dict[int, tuple[Code, str]] = {}
            results: dict[int, Ticket | StopResult] = {}
            is_new = batch.number > about["batch"]
            for place, change in enumerate(batch.changes):
                try:
                    if isinstance(change, wire.SteerSession):  # also in a repeat, to learn its result
                        results[place] = _steer(transaction, session.id, change.request, token)
                        session = sessions.get(transaction, session.id) or session
                    elif is_new:
                        _change(transaction, session, change)
                except Refusal as refusal:
                    refused[place] = refusal.code, refusal.message
            if is_new:
                about |= {"batch": batch.number, "ended": bool(session.closed)}
                transaction.run(_SET_ABOUT, id=session.id, about=json.dumps(about))
            # Nobody may be listening for the reply to a repeat, so that leaves the news unread.
            state = _state(transaction, session, batch.forms, _take_news(transaction, session) if is_new else [])
        if transaction.erases_secret:
            self._ledger.scrub()
        return state.model_copy(update={"refused": refused, "results": results})

    async def wait(self, token: str, opening: wire.Opening, ended: CancelToken) -> bool:
        """Renew the lease, and wait a while for somebody to act on the session. True if the agent should look."""
        owner = remote_owners.owner_id(token, opening.session_id, opening.opening)
        if not await on_own_thread(self._renew, owner):
            return True
        with self._watching(ended, owner):
            await asyncio.wait([asyncio.wrap_future(ended.future)], timeout=WAIT_SECONDS)
        return ended.cancelled

    def _renew(self, owner: str) -> bool:
        with self._ledger.write() as transaction:
            return remote_owners.renew(transaction, owner) and not entries.unread(transaction, owner)

    @contextmanager
    def _watching(self, ended: CancelToken, owner: str) -> Iterator[None]:
        with self._lock:
            self._waits[ended] = owner
            if not self._is_watching:
                threading.Thread(target=self._watch, name="permission-system remote sessions", daemon=True).start()
                self._is_watching = True
        try:
            yield
        finally:
            with self._lock:
                del self._waits[ended]

    def _watch(self) -> None:
        """One read for all who wait. It starts with the first of them."""
        while True:
            with suppress(LedgerError), closing(self._ledger.listen(OBSERVERS)) as listener:
                while True:
                    news = remote_owners.with_news(self._ledger) if self._waits else set()
                    with self._lock:
                        woken = [ended for ended, owner in self._waits.items() if owner in news]
                    for ended in woken:
                        set_result_once(ended.future, "Somebody acted on the session.")
                    listener.restore()
                    listener.wait(_LOOK_EVERY)
            threading.Event().wait(_LOOK_EVERY)


def _opened(transaction: Transaction, token: str, batch: wire.SessionBatch) -> SessionRow:
    """The session's row, with its lease renewed. One that was taken for dead comes back, unless another took it."""
    id = checked_name(listed_id(token, batch.session_id), "A session id, with the token's name,")
    owner = remote_owners.owner_id(token, batch.session_id, batch.opening)
    session = sessions.get(transaction, id)
    if session and session.epoch == owner:
        if json.loads(session.about).get("ended") or remote_owners.renew(transaction, owner):
            return session
        session.closed = 0
    else:
        if session and (batch.number > 1 or not (session.closed or session.host_id.startswith(REMOTE))):
            raise Refusal("stale_binding", f"Session {id} was opened again elsewhere")
        if session:
            sessions.close(transaction, session, "replaced")
        about = batch.about.model_dump(exclude={"starts_turns"}) | {"agent": batch.about.agent or token, "batch": 0}
        generation, starts_turns = session.generation + 1 if session else 1, int(batch.about.starts_turns)
        session = SessionRow(id, owner, generation, owner, json.dumps(about), starts_turns, transaction.now)
    if len(remote_owners.of_token(transaction, token)) >= MOST_SESSIONS:
        raise Refusal("session_busy", f"This token already has its limit of {MOST_SESSIONS:,} sessions open")
    remote_owners.register(transaction, owner)
    sessions.save(transaction, session)
    info = session.info()
    started = SessionStarted(session_id=id, agent_name=info.agent, cwd=info.cwd, project=info.project)
    journal.publish(transaction, started)
    if session.turn_id and session.turn_state != "starting":
        journal.publish(transaction, TurnStarted(session_id=id, turn_id=session.turn_id))
    return session


def _change(transaction: Transaction, session: SessionRow, change: wire.SessionChange) -> None:
    if session.closed:
        raise Refusal("stale_binding", f"Session {session.id} is closed")
    match change:
        case wire.BeginTurn():
            turn_id = checked_name(change.turn_id, "A turn id")
            turns.begin_turn(transaction, session, turn_id if change.named else None, unreserved_id=turn_id)
        case wire.ChangeTurn():
            _change_turn(transaction, session, change)
        case wire.PublishForm():
            _publish(transaction, session, change)
        case wire.WithdrawForm():
            fence.end(transaction, [_own(transaction, session, FORM, change.form_instance_id)], change.why)
        case wire.ReplyToSubmission():
            if submission := _own(transaction, session, SUBMISSION, change.submission_id):
                forms.record_reply(transaction, submission.id, change.state, change.reply)
        case wire.CloseSession():
            sessions.close(transaction, session, "closed")
            upkeep.close_dead_owners(transaction, {session.host_id})


def _steer(
    transaction: Transaction, session_id: str, request: Message | StopRequest, token: str
) -> Ticket | StopResult:
    """It is recorded under the token's name, so that an agent cannot pass for a person."""
    if isinstance(request, StopRequest):
        return StopResult.model_validate_json(client.record_stop(transaction, session_id, request, token).result or "")
    checked_name(request.message_id, "A message id")
    return client.record_message(transaction, session_id, request, token)


def _change_turn(transaction: Transaction, session: SessionRow, change: wire.ChangeTurn) -> None:
    if session.turn_state not in ("running", "stopping"):
        raise Refusal("stale_turn", "The turn is over")
    names = set(change.message_ids)
    match change.kind:
        case "lease":
            turns.lease_tickets(transaction, session)
        case "admit" | "context_changed":
            turns.admit_tickets(transaction, session, names)
        case "give_back":
            turns.give_back_tickets(transaction, session, {each.name for each in _leased(transaction, session)} - names)
        case "stop":
            turns.interrupt_turn(transaction, session)
            sessions.save(transaction, session)
        case "end_turn":
            turns.end_turn(transaction, session, last_message=masked_end(change.last_message or "") or None)
            sessions.save(transaction, session)


def _publish(transaction: Transaction, session: SessionRow, change: wire.PublishForm) -> None:
    given, about = change.form, session.info()
    with refusing("invalid_request", "Not a valid form"):
        read_schema(FormSchema(title=given.title, message=given.message, fields=given.fields))
    identity = given.identity.model_copy(update={"session_id": session.id, "generation": session.generation})
    checked_name(identity.plugin_id, "A plugin id")
    checked_name(identity.surface_id, "A surface id")
    if not _INSTANCE_ID.fullmatch(identity.form_instance_id) or entries.exists(transaction, identity.form_instance_id):
        raise Refusal("invalid_request", "A form needs a new instance id of 12 hexadecimal digits")
    surface = forms.surface_name(identity.plugin_id, identity.surface_id)
    if sum(each.name != surface for each in entries.still_open(transaction, FORM, session.id)) >= wire.MAX_FORMS:
        raise Refusal("session_busy", f"The session already has its limit of {wire.MAX_FORMS} forms open")
    expires = None if given.expires is None else transaction.now + given.expires - given.created
    placed = {"identity": identity, "agent": about.agent, "project": about.project, "state": "open"}
    form = given.model_copy(update=placed | {"created": transaction.now, "expires": expires, "tenant": about.tenant})
    forms.issue_form(transaction, session, form, change.turn_id and checked_name(change.turn_id, "A turn id"))


def _own(transaction: Transaction, session: SessionRow, kind: Kind, id: str) -> Entry | None:
    entry = entries.get(transaction, kind, id)
    return entry if entry and entry.host_id == session.host_id else None


def _leased(transaction: Transaction, session: SessionRow) -> list[Entry]:
    return [each for each in turns.waiting(transaction, session.id) if each.state == "in_flight"]


def _take_news(transaction: Transaction, session: SessionRow) -> list[Entry]:
    news = entries.unread(transaction, session.host_id)
    if news:
        transaction.run(entries.MARK_ALL_READ, owner=session.host_id)
    return news


def _state(
    transaction: Transaction, session: SessionRow, form_ids: tuple[str, ...], news: list[Entry]
) -> wire.SessionState:
    held = {id: _own(transaction, session, FORM, id) for id in form_ids}
    endings = (fence.closing_event(each) for each in held.values() if each)
    tickets = turns.waiting(transaction, session.id)
    return wire.SessionState(
        session=session.info(),
        waiting=len(tickets),
        leased=tuple(turns.ticket_of(each) for each in tickets if each.state == "in_flight"),
        settled=tuple(each for each in map(fence.closing_event, news) if isinstance(each, MessageAdmission)),
        submissions=tuple(
            wire.OpenSubmission(id=each.id, form_instance_id=each.name, values=json.loads(each.content))
            for each in entries.still_open(transaction, SUBMISSION, session.id)
        ),
        closed_forms=tuple(each for each in endings if isinstance(each, FormClosed)),
        unknown_forms=tuple(id for id, entry in held.items() if entry is None),
    )
