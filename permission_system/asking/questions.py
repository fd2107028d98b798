"""Prompts that are not approvals: questions, plans, recoveries and MCP elicitations."""

from concurrent.futures import Future
from typing import TYPE_CHECKING

from permission_system.asking.dialogs import Dialogs
from permission_system.asking.ui import NobodyThere
from permission_system.errors import PermissionSystemError
from permission_system.prompts.models import AnyAnswer, ApprovalQuestion, Question
from permission_system.steps import Steps

if TYPE_CHECKING:
    import asyncio

    from permission_system.ledger.binding import Binding


class Unanswered(PermissionSystemError):
    """A prompt ended with no answer. `why` is `unavailable`, `timed_out`, `stopped`, `turn_ended` or the like."""

    def __init__(self, why: str) -> None:
        super().__init__(f"The prompt was not answered: {why}")
        self.why = why


def put_question(
    question: Question,
    dialogs: Dialogs | None,
    binding: "Binding",
    timeout: float | None,
    withdrawn: Future[str],
    loop: "asyncio.AbstractEventLoop | None",
) -> Steps[AnyAnswer]:
    from permission_system.prompts.owner import open_prompt

    if isinstance(question, ApprovalQuestion):
        raise TypeError("An approval goes through the policy: use session.authorize")
    if dialogs is None:
        raise Unanswered("unavailable")
    waiter = open_prompt(binding, question, timeout=timeout)
    try:
        outcome = yield from dialogs.attend(waiter, withdrawn, loop)
    except NobodyThere as error:
        raise Unanswered("unavailable") from error
    if outcome.answer is None:
        raise Unanswered(outcome.why or outcome.state)
    return outcome.answer
