"""A FastMCP middleware. On a proxy it gates any MCP server."""

import logging

from permission_system.adapters.common import checked, mcp_call, require
from permission_system.errors import needs_extra
from permission_system.session import Session

with needs_extra("fastmcp"):
    from fastmcp.exceptions import ToolError
    from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
    from fastmcp.server.providers.addressing import parse_hashed_backend_name
    from fastmcp.tools import ToolResult
    from mcp.types import CallToolRequestParams

require("fastmcp", Middleware, "on_call_tool")


class Permissions(Middleware):
    """Judges each tool call as `server:tool`. Add it last, so that no other middleware edits a call after it."""

    def __init__(self, session: Session, server: str) -> None:
        self._session = checked(session)
        self._server = server

    async def on_call_tool(
        self, context: MiddlewareContext[CallToolRequestParams], call_next: CallNext[CallToolRequestParams, ToolResult]
    ) -> ToolResult:
        name, arguments = context.message.name, context.message.arguments or {}
        if hashed := parse_hashed_backend_name(name):  # a second address of the same tool
            name = hashed[1]
        decision = await self._session.authorize_async(*mcp_call(self._server, name, arguments))
        if not decision:
            raise ToolError(decision.message, log_level=logging.INFO)
        return await call_next(context)
