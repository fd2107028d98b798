"""The asks of agents on other machines. An ask lives as long as its connection, and the server keeps nothing of it."""

import asyncio
from concurrent.futures import FIRST_COMPLETED, Future
from functools import lru_cache, partial
from typing import Any

from fastapi import APIRouter, Response
from starlette.types import Receive, Scope, Send

from permission_forwarding.models import ForwardedResponse
from permission_system.asking.remote import RemoteAsk
from permission_system.ledger.refusals import Refusal
from permission_system.policy import Policy
from permission_system.server.context import KEEP_ALIVE_SECONDS, Context, on_own_thread
from permission_system.session import new_session_id
from permission_system.system import PermissionSystem

router = APIRouter(tags=["remote agents"])

SESSION_PREFIX = "remote:"
MOST_WAITING = 2500  # for one token

_HEADERS = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]


class _Waiting(Response):
    """Server-sent events with one task and no more: a thousand of these are open at once."""

    media_type = "text/event-stream"

    def __init__(self, context: Context, ask: RemoteAsk) -> None:
        self._context, self._ask = context, ask
        self.background = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        system, hub, caller, digest = self._context
        if hub.held_by(digest) >= MOST_WAITING:
            raise Refusal("session_busy", f"This token already has its limit of {MOST_WAITING:,} asks waiting")
        with hub.ending(digest) as withdrawn:
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            hung_up = asyncio.ensure_future(receive())  # the body has been read, so only a disconnect is left
            answered = on_own_thread(partial(_answer, system, caller.name, self._ask, withdrawn))
            awaited: list[asyncio.Future[Any]] = [hung_up, answered]
            while not (await asyncio.wait(awaited, timeout=KEEP_ALIVE_SECONDS, return_when=FIRST_COMPLETED))[0]:
                await send({"type": "http.response.body", "body": b": ping\n\n", "more_body": True})
            if hung_up.cancel():
                event = f"data: {answered.result().model_dump_json()}\n\n"
                await send({"type": "http.response.body", "body": event.encode()})


@router.post("/asks", response_class=_Waiting, status_code=200)
async def ask(context: Context, body: RemoteAsk) -> Response:
    """Comments while the ask waits, then one event with the response. Closing the connection withdraws the ask."""
    return _Waiting(context, body)


def _answer(system: PermissionSystem, token: str, ask: RemoteAsk, withdrawn: Future[str]) -> ForwardedResponse:
    """Whatever the agent names is put under its token's name, so it can neither pass for another nor use its grants."""
    session = system.session(ask.project, ui="inbox", agent=token, id=SESSION_PREFIX + new_session_id(), environment={})
    session.parts.judge.policy = _as_seen_from(system.policy, ask.home)
    request = ask.request.model_copy(update={"requester_session_id": f"{token}:{ask.request.requester_session_id}"})
    session.parts.granted.stand_in(
        f"{token}:{ask.session_id}", f"{token}:{request.target_session_id}", f"{token}:{ask.project}"
    )
    try:
        # The agent keeps its own audit log, though the folder may have the same name as ours.
        return session.parts.subagents.answer(request, withdrawn).model_copy(update={"audited_in": None})
    finally:
        session.close(keep_grants=True)


@lru_cache(64)
def _as_seen_from(policy: Policy, home: str) -> Policy:
    """`~` is the agent's home. Its project's file is on its machine: one here at the same path is not it."""
    snapshot = policy.snapshot()
    return Policy.from_snapshot(snapshot | {"layered": False, "environment": snapshot["environment"] | {"home": home}})
