"""Pausing a run of the OpenAI Agents SDK: a waiting call becomes an interruption, whose raw item holds the call's key.

`needs_approval` cannot do this, because the SDK skips it once a call is approved in the state. So the gate stays where
it is, right before the tool, and the SDK's functions that run one call are wrapped to catch `Paused` from it.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from permission_system.adapters.common import set_to
from permission_system.adapters.pauses import STORED_AS, Paused, PausePoint, Pauses
from permission_system.errors import needs_extra

with needs_extra("openai-agents"):
    import agents
    from agents._tool_identity import get_function_tool_lookup_key_for_tool
    from agents.run_internal import run_cancellation, tool_actions, tool_execution
    from agents.tool import get_function_tool_origin
    from agents.tool_context import ToolContext

_CallName = tuple[str, str]  # the agent's name, and the model's id for the call

current_point: ContextVar[PausePoint | None] = ContextVar("current_point", default=None)  # of the call being made
# The keys of the saved run that are not yet presented. None outside a run that pauses.
_keys: ContextVar[dict[_CallName, list[str]] | None] = ContextVar("keys", default=None)
_interruptions_surface: ContextVar[bool] = ContextVar("interruptions_surface", default=True)


def keys_in(interruptions: Iterable[agents.ToolApprovalItem]) -> list[str]:
    return [key for item in interruptions if (key := _field(item.raw_item, STORED_AS))]


def resuming(state: agents.RunState[Any], pauses: Pauses) -> None:
    items = state.get_interruptions()
    pauses.resumes(keys_in(items), given_up=keys_in(item for item in items if _is_rejected(state, item)))


@contextmanager
def pausing(input: object, pauses: Pauses) -> Iterator[None]:
    """Around a run. A saved one has its paused calls approved in the SDK, which only sends them to the gate again."""
    keys: dict[_CallName, list[str]] = defaultdict(list)
    if isinstance(input, agents.RunState):
        for item in input.get_interruptions():
            if (key := keys_in([item])) and not _is_rejected(input, item):
                keys[_name_of(item.agent, item.raw_item)] += key
                input.approve(item)
    with (
        set_to(_keys, keys if pauses.enabled else None),
        set_to(_interruptions_surface, True),
        set_to(current_point, None),
    ):
        yield


def is_before_approval(context: ToolContext[Any]) -> bool:
    """Whether the SDK only tries a call's guardrails ahead of an approval of its own. It runs them again after that."""
    record = context._tool_invocations.get(context.tool_call_id)
    return bool(_keys.get() is not None and record and not record.executed)


def let_tools_pause() -> None:
    executor: Any = tool_execution._FunctionToolBatchExecutor
    executor._execute_single_tool_body = _pausing_function(executor._execute_single_tool_body)
    actions: dict[Any, str] = {
        tool_actions.ShellAction: "shell_tool",
        tool_actions.LocalShellAction: "local_shell_tool",
        tool_actions.ApplyPatchAction: "apply_patch_tool",
        tool_actions.CustomToolAction: "custom_tool",
    }
    for action, tool in actions.items():
        action.execute = staticmethod(_pausing_action(action.execute, tool))


def _pausing_function(execute: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(execute)
    async def execute_or_pause(batch: Any, **named: Any) -> Any:
        if _keys.get() is None:
            return await execute(batch, **named)
        tool, raw_call, agent = named["func_tool"], named["task_state"].tool_run.tool_call, batch.public_agent
        try:
            with _calling(agent, raw_call, is_agent=tool._is_agent_tool):
                return await execute(batch, **named)
        except Paused as paused:
            item = _interruption(batch.context_wrapper, agent, tool, raw_call, paused.key)
            item.tool_origin = get_function_tool_origin(tool)
            item.tool_lookup_key = get_function_tool_lookup_key_for_tool(tool)
            return agents.FunctionToolResult(tool, None, item)

    return execute_or_pause


def _pausing_action(execute: Callable[..., Any], tool: str) -> Callable[..., Any]:
    @functools.wraps(execute)
    async def execute_or_pause(**named: Any) -> Any:
        if _keys.get() is None:
            return await execute(**named)
        agent, call = named["agent"], named["call"]
        # Each operation of a patch is judged as it is applied, and resuming would apply the earlier ones again.
        is_whole = len(_field(call.tool_call, "operations") or ()) <= 1
        has_approvals = hasattr(getattr(call, tool), "needs_approval")
        try:
            with _calling(agent, call.tool_call, can_pause=is_whole and has_approvals):
                return await execute(**named)
        except Paused as paused:
            return _interruption(named["context_wrapper"], agent, getattr(call, tool), call.tool_call, paused.key)

    return execute_or_pause


@contextmanager
def _calling(agent: Any, raw_call: Any, *, can_pause: bool = True, is_agent: bool = False) -> Iterator[None]:
    """Only the interruptions of an `as_tool` agent reach the outer run. Any other tool gets them as a mere result."""
    keys, surface = (_keys.get() or {}).get(_name_of(agent, raw_call)), _interruptions_surface.get()
    point = PausePoint(keys.pop(0) if keys and surface else None, can_pause and surface)
    with set_to(current_point, point), set_to(_interruptions_surface, surface and is_agent):
        yield


def _interruption(context: Any, agent: Any, tool: Any, raw_call: Any, key: str) -> agents.ToolApprovalItem:
    id = _field(raw_call, "call_id")
    context._tool_invocations[id].executed = False  # or the SDK would refuse to resume it
    for record in context._approvals.values():  # or a plain `Runner` would run it
        if isinstance(record.approved, list) and id in record.approved:
            record.approved.remove(id)
    marked = raw_call | {STORED_AS: key} if isinstance(raw_call, dict) else raw_call.model_copy(update={STORED_AS: key})
    item = agents.ToolApprovalItem(agent, marked, tool_name=tool.name, tool_namespace=_field(raw_call, "namespace"))
    return run_cancellation._issued_approval(context, item)


def _is_rejected(state: agents.RunState[Any], item: agents.ToolApprovalItem) -> bool:
    owner, own_item = state._find_nested_approval_state(item) or (state, item)
    context, id = owner._context, _field(item.raw_item, "call_id")
    if not (context and keys_in([item])):
        return False
    return context.get_approval_status(item.tool_name or "", id, existing_pending=own_item) is False


def _name_of(agent: Any, raw_call: Any) -> _CallName:
    return agent.name, _field(raw_call, "call_id")


def _field(raw_call: Any, name: str) -> Any:
    return raw_call.get(name) if isinstance(raw_call, dict) else getattr(raw_call, name, None)
