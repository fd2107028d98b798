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
from dataclasses import replace
from typing import Any

from permission_system.adapters.common import ToolCall, mcp_call
from permission_system.adapters.edits import (
    EDIT_AND_NOTE,
    UnfitEdit,
    check_unchanged,
    edited_arguments,
    with_remark,
)
from permission_system.adapters.openai_pauses import is_before_approval
from permission_system.errors import PermissionSystemError, needs_extra
from permission_system.gate.call import Decision

with needs_extra("openai-agents"):
    import agents
    from agents import ToolGuardrailFunctionOutput as GuardrailOutput
    from agents.editor import ApplyPatchOperation, ApplyPatchResult
    from agents.run_internal import tool_execution
    from agents.sandbox.capabilities.tools import SandboxApplyPatchTool

_Authorizer = Callable[..., Awaitable[Decision]]  # takes a `ToolCall`, and options of `Session.authorize`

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
_DECISION = "_permission_system_decision"  # on a function call's context, from its guardrail to its invocation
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
            tool.executor = _Gated(tool.executor, _shell_call, _shell_denial, _edited_shell)
        case agents.LocalShellTool():
            tool.executor = _Gated(tool.executor, _local_shell_call, str)
        case agents.ApplyPatchTool():
            tool.editor = _Editor(tool.editor)
        case agents.CustomTool():
            edit = None if isinstance(tool, SandboxApplyPatchTool) else _edited_custom
            tool.on_invoke_tool = _Gated(tool.on_invoke_tool, functools.partial(_custom_call, tool), str, edit)
        case agents.FunctionTool() if current_authorizer.get():
            judge = functools.partial(_judge_function, tool)
            tool.tool_input_guardrails = [*_own_guardrails(tool), _Guardrail(judge, "permission-system")]
        case _ if current_authorizer.get():
            require_gated(tool)


class _Guardrail(agents.ToolInputGuardrail[Any]):
    """Unlike a wrapped function, it waits outside the tool's timeout."""


def _own_guardrails(tool: agents.FunctionTool) -> list[agents.ToolInputGuardrail[Any]]:
    return [each for each in tool.tool_input_guardrails or () if not isinstance(each, _Guardrail)]


async def _judge_function(tool: agents.FunctionTool, data: agents.ToolInputGuardrailData) -> GuardrailOutput:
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
    mcp = tool._mcp_tool_binding
    call = mcp_call(mcp[0], mcp[1], arguments) if mcp else ToolCall(data.context.qualified_tool_name, arguments)
    options = EDIT_AND_NOTE if tool.output_json_schema is None else {}  # a schema has no room for the remark
    if not (decision := await authorize(call, call_id=data.context.tool_call_id, **options)):
        return GuardrailOutput.reject_content(decision.message)
    if decision.input is not None:
        try:
            data.context.tool_arguments = json.dumps(edited_arguments(call, decision.input))
        except UnfitEdit as error:
            return GuardrailOutput.reject_content(str(error))
        for guardrail in _own_guardrails(tool):  # they have seen only the original
            if (output := await guardrail.run(data)).behavior["type"] == "reject_content":
                return GuardrailOutput.reject_content(str(UnfitEdit(output.behavior["message"])))
            if output.behavior["type"] != "allow":
                return output
    setattr(data.context, _DECISION, decision)
    return GuardrailOutput.allow()


def let_functions_be_edited() -> None:
    """The SDK ignores what a guardrail does to the arguments, so the function that invokes the tool is wrapped."""
    module: Any = tool_execution
    invoke = module._invoke_function_tool_with_metadata

    @functools.wraps(invoke)
    async def invoke_as_allowed(*, context: Any, arguments: str, **named: Any) -> Any:
        decision: Decision | None = vars(context).pop(_DECISION, None)
        if decision and decision.input is not None:
            arguments, context._function_tool_arguments = context.tool_arguments, None
        result = await invoke(context=context, arguments=arguments, **named)
        return (
            replace(result, output=_with_remark(result.output, decision.remark))
            if decision and decision.remark
            else result
        )

    module._invoke_function_tool_with_metadata = invoke_as_allowed


def _with_remark(output: Any, remark: str) -> Any:
    if isinstance(output, agents.ShellResult):
        return replace(output, output=[*output.output, agents.ShellCommandOutput(stdout=remark)])
    parts = list(output) if isinstance(output, list | tuple) else [output]
    if parts and all(agents.ItemHelpers._maybe_get_output_as_structured_function_output(each) for each in parts):
        return [*parts, agents.ToolOutputText(text=remark)]
    return with_remark("" if output is None else str(output), remark)


class _Gated:
    """An executor, sync or async, that runs only what is allowed. `edit` puts a person's input into its arguments."""

    def __init__(
        self,
        execute: Any,
        describe: Callable[..., ToolCall],
        denial: Callable[[str], Any],
        edit: Callable[..., tuple[Any, ...]] | None = None,
    ) -> None:
        self._execute, self._describe, self._denial, self._edit = execute, describe, denial, edit

    def __call__(self, *arguments: Any) -> Any:
        authorize = current_authorizer.get()
        return self._if_allowed(authorize, arguments) if authorize else self._execute(*arguments)

    async def _if_allowed(self, authorize: _Authorizer, arguments: Any) -> Any:
        options = EDIT_AND_NOTE if self._edit else {}
        if not (decision := await authorize(self._describe(*arguments), call_id=_call_id(arguments[0]), **options)):
            return self._denial(decision.message)
        if self._edit and decision.input is not None:
            try:
                arguments = self._edit(decision.input, *arguments)
                check_unchanged(decision.input, self._describe(*arguments))
            except UnfitEdit as error:
                return self._denial(str(error))
        result = self._execute(*arguments)
        result = await result if inspect.isawaitable(result) else result
        return _with_remark(result, decision.remark) if decision.remark else result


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


def _edited_shell(input: dict[str, Any], request: agents.ShellCommandRequest) -> tuple[Any, ...]:
    commands = input.get("commands")
    if not (isinstance(commands, list) and all(isinstance(each, str) for each in commands)):
        raise UnfitEdit("commands must be a list of strings")
    # `raw` would still hold the model's commands.
    return (
        replace(request, data=replace(request.data, action=replace(request.data.action, commands=commands), raw=None)),
    )


def _edited_custom(input: dict[str, Any], context: Any, _text: str) -> tuple[Any, ...]:
    if not isinstance(text := input.get("input"), str):
        raise UnfitEdit("input must be a string")
    context.tool_arguments = text
    return context, text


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
