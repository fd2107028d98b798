"""The path of every call: rules, grants, authorizers, then whoever can be asked. Any failure denies."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from pydantic_core import to_jsonable_python

from permission_forwarding.requester import ParentGone
from permission_system.asking.hosted import HostedCall
from permission_system.asking.parent import PARENT_GONE
from permission_system.asking.route import Ask, Route, display_of
from permission_system.background import offer, running_loop
from permission_system.deciding import authorizers, reasons
from permission_system.deciding.call import Call, Outcome, unanswered
from permission_system.deciding.granted import Granted
from permission_system.deciding.judge import Judge, Judgement
from permission_system.deciding.recorder import Recorder
from permission_system.errors import PermissionSystemError
from permission_system.events.masking import mask
from permission_system.ledger import patience
from permission_system.policy import PolicyError
from permission_system.policy.grants import Asked
from permission_system.registry import Registry
from permission_system.steps import Steps

MOST_WAITING = 10_000

log = logging.getLogger("permission_system.gate")


class Gate:
    def __init__(
        self, judge: Judge, granted: Granted, route: Route, plugins: Registry, recorder: Recorder, session: Any
    ) -> None:
        self._judge = judge
        self._granted = granted
        self._route = route
        self._plugins = plugins
        self._recorder = recorder
        self._session = session
        self._waiting: dict[Future[str], str | None] = {}  # with the turn that each belongs to
        self._changed = threading.Condition()
        self._closed = False
        self._loop = running_loop()  # where an async UI shows the prompts of subagents in other processes

    def by_rule(self, call: Call, cancelled: str | None) -> Outcome | None:
        """Settle the call if that needs nobody else. It waits for nothing but plugins that describe tools."""
        outcome, call.first_asks = self._judged(call)  # even if it is cancelled, the log says what the call was
        if self._closed or cancelled:
            outcome = unanswered("cancelled", cancelled or "The session is closed.")
        return outcome and self.record(call, outcome)

    def settle(self, call: Call, withdrawn: Future[str]) -> Steps[Outcome]:
        """Whatever it takes to settle the call, until `withdrawn` is done."""
        outcome = unanswered("cancelled", "The call was interrupted.")
        # A subagent in this system records its own call, and a bus has one decision for each request.
        original = self._recorder.forwarded.get(call.request_id) if call.forwarding else None
        if original:
            call.loop = original.loop
        elif call.forwarding and self._loop and self._loop.is_running():
            call.loop = self._loop
        with self.waiting(withdrawn, call.turn_id):
            try:
                with patience.within(self._judge.policy.settings(self._judge.project).prompt_timeout_ms / 1000):
                    outcome = yield from self._decide(call, withdrawn)
            except Exception as error:
                outcome = _failure(error)
            finally:
                if isinstance(withdrawn, HostedCall):
                    outcome = withdrawn.confirm(outcome)
                outcome = outcome if original else self.record(call, outcome)
        return outcome

    def record(self, call: Call, outcome: Outcome) -> Outcome:
        project = self._judge.project
        try:
            audited = self._judge.policy.settings(project).permission_review_log
        except PolicyError:
            audited = True
        return self._recorder.record(call, outcome, project, audited, self._session)

    @contextmanager
    def waiting(self, withdrawn: Future[str], turn_id: str | None) -> Iterator[None]:
        """While inside, the end of that turn or of the session completes `withdrawn`."""
        with self._changed:
            if self._closed:
                offer(withdrawn, "The session is closed.")
            elif len(self._waiting) >= MOST_WAITING:
                offer(withdrawn, f"The session already has its limit of {MOST_WAITING:,} calls waiting.")
            self._waiting[withdrawn] = turn_id
        try:
            yield
        finally:
            with self._changed:
                self._waiting.pop(withdrawn, None)
                self._changed.notify_all()

    def end_turn(self, turn_id: str, reason: str) -> None:
        with self._changed:
            ended = [withdrawn for withdrawn, its_turn in self._waiting.items() if its_turn == turn_id]
        for withdrawn in ended:
            offer(withdrawn, reason)

    def close(self) -> None:
        """Cancel what waits, and let it record its decision."""
        with self._changed:
            self._closed = True
            for withdrawn in list(self._waiting):
                offer(withdrawn, reasons.SESSION_ENDED)
            self._changed.wait_for(lambda: not self._waiting, 5)

    def _judged(self, call: Call) -> Judgement:
        try:
            return self._judge.judge(call)
        except Exception as error:
            return Judgement(_failure(error))

    def _decide(self, call: Call, withdrawn: Future[str]) -> Steps[Outcome]:
        # What is shown is a copy, so that the caller cannot change it under the person's eyes.
        callers_input, call.input = call.input, _frozen(call.input)
        approved: Outcome | None = None
        shown: tuple[Asked, ...] = ()
        while not withdrawn.done():
            revision = self._judge.revision()
            outcome, asks = Judgement(None, call.first_asks) if call.first_asks else self._judge.judge(call)
            call.first_asks = ()
            if outcome and not outcome.allowed:
                return outcome
            # Rules and links may have changed during the wait: an approval stands only for what was shown.
            if approved and set(asks) <= set(shown):
                if _frozen(callers_input) != call.input:
                    return unanswered("gate_error", "The call's input was changed while it waited for approval.")
                return approved
            if outcome := outcome or self._granted.covering(call, asks):
                return outcome
            approved, shown = (yield from self._ask(call, asks, revision, withdrawn)), asks
            if approved and not approved.allowed:
                return approved
        return unanswered("cancelled", withdrawn.result())

    def _ask(self, call: Call, asks: tuple[Asked, ...], revision: str, withdrawn: Future[str]) -> Steps[Outcome | None]:
        settings = self._judge.policy.settings(self._judge.project)
        chain = () if call.hearsay else settings.authorizer_chain
        if ruled := authorizers.consult(chain, self._plugins, call, asks, self._session):
            return ruled
        return (yield from self._route.ask(Ask(call, display_of(call), asks, revision, settings, withdrawn)))


def _frozen(input: Any) -> Any:
    return to_jsonable_python(input, fallback=repr, inf_nan_mode="strings", bytes_mode="base64")


def _failure(error: Exception) -> Outcome:
    if isinstance(error, ParentGone):
        return PARENT_GONE
    cause = mask(str(error) if isinstance(error, PermissionSystemError) else repr(error))
    log.error("A call was denied because the gate failed: %s", cause)
    return unanswered("gate_error", f"The permission gate failed, so the call did not run: {cause}")
