"""Puts the API and the page together."""

from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from permission_system.server.auth import Auth
from permission_system.server.context import InjectedContext
from permission_system.server.event_streams import EventStreams
from permission_system.server.long_replies import LongReplies
from permission_system.server.problems import handle_failures
from permission_system.server.remote_asks import RemoteAsks
from permission_system.server.routes import asks, events, forms, prompts, steering
from permission_system.server.tokens import Tokens
from permission_system.server.wire import CAPABILITIES, Caller, Capabilities, Problem
from permission_system.system import PermissionSystem

PAGE = Path(__file__).parent / "page"


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """The door checks tokens, so no endpoint declares them."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"token": []}]}


def create_app(system: PermissionSystem, hub: EventStreams, local_secret: str | None, hosts: Iterable[str]) -> FastAPI:
    app = _Api(
        title="permission-system",
        version=version("permission-system"),
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        responses={"default": {"model": Problem, "description": "A refusal"}},
        generate_unique_id_function=lambda route: route.name,
        # Requests hold exact commands, which must not follow a machine's OpenTelemetry settings elsewhere.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.system, app.state.hub, app.state.remote_asks = system, hub, RemoteAsks(system)

    @app.get("/api/capabilities", openapi_extra={"security": []})
    async def capabilities() -> Capabilities:
        return Capabilities(version=app.version, capabilities=CAPABILITIES)

    @app.get("/api/me")
    async def who_am_i(context: InjectedContext) -> Caller:
        return context.caller

    for routes in (asks, prompts, steering, forms, events):
        app.include_router(routes.router, prefix="/api")
    app.mount("/", StaticFiles(directory=PAGE, html=True, check_dir=False))
    handle_failures(app)
    app.add_middleware(LongReplies)
    app.add_middleware(Auth, Tokens(system.ledger), local_secret, system.settings.inbox_url, hosts)
    return app
