"""A session's side of being a parent: its mailbox, and the answers it gives."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cache

from permission_forwarding import environment
from permission_forwarding.delivery import Delivery
from permission_forwarding.files import write_atomically
from permission_forwarding.folder import remove_abandoned
from permission_forwarding.mailbox import Mailbox, log
from permission_forwarding.models import UNKNOWN_AGENT, ForwardedRequest, ForwardedResponse
from permission_hookspecs import Forwarding
from permission_system import home
from permission_system.background import in_background
from permission_system.deciding import rulers
from permission_system.deciding.call import Call, Outcome, unanswered
from permission_system.events.masking import mask
from permission_system.events.ui_prompt import Display
from permission_system.policy.grants import Asked
from permission_system.steps import Job, Steps

_remove_abandoned_once = cache(remove_abandoned)


class Subagents:
    def __init__(
        self,
        session_id: str,
        settle: Callable[[Call, Future[str]], Steps[Outcome]],
        bequest: Callable[[], list[rulers.Ruler]],
    ) -> None:
        self._session_id = session_id
        self._settle = settle
        self._bequest = bequest
        self._lock = threading.Lock()
        self._root = home.forwarding_dir()
        self._mailbox: Mailbox | None = None
        self._answering: set[Future[None]] = set()

    def serve(self) -> Mailbox:
        """Start picking up request files, in our folder and in the one that pi's subagents use."""
        with self._lock:
            if self._mailbox is None:
                _remove_abandoned_once(self._root)
                self._mailbox = Mailbox([self._root, environment.pi_root(os.environ)], self._session_id, self._receive)
            return self._mailbox

    def variables(self, agent: str | None) -> dict[str, str]:
        write_atomically(self.serve().folder.policy, rulers.to_json(self._bequest()))
        # The subagent may start in another folder, where a relative home would be a different one.
        pinned = {home.VARIABLE: str(home.config_dir())} if os.environ.get(home.VARIABLE) else {}
        return pinned | environment.child_variables(self._root, self._session_id, agent)

    def answer(self, request: ForwardedRequest, withdrawn: Future[str]) -> Steps[ForwardedResponse]:
        """Settle a subagent's request, however it came."""
        try:
            outcome = yield from self._settle(_call(request), withdrawn)
        except ValueError:
            outcome = unanswered("gate_error", "The forwarded request is corrupt: its asks cannot be read.")
        approval = "approved_for_session" if outcome.grant_as_offered else "approved"
        return ForwardedResponse.model_validate(
            {
                "approved": outcome.allowed,
                "state": approval if outcome.allowed else "denied_with_reason",
                "denial_reason": outcome.reason,
                "responder_session_id": self._session_id,
                "resolution": outcome.resolution,
                "digest": request.call and request.call.digest(),
                "decided_by": outcome.by,
                "audited_in": outcome.audited_in,
            }
        )

    def close(self) -> None:
        if self._mailbox:
            wait(list(self._answering), 2)
            self._mailbox.close()

    def _receive(self, delivery: Delivery) -> None:
        job = Job(self._respond(delivery))
        self._answering.add(job.result)
        job.result.add_done_callback(self._answering.discard)
        in_background(job.advance)

    def _respond(self, delivery: Delivery) -> Steps[None]:
        try:
            delivery.respond((yield from self.answer(delivery.request, delivery.withdrawn)))
        except Exception as error:
            delivery.answered = True
            log.error("No response could be given to request %s: %r", delivery.request.id, error)


def _call(request: ForwardedRequest) -> Call:
    whole = request.call
    named = None if request.requester_agent_name == UNKNOWN_AGENT else request.requester_agent_name
    agent = whole.agent if whole else named or None
    call = Call(request.id, "", {}, "", agent, request.requester_session_id, request.turn_id, request.source)
    call.forwarding = Forwarding(requester_agent_name=agent, requester_session_id=request.requester_session_id or None)
    call.asks = tuple(Asked.model_validate(each) for each in request.asks)
    if whole:
        if not call.asks:
            raise ValueError("a subagent forwards only what its own rules ask about")
        call.tool, call.input, call.cwd = whole.tool, whole.input, whole.cwd
        call.preview = request.preview
        return call
    call.hear(Display(request.message, request.source, request.surface, request.value))
    if proposal := request.session_approval:
        value = request.value or ""
        call.asks = tuple(
            Asked(surface=proposal.surface, value=value, grant_pattern=each if mask(each) == each else None)
            for each in proposal.patterns
        )
    return call
