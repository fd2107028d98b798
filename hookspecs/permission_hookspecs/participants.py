"""What plugins that take part in a decision are given, and what they return."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from permission_hookspecs.events import Forwarding, Source, WireModel


class ToolDescription(WireModel):
    """What one call of a custom tool does, as a plugin returns it from `permissions_describe_tool`.

    The policy judges the paths in `reads` and `writes`, and the shell `command`, as well as the tool itself. `preview`
    is shown to the person who is asked.
    """

    # A misspelt field would leave a path ungated.
    model_config = ConfigDict(extra="forbid")

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    command: str | None = None
    preview: str | None = None
    facts: dict[str, Any] = Field(default_factory=dict)  # named values, which the conditions of rules see as `facts`
    sql: str | None = None  # that the call runs. What it does becomes the call's effect


class AuthorizationRequest(WireModel):
    """A tool call that the policy asks about, as a plugin receives it in `permissions_authorize`.

    `input` is the call's exact input: its secrets are not masked. `forwarding` is set if a subagent made the call.
    """

    request_id: str
    source: Source
    tool: str
    input: dict[str, Any]
    value: str | None
    cwd: str
    agent_name: str | None
    forwarding: Forwarding | None


class Ruling(WireModel):
    """A plugin's answer from `permissions_authorize`.

    `action` is `allow`, `deny`, or `defer` to leave the call to whoever is next. The agent is told the `reason`.
    """

    action: Literal["allow", "deny", "defer"]
    reason: str | None = None
