"""Running agents: their sessions, messages, Stop and terminals. A session's id is free text, so it is in the query."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query

from permission_hookspecs.terminals import SendResult
from permission_system.concurrency import on_own_thread
from permission_system.errors import Refusal
from permission_system.ledger.models import Page, SessionInfo
from permission_system.server.context import InjectedContext, Limit, OfSession, SessionId
from permission_system.server.remote_asks import SESSION_PREFIX
from permission_system.server.wire import TerminalSend
from permission_system.steering.models import Message, Snapshot, StopRequest, StopResult, Ticket

router = APIRouter(tags=["steering"])


@router.get("/sessions")
def open_sessions(context: InjectedContext) -> list[SessionInfo]:
    """Those that can be steered, oldest first."""
    return [each for each in context.system.steering.sessions() if not each.session_id.startswith(SESSION_PREFIX)]


@router.get("/sessions/snapshot")
def snapshot(
    context: InjectedContext, session_id: SessionId, message_id: Annotated[str | None, Query(alias="messageId")] = None
) -> Snapshot:
    """With the unsettled tickets, and that of `messageId` in any state."""
    return context.system.steering.snapshot(session_id, message_id)


@router.get("/sessions/ticket")
def ticket(
    context: InjectedContext, session_id: SessionId, message_id: Annotated[str, Query(alias="messageId")]
) -> Ticket:
    """One message's fate. `not_found` means that it was never recorded."""
    return context.system.steering.ticket(session_id, message_id)


@router.get("/sessions/tickets")
def settled_tickets(
    context: InjectedContext, session_id: OfSession = None, limit: Limit = 100, after: str | None = None
) -> Page[Ticket]:
    """Latest first."""
    return context.system.steering.history(session_id=session_id, limit=limit, after=after)


@router.post("/sessions/steer")
def steer(context: InjectedContext, session_id: SessionId, message: Message) -> Ticket:
    """The same `messageId` again gets the same ticket."""
    if session_id.startswith(SESSION_PREFIX):
        raise Refusal("unsupported", "An agent that asks over HTTP cannot be steered. Deny its call with a reason")
    return context.system.steering.steer(session_id, **dict(message), by=context.caller.name)


@router.post("/sessions/stop")
async def stop(
    context: InjectedContext,
    session_id: SessionId,
    request: StopRequest,
    wait: Annotated[float, Query(ge=0, le=30)] = 0,
) -> StopResult:
    """Interrupt one turn or retract one message. `wait` is how many seconds to await the turn's end."""
    stop = partial(context.system.steering.stop, wait=wait, by=context.caller.name)
    return await on_own_thread(partial(stop, session_id, **dict(request)))


@router.post("/terminals/send")
async def send_to_terminal(context: InjectedContext, body: TerminalSend) -> SendResult:
    """Type into a terminal on the server's machine, if an agent there is taking messages."""
    return await on_own_thread(partial(context.system.terminals.send, body.provider, body.target, body.text))
