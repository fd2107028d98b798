"""What a running service is given: the inbox, the sessions, a state of its own and the event stream."""

import copy
import threading
from collections.abc import Iterable, Mapping
from typing import Self

from permission_hookspecs.events import FormIdentity, PromptIdentity
from permission_hookspecs.tenants import reaches
from permission_system.events.masking import mask, shortened
from permission_system.inbox.form_models import Form, Submission
from permission_system.inbox.models import AnyAnswer, Outcome
from permission_system.inbox.shown import ShownPrompt, exact_answer, shown_prompt
from permission_system.ledger import sessions
from permission_system.ledger.models import Guard, SessionInfo, checked_name, every_item, refusing
from permission_system.ledger.services import Lease, ServiceState
from permission_system.server.service_events import EventIterable, ServiceEvents
from permission_system.steering.models import Placement, StopResult, Ticket
from permission_system.system import PermissionSystem
from permission_system.text import one_line

_LONGEST_PROBLEM = 500


class Service:
    """The one argument of a service's function. Any thread may use it; from async code, use `asyncio.to_thread`.

    What it reads is masked. It acts on behalf of the person named in `by`, and is refused like any client. Once this
    run has ended or another server has taken over, every action is refused as `stale_binding`.
    """

    def __init__(self, system: PermissionSystem, lease: Lease) -> None:
        self.name: str = lease.name
        self.system = system  # for everything else; nothing in it is masked
        self.state = ServiceState(lease.ledger, lease.name, lease)
        self.stopping: threading.Event = threading.Event()  # set when the service is to return
        self._lease = lease
        self._view = system.within(None)
        self._events = ServiceEvents(lease, self.state, self.stopping)

    def within(self, tenants: str | Iterable[str] | None) -> Self:
        """The service as it acts for someone limited to these tenants. `events` and `system` are not limited."""
        limited = copy.copy(self)
        limited._view = self.system.within(tenants)
        if (own := self._view.tenants) is not None:
            asked = limited._view.tenants
            limited._view = self.system.within(own if asked is None else own & asked)
        return limited

    def events(self, *channels: str) -> EventIterable:
        """The events of every process on these channels, or on every broadcast's, for `for` or `async for`.

        It goes on after the last event that this service has handled, or else from when it was first started. An event
        is handled when the loop's body ends without an exception.
        """
        return EventIterable(self._events, channels)

    def prompts(self, *, exact: bool = False) -> list[ShownPrompt]:
        """Every prompt that waits, oldest first. Each is whole, however long. `exact` leaves the secrets in."""
        return [shown_prompt(each, exact) for each in every_item(self._view.inbox.pending)]

    def prompt(self, ref: str, *, exact: bool = False) -> ShownPrompt | None:
        """The prompt with this `ref`, which events call `promptId`. A settled one is as history keeps it."""
        found = self._view.inbox.get(ref)
        return shown_prompt(found, exact) if found else None

    def forms(self) -> list[Form]:
        """Every live form, oldest first."""
        return list(every_item(self._view.forms.pending))

    def form(self, form_instance_id: str) -> Form | None:
        """One form in any state, or None if it is unknown."""
        return self._view.forms.get(form_instance_id)

    def sessions(self) -> list[SessionInfo]:
        """The open sessions, oldest first. Each has the `guard` that binds a message to the turn that it is in."""
        return self._view.steering.sessions()

    def session(self, session_id: str) -> SessionInfo | None:
        """The session with this id, open or closed."""
        row = sessions.get(self.system.ledger, session_id)
        return row.info() if row and reaches(self._view.tenants, session_id) else None

    def answer(
        self,
        identity: PromptIdentity | Mapping[str, object],
        answer: AnyAnswer | Mapping[str, object],
        *,
        by: str,
        operation_id: str | None = None,
    ) -> Outcome:
        """Answer exactly this prompt. An option that was shown masked stands for the exact one."""
        with refusing("not_pending", "Not a prompt's whole identity"):
            identity = PromptIdentity.model_validate(identity)
        if prompt := self._view.inbox.get(identity.prompt_id):
            answer = exact_answer(prompt, answer)
        with self._lease.required():
            return self._view.inbox.answer(identity, answer, by=by, operation_id=operation_id)

    def submit(
        self,
        identity: FormIdentity | Mapping[str, object],
        values: Mapping[str, object],
        *,
        by: str,
        operation_id: str | None = None,
    ) -> Submission:
        """Submit to exactly this form, and wait for its plugin's reply."""
        with self._lease.required():
            return self._view.forms.submit(identity, values, by=_person(by), operation_id=operation_id)

    def dismiss(self, identity: FormIdentity | Mapping[str, object], *, by: str) -> None:
        """Close exactly this form with no values."""
        with self._lease.required():
            self._view.forms.dismiss(identity, by=_person(by))

    def steer(
        self,
        session_id: str,
        text: str,
        *,
        by: str,
        guard: Guard | Mapping[str, object] | None = None,
        message_id: str | None = None,
        placement: Placement = "current_turn",
    ) -> Ticket:
        """Send a message to an agent. The same `message_id` again gets the same ticket, whose text is masked."""
        with self._lease.required():
            ticket = self._view.steering.steer(
                session_id, text, by=_person(by), guard=guard, message_id=message_id, placement=placement
            )
        return ticket.model_copy(update={"text": mask(ticket.text)})

    def stop(
        self,
        session_id: str,
        *,
        by: str,
        turn_id: str | None = None,
        message_id: str | None = None,
        origin_epoch: str | None = None,
        operation_id: str | None = None,
    ) -> StopResult:
        """Interrupt exactly this turn, or take back exactly this message."""
        target = {"turn_id": turn_id, "message_id": message_id, "origin_epoch": origin_epoch}
        with self._lease.required():
            return self._view.steering.stop(session_id, by=_person(by), operation_id=operation_id, wait=0, **target)

    def report(self, problem: str | None) -> None:
        """Show a trouble that the service lives with in `permission-system plugins`. None says that it is over."""
        self._lease.report(problem and as_problem(problem))


def as_problem(text: str) -> str:
    return one_line(shortened(mask(text), _LONGEST_PROBLEM))


def _person(by: str) -> str:
    return checked_name(by, "The person's name")
