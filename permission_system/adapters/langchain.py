"""LangChain agents and LangGraph graphs.

This is no middleware, which would reach neither subgraphs nor nested agents and never hears that a run has failed. It
wraps the graph, and the two methods by which any `ToolNode` runs a tool. Outside a gated run they behave as before.
"""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, closing, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4
from weakref import WeakKeyDictionary

from permission_system.adapters.common import ToolCall, UnsupportedFramework, checked, mcp_call, require
from permission_system.adapters.runs import Run, TurnStopped, enclosing_run, text_of
from permission_system.concurrency import on_own_thread
from permission_system.errors import PermissionSystemError, needs_extra
from permission_system.policy.arguments import as_json
from permission_system.session import Session

with needs_extra("langchain"):
    from langchain import agents
    from langchain.agents.middleware import FilesystemFileSearchMiddleware, ShellToolMiddleware, ToolCallRequest
    from langchain_core.messages import HumanMessage, ToolMessage
    from langchain_core.runnables import RunnableLambda
    from langgraph.graph.state import CompiledStateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command

if TYPE_CHECKING:
    from permission_system.steering.models import Ticket

require("langchain", ToolNode, "_execute_tool_sync", "_execute_tool_async")
require("langchain", CompiledStateGraph, "stream", "astream")
require("langchain", ShellToolMiddleware, "_get_or_create_resources")

Graph = CompiledStateGraph[Any, Any, Any, Any]
Updates = list[Any]  # the commands that the model's node returns

_SESSION = "__permission_system_session"  # in a graph's `configurable`, which its copies keep and traces leave out

# The run whose graph is taking a step, outside its tools. A gated graph that starts here is one of its nodes.
_stepping: ContextVar[Run | None] = ContextVar("stepping", default=None)
_END = object()
_MIDDLEWARE_MODULES = (ShellToolMiddleware.__module__, FilesystemFileSearchMiddleware.__module__)
_SECONDS_FOR_PWD = 30


def create_agent(session: Session, *arguments: Any, **options: Any) -> Graph:
    """LangChain's `create_agent`, gated and steerable. A Stop raises `TurnStopped`."""
    graph = gated_graph(checked(session), agents.create_agent(*arguments, **options))
    model: Any = graph.nodes["model"].bound
    model.func, model.afunc = partial(_steered, model.func), partial(_steered_async, model.afunc)
    return graph


def gated_graph(session: Session, graph: Graph) -> Graph:
    """A copy of a compiled graph. Each run is a turn, in which every `ToolNode` is gated."""
    if type(graph) not in (CompiledStateGraph, _GatedGraph):
        raise TypeError(f"Only a compiled StateGraph can be gated, not {type(graph).__name__}")
    copy = graph.with_config(configurable={_SESSION: checked(session)})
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

    def stream(self, *arguments: Any, **options: Any) -> Iterator[Any]:
        chunks: Any = super().stream(*arguments, **options)
        with self._run() as run, closing(chunks):
            while True:
                with _inside(run, stepping=True):  # but not across the yield, into the caller's code
                    chunk = next(chunks, _END)
                if chunk is _END:
                    return
                yield chunk

    async def astream(self, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        chunks: Any = super().astream(*arguments, **options)
        async with self._run() as run, aclosing(chunks):
            while True:
                with _inside(run, stepping=True):
                    chunk = await anext(chunks, _END)
                if chunk is _END:
                    return
                yield chunk

    def _run(self) -> Run | nullcontext[Run]:
        session, run = (self.config or {})["configurable"][_SESSION], _stepping.get()
        return nullcontext(run) if run and run.given is session and not run.over else Run(session)


@contextmanager
def _inside(run: Run, *, stepping: bool) -> Iterator[None]:
    token = _stepping.set(run if stepping else None)
    try:
        with run.enclosing():
            yield
    finally:
        _stepping.reset(token)


def _gated(execute: Callable[..., Any], node: ToolNode, request: ToolCallRequest, *rest: Any) -> Any:
    if not (run := enclosing_run.get()):
        return execute(node, request, *rest)
    locks = _locks_of(request)
    with locks.lock if locks else nullcontext():
        run.raise_if_stopped()
        try:
            call, folder = _shell_call_of(request) if locks else (_call_of(request), None)
        except _FolderUnknown as error:
            return _failure(request, str(error))
        if not (decision := run.session.authorize(*call, cwd=folder, call_id=request.tool_call["id"])):
            return _failure(request, decision.message)
        with _inside(run, stepping=False):
            return execute(node, request, *rest)


async def _gated_async(execute: Callable[..., Any], node: ToolNode, request: ToolCallRequest, *rest: Any) -> Any:
    if not (run := enclosing_run.get()):
        return await execute(node, request, *rest)
    run.raise_if_stopped()
    locks = _locks_of(request)
    try:
        async with run.interruptible(), locks.async_lock if locks else nullcontext():
            call, folder = await asyncio.to_thread(_shell_call_of, request) if locks else (_call_of(request), None)
            decision = await run.session.authorize_async(*call, cwd=folder, call_id=request.tool_call["id"])
            if not decision:
                return _failure(request, decision.message)
            with _inside(run, stepping=False):
                return await execute(node, request, *rest)
    except (TurnStopped, _FolderUnknown) as error:
        # Providers refuse a history with an unanswered call. After a Stop, the next step ends the run.
        return _failure(request, str(error))


def _in_front(gate: Callable[..., Any], execute: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: gate(execute, *arguments)


# These come after all middleware, so that none can edit a call once it is judged.
for _name, _gate in (("_execute_tool_sync", _gated), ("_execute_tool_async", _gated_async)):
    setattr(ToolNode, _name, _in_front(_gate, getattr(ToolNode, _name)))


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
    if run := enclosing_run.get():
        return run
    raise PermissionSystemError("Steering needs a turn: wrap the compiled graph in gated_graph(session, graph)")


def _messages(tickets: "list[Ticket]") -> list[HumanMessage]:
    return [HumanMessage(text_of(ticket), id=str(uuid4())) for ticket in tickets]


def _calls_tools(updates: Updates) -> bool:
    return any(getattr(message, "tool_calls", None) for message in updates[0].update["messages"])


def _failure(request: ToolCallRequest, message: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(message, tool_call_id=call["id"], name=call["name"], status="error")


# What a LangChain tool call will really do: on which MCP server, below which root, in which folder.


class _FolderUnknown(Exception):
    """The shell did not say which folder it is in. The message is for the model."""


class _ShellLocks:
    """For the shell of `ShellToolMiddleware`, which keeps its folder from one call to the next.

    Hold a lock from asking for the folder until the command ends, or a parallel call's `cd` could come between.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.async_lock = asyncio.Lock()


_locks: WeakKeyDictionary[Any, _ShellLocks] = WeakKeyDictionary()


def _locks_of(request: ToolCallRequest) -> _ShellLocks | None:
    """Those of the shell that the call would run in, if it is a call of the shell tool."""
    process = _shell_process(request)
    return process and _locks.setdefault(process, _ShellLocks())


def _call_of(request: ToolCallRequest) -> ToolCall:
    name = request.tool.name if request.tool else request.tool_call["name"]
    arguments = as_json(request.tool_call["args"])
    if isinstance(search := _middleware_of(request), FilesystemFileSearchMiddleware):
        return ToolCall(name, _below_root(name, arguments, search))
    mcp = (request.tool.metadata or {}).get("mcp") if request.tool else None
    if not mcp:
        return ToolCall(name, arguments)
    server = max((each for each in _server_names(request.tool) if name.startswith(f"{each}_")), key=len, default=None)
    if server:
        return mcp_call(server, name.removeprefix(f"{server}_"), arguments)
    return mcp_call(mcp.get("server", {}).get("name"), name, arguments)


def _shell_call_of(request: ToolCallRequest) -> tuple[ToolCall, str | None]:
    """The call, and the folder that the shell is in now. The tool ignores any argument but these two."""
    name, given = _call_of(request)
    arguments = {key: given[key] for key in ("command", "restart") if key in given}
    if arguments.get("command") is None:
        return ToolCall(name, arguments), None
    try:
        folders = _shell_process(request).execute("pwd -L; pwd -P", timeout=_SECONDS_FOR_PWD).output.splitlines()
    except RuntimeError:  # it has exited
        folders = []
    if len(folders) != 2 or not all(folder.startswith("/") for folder in folders):
        raise _FolderUnknown("The call did not run: the shell did not say which folder it is in. Restart the shell.")
    logical, real = folders
    # After `cd` through a link, `cd ..` leads back out of the link.
    return ToolCall(name, arguments | ({"workdir": logical} if logical != real else {})), real


def _shell_process(request: ToolCallRequest) -> Any:
    middleware = _middleware_of(request)
    if not isinstance(middleware, ShellToolMiddleware):
        return None
    state: Any = request.runtime.state
    return middleware._get_or_create_resources(state).session


def _middleware_of(request: ToolCallRequest) -> object:
    """The middleware that made the tool. Only the tool's closure leads to it."""
    function = getattr(request.tool, "func", None)
    if getattr(function, "__module__", None) not in _MIDDLEWARE_MODULES:
        return None
    if (middleware := _enclosed(function, "self")) is None:
        raise UnsupportedFramework("This release of langchain hides the folder that its shell or search tool works in")
    return middleware


def _below_root(name: str, arguments: dict[str, Any], search: FilesystemFileSearchMiddleware) -> dict[str, Any]:
    """To these tools `/` is the middleware's root. They ignore arguments that they do not have."""
    path = f"{search.root_path}/{str(arguments.get('path', '')).lstrip('/')}".rstrip("/") or "/"
    known = {key: arguments[key] for key in ("pattern", "include", "output_mode") if key in arguments}
    return ({"output_mode": "files_with_matches"} if name == "grep_search" else {}) | known | {"path": path}


def _server_names(tool: Any) -> list[str]:
    """The names that a client of several servers puts before its tools' own."""
    client = _enclosed(getattr(tool, "coroutine", None), "client")
    if members := getattr(client, "clients", None):
        return list(members)
    config = getattr(getattr(client, "transport", None), "config", None)
    return list(config.mcpServers) if config and len(config.mcpServers) > 1 else []


def _enclosed(function: object, name: str) -> Any:
    return inspect.getclosurevars(function).nonlocals.get(name) if inspect.isfunction(function) else None
