"""The permission broadcasts. Fields may be added, never removed or renamed."""

from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

# The base of every model that crosses a process or plugin boundary.


class WireModel(BaseModel):
    """Frozen; snake_case in Python and camelCase in JSON. Unknown fields are ignored."""

    model_config = ConfigDict(
        frozen=True, alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    def to_wire(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


Source = Literal["tool_call", "skill_input", "skill_read", "rpc_prompt"]

Resolution = Literal[
    "policy_allow",
    "policy_deny",
    "session_approved",
    "project_approved",
    "infrastructure_auto_allowed",
    "auto_approved",
    "parent_approved",
    "parent_denied",
    "authorizer_allowed",
    "authorizer_denied",
    "user_approved",
    "user_approved_for_session",
    "user_approved_for_project",
    "user_denied",
    "confirmation_unavailable",
    "timed_out",
    "cancelled",
    "gate_error",
    "left_to_host",
]

ALLOWING: frozenset[Resolution] = frozenset(
    {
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
    }
)


class ReadyEvent(WireModel):
    """A session has started and can be queried."""


class Forwarding(WireModel):
    """The subagent behind a forwarded prompt."""

    requester_agent_name: str | None
    requester_session_id: str | None


class UiPromptEvent(WireModel):
    """A person is about to be asked for permission."""

    request_id: str
    source: Source
    surface: str | None
    value: str | None
    agent_name: str | None
    message: str
    forwarding: Forwarding | None


class DecisionEvent(WireModel):
    """A request is settled."""

    request_id: str
    surface: str | None
    value: str | None
    result: Literal["allow", "deny"]
    resolution: Resolution
    origin: str | None
    agent_name: str | None
    matched_pattern: str | None


# What the ledger announces about prompts, forms and steering tickets.
#
# An event only repeats what the ledger holds, and may be lost. None carries a question, an answer or a message's text.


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


class PromptIdentity(WireModel):
    """Names one prompt as it was shown. An answer echoes all of it."""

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
    channel: ClassVar[str] = "prompts:opened"

    request_id: str
    prompt_legacy: bool = False  # raised outside any turn


class PromptClosed(PromptIdentity):
    channel: ClassVar[str] = "prompts:closed"

    request_id: str
    prompt_legacy: bool = False
    state: PromptState
    why: Why | None = None
    by: str | None = None


class FormIdentity(WireModel):
    """Names one publication of a form. A submission echoes all of it."""

    plugin_id: str
    surface_id: str
    session_id: str
    generation: int
    form_instance_id: str


class FormPublished(FormIdentity):
    channel: ClassVar[str] = "forms:published"


class FormClosed(FormIdentity):
    channel: ClassVar[str] = "forms:closed"

    state: FormState
    why: Why | None = None
    by: str | None = None


class MessageAdmission(WireModel):
    """A ticket's fate: `admitted` to `turn_id`, `retracted` or `abandoned`. A lease is never announced."""

    channel: ClassVar[str] = "steering:message_admission"

    session_id: str
    runtime_epoch: str
    message_id: str
    state: TicketState
    turn_id: str | None = None
    why: Why | None = None
