"""A Pydantic AI capability."""

import functools
import sys
from dataclasses import dataclass, field, replace
from typing import Any

from permission_system.adapters.common import ToolCall, checked, mcp_call, require
from permission_system.adapters.runs import Run, enclosing_run, text_of
from permission_system.concurrency import on_own_thread
from permission_system.errors import needs_extra
from permission_system.policy.arguments import as_json
from permission_system.session import Session

with needs_extra("pydantic-ai"):
    from pydantic_ai import Agent, AgentRunResult, ModelRetry, RunContext, ToolDenied
    from pydantic_ai.capabilities import (
        AbstractCapability,
        CapabilityOrdering,
        OutputContext,
        WrapOutputProcessHandler,
        WrapRunHandler,
    )
    from pydantic_ai.messages import ModelRequest, ModelResponse, UserPromptPart
    from pydantic_ai.models import ModelRequestContext
    from pydantic_ai.toolsets import (
        AbstractToolset,
        CombinedToolset,
        DynamicToolset,
        PrefixedToolset,
        RenamedToolset,
        ToolsetTool,
        WrapperToolset,
    )

require("pydantic-ai", AbstractCapability, "get_wrapper_toolset", "get_ordering", "for_run", "wrap_run")
require("pydantic-ai", AbstractCapability, "before_output_process", "wrap_output_process")
require("pydantic-ai", AbstractCapability, "before_model_request", "after_model_request")
require("pydantic-ai", WrapperToolset, "call_tool")
require("pydantic-ai", Agent, "iter")


@dataclass
class Permissions(AbstractCapability[Any]):
    """`Agent(..., capabilities=[Permissions(session)])`. A Stop ends the run with `RunCancelled`."""

    session: Session
    _run: Run = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._run = Run(checked(self.session))

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> "Permissions":
        return replace(self)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        # Not `wrap_tool_execute`: other capabilities can still edit the arguments after that hook.
        return _GatedToolset(toolset, self._run)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        async with self._run as run:
            run.on_stop_in_loop(ctx.cancel)
            return await handler()

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if isinstance(request_context.messages[-1], ModelResponse):
            return request_context  # a suspended response continues, and takes no new input
        if tickets := await on_own_thread(self._run.before_request):
            parts = [UserPromptPart(text_of(ticket)) for ticket in tickets]
            message = ModelRequest(parts, run_id=ctx.run_id, conversation_id=ctx.conversation_id)
            request_context.messages = [*request_context.messages, message]
            ctx.messages.append(message)
            await on_own_thread(self._run.advance, *tickets)
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if response.tool_calls:
            await on_own_thread(self._run.advance)
        return response

    async def before_output_process(self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any) -> Any:
        """An output function is a tool whose result ends the run."""
        if output_context.has_function and output_context.object_def:
            input = as_json(output)
            if not isinstance(input, dict):  # the value of its only parameter
                input = dict.fromkeys(output_context.object_def.json_schema.get("properties", ["output"]), input)
            call = ToolCall(output_context.function_name or "final_result", input)
            if not (decision := await self._run.session.authorize_async(*call, call_id=ctx.tool_call_id)):
                raise ModelRetry(decision.message)
        return output

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: WrapOutputProcessHandler
    ) -> Any:
        with self._run.enclosing():
            return await handler(output)


_iter = Agent.iter


@functools.wraps(_iter)
def _iter_inheriting(agent: Agent[Any, Any], *arguments: Any, **options: Any) -> Any:
    """An agent that a tool runs inherits no capabilities, so here it is handed the gate. Other runs are untouched."""
    if run := enclosing_run.get():
        given = options.get("capabilities") or ()
        present: list[object] = []
        for capability in (agent.root_capability, *given):
            if isinstance(capability, AbstractCapability):
                capability.apply(present.append)
        if not any(isinstance(each, Permissions) for each in present):
            options["capabilities"] = [*given, Permissions(run.given)]
    return _iter(agent, *arguments, **options)


Agent.iter = _iter_inheriting  # type: ignore[method-assign, assignment]


@dataclass
class _GatedToolset(WrapperToolset[Any]):
    run: Run

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        call = _mcp_call(self.wrapped, name, tool_args, tool) or ToolCall(name, _input(tool_args, tool))
        decision = await self.run.session.authorize_async(*call, call_id=ctx.tool_call_id)
        if not decision:
            return ToolDenied(decision.message)
        with self.run.enclosing():
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)


def _input(arguments: dict[str, Any], tool: ToolsetTool[Any]) -> dict[str, Any]:
    input: dict[str, Any] = as_json(arguments)
    # A function whose one parameter is an object offers that object's fields as its own.
    if len(input) == 1 and not input.keys() & tool.tool_def.parameters_json_schema.get("properties", input):
        (fields,) = input.values()
        return fields if isinstance(fields, dict) else input
    return input


def _mcp_call(toolset: Any, name: str, arguments: dict[str, Any], tool: Any) -> ToolCall | None:
    """Follows the call down to its toolset, undoing each change of name on the way."""
    mcp = sys.modules.get("pydantic_ai.mcp")  # optional, and loaded if the agent has a server
    while mcp:
        match toolset:
            case mcp.MCPToolset():
                return mcp_call(toolset.id or toolset.server_info.name, name, as_json(arguments))
            case PrefixedToolset():
                toolset, name = toolset.wrapped, name.removeprefix(f"{toolset.prefix}_")
            case RenamedToolset():
                toolset, name = toolset.wrapped, toolset.name_map.get(name, name)
            case WrapperToolset():
                toolset = toolset.wrapped
            case DynamicToolset():
                toolset = toolset._toolset
            case CombinedToolset() if hasattr(tool, "source_tool"):
                toolset, tool = tool.source_toolset, tool.source_tool
            case _:
                break
    return None
