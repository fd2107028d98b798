"""What an endpoint is given, which also decides whether a token that is limited to tenants can reach it.

An endpoint that takes `InjectedScope` says that it keeps to the caller's tenants. All others refuse such a token.
"""

from typing import Annotated, NamedTuple

from fastapi import Depends, Request

from permission_hookspecs.tenants import full_id, tenant_of
from permission_system.ledger.database import Ledger
from permission_system.server.event_streams import EventStreams
from permission_system.server.wire import Caller, TurnedAway
from permission_system.system import PermissionSystem, TenantView


class RequestContext(NamedTuple):
    """What an endpoint that concerns all tenants knows of its server and its request."""

    system: PermissionSystem
    caller: Caller


class ScopedContext(NamedTuple):
    """What an endpoint knows that keeps to the caller's tenants. What it reads past `view`, it must limit itself."""

    view: TenantView
    ledger: Ledger
    streams: EventStreams
    caller: Caller
    digest: str | None  # of a token that can be revoked

    def own_id(self, session_id: str) -> str:
        """The id of a session that an agent says is its own. A token with one tenant supplies that tenant."""
        tenants, tenant = self.caller.tenants, tenant_of(session_id)
        if tenants is None or tenant in tenants:
            return session_id
        if tenant is None and len(tenants) == 1:
            return full_id(tenants[0], session_id)
        raise TurnedAway("forbidden", f"This token is only for sessions with one of the tenants {', '.join(tenants)}")


async def _context(request: Request) -> RequestContext:
    return RequestContext(request.app.state.system, request.state.caller)


async def _scope(request: Request) -> ScopedContext:
    server, caller = request.app.state, request.state.caller
    view = server.system.within(caller.tenants)
    return ScopedContext(view, server.system.ledger, server.streams, caller, request.state.digest)


InjectedContext = Annotated[RequestContext, Depends(_context)]
InjectedScope = Annotated[ScopedContext, Depends(_scope)]


async def require_scope(request: Request) -> None:
    """The application runs this before every endpoint."""
    caller: Caller | None = getattr(request.state, "caller", None)  # an endpoint that needs no token has none
    if caller and caller.tenants is not None:
        takes = {each.call for each in request.scope["route"].dependant.dependencies}
        if _scope not in takes or _context in takes:
            raise TurnedAway("forbidden", "This concerns all tenants, and the token is limited to some")
