"""A FastMCP middleware. On a proxy it gates any MCP server."""

import logging
from typing import Any

from permission_system.adapters.common import checked, require
from permission_system.adapters.edits import (
    UnfitEdit,
    with_remark,
)
from permission_system.adapters.mcp import arguments_to_send, authorize_resource, authorize_tool
from permission_system.errors import needs_extra
from permission_system.session import Session

with needs_extra("fastmcp"):
    from fastmcp.exceptions import FastMCPError, ResourceError, ToolError
    from fastmcp.resources import ResourceResult
    from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
    from fastmcp.server.providers.addressing import parse_hashed_backend_name
    from fastmcp.tools import ToolResult
    from mcp.types import CallToolRequestParams, ReadResourceRequestParams, TextContent

require("fastmcp", Middleware, "on_call_tool", "on_read_resource")


class Permissions(Middleware):
    """A FastMCP middleware that puts the server's tool calls and resource reads through a session's gate.

    They are judged as `server:tool` and `server:read_resource`. Add it last, so that no other middleware edits a call
    after it.
    """

    def __init__(self, session: Session, server: str) -> None:
        self._session = checked(session)
        self._server = server

    async def on_call_tool(
        self, context: MiddlewareContext[CallToolRequestParams], call_next: CallNext[CallToolRequestParams, ToolResult]
    ) -> ToolResult:
        """FastMCP calls this for each tool call. One that is denied raises `ToolError`, with the reason."""
        name, arguments = context.message.name, context.message.arguments or {}
        if hashed := parse_hashed_backend_name(name):  # a second address of the same tool
            name = hashed[1]
        can_edit = getattr(context.message, "task", None) is None  # a task's result does not pass through here
        decision = await authorize_tool(self._session, self._server, name, arguments, _meta(context), can_edit=can_edit)
        if not decision:
            raise ToolError(decision.message, log_level=logging.INFO)
        if not (remark := decision.remark):
            return await call_next(context)
        try:
            if (edited := arguments_to_send(decision, self._server, name)) is not None:
                context = context.copy(message=context.message.model_copy(update={"arguments": edited}))
            result = await call_next(context)
        except UnfitEdit as error:
            raise ToolError(str(error), log_level=logging.INFO) from None
        except FastMCPError as error:
            raise ToolError(with_remark(str(error), remark), log_level=error.log_level) from error
        if isinstance(result, ToolResult):
            result = result.model_copy(update={"content": [*result.content, TextContent(type="text", text=remark)]})
        return result

    async def on_read_resource(
        self,
        context: MiddlewareContext[ReadResourceRequestParams],
        call_next: CallNext[ReadResourceRequestParams, ResourceResult],
    ) -> ResourceResult:
        """FastMCP calls this for each resource read. One that is denied raises `ResourceError`, with the reason."""
        decision = await authorize_resource(self._session, self._server, str(context.message.uri), _meta(context))
        if not decision:
            raise ResourceError(decision.message, log_level=logging.INFO)
        return await call_next(context)


def _meta(context: MiddlewareContext[Any]) -> dict[str, Any]:
    """As the client sent it. The message that a middleware gets has only FastMCP's own entries."""
    request = context.fastmcp_context and context.fastmcp_context.request_context
    return (request.meta if request else None) or {}
