"""What is remembered of one host session: its turn, its subagents and the calls that wait."""

import logging
import threading
import time
from collections.abc import Collection
from concurrent.futures import wait
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import psutil

from permission_hookspecs.terminals import AgentState
from permission_system.adapters.runs import TurnFollower
from permission_system.concurrency import in_background, set_result_once
from permission_system.errors import PermissionSystemError, Refusal
from permission_system.gate import reasons
from permission_system.gate.call import Decision
from permission_system.gate.deferral import Deferral, LeftCall, LeftCalls
from permission_system.hook.agent_host import HookEvent
from permission_system.hook.calls import DialogCall, FollowedCall, HookCall, is_about, may_look_alike
from permission_system.hook.request import HookRequest
from permission_system.hook.transcripts import Transcript
from permission_system.hook.typing_in import Typist
from permission_system.hook.unreported import UnreportedDialog
from permission_system.inbox.grant_model import Grant
from permission_system.inbox.task_context import TaskContext, branch_of
from permission_system.policy import find_project
from permission_system.session import Session
from permission_system.terminals.agents import record_agent_state

MOST_SUBAGENTS = 64
MOST_CALLS = 256

_RESTATE_SECONDS = 60
_BY_GRANT = ("session_approved", "project_approved")

log = logging.getLogger("permission_system.hook")


class HostProcess:
    """The agent's own process, whose end closes its session."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._process = None
        with suppress(psutil.Error, ValueError):
            self._process = psutil.Process(pid)

    def has_ended(self) -> bool:
        """One that could never be seen from here, as from another pid namespace, is taken to live."""
        try:
            return bool(self._process and (not self._process.is_running() or self._process.status() == "zombie"))
        except psutil.NoSuchProcess:
            return True


class PassedCall(NamedTuple):
    """A call that the hook did not refuse, and that the host may still ask about."""

    event: HookEvent
    approved: bool  # by a person, just now
    may_leave_sandbox: bool  # by an approval or a grant that said so
    grants: tuple[Grant, ...]  # that allowed it


class HostSession:
    """One session of a host, as its hook events have described it so far."""

    def __init__(self, request: HookRequest, session: Session) -> None:
        self.host = request.host
        self.root = request.root
        self._remarks: list[tuple[HookEvent, str]] = []
        self.main = TurnFollower(session)  # the host's own agent
        self.process = HostProcess(request.host_pid)
        self.closed = False
        self.lock = threading.RLock()
        self.requests: set[HookRequest] = set()
        self.calls: set[HookCall] = set()
        self.passed: list[PassedCall] = []  # used under the lock
        self.left = LeftCalls()  # used under the lock
        self.hidden_subagents = 0
        self.host_turn_id: str | None = None  # the latest that the host began
        self.typist = Typist(session, lambda: self._finished or session.current_turn is None)
        self._unreported = UnreportedDialog(session, self.host.title)
        self._variables = request.variables
        self._is_headless = False
        self._task: str | None = None
        self._last_message: str | None = None  # with which the host's own agent finished the turn
        self._transcript = Transcript(None)
        self._finished = False  # the host's own agent is through with the turn
        self._at_work: dict[str | None, bool] = {}  # the agents heard from in this turn, and whether each is blocked
        self._stated: tuple[AgentState | None, float] = None, 0

    def receive(self, request: HookRequest) -> None:
        self.requests.add(request)
        self._variables = request.variables
        if request.host_pid != self.process.pid:
            self.process = HostProcess(request.host_pid)
            self._stated = None, 0
        self._is_headless = self.host.is_headless(request.event)
        if not (self._is_headless or self.main.session.is_remote):
            self.typist.locate(request)

    def agent_of(self, event: HookEvent) -> TurnFollower:
        if not event.agent_id:
            return self.main
        with self.lock:
            if event.agent_id not in self.main.subagents:
                busy = {call.event.agent_id for call in list(self.calls)}
                for spare in [id for id in self.main.subagents if id not in busy][:-MOST_SUBAGENTS]:
                    self.main.end_subagents(spare)
                    self._at_work.pop(spare, None)
            return self.main.subagent(event.agent_id, event.agent_type, session_id=event.agent_id)

    def add(self, call: HookCall, cwd: str) -> None:
        if len(self.calls) >= MOST_CALLS:
            raise PermissionSystemError(f"the session already has its limit of {MOST_CALLS} calls waiting")
        call.describe = cache(partial(self._context_of, call.event, cwd))
        for other in list(self.calls):
            if may_look_alike(call.event, other.event):
                call.has_lookalike = other.has_lookalike = True
        if isinstance(call, FollowedCall) and any(may_look_alike(call.event, each.event) for each in self.passed):
            call.has_lookalike = True
        self.calls.add(call)

    def remove(self, call: HookCall) -> None:
        self.calls.discard(call)
        set_result_once(call.over, None)
        if call.prompt:
            in_background(self.report)  # it takes the lock, whose holder may be waiting for this call

    def followed(self) -> list[FollowedCall]:
        """The calls that a dialog of the host shows."""
        return [call for call in list(self.calls) if isinstance(call, FollowedCall) and call.shown.done()]

    def dialogs(self) -> list[DialogCall]:
        """Those of them that wait at the gate."""
        return [call for call in self.followed() if isinstance(call, DialogCall)]

    def unclaimed_like(self, event: HookEvent) -> list[DialogCall]:
        alike = (each for each in self.dialogs() if is_about(event, each.event))
        return [each for each in alike if not each.claimed and each.event.tool_input == event.tool_input]

    def let_pass(self, event: HookEvent, decision: Decision, deferral: Deferral | None) -> None:
        approved = decision.resolution.startswith("user_approved")
        was_told = bool(deferral and deferral.caution) and (approved or decision.resolution in _BY_GRANT)
        with self.lock:
            self.passed = [*self.passed[-MOST_CALLS:], PassedCall(event, approved, was_told, decision.grants)]
            if deferral and decision.resolution == "left_to_host":
                self.left.add(LeftCall(event.tool_use_id, event.agent_id, event.tool_name, event.tool_input, deferral))

    def keep_remark(self, call: HookEvent, remark: str) -> None:
        """Until the call's result, which is the first reply that can carry it."""
        with self.lock:
            self._remarks = [*self._remarks[-MOST_CALLS:], (call, remark)]

    def take_remark(self, after: HookEvent) -> str:
        with self.lock:
            for call, remark in reversed(self._remarks):
                if call.tool_use_id == after.tool_use_id and (call.tool_use_id or is_about(after, call)):
                    self._remarks.remove((call, remark))
                    return remark
        return ""

    def take_late_remarks(self, agent_id: str | None) -> str:
        """Those of an agent's earlier turn that no result has carried, as opencode reports none for a failed call."""
        with self.lock:
            late = [each for each in self._remarks if each[0].agent_id == agent_id]
            self._remarks = [each for each in self._remarks if each[0].agent_id != agent_id]
        return "\n\n".join(f"About your earlier call of {call.tool_name}: {remark}" for call, remark in late)

    def forget_passed(self, ids: Collection[str | None]) -> None:
        self.passed = [each for each in self.passed if each.event.tool_use_id not in ids]

    def remember_task(self, message: HookEvent) -> None:
        if isinstance(message.prompt, str) and message.prompt.strip() and not message.agent_id:
            self._task = message.prompt

    def _context_of(self, call: HookEvent, cwd: str) -> TaskContext:
        return TaskContext(self._task, self.said_before(call), branch_of(find_project(cwd)))

    def said_before(self, event: HookEvent) -> str | None:
        said = event.last_assistant_message
        return said if isinstance(said, str) else self.host.last_message(event)

    def holds_something(self) -> bool:
        """Whether closing it would lose a prompt, a Stop or a steering message."""
        if self.calls or (self.main.session.current_turn and self.main.stopped):
            return True
        with suppress(Refusal):
            if self.main.session.is_remote:
                turn = self.main.session.current_turn
                return turn.may_have_messages if turn else self.main.session.wait_for_input(0)
            return bool(self.main.session.system.steering.snapshot(self.main.session.id).tickets)
        return False

    # Turns

    def begin_turn(self, event: HookEvent, *, new: bool) -> None:
        """A message begins a `new` turn. A call begins one only if that message was missed."""
        with self.lock:
            if event.agent_id:
                if self.host.subagents_have_turns:
                    self._begin_subagent_turn(event)
                return
            is_same = event.turn_id == self.host_turn_id if event.turn_id else not new
            stopped = self.main.stopped
            self.host_turn_id = event.turn_id
            # Ending a turn cancels its prompts, and a subagent in the background may still need its answer.
            if self.main.session.current_turn and (is_same or (not stopped and self._subagent_waits())):
                self._finished = False
                return
            self._end_turn()
            self._transcript = Transcript(event.transcript_path)
            self.main.begin_turn(event.turn_id, stopped=is_same and stopped)

    def finish_turn(self, last_message: str | None = None, *, broken_off: bool = False) -> None:
        """The host's own agent is through. The turn lasts as long as its subagents do, so that Stop reaches them."""
        with self.lock:
            self._finished, self._last_message = True, last_message
            self._abandon(None)
            self._at_work.pop(None, None)
            if broken_off:
                self._drop_subagents_in_doubt()
            self.report()
            self._end_turn_if_due()

    def end_subagent(self, agent_id: str) -> None:
        with self.lock:
            self._abandon(agent_id)
            self.main.end_subagents(agent_id)
            self._at_work.pop(agent_id, None)
            self.report()
            self._end_turn_if_due()

    def tick(self) -> None:
        with self.lock:
            turn = self.main.session.current_turn
            interrupted = turn and not self.closed and self.host.was_interrupted(self._transcript, self.host_turn_id)
            for call in list(self.calls):
                call.look()
            if interrupted:
                self.finish_turn(broken_off=True)
            self._look_for_dialog()
        self.typist.tick()

    def _look_for_dialog(self) -> None:
        session = self.main.session
        may_be_unseen = session.current_turn and session.has_ui and not self.closed
        may_be_unseen = may_be_unseen and not any(call.prompt for call in list(self.calls))
        waiting_for = self.host.waiting_for(self.process.pid, self._variables) if may_be_unseen else None
        self._unreported.update(waiting_for, lambda: TaskContext(self._task, branch=branch_of(session.project)))

    def close(self) -> None:
        """The session's grants stay, for when it is opened again."""
        with self.lock:
            self.closed = True
            for call in list(self.calls):
                call.abandon(reasons.SESSION_ENDED)
            self.main.session.close(keep_grants=True)

    def note(self, event: HookEvent, *, blocked: bool = False) -> None:
        """The event's agent is at work, or `blocked` by a dialog of the host's own."""
        with self.lock:
            self.agent_of(event)
            self._at_work[event.agent_id] = blocked
            self.report()

    def report(self) -> None:
        """Tell the terminal guard."""
        with self.lock:
            state: AgentState = "working" if self._at_work else "done"
            if any(call.needs_person for call in list(self.calls)):
                state = "waiting"
            elif any(self._at_work.values()):
                state = "blocked"
            is_news = state != self._stated[0] or time.monotonic() - self._stated[1] > _RESTATE_SECONDS
            if is_news and not self._is_headless:
                try:
                    record_agent_state(state, self.process.pid)
                    self._stated = state, time.monotonic()
                except OSError as error:
                    log.warning("An agent's state could not be recorded: %s", error)

    def _drop_subagents_in_doubt(self) -> None:
        """An interruption ends some of them without a word. Those that go on are heard from again."""
        for dialog in self.followed():
            if not isinstance(dialog, DialogCall) or dialog.proposal.done():
                dialog.abandon("The turn was interrupted.")
        asking = {call.event.agent_id for call in list(self.calls) if not call.cancel.cancelled}
        self._at_work = {agent: blocked for agent, blocked in self._at_work.items() if agent in asking}

    def _subagent_waits(self) -> bool:
        return not self.host.subagents_have_turns and any(call.event.agent_id for call in list(self.calls))

    def _begin_subagent_turn(self, event: HookEvent) -> None:
        subagent = self.agent_of(event)
        if not (subagent.turn and event.turn_id in (None, subagent.turn.id)):
            subagent.begin_turn(event.turn_id)
        if self.main.stopped:
            subagent.stop()

    def _end_turn_if_due(self) -> None:
        if self._finished and not any(self._at_work):
            self._end_turn()

    def _end_turn(self) -> None:
        self._abandon(None)
        self._finished = False
        self.hidden_subagents = 0
        self.passed = [each for each in self.passed if each.event.agent_id]
        self._at_work = {}
        said, self._last_message = self._last_message, None
        self.main.end_turn(said)

    def _abandon(self, agent_id: str | None) -> None:
        calls = [call for call in list(self.calls) if call.event.agent_id == agent_id]
        for call in calls:
            call.abandon(reasons.TURN_ENDED)
        wait([call.over for call in calls], 2)
