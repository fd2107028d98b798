"""Prompts, with the questions and answers of each kind. Importing this loads no database code."""

import json
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import ConfigDict, Field, JsonValue, StrictBool, model_validator

from permission_hookspecs import Forwarding, Source
from permission_hookspecs.events import PromptIdentity, PromptKind, PromptState, Why, WireModel
from permission_hookspecs.tenants import tenant_field
from permission_system.inbox.changes import FileChange
from permission_system.inbox.grant_model import MOST_USES
from permission_system.ledger.models import StrictModel, parse_json, refusing
from permission_system.policy.effects import Effect
from permission_system.policy.grants import HOST_SANDBOX, Asked, approvers_for

MAX_ANSWER = 256 * 1024  # characters of JSON
MAX_NOTE = 4000

Scope = Literal["once", "session", "project"]


class ApprovalQuestion(WireModel):
    """Asks a person whether a tool call may run. The reply is an `Answer`.

    `tool` and `input` are the call, and `value` is its command, path or target. `asks` lists the parts of the call that
    need approval, each with the grants on offer for it.
    """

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
    changes: tuple[FileChange, ...] = ()  # its edits and writes as diffs; what a file held is erased with the prompt
    can_edit: bool = False  # an answer may have `input`, since the agent can run an edited call
    can_note: bool = False  # an answer may have a `note`, since the agent can pass one to its model
    edited_by: str | None = None  # who changed the agent's call into this one

    @property
    def approvers(self) -> int:
        """The number of different people who must allow the call."""
        return approvers_for(self.asks)

    @property
    def can_count(self) -> bool:
        """Whether an answer may allow the call several times, with `uses`. That needs a grant for every part."""
        is_known = self.cwd is not None and bool(self.asks) and not self.always_asks
        return is_known and all(ask.grant_pattern is not None or ask.broad_offer for ask in self.asks)

    @property
    def always_asks(self) -> bool:
        """Whether a rule says to ask about this call every time, so that an answer can give no grant."""
        return any(ask.always for ask in self.asks)

    @property
    def leaves_sandbox(self) -> bool:
        """Whether allowing the call lets it run outside the agent's sandbox."""
        return any(ask.pattern == HOST_SANDBOX for ask in self.asks)


class AskItem(WireModel):
    """One question of an `AskQuestion`. The person picks one option, or several if `multi`, or writes text."""

    id: str
    text: str
    options: tuple[str, ...] = ()
    multi: bool = False


class AskQuestion(WireModel):
    """One or more questions from an agent to a person. The reply is an `AskAnswer`."""

    kind: Literal["ask"] = "ask"
    questions: tuple[AskItem, ...] = Field(min_length=1)


class PlanQuestion(WireModel):
    """A plan that an agent wants to carry out. The reply is a `PlanAnswer`."""

    kind: Literal["plan"] = "plan"
    plan: str


class RecoveryQuestion(WireModel):
    """A tool has failed, and the agent proposes what to do next. The reply is a `RecoveryAnswer`."""

    kind: Literal["recovery"] = "recovery"
    tool: str
    diagnosis: str
    next_action: str
    offers_continue_task: bool = False


class McpQuestion(WireModel):
    """An MCP server wants content that fits `requested_schema`, or a visit to `url`. The reply is an `McpAnswer`."""

    kind: Literal["mcp"] = "mcp"
    server: str
    message: str
    requested_schema: dict[str, Any] | None = None
    url: str | None = None


Question = Annotated[
    ApprovalQuestion | AskQuestion | PlanQuestion | RecoveryQuestion | McpQuestion, Field(discriminator="kind")
]


_T = TypeVar("_T")
# No lambdas here: pydantic would turn a Ctrl-C that lands in one into an error of its own.
_Omissible = Annotated[_T | None, Field(exclude_if=partial(operator.is_, None))]


class _BaseAnswer(StrictModel):
    """In every kind of answer, unknown, repeated and null keys are errors."""

    @model_validator(mode="before")
    @classmethod
    def _has_no_null(cls, given: Any) -> Any:
        if isinstance(given, dict) and None in given.values():
            raise ValueError(f"{next(key for key in given if given[key] is None)!r} is null; leave it out instead")
        return given

    @property
    def rejects(self) -> bool:
        """Whether the answer says no: it denies, declines, cancels, drops a plan or asks for a revision."""
        return getattr(self, "action", None) in ("deny", "revise_plan", "exit_plan", "revise", "decline", "cancel")


class Answer(_BaseAnswer):
    """A person's answer to whether a tool call may run. Build it with `allow` or `deny`."""

    kind: Literal["approval"] = "approval"
    action: Literal["allow", "deny"]
    scope: Scope = "once"
    patterns: _Omissible[tuple[Annotated[str, Field(pattern=r"\S")], ...]] = None
    broad: Annotated[StrictBool, Field(exclude_if=operator.not_)] = False
    whole_session: StrictBool = False
    expires_in: _Omissible[Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]] = None
    reason: _Omissible[str] = None
    uses: _Omissible[Annotated[int, Field(ge=1, le=MOST_USES, strict=True)]] = None
    input: _Omissible[dict[str, JsonValue]] = Field(None, repr=False)
    note: _Omissible[str] = None

    @classmethod
    def allow(
        cls,
        scope: Scope = "once",
        patterns: Sequence[str] | None = None,
        whole_session: bool = False,
        expires_in: float | None = None,
        *,
        broad: bool = False,
        uses: int | None = None,
        input: Mapping[str, Any] | None = None,
        note: str | None = None,
    ) -> Self:
        """Return an answer that allows the call. Raises a `Refusal` if the arguments do not go together.

        With the `scope` `"session"` or `"project"`, it also gives a grant, which allows later calls like this one.
        These arguments shape the grant:

        - `patterns` replace the patterns that the prompt offers. Give one for each ask that has a `grant_pattern`.
        - `broad` takes each ask's `broad_offer`, or its pattern if it has no broad offer.
        - `whole_session` gives the grant to the parent's whole session, and not only to the subagent that asks.
        - `expires_in` ends the grant after that many seconds.
        - `uses` allows that many calls in all, counting this one. They count in the session, unless the scope is
          `"project"`.

        `input` is a whole input to run in place of the agent's, and needs a question that has `can_edit`. `note` is
        passed to the agent's model, and needs a question that has `can_note`.
        """
        return cls._of(
            action="allow",
            scope=scope,
            patterns=patterns,
            whole_session=whole_session,
            expires_in=expires_in,
            broad=broad,
            uses=uses,
            input=dict(input) if isinstance(input, Mapping) else input,
            note=note or None,
        )

    @classmethod
    def deny(cls, reason: str | None = None) -> Self:
        """Return an answer that denies the call. The agent is told the `reason`."""
        return cls._of(action="deny", reason=reason or None)

    @property
    def allowed(self) -> bool:
        """Whether the answer allows the call."""
        return self.action == "allow"

    @classmethod
    def _of(cls, **fields: Any) -> Self:
        with refusing("invalid_answer", "Not a valid answer"):
            return cls.model_validate({name: value for name, value in fields.items() if value is not None})

    @model_validator(mode="before")
    @classmethod
    def _counts_in_session(cls, given: Any) -> Any:
        is_counted = isinstance(given, dict) and "uses" in given and given.get("scope", "once") == "once"
        return given | {"scope": "session"} if is_counted else given

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.allowed and (self.uses, self.input, self.note) != (None, None, None):
            raise ValueError("a denial has a reason, and no uses, input or note")
        if self.input is not None and self.scope != "once":
            raise ValueError("an edited call is allowed once, with no grant")
        if self.input is not None:
            json.dumps(self.input, allow_nan=False)  # NaN would arrive as null
        if not self.allowed and self.scope != "once":
            raise ValueError("a denial has no scope")
        if self.scope == "once" and (self.patterns is not None or self.broad or self.whole_session or self.expires_in):
            raise ValueError("patterns, broad, wholeSession and expiresIn need the scope session or project")
        if self.broad and self.patterns is not None:
            raise ValueError("give patterns or broad, not both")
        if self.allowed and self.reason is not None:
            raise ValueError("only a denial has a reason")
        return self


class AskAnswer(_BaseAnswer):
    """The reply to an `AskQuestion`. `answers` maps each question's id to the chosen options, or to free text."""

    kind: Literal["ask"] = "ask"
    answers: dict[str, tuple[str, ...] | str]


class PlanAnswer(_BaseAnswer):
    """The reply to a `PlanQuestion`: carry the plan out, revise it or drop it."""

    kind: Literal["plan"] = "plan"
    action: Literal["start_execution", "revise_plan", "exit_plan"]
    feedback: _Omissible[str] = None


class RecoveryAnswer(_BaseAnswer):
    """The reply to a `RecoveryQuestion`: continue, continue for the whole task, or revise the next step.

    The action `continue_task` is valid only if the question offers it.
    """

    kind: Literal["recovery"] = "recovery"
    action: Literal["continue", "continue_task", "revise"]
    feedback: _Omissible[str] = None


class McpAnswer(_BaseAnswer):
    """The reply to an `McpQuestion`. Its `content` is passed to whoever asked, and is not kept afterwards."""

    kind: Literal["mcp"] = "mcp"
    action: Literal["accept", "decline", "cancel"]
    content: _Omissible[dict[str, Any]] = Field(None, repr=False)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.rejects and self.content is not None:
            raise ValueError("only accept has content")
        return self


AnyAnswer = Annotated[Answer | AskAnswer | PlanAnswer | RecoveryAnswer | McpAnswer, Field(discriminator="kind")]

_MODELS: Mapping[PromptKind, type[AnyAnswer]] = {
    "approval": Answer,
    "ask": AskAnswer,
    "plan": PlanAnswer,
    "recovery": RecoveryAnswer,
    "mcp": McpAnswer,
}


def parse_answer(kind: PromptKind, given: AnyAnswer | Mapping[str, Any] | str | bytes) -> AnyAnswer:
    """Return the answer to a prompt of this kind, from a model, a dict or JSON text.

    A dict or text may leave out `kind`. Raises a `Refusal` with the code `invalid_answer` if it is not such an answer.
    """
    with refusing("invalid_answer", f"Not an answer to a prompt of the kind {kind}"):
        return _MODELS[kind].model_validate(parse_json(given) if isinstance(given, str | bytes) else given)


class Edit(WireModel):
    """A person's change to a tool call: the `input` to run instead, who wrote it, and their note."""

    input: dict[str, Any] = Field(repr=False)
    by: str
    note: str | None = None


class Approval(WireModel):
    """One person's approval of a call that needs several people's."""

    by: str
    note: str | None = None


class Outcome(WireModel):
    """How a prompt ended. It has the `answer` and who gave it (`by`), or else `why` there was no answer.

    If a call needs several people's approval, `state` stays `pending` until `approvers` lists enough of them.
    """

    state: PromptState
    answer: AnyAnswer | None = None
    by: str | None = None
    why: Why | None = None
    approvers: tuple[str, ...] = Field((), exclude_if=operator.not_)


class Prompt(WireModel):
    """A question that is waiting for a person, or once was. To answer it, pass its `identity` to `Inbox.answer`.

    `ref` is the short id that commands take. While the prompt is open, its `question` is exact. Once it has ended,
    secrets in the question and the answer are masked. `task`, `last_message` and `branch` are always masked and
    shortened, and are erased when it ends.
    """

    model_config = ConfigDict(ser_json_inf_nan="strings")  # or a NaN in the input would be shown as null

    ref: str  # stands for the whole identity
    identity: PromptIdentity
    request_id: str
    agent: str | None
    cwd: str | None
    project: str | None
    question: Question
    created: float
    expires: float | None
    needs_confirmation: bool = False  # an answer counts only once the agent's own program is seen to follow it
    dialog_only: bool = False  # it can be answered only in that program's dialog
    hint: str | None = None  # with `dialog_only`: where to answer, and why not here
    leaves_sandbox: bool = False  # an approval lets the call run outside the sandbox of the agent's program
    task: str | None = None  # what the agent was last told to do
    last_message: str | None = None  # what it said before it asked
    branch: str | None = None  # of the git checkout that it works in
    key: str | None = None  # of a call that can be resumed: its prompt stays open when the agent's program ends
    approvals: tuple[Approval, ...] = ()  # so far, where a rule wants several people
    state: PromptState = "pending"
    closed: float | None = None
    outcome: Outcome | None = None
    tenant: str | None = tenant_field()

    @property
    def kind(self) -> PromptKind:
        """The kind of its question: `approval`, `ask`, `plan`, `recovery` or `mcp`."""
        return self.identity.prompt_kind

    @property
    def from_subagent(self) -> bool:
        """Whether the call was made by a subagent, and not by the session's own agent, local or remote."""
        origin = self.question.forwarding if isinstance(self.question, ApprovalQuestion) else None
        return origin is not None and origin.requester_session_id != self.identity.session_id
