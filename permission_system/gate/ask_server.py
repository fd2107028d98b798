"""The link to a server on another machine. It needs only the standard library, so an agent installs no extra."""

import hashlib
import json
import math
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from urllib.parse import urlsplit

from permission_forwarding.models import ForwardedRequest, ForwardedResponse
from permission_forwarding.requester import Withdrawn
from permission_hookspecs import Resolution
from permission_hookspecs.tenants import tenant_of
from permission_system.concurrency import CancelToken, Steps, in_background
from permission_system.config import RESUME_VARIABLE, SERVER_VARIABLE, TOKEN_VARIABLE
from permission_system.events.audit import audit_dir
from permission_system.gate import reasons
from permission_system.gate.ask_parent import Link
from permission_system.text import one_line, well_formed

if TYPE_CHECKING:
    import socket
    from http.client import HTTPResponse
    from ssl import SSLContext

ASK_PATH = "/api/asks"
SYNC_PATH = "/api/agent/sync"
WAIT_PATH = "/api/agent/wait"
AGENT_PATHS = (ASK_PATH, SYNC_PATH, WAIT_PATH)

MAX_ASK_BYTES = 16 * 1024 * 1024
WAIT_SECONDS = 10  # the longest that a server holds a request to WAIT_PATH
SILENCE_SECONDS = 20  # a live server sends a comment every five
REPEAT_SECONDS = 30  # for how long a keyed call whose connection ended tries to reach a server again
LONGEST_REPLY = 64 * 1024 * 1024
REPORT_IT = " Stop and report this."  # for the model


class ServerFailed(Exception):
    """The message says why, for the agent. `code` is the server's, if it refused."""

    def __init__(self, message: str, *, code: str | None = None, may_pass: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.may_pass = may_pass  # the same request could succeed later
        self.was_sent = True  # as far as anyone knows


class ServerAddress(NamedTuple):
    """The server that an agent's environment names."""

    url: str
    token: str
    grants_id: str  # it keeps a session's grants under this, so they are out of reach once the session ends

    def __repr__(self) -> str:
        return f"ServerAddress({self.url!r})"

    @contextmanager
    def post(
        self, path: str, body: bytes, over: Future[None] | None = None, silence: float = SILENCE_SECONDS
    ) -> Iterator["HTTPResponse"]:
        """A reply with the status 200. Raises ServerFailed. The connection is cut once `over` is done."""
        from http.client import HTTPConnection, HTTPException, HTTPSConnection

        if not (self.token.isascii() and self.token.isprintable() and self.token):
            raise ServerFailed(f"{TOKEN_VARIABLE} does not hold a token.")
        if len(body) > MAX_ASK_BYTES:
            raise ServerFailed(f"it is larger than the server's limit of {MAX_ASK_BYTES // 2**20} MiB.")
        try:
            address = urlsplit(self.url)
            if {"http": False, "https": True}[address.scheme]:
                tls = _tls(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
                connection: HTTPConnection = HTTPSConnection(address.netloc, timeout=silence, context=tls)
            else:
                connection = HTTPConnection(address.netloc, timeout=silence)
        except (KeyError, ValueError, HTTPException):
            raise ServerFailed(f"{SERVER_VARIABLE} is not an address like https://inbox.example.com.") from None
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        is_connected = False
        try:
            with closing(connection):
                connection.connect()
                is_connected = True
                if over:
                    over.add_done_callback(partial(_hang_up, connection.sock))
                connection.request("POST", address.path.rstrip("/") + path, body, headers)
                with connection.getresponse() as reply:
                    if reply.status != 200:
                        raise _refusal(reply)
                    yield reply
        except (OSError, HTTPException) as error:
            message = f"the connection to the server failed: {one_line(str(error))}.{REPORT_IT}"
            failure = ServerFailed(message, may_pass=True)
            failure.was_sent = is_connected
            raise failure from None


class AskingSession(Protocol):
    """The part of a `RemoteSession` that an ask uses."""

    def opening_for_ask(self) -> str | None: ...
    def sync(self, *, insist: bool = False) -> bool: ...


@dataclass
class _Exchange:
    """One ask on its way."""

    over: Future[None] = field(default_factory=Future)  # nobody waits any more
    times_taken: int = 0  # by a server
    response: ForwardedResponse | None = None


def find_server(environment: Mapping[str, str]) -> ServerAddress | None:
    url, token = (environment.get(name, "").strip() for name in (SERVER_VARIABLE, TOKEN_VARIABLE))
    return ServerAddress(url, token, environment.get(RESUME_VARIABLE) or secrets.token_hex(8)) if url else None


def mark_of_log() -> str:
    """Tells this user's audit log from that of another machine or container, whose folder may have the same name."""
    identity: list[object] = [os.uname().nodename, folder := audit_dir()]
    with suppress(OSError):
        identity += [(status := folder.stat()).st_dev, status.st_ino]
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


def link_by_http(
    server: ServerAddress, session_id: str, project: str, listed: Callable[[bool], AskingSession | None]
) -> Link:
    """`listed(must)` gives the session as the server lists it. Unless it `must`, only if it is listed already."""

    def exchange(request: ForwardedRequest, state: _Exchange) -> ForwardedResponse:
        from permission_system.gate.remote_models import RemoteAsk

        session = listed(request.keyed is None)  # workers that race for a key must not take the session from each other

        def attempt(is_repeat: bool) -> ForwardedResponse:
            ask = RemoteAsk(
                request=request,
                session_id=session_id,
                project=well_formed(project),
                home=well_formed(os.path.abspath(os.path.expanduser("~"))),
                opening=session.opening_for_ask() if session else None,
                tenant=tenant_of(session_id),
                is_repeat=is_repeat or None,
            )
            body = ask.model_dump_json(exclude={name for name, value in ask if value is None})  # for older servers
            with server.post(ASK_PATH, body.encode(), state.over) as reply:
                state.times_taken += 1
                return _response(reply)

        response = state.response = _repeated(attempt, state) if request.keyed and request.call else attempt(False)
        if response.audited_in == mark_of_log():  # the server runs from our own state folder, so once is enough
            response = state.response = response.model_copy(update={"audited_in": str(audit_dir())})
        if session and (response.resolution == "cancelled" or response.why == "stopped"):
            session.sync()  # the turn must be known as stopped before the agent makes its next call
        return response

    def send(request: ForwardedRequest, seconds: float, cancel: CancelToken) -> Steps[ForwardedResponse]:
        yield from ()  # an HTTP exchange blocks its thread
        state = _Exchange()
        # On its own thread, so that not even a stuck name lookup outlasts the deadline.
        reply = in_background(exchange, request, state)
        awaited: list[Future[Any]] = [reply, cancel.future]
        try:
            wait(awaited, None if seconds == math.inf else seconds, FIRST_COMPLETED)
            if state.response and (request.keyed or not state.response.approved):
                return state.response  # a key's approval is used up, and a refusal says best what happened
            if cancel.cancelled:
                raise Withdrawn
            if not reply.done():
                return denial_of(request, "timed_out", reasons.TIMED_OUT)
            return reply.result()
        except ServerFailed as error:
            needs = "This call needs approval" if request.question is None else "It needs the server"
            denial = denial_of(request, "confirmation_unavailable", f"{needs}, but {error}")
            return denial if state.times_taken else denial.model_copy(update={"responder_session_id": ""})
        finally:
            state.over.set_result(None)

    return Link(server.grants_id, send, list, is_server=True)


def _repeated(attempt: Callable[[bool], ForwardedResponse], state: _Exchange) -> ForwardedResponse:
    """A keyed call is in the ledger, so any server can go on with it, or repeat a response that was lost."""
    deadline, pause = None, 0.0
    while True:
        times_taken = state.times_taken
        try:
            return attempt(deadline is not None)
        except ServerFailed as error:
            if not error.may_pass or error.code == "session_busy" or (deadline is None and not error.was_sent):
                raise
            if deadline is None or state.times_taken > times_taken:
                deadline = time.monotonic() + REPEAT_SECONDS
            if time.monotonic() + pause > deadline or wait([state.over], pause).done:
                raise
            pause = min(pause * 2 or 0.1, 1)


@lru_cache(4)
def _tls(*_authorities: str | None) -> "SSLContext":
    """Reading the authorities takes longer than a request."""
    import ssl

    return ssl.create_default_context()


def _refusal(reply: "HTTPResponse") -> ServerFailed:
    try:
        problem = json.loads(reply.read(LONGEST_REPLY))
        code, cause = str(problem["code"]), one_line(problem["message"])
    except (ValueError, LookupError, TypeError, AttributeError):
        code, cause = None, f"status {reply.status}"
    may_pass = reply.status >= 500 or reply.status in (408, 429)
    return ServerFailed(f"the server refused: {cause}.{REPORT_IT}", code=code, may_pass=may_pass)


def _response(reply: "HTTPResponse") -> ForwardedResponse:
    while line := reply.readline(LONGEST_REPLY):
        if line.startswith(b"data:"):
            with suppress(ValueError):
                return ForwardedResponse.model_validate_json(line.removeprefix(b"data:"))
    raise ServerFailed(f"the connection to the server ended with no answer.{REPORT_IT}", may_pass=True)


def _hang_up(connected: "socket.socket", _: object) -> None:
    import socket

    with suppress(OSError):
        connected.shutdown(socket.SHUT_RDWR)


def denial_of(request: ForwardedRequest, resolution: Resolution, reason: str) -> ForwardedResponse:
    return ForwardedResponse(
        approved=False,
        state="denied_with_reason",
        responder_session_id=request.target_session_id,
        denial_reason=reason,
        resolution=resolution,
        digest=request.call and request.call.digest(),
        decided_by="nobody",
        why=None if request.question is None else "timed_out" if resolution == "timed_out" else "unavailable",
    )
