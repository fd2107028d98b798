"""Routes a session's requests other than approvals, and its subagents', to the first agent that has a UI."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from permission_forwarding.folder import BadFile
from permission_forwarding.models import ForwardedRequest
from permission_forwarding.requester import ParentGone, Withdrawn
from permission_system.concurrency import Job, Steps, in_background, set_result_once, timeouts
from permission_system.errors import PermissionSystemError, Refusal
from permission_system.gate import reasons
from permission_system.gate.ask_parent import Link, Sender
from permission_system.gate.ask_person import Dialogs
from permission_system.gate.ui import NobodyThere
from permission_system.inbox.checks import check_question
from permission_system.inbox.models import AnyAnswer, Question, parse_answer
from permission_system.ledger.models import refusing
from permission_system.policy.files import PolicySettings
from permission_system.store import Seat, Store

# Prompts that are not approvals: questions, plans, recoveries and MCP elicitations.


if TYPE_CHECKING:
    import asyncio

    from permission_system.ledger.owner import OwnedSession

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


def put_question(inquiry: Inquiry, dialogs: Dialogs, binding: "OwnedSession") -> Steps[AnyAnswer]:
    """List it in the inbox, and show it in the session's own UI if there is one."""
    from permission_system.inbox.pending_prompts import open_prompt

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
    except (ParentGone, BadFile, Refusal, OSError) as error:
        raise Unanswered("unavailable") from error


def timeout_ms(seconds: float | None) -> float | None:
    return None if seconds in (None, math.inf) else float(seconds or 0) * 1000


if TYPE_CHECKING:
    from permission_system.inbox.published_forms import Publication

_CLOSING_SECONDS = 2.0


class WaitingCalls(Protocol):
    def __call__(
        self, withdrawn: Future[str], turn_id: str | None, *, stoppable: bool
    ) -> AbstractContextManager[None]: ...


class Inquiries:
    def __init__(
        self,
        session: Any,
        dialogs: Dialogs | None,
        seat: Seat,
        store: Store,
        parent: "Inquiries | None",
        link: Link | None,
        waiting: WaitingCalls,
        settings: Callable[[], PolicySettings],
    ) -> None:
        """`parent` is in this process. `link` is given if the session has no UI, and its parent is in another."""
        self._session = session
        self._dialogs = dialogs
        self._seat = seat
        self._store = store
        self._parent = parent
        self._link = link
        self._waiting = waiting
        self._settings = settings

    def put(self, inquiry: Inquiry, *, stoppable: bool = True) -> Steps[AnyAnswer]:
        """Raises Unanswered."""
        with self._waiting(inquiry.withdrawn, inquiry.sender.turn_id, stoppable=stoppable):
            if inquiry.withdrawn.done():
                raise Unanswered(reasons.why(inquiry.withdrawn.result()))
            if self._parent:
                return (yield from self._parent.put(inquiry, stoppable=False))  # Stop finds it here
            if link := self._link_for_inquiries():
                return (yield from forward_question(inquiry, link, self._settings().forwarding_timeout_ms / 1000))
            if self._dialogs is None:
                raise Unanswered("unavailable")
            if inquiry.timeout is None and not self._dialogs.wait_without_limit:
                inquiry = inquiry._replace(timeout=self._settings().prompt_timeout_ms / 1000)
            with timeouts.within(inquiry.timeout):
                return (yield from put_question(inquiry, self._dialogs, self._seat.binding))

    def follow(self, publication: "Publication", sender: Sender) -> None:
        """Take a subagent's form to its parent, and cancel a blocking one if a turn above it is stopped."""
        withdrawn: Future[str] = Future()
        publication.future.add_done_callback(lambda _: set_result_once(withdrawn, "The form is closed."))
        in_background(Job(self._follow(publication, sender, withdrawn)).advance)

    def show_form(self, request: ForwardedRequest, sender: Sender, withdrawn: Future[str]) -> Steps[dict[str, Any]]:
        """For a subagent in another process. Returns the fields of the response."""
        from permission_system.gate.forwarded_forms import ForwardedForm, show_form

        form = ForwardedForm.model_validate(request.form)
        with self._waiting(withdrawn, sender.turn_id if form.blocking else None, stoppable=form.blocking):
            if not (link := self._link_for_inquiries()):
                outcome = yield from show_form(form, sender, request.timeout(), self._session, self._store, withdrawn)
                why = None if outcome.state == "accepted" else outcome.why or outcome.state
                return {"values": outcome.values, "why": why, "decided_by": outcome.by}
            passed_on = request.model_copy(update={"target_session_id": link.session_id})
            try:
                response = yield from link.send(passed_on, math.inf, withdrawn)
            except Withdrawn:
                return {"why": reasons.why(withdrawn.result())}
            except ParentGone:
                return {"why": "closed"}
            return response.model_dump(include={"values", "why", "decided_by", "denial_reason"}, by_alias=False)

    def end_grants_of(self, subagent: Sender) -> Steps[None]:
        """A subagent's session grants are kept where its asks are shown."""
        if self._parent:
            yield from self._parent.end_grants_of(subagent)
        elif link := self._link_for_inquiries():
            request = link.request(subagent, message="A subagent has ended", closing=True)
            with suppress(ParentGone, OSError, ValueError):  # at the latest they end with the parent's session
                yield from link.send(request, _CLOSING_SECONDS, Future())
        elif self._dialogs and self._store.exists():
            with suppress(Refusal):
                self._store.grants.drop_holder(self._session.id, subagent.session_id)

    def _follow(self, publication: "Publication", sender: Sender, withdrawn: Future[str]) -> Steps[None]:
        from permission_system.gate.forwarded_forms import forward_form

        blocking = publication.form.blocking
        with self._waiting(withdrawn, sender.turn_id if blocking else None, stoppable=blocking):
            if link := self._link_for_inquiries():
                yield from forward_form(publication, link, sender, self._store, withdrawn)
            yield (withdrawn,)
            publication.cancel(reasons.why(withdrawn.result()))

    def _link_for_inquiries(self) -> Link | None:
        """None where the parent takes only approvals, as pi and servers do. The inbox then has the rest."""
        if self._parent:
            return self._parent._link_for_inquiries()
        return self._link if self._link and self._link.takes_inquiries() else None
