"""A runner for the OpenAI Agents SDK."""

import asyncio
import functools
import inspect
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from permission_system.adapters.common import ToolCall, checked, mcp_call, require
from permission_system.adapters.runs import Run, text_of
from permission_system.concurrency import in_background, on_own_thread
from permission_system.errors import PermissionSystemError, needs_extra
from permission_system.gate.call import Decision
from permission_system.session import Session

with needs_extra("openai-agents"):
    import agents
    from agents import ToolGuardrailFunctionOutput as GuardrailOutput
    from agents.editor import ApplyPatchOperation, ApplyPatchResult
    from agents.lifecycle import RunHooksBase
    from agents.sandbox.capabilities.tools import SandboxApplyPatchTool

if TYPE_CHECKING:
    from permission_system.steering.models import Ticket

require("openai-agents", agents.AgentBase, "get_all_tools")
require("openai-agents", agents.FunctionTool, "tool_input_guardrails", "_mcp_tool_binding")
require("openai-agents", RunHooksBase, "on_tool_start")

_Authorizer = Callable[[ToolCall, str | None], Awaitable[Decision]]  # also takes the model's id for the call

_authorizer: ContextVar[_Authorizer | None] = ContextVar("authorizer", default=None)

_RUN_BY_THE_PROVIDER = (
    agents.CodeInterpreterTool,
    agents.FileSearchTool,
    agents.HostedMCPTool,
    agents.ImageGenerationTool,
    agents.ProgrammaticToolCallingTool,
    agents.ToolSearchTool,
    agents.WebSearchTool,
)
_PATCH_HEADERS = {"create_file": "Add File", "update_file": "Update File", "delete_file": "Delete File"}
_CANNOT_EXECUTE = 126  # a shell's exit status
Input = str | list[agents.TResponseInputItem] | agents.RunState[Any]


class GatedRunner:
    """Takes the place of `Runner`, with the same options. A Stop raises `TurnStopped`."""

    def __init__(self, session: Session) -> None:
        self._session = checked(session)
        _cover()

    async def run(self, starting_agent: agents.Agent[Any], input: Input, **options: Any) -> agents.RunResult:
        async with Run(self._session) as run, run.interruptible():
            hooks = _Hooks(run, options)
            try:
                with hooks.gating():
                    return await agents.Runner.run(starting_agent, await hooks.first_input(input), **hooks.options)
            finally:
                hooks.tidy_queue()

    def run_sync(self, starting_agent: agents.Agent[Any], input: Input, **options: Any) -> agents.RunResult:
        # The SDK's clients stay bound to the thread's loop, so that loop is kept from one run to the next.
        try:
            loop = asyncio.get_event_loop()
        except RuntimeError:
            loop = asyncio.new_event_loop()
            asyncio.set_event_loop(loop)
        if loop.is_running():
            raise RuntimeError("run_sync cannot be called in a running event loop: await run instead")
        task = loop.create_task(self.run(starting_agent, input, **options))
        try:
            return loop.run_until_complete(task)
        finally:
            if task.cancel():  # interrupted from the keyboard
                loop.run_until_complete(asyncio.wait([task]))

    async def run_streamed(
        self, starting_agent: agents.Agent[Any], input: Input, **options: Any
    ) -> agents.RunResultStreaming:
        """Unlike the SDK's it is awaited, because beginning the turn writes to the ledger."""
        run = await Run(self._session).__aenter__()
        try:
            hooks = _Hooks(run, options)
            with hooks.gating():
                result = agents.Runner.run_streamed(starting_agent, await hooks.first_input(input), **hooks.options)
        except BaseException:
            await run.__aexit__()
            raise
        _end_with_stream(run, hooks, result)
        return result


def _end_with_stream(run: Run, hooks: "_Hooks", result: agents.RunResultStreaming) -> None:
    stream_events: Any = result.stream_events
    task = result.run_loop_task
    assert task is not None

    def end(_: object) -> None:
        run.over = True
        in_background(run.end)
        hooks.tidy_queue()

    async def events_then_end() -> AsyncIterator[agents.StreamEvent]:
        try:
            async with aclosing(stream_events()) as events:
                async for event in events:
                    yield event
        finally:
            if task.done():
                await on_own_thread(run.end)
        run.raise_if_stopped()

    task.add_done_callback(end)
    run.on_stop_in_loop(result.cancel)
    result.stream_events = events_then_end  # type: ignore[method-assign]


class _Hooks(agents.RunHooks[Any]):
    """Feeds steering messages to the SDK's input queue, and passes each hook on to the program's own.

    The SDK reads that queue before any hook of a request is called, so messages are leased as each tool ends.
    """

    def __init__(self, run: Run, options: dict[str, Any]) -> None:
        config = options.get("run_config") or agents.RunConfig()
        config = agents.RunConfig(**config) if isinstance(config, dict) else config
        self._run = run
        self._theirs: agents.RunHooks[Any] = options.get("hooks") or agents.RunHooks()
        self._queue = config.input_queue or agents.RunInputQueue()
        self._leased: list[Ticket] = []
        self._queued: list[str] = []
        self.options: dict[str, Any] = options | {"hooks": self, "run_config": replace(config, input_queue=self._queue)}

    @contextmanager
    def gating(self) -> Iterator[None]:
        _cover()  # for classes of agent defined since
        token = _authorizer.set(self._authorize)
        try:
            with self._run.enclosing():
                yield
        finally:
            _authorizer.reset(token)

    async def first_input(self, input: Input) -> Input:
        """The first request of a new run does not read the queue."""
        if isinstance(input, agents.RunState):
            await self._fill_queue()
            return input
        self._leased = await on_own_thread(self._run.lease)
        if not self._leased:
            return input
        messages: list[agents.TResponseInputItem] = [
            {"role": "user", "content": text_of(each)} for each in self._leased
        ]
        return agents.ItemHelpers.input_to_new_input_list(input or []) + messages

    def tidy_queue(self) -> None:
        """What the run did not take is the next turn's, and must not also wait in a queue that the program keeps."""
        if self._queued:
            for text in self._queue.take_pending_input():
                if text not in self._queued:
                    self._queue.add_input(text)

    async def on_llm_start(self, *arguments: Any) -> None:
        await self._theirs.on_llm_start(*arguments)
        waiting = self._queue.pending_input
        taken = [ticket for ticket in self._leased if text_of(ticket) not in waiting]
        self._leased = [ticket for ticket in self._leased if ticket not in taken]
        await on_own_thread(self._run.request_begins, *taken)

    async def on_llm_end(self, context: Any, agent: agents.Agent[Any], response: agents.ModelResponse) -> None:
        if any(item.type.endswith("_call") for item in response.output):
            await on_own_thread(self._run.advance)
        await self._theirs.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: agents.Agent[Any], tool: Any) -> None:
        _require_gated(tool)
        await self._theirs.on_tool_start(context, agent, tool)

    async def on_tool_end(self, *arguments: Any) -> None:
        await self._theirs.on_tool_end(*arguments)
        await self._fill_queue()

    async def on_handoff(self, *arguments: Any, **named: Any) -> None:
        await self._theirs.on_handoff(*arguments, **named)
        await self._fill_queue()

    async def on_agent_start(self, *arguments: Any) -> None:
        await self._theirs.on_agent_start(*arguments)

    async def on_agent_end(self, *arguments: Any) -> None:
        await self._theirs.on_agent_end(*arguments)

    async def _authorize(self, call: ToolCall, call_id: str | None) -> Decision:
        decision = await self._run.session.authorize_async(*call, call_id=call_id)
        if not decision:  # a function that is denied has no `on_tool_end`
            await self._fill_queue()
        return decision

    async def _fill_queue(self) -> None:
        tickets = await on_own_thread(self._run.lease)
        for at, ticket in enumerate(tickets):
            try:
                self._queue.add_input(text_of(ticket))
            except agents.UserError:  # it is full, and these wait for a later request
                await on_own_thread(self._run.give_back, *tickets[at:])
                return
            self._leased.append(ticket)
            self._queued.append(text_of(ticket))


# Puts the gate into each kind of tool that the OpenAI Agents SDK runs locally.
#
# With no run-wide seam in the SDK, this wraps `get_all_tools`, through which each agent gets its tools: handoff
# targets, nested agents and MCP servers too. Tools are changed in place, because a resumed run insists on the same
# objects. They find their gate in a context variable, and outside a gated run they behave as before.


class UngatedTool(PermissionSystemError):
    """The agent has a tool that would run without the gate."""


def _cover(agent_class: type[Any] = agents.AgentBase) -> None:
    """Make this class of agent and its subclasses gate the tools that they list."""
    list_tools = vars(agent_class).get("get_all_tools")
    if list_tools and not hasattr(list_tools, "gates_tools"):

        @functools.wraps(list_tools)
        async def get_all_tools(*args: Any, **kwargs: Any) -> Any:
            tools = await list_tools(*args, **kwargs)
            for tool in tools:
                _gate(tool)
            return tools

        get_all_tools.gates_tools = True  # type: ignore[attr-defined]
        agent_class.get_all_tools = get_all_tools
    for subclass in agent_class.__subclasses__():
        _cover(subclass)


def _require_gated(tool: Any) -> None:
    if not _is_gated(tool):
        raise UngatedTool(f"The {type(tool).__name__} {tool.name!r} cannot be gated. Give the agent function tools")


def _is_gated(tool: Any) -> bool:
    match tool:
        case agents.FunctionTool():
            return any(isinstance(last, _Guardrail) for last in (tool.tool_input_guardrails or [])[-1:])
        case agents.ShellTool() | agents.LocalShellTool():
            return isinstance(tool.executor, _Gated | None)  # a hosted shell has none
        case agents.ApplyPatchTool():
            return isinstance(tool.editor, _Editor)
        case agents.CustomTool():
            return isinstance(tool.on_invoke_tool, _Gated)
    return isinstance(tool, _RUN_BY_THE_PROVIDER)


def _gate(tool: Any) -> None:
    if _is_gated(tool):
        return
    # Executors are wrapped outside a run too: restoring a saved run notes them, and refuses to see them change.
    match tool:
        case agents.ShellTool():
            tool.executor = _Gated(tool.executor, _shell_call, _shell_denial)
        case agents.LocalShellTool():
            tool.executor = _Gated(tool.executor, _local_shell_call, str)
        case agents.ApplyPatchTool():
            tool.editor = _Editor(tool.editor)
        case agents.CustomTool():
            tool.on_invoke_tool = _Gated(tool.on_invoke_tool, functools.partial(_custom_call, tool), str)
        case agents.FunctionTool() if _authorizer.get():
            others = [each for each in tool.tool_input_guardrails or () if not isinstance(each, _Guardrail)]
            judge = functools.partial(_judge_function, tool._mcp_tool_binding)
            tool.tool_input_guardrails = [*others, _Guardrail(judge, "permission-system")]
        case _ if _authorizer.get():
            _require_gated(tool)


class _Guardrail(agents.ToolInputGuardrail[Any]):
    """Unlike a wrapped function, it waits outside the tool's timeout."""


async def _judge_function(mcp: tuple[Any, ...] | None, data: agents.ToolInputGuardrailData) -> GuardrailOutput:
    if not (authorize := _authorizer.get()):
        return GuardrailOutput.allow()
    try:
        arguments = json.loads(data.context.tool_arguments or "{}")
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        return GuardrailOutput.reject_content("The call did not run: its arguments must be a JSON object.")
    call = mcp_call(mcp[0], mcp[1], arguments) if mcp else ToolCall(data.context.qualified_tool_name, arguments)
    decision = await authorize(call, data.context.tool_call_id)
    return GuardrailOutput.allow() if decision else GuardrailOutput.reject_content(decision.message)


class _Gated:
    """An executor, sync or async, that runs only what is allowed."""

    def __init__(self, execute: Any, describe: Callable[..., ToolCall], denial: Callable[[str], Any]) -> None:
        self._execute, self._describe, self._denial = execute, describe, denial

    def __call__(self, *arguments: Any) -> Any:
        authorize = _authorizer.get()
        return self._if_allowed(authorize, arguments) if authorize else self._execute(*arguments)

    async def _if_allowed(self, authorize: _Authorizer, arguments: Any) -> Any:
        decision = await authorize(self._describe(*arguments), _call_id(arguments[0]))
        if not decision:
            return self._denial(decision.message)
        result = self._execute(*arguments)
        return await result if inspect.isawaitable(result) else result


class _Editor:
    def __init__(self, editor: agents.ApplyPatchEditor) -> None:
        denial = functools.partial(ApplyPatchResult, "failed")
        self.create_file = _Gated(editor.create_file, _patch_call, denial)
        self.update_file = _Gated(editor.update_file, _patch_call, denial)
        self.delete_file = _Gated(editor.delete_file, _patch_call, denial)


def _call_id(request: Any) -> str | None:
    """From an executor's first argument: a shell's request, a patch's operation or a custom tool's context."""
    return getattr(getattr(request, "data", request), "call_id", None) or getattr(request, "tool_call_id", None)


def _shell_call(request: agents.ShellCommandRequest) -> ToolCall:
    return ToolCall("shell", {"commands": request.data.action.commands})


def _shell_denial(message: str) -> agents.ShellResult:
    outcome = agents.ShellCallOutcome(type="exit", exit_code=_CANNOT_EXECUTE)
    return agents.ShellResult([agents.ShellCommandOutput(stderr=message, outcome=outcome)])


def _local_shell_call(request: agents.LocalShellCommandRequest) -> ToolCall:
    action = request.data.action
    variables = ["env", *(f"{name}={value}" for name, value in action.env.items())] if action.env else []
    rest = action.model_dump(include={"working_directory", "user"}, exclude_none=True)
    return ToolCall("local_shell", {"command": [*variables, *action.command], **rest})


def _custom_call(tool: agents.CustomTool, _context: object, text: str) -> ToolCall:
    if isinstance(tool, SandboxApplyPatchTool):
        return _patch_call(*tool.parse_custom_input(text))
    return ToolCall(tool.name, {"input": text})


def _patch_call(*operations: ApplyPatchOperation) -> ToolCall:
    lines = ["*** Begin Patch"]
    for each in operations:
        lines.append(f"*** {_PATCH_HEADERS[each.type]}: {each.path}")
        lines += filter(None, [each.move_to and f"*** Move to: {each.move_to}", each.diff])
    patch = "\n".join([*lines, "*** End Patch"])
    paths = [path for each in operations for path in (each.path, each.move_to) if path]
    unfit_for_a_header = [path for path in paths if "\n" in path or path != path.strip()]
    return ToolCall("apply_patch", {"patch": patch} | ({"paths": unfit_for_a_header} if unfit_for_a_header else {}))
