"""The asks of agents on other machines. An ask lives as long as its connection.

Any server on the ledger can take the next. It joins the agent's session for as long as it holds asks of that session.
An agent that has none listed, such as an older one, gets a session for each ask.
"""

import asyncio
import os
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from starlette.types import Receive, Scope, Send

from permission_forwarding.models import ForwardedRequest, ForwardedResponse
from permission_hookspecs.tenants import full_id, tenant_of
from permission_system.concurrency import CancelToken, Job, Steps, on_own_thread
from permission_system.errors import LedgerError, Refusal
from permission_system.events.masking import mask_json
from permission_system.gate import reasons
from permission_system.gate.ask_server import denial_of, mark_of_log
from permission_system.gate.gate import Setup
from permission_system.gate.remote_models import RemoteAsk
from permission_system.gate.session_grants import GrantKeys
from permission_system.ledger import entries, fence, remote_owners, sessions
from permission_system.ledger.clients import wait_until
from permission_system.ledger.database import Ledger
from permission_system.ledger.entries import Entry
from permission_system.ledger.sessions import SessionRow
from permission_system.ledger.states import ALLOWED_REPLY, DURABLE
from permission_system.plugin_manager.registry import Registry
from permission_system.policy import Policy, find_project
from permission_system.server.event_streams import KEEP_ALIVE_SECONDS, REVOKED, STOPPING, EventStreams
from permission_system.server.long_replies import LongReply
from permission_system.server.remote_sessions import listed_id
from permission_system.server.tokens import Tokens
from permission_system.session import Session, new_session_id
from permission_system.system import PermissionSystem, open_for_server

SESSION_PREFIX = "remote:"
MOST_WAITING = 2500  # for one token

_HEADERS = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]
_REMEMBERING_SECONDS = 2

# In a burst, hundreds of busy threads would starve the event loop. So only a few asks at a time work towards their
# prompts, and one that takes long, such as for an authorizer, gives up its slot.
_SLOTS = 4
_SLOT_SECONDS = 0.25


class RemoteAsks:
    def __init__(self, system: PermissionSystem, streams: EventStreams) -> None:
        self._system = system
        self._streams = streams
        self._slots = asyncio.Semaphore(_SLOTS)
        self._waiting: Counter[str] = Counter()  # by token
        self._joining = threading.Lock()
        self._joined: dict[str, Session] = {}  # by epoch
        self._asks_in: Counter[str] = Counter()  # by epoch

    def reply(self, token: str, digest: str | None, ask: RemoteAsk) -> LongReply:
        if ask.request.form is not None or ask.request.closing:
            raise Refusal("invalid_request", "An ask is a call or a question. A form is published in a session")
        if tenant_of(listed_id(token, ask.request.requester_session_id)) != tenant_of(listed_id(token, ask.session_id)):
            raise Refusal("invalid_request", "A subagent must have its parent's tenant")
        if self._waiting[token] >= MOST_WAITING:
            raise Refusal("session_busy", f"This token already has its limit of {MOST_WAITING:,} asks waiting")
        return LongReply(partial(self._wait, token, digest, ask))

    async def _wait(
        self, token: str, digest: str | None, ask: RemoteAsk, _: Scope, receive: Receive, send: Send
    ) -> None:
        """Server-sent events with one task and no more: a thousand of these are open at once."""
        with self._streams.cancel_token(digest) as cancel, _counted(self._waiting, token):
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            hung_up = asyncio.ensure_future(receive())  # the body has been read, so only a disconnect is left
            answered = asyncio.ensure_future(self._answer(token, digest, ask, cancel))
            awaited: list[asyncio.Future[Any]] = [hung_up, answered, asyncio.wrap_future(cancel.future)]
            while not (await asyncio.wait(awaited, timeout=KEEP_ALIVE_SECONDS, return_when=FIRST_COMPLETED))[0]:
                await send({"type": "http.response.body", "body": b": ping\n\n", "more_body": True})
            if hung_up.cancel():
                # At shutdown every ask ends at once, and none waits for its prompt to be closed.
                response = answered.result() if answered.done() else denial_of(ask.request, "cancelled", cancel.reason)
                if cancel.cancelled and cancel.reason in (STOPPING, REVOKED):
                    response = denial_of(ask.request, "cancelled", cancel.reason)
                goes_on_elsewhere = ask.request.keyed and response.denial_reason == STOPPING
                event = "" if goes_on_elsewhere else f"data: {response.model_dump_json()}\n\n"
                await send({"type": "http.response.body", "body": event.encode()})

    async def _answer(self, token: str, digest: str | None, ask: RemoteAsk, cancel: CancelToken) -> ForwardedResponse:
        job = Job(self._settle(token, digest, ask, cancel))
        async with self._slots:
            await asyncio.wait([on_own_thread(job.advance)], timeout=_SLOT_SECONDS)
        return await asyncio.wrap_future(job.result)

    def _settle(self, token: str, digest: str | None, ask: RemoteAsk, cancel: CancelToken) -> Steps[ForwardedResponse]:
        """What the agent names is put under its token's name: it can neither pass for another nor use its grants."""
        requester = listed_id(token, ask.request.requester_session_id)
        request = ask.request.model_copy(update={"requester_session_id": requester})
        ledger = self._system.ledger
        if ask.is_repeat and (sent := _allowed_before(ledger, request)):
            return sent
        with self._session(token, ask, cancel) as session:
            response = yield from session.answer_forwarded(request, cancel)
            response = response.model_copy(update={"audited_in": response.audited_in and mark_of_log()})
            if request.keyed and response.approved:
                _remember(ledger, request, response)
        if ask.is_repeat and response.resolution == "already_used":  # perhaps just now, by the connection that ended
            wait_until(ledger, lambda: bool(_allowed_before(ledger, request)), _REMEMBERING_SECONDS)
            return _allowed_before(ledger, request) or response
        is_cut_short = response.why or response.resolution in reasons.UNDECIDED
        if is_cut_short and digest and not Tokens(ledger).holder(digest):  # which closed the session
            return denial_of(request, "cancelled", REVOKED)
        return response

    @contextmanager
    def _session(self, token: str, ask: RemoteAsk, cancel: CancelToken) -> Iterator[Session]:
        epoch = remote_owners.owner_id(token, ask.session_id, ask.opening or "")
        if not (session := self._join(token, ask, epoch, cancel) if ask.opening else None):
            session = self._open(token, ask, None)
            try:
                yield session
            finally:
                session.close(keep_grants=True)
            return
        try:
            yield session
        finally:
            with self._joining:
                self._asks_in[epoch] -= 1
                if not self._asks_in[epoch]:
                    del self._asks_in[epoch]
                    self._joined.pop(epoch).close(keep_grants=True)

    def _join(self, token: str, ask: RemoteAsk, epoch: str, cancel: CancelToken) -> Session | None:
        """None if that opening of the session is over. An ask of a turn that was stopped is cancelled."""
        with self._joining:
            row = sessions.get(self._system.ledger, listed_id(token, ask.session_id))
            if row is None or row.closed or row.epoch != epoch:
                return None
            if epoch not in self._joined:
                self._joined[epoch] = self._open(token, ask, row)
            self._asks_in[epoch] += 1
            session = self._joined[epoch]
            session.owned().turn_id = row.turn_id
        if (row.turn_state, row.turn_id) == ("stopping", ask.request.turn_id):
            cancel.cancel(reasons.STOPPED)
        return session

    def _open(self, token: str, ask: RemoteAsk, listed: SessionRow | None) -> Session:
        tenant = tenant_of(ask.session_id)
        grants = full_id(tenant, f"{token}:{ask.request.target_session_id}")
        folder = os.path.realpath(ask.project)
        setup = Setup(
            id=listed.id if listed else full_id(tenant, SESSION_PREFIX + new_session_id()),
            cwd=folder,
            project=find_project(folder),
            agent=token,
            policy=_as_seen_from(self._system.policy, ask.home, self._system.plugins),
            ui="inbox",
            parent=None,
            skills={},
            starts_turns=True,
            grant_keys=GrantKeys(grants, f"{token}:{ask.project}", listed_id(token, ask.session_id)),
            named=True,
        )
        return open_for_server(self._system, setup, listed)


def _reply_id(request: ForwardedRequest) -> str:
    key = request.keyed.key if request.keyed else None
    return fence.digest(ALLOWED_REPLY.name, request.requester_session_id, request.id, key)


def _remember(ledger: Ledger, request: ForwardedRequest, response: ForwardedResponse) -> None:
    """A key is allowed once, so a response that is lost on its way could not be had again. One with a secret is not."""
    if mask_json(wire := response.to_wire()) == wire:
        with suppress(LedgerError), ledger.write() as transaction:
            id, holder = _reply_id(request), (DURABLE, request.requester_session_id, DURABLE)
            entry = Entry(id, ALLOWED_REPLY.name, id, *holder, "sent", "{}", transaction.now)
            fence.issue(transaction, replace(entry, result=response.model_dump_json()))


def _allowed_before(ledger: Ledger, request: ForwardedRequest) -> ForwardedResponse | None:
    entry = entries.get(ledger, ALLOWED_REPLY, _reply_id(request))
    return ForwardedResponse.model_validate_json(entry.result) if entry and entry.result else None


@contextmanager
def _counted(counts: Counter[str], name: str) -> Iterator[None]:
    counts[name] += 1
    try:
        yield
    finally:
        counts[name] -= 1


@lru_cache(64)
def _as_seen_from(policy: Policy, home: str, plugins: Registry) -> Policy:
    """`~` is the agent's home. Its project's file is on its machine: one here at the same path is not it."""
    snapshot = policy.snapshot()
    changes = {"layered": False, "environment": snapshot["environment"] | {"home": home}}
    return Policy.from_snapshot(snapshot | changes).with_plugins(plugins)
