"""A host's tool call that waits for a person: in the inbox alone, or in the host's dialog as well."""

import json
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from permission_system.concurrency import CancelToken, set_result_once
from permission_system.gate import reasons
from permission_system.gate.ask_person import DENIED_WITHOUT_REASON
from permission_system.gate.call import Decision
from permission_system.gate.deferral import same_input
from permission_system.gate.ui import DialogObserver
from permission_system.hook.agent_host import AgentHost, HookEvent, ObservedResult
from permission_system.inbox.approvals import wants_several
from permission_system.inbox.away import is_away
from permission_system.inbox.models import Answer
from permission_system.inbox.task_context import TaskContext
from permission_system.policy.arguments import same_json
from permission_system.terminals import processes

if TYPE_CHECKING:
    from permission_system.inbox.prompts import PendingPrompt

HOOK_GONE = "The agent stopped waiting for an answer."

# Why only the host's dialog can answer.
AFTER_HOOK = "While away mode is on, new prompts like it wait here instead."
TWINS = "It does not say which of several identical calls that is for."
UNKNOWN_CALL = "It does not say which call that is for."
HOOK_ENDED = "The hook that could have answered it has ended."
NOT_REPORTED = "The hook is not told what it asks."
NO_HOOK_ANSWERS = "It lets no hook answer that."

_TRANSCRIPT_LOOKS = 20
_NOT_SEEN = {
    "refused": "{host} did not run the call.",
    "unknown": "{host}'s turn ended without showing whether the call ran.",
}
_UNQUOTED = str.maketrans("", "", "'\"\\")


def hint_for(host_title: str, why: str) -> str:
    return f"Answer it in {host_title}'s own dialog. {why}"


class HookCall(DialogObserver):
    """A call whose ask, if there is one, waits in the inbox alone."""

    def __init__(self, event: HookEvent, host: AgentHost) -> None:
        self.cancel = CancelToken()
        self.event = event
        self.prompt: PendingPrompt | None = None
        self.asked: Future[None] = Future()
        self.shown: Future[None] = Future()  # its prompt is one that the host's dialog shows too
        self.decision: Future[Decision] = Future()
        self.over: Future[None] = Future()  # its session holds it no longer
        self.describe: Callable[[], TaskContext] = TaskContext
        self.has_lookalike = False  # another call's process could be taken for this one's
        self._host = host

    @property
    def needs_person(self) -> bool:
        return self.prompt is not None

    def context(self) -> TaskContext:
        return self.describe()

    def check_edit(self, input: Mapping[str, Any]) -> str | None:
        """Some hosts merge an edit into the original, and most read numbers as JavaScript does."""
        title = self._host.title
        if input.keys() != self.event.tool_input.keys():
            return f"{title} can run other values, but no argument can be added or removed"
        if not same_json(json.loads(json.dumps(input), parse_int=lambda digits: int(float(digits))), input):
            return f"{title} would round a number in it"
        if self._host.leaves_sandbox(replace(self.event, tool_input=dict(input))) != self._host.leaves_sandbox(
            self.event
        ):
            return f"An edit cannot change whether the call runs in {title}'s sandbox"
        return None

    def opened(self, prompt: "PendingPrompt") -> None:
        self.prompt = prompt
        if prompt.prompt.needs_confirmation:
            set_result_once(self.shown, None)
        set_result_once(self.asked, None)

    def look(self) -> None:
        """Called about twice a second, to notice what no event reports."""

    def time_out(self) -> None:
        """The host is about to give up on its hook, after which it might run the call."""
        if self.prompt:
            self.prompt.cancel("timed_out")
        else:
            self.cancel.cancel(reasons.TIMED_OUT)

    def abandon(self, reason: str) -> None:
        self.cancel.cancel(reason)


class FollowedCall(HookCall, ABC):
    """A call that the host's dialog asks about. It is followed until the host shows what became of it."""

    def __init__(self, event: HookEvent, host: AgentHost, host_pid: int) -> None:
        super().__init__(event, host)
        self.result: Future[ObservedResult] = Future()
        self.delivered = False  # a hook beside the dialog was given the inbox's answer
        self.dialog_name = f"{host.title}'s dialog"
        self._host_pid = host_pid
        self._transcript = host.transcript_of(event)
        self._earlier_children: set[int] | None = None

    @property
    def needs_person(self) -> bool:
        return self.prompt is not None and not self.delivered

    @abstractmethod
    def observe(self, result: ObservedResult, after: HookEvent | None = None) -> None:
        """The first result stands. `after` is the event that followed the call, if that is what tells."""

    def opened(self, prompt: "PendingPrompt") -> None:
        if prompt.prompt.needs_confirmation and self._earlier_children is None and self._host.command_wrappers:
            self._earlier_children = set(processes.children(self._host_pid))
        super().opened(prompt)

    def look(self) -> None:
        if self.event.tool_use_id and (result := self._host.result_in(self._transcript, self.event.tool_use_id)):
            self.observe(result)
        elif self._command_has_started():
            self.observe(ObservedResult("ran"))

    def is_ended_by(self, after: HookEvent) -> bool:
        if self.event.tool_use_id:
            return self.event.tool_use_id == after.tool_use_id
        ours, theirs = ((each.agent_id, each.tool_input.get("command")) for each in (self.event, after))
        return ours == theirs

    def leave_to_dialog(self, why: str) -> None:
        self.dialog_only, self.hint = True, hint_for(self._host.title, why)
        if self.prompt:
            self.prompt.mark_dialog_only(self.hint)

    def lose_hook(self) -> None:
        """The inbox can no longer reach the dialog. A No does that too, a moment before the transcript says so."""
        for _ in range(_TRANSCRIPT_LOOKS):
            self.look()
            if wait([self.result], 0.05).done:
                return
        self.leave_to_dialog(HOOK_ENDED)

    def abandon(self, reason: str) -> None:
        self.look()
        self.cancel.cancel(reason)
        self.observe(ObservedResult("unknown"))

    def _command_has_started(self) -> bool:
        """Most hosts report a Yes only when the command ends. Its process tells sooner."""
        command = self.event.tool_input.get("command")
        if self._earlier_children is None or not isinstance(command, str) or self.has_lookalike:
            return False
        new = map(processes.running, set(processes.children(self._host_pid)) - self._earlier_children)
        return any(child and _runs(child.argv, command, self._host) for child in new)


def _runs(argv: list[str], command: str, host: AgentHost) -> bool:
    """Quotes are left out of the comparison, because each host, and its sandbox, adds its own."""
    command, line = command.strip().translate(_UNQUOTED), " ".join(argv).translate(_UNQUOTED).rstrip() + "\n"
    if any(wrapper.format(command) in line for wrapper in host.command_wrappers):
        return True
    # A shell gives its place to its last command, which may be a script behind its interpreter.
    programs = (" ".join([os.path.basename(argv[at]), *argv[at + 1 :]]) for at in range(min(len(argv), 2)))
    return any(f" {command}".endswith(f" {each.translate(_UNQUOTED).strip()}") for each in programs)


def may_look_alike(one: HookEvent, other: HookEvent) -> bool:
    """Whether two calls' commands end alike, so that `_runs` might not tell their processes apart."""
    endings = [str(each.tool_input.get("command", "")).rsplit(maxsplit=1)[-1:] for each in (one, other)]
    return endings[0] == endings[1] and one.tool_use_id != other.tool_use_id


def is_about(prompt: HookEvent, call: HookEvent) -> bool:
    is_same_tool = (prompt.agent_id, prompt.tool_name) == (call.agent_id, call.tool_name)
    return is_same_tool and same_input(prompt.tool_input, call.tool_input)


class DialogCall(FollowedCall):
    """A call that the gate and the host's dialog both ask about. The gate's decision is only a proposal."""

    def __init__(self, event: HookEvent, host: AgentHost, host_pid: int, *, only_there: str | None, held: bool) -> None:
        """`only_there` says why the inbox cannot answer the dialog. A `held` call has none until away mode ends."""
        super().__init__(event, host, host_pid)
        self.has_dialog = not held
        self.proposal: Future[Decision] = Future()
        self.claimed = False  # a hook waits beside its dialog, or has
        self._final: Decision | None = None
        self._settling = threading.Lock()
        if only_there:
            self.leave_to_dialog(only_there)

    @property
    def _delivered_edit(self) -> bool:
        return self.delivered and self.proposal.result().input is not None

    def look(self) -> None:
        if self._delivered_edit:  # its transcript does not say which input has started
            if (
                result := self._host.result_in(self._transcript, self.event.tool_use_id or "")
            ) and result.fate != "ran":
                self.observe(result)
        elif self.shown.done():
            super().look()
        elif self.prompt and not is_away() and not wants_several(self.prompt.prompt):
            self.has_dialog = True
            if not self.prompt.prompt.needs_confirmation:
                self.prompt.cancel("superseded")  # the gate asks again

    def abandon(self, reason: str) -> None:
        if self.has_dialog:
            super().abandon(reason)
        else:
            self.cancel.cancel(reason)
            set_result_once(self.result, ObservedResult("unknown"))

    def observe(self, result: ObservedResult, after: HookEvent | None = None) -> None:
        with self._settling:
            if after and self._delivered_edit and same_json(after.tool_input, self.event.tool_input):
                self.delivered = False  # the person at the dialog was faster
            if not set_result_once(self.result, result):
                return
            if self.prompt and not self.prompt.future.done():
                self._settle_as(self.prompt, result)
            self.cancel.cancel(_NOT_SEEN.get(result.fate, "It was answered in {host}.").format(host=self._host.title))

    def confirm(self, decision: Decision) -> Decision:
        # A subagent's call passes its parent's gate and then its own.
        if self.prompt and self.shown.done() and self._final is None:
            self.proposal.set_result(decision)
            result = self.result.result()
            with self._settling:
                self._final = self._conclude(self.prompt, decision, result)
        final = self._final
        if final is None or (final.resolution, final.decided_by) == (decision.resolution, decision.decided_by):
            return decision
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
            return proposal.amended("user_approved", self.dialog_name)
        if result.fate == "declined":
            reason = result.feedback or DENIED_WITHOUT_REASON
            return proposal.amended("user_denied", self.dialog_name, reason)
        return proposal.amended("cancelled", "nobody", _NOT_SEEN[result.fate].format(host=self._host.title))

    def _settle_as(self, prompt: "PendingPrompt", result: ObservedResult) -> None:
        if result.fate in _NOT_SEEN or getattr(
            prompt.prompt.question, "edited_by", None
        ):  # the dialog shows the original
            prompt.cancel()
        else:
            prompt.settle(Answer.allow() if result.fate == "ran" else Answer.deny(), by=self.dialog_name)
