"""LangChain agents and LangGraph graphs.

This is no middleware, which would reach neither subgraphs nor nested agents and never hears that a run has failed. It
wraps the graph, and the methods by which any `ToolNode` runs a tool. Outside a gated run they behave as before.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, closing, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from permission_system.adapters.common import checked, require, set_to
from permission_system.adapters.edits import (
    UnfitEdit,
    with_remark,
)
from permission_system.adapters.langchain_pauses import (
    SavedThread,
    current_point,
    current_thread,
    is_nested,
    is_outermost_step,
    let_tool_nodes_pause,
)
from permission_system.adapters.langchain_tools import FolderUnknown, call_of, can_edit, edited, locks_of, shell_call_of
from permission_system.adapters.pauses import AlreadyResumed, Pause, Pauses, checked_pause, top_session
from permission_system.adapters.runs import Run, TurnStopped, enclosing_run, text_of
from permission_system.concurrency import on_own_thread
from permission_system.errors import PermissionSystemError, needs_extra
from permission_system.session import Session

with needs_extra("langchain"):
    from langchain import agents
    from langchain.agents.middleware import ShellToolMiddleware, ToolCallRequest
    from langchain_core.messages import HumanMessage, ToolMessage
    from langchain_core.runnables import RunnableLambda
    from langgraph.graph.state import CompiledStateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command

if TYPE_CHECKING:
    from permission_system.steering.models import Ticket

require("langchain", ToolNode, "_execute_tool_sync", "_execute_tool_async")
require("langchain", ToolNode, "_run_one", "_arun_one", "_combine_tool_outputs")
require("langchain", CompiledStateGraph, "stream", "astream")
require("langchain", ShellToolMiddleware, "_get_or_create_resources")

Graph = CompiledStateGraph[Any, Any, Any, Any]
Updates = list[Any]  # the commands that the model's node returns

# In a graph's `configurable`, which its copies keep and traces leave out.
_SESSION, _PAUSE = "__permission_system_session", "__permission_system_pause"

# The run whose graph is taking a step, outside its tools. A gated graph that starts here is one of its nodes.
_stepping: ContextVar[Run | None] = ContextVar("stepping", default=None)
_END = object()


def create_agent(session: Session, *arguments: Any, pause: Pause = False, **options: Any) -> Graph:
    """Make an agent like LangChain's `create_agent`, whose tool calls go through the session's gate.

    Each run is a turn, which a person can steer or stop. A stopped run raises `TurnStopped`. `pause` is as in
    `gated_graph`.
    """
    graph = gated_graph(checked(session), agents.create_agent(*arguments, **options), pause=pause)
    model: Any = graph.nodes["model"].bound
    model.func, model.afunc = partial(_steered, model.func), partial(_steered_async, model.afunc)
    return graph


def gated_graph(session: Session, graph: Graph, *, pause: Pause = False) -> Graph:
    """Copy a compiled graph, so that the calls of every `ToolNode` in it go through the session's gate.

    Each run is a turn. With `pause`, a call that needs approval interrupts the graph, which then needs a checkpointer.
    Invoking it with the input `None` resumes it.
    """
    if type(graph) not in (CompiledStateGraph, _GatedGraph):
        raise TypeError(f"Only a compiled StateGraph can be gated, not {type(graph).__name__}")
    copy = graph.with_config(configurable={_SESSION: checked(session), _PAUSE: checked_pause(session, pause)})
    copy.__class__ = _GatedGraph
    return copy


def _take_messages(_state: Any) -> dict[str, Any]:
    run = _current_run()
    tickets = run.before_request()
    run.raise_if_stopped()
    if tickets:
        run.advance(*tickets)
    return {"messages": _messages(tickets)}


# For a graph of your own: put it before the node that calls the model. In an async run it gets a thread.
steering_node = RunnableLambda(_take_messages, name="steering")


class _GatedGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """Every way to run a graph goes through one of these two methods."""

    def stream(self, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
        chunks: Any = super().stream(input, config, **options)
        thread = self._thread(input, config)
        with thread.opened() if thread else nullcontext(), self._run(thread) as run, closing(chunks):
            while True:
                with _inside(run, stepping=True, thread=thread):  # but not across the yield, into the caller's code
                    chunk = next(chunks, _END)
                if chunk is _END:
                    return
                yield chunk

    async def astream(self, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        chunks: Any = super().astream(input, config, **options)
        thread = self._thread(input, config)
        async with thread.opened_async() if thread else nullcontext(), self._run(thread) as run, aclosing(chunks):
            while True:
                with _inside(run, stepping=True, thread=thread):
                    chunk = await anext(chunks, _END)
                if chunk is _END:
                    return
                yield chunk

    def _setting(self, name: str) -> Any:
        return (self.config or {})["configurable"][name]

    def _thread(self, input: Any, config: Any) -> SavedThread | None:
        """Only for the outermost graph that pauses."""
        session, pause = self._setting(_SESSION), self._setting(_PAUSE)
        if not pause or (_shared_pauses(session) and is_nested(config)):
            return None
        return SavedThread(self, input, config, session, Pauses(session, pause))

    def _run(self, thread: SavedThread | None) -> Run | nullcontext[Run]:
        session, run = self._setting(_SESSION), _stepping.get()
        if run and run.given is session and not (run.over or thread):
            return nullcontext(run)
        return Run(session, thread.pauses if thread else _shared_pauses(session))


def _shared_pauses(session: Session) -> Pauses | None:
    """A graph inside one that pauses is saved with it, and so pauses with it."""
    thread, outer = current_thread.get(), enclosing_run.get()
    is_inside = thread and outer and outer.pauses is thread.pauses and top_session(session) is top_session(outer.given)
    return thread.pauses if thread and is_inside else None


@contextmanager
def _inside(run: Run, *, stepping: bool, thread: SavedThread | None = None) -> Iterator[None]:
    with set_to(_stepping, run if stepping else None), run.enclosing(), thread.entered() if thread else nullcontext():
        yield


def _gated(execute: Callable[..., Any], node: ToolNode, request: ToolCallRequest, *rest: Any) -> Any:
    if not (run := enclosing_run.get()):
        return execute(node, request, *rest)
    locks = locks_of(request)
    with locks.lock if locks else nullcontext():
        run.raise_if_stopped()
        try:
            call, folder = shell_call_of(request) if locks else (call_of(request), None)
            decision = run.pauses.authorize(run.session, call, current_point.get(), **_options(request, folder))
            if not decision:
                return _failure(request, decision.message)
            request = request if decision.input is None else edited(request, call, decision.input)
        except (FolderUnknown, UnfitEdit) as error:
            return _failure(request, str(error))
        with _inside(run, stepping=False):
            return _with_remark(execute(node, request, *rest), request, decision.remark)


async def _gated_async(execute: Callable[..., Any], node: ToolNode, request: ToolCallRequest, *rest: Any) -> Any:
    if not (run := enclosing_run.get()):
        return await execute(node, request, *rest)
    run.raise_if_stopped()
    locks = locks_of(request)
    try:
        async with run.interruptible(), locks.async_lock if locks else nullcontext():
            call, folder = await asyncio.to_thread(shell_call_of, request) if locks else (call_of(request), None)
            options = _options(request, folder)
            decision = await run.pauses.authorize_async(run.session, call, current_point.get(), **options)
            if not decision:
                return _failure(request, decision.message)
            if decision.input is not None:
                request = await asyncio.to_thread(edited, request, call, decision.input)
            with _inside(run, stepping=False):
                return _with_remark(await execute(node, request, *rest), request, decision.remark)
    except (TurnStopped, FolderUnknown, UnfitEdit) as error:
        # Providers refuse a history with an unanswered call. After a Stop, the next step ends the run.
        return _failure(request, str(error))


def _options(request: ToolCallRequest, folder: str | None) -> dict[str, Any]:
    return {"cwd": folder, "call_id": request.tool_call["id"], "can_edit": can_edit(request), "can_note": True}


def _with_remark(output: Any, request: ToolCallRequest, remark: str | None) -> Any:
    """Adds it to the call's tool message, wherever in the tool's output that is."""
    match output:
        case _ if not remark:
            return output
        case ToolMessage(content=str(text)) if output.tool_call_id == request.tool_call["id"]:
            return output.model_copy(update={"content": with_remark(text, remark)})
        case ToolMessage() if output.tool_call_id == request.tool_call["id"]:
            return output.model_copy(update={"content": [*output.content, {"type": "text", "text": remark}]})
        case Command():
            return replace(output, update=_with_remark(output.update, request, remark))
        case list():
            return [_with_remark(each, request, remark) for each in output]
        case dict():
            return {name: _with_remark(each, request, remark) for name, each in output.items()}
    return output


def _in_front(gate: Callable[..., Any], execute: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: gate(execute, *arguments)


# These come after all middleware, so that none can edit a call once it is judged.
for _name, _gate in (("_execute_tool_sync", _gated), ("_execute_tool_async", _gated_async)):
    setattr(ToolNode, _name, _in_front(_gate, getattr(ToolNode, _name)))
let_tool_nodes_pause()


def _steered(call_model: Callable[..., Updates], state: dict[str, Any], runtime: Any) -> Updates:
    """Messages enter the graph's state together with the response to them, and are admitted then."""
    run = _current_run()
    tickets = run.before_request()
    messages = _messages(tickets)
    try:
        run.raise_if_stopped()
        updates = call_model(state | {"messages": [*state["messages"], *messages]}, runtime)
        run.raise_if_stopped()
    except BaseException:
        run.give_back(*tickets)
        raise
    if tickets or _calls_tools(updates):
        run.advance(*tickets)
    return [Command(update={"messages": messages}), *updates] if messages else updates


async def _steered_async(call_model: Callable[..., Awaitable[Updates]], state: dict[str, Any], runtime: Any) -> Updates:
    run = _current_run()
    tickets = await on_own_thread(run.before_request)
    messages = _messages(tickets)
    try:
        async with run.interruptible():
            updates = await call_model(state | {"messages": [*state["messages"], *messages]}, runtime)
    except BaseException:
        await on_own_thread(run.give_back, *tickets)
        raise
    if tickets or _calls_tools(updates):
        await on_own_thread(run.advance, *tickets)
    return [Command(update={"messages": messages}), *updates] if messages else updates


def _current_run() -> Run:
    if not (run := enclosing_run.get()):
        raise PermissionSystemError("Steering needs a turn: wrap the compiled graph in gated_graph(session, graph)")
    if run.pauses.is_early and is_outermost_step():  # it was to pause again: another process has moved it on
        raise AlreadyResumed
    return run


def _messages(tickets: "list[Ticket]") -> list[HumanMessage]:
    return [HumanMessage(text_of(ticket), id=str(uuid4())) for ticket in tickets]


def _calls_tools(updates: Updates) -> bool:
    return any(getattr(message, "tool_calls", None) for message in updates[0].update["messages"])


def _failure(request: ToolCallRequest, message: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(message, tool_call_id=call["id"], name=call["name"], status="error")
