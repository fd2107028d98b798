"""The asks of agents on other machines. An ask lives as long as its connection."""

import asyncio
from concurrent.futures import FIRST_COMPLETED
from functools import partial
from typing import Any

from fastapi import APIRouter, Response
from starlette.types import Receive, Scope, Send

from permission_system.errors import Refusal
from permission_system.gate.ask_server import RemoteAsk, denial_of
from permission_system.server.context import KEEP_ALIVE_SECONDS, InjectedContext
from permission_system.server.long_replies import LongReply

router = APIRouter(tags=["remote agents"])

MOST_WAITING = 2500  # for one token

_HEADERS = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]


@router.post("/asks", response_class=LongReply, status_code=200)
async def ask(context: InjectedContext, body: RemoteAsk) -> Response:
    """Comments while the ask waits, then one event with the response. Closing the connection withdraws the ask."""
    if context.hub.held_by(context.digest) >= MOST_WAITING:
        raise Refusal("session_busy", f"This token already has its limit of {MOST_WAITING:,} asks waiting")
    return LongReply(partial(_wait, context, body))


async def _wait(context: InjectedContext, ask: RemoteAsk, scope: Scope, receive: Receive, send: Send) -> None:
    """Server-sent events with one task and no more: a thousand of these are open at once."""
    _, hub, caller, digest = context
    with hub.ending(digest) as withdrawn:
        await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        hung_up = asyncio.ensure_future(receive())  # the body has been read, so only a disconnect is left
        answered = asyncio.ensure_future(scope["app"].state.remote_asks.answer(caller.name, ask, withdrawn))
        awaited: list[asyncio.Future[Any]] = [hung_up, answered, asyncio.wrap_future(withdrawn)]
        while not (await asyncio.wait(awaited, timeout=KEEP_ALIVE_SECONDS, return_when=FIRST_COMPLETED))[0]:
            await send({"type": "http.response.body", "body": b": ping\n\n", "more_body": True})
        if hung_up.cancel():
            # At shutdown every ask ends at once, and none waits for its prompt to be closed.
            ended = withdrawn.done() and denial_of(ask.request, "cancelled", withdrawn.result())
            event = f"data: {(ended or answered.result()).model_dump_json()}\n\n"
            await send({"type": "http.response.body", "body": event.encode()})
