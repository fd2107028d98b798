"""A host's tool call on its way through the gate: waiting in the inbox alone, or in the host's dialog as well."""

import threading
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING

from permission_system.concurrency import CancelToken, set_result_once
from permission_system.gate import reasons
from permission_system.gate.ask_person import DENIED_WITHOUT_REASON
from permission_system.gate.call import Decision
from permission_system.gate.ui import DialogObserver
from permission_system.hook.agent_host import AgentHost, HookEvent, ObservedResult
from permission_system.inbox.models import Answer

if TYPE_CHECKING:
    from permission_system.inbox.prompts import PendingPrompt

HOOK_GONE = "The agent stopped waiting for an answer."

_TRANSCRIPT_LOOKS = 20
_NOT_SEEN = {
    "refused": "{host} did not run the call.",
    "unknown": "{host}'s turn ended without showing whether the call ran.",
}


class HookCall(DialogObserver):
    """A call whose ask, if there is one, waits in the inbox alone."""

    def __init__(self, event: HookEvent) -> None:
        self.cancel = CancelToken()
        self.event = event
        self.prompt: PendingPrompt | None = None
        self.asked: Future[None] = Future()
        self.decision: Future[Decision] = Future()

    @property
    def needs_person(self) -> bool:
        return self.prompt is not None

    def opened(self, prompt: "PendingPrompt") -> None:
        self.prompt = prompt
        set_result_once(self.asked, None)

    def time_out(self) -> None:
        """The host is about to give up on its hook, after which it might run the call."""
        if self.prompt:
            self.prompt.cancel("timed_out")
        else:
            self.cancel.cancel(reasons.TIMED_OUT)

    def abandon(self, reason: str) -> None:
        self.cancel.cancel(reason)


class DialogCall(HookCall):
    """A call that the host's dialog shows too. The gate's decision is only a proposal: what the host does counts."""

    has_dialog = True

    def __init__(self, event: HookEvent, host: AgentHost, *, dialog_only: bool) -> None:
        super().__init__(event)
        self._host = host
        self.proposal: Future[Decision] = Future()
        self.result: Future[ObservedResult] = Future()
        self.claimed = False  # a hook waits beside its dialog, or has
        self.delivered = False  # that hook was given the proposal
        self.dialog_only = dialog_only
        self._transcript = host.transcript_of(event)
        self._final: Decision | None = None
        self._settling = threading.Lock()

    @property
    def needs_person(self) -> bool:
        return self.prompt is not None and not self.delivered

    def lose_hook(self) -> None:
        """The inbox can no longer reach the dialog. A No does that too, a moment before the transcript says so."""
        for _ in range(_TRANSCRIPT_LOOKS):
            self.read_transcript()
            if wait([self.result], 0.05).done:
                return
        self.cancel.cancel(HOOK_GONE)
        if self.prompt:
            self.prompt.cancel()

    def leave_to_dialog(self) -> None:
        self.dialog_only = True
        if self.prompt:
            self.prompt.mark_dialog_only()

    def read_transcript(self) -> None:
        if result := self._host.result_in(self._transcript, self.event.tool_use_id or ""):
            self.observe(result)

    def observe(self, result: ObservedResult) -> None:
        with self._settling:
            if not set_result_once(self.result, result):
                return
            if self.prompt and not self.prompt.future.done():
                self._settle_as(self.prompt, result)
            self.cancel.cancel(_NOT_SEEN.get(result.fate, "It was answered in {host}.").format(host=self._host.title))

    def abandon(self, reason: str) -> None:
        self.read_transcript()
        self.cancel.cancel(reason)
        self.observe(ObservedResult("unknown"))

    def confirm(self, decision: Decision) -> Decision:
        # A subagent's call passes its parent's gate and then its own.
        if self.prompt and self._final is None:
            self.proposal.set_result(decision)
            result = self.result.result()
            with self._settling:
                self._final = self._conclude(self.prompt, decision, result)
        final = decision if self._final is None else self._final
        return decision.amended(final.resolution, final.decided_by, final.reason)

    def _conclude(self, prompt: "PendingPrompt", proposal: Decision, result: ObservedResult) -> Decision:
        if self.delivered and result.fate in (("ran",) if proposal.allowed else ("refused", "declined")):
            answered = prompt.future.result() if prompt.future.done() else None
            if answered and isinstance(answered.answer, Answer) and answered.answer.allowed == proposal.allowed:
                prompt.settle(answered.answer, by=proposal.decided_by)
            else:
                prompt.cancel()
            return proposal
        self._settle_as(prompt, result)
        if result.fate == "ran":
            return proposal.amended("user_approved", f"{self._host.title}'s dialog")
        if result.fate == "declined":
            reason = result.feedback or DENIED_WITHOUT_REASON
            return proposal.amended("user_denied", f"{self._host.title}'s dialog", reason)
        return proposal.amended("cancelled", "nobody", _NOT_SEEN[result.fate].format(host=self._host.title))

    def _settle_as(self, prompt: "PendingPrompt", result: ObservedResult) -> None:
        if result.fate in _NOT_SEEN:
            prompt.cancel()
        else:
            prompt.settle(Answer.allow() if result.fate == "ran" else Answer.deny(), by=f"{self._host.title}'s dialog")
