"""Prompts, with the questions and answers of each kind, and grants. Importing this loads no database code."""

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
from permission_system.ledger.models import StrictModel, parse_json, refusing
from permission_system.policy.effects import Effect
from permission_system.policy.grants import Asked, Terms, approvers_for

MAX_ANSWER = 256 * 1024  # characters of JSON
MAX_NOTE = 4000
MOST_USES = 1_000_000

HOST_SANDBOX = "<host-sandbox>"  # stands in for the rule of an ask whose approval lets it leave the host's sandbox

Scope = Literal["once", "session", "project"]


class ApprovalQuestion(WireModel):
    """May this tool call run? `input` is the exact input, and `asks` lists the parts that need approval."""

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
        """How many different people must allow it."""
        return approvers_for(self.asks)

    @property
    def can_count(self) -> bool:
        """Whether an answer may have `uses`: grants can cover the whole call."""
        is_known = self.cwd is not None and bool(self.asks) and not self.always_asks
        return is_known and all(ask.grant_pattern is not None or ask.broad_offer for ask in self.asks)

    @property
    def always_asks(self) -> bool:
        return any(ask.always for ask in self.asks)

    @property
    def leaves_sandbox(self) -> bool:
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
        """Allow the call and, with a wider scope, calls like it.

        `patterns` replace the suggested ones: one for each ask that has a `grant_pattern`. `whole_session` gives a
        subagent's grant to its parent's whole session. `expires_in` is the grant's life in seconds. `broad` takes
        each ask's `broad_offer`, or the narrow offer where it has none. `uses` allows that many calls in all, this
        one included, in the session unless the scope is `project`.

        `input` is the whole input to run in place of the agent's, and `note` is told to its model. They need a
        question that has `can_edit` or `can_note`.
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
        """Refuse the call. The agent is told the reason."""
        return cls._of(action="deny", reason=reason or None)

    @property
    def allowed(self) -> bool:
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
    """The reply to an `AskQuestion`. For each question's id it has the chosen options, or free text."""

    kind: Literal["ask"] = "ask"
    answers: dict[str, tuple[str, ...] | str]


class PlanAnswer(_BaseAnswer):
    """The reply to a `PlanQuestion`: carry the plan out, revise it or drop it."""

    kind: Literal["plan"] = "plan"
    action: Literal["start_execution", "revise_plan", "exit_plan"]
    feedback: _Omissible[str] = None


class RecoveryAnswer(_BaseAnswer):
    """The reply to a `RecoveryQuestion`. `continue_task` is valid only if the question offers it."""

    kind: Literal["recovery"] = "recovery"
    action: Literal["continue", "continue_task", "revise"]
    feedback: _Omissible[str] = None


class McpAnswer(_BaseAnswer):
    """The reply to an `McpQuestion`. Its content reaches whoever asked, and is kept nowhere."""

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
    """From a model, its wire form (where `kind` may be left out) or JSON text. Refuses with `invalid_answer`."""
    with refusing("invalid_answer", f"Not an answer to a prompt of the kind {kind}"):
        return _MODELS[kind].model_validate(parse_json(given) if isinstance(given, str | bytes) else given)


class Edit(WireModel):
    """The input that a person put in place of a call's own, with their note."""

    input: dict[str, Any] = Field(repr=False)
    by: str
    note: str | None = None


class Approval(WireModel):
    """One person's allow, where a rule wants several."""

    by: str
    note: str | None = None


class Outcome(WireModel):
    """How a prompt ended: with an `answer` and who gave it, or without one and `why`.

    Where a rule wants several people, the state stays `pending` until enough are among the `approvers`.
    """

    state: PromptState
    answer: AnyAnswer | None = None
    by: str | None = None
    why: Why | None = None
    approvers: tuple[str, ...] = Field((), exclude_if=operator.not_)


class Prompt(WireModel):
    """A question that waits, or once waited, for a person. Answer it by its `identity`.

    While it is open its question is exact. Once it is settled, secrets in question and answer are masked. `task`,
    `last_message` and `branch` are always masked and cut short, and are erased when it is settled.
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
        return self.identity.prompt_kind

    @property
    def from_subagent(self) -> bool:
        """Whether a subagent asks. A remote agent's own call is forwarded too, but by the session that lists it."""
        origin = self.question.forwarding if isinstance(self.question, ApprovalQuestion) else None
        return origin is not None and origin.requester_session_id != self.identity.session_id


class Grant(Terms):
    """A person's standing permission for calls that match a pattern, in one session or one project."""

    id: str
    scope: Literal["session", "project"]
    project: str | None
    session_id: str | None
    holder: str | None  # the agent that got it; None for the whole session
    created: float
    expires: float | None
    by: str | None
    answer_id: str | None = None  # shared by the grants that one answer created
    agent: str | None = None  # the name of the agent whose call was answered
    uses_left: int | None = None  # the calls that it and the other grants of its answer may still allow, if counted
    tenant: _Omissible[str] = None  # it covers only the calls of this tenant's sessions, or of those with none
