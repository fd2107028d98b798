"""The asks of agents on other machines. An ask lives as long as its connection, and the server keeps nothing of it."""

from collections.abc import AsyncIterator
from concurrent.futures import Future
from functools import partial

from fastapi import APIRouter
from sse_starlette import EventSourceResponse

from permission_forwarding.models import ForwardedResponse
from permission_system.asking.remote import RemoteAsk
from permission_system.ledger.refusals import Refusal
from permission_system.server.context import KEEP_ALIVE_SECONDS, Context, on_own_thread
from permission_system.session import new_session_id
from permission_system.system import PermissionSystem

router = APIRouter(tags=["remote agents"])

SESSION_PREFIX = "remote:"
MOST_WAITING = 2500  # for one token


@router.post("/asks", response_class=EventSourceResponse, status_code=200)
async def ask(context: Context, body: RemoteAsk) -> EventSourceResponse:
    """Comments while the ask waits, then one event with the response. Closing the connection withdraws the ask."""
    if context.hub.held_by(context.digest) >= MOST_WAITING:
        raise Refusal("session_busy", f"This token already has its limit of {MOST_WAITING:,} asks waiting")

    async def frames() -> AsyncIterator[bytes]:
        with context.hub.ending(context.digest) as withdrawn:
            response = await on_own_thread(partial(_answer, context.system, context.caller.name, body, withdrawn))
            yield f"data: {response.model_dump_json()}\n\n".encode()

    return EventSourceResponse(frames(), ping=KEEP_ALIVE_SECONDS, sep="\n")


def _answer(system: PermissionSystem, token: str, ask: RemoteAsk, withdrawn: Future[str]) -> ForwardedResponse:
    """Whatever the agent names is put under its token's name, so it can neither pass for another nor use its grants."""
    session = system.session(ask.project, ui="inbox", agent=token, id=SESSION_PREFIX + new_session_id(), environment={})
    request = ask.request.model_copy(update={"requester_session_id": f"{token}:{ask.request.requester_session_id}"})
    session.parts.granted.stand_in(
        f"{token}:{ask.session_id}", f"{token}:{request.target_session_id}", f"{token}:{ask.project}"
    )
    try:
        # The agent keeps its own audit log, though the folder may have the same name as ours.
        return session.parts.subagents.answer(request, withdrawn).model_copy(update={"audited_in": None})
    finally:
        session.close(keep_grants=True)
