"""What an endpoint knows of its request and its server."""

from typing import Annotated, NamedTuple, TypeVar

from fastapi import Depends, Query, Request

from permission_system.errors import Refusal
from permission_system.ledger.models import MAX_PAGE
from permission_system.server.event_streams import EventStreams
from permission_system.server.wire import Caller
from permission_system.system import PermissionSystem

T = TypeVar("T")

KEEP_ALIVE_SECONDS = 5  # between comments on a quiet stream: proxies cut silent connections


class RequestContext(NamedTuple):
    system: PermissionSystem
    hub: EventStreams
    caller: Caller
    digest: str | None  # of a token that can be revoked


async def _context(request: Request) -> RequestContext:
    return RequestContext(request.app.state.system, request.app.state.hub, request.state.caller, request.state.digest)


InjectedContext = Annotated[RequestContext, Depends(_context)]
SessionId = Annotated[str, Query(alias="sessionId")]
OfSession = Annotated[str | None, Query(alias="sessionId")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]


def found(item: T | None, what: str) -> T:
    if item is None:
        raise Refusal("not_found", f"There is no such {what}")
    return item
