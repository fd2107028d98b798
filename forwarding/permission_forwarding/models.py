"""The request and response files. The required fields are pi-permission-system's; the rest are optional."""

import hashlib
import json
import os
import time
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue, StrictBool, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from permission_hookspecs import Resolution, Source, WireModel

ID_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,159}$"
UNKNOWN_AGENT = "unknown"


def new_request_id() -> str:
    """Sorts by age, which is the order in which a parent serves."""
    return f"{now_ms()}-{os.urandom(4).hex()}-{os.getpid()}"


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def _or_else(fallback: str | None) -> WrapValidator:
    def read(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError:
            return fallback

    return WrapValidator(read)


class FullCall(WireModel):
    """All that a parent needs to judge the call itself."""

    tool: str
    input: dict[str, JsonValue]
    cwd: str
    agent: str | None = None

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_wire(), sort_keys=True).encode()).hexdigest()


class SessionApproval(WireModel):
    """The grant that a pi subagent proposes."""

    surface: str
    patterns: tuple[str, ...]


class ForwardedRequest(WireModel):
    id: str = Field(pattern=ID_PATTERN)
    created_at: float
    requester_session_id: str
    requester_agent_name: str
    target_session_id: str
    message: str

    # For display only. Older peers leave them out.
    source: Annotated[Source, _or_else("tool_call")] = "tool_call"
    surface: Annotated[str | None, _or_else(None)] = None
    value: Annotated[str | None, _or_else(None)] = None
    session_approval: Annotated[SessionApproval | None, _or_else(None)] = None

    call: FullCall | None = None
    asks: tuple[dict[str, JsonValue], ...] = ()  # what the subagent's own rules asked about
    preview: str | None = None
    turn_id: str | None = None
    doorbell: bool = False  # the requester listens at one, and is dead if nobody does


class ForwardedResponse(WireModel):
    approved: StrictBool
    state: Literal["approved", "approved_for_session", "approved_for_serving_session", "denied", "denied_with_reason"]
    responder_session_id: str
    denial_reason: str | None = None
    responded_at: float = Field(default_factory=now_ms)

    resolution: Resolution | None = None
    digest: str | None = None  # of the call that was judged
    decided_by: str | None = None
    audited_in: str | None = None  # so that a subagent with the same log does not repeat the entry
