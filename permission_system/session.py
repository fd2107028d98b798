"""One agent's run: the object that hosts and plugins talk to."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from permission_forwarding.models import ForwardedRequest, ForwardedResponse, new_request_id
from permission_hookspecs import ReadyEvent, Source, channels
from permission_system.concurrency import (
    CancelToken,
    Steps,
    finish,
    finish_async,
    finish_interruptibly,
    set_result_once,
    shielded,
)
from permission_system.errors import LedgerError
from permission_system.gate import reasons
from permission_system.gate.ask_parent import Link, Sender
from permission_system.gate.call import Call, Decision, Outcome
from permission_system.gate.deferral import Deferral
from permission_system.gate.hosted import Observed
from permission_system.gate.inquiries import Inquiry
from permission_system.gate.policy_chain import policies_for_child, strictest
from permission_system.gate.recorder import decision_of
from permission_system.gate.ui import DialogObserver
from permission_system.gate.wiring import Parts, Setup, Shared
from permission_system.inbox import models
from permission_system.policy import Verdict

if TYPE_CHECKING:
    import asyncio

    from permission_system.inbox.form_models import Description
    from permission_system.inbox.published_forms import Publication
    from permission_system.ledger.models import Guard
    from permission_system.ledger.owner import OwnedSession
    from permission_system.steering.models import StopResult, Ticket
    from permission_system.steering.turns import Turn
    from permission_system.system import PermissionSystem

T = TypeVar("T")


class Session:
    """Safe to use from many threads and tasks. Open one with `PermissionSystem.session`."""

    def __init__(self, system: "PermissionSystem", shared: Shared, setup: Setup, parent: "Session | None") -> None:
        self.system = system
        self.id, self.cwd, self.project, self.agent = setup.id, setup.cwd, setup.project, setup.agent
        self.parent = parent  # set only for a subagent in the same process
        self._shared, self._setup = shared, setup
        self.parts: Parts = Parts(
            shared, setup, self, parent.parts if parent else None
        )  # for the product's own modules
        self._gate = self.parts.gate
        self._children: set[Session] = set()
        self._closed = False
        self._opened_by = os.getpid()
        if (previous := shared.sessions.get(self.id)) and parent in (None, previous.parent):
            self._replace(previous)
        if callable(setup.ui):
            self.parts.subagents.serve()
        shared.sessions[self.id] = self
        shared.bus.emit(channels.READY, ReadyEvent(), self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @shielded
    def close(self, *, keep_grants: bool = False) -> None:
        """Cancel whatever waits. With `keep_grants`, a later session with the same id has this one's grants."""
        if self._closed:
            return
        self._closed = True
        for child in list(self._children):
            child.close(keep_grants=keep_grants)
        self._gate.close()
        self.parts.subagents.close()
        self.parts.seat.close()
        with suppress(LedgerError):  # they are pruned later
            if not (keep_grants or self._is_held_elsewhere()):
                self._drop_grants()
        if self.parent:
            self.parent._children.discard(self)
            self.parent.parts.granted.twins.discard(self.id)
        if self._shared.sessions.get(self.id) is self:
            del self._shared.sessions[self.id]

    # The gate

    def authorize(
        self,
        tool: str,
        input: Mapping[str, Any],
        *,
        cwd: str | os.PathLike[str] | None = None,
        source: Source = "tool_call",
        withdrawn: Future[str] | None = None,
        cancel: CancelToken | None = None,
        observer: DialogObserver | None = None,
        deferral: Deferral | None = None,
    ) -> Decision:
        """Decide whether a call may run, asking if need be. A failure is a denial, never an exception.

        Another thread cancels the wait by giving `withdrawn` a reason as its result. Only the adapter of a host with
        permission rules of its own gives a `deferral`, and may then get the resolution `left_to_host`.
        """
        call = self._call(tool, input, cwd, source)
        call.deferral = deferral
        if cancel or observer:
            withdrawn = bridge = Observed(observer or DialogObserver())
            if cancel:
                cancel.future.add_done_callback(lambda done: set_result_once(bridge, done.result()))
        return decision_of(call, self._gate.by_rule(call) or self._finish(partial(self._gate.settle, call), withdrawn))

    async def authorize_async(
        self,
        tool: str,
        input: Mapping[str, Any],
        *,
        cwd: str | os.PathLike[str] | None = None,
        source: Source = "tool_call",
        deferral: Deferral | None = None,
    ) -> Decision:
        """The same, without blocking the event loop. Cancelling the task cancels its prompt."""
        import asyncio

        call = self._call(tool, input, cwd, source)
        call.deferral = deferral
        outcome = None if self._shared.plugins.describers else self._gate.by_rule(call)
        if outcome is None:
            call.loop = asyncio.get_running_loop()
            outcome = await self._finish_async(partial(self._settle, call))
        return decision_of(call, outcome)

    def authorize_skill(self, name: str) -> Decision:
        """For a skill that the user's own input names."""
        return self.authorize("skill", {"name": name}, source="skill_input")

    def check(self, surface: str, value: str | None = None, *, agent: str | None = None) -> Verdict:
        """What the rules say of, for example, `bash` and a command. Nothing is asked, announced or logged."""
        return strictest(self.parts.judge.lookup(surface, value, self.cwd, agent or self.agent))

    def denied_tools(self, tools: Iterable[str]) -> list[str]:
        """Those that no input could get past the policy, so that a host can hide them from the model."""
        return [tool for tool in tools if self.parts.judge.denies_outright(tool, self.agent)]

    # Subagents

    def child_env(self, agent: str | None = None) -> dict[str, str]:
        """The variables to add to a process's environment to make it a subagent of this session."""
        return self.parts.subagents.variables(agent)

    def child(self, agent: str | None = None, *, cwd: str | os.PathLike[str] | None = None, id: str = "") -> "Session":
        """A subagent in this process. It closes with this session at the latest."""
        link = Link(
            self.id,
            lambda request, _seconds, withdrawn: self.parts.subagents.answer(request, withdrawn),
            lambda: policies_for_child(self.parts.judge.rulers, self.agent),
        )
        setup = self._setup._replace(
            id=id or new_session_id(), cwd=self._at(cwd), agent=agent, ui=None, parent=link, named=bool(id)
        )
        child = Session(self.system, self._shared, setup, self)
        self._children.add(child)
        if self._closed:
            child.close()
        return child

    def parallel(self) -> "Session":
        """A child that is this same agent, with its grants, but with turns of its own."""
        child = self.child(self.agent)
        self.parts.granted.twins.add(child.id)
        return child

    def answer_forwarded(self, request: ForwardedRequest, cancel: CancelToken) -> Steps[ForwardedResponse]:
        return self.parts.subagents.answer(request, cancel.future)

    def register(self) -> "OwnedSession":
        return self.parts.seat.binding

    @property
    def can_ask(self) -> bool:
        return self.parts.dialogs is not None

    def hold_dialogs(self, until: Future[Any]) -> None:
        if self.parts.dialogs:
            self.parts.dialogs.hold_until(until)

    def check_call(self, tool: str, input: Mapping[str, Any], *, cwd: str | os.PathLike[str] | None = None) -> Verdict:
        call = Call("", tool, input, self._at(cwd), self.agent, self.id)
        self.parts.judge.judge(call)
        assert call.finding
        return Verdict(call.finding.action, tool, call.value or "", [call.finding], call.finding)

    # Prompts and forms

    @overload
    def prompt(self, question: models.AskQuestion, *, timeout: float | None = None) -> models.AskAnswer: ...
    @overload
    def prompt(self, question: models.PlanQuestion, *, timeout: float | None = None) -> models.PlanAnswer: ...
    @overload
    def prompt(self, question: models.RecoveryQuestion, *, timeout: float | None = None) -> models.RecoveryAnswer: ...
    @overload
    def prompt(self, question: models.McpQuestion, *, timeout: float | None = None) -> models.McpAnswer: ...
    def prompt(self, question: models.Question, *, timeout: float | None = None) -> models.AnyAnswer:
        """Put a question to the person, for `timeout` seconds or `promptTimeoutMs`. Raises `Unanswered`."""
        return self._finish(partial(self._prompt, question, timeout, None))

    async def prompt_async(self, question: models.Question, *, timeout: float | None = None) -> models.AnyAnswer:
        import asyncio

        return await self._finish_async(partial(self._prompt, question, timeout, asyncio.get_running_loop()))

    def find_prompt(self, request_id: str) -> models.Prompt | None:
        """The latest prompt for a request, with its `ref` and `project`. Its question is exact while it is open."""
        return self.system.inbox.find(request_id)

    @shielded
    def publish_form(
        self,
        plugin_id: str,
        surface_id: str,
        schema: "Description",
        *,
        on_submit: Callable[[Any], object] | None = None,
        timeout: float | None = None,
    ) -> "Publication":
        """Replace the form on a plugin's surface. With no `on_submit`, wait on the publication's `future`."""
        from permission_system.inbox.published_forms import publish_form

        binding = self.parts.seat.binding
        publication = publish_form(binding, plugin_id, surface_id, schema, on_submit=on_submit, timeout=timeout)
        if self.parts.turns.has_parent and publication.accepted:
            self.parts.inquiries.follow(publication, self._sender())
        return publication

    # Turns and steering

    def turn(self, id: str | None = None) -> "Turn":
        """Begin a turn, and end the one before. Use it in a `with`, or call its `end`."""
        return self._finish(partial(self._begin_turn, id))

    @property
    def current_turn(self) -> "Turn | None":
        return self.parts.seat.current_turn

    def wait_for_input(self, timeout: float | None = None) -> bool:
        """Block until a steering message waits for a turn to begin."""
        return self.parts.seat.turns.wait_for_input(timeout)

    def guard(self) -> "Guard":
        """Capture the turn as it is now."""
        return self.system.steering.guard(self.parts.seat.binding.session_id)

    def steer(
        self, text: str, *, message_id: str | None = None, guard: "Guard | None" = None, **options: Any
    ) -> "Ticket":
        """Add a message to the running turn. Raises `GuardConflict` if the guard no longer holds."""
        session_id = self.parts.seat.binding.session_id
        return self.system.steering.steer(session_id, text, message_id=message_id, guard=guard, **options)

    def stop(self, *, turn_id: str | None = None, message_id: str | None = None, **options: Any) -> "StopResult":
        """Interrupt exactly that turn, or retract exactly that message."""
        session_id = self.parts.seat.binding.session_id
        return self.system.steering.stop(session_id, turn_id=turn_id, message_id=message_id, **options)

    def _at(self, cwd: str | os.PathLike[str] | None) -> str:
        return self.cwd if cwd is None else os.path.join(self.cwd, cwd)

    @shielded
    def _replace(self, previous: "Session") -> None:
        """Close the session that had this id. Late answers to its prompts are told that it was opened again."""
        is_ours = previous._opened_by == self._opened_by
        with suppress(LedgerError):
            if is_ours and previous.parts.is_listed:
                _ = self.parts.seat.binding
        previous.close(keep_grants=True)
        with suppress(LedgerError):
            if is_ours:
                previous._drop_grants()

    def _is_held_elsewhere(self) -> bool:
        """By the process that this one was forked from, or by one that has opened the session again."""
        if self._opened_by != os.getpid():
            import psutil

            return psutil.pid_exists(self._opened_by)
        if not (self._may_have_kept_grants() or (self.parts.is_listed and self.parts.store.exists())):
            return False
        from permission_system.ledger import sessions

        row = sessions.get(self.parts.store.ledger, self.id)
        return bool(row and not row.closed) and any(
            each.session_id == self.id for each in self.system.steering.sessions()
        )

    def _may_have_kept_grants(self) -> bool:
        return self._setup.named and not self.parent and self.parts.store.exists()

    def _drop_grants(self) -> None:
        if self._may_have_kept_grants():
            self.system.grants.drop_session(self.id)
        elif self.parts.store.exists():
            self.parts.granted.end_session()
        if self._setup.named and self._setup.parent and not self.parts.has_ui:
            finish(self.parts.inquiries.end_grants_of(Sender(self.id, self.agent, None)))

    def _with_descendants(self) -> Iterator["Session"]:
        """This session, and those in this process that are in its turn."""
        yield self
        for child in list(self._children):
            if not child.parts.turns.is_twin():
                yield from child._with_descendants()

    def _begin_turn(self, id: str | None, interrupted: Future[str]) -> "Steps[Turn]":
        yield from ()
        if interrupted.done():  # its caller has moved on, perhaps to a turn that this one would end
            raise InterruptedError
        previous, turn = self.current_turn, self.parts.seat.turns.begin(id)
        if turn is not previous:
            self._publish_turn()
            turn.on_stop(partial(self._on_stop, turn))
            turn.on_end(partial(self._on_end, turn))
        return turn

    def _publish_turn(self) -> None:
        for session in self._with_descendants():
            session.parts.subagents.publish_turn()

    def _on_stop(self, turn: "Turn") -> None:
        self._publish_turn()  # first, so that a subagent whose prompt is cancelled cannot slip in another call
        if turn is self.current_turn:
            for session in self._with_descendants():
                session._gate.stop()

    def _on_end(self, turn: "Turn") -> None:
        self._publish_turn()
        for session in self._with_descendants():
            session._gate.end_turn(turn.id)

    def _sender(self) -> Sender:
        return Sender(self.id, self.agent, self.parts.turns.state().turn_id)

    def _call(self, tool: str, input: Mapping[str, Any], cwd: str | os.PathLike[str] | None, source: Source) -> Call:
        turn_id, refusal = self.parts.turns.state()
        return Call(new_request_id(), tool, input, self._at(cwd), self.agent, self.id, turn_id, source, refusal=refusal)

    def _settle(self, call: Call, withdrawn: Future[str]) -> Steps[Outcome]:
        settled = self._gate.by_rule(call) if self._shared.plugins.describers else None
        return settled or (yield from self._gate.settle(call, withdrawn))

    def _prompt(
        self,
        question: models.Question,
        timeout: float | None,
        loop: "asyncio.AbstractEventLoop | None",
        withdrawn: Future[str],
    ) -> Steps[models.AnyAnswer]:
        if isinstance(question, models.ApprovalQuestion):
            raise TypeError("An approval goes through the policy: use session.authorize")
        inquiry = Inquiry(question, self._sender(), timeout, loop, withdrawn)
        return self.parts.inquiries.put(inquiry, stoppable=bool(inquiry.sender.turn_id or self.parts.turns.has_parent))

    def _finish(self, steps: Callable[[Future[str]], Steps[T]], withdrawn: Future[str] | None = None) -> T:
        withdrawn = withdrawn or Future()
        return finish_interruptibly(steps(withdrawn), partial(set_result_once, withdrawn, reasons.INTERRUPTED))

    async def _finish_async(self, steps: Callable[[Future[str]], Steps[T]]) -> T:
        withdrawn: Future[str] = Future()
        on_cancel = partial(set_result_once, withdrawn, "The call was cancelled.")
        return await finish_async(steps(withdrawn), on_cancel, begins_quickly=self.parts.asks_without_waiting())


def new_session_id() -> str:
    return secrets.token_hex(6)
