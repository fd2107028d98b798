"""A prompt and its outcome, with the questions and answers they hold. Importing this loads no database code."""

from typing import Literal

from pydantic import ConfigDict

from permission_hookspecs.events import PromptIdentity, PromptKind, PromptState, Why
from permission_hookspecs.wire import WireModel
from permission_system.inbox.answers import (
    Answer,
    AnyAnswer,
    AskAnswer,
    McpAnswer,
    PlanAnswer,
    RecoveryAnswer,
    parse_answer,
)
from permission_system.inbox.questions import (
    ApprovalQuestion,
    AskItem,
    AskQuestion,
    McpQuestion,
    PlanQuestion,
    Question,
    RecoveryQuestion,
)
from permission_system.policy.grants import Terms

__all__ = [
    "Answer",
    "AnyAnswer",
    "ApprovalQuestion",
    "AskAnswer",
    "AskItem",
    "AskQuestion",
    "Grant",
    "McpAnswer",
    "McpQuestion",
    "Outcome",
    "PlanAnswer",
    "PlanQuestion",
    "Prompt",
    "PromptIdentity",
    "Question",
    "RecoveryAnswer",
    "RecoveryQuestion",
    "parse_answer",
]


class Outcome(WireModel):
    state: PromptState
    answer: AnyAnswer | None = None
    by: str | None = None
    why: Why | None = None  # set when it ended with no answer


class Prompt(WireModel):
    """While it is open its question is exact. Once it is settled, question and answer are masked."""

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
    state: PromptState = "pending"
    closed: float | None = None
    outcome: Outcome | None = None

    @property
    def kind(self) -> PromptKind:
        return self.identity.prompt_kind


class Grant(Terms):
    """Terms that a person agreed to, and for whom."""

    id: str
    scope: Literal["session", "project"]
    project: str | None
    session_id: str | None
    holder: str | None  # the agent that got it; None for the whole session
    created: float
    expires: float | None
    by: str | None
    answer_id: str | None = None  # shared by the grants that one answer created
