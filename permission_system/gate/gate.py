"""The path of every call: rules, authorizers, the host, grants, then whoever can be asked. Any failure denies."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic_core import to_jsonable_python

from permission_forwarding.requester import ParentGone
from permission_system.concurrency import Steps, running_loop, set_result_once, timeouts
from permission_system.concurrency.forks import after_fork
from permission_system.errors import PermissionSystemError
from permission_system.events.masking import mask
from permission_system.gate import authorizers, reasons
from permission_system.gate.ask_parent import AskParent
from permission_system.gate.call import LEFT_TO_HOST, PARENT_GONE, Call, Outcome, unanswered
from permission_system.gate.granted import Granted
from permission_system.gate.hosted import HostedCall
from permission_system.gate.policy_chain import Judgement, PolicyChain
from permission_system.gate.recorder import Recorder
from permission_system.gate.route import Ask, Route, display_of
from permission_system.gate.turn_chain import STOPPED, TurnChain
from permission_system.plugin_manager.registry import Registry
from permission_system.policy import PolicyError
from permission_system.policy.grants import Asked

if TYPE_CHECKING:
    import asyncio

MOST_WAITING = 10_000

_CLOSED = unanswered("cancelled", "The session is closed.")

log = logging.getLogger("permission_system.gate")


class _Wait(NamedTuple):
    turn_id: str | None
    stoppable: bool  # by a Stop of any turn that the session is in


class Gate:
    def __init__(
        self,
        judge: PolicyChain,
        granted: Granted,
        route: Route,
        turns: TurnChain,
        plugins: Registry,
        recorder: Recorder,
        session: Any,
    ) -> None:
        self._judge = judge
        self._granted = granted
        self._route = route
        self._turns = turns
        self._plugins = plugins
        self._recorder = recorder
        self._session = session
        self._waiting: dict[Future[str], _Wait] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._loop = running_loop()
        after_fork(self._forget_waiting)

    def by_rule(self, call: Call) -> Outcome | None:
        """Settle the call if that needs nobody else. It waits for nothing but plugins that describe tools."""
        try:
            outcome, call.first_asks = self._judged(call)  # even if it is refused, the log says what the call was
            if self._needs_authorizers(outcome):
                outcome = None
            elif _is_for_host(call) and not self._has_authorizers():
                outcome = LEFT_TO_HOST
        except Exception as error:
            outcome = _failure(error)
        outcome = _CLOSED if self._closed else call.refusal or outcome
        return outcome and self.record(call, outcome)

    def settle(self, call: Call, withdrawn: Future[str]) -> Steps[Outcome]:
        """Whatever it takes to settle the call, until `withdrawn` is done."""
        outcome, process = unanswered("cancelled", reasons.INTERRUPTED), os.getpid()
        # A subagent in this system records its own call, and a bus has one decision for each request.
        original = self._recorder.forwarded.get(call.request_id) if call.forwarding else None
        if original:
            call.loop = original.loop
        elif call.forwarding:
            call.loop = self.running_loop()
        # The gate of a subagent in this process cancels its calls, and knows whether a Stop is meant for them.
        passed_up = bool(call.forwarding and original and not call.ancestors)
        stoppable = not passed_up and bool(call.forwarding or call.turn_id or self._turns.has_parent)
        with self.waiting(withdrawn, call.turn_id, stoppable=stoppable):
            try:
                with timeouts.within(self._judge.policy.settings(self._judge.project).prompt_timeout_ms / 1000):
                    outcome = yield from self._decide(call, withdrawn, stoppable)
            except Exception as error:
                outcome = _failure(error)
            finally:
                if os.getpid() == process:  # a forked process unwinds its copy of this call as it exits
                    if isinstance(withdrawn, HostedCall):
                        outcome = withdrawn.confirm(outcome)
                    outcome = outcome if original else self.record(call, outcome)
        return outcome

    def running_loop(self) -> "asyncio.AbstractEventLoop | None":
        """The one on which the session was opened, where an async UI shows what other processes ask."""
        return self._loop if self._loop and self._loop.is_running() else None

    def record(self, call: Call, outcome: Outcome) -> Outcome:
        project = self._judge.project
        try:
            audited = self._judge.policy.settings(project).permission_review_log
        except PolicyError:
            audited = True
        return self._recorder.record(call, outcome, project, audited, self._session)

    @contextmanager
    def waiting(self, withdrawn: Future[str], turn_id: str | None, *, stoppable: bool) -> Iterator[None]:
        """While inside, the end of that turn or of the session completes `withdrawn`. So may a Stop."""
        with self._changed:
            if self._closed:
                set_result_once(withdrawn, "The session is closed.")
            elif len(self._waiting) >= MOST_WAITING:
                set_result_once(withdrawn, f"The session already has its limit of {MOST_WAITING:,} calls waiting.")
            self._waiting[withdrawn] = _Wait(turn_id, stoppable)
        try:
            if stoppable and self._turns.state().refusal is STOPPED:
                set_result_once(withdrawn, reasons.STOPPED)
            yield
        finally:
            with self._changed:
                self._waiting.pop(withdrawn, None)
                self._changed.notify_all()

    def end_turn(self, turn_id: str) -> None:
        self._withdraw(lambda wait: wait.turn_id == turn_id, reasons.TURN_ENDED)

    def stop(self) -> None:
        """The session's turn, or one above it, was stopped."""
        self._withdraw(lambda wait: wait.stoppable, reasons.STOPPED)

    def close(self) -> None:
        """Cancel what waits, and let it record its decision."""
        with self._changed:
            self._closed = True
            for withdrawn in list(self._waiting):
                set_result_once(withdrawn, reasons.SESSION_ENDED)
            self._changed.wait_for(lambda: not self._waiting, 5)

    def _withdraw(self, applies: Callable[[_Wait], bool], reason: str) -> None:
        with self._changed:
            ended = [withdrawn for withdrawn, wait in self._waiting.items() if applies(wait)]
        for withdrawn in ended:
            set_result_once(withdrawn, reason)

    def _forget_waiting(self) -> None:
        """After a fork, the calls that wait belong to the original process."""
        self._waiting, self._changed, self._loop = {}, threading.Condition(), None

    def _judged(self, call: Call) -> Judgement:
        judgement = self._judge.judge(call)
        if call.deferral:
            judgement = judgement._replace(asks=call.deferral.cautioned(judgement.asks))
        for ancestor in call.ancestors if not call.description_only else ():
            if ancestor != call.agent:
                outcome = self._judge.judge(as_ancestor := replace(call, agent=ancestor)).outcome
                if outcome and not outcome.allowed:
                    call.finding = as_ancestor.finding
                    return Judgement(outcome)
        return judgement

    def _decide(self, call: Call, withdrawn: Future[str], stoppable: bool) -> Steps[Outcome]:
        # What is shown is a copy, so that the caller cannot change it under the person's eyes.
        callers_input, call.input = call.input, _frozen(call.input)
        approved: Outcome | None = None
        shown: tuple[Asked, ...] = ()
        while True:
            revision = self._judge.revision()
            outcome, asks = Judgement(None, call.first_asks) if call.first_asks else self._judged(call)
            call.first_asks = ()
            if withdrawn.done():
                return unanswered("cancelled", withdrawn.result())
            if refusal := self._turns.state(other_processes_only=not stoppable).refusal:
                return refusal
            if outcome and not outcome.allowed:
                return outcome
            # Rules and links may have changed during the wait: an approval stands only for what was shown.
            if approved and set(asks) <= set(shown):
                if _frozen(callers_input) != call.input:
                    return unanswered("gate_error", "The call's input was changed while it waited for approval.")
                return approved
            if outcome and not self._needs_authorizers(outcome):
                return outcome
            settings = self._judge.policy.settings(self._judge.project)
            if _is_for_host(call) and (left := self._left_to_host(call, asks, settings.authorizer_chain)):
                return left
            if not (outcome or settings.authorizer_chain) and (granted := self._granted.covering(call, asks)):
                return granted
            ask = Ask(call, display_of(call), asks, revision, settings, withdrawn)
            approved, shown = (yield from self._ask(ask, outcome)), asks
            if approved and not approved.allowed:
                return approved

    def _ask(self, ask: Ask, by_yolo_mode: Outcome | None) -> Steps[Outcome | None]:
        """Authorizers come first, because their deny holds against grants and yoloMode."""
        call, chain = ask.call, () if ask.call.description_only else ask.settings.authorizer_chain
        review = self._review(call, ask.asks, chain)
        if review.outcome and not review.outcome.allowed:
            return review.outcome
        if by_yolo_mode:
            above = self._authorizers_above()
            if review.failed and not above.issuperset(chain):
                ask = ask._replace(asks=(Asked(surface=call.surface or call.tool, value=call.value or call.tool),))
            elif not above:
                return by_yolo_mode
        elif chain and not review.failed and (allowed := self._granted.covering(call, ask.asks) or review.outcome):
            return allowed
        return (yield from self._route.ask(ask._replace(grants_count=not review.failed)))

    def _left_to_host(self, call: Call, asks: tuple[Asked, ...], chain: Sequence[str]) -> Outcome | None:
        """The host may run it unasked, so authorizers can deny it first. None if one of them could not be heard."""
        review = self._review(call, asks, chain)
        if review.outcome and not review.outcome.allowed:
            return review.outcome
        return None if review.failed or not self._authorizers_above().issubset(chain) else LEFT_TO_HOST

    def _review(self, call: Call, asks: tuple[Asked, ...], chain: Sequence[str]) -> authorizers.Review:
        deferral = call.deferral
        if deferral is None or deferral.caution:
            return authorizers.consult(chain, self._plugins, call, asks, self._session)
        revision = self._judge.revision()
        if deferral.review is None or deferral.reviewed_under != revision:
            deferral.review = authorizers.consult(chain, self._plugins, call, asks, self._session)
            deferral.reviewed_under = revision
        return deferral.review

    def _needs_authorizers(self, outcome: Outcome | None) -> bool:
        """Whether it is only yoloMode that allows the call, and an authorizer could still deny it."""
        return outcome is not None and outcome.resolution == "auto_approved" and self._has_authorizers()

    def _has_authorizers(self) -> bool:
        return bool(self._judge.policy.settings(self._judge.project).authorizer_chain or self._authorizers_above())

    def _authorizers_above(self) -> set[str]:
        """Those of the agents that this one's asks go to. Their plugins are in their own processes."""
        rulers = self._judge.rulers if isinstance(self._route, AskParent) else ()
        return {
            name for each in rulers if each.ancestors for name in each.policy.settings(each.project).authorizer_chain
        }


def _is_for_host(call: Call) -> bool:
    return call.deferral is not None and not call.deferral.host_asks and call.is_deferred


def _frozen(input: Any) -> Any:
    """A copy as JSON data. Pydantic alone refuses deep nesting, and a key with a lone surrogate."""
    if isinstance(input, dict) and all(isinstance(key, str) for key in input):
        return dict(zip(input, map(_frozen, input.values()), strict=True))
    if isinstance(input, list):
        return list(map(_frozen, input))
    return to_jsonable_python(input, fallback=repr, inf_nan_mode="strings", bytes_mode="base64")


def _failure(error: Exception) -> Outcome:
    if isinstance(error, ParentGone):
        return PARENT_GONE
    cause = mask(str(error) if isinstance(error, PermissionSystemError) else repr(error))
    log.error("A call was denied because the gate failed: %s", cause)
    return unanswered("gate_error", f"The permission gate failed, so the call did not run: {cause}")
