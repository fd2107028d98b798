"""The endpoints of the HTTP API. Each hands its request to the library, which does all the checking."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Header, Query, Request
from sse_starlette import EventSourceResponse

from permission_hookspecs.tenants import local_id
from permission_hookspecs.terminals import SendResult
from permission_system.concurrency import on_own_thread
from permission_system.errors import LedgerError, Refusal
from permission_system.events import audit_search
from permission_system.events.audit import AuditEntry
from permission_system.events.audit_search import AuditQuery, DecisionPage, Overview
from permission_system.inbox.away import AwayMode
from permission_system.inbox.form_models import Form, Submission
from permission_system.inbox.grant_model import Grant
from permission_system.inbox.models import Outcome, Prompt
from permission_system.ledger import journal
from permission_system.ledger.models import MAX_PAGE, Page, SessionInfo
from permission_system.ledger.stream import StreamReader, chosen
from permission_system.policy import PolicyError
from permission_system.policy.prompt_causes import PromptCauses, prompt_causes
from permission_system.server.activity import Activity, ListedGrant, activity, listed_grants
from permission_system.server.contexts import InjectedContext, InjectedScope
from permission_system.server.event_streams import KEEP_ALIVE_SECONDS
from permission_system.server.remote_asks import SESSION_PREFIX
from permission_system.server.tokens import Tokens
from permission_system.server.wire import (
    Answering,
    AwaySwitch,
    DecisionSearch,
    Dismissing,
    SignIn,
    SigningIn,
    Submitting,
    TerminalSend,
)
from permission_system.steering.models import Message, Snapshot, StopRequest, StopResult, Ticket

T = TypeVar("T")

_STALLED_SECONDS = 30  # how long a stream waits for a client that does not read

_prompts = APIRouter(tags=["prompts"])
_steering = APIRouter(tags=["steering"])
_forms = APIRouter(tags=["forms"])
_events = APIRouter(tags=["events"])
_sign_ins = APIRouter(tags=["browsers"])
ROUTERS = (_sign_ins, _prompts, _steering, _forms, _events)


SessionId = Annotated[str, Query(alias="sessionId")]
MessageId = Annotated[str, Query(alias="messageId")]
OfSession = Annotated[str | None, Query(alias="sessionId")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]


def _found(item: T | None, what: str) -> T:
    if item is None:
        raise Refusal("not_found", f"There is no such {what}")
    return item


@_sign_ins.post("/sign-in")
def sign_in(context: InjectedScope, request: Request, body: SigningIn) -> SignIn:
    """Exchange the request's token for a secret that a browser can keep, and end by itself."""
    if request.state.credential.is_sign_in:
        raise Refusal("invalid_request", "Signing in takes a token, not another sign-in")
    return SignIn(secret=Tokens(context.ledger).sign_in(request.state.credential.digest, body.previous))


@_sign_ins.delete("/sign-in", status_code=204)
def sign_out(context: InjectedScope, request: Request) -> None:
    """End the sign-in that the request carries, and its streams. The token stays valid."""
    if not request.state.credential.is_sign_in:
        raise Refusal("invalid_request", "This is a token, not a sign-in. Use `permission-system tokens revoke`")
    Tokens(context.ledger).sign_out(request.state.credential.digest)


# Prompts, and what comes of answering them: decisions and grants.


@_prompts.post("/prompts/answer")
async def answer_prompt(context: InjectedScope, body: Answering) -> Outcome:
    """Answer exactly this prompt. The same answer given again gets the same result."""
    answer = partial(context.view.inbox.answer, by=context.caller.name, operation_id=body.operation_id)
    return await on_own_thread(partial(answer, body.identity, body.answer))


@_prompts.get("/prompts")
def pending_prompts(
    context: InjectedScope, session_id: OfSession = None, limit: Limit = 100, after: str | None = None
) -> Page[Prompt]:
    """Oldest first, with their exact questions."""
    return context.view.inbox.pending(session_id=session_id, limit=limit, after=after)


@_prompts.get("/prompts/history")
def settled_prompts(
    context: InjectedScope, session_id: OfSession = None, limit: Limit = 100, after: str | None = None
) -> Page[Prompt]:
    """Latest first, masked."""
    return context.view.inbox.history(session_id=session_id, limit=limit, after=after)


@_prompts.get("/prompts/{ref}")
def get_prompt(context: InjectedScope, ref: str) -> Prompt:
    """Open or settled."""
    return _found(context.view.inbox.get(ref), "prompt")


@_prompts.get("/decisions")
def recent_decisions(context: InjectedScope, limit: Limit = 100) -> list[AuditEntry]:
    """The end of the audit log on the server's machine, latest first, masked."""
    return list(audit_search.search(AuditQuery().within(context.view.tenants), limit).items)


@_prompts.get("/decisions/search")
def search_decisions(context: InjectedScope, query: Annotated[DecisionSearch, Query()]) -> DecisionPage:
    """The audit log on the server's machine, latest first, masked."""
    return audit_search.search(query.within(context.view.tenants), query.limit, query.after)


@_prompts.get("/decisions/overview")
def count_decisions(context: InjectedScope, query: Annotated[AuditQuery, Query()]) -> Overview:
    """How many decisions there are, and when people were asked."""
    return audit_search.overview(query.within(context.view.tenants))


@_prompts.get("/decisions/causes")
def causes_of_prompts(context: InjectedContext, query: Annotated[AuditQuery, Query()]) -> PromptCauses:
    """What asks most under the server's policy, and the rules that would quiet it."""
    try:
        return prompt_causes(query, context.system.policy)
    except PolicyError as error:
        raise Refusal("unsupported", f"Past calls cannot be judged: {error}") from None


@_prompts.get("/away")
def away(context: InjectedContext) -> AwayMode:
    """Whether away mode is on for the server's machine."""
    return context.system.inbox.away()


@_prompts.post("/away")
def set_away(context: InjectedContext, body: AwaySwitch) -> AwayMode:
    return context.system.inbox.set_away(body.on, by=context.caller.name)


@_prompts.get("/grants")
def list_grants(context: InjectedScope) -> list[ListedGrant]:
    """Oldest first."""
    return listed_grants(context.ledger, context.view)


@_prompts.delete("/grants/{id}")
def revoke_grant(context: InjectedScope, id: str) -> Grant:
    return context.view.grants.revoke(id)


# The forms that plugins publish.


@_forms.get("/forms")
def live_forms(
    context: InjectedScope, session_id: OfSession = None, limit: Limit = 100, after: str | None = None
) -> Page[Form]:
    """Oldest first."""
    return context.view.forms.pending(session_id=session_id, limit=limit, after=after)


@_forms.get("/forms/{instance}")
def get_form(context: InjectedScope, instance: str) -> Form:
    """Live or closed, by its `formInstanceId`."""
    return _found(context.view.forms.get(instance), "form")


@_forms.post("/forms/submit")
async def submit_form(context: InjectedScope, body: Submitting) -> Submission:
    """Submit to exactly this instance, and wait up to 30 seconds for its plugin."""
    submit = partial(context.view.forms.submit, by=context.caller.name, operation_id=body.operation_id)
    submitting = asyncio.ensure_future(on_own_thread(partial(submit, body.identity, body.values)))
    with context.streams.cancel_token(None) as stopping:  # a slow plugin must not hold up the server's shutdown
        awaited: list[asyncio.Future[Any]] = [submitting, asyncio.wrap_future(stopping.future)]
        await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
    if submitting.cancel():
        raise LedgerError("unavailable", "The server is shutting down. For the result, repeat the same operationId")
    return submitting.result()


@_forms.post("/forms/dismiss", status_code=204)
def dismiss_form(context: InjectedScope, body: Dismissing) -> None:
    context.view.forms.dismiss(body.identity, by=context.caller.name)


# Running agents: their sessions, messages, Stop and terminals. A session's id is free text, so it is in the query.


@_steering.get("/sessions")
def open_sessions(context: InjectedScope) -> list[SessionInfo]:
    """Those that can be steered, oldest first."""
    found = context.view.steering.sessions()
    return [each for each in found if not local_id(each.session_id).startswith(SESSION_PREFIX)]


@_steering.get("/sessions/activity")
def session_activity(context: InjectedScope) -> Activity:
    """What each session waits for, its latest call, and the messages that wait for it."""
    return activity(context.ledger, context.view)


@_steering.get("/sessions/snapshot")
def snapshot(
    context: InjectedScope, session_id: SessionId, message_id: Annotated[str | None, Query(alias="messageId")] = None
) -> Snapshot:
    """With the unsettled tickets, and that of `messageId` in any state."""
    return context.view.steering.snapshot(session_id, message_id)


@_steering.get("/sessions/ticket")
def ticket(context: InjectedScope, session_id: SessionId, message_id: MessageId) -> Ticket:
    """One message's fate. `not_found` means that it was never recorded."""
    return context.view.steering.ticket(session_id, message_id)


@_steering.get("/sessions/tickets")
def settled_tickets(
    context: InjectedScope, session_id: OfSession = None, limit: Limit = 100, after: str | None = None
) -> Page[Ticket]:
    """Latest first."""
    return context.view.steering.history(session_id=session_id, limit=limit, after=after)


@_steering.post("/sessions/steer")
def steer(context: InjectedScope, session_id: SessionId, message: Message) -> Ticket:
    """The same `messageId` again gets the same ticket."""
    if local_id(session_id).startswith(SESSION_PREFIX):
        raise Refusal("unsupported", "This agent's session is not listed, so it cannot be steered. Deny its call")
    return context.view.steering.steer(session_id, **dict(message), by=context.caller.name)


@_steering.post("/sessions/stop")
async def stop(
    context: InjectedScope,
    session_id: SessionId,
    request: StopRequest,
    wait: Annotated[float, Query(ge=0, le=30)] = 0,
) -> StopResult:
    """Interrupt one turn or retract one message. `wait` is how many seconds to await the turn's end."""
    stop = partial(context.view.steering.stop, wait=wait, by=context.caller.name)
    return await on_own_thread(partial(stop, session_id, **dict(request)))


@_steering.post("/terminals/send")
async def send_to_terminal(context: InjectedContext, body: TerminalSend) -> SendResult:
    """Type into a terminal on the server's machine, if an agent there is taking messages."""
    return await on_own_thread(partial(context.system.terminals.send, body.provider, body.target, body.text))


# The journal, and the stream across processes, as server-sent events.


@_events.get("/events", response_class=EventSourceResponse, status_code=200)
async def events(context: InjectedScope, last_event_id: Annotated[int | None, Header()] = None) -> EventSourceResponse:
    """`ready`, then each event after `Last-Event-ID` or from now on. `gap` says that some were missed."""
    cursor = await asyncio.to_thread(journal.head, context.ledger) if last_event_id is None else last_event_id

    async def frames() -> AsyncIterator[bytes]:
        with context.streams.cancel_token(context.digest) as ended, suppress(LedgerError):  # the client reconnects
            yield _signal("ready", cursor)
            async for page in context.streams.pages(cursor, ended, context.view.tenants):
                events = (_frame(event.channel, event.cursor, event.model_dump_json()) for event in page.events)
                yield _signal("gap", page.cursor) if page.gap else b"".join(events)

    return EventSourceResponse(frames(), ping=KEEP_ALIVE_SECONDS, sep="\n", send_timeout=_STALLED_SECONDS)


@_events.get("/stream", response_class=EventSourceResponse, status_code=200)
async def stream(
    context: InjectedScope,
    channel: Annotated[list[str] | None, Query()] = None,
    after: str | None = None,
    last_event_id: Annotated[str | None, Header()] = None,
) -> EventSourceResponse:
    """The events of every process, decisions included, after `Last-Event-ID`, else `after`, else from now on."""
    start = last_event_id or after
    reader = await asyncio.to_thread(StreamReader, context.ledger, start, chosen(channel), context.view.tenants)

    async def frames() -> AsyncIterator[bytes]:
        with context.streams.cancel_token(context.digest) as ended, suppress(LedgerError):  # the client reconnects
            yield _signal("ready", reader.cursor)
            async for page in context.streams.stream_pages(reader, context.digest, ended):
                events = (_frame(event.channel, event.cursor, event.to_json()) for event in page.events)
                yield _signal("gap", page.cursor) if page.gap else b"".join(events)

    return EventSourceResponse(frames(), ping=KEEP_ALIVE_SECONDS, sep="\n", send_timeout=_STALLED_SECONDS)


def _signal(name: str, cursor: int | str) -> bytes:
    return _frame(name, cursor, f'{{"cursor":{json.dumps(cursor)}}}')


def _frame(name: str, cursor: int | str, data: str) -> bytes:
    return f"id: {cursor}\nevent: {name}\ndata: {data}\n\n".encode()
