"""Routes questions, a session's own and its subagents', to the first agent that has a UI."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from permission_forwarding.folder import BadFile
from permission_forwarding.requester import ParentGone, Withdrawn
from permission_system.concurrency import CancelToken, Steps, timeouts
from permission_system.errors import PermissionSystemError, Refusal
from permission_system.gate import reasons
from permission_system.gate.ask_parent import Link, Sender
from permission_system.gate.gate import Gate
from permission_system.gate.ui import NobodyThere
from permission_system.inbox import away
from permission_system.ledger.models import refusing

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from permission_system.inbox.models import AnyAnswer, Question

_GRACE_SECONDS = 1.0  # so that it is the parent that records a timeout
_CLOSING_SECONDS = 2.0


class Unanswered(PermissionSystemError):
    """A prompt ended with no answer. `why` is `unavailable`, `timed_out`, `stopped`, `turn_ended` or the like."""

    def __init__(self, why: str, cause: str | None = None) -> None:
        super().__init__(f"The prompt was not answered: {why}" + (f". {cause}" if cause else ""))
        self.why = why


class Inquiry(NamedTuple):
    """A question, plan, recovery or MCP elicitation on its way to a person."""

    question: "Question"
    sender: Sender
    timeout: float | None  # None leaves it to the policy of the session that shows it
    loop: "AbstractEventLoop | None"
    cancel: CancelToken


class Inquiries:
    """Takes a session's requests other than approvals to its UI, or else up to its parent."""

    def __init__(self, gate: Gate, parent: "Inquiries | None", link: Link | None) -> None:
        """`parent` is in this process. `link` is given if the session has no UI, and its parent is in another."""
        self._session = gate.session
        self._gate = gate
        self._parent = parent
        self._link = link

    def put(self, inquiry: Inquiry, *, stoppable: bool = True) -> "Steps[AnyAnswer]":
        """Raises Unanswered."""
        with self._gate.waiting(inquiry.cancel, inquiry.sender.turn_id, stoppable=stoppable):
            if inquiry.cancel.cancelled:
                raise Unanswered(reasons.why(inquiry.cancel.reason))
            if self._parent:
                return (yield from self._parent.put(inquiry, stoppable=False))  # Stop finds it here
            if link := self._link if self._link and self._link.is_server else self.link():
                seconds = away.stretched(self._gate.policies.settings().forwarding_timeout_ms / 1000)
                return (yield from _forward_question(inquiry, link, seconds))
            return (yield from self._show_question(inquiry))

    def end_grants_of(self, subagent: Sender) -> Steps[None]:
        """A subagent's session grants are kept where its asks are shown."""
        if self._parent:
            yield from self._parent.end_grants_of(subagent)
        elif link := self.link():
            request = link.request(subagent, message="A subagent has ended", closing=True)
            with suppress(ParentGone, OSError, ValueError):  # at the latest they end with the parent's session
                yield from link.send(request, _CLOSING_SECONDS, CancelToken())
        elif self._gate.dialogs and self._session.system.has_ledger():
            with suppress(Refusal):
                self._session.system.grants.drop_holder(self._session.id, subagent.session_id)

    def _show_question(self, inquiry: Inquiry) -> "Steps[AnyAnswer]":
        """List it in the inbox, and show it in the session's own UI if there is one."""
        question, sender, timeout, loop, cancel = inquiry
        if not (dialogs := self._gate.dialogs):
            raise Unanswered("unavailable")
        from permission_system.inbox.prompts import open_prompt

        if timeout is None and not dialogs.wait_without_limit:
            timeout = self._gate.policies.settings().prompt_timeout_ms / 1000
        with timeouts.within(timeout):
            owned = self._session.owned()
            in_turn = sender.turn_id == owned.turn_id
            pending = open_prompt(
                owned,
                question,
                timeout=timeout,
                agent=sender.agent,
                in_turn=in_turn,
                waits_while_away=inquiry.timeout is None,
            )
            try:
                outcome = yield from dialogs.attend(lambda _: pending, cancel, loop)
            except NobodyThere as error:
                raise Unanswered("unavailable") from error
        if outcome.answer is None:
            raise Unanswered(outcome.why or outcome.state)
        return outcome.answer

    def link(self) -> Link | None:
        """To a parent in another process. None if it is pi, which takes only approvals, or a server."""
        if self._parent:
            return self._parent.link()
        return self._link if self._link and self._link.takes_inquiries() else None


def _forward_question(inquiry: Inquiry, link: Link, forwarding_timeout: float) -> "Steps[AnyAnswer]":
    """Put it to a parent in another process."""
    from permission_system.inbox.checks import check_question
    from permission_system.inbox.models import parse_answer

    question, sender, timeout, _, cancel = inquiry
    with refusing("invalid_request", "The prompt cannot be shown"):
        check_question(question)
        request = link.request(
            sender,
            message=f"A subagent has a question of the kind {question.kind}",
            question=question.to_wire(),
            timeout_ms=None if timeout is None or timeout == math.inf else float(timeout) * 1000,
        )
    try:
        seconds = forwarding_timeout if timeout is None else timeout + _GRACE_SECONDS
        response = yield from link.send(request, seconds, cancel)
        if response.answer is None:
            raise Unanswered(response.why or "unavailable", response.denial_reason if response.resolution else None)
        return parse_answer(question.kind, response.answer)
    except Withdrawn:
        raise Unanswered(reasons.why(cancel.reason)) from None
    except TimeoutError:
        raise Unanswered("timed_out") from None
    except (ParentGone, BadFile, Refusal, OSError) as error:
        raise Unanswered("unavailable") from error
