"""The asks of agents on other machines. An ask lives as long as its connection.

Each is settled in a session of its own, so that any server on the ledger can take the next.
"""

import asyncio
from concurrent.futures import FIRST_COMPLETED
from functools import lru_cache, partial
from typing import Any

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from permission_forwarding.models import ForwardedResponse
from permission_system.concurrency import CancelToken, Job, Steps, on_own_thread
from permission_system.errors import Refusal
from permission_system.gate.ask_server import RemoteAsk, denial_of
from permission_system.gate.session_grants import GrantKeys
from permission_system.plugin_manager.registry import Registry
from permission_system.policy import Policy
from permission_system.server.event_streams import KEEP_ALIVE_SECONDS, EventStreams
from permission_system.session import new_session_id
from permission_system.system import PermissionSystem

SESSION_PREFIX = "remote:"
MOST_WAITING = 2500  # for one token

_HEADERS = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]
_KEY = "long_reply"

# In a burst, hundreds of busy threads would starve the event loop. So only a few asks at a time work towards their
# prompts, and one that takes long, such as for an authorizer, gives up its slot.
_SLOTS = 4
_SLOT_SECONDS = 0.25


class LongReply(Response):
    """What an endpoint returns. It sends nothing, and leaves `reply` for `LongReplies` to run."""

    media_type = "text/event-stream"

    def __init__(self, reply: ASGIApp) -> None:
        self._reply = reply
        self.background = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"][_KEY] = self._reply


class LongReplies:
    """Sends the replies that stay open for long from outside the framework, whose layers hold 25 kB for each."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)
        if reply := scope.get("state", {}).pop(_KEY, None):
            await reply(scope, receive, send)


class RemoteAsks:
    def __init__(self, system: PermissionSystem, streams: EventStreams) -> None:
        self._system = system
        self._streams = streams
        self._slots = asyncio.Semaphore(_SLOTS)

    def reply(self, token: str, digest: str | None, ask: RemoteAsk) -> LongReply:
        if self._streams.held_by(digest) >= MOST_WAITING:
            raise Refusal("session_busy", f"This token already has its limit of {MOST_WAITING:,} asks waiting")
        return LongReply(partial(self._wait, token, digest, ask))

    async def _wait(
        self, token: str, digest: str | None, ask: RemoteAsk, _: Scope, receive: Receive, send: Send
    ) -> None:
        """Server-sent events with one task and no more: a thousand of these are open at once."""
        with self._streams.cancel_token(digest) as cancel:
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            hung_up = asyncio.ensure_future(receive())  # the body has been read, so only a disconnect is left
            answered = asyncio.ensure_future(self._answer(token, ask, cancel))
            awaited: list[asyncio.Future[Any]] = [hung_up, answered, asyncio.wrap_future(cancel.future)]
            while not (await asyncio.wait(awaited, timeout=KEEP_ALIVE_SECONDS, return_when=FIRST_COMPLETED))[0]:
                await send({"type": "http.response.body", "body": b": ping\n\n", "more_body": True})
            if hung_up.cancel():
                # At shutdown every ask ends at once, and none waits for its prompt to be closed.
                ended = cancel.cancelled and denial_of(ask.request, "cancelled", cancel.reason)
                event = f"data: {(ended or answered.result()).model_dump_json()}\n\n"
                await send({"type": "http.response.body", "body": event.encode()})

    async def _answer(self, token: str, ask: RemoteAsk, cancel: CancelToken) -> ForwardedResponse:
        job = Job(self._settle(token, ask, cancel))
        async with self._slots:
            await asyncio.wait([on_own_thread(job.advance)], timeout=_SLOT_SECONDS)
        return await asyncio.wrap_future(job.result)

    def _settle(self, token: str, ask: RemoteAsk, cancel: CancelToken) -> Steps[ForwardedResponse]:
        """What the agent names is put under its token's name: it can neither pass for another nor use its grants."""
        request = ask.request.model_copy(update={"requester_session_id": f"{token}:{ask.request.requester_session_id}"})
        id = SESSION_PREFIX + new_session_id()
        keys = GrantKeys(f"{token}:{request.target_session_id}", f"{token}:{ask.project}", f"{token}:{ask.session_id}")
        policy = _as_seen_from(self._system.policy, ask.home, self._system.plugins)
        session = self._system.session(
            ask.project, ui="inbox", agent=token, id=id, environment={}, policy=policy, grant_keys=keys
        )
        try:
            response = yield from session.answer_forwarded(request, cancel)
            # The agent keeps its own audit log, though the folder may have the same name as ours.
            return response.model_copy(update={"audited_in": None})
        finally:
            session.close(keep_grants=True)


@lru_cache(64)
def _as_seen_from(policy: Policy, home: str, plugins: Registry) -> Policy:
    """`~` is the agent's home. Its project's file is on its machine: one here at the same path is not it."""
    snapshot = policy.snapshot()
    changes = {"layered": False, "environment": snapshot["environment"] | {"home": home}}
    return Policy.from_snapshot(snapshot | changes).with_plugins(plugins)
