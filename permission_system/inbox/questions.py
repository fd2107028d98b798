"""What an agent can ask, one model for each kind of prompt."""

from typing import Annotated, Any, Literal

from pydantic import Field

from permission_hookspecs import Forwarding, Source
from permission_hookspecs.wire import WireModel
from permission_system.policy.effects import Effect
from permission_system.policy.grants import Asked


class ApprovalQuestion(WireModel):
    kind: Literal["approval"] = "approval"
    tool: str
    input: Any
    source: Source = "tool_call"
    surface: str | None = None
    value: str | None = None
    message: str = ""
    preview: str | None = None
    cwd: str | None = None
    asks: tuple[Asked, ...] = ()
    forwarding: Forwarding | None = None
    effect: Effect | None = None  # the worst that any part of the call does, unless it is only described

    @property
    def always_asks(self) -> bool:
        return any(ask.always for ask in self.asks)


class AskItem(WireModel):
    id: str
    text: str
    options: tuple[str, ...] = ()
    multi: bool = False


class AskQuestion(WireModel):
    kind: Literal["ask"] = "ask"
    questions: tuple[AskItem, ...] = Field(min_length=1)


class PlanQuestion(WireModel):
    kind: Literal["plan"] = "plan"
    plan: str


class RecoveryQuestion(WireModel):
    kind: Literal["recovery"] = "recovery"
    tool: str
    diagnosis: str
    next_action: str
    offers_continue_task: bool = False


class McpQuestion(WireModel):
    """An MCP server's elicitation: content that fits `requested_schema`, or a visit to `url`."""

    kind: Literal["mcp"] = "mcp"
    server: str
    message: str
    requested_schema: dict[str, Any] | None = None
    url: str | None = None


Question = Annotated[
    ApprovalQuestion | AskQuestion | PlanQuestion | RecoveryQuestion | McpQuestion, Field(discriminator="kind")
]
