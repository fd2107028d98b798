"""Settles remote agents' asks, each in a session of its own, so that any server on the ledger can take the next."""

import asyncio
from concurrent.futures import Future
from functools import lru_cache

from permission_forwarding.models import ForwardedResponse
from permission_system.concurrency import Job, Steps, on_own_thread
from permission_system.gate.ask_server import RemoteAsk
from permission_system.policy import Policy
from permission_system.session import new_session_id
from permission_system.system import PermissionSystem

SESSION_PREFIX = "remote:"

# In a burst, hundreds of busy threads would starve the event loop. So only a few asks at a time work towards their
# prompts, and one that takes long, such as for an authorizer, gives up its place.
_PLACES = 4
_PLACE_SECONDS = 0.25


class RemoteAsks:
    def __init__(self, system: PermissionSystem) -> None:
        self._system = system
        self._places = asyncio.Semaphore(_PLACES)

    async def answer(self, token: str, ask: RemoteAsk, withdrawn: Future[str]) -> ForwardedResponse:
        job = Job(self._settle(token, ask, withdrawn))
        async with self._places:
            await asyncio.wait([on_own_thread(job.advance)], timeout=_PLACE_SECONDS)
        return await asyncio.wrap_future(job.result)

    def _settle(self, token: str, ask: RemoteAsk, withdrawn: Future[str]) -> Steps[ForwardedResponse]:
        """What the agent names is put under its token's name: it can neither pass for another nor use its grants."""
        request = ask.request.model_copy(update={"requester_session_id": f"{token}:{ask.request.requester_session_id}"})
        id = SESSION_PREFIX + new_session_id()
        session = self._system.session(ask.project, ui="inbox", agent=token, id=id, environment={})
        try:
            session.parts.judge.policy = _as_seen_from(self._system.policy, ask.home)
            session.parts.granted.stand_in(
                f"{token}:{ask.session_id}", f"{token}:{request.target_session_id}", f"{token}:{ask.project}"
            )
            response = yield from session.parts.subagents.answer(request, withdrawn)
            # The agent keeps its own audit log, though the folder may have the same name as ours.
            return response.model_copy(update={"audited_in": None})
        finally:
            session.close(keep_grants=True)


@lru_cache(64)
def _as_seen_from(policy: Policy, home: str) -> Policy:
    """`~` is the agent's home. Its project's file is on its machine: one here at the same path is not it."""
    snapshot = policy.snapshot()
    return Policy.from_snapshot(snapshot | {"layered": False, "environment": snapshot["environment"] | {"home": home}})
