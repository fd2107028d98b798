"""The endpoints for remote agents: all that an agent's token can reach, besides `/api/me`."""

from typing import TypeVar

from fastapi import APIRouter, Request, Response
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from permission_system.concurrency import on_own_thread
from permission_system.errors import PermissionSystemError
from permission_system.gate.remote_models import Opening, RemoteAsk, SessionBatch, SessionNews, SessionState
from permission_system.server.auth import problem
from permission_system.server.contexts import InjectedScope, ScopedContext
from permission_system.server.long_replies import LongReply
from permission_system.server.remote_asks import RemoteAsks
from permission_system.server.remote_sessions import RemoteSessions

router = APIRouter(tags=["remote agents"])

Body = TypeVar("Body", RemoteAsk, Opening, SessionBatch)


def _own(context: ScopedContext, body: Body) -> Body:
    return body.model_copy(update={"session_id": context.own_id(body.session_id)})


@router.post("/asks", response_class=LongReply, status_code=200)
async def ask(context: InjectedScope, request: Request, body: RemoteAsk) -> Response:
    """Comments while the ask waits, then one event with the response. Closing the connection withdraws the ask."""
    asks: RemoteAsks = request.app.state.remote_asks
    requester = context.own_id(body.request.requester_session_id)
    asked = body.request.model_copy(update={"requester_session_id": requester})
    return asks.reply(context.caller.name, context.digest, _own(context, body).model_copy(update={"request": asked}))


@router.post("/agent/sync")
async def sync_session(context: InjectedScope, request: Request, body: SessionBatch) -> SessionState:
    """Open or change a session of the caller's own. A batch that is sent again is not applied again."""
    sessions: RemoteSessions = request.app.state.remote_sessions
    return await on_own_thread(sessions.apply, context.caller.name, _own(context, body))


@router.post("/agent/wait", response_model=SessionNews)
async def wait_for_news(context: InjectedScope, request: Request, body: Opening) -> Response:
    """Keep a session of the caller's own open, and wait up to 10 seconds for a message, a Stop or a submission."""
    sessions: RemoteSessions = request.app.state.remote_sessions
    opening, streams, digest, token = _own(context, body), context.streams, context.digest, context.caller.name

    async def reply(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with streams.cancel_token(digest) as ended:
                response = JSONResponse(SessionNews(changed=await sessions.wait(token, opening, ended)).to_wire())
        except PermissionSystemError as error:
            response = problem(error)
        await response(scope, receive, send)

    return LongReply(reply)
