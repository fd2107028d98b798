"""The permission broadcasts. Fields may be added, never removed or renamed."""

from typing import Literal

from permission_hookspecs.wire import WireModel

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
