"""The events that are broadcast, and the base of every model that crosses a process or plugin boundary.

Fields may be added, never removed or renamed. An event about a prompt, a form or a steering ticket only repeats what
the ledger holds, and may be lost. None of those carries a question, an answer or a message's text.
"""

import operator
from datetime import datetime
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
    """A frozen model that is snake_case in Python and camelCase in JSON. Unknown fields are ignored."""

    model_config = ConfigDict(
        frozen=True, alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    def to_wire(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class ReadyEvent(WireModel):
    """The event `permissions:ready`: a session has started, and can be queried."""


class Forwarding(WireModel):
    """The subagent that a forwarded prompt came from."""

    requester_agent_name: str | None
    requester_session_id: str | None


class UiPromptEvent(WireModel):
    """The event `permissions:ui_prompt`: a person is about to be asked for permission. Secrets are masked."""

    request_id: str
    source: Source
    surface: str | None
    value: str | None
    agent_name: str | None
    message: str
    forwarding: Forwarding | None


class CallEvent(WireModel):
    """What is told of a request once the gate is done with it. Secrets are masked.

    `waited_ms` is how long the gate held the call, until `time`. `forwarded` marks a parent's or server's copy of the
    event: the agent that made the call has its own, with the same `request_id`.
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
    """The event `permissions:decision`: a request was allowed or denied, and `resolution` says how."""

    result: Literal["allow", "deny"]
    resolution: Resolution
    edited_by: str | None = Field(None, exclude_if=operator.not_)  # the event is then about the call as edited
    edited_input: dict[str, Any] | None = Field(None, exclude_if=operator.not_)
    approvers: tuple[str, ...] = Field((), exclude_if=operator.not_)  # who allowed it, where a rule wants several


class LeftToHostEvent(CallEvent):
    """The event `permissions:left_to_host`: the policy has no opinion on a call, so its host's own rules decide.

    If the host then wants a person's approval, a decision follows with the same `call_id`.
    """


class ResumableEvent(WireModel):
    """The event `permissions:resumable`: a call with a key waits no longer, and `authorize` now gives its result."""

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
    """Names one prompt as it was shown. An answer repeats all of it, so that it cannot land on another."""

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
    """The event `prompts:opened`: a prompt of any kind can now be answered."""

    channel: ClassVar[str] = channels.PROMPT_OPENED

    request_id: str
    prompt_legacy: bool = False  # raised outside any turn
    tenant: str | None = tenant_field()


class PromptClosed(PromptIdentity):
    """The event `prompts:closed`: a prompt has reached its final `state`."""

    channel: ClassVar[str] = channels.PROMPT_CLOSED

    request_id: str
    prompt_legacy: bool = False
    state: PromptState
    why: Why | None = None
    by: str | None = None
    tenant: str | None = tenant_field()


class FormIdentity(WireModel):
    """Names one publication of a form. A submission repeats all of it, so that it cannot land on another."""

    plugin_id: str
    surface_id: str
    session_id: str
    generation: int
    form_instance_id: str


class FormPublished(FormIdentity):
    """The event `forms:published`: a form can now be submitted."""

    channel: ClassVar[str] = channels.FORM_PUBLISHED
    tenant: str | None = tenant_field()


class FormClosed(FormIdentity):
    """The event `forms:closed`: a form has reached its final `state`."""

    channel: ClassVar[str] = channels.FORM_CLOSED

    state: FormState
    why: Why | None = None
    by: str | None = None
    tenant: str | None = tenant_field()


class MessageAdmission(WireModel):
    """The event `steering:message_admission`: a message was `admitted` to a turn, `retracted` or `abandoned`."""

    channel: ClassVar[str] = channels.MESSAGE_ADMISSION

    session_id: str
    runtime_epoch: str
    message_id: str
    state: TicketState
    turn_id: str | None = None
    why: Why | None = None
    tenant: str | None = tenant_field()
