"""The shape of a policy file. The JSON Schema for editors is generated from these models."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, StringConstraints, Tag
from pydantic.alias_generators import to_camel

from permission_system.policy.layers import holds_patterns


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _form_of_rule(value: Any) -> str:
    return "<object>" if isinstance(value, dict | Denial) else "<action>"


def _form_of_surface(value: Any) -> str:
    return "<patterns>" if holds_patterns(value) else "<rule>"


Action = Annotated[Literal["allow", "ask", "deny"], BeforeValidator(_lower)]
Name = Annotated[str, StringConstraints(min_length=1)]
Positive = Annotated[int, Field(ge=1)]
_IGNORED = "Accepted for pi-permission-system's files; has no effect."


class Shape(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, alias_generator=to_camel, defer_build=True)


class Denial(Shape):
    """A deny rule with a reason, which the agent is told."""

    action: Annotated[Literal["deny"], BeforeValidator(_lower)]
    reason: str | None = Field(None, max_length=500)


Rule = Annotated[Annotated[Action, Tag("<action>")] | Annotated[Denial, Tag("<object>")], Discriminator(_form_of_rule)]
Surface = Annotated[
    Annotated[Rule, Tag("<rule>")] | Annotated[dict[str, Rule], Tag("<patterns>")], Discriminator(_form_of_surface)
]
Permission = Annotated[
    dict[str, Surface],
    Field(
        description="A surface (a tool, `bash`, `mcp`, `skill`, `path`, `external_directory`) maps to an action, or to "
        "patterns with actions. The last matching rule wins. The key `*` is the fallback."
    ),
]


class ShellTool(Shape):
    """A tool that runs a shell command, judged as `bash`."""

    command_argument: Name = Field(description="The argument that holds the command.")
    workdir_argument: Name | None = Field(None, description="The argument that holds the working directory.")


class Agent(Shape):
    """Rules that follow all others when this agent makes the call."""

    permission: Permission = {}


class PolicyFile(Shape):
    """A permission-system policy."""

    schema_address: str = Field("", alias="$schema")
    permission: Permission = {}
    agents: dict[str, Agent] = Field({}, description="Further rules for each named agent.")
    yolo_mode: bool = Field(False, description="Turn every ask into allow, except the built-in self-protection.")
    permission_review_log: bool = Field(True, description="Append each decision to the audit log.")
    authorizer_chain: list[Name] = Field([], description="Authorizer plugins consulted, in order, before a person.")
    prompt_timeout_ms: Positive = Field(600_000, description="How long a prompt waits outside your own terminal.")
    forwarding_timeout_ms: Positive = Field(600_000, description="How long a subagent waits for its parent.")
    pi_infrastructure_read_paths: list[Name] = Field([], description="Outside folders that reading tools may use.")
    shell_tools: dict[str, ShellTool] = Field({}, description="Further tools that run shell commands.")

    debug_log: bool = Field(False, description=_IGNORED)
    double_press_to_confirm: bool = Field(True, description=_IGNORED)
    tool_input_preview_max_length: Positive = Field(200, description=_IGNORED)
    tool_text_summary_max_length: Positive = Field(80, description=_IGNORED)
    prompt_max_rows: Any = Field(None, description=_IGNORED)
    prompt_field_max_width: Any = Field(None, description=_IGNORED)
    review_log_field_max_width: Any = Field(None, description=_IGNORED)
    prompt_notifications: Any = Field(None, description=_IGNORED)
    permission_dialog_keys: Any = Field(None, description=_IGNORED)
