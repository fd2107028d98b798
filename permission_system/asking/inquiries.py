"""Routes a session's requests other than approvals, and its subagents', to the first agent that has a UI."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any, Protocol

from permission_forwarding.models import ForwardedRequest
from permission_forwarding.requester import ParentGone, Withdrawn
from permission_system.asking.dialogs import Dialogs
from permission_system.asking.parent import Link, Sender
from permission_system.asking.questions import Inquiry, Unanswered, forward_question, put_question
from permission_system.background import in_background, offer
from permission_system.deciding import reasons
from permission_system.ledger import patience
from permission_system.ledger.refusals import Refusal
from permission_system.policy.layers import Settings
from permission_system.prompts.models import AnyAnswer
from permission_system.steps import Job, Steps
from permission_system.store import Seat, Store

if TYPE_CHECKING:
    from permission_system.forms.owner import Publication

_CLOSING_SECONDS = 2.0


class Waiting(Protocol):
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
        waiting: Waiting,
        settings: Callable[[], Settings],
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
            with patience.within(inquiry.timeout):
                return (yield from put_question(inquiry, self._dialogs, self._seat.binding))

    def follow(self, publication: "Publication", sender: Sender) -> None:
        """Take a subagent's form to its parent, and cancel a blocking one if a turn above it is stopped."""
        withdrawn: Future[str] = Future()
        publication.future.add_done_callback(lambda _: offer(withdrawn, "The form is closed."))
        in_background(Job(self._follow(publication, sender, withdrawn)).advance)

    def show_form(self, request: ForwardedRequest, sender: Sender, withdrawn: Future[str]) -> Steps[dict[str, Any]]:
        """For a subagent in another process. Returns the fields of the response."""
        from permission_system.asking.forms import ForwardedForm, show_form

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
        from permission_system.asking.forms import forward_form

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
