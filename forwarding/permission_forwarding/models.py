"""What passes between a parent and its subagents: environment variables, and request and response files.

The required fields of the files are pi-permission-system's; the rest are optional.
"""

import hashlib
import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, JsonValue, StrictBool, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from permission_hookspecs import Resolution, Source, WireModel

ID_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,159}$"
UNKNOWN_AGENT = "unknown"

PARENT = "PERMISSION_SYSTEM_PARENT"
AGENT = "PERMISSION_SYSTEM_AGENT"
FORWARDING_DIR = "PERMISSION_SYSTEM_FORWARDING_DIR"

_PI_PARENTS = ("PI_AGENT_ROUTER_PARENT_SESSION_ID", "PI_SUBAGENT_PARENT_SESSION")
_PI_NAMES = ("PI_SUBAGENT_CHILD_AGENT", "PI_SUBAGENT_NAME")
_PI_DETAILS = ("CHILD", "ID", "RUN_ID", "SESSION", "SESSION_ID", "DEPTH", "ACTIVITY_FILE")
_PI_MARKERS = (*_PI_NAMES, "PI_IS_SUBAGENT", "PI_AGENT_ROUTER_SUBAGENT", *(f"PI_SUBAGENT_{end}" for end in _PI_DETAILS))


class ParentAddress(NamedTuple):
    """Where a subagent sends its requests, as its environment says."""

    root: Path
    session_id: str
    agent: str | None  # the name that the parent gave this subagent
    native: bool  # False for a pi parent, which has no doorbell and publishes no policy


def child_variables(root: Path, session_id: str, agent: str | None) -> dict[str, str]:
    """Return the environment variables that make a process a subagent of this session."""
    ours = {PARENT: session_id, AGENT: agent or "", FORWARDING_DIR: str(root)}
    return ours | dict.fromkeys(_PI_PARENTS, session_id) | {"PI_SUBAGENT_CHILD": "1"}


def find_parent(variables: Mapping[str, str], default_root: Path) -> ParentAddress | None:
    """Return the parent that these environment variables name, or None if the process is no subagent."""

    def first(*names: str) -> str | None:
        return next(filter(None, (variables.get(name, "").strip() for name in names)), None)

    root = first(FORWARDING_DIR)
    if session_id := variables.get(PARENT):
        return ParentAddress(Path(root or default_root), session_id, first(AGENT), native=True)
    if first(*_PI_MARKERS):
        for session_id in map(first, _PI_PARENTS):
            if session_id and session_id.lower() != "unknown":
                return ParentAddress(Path(root or pi_root(variables)), session_id, first(*_PI_NAMES), native=False)
    return None


def pi_root(variables: Mapping[str, str]) -> Path:
    """Return the folder in which pi keeps its forwarded requests."""
    agent_dir = os.path.expanduser(variables.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
    return Path(agent_dir, "sessions", "permission-forwarding")


def new_request_id() -> str:
    """Return a new request id. Ids sort by age, which is the order in which a parent serves requests."""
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
    """A subagent's whole tool call, so that its parent can judge the call by its own policy."""

    tool: str
    input: dict[str, JsonValue]
    cwd: str
    agent: str | None = None

    def digest(self) -> str:
        """Return a hash of the call, by which a response names the call that it is about."""
        return hashlib.sha256(json.dumps(self.to_wire(), sort_keys=True).encode()).hexdigest()


class EditedCall(WireModel):
    """The input that a person allowed in place of a call's own. `asks` has the rules that asked about it."""

    input: dict[str, JsonValue]
    by: str
    asks: tuple[dict[str, JsonValue], ...] = ()


class SessionApproval(WireModel):
    """The grant that a pi subagent proposes."""

    surface: str
    patterns: tuple[str, ...]


KeyState = Literal["waiting", "approved", "refused", "used", "denied"]


class KeyedAsk(WireModel):
    """A call's key, which the agent that asks a person keeps. Any other `action` than `authorize` has no call."""

    key: str = Field(min_length=1, max_length=500, pattern=r"^[^\x00-\x1f]*$")
    action: Literal["authorize", "look", "reserve", "withdraw", "stop"] = "authorize"
    wait: StrictBool = True
    timeout_ms: float | None = Field(None, gt=0, le=366 * 24 * 3600 * 1000)
    # If the subagent's own rules have decided the call, that is only to be recorded under the key.
    settled: Resolution | None = None
    settled_by: str | None = None
    reason: str | None = None

    def timeout(self) -> float | None:
        """In seconds."""
        return None if self.timeout_ms is None else self.timeout_ms / 1000


class KeyedReply(WireModel):
    """A parent's reply about a call that has a key. If a response lacks it, the parent did not store the key."""

    request_id: str | None = None  # of the call that first had the key
    is_news: bool = True  # False if there is no decision yet, or it was given before
    state: KeyState | None = None  # in reply to an action without a call, as the key stood before it
    reserved: bool = False


class ForwardedRequest(WireModel):
    """What a subagent asks: to make a `call`, to put a `question`, to show a `form`, or to note that it is `closing`.

    With none of these it asks for approval of what `message` describes.
    """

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
    asks: tuple[dict[str, JsonValue], ...] | None = None  # what the subagent's own rules asked about
    preview: str | None = None
    question: dict[str, JsonValue] | None = None
    form: dict[str, JsonValue] | None = None
    timeout_ms: float | None = Field(None, allow_inf_nan=False)  # of a question or form
    closing: bool = False  # the subagent's session ends, and its session grants with it
    turn_id: str | None = None
    keyed: KeyedAsk | None = None
    can_edit: StrictBool = False  # the requester runs a response's `edited` input, if its own rules allow that
    can_note: StrictBool = False  # it passes a response's `note` to its model

    # These only label the decision.
    call_id: Annotated[str | None, _or_else(None)] = None
    metadata: Annotated[dict[str, JsonValue] | None, _or_else(None)] = None
    traceparent: Annotated[str | None, _or_else(None)] = None
    traced: bool = False  # the requester reports the decision to OpenTelemetry itself

    doorbell: bool = False  # the requester listens at one, and is dead if nobody does

    def timeout(self) -> float | None:
        """In seconds."""
        return None if self.timeout_ms is None else self.timeout_ms / 1000


class ForwardedResponse(WireModel):
    """A parent's response to a `ForwardedRequest`. For a question or form, `approved` means only answered."""

    approved: StrictBool
    state: Literal["approved", "approved_for_session", "approved_for_serving_session", "denied", "denied_with_reason"]
    responder_session_id: str
    denial_reason: str | None = None
    responded_at: float = Field(default_factory=now_ms)

    resolution: Resolution | None = None
    digest: str | None = None  # of the call that was judged
    request_digest: str | None = None  # of the request file's bytes, which any language can check
    decided_by: str | None = None
    audited_in: str | None = None  # so that a subagent with the same log does not repeat the entry
    answer: dict[str, JsonValue] | None = None  # to a question
    values: dict[str, JsonValue] | None = None  # of a form
    why: str | None = None  # a question or form has no answer
    keyed: KeyedReply | None = None
    edited: EditedCall | None = None  # the approval is for this input, and not for the one that was sent
    note: str | None = None
    approvers: tuple[str, ...] = ()  # the people who allowed it, where an ask wants several


class TurnFile(WireModel):
    """The turn that a parent is in, and the folder of the agent above it, whose Stop binds its subagents too."""

    turn_id: str | None = None
    stopped: StrictBool = False
    parent: str | None = None
