"""What plugins that take part in a decision are given, and what they return."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from permission_hookspecs.events import Forwarding, Source, WireModel


class ToolDescription(WireModel):
    """What one call of a custom tool does. The policy judges these as well as the tool itself."""

    # A misspelt field would leave a path ungated.
    model_config = ConfigDict(extra="forbid")

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    command: str | None = None
    preview: str | None = None
    facts: dict[str, Any] = Field(default_factory=dict)  # named values, which the conditions of rules see as `facts`
    sql: str | None = None  # that the call runs. What it does becomes the call's effect


class AuthorizationRequest(WireModel):
    """A call that the policy asks about, as an authorizer plugin gets it. The input is exact, not masked."""

    request_id: str
    source: Source
    tool: str
    input: dict[str, Any]
    value: str | None
    cwd: str
    agent_name: str | None
    forwarding: Forwarding | None


class Ruling(WireModel):
    """An authorizer plugin's answer: `allow`, `deny`, or `defer` to whoever is next. The agent gets the `reason`."""

    action: Literal["allow", "deny", "defer"]
    reason: str | None = None
