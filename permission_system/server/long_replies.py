"""Replies that stay open for long are sent from outside the framework, whose layers hold 25 kB for each."""

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

_KEY = "long_reply"


class LongReply(Response):
    """What an endpoint returns. It sends nothing, and leaves `reply` for `LongReplies` to run."""

    media_type = "text/event-stream"

    def __init__(self, reply: ASGIApp) -> None:
        self._reply = reply
        self.background = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"][_KEY] = self._reply


class LongReplies:
    """Middleware that runs a `LongReply` once the framework has let go of the request."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(dict(scope), receive, send)  # a copy, because the framework leaves its objects in it
        if reply := scope.get("state", {}).pop(_KEY, None):
            await reply(scope, receive, send)
