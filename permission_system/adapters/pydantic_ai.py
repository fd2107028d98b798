"""A Pydantic AI capability."""

import functools
import inspect
import sys
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from permission_system.adapters.common import ToolCall, checked, mcp_call, require
from permission_system.adapters.edits import (
    EDIT_AND_NOTE,
    UnfitEdit,
    check_validated,
    edited_arguments,
    with_remark,
)
from permission_system.adapters.pauses import STORED_AS, Pause, Paused, PausePoint, Pauses
from permission_system.adapters.runs import Run, enclosing_run, text_of
from permission_system.concurrency import on_own_thread
from permission_system.errors import needs_extra
from permission_system.policy.arguments import as_json, same_json
from permission_system.session import Session

with needs_extra("pydantic-ai"):
    from pydantic import BaseModel, ValidationError
    from pydantic_ai import (
        Agent,
        AgentRunResult,
        ApprovalRequired,
        CallDeferred,
        DeferredToolRequests,
        DeferredToolResults,
        ModelRetry,
        RunContext,
        ToolDenied,
        ToolFailed,
        ToolReturn,
        UserError,
    )
    from pydantic_ai.capabilities import (
        AbstractCapability,
        CapabilityOrdering,
        OutputContext,
        WrapOutputProcessHandler,
        WrapRunHandler,
    )
    from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, UserPromptPart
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
require("pydantic-ai", Agent, "iter", "_prepare_output_schema")

# What the program has passed as `deferred_tool_results` to the run that is starting. No hook is told in time.
_native_results: ContextVar[DeferredToolResults | None] = ContextVar("native_results", default=None)


@dataclass
class Permissions(AbstractCapability[Any]):
    """Puts an agent's tool calls through a session's gate: `Agent(..., capabilities=[Permissions(session)])`.

    Each run is a turn, which a person can steer or stop. A stopped run ends with `RunCancelled`. With `pause`, a call
    that needs approval ends the run with `DeferredToolRequests`, and running its messages again resumes it.
    """

    session: Session
    pause: Pause = field(default=False, kw_only=True)
    _run: Run = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._run = Run(checked(self.session), Pauses(self.session, self.pause))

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
        keys, pauses = _waiting_keys(ctx.messages), self._run.pauses
        pauses.resumes(keys.values(), given_up=[key for id, key in keys.items() if _is_rejected(id)])
        async with self._run as run:
            run.on_stop_in_loop(ctx.cancel)
            result = await handler()
            if isinstance(result.output, DeferredToolRequests):
                pauses.keep(_waiting_keys(result.all_messages()).values())
            return result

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
            run = self._run
            if not (decision := await run.pauses.authorize_async(run.session, call, None, call_id=ctx.tool_call_id)):
                raise ModelRetry(decision.message)
        return output

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: WrapOutputProcessHandler
    ) -> Any:
        with self._run.enclosing():
            return await handler(output)


class _Inherited(Permissions):
    """For an agent that a tool runs. Its `DeferredToolRequests` would reach only that tool, so it cannot pause."""

    def __post_init__(self) -> None:
        outer = enclosing_run.get()
        self._run = Run(self.session, outer.pauses if outer else None)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _GatedToolset(toolset, self._run, can_pause=False)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        async with self._run as run:
            run.on_stop_in_loop(ctx.cancel)
            return await handler()


_iter = Agent.iter


@functools.wraps(_iter)
def _iter_inheriting(agent: Agent[Any, Any], *arguments: Any, **options: Any) -> Any:
    """An agent that a tool runs inherits no capabilities, so here it is handed the gate. Other runs are untouched."""
    given = options.get("capabilities") or ()
    present: list[object] = []
    for capability in (agent.root_capability, *given):
        if isinstance(capability, AbstractCapability):
            capability.apply(present.append)
    gates = [each for each in present if isinstance(each, Permissions)]
    if not gates and (run := enclosing_run.get()):
        options["capabilities"] = [*given, _Inherited(run.given)]
    pauses = any(each.pause for each in gates)
    if pauses and not agent._prepare_output_schema(options.get("output_type")).allows_deferred_tools:
        raise UserError("An agent that pauses needs DeferredToolRequests among its output types")
    _native_results.set(options.get("deferred_tool_results"))
    return _iter(agent, *arguments, **options)


Agent.iter = _iter_inheriting  # type: ignore[method-assign, assignment]


@dataclass
class _GatedToolset(WrapperToolset[Any]):
    run: Run
    can_pause: bool = True

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        call = self._call(name, tool_args, tool)
        run, id = self.run, ctx.tool_call_id or ""
        point = _pause_point(ctx.messages, id) if run.pauses.enabled and self.can_pause else None
        try:
            decision = await run.pauses.authorize_async(
                run.session, call, point, call_id=ctx.tool_call_id, **EDIT_AND_NOTE
            )
        except Paused as paused:
            _store_key(ctx.messages, id, paused.key)
            raise ApprovalRequired({STORED_AS: {"key": paused.key}}) from None
        if not decision:
            return ToolDenied(decision.message)
        try:
            if decision.input is not None:
                tool_args = await _validated(edited_arguments(call, decision.input), tool_args, ctx, tool)
                await on_own_thread(check_validated, run.session, decision.input, self._call(name, tool_args, tool))
            with run.enclosing():
                return _with_remark(await self.wrapped.call_tool(name, tool_args, ctx, tool), decision.remark)
        except UnfitEdit as error:
            return ToolDenied(str(error))
        except (ModelRetry, ToolFailed) as error:
            error.message = with_remark(error.message, decision.remark) if decision.remark else error.message
            raise
        except (ApprovalRequired, CallDeferred):  # the tool's own: the call stays unanswered, but its key is spent
            _forget_key(ctx.messages, id)
            raise

    def _call(self, name: str, arguments: dict[str, Any], tool: ToolsetTool[Any]) -> ToolCall:
        return _mcp_call(self.wrapped, name, arguments, tool) or ToolCall(name, _input(arguments, tool))


async def _validated(
    edited: dict[str, Any], original: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
) -> dict[str, Any]:
    """What the edit left alone stays the object that it was: the JSON of a secret, for one, is only stars."""
    if _input(original, tool) != as_json(original):
        (only,) = original.values()
        original = dict(only) if isinstance(only, BaseModel | dict) else getattr(only, "__dict__", {})
    kept = {name: each for name, each in original.items() if name in edited and same_json(as_json(each), edited[name])}
    try:
        arguments: dict[str, Any] = tool.args_validator.validate_python(edited | kept, context=ctx.validation_context)
        if tool.args_validator_func and inspect.isawaitable(checking := tool.args_validator_func(ctx, **arguments)):
            await checking
    except ValidationError as error:
        raise UnfitEdit.invalid(error) from None
    except (ModelRetry, ToolFailed) as error:
        raise UnfitEdit(error.message) from None
    return arguments


def _with_remark(result: Any, remark: str | None) -> Any:
    """It follows the tool's result as a user prompt."""
    if not remark:
        return result
    if not isinstance(result, ToolReturn):
        return ToolReturn(result, content=remark)
    content = [result.content] if isinstance(result.content, str) else result.content or ()
    return replace(result, content=[*content, remark])


# A paused call's key is in the metadata of the response that made the call, by the call's id.


def _last_response(messages: list[ModelMessage]) -> tuple[int, ModelResponse]:
    found = ((at, messages[at]) for at in reversed(range(len(messages))))
    return next(((at, each) for at, each in found if isinstance(each, ModelResponse)), (0, ModelResponse([])))


def _keys_in(response: ModelResponse) -> dict[str, str]:
    return dict((response.metadata or {}).get(STORED_AS, {}))


def _waiting_keys(messages: list[ModelMessage]) -> dict[str, str]:
    at, response = _last_response(messages)
    answered = {getattr(part, "tool_call_id", None) for message in messages[at + 1 :] for part in message.parts}
    return {id: key for id, key in _keys_in(response).items() if id not in answered}


def _is_rejected(id: str) -> bool:
    results = _native_results.get() or DeferredToolResults()
    answer = results.approvals.get(id)
    return id in results.calls or answer is False or isinstance(answer, ToolDenied)


def _pause_point(messages: list[ModelMessage], id: str) -> PausePoint | None:
    """None for a call that the model did not make itself, or whose id it gave to two calls."""
    _, response = _last_response(messages)
    is_unique = [call.tool_call_id for call in response.tool_calls].count(id) == 1
    return PausePoint(_keys_in(response).get(id)) if is_unique else None


def _store_key(messages: list[ModelMessage], id: str, key: str) -> None:
    _, response = _last_response(messages)
    response.metadata = {**(response.metadata or {}), STORED_AS: _keys_in(response) | {id: key}}


def _forget_key(messages: list[ModelMessage], id: str) -> None:
    """In a copy of the response: the program's own must still be known as resumed."""
    at, response = _last_response(messages)
    if (keys := _keys_in(response)).pop(id, None):
        messages[at] = replace(response, metadata={**(response.metadata or {}), STORED_AS: keys})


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
