"""Requests and replies of the two RPC channels."""

from typing import Any, Literal

from permission_hookspecs.events import WireModel

PERMISSIONS_PROTOCOL_VERSION = 1


class RpcRequest(WireModel):
    """A request on `permissions:rpc:check` or `permissions:rpc:prompt`.

    A check needs `surface`, and a prompt needs `message`. If several sessions are open, `session_id` says which one is
    meant.
    """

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
        """Return the result as a dict with camelCase keys. A `denialReason` of None is left out."""
        return self.model_dump(mode="json", exclude_none=True)


class RpcReply(WireModel):
    """The envelope of every RPC reply. It has `data` if `success` is true, and otherwise `error`."""

    success: bool
    protocol_version: int = PERMISSIONS_PROTOCOL_VERSION
    data: CheckResult | PromptResult | None = None
    error: str | None = None

    def to_wire(self) -> dict[str, Any]:
        """Return the reply as a dict with camelCase keys, without the fields that are None."""
        envelope = self.model_dump(mode="json", exclude_none=True)
        return envelope | {"data": self.data.to_wire()} if self.data else envelope
