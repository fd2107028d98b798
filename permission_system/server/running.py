"""The server's process: its socket, the application, its limits and a prompt shutdown."""

import asyncio
import resource
import socket
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h11
import uvicorn
from fastapi import Depends, FastAPI
from pydantic.warnings import UnsupportedFieldAttributeWarning
from starlette.staticfiles import StaticFiles
from uvicorn.protocols.http.h11_impl import H11Protocol

from permission_system.errors import PermissionSystemError
from permission_system.server.auth import Auth, handle_failures
from permission_system.server.contexts import InjectedScope, require_scope
from permission_system.server.event_streams import EventStreams
from permission_system.server.long_replies import LongReplies
from permission_system.server.remote_asks import RemoteAsks
from permission_system.server.remote_routes import router as remote_router
from permission_system.server.remote_sessions import RemoteSessions
from permission_system.server.routes import ROUTERS
from permission_system.server.service_runner import ServiceRunner
from permission_system.server.tokens import Tokens
from permission_system.server.wire import CAPABILITIES, Caller, Capabilities, Problem
from permission_system.system import PermissionSystem

PAGE = Path(__file__).parent / "page"
STALL_SECONDS = 10.0
LEAST_RATE = 16 * 1024  # bytes a second, so that a trickle cannot keep a request open either

_BACKLOG = 4096
_SILENT_PEER_MS = 20_000
_OPEN_FILES = (65_536, 10_240)  # a waiting agent holds a socket; macOS refuses the first


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise PermissionSystemError(f"Cannot listen on {host} port {port}: {cause}. See --host and --port.") from None
    # Connections inherit these. With the second, a machine that vanishes is noticed at a stream's keep-alive.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENT_PEER_MS)
    return listener


def serve(
    system: PermissionSystem,
    listener: socket.socket,
    local_secret: str | None,
    hosts: Iterable[str],
    on_ready: Callable[[], object],
) -> None:
    """Runs until SIGINT or SIGTERM."""
    _raise_file_limit()
    # FastAPI silences this only while it sets up, and our models are built later, on first use.
    warnings.simplefilter("ignore", UnsupportedFieldAttributeWarning)
    streams = EventStreams(system.ledger)
    services = ServiceRunner(system)

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            streams.start()
            await super().startup(sockets)
            on_ready()

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            await streams.close()
            await super().shutdown(sockets)
            for part in (services, system):  # here, because uvicorn then lets the signal end the process
                await asyncio.to_thread(part.close)

    config = uvicorn.Config(
        create_app(system, streams, local_secret, hosts),
        http=ClosesStalledRequests,
        reset_contextvars=True,  # or one request's token could be checked for the next on its connection
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        proxy_headers=False,
        backlog=_BACKLOG,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
    )
    with suppress(KeyboardInterrupt), services:
        Server(config).run([listener])


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """`Auth` checks tokens, so no endpoint declares them."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"token": []}]}


def create_app(
    system: PermissionSystem, streams: EventStreams, local_secret: str | None, hosts: Iterable[str]
) -> FastAPI:
    app = _Api(
        title="permission-system",
        version=version("permission-system"),
        openapi_url="/api/openapi.json",
        dependencies=[Depends(require_scope)],
        docs_url=None,
        redoc_url=None,
        responses={"default": {"model": Problem, "description": "A refusal"}},
        generate_unique_id_function=lambda route: route.name,
        # Requests hold exact commands, which must not follow a machine's OpenTelemetry settings elsewhere.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.system = system
    app.state.streams = streams
    app.state.remote_asks = RemoteAsks(system, streams)
    app.state.remote_sessions = RemoteSessions(system.ledger)

    @app.get("/api/capabilities", openapi_extra={"security": []})
    async def capabilities() -> Capabilities:
        return Capabilities(version=app.version, capabilities=CAPABILITIES)

    @app.get("/api/me")
    async def who_am_i(context: InjectedScope) -> Caller:
        return context.caller

    for router in (*ROUTERS, remote_router):
        app.include_router(router, prefix="/api")
    app.mount("/", StaticFiles(directory=PAGE, html=True, check_dir=False))
    handle_failures(app)
    app.add_middleware(LongReplies)
    app.add_middleware(Auth, Tokens(system.ledger), local_secret, system.settings.inbox_url, hosts)
    return app


class ClosesStalledRequests(H11Protocol):
    """Closes a connection whose request does not arrive. Uvicorn itself waits for headers and a body without limit."""

    _timer: asyncio.TimerHandle | None = None  # set while the client owes the rest of a request
    _deadline = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_timer()

    def data_received(self, data: bytes) -> None:
        self._deadline = min(self._deadline + len(data) / LEAST_RATE, self.loop.time() + STALL_SECONDS)
        super().data_received(data)

    def handle_events(self) -> None:
        super().handle_events()
        state = self.conn.their_state
        if state is h11.SEND_BODY or (state is h11.IDLE and self.timeout_keep_alive_task is None):
            self._start_timer()
        else:
            self._stop_timer()

    def _start_timer(self) -> None:
        if self._timer is None:
            self._deadline = self.loop.time() + STALL_SECONDS
            self._timer = self.loop.call_at(self._deadline, self._check)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _check(self) -> None:
        if self.loop.time() < self._deadline:
            self._timer = self.loop.call_at(self._deadline, self._check)
        else:
            self.transport.abort()


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        with suppress(ValueError, OSError):
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            return resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))
    return None
