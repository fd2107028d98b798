"""The events that are broadcast, and the base of every model that crosses a process or plugin boundary.

Fields may be added, never removed or renamed. An event about a prompt, a form or a steering ticket only repeats what
the ledger holds, and may be lost. None of those carries a question, an answer or a message's text.
"""

import operator
from datetime import datetime
from functools import cache
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from permission_hookspecs import channels
from permission_hookspecs.tenants import tenant_field

Source = Literal["tool_call", "skill_input", "skill_read", "rpc_prompt"]

_Allowed = Literal[
    "policy_allow",
    "session_approved",
    "project_approved",
    "infrastructure_auto_allowed",
    "auto_approved",
    "parent_approved",
    "authorizer_allowed",
    "user_approved",
    "user_approved_for_session",
    "user_approved_for_project",
]
_Denied = Literal["policy_deny", "parent_denied", "authorizer_denied", "user_denied"]
_Unanswered = Literal["confirmation_unavailable", "timed_out", "cancelled", "gate_error"]  # these deny too
_OfKeys = Literal["pending", "already_used", "key_conflict"]  # only for a call with a key; no event is `pending`
Resolution = Literal[_Allowed, _Denied, _Unanswered, _OfKeys, "left_to_host"]

ALLOWING: frozenset[Resolution] = frozenset(get_args(_Allowed))

PromptKind = Literal["ask", "approval", "plan", "recovery", "mcp"]
PromptState = Literal["pending", "resolving", "answered", "rejected", "cancelled", "unavailable"]
FormState = Literal["open", "submitting", "accepted", "failed", "dismissed", "cancelled", "unavailable"]
TicketState = Literal["queued", "in_flight", "admitted", "retracted", "abandoned"]

# Why something ended without the action it waited for.
Why = Literal[
    "timed_out",
    "cancelled",  # its owner withdrew it
    "superseded",  # reopened or republished under a new identity
    "turn_ended",
    "stopped",
    "closed",  # its session was closed
    "replaced",  # its session was opened again
    "owner_gone",
]


class WireModel(BaseModel):
    """The base of the data that passes between processes, and to plugins.

    It is a frozen pydantic model. Its fields are snake_case in Python and camelCase in JSON, and unknown fields are
    ignored.
    """

    model_config = ConfigDict(
        frozen=True, alias_generator=cache(to_camel), validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    def to_wire(self) -> dict[str, Any]:
        """Return the model as a dict that is ready for `json.dumps`, with camelCase keys."""
        return self.model_dump(mode="json")


class ReadyEvent(WireModel):
    """The event `permissions:ready`: a session has started, so plugins can now ask it what the policy says."""


class Forwarding(WireModel):
    """Names the subagent that made a call, when its parent agent is asked about that call."""

    requester_agent_name: str | None
    requester_session_id: str | None


class UiPromptEvent(WireModel):
    """The event `permissions:ui_prompt`: a person is about to be asked for permission.

    `surface` is the part of the policy that asks, such as `bash`, and `value` is the command, path or target. `message`
    is the question in words. Secrets are masked.
    """

    request_id: str
    source: Source
    surface: str | None
    value: str | None
    agent_name: str | None
    message: str
    forwarding: Forwarding | None


class CallEvent(WireModel):
    """The fields that the events about a judged tool call have in common. Secrets are masked.

    `surface` is the part of the policy that applied, such as `bash`, and `value` is the command, path or target.
    `matched_pattern` is the rule that decided, and `origin` says which policy it is from. `waited_ms` is how long the
    gate held the call, until `time`.

    `forwarded` is true in the copy of the event that a parent agent or a server emits. The agent that made the call
    emits its own, with the same `request_id`.
    """

    request_id: str
    surface: str | None
    value: str | None
    origin: str | None
    agent_name: str | None
    matched_pattern: str | None
    time: datetime | None = None
    session_id: str | None = None
    turn_id: str | None = None
    call_id: str | None = None  # the model's or the host's
    effect: str | None = None
    decided_by: str | None = None
    reason: str | None = None
    waited_ms: float = 0
    forwarded: bool = False
    metadata: dict[str, Any] = Field(default_factory=dict)
    traceparent: str | None = None  # the caller's span, in the W3C's form
    traced_by_requester: bool = False  # it is forwarded, and the agent reports its own event to OpenTelemetry
    tenant: str | None = tenant_field()

    def __hash__(self) -> int:
        return hash(self.request_id)  # `metadata` has no hash


class DecisionEvent(CallEvent):
    """The event `permissions:decision`: a tool call was allowed or denied.

    `result` says which. `resolution` says how, such as `policy_allow`, `user_denied` or `timed_out`.
    """

    result: Literal["allow", "deny"]
    resolution: Resolution
    edited_by: str | None = Field(None, exclude_if=operator.not_)  # the event is then about the call as edited
    edited_input: dict[str, Any] | None = Field(None, exclude_if=operator.not_)
    approvers: tuple[str, ...] = Field((), exclude_if=operator.not_)  # who allowed it, where a rule wants several


class LeftToHostEvent(CallEvent):
    """The event `permissions:left_to_host`: the policy has no opinion on a call, so the agent's own rules decide.

    The host is the agent program, such as Claude Code. If it then wants a person's approval, a `DecisionEvent` follows
    with the same `call_id`.
    """


class ResumableEvent(WireModel):
    """The event `permissions:resumable`: a call that was given a `key` has stopped waiting.

    It was answered, timed out or was cancelled. Call `authorize` again with the same session id and key to get its
    decision.
    """

    channel: ClassVar[str] = channels.RESUMABLE

    session_id: str
    key: str
    request_id: str
    outcome: Literal["approved", "denied", "timed_out", "cancelled"]
    by: str | None = None
    call_id: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    tenant: str | None = tenant_field()

    def __hash__(self) -> int:
        return hash(self.request_id)


class PromptIdentity(WireModel):
    """Identifies one prompt, exactly as it was shown.

    An answer must repeat the whole identity, so that it can never apply to another prompt. Pass on a prompt's
    `identity` unchanged.
    """

    host_id: str
    session_id: str
    session_generation: int
    runtime_epoch: str
    turn_id: str | None
    prompt_id: str
    prompt_kind: PromptKind
    approval_generation: int | None = None
    permission_revision: str | None = None
    input_digest: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        of_approval = (self.approval_generation, self.permission_revision, self.input_digest)
        if self.prompt_kind == "approval" and None in of_approval:
            raise ValueError("an approval's identity has approvalGeneration, permissionRevision and inputDigest")
        return self


class PromptOpened(PromptIdentity):
    """The event `prompts:opened`: an approval or another question is now waiting in the inbox."""

    channel: ClassVar[str] = channels.PROMPT_OPENED

    request_id: str
    prompt_legacy: bool = False  # raised outside any turn
    tenant: str | None = tenant_field()


class PromptClosed(PromptIdentity):
    """The event `prompts:closed`: a prompt is no longer waiting.

    `state` says how it ended. `by` names who answered, and `why` gives the cause if nobody did.
    """

    channel: ClassVar[str] = channels.PROMPT_CLOSED

    request_id: str
    prompt_legacy: bool = False
    state: PromptState
    why: Why | None = None
    by: str | None = None
    tenant: str | None = tenant_field()


class FormIdentity(WireModel):
    """Identifies one form, exactly as it was published.

    A submission must repeat the whole identity, so that it can never apply to a form that has replaced this one.
    """

    plugin_id: str
    surface_id: str
    session_id: str
    generation: int
    form_instance_id: str


class FormPublished(FormIdentity):
    """The event `forms:published`: a plugin has published a form, which a person can now fill in."""

    channel: ClassVar[str] = channels.FORM_PUBLISHED
    tenant: str | None = tenant_field()


class FormClosed(FormIdentity):
    """The event `forms:closed`: a form can no longer be submitted.

    `state` says how it ended. `by` names who submitted or dismissed it, and `why` gives the cause if nobody did.
    """

    channel: ClassVar[str] = channels.FORM_CLOSED

    state: FormState
    why: Why | None = None
    by: str | None = None
    tenant: str | None = tenant_field()


class MessageAdmission(WireModel):
    """The event `steering:message_admission`: a message to a running agent has reached its final `state`.

    It is `admitted` if a turn took it, `retracted` if someone took it back, and `abandoned` if no turn will ever take
    it.
    """

    channel: ClassVar[str] = channels.MESSAGE_ADMISSION

    session_id: str
    runtime_epoch: str
    message_id: str
    state: TicketState
    turn_id: str | None = None
    why: Why | None = None
    tenant: str | None = tenant_field()
