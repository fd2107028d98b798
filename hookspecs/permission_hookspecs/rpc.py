"""Requests and replies of the two RPC channels."""

from typing import Any, Literal

from permission_hookspecs.events import WireModel

PERMISSIONS_PROTOCOL_VERSION = 1


class RpcRequest(WireModel):
    """`surface` is required for a check, `message` for a prompt; `session_id` when several sessions are open."""

    request_id: str
    surface: str | None = None
    value: str | None = None
    message: str | None = None
    agent_name: str | None = None
    session_id: str | None = None


class CheckResult(WireModel):
    """The reply on `permissions:rpc:check`: what the policy says of a call, and the rule that says it."""

    result: Literal["allow", "ask", "deny"]
    matched_pattern: str | None
    origin: str | None


class PromptResult(WireModel):
    """The reply on `permissions:rpc:prompt`: whether the person approved."""

    approved: bool
    state: Literal["approved", "approved_for_session", "denied", "denied_with_reason"]
    denial_reason: str | None = None

    def to_wire(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


class RpcReply(WireModel):
    """The only payload that carries the protocol version. It holds `data` or `error`."""

    success: bool
    protocol_version: int = PERMISSIONS_PROTOCOL_VERSION
    data: CheckResult | PromptResult | None = None
    error: str | None = None

    def to_wire(self) -> dict[str, Any]:
        envelope = self.model_dump(mode="json", exclude_none=True)
        return envelope | {"data": self.data.to_wire()} if self.data else envelope
