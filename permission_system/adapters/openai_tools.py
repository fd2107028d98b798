"""Puts the gate into each kind of tool that the OpenAI Agents SDK runs locally.

With no run-wide seam in the SDK, this wraps `get_all_tools`, through which each agent gets its tools: handoff
targets, nested agents and MCP servers too. Tools are changed in place, because a resumed run insists on the same
objects. They find their gate in a context variable, and outside a gated run they behave as before.
"""

import functools
import inspect
import json
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from permission_system.adapters.common import ToolCall, mcp_call
from permission_system.adapters.openai_pauses import is_before_approval
from permission_system.errors import PermissionSystemError, needs_extra
from permission_system.gate.call import Decision

with needs_extra("openai-agents"):
    import agents
    from agents import ToolGuardrailFunctionOutput as GuardrailOutput
    from agents.editor import ApplyPatchOperation, ApplyPatchResult
    from agents.sandbox.capabilities.tools import SandboxApplyPatchTool

_Authorizer = Callable[[ToolCall, str | None], Awaitable[Decision]]  # also takes the model's id for the call

current_authorizer: ContextVar[_Authorizer | None] = ContextVar("authorizer", default=None)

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


class UngatedTool(PermissionSystemError):
    """The agent has a tool that would run without the gate."""


def cover(agent_class: type[Any] = agents.AgentBase) -> None:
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
        cover(subclass)


def require_gated(tool: Any) -> None:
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
        case agents.FunctionTool() if current_authorizer.get():
            others = [each for each in tool.tool_input_guardrails or () if not isinstance(each, _Guardrail)]
            judge = functools.partial(_judge_function, tool._mcp_tool_binding)
            tool.tool_input_guardrails = [*others, _Guardrail(judge, "permission-system")]
        case _ if current_authorizer.get():
            require_gated(tool)


class _Guardrail(agents.ToolInputGuardrail[Any]):
    """Unlike a wrapped function, it waits outside the tool's timeout."""


async def _judge_function(mcp: tuple[Any, ...] | None, data: agents.ToolInputGuardrailData) -> GuardrailOutput:
    if not (authorize := current_authorizer.get()):
        return GuardrailOutput.allow()
    if is_before_approval(data.context):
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
        authorize = current_authorizer.get()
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
