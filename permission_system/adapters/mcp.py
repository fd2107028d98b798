"""Which MCP requests are judged, and as what. The FastMCP middleware and the stdio proxy both ask here."""

from collections.abc import Mapping
from typing import Any

from permission_system.adapters.common import mcp_call
from permission_system.adapters.edits import EDIT_AND_NOTE, edited_arguments
from permission_system.events.tracing import current_traceparent
from permission_system.gate.call import Decision
from permission_system.policy.hosts import READ_RESOURCE
from permission_system.session import Session

_CALL_IDS = ("claudecode/toolUseId", "callId")  # where Claude Code and Codex put the model's id in `_meta`


async def authorize_tool(
    session: Session,
    server: str,
    tool: str,
    arguments: Mapping[str, Any],
    meta: Mapping[str, Any],
    *,
    can_edit: bool = False,
) -> Decision:
    """Judge `tools/call` as `server:tool`. `meta` is the request's `_meta`.

    With `can_edit`, send the server `arguments_to_send`, and add the decision's `remark` to its result.
    """
    call_id = next((meta[key] for key in _CALL_IDS if isinstance(meta.get(key), str)), None)
    traceparent = current_traceparent() or meta.get("traceparent")
    call, options = mcp_call(server, tool, arguments), EDIT_AND_NOTE if can_edit else {}
    return await session.authorize_async(*call, call_id=call_id, traceparent=traceparent, **options)


def arguments_to_send(decision: Decision, server: str, tool: str) -> dict[str, Any] | None:
    """The arguments as a person has edited them, if one has. Raises `UnfitEdit`."""
    return None if decision.input is None else edited_arguments(mcp_call(server, tool, {}), decision.input)


async def authorize_resource(session: Session, server: str, uri: str, meta: Mapping[str, Any]) -> Decision:
    """Judge `resources/read` as `server:read_resource`, and a `file:` address as a read of that file too."""
    return await authorize_tool(session, server, READ_RESOURCE, {"uri": uri}, meta)
