"""A host's tool call on its way through the gate: waiting in the inbox alone, or in the host's dialog as well."""

import threading
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING

from permission_system.concurrency import set_result_once
from permission_system.gate import reasons
from permission_system.gate.ask_person import DENIED_WITHOUT_REASON
from permission_system.gate.call import Decision, Outcome, unanswered
from permission_system.gate.hosted import HostedCall
from permission_system.hook.agent_host import AgentHost
from permission_system.hook.events import HookEvent, ObservedResult
from permission_system.inbox.models import Answer

if TYPE_CHECKING:
    from permission_system.inbox.pending_prompts import PendingPrompt

HOOK_GONE = "The agent stopped waiting for an answer."

_TRANSCRIPT_LOOKS = 20
_NOT_SEEN = {
    "refused": "{host} did not run the call.",
    "unknown": "{host}'s turn ended without showing whether the call ran.",
}


class HookCall(HostedCall):
    def __init__(self, event: HookEvent) -> None:
        super().__init__()
        self.event = event
        self.waiter: PendingPrompt | None = None
        self.asked: Future[None] = Future()
        self.decision: Future[Decision] = Future()

    @property
    def needs_person(self) -> bool:
        return self.waiter is not None

    def opened(self, waiter: "PendingPrompt") -> None:
        self.waiter = waiter
        set_result_once(self.asked, None)

    def time_out(self) -> None:
        """The host is about to give up on its hook, after which it might run the call."""
        if self.waiter:
            self.waiter.cancel("timed_out")
        else:
            set_result_once(self, reasons.TIMED_OUT)

    def abandon(self, reason: str) -> None:
        set_result_once(self, reason)


class DialogCall(HookCall):
    """The gate's outcome is only a proposal, which races the person at the dialog. What the host then does counts."""

    has_dialog = True

    def __init__(self, event: HookEvent, host: AgentHost, *, dialog_only: bool) -> None:
        super().__init__(event)
        self._host = host
        self.proposal: Future[Outcome] = Future()
        self.sighting: Future[ObservedResult] = Future()
        self.claimed = False  # a hook waits beside its dialog, or has
        self.delivered = False  # that hook was given the proposal
        self.dialog_only = dialog_only
        self._transcript = host.transcript_of(event)
        self._final: Outcome | None = None
        self._settling = threading.Lock()

    @property
    def needs_person(self) -> bool:
        return self.waiter is not None and not self.delivered

    def lose_hook(self) -> None:
        """The inbox can no longer reach the dialog. A No does that too, a moment before the transcript says so."""
        for _ in range(_TRANSCRIPT_LOOKS):
            self.look()
            if wait([self.sighting], 0.05).done:
                return
        set_result_once(self, HOOK_GONE)
        if self.waiter:
            self.waiter.cancel()

    def leave_to_dialog(self) -> None:
        self.dialog_only = True
        if self.waiter:
            self.waiter.mark_dialog_only()

    def look(self) -> None:
        if sighting := self._host.sighting_in(self._transcript, self.event.tool_use_id or ""):
            self.see(sighting)

    def see(self, sighting: ObservedResult) -> None:
        with self._settling:
            if not set_result_once(self.sighting, sighting):
                return
            if self.waiter and not self.waiter.future.done():
                _settle_as_seen(self.waiter, sighting, self._host.title)
            set_result_once(
                self, _NOT_SEEN.get(sighting.fate, "It was answered in {host}.").format(host=self._host.title)
            )

    def abandon(self, reason: str) -> None:
        self.look()
        set_result_once(self, reason)
        self.see(ObservedResult("unknown"))

    def confirm(self, outcome: Outcome) -> Outcome:
        # A subagent's call passes its parent's gate and then its own.
        if self.waiter and self._final is None:
            self.proposal.set_result(outcome)
            sighting = self.sighting.result()
            with self._settling:
                self._final = self._conclude(self.waiter, outcome, sighting)
        return self._final or outcome

    def _conclude(self, waiter: "PendingPrompt", proposal: Outcome, sighting: ObservedResult) -> Outcome:
        if not (self.delivered and sighting.fate in (("ran",) if proposal.allowed else ("refused", "declined"))):
            _settle_as_seen(waiter, sighting, self._host.title)
            return _as_seen(sighting, self._host.title)
        answered = waiter.future.result() if waiter.future.done() else None
        if answered and isinstance(answered.answer, Answer) and answered.answer.allowed == proposal.allowed:
            waiter.settle(answered.answer, by=proposal.by)
        else:
            waiter.cancel()
        return proposal


def _as_seen(sighting: ObservedResult, host: str) -> Outcome:
    if sighting.fate == "ran":
        return Outcome("user_approved", f"{host}'s dialog")
    if sighting.fate == "declined":
        return Outcome("user_denied", f"{host}'s dialog", sighting.feedback or DENIED_WITHOUT_REASON)
    return unanswered("cancelled", _NOT_SEEN[sighting.fate].format(host=host))


def _settle_as_seen(waiter: "PendingPrompt", sighting: ObservedResult, host: str) -> None:
    if sighting.fate in _NOT_SEEN:
        waiter.cancel()
    else:
        waiter.settle(Answer.allow() if sighting.fate == "ran" else Answer.deny(), by=f"{host}'s dialog")
