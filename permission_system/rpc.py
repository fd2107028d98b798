"""The two RPC channels on the bus: the serving end, and a typed helper for callers."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

from pydantic import BaseModel, ValidationError

from permission_forwarding.models import new_request_id
from permission_hookspecs import channels
from permission_hookspecs.rpc import CheckResult, PromptResult, RpcReply, RpcRequest
from permission_system.concurrency import in_background
from permission_system.errors import PermissionSystemError
from permission_system.events.bus import EventBus
from permission_system.events.masking import mask
from permission_system.events.ui_prompt import Display
from permission_system.gate.ask_person import DENIED_WITHOUT_REASON
from permission_system.session import Session

_RpcMethod = Callable[[Session, RpcRequest], CheckResult | PromptResult]


class RpcError(PermissionSystemError):
    """A request on an RPC channel failed. The message is the reply's `error`."""


class Rpc:
    """Lets a plugin check a rule or ask the person over the bus. It serves both channels, and calls them for you."""

    def __init__(self, bus: EventBus, sessions: Mapping[str, Session]) -> None:
        self._bus = bus
        self._sessions = sessions
        for channel, method in ((channels.RPC_CHECK, _check), (channels.RPC_PROMPT, _prompt)):
            bus.attach(self, "rpc", channel, partial(self._receive, channel, method))

    def check(
        self, surface: str, value: str | None = None, *, agent: str | None = None, session_id: str | None = None
    ) -> CheckResult:
        """One lookup, grants included. It asks nobody and leaves no trace."""
        fields = {"surface": surface, "value": value, "agentName": agent, "sessionId": session_id}
        result: CheckResult = self._call(channels.RPC_CHECK, fields, 10)
        return result

    def prompt(
        self,
        message: str,
        *,
        surface: str | None = None,
        value: str | None = None,
        agent: str | None = None,
        session_id: str | None = None,
        timeout: float | None = None,
    ) -> PromptResult:
        """Ask the person, with no policy lookup. Raises TimeoutError after `timeout` seconds."""
        fields = {"message": message, "surface": surface, "value": value, "agentName": agent, "sessionId": session_id}
        result: PromptResult = self._call(channels.RPC_PROMPT, fields, timeout)
        return result

    def _call(self, channel: str, fields: dict[str, Any], timeout: float | None) -> Any:
        request_id = new_request_id()
        replied: Future[RpcReply] = Future()
        unsubscribe = self._bus.on(channels.reply_channel(channel, request_id), replied.set_result)
        try:
            self._bus.emit(channel, {"requestId": request_id, **fields})
            reply = replied.result(timeout)
        finally:
            unsubscribe()
        if not reply.success:
            raise RpcError(reply.error)
        return reply.data

    def _receive(self, channel: str, method: _RpcMethod, payload: Any, _session: object) -> None:
        fields = payload.model_dump(by_alias=True) if isinstance(payload, BaseModel) else payload
        request_id = fields.get("requestId") if isinstance(fields, Mapping) else None
        if not isinstance(request_id, str) or not request_id:
            return
        serve = partial(self._serve, channels.reply_channel(channel, request_id), method, fields)
        if method is _prompt:
            in_background(serve)  # a person takes their time, and checks must not wait for that
        else:
            serve()

    def _serve(self, reply_channel: str, method: _RpcMethod, fields: Mapping[str, Any]) -> None:
        try:
            request = RpcRequest.model_validate(fields)
            reply = RpcReply(success=True, data=method(self._session_for(request, method), request))
        except ValidationError as error:
            reply = RpcReply(success=False, error=f"{error.errors()[0]['loc'][0]} must be a string")
        except Exception as error:
            reply = RpcReply(success=False, error=mask(str(error)))
        self._bus.emit(reply_channel, reply)

    def _session_for(self, request: RpcRequest, method: _RpcMethod) -> Session:
        found = [
            session
            for session in list(self._sessions.values())
            if (session.id == request.session_id if request.session_id else session.parent is None)
        ]
        if len(found) > 1:
            raise RpcError("sessionId is required while several sessions are open")
        if not found:
            raise RpcError("no_ui" if method is _prompt else "no_session")
        return found[0]


def _check(session: Session, request: RpcRequest) -> CheckResult:
    if not request.surface:
        raise RpcError("surface is required")
    verdict = session.check(request.surface, request.value, agent=request.agent_name)
    if verdict.action == "ask" and (granted := session.check_grants(verdict)):
        origin = "session" if granted.resolution == "session_approved" else "project-grant"
        return CheckResult(result="allow", matched_pattern=verdict.deciding.pattern, origin=origin)
    return CheckResult(result=verdict.action, matched_pattern=verdict.deciding.pattern, origin=verdict.deciding.origin)


def _prompt(session: Session, request: RpcRequest) -> PromptResult:
    if not session.has_ui:
        raise RpcError("no_ui")
    if not request.message:
        raise RpcError("message is required")
    display = Display(request.message, "rpc_prompt", request.surface, request.value)
    decision = session.authorize_described(request.request_id, display, request.agent_name)
    if decision.allowed:
        once = decision.resolution == "user_approved"
        return PromptResult(approved=True, state="approved" if once else "approved_for_session")
    if decision.reason == DENIED_WITHOUT_REASON:
        return PromptResult(approved=False, state="denied")
    return PromptResult(approved=False, state="denied_with_reason", denial_reason=decision.reason)
