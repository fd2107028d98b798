"""Prompts that are not approvals: questions, plans, recoveries and MCP elicitations."""

import math
from concurrent.futures import Future
from typing import TYPE_CHECKING, NamedTuple

from permission_forwarding.folder import Unreadable
from permission_forwarding.requester import ParentGone, Withdrawn
from permission_system.asking.dialogs import Dialogs
from permission_system.asking.parent import Link, Sender
from permission_system.asking.ui import NobodyThere
from permission_system.deciding import reasons
from permission_system.errors import PermissionSystemError
from permission_system.ledger.refusals import Refusal, refusing
from permission_system.prompts.checks import check_question
from permission_system.prompts.models import AnyAnswer, Question, parse_answer
from permission_system.steps import Steps

if TYPE_CHECKING:
    import asyncio

    from permission_system.ledger.binding import Binding

_GRACE_SECONDS = 1.0  # so that it is the parent that records a timeout


class Unanswered(PermissionSystemError):
    """A prompt ended with no answer. `why` is `unavailable`, `timed_out`, `stopped`, `turn_ended` or the like."""

    def __init__(self, why: str) -> None:
        super().__init__(f"The prompt was not answered: {why}")
        self.why = why


class Inquiry(NamedTuple):
    """A question on its way to a person."""

    question: Question
    sender: Sender
    timeout: float | None  # None leaves it to the policy of the session that shows it
    loop: "asyncio.AbstractEventLoop | None"
    withdrawn: Future[str]


def put_question(inquiry: Inquiry, dialogs: Dialogs, binding: "Binding") -> Steps[AnyAnswer]:
    """List it in the inbox, and show it in the session's own UI if there is one."""
    from permission_system.prompts.owner import open_prompt

    question, sender, timeout, loop, withdrawn = inquiry
    in_turn = sender.turn_id == binding.turn_id
    waiter = open_prompt(binding, question, timeout=timeout, agent=sender.agent, in_turn=in_turn)
    try:
        outcome = yield from dialogs.attend(waiter, withdrawn, loop)
    except NobodyThere as error:
        raise Unanswered("unavailable") from error
    if outcome.answer is None:
        raise Unanswered(outcome.why or outcome.state)
    return outcome.answer


def forward_question(inquiry: Inquiry, link: Link, forwarding_timeout: float) -> Steps[AnyAnswer]:
    """Put it to a parent in another process."""
    question, sender, timeout, _, withdrawn = inquiry
    with refusing("invalid_request", "The prompt cannot be shown"):
        check_question(question)
        request = link.request(
            sender,
            message=f"A subagent has a question of the kind {question.kind}",
            question=question.to_wire(),
            timeout_ms=timeout_ms(timeout),
        )
    try:
        seconds = forwarding_timeout if timeout is None else timeout + _GRACE_SECONDS
        response = yield from link.send(request, seconds, withdrawn)
        if response.answer is None:
            raise Unanswered(response.why or "unavailable")
        return parse_answer(question.kind, response.answer)
    except Withdrawn:
        raise Unanswered(reasons.why(withdrawn.result())) from None
    except TimeoutError:
        raise Unanswered("timed_out") from None
    except (ParentGone, Unreadable, Refusal, OSError) as error:
        raise Unanswered("unavailable") from error


def timeout_ms(seconds: float | None) -> float | None:
    return None if seconds in (None, math.inf) else float(seconds or 0) * 1000
