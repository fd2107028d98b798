"""A FastMCP middleware. On a proxy it gates any MCP server."""

import logging
from typing import Any

from permission_system.adapters.common import checked, require
from permission_system.adapters.mcp import authorize_resource, authorize_tool
from permission_system.errors import needs_extra
from permission_system.session import Session

with needs_extra("fastmcp"):
    from fastmcp.exceptions import ResourceError, ToolError
    from fastmcp.resources import ResourceResult
    from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
    from fastmcp.server.providers.addressing import parse_hashed_backend_name
    from fastmcp.tools import ToolResult
    from mcp.types import CallToolRequestParams, ReadResourceRequestParams

require("fastmcp", Middleware, "on_call_tool", "on_read_resource")


class Permissions(Middleware):
    """Judges each tool call as `server:tool`, and each resource read as `server:read_resource`.

    Add it last, so that no other middleware edits a call after it.
    """

    def __init__(self, session: Session, server: str) -> None:
        self._session = checked(session)
        self._server = server

    async def on_call_tool(
        self, context: MiddlewareContext[CallToolRequestParams], call_next: CallNext[CallToolRequestParams, ToolResult]
    ) -> ToolResult:
        name, arguments = context.message.name, context.message.arguments or {}
        if hashed := parse_hashed_backend_name(name):  # a second address of the same tool
            name = hashed[1]
        decision = await authorize_tool(self._session, self._server, name, arguments, _meta(context))
        if not decision:
            raise ToolError(decision.message, log_level=logging.INFO)
        return await call_next(context)

    async def on_read_resource(
        self,
        context: MiddlewareContext[ReadResourceRequestParams],
        call_next: CallNext[ReadResourceRequestParams, ResourceResult],
    ) -> ResourceResult:
        decision = await authorize_resource(self._session, self._server, str(context.message.uri), _meta(context))
        if not decision:
            raise ResourceError(decision.message, log_level=logging.INFO)
        return await call_next(context)


def _meta(context: MiddlewareContext[Any]) -> dict[str, Any]:
    """As the client sent it. The message that a middleware gets has only FastMCP's own entries."""
    request = context.fastmcp_context and context.fastmcp_context.request_context
    return (request.meta if request else None) or {}
