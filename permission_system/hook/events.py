"""What a host tells its hook, and what the hook says back, in terms common to all hosts."""

import json
from typing import Any, Literal, NamedTuple

from pydantic import AliasChoices, BaseModel, Field, ValidationError, field_validator

from permission_system.errors import PermissionSystemError

HookEventKind = Literal[
    "start",  # of a session or a subagent
    "message",  # the person's, which begins a turn
    "before_tool",
    "host_prompt",  # the host is about to ask in its own dialog
    "after_tool",
    "after_batch",  # every call of one model reply has a result, whether it ran or not
    "finishing",  # the model has said its last word; the hook can still give it more to do
    "broken_off",  # the turn is over and cannot go on
    "subagent_end",
    "end",
]


class BadInput(PermissionSystemError):
    pass


class BatchedCall(BaseModel):
    tool_use_id: str
    tool_response: Any = None


class HookEvent(BaseModel):
    name: str = Field(validation_alias="hook_event_name")
    session_id: str | None = None
    turn_id: str | None = Field(default=None, validation_alias=AliasChoices("turn_id", "prompt_id"))
    agent_id: str | None = None
    agent_type: str | None = None
    cwd: str | None = None
    transcript_path: str | None = None
    permission_mode: str | None = None
    tool_name: str = ""
    tool_input: dict[str, Any] = Field(default_factory=dict)
    tool_use_id: str | None = None
    permission_suggestions: Any = None
    tool_calls: list[BatchedCall] = Field(default_factory=list)

    @field_validator("cwd")
    @classmethod
    def _is_a_path(cls, cwd: str | None) -> str | None:
        """A `pattern` would also refuse a name that is not UTF-8."""
        if cwd and "\0" in cwd:
            raise ValueError("a path cannot hold a NUL character")
        return cwd


class HookReply(NamedTuple):
    verdict: Literal["allow", "deny", "ask"] | None = None  # with none, the host's own rules decide
    reason: str = ""
    context: str = ""  # steering messages for the model
    halt: bool = False  # the turn was stopped


class ObservedResult(NamedTuple):
    """What became of a call that the host had in its dialog."""

    fate: Literal["ran", "declined", "refused", "unknown"]  # declined by the person, refused by anything else
    feedback: str | None = None


def parse(data: bytes) -> HookEvent:
    try:
        # Unlike pydantic's parser, this one takes a BOM and the lone surrogates that JavaScript writes.
        fields = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"its input is not JSON that can be read: {error}") from None
    if not isinstance(fields, dict):
        raise BadInput("its input is not a JSON object")
    try:
        return HookEvent.model_validate(fields)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:3])
        raise BadInput(f"its input is not a hook event: {'; '.join(problems)}") from None
