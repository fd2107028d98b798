"""Pausing a LangGraph thread: a waiting call becomes an interrupt, whose value holds the call's key.

LangGraph runs an interrupted node again from its start. So the value also holds the results of the node's other calls,
which are then not made twice. The interrupt is raised, not asked with `interrupt()`: it takes no resume value, and
leaves those of the program's own interrupts alone.
"""

import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any

from permission_system.adapters.common import set_to
from permission_system.adapters.pauses import STORED_AS, AlreadyResumed, Paused, PausePoint, Pauses, top_session
from permission_system.adapters.runs import enclosing_run
from permission_system.concurrency import on_own_thread
from permission_system.errors import needs_extra
from permission_system.policy.arguments import as_json
from permission_system.session import Session

with needs_extra("langchain"):
    from langgraph._internal._config import ensure_config
    from langgraph._internal._constants import CONFIG_KEY_CALL, CONFIG_KEY_CHECKPOINTER, CONFIG_KEY_TASK_ID, NS_SEP
    from langgraph.errors import GraphInterrupt
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command, Interrupt, StateSnapshot

current_thread: ContextVar["SavedThread | None"] = ContextVar("current_thread", default=None)
current_point: ContextVar[PausePoint | None] = ContextVar("current_point", default=None)  # of the call being made

_STILL_RUNNING = "This thread is not paused: another run is at work on it"
_running: dict[tuple[str, str], "SavedThread"] = {}  # in this process, by the ids of the session and the thread


@dataclass
class _CallResult:
    """How one call of a `ToolNode` ended: with an output, a key that waits, or an interrupt from inside the tool."""

    label: str
    tool_call: dict[str, Any]
    namespace: str
    output: Any = None
    key: str | None = None
    interrupts: tuple[Interrupt, ...] = ()

    @property
    def is_finished(self) -> bool:
        return not (self.key or self.interrupts)


class SavedThread:
    """What a thread's checkpoint holds of its paused calls, for one run of the outermost graph."""

    def __init__(self, graph: Any, input: Any, config: Any, session: Session, pauses: Pauses) -> None:
        self.pauses = pauses
        self._graph, self._input, self._session = graph, input, session
        self._config = ensure_config(graph.config, config)
        self._id = self._config["configurable"].get("thread_id")
        if is_nested(config):
            raise ValueError("Only the outermost graph can be resumed: gate that one, with pause=True")
        if self._id is None or not (graph.checkpointer or self._config["configurable"].get(CONFIG_KEY_CHECKPOINTER)):
            raise ValueError("A graph that pauses needs a checkpointer, and a thread_id in its config")
        self._resumes = input is None or isinstance(input, Command)
        self._keys: defaultdict[str, list[str]] = defaultdict(list)  # both by the label of the call
        self._outputs: defaultdict[str, list[Any]] = defaultdict(list)
        self._lock = threading.Lock()

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Read the checkpoint, for a run inside the block. Raises `AlreadyResumed`."""
        with self._alone():
            state = self._graph.get_state(self._config)
            if self._may_be_running(state):
                self._check_idle(self._runs_elsewhere(state), state, self._graph.get_state(self._config))
            self._load(state)
            yield

    @asynccontextmanager
    async def opened_async(self) -> AsyncIterator[None]:
        with self._alone():
            state = await self._graph.aget_state(self._config)
            if self._may_be_running(state):
                runs_elsewhere = await on_own_thread(self._runs_elsewhere, state)
                self._check_idle(runs_elsewhere, state, await self._graph.aget_state(self._config))
            self._load(state)
            yield

    @contextmanager
    def entered(self) -> Iterator[None]:
        with set_to(current_thread, self), set_to(current_point, None):
            yield

    @contextmanager
    def calling(self, call: dict[str, Any], config: Any) -> Iterator[tuple[_CallResult, bool]]:
        """Around one call of a `ToolNode`. Yields its result, and whether that is still to be got."""
        settings, outer = config["configurable"], current_point.get()
        namespace = settings.get("checkpoint_ns", "")
        result = _CallResult(_label(namespace, call), call, namespace)
        with self._lock:
            outputs, keys = self._outputs[result.label], self._keys[result.label]
            is_new = not outputs
            result.output = outputs.pop() if outputs else None
            key = keys.pop() if is_new and keys else None
        # To resume an agent inside a tool, LangGraph runs that tool again, which its one approval does not cover.
        can_enter_again = outer is None or (outer.can_pause and not outer.asked and NS_SEP in namespace)
        is_saved = _has_checkpointer(settings) and str(settings.get("thread_id")) == str(self._id)
        try:
            with set_to(current_point, PausePoint(key, can_pause=bool(is_saved and can_enter_again))):
                yield result, is_new
        except Paused as paused:
            result.key = paused.key
            self.pauses.keep([paused.key])  # LangGraph saves the interrupt even if the run then fails
        except GraphInterrupt as interrupted:
            if not interrupted.args[0]:  # a breakpoint
                raise
            result.interrupts = tuple(interrupted.args[0])

    @contextmanager
    def _alone(self) -> Iterator[None]:
        name = top_session(self._session).id, str(self._id)
        if _running.setdefault(name, self) is not self and self._resumes:
            raise AlreadyResumed(_STILL_RUNNING)
        try:
            yield
        finally:
            if _running.get(name) is self:
                del _running[name]

    def _may_be_running(self, state: StateSnapshot) -> bool:
        """A task that has neither finished nor paused was left by a crash, or is being worked on."""
        return self._resumes and any(task.result is None and not task.interrupts for task in state.tasks)

    def _runs_elsewhere(self, state: StateSnapshot) -> bool:
        session = top_session(self._session)
        if session.is_remote:  # it cannot see other turns, so only an error or a `Command` says that the run is over
            return self._input is None and not any(task.error for task in state.tasks)
        return not session.current_turn and any(
            each.session_id == session.id and each.turn_state == "running"
            for each in session.system.steering.sessions()
        )

    def _check_idle(self, runs_elsewhere: bool, before: StateSnapshot, after: StateSnapshot) -> None:
        if runs_elsewhere or (before.config, before.next, before.interrupts) != (
            after.config,
            after.next,
            after.interrupts,
        ):
            raise AlreadyResumed(_STILL_RUNNING)

    def _load(self, state: StateSnapshot) -> None:
        if self._input is None and state.created_at and not state.tasks:
            raise AlreadyResumed("This thread is not paused: it has run to its end")
        for stored in filter(None, map(_stored_in, state.interrupts)):
            for call in stored["waiting"]:
                self._keys[call["label"]].append(call["key"])
            for call in stored["finished"]:
                self._outputs[call["label"]].append(call["output"])
        keys = [key for each in self._keys.values() for key in each]
        self.pauses.resumes(keys, given_up=() if self._resumes else keys)  # new input makes LangGraph drop the calls


def is_nested(config: Any) -> bool:
    """Whether a graph that starts now with this config is saved as a part of another."""
    return CONFIG_KEY_TASK_ID in ensure_config(config)["configurable"]


def is_outermost_step() -> bool:
    return NS_SEP not in ensure_config()["configurable"].get("checkpoint_ns", "")


def let_tool_nodes_pause() -> None:
    """Wrap the methods by which a `ToolNode` makes one call, outside all middleware, and joins the calls' outputs."""
    for name, wrap in (("_run_one", _pausing), ("_arun_one", _pausing_async), ("_combine_tool_outputs", _interrupting)):
        method = getattr(ToolNode, name)
        setattr(ToolNode, name, wraps(method)(wrap(method)))


def _pausing(run_one: Callable[..., Any]) -> Callable[..., Any]:
    def run(node: ToolNode, call: dict[str, Any], input_type: str, runtime: Any) -> Any:
        if not (thread := _pausing_thread()):
            return run_one(node, call, input_type, runtime)
        with thread.calling(call, runtime.config) as (result, is_new):
            if is_new:
                result.output = run_one(node, call, input_type, runtime)
        return result

    return run


def _pausing_async(run_one: Callable[..., Any]) -> Callable[..., Any]:
    async def run(node: ToolNode, call: dict[str, Any], input_type: str, runtime: Any) -> Any:
        if not (thread := _pausing_thread()):
            return await run_one(node, call, input_type, runtime)
        with thread.calling(call, runtime.config) as (result, is_new):
            if is_new:
                result.output = await run_one(node, call, input_type, runtime)
        return result

    return run


def _interrupting(combine: Callable[..., Any]) -> Callable[..., Any]:
    def combine_or_interrupt(node: ToolNode, outputs: list[Any], input_type: str) -> Any:
        if results := [each for each in outputs if isinstance(each, _CallResult)]:
            if interrupts := _interrupts_for(results):
                raise GraphInterrupt(interrupts)
            outputs = [each.output for each in results]
        return combine(node, outputs, input_type)

    return combine_or_interrupt


def _interrupts_for(results: list[_CallResult]) -> list[Interrupt]:
    inner = [interrupt for each in results for interrupt in each.interrupts]
    waiting = [{"key": each.key, "tool_call": each.tool_call, "label": each.label} for each in results if each.key]
    finished = [{"output": each.output, "label": each.label} for each in results if each.is_finished]
    if not (waiting or (finished and any(map(_stored_in, inner)))):
        return inner
    value = {STORED_AS: {"waiting": waiting, "finished": finished}}
    return [*inner, Interrupt.from_ns(value, f"{results[0].namespace}|{STORED_AS}")]


def _pausing_thread() -> SavedThread | None:
    thread, run = current_thread.get(), enclosing_run.get()
    return thread if thread and run and run.pauses is thread.pauses else None


def _has_checkpointer(settings: dict[str, Any]) -> bool:
    """A graph with `checkpointer=False` still passes on the one of the graph around it. Only its loop knows."""
    schedule = getattr(settings.get(CONFIG_KEY_CALL), "keywords", {}).get("schedule_task")
    return bool(getattr(getattr(schedule, "__self__", None), "checkpointer", settings.get(CONFIG_KEY_CHECKPOINTER)))


def _stored_in(interrupt: Interrupt) -> Any:
    return interrupt.value.get(STORED_AS) if isinstance(interrupt.value, dict) else None


def _label(namespace: str, call: dict[str, Any]) -> str:
    """Finds a call again when its node is run again. Calls with one label are interchangeable."""
    text = json.dumps([namespace, call["id"], call["name"], as_json(call["args"])], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]
