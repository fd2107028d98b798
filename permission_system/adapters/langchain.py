"""LangChain agents and LangGraph graphs.

Middleware never hears that a run has failed or was cancelled, so the turn is marked around the graph instead.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from permission_system.adapters.calls import ToolCall, as_json, mcp_call
from permission_system.adapters.runs import Run, TurnStopped, acting_session, enclosing_run, off_loop, text_of
from permission_system.errors import needs_extra
from permission_system.session import Session

with needs_extra("langchain"):
    from langchain import agents
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
    from langchain_core.messages import HumanMessage, ToolMessage
    from langchain_core.runnables import RunnableConfig, RunnableLambda
    from langgraph.config import get_config
    from langgraph.graph.state import CompiledStateGraph
    from langgraph.prebuilt import ToolNode

if TYPE_CHECKING:
    from permission_system.steering.models import Ticket

Graph = CompiledStateGraph[Any, Any, Any, Any]

# Keys of a graph's `configurable`. The underscores keep them out of traces and checkpoints.
_SESSION, _RUN = "__permission_system_session", "__permission_system_run"


def create_agent(session: Session, *arguments: Any, middleware: Sequence[Any] = (), **options: Any) -> Graph:
    """LangChain's `create_agent`, gated and steerable. A Stop raises `TurnStopped`."""
    # Steering comes first, so that other middleware sees the messages; the gate last, so that none edits after it.
    middleware = [_Steering(), *middleware, _Gate(session)]
    return with_turns(session, agents.create_agent(*arguments, middleware=middleware, **options))


def tool_node(session: Session, tools: Sequence[Any], **options: Any) -> ToolNode:
    """A gated `ToolNode`, for a graph of your own."""
    gate = _Gate(session)
    return ToolNode(tools, wrap_tool_call=gate.wrap_tool_call, awrap_tool_call=gate.awrap_tool_call, **options)


def with_turns(session: Session, graph: Graph) -> Graph:
    """A copy of a compiled graph whose every run is a turn."""
    if not isinstance(session, Session):
        raise TypeError(f"The first argument must be a session, not {type(session).__name__}")
    copy = graph.with_config(configurable={_SESSION: session})
    copy.__class__ = _GraphWithTurns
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


class _GraphWithTurns(CompiledStateGraph[Any, Any, Any, Any]):
    """Every way to run a graph goes through one of these two methods."""

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        with self._run(config) as run:
            yield from super().stream(input, _carrying(run, config), **options)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        async with self._run(config) as run:
            stream: Any = super().astream(input, _carrying(run, config), **options)
            async with aclosing(stream):
                async for chunk in stream:
                    yield chunk

    def _run(self, config: RunnableConfig | None) -> Run | nullcontext[Run]:
        session = (self.config or {})["configurable"][_SESSION]
        run = (config or {}).get("configurable", {}).get(_RUN)
        if run and run.given is session and not run.over and enclosing_run.get() is not run:
            return nullcontext(run)  # this graph is a node of that run's graph
        return Run(session)


class _Gate(AgentMiddleware[Any, Any]):
    def __init__(self, session: Session) -> None:
        self._session = session

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        run = self._run(request)
        run.raise_if_stopped()
        with run.enclosing():
            decision = acting_session(self._session).authorize(*_call(request))
            return handler(request) if decision else _failure(request, decision.message)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        run = self._run(request)
        run.raise_if_stopped()
        try:
            async with run.interruptible():
                with run.enclosing():
                    decision = await acting_session(self._session).authorize_async(*_call(request))
                    return await handler(request) if decision else _failure(request, decision.message)
        except TurnStopped as stop:
            # Providers refuse a history with an unanswered call. The next step ends the run.
            return _failure(request, str(stop))

    def _run(self, request: ToolCallRequest) -> Run:
        """In a graph without turns: the enclosing run, or one that never begins."""
        return request.runtime.config.get("configurable", {}).get(_RUN) or enclosing_run.get() or Run(self._session)


class _Steering(AgentMiddleware[Any, Any]):
    """Messages enter the graph's state together with the response to them, and are admitted then."""

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        run = _current_run()
        tickets = run.before_request()
        messages = _messages(tickets)
        try:
            run.raise_if_stopped()
            response = handler(request.override(messages=[*request.messages, *messages]))
            run.raise_if_stopped()
        except Exception:
            run.give_back(*tickets)
            raise
        if tickets or _calls_tools(response):
            run.advance(*tickets)
        return replace(response, result=[*messages, *response.result])

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        run = _current_run()
        tickets = await off_loop(run.before_request)
        messages = _messages(tickets)
        try:
            async with run.interruptible():
                response = await handler(request.override(messages=[*request.messages, *messages]))
        except BaseException:
            await off_loop(run.give_back, *tickets)
            raise
        if tickets or _calls_tools(response):
            await off_loop(run.advance, *tickets)
        return replace(response, result=[*messages, *response.result])


def _carrying(run: Run, config: RunnableConfig | None) -> RunnableConfig:
    config = config or {}
    return {**config, "configurable": {**config.get("configurable", {}), _RUN: run}}


def _current_run() -> Run:
    run: Run | None = get_config().get("configurable", {}).get(_RUN)
    if run is None:
        raise RuntimeError("Steering needs a turn: wrap the compiled graph in with_turns(session, graph)")
    return run


def _messages(tickets: "list[Ticket]") -> list[HumanMessage]:
    return [HumanMessage(text_of(ticket)) for ticket in tickets]


def _calls_tools(response: ModelResponse[Any]) -> bool:
    return any(getattr(message, "tool_calls", None) for message in response.result)


def _call(request: ToolCallRequest) -> ToolCall:
    name = request.tool.name if request.tool else request.tool_call["name"]
    arguments = as_json(request.tool_call["args"])
    mcp = (request.tool.metadata or {}).get("mcp") if request.tool else None
    return mcp_call(mcp.get("server", {}).get("name"), name, arguments) if mcp else ToolCall(name, arguments)


def _failure(request: ToolCallRequest, message: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(message, tool_call_id=call["id"], name=call["name"], status="error")
