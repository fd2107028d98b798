"""The link to a server on another machine. It needs only the standard library, so an agent installs no extra."""

import json
import os
import secrets
import socket
import threading
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field

from permission_forwarding.models import ForwardedRequest, ForwardedResponse
from permission_forwarding.requester import Withdrawn
from permission_hookspecs import Resolution
from permission_system.concurrency import CancelToken, Steps, in_background
from permission_system.config import RESUME_VARIABLE, SERVER_VARIABLE, TOKEN_VARIABLE
from permission_system.gate import reasons
from permission_system.gate.ask_parent import Link
from permission_system.ledger.models import MAX_NAME, StrictModel
from permission_system.text import one_line, well_formed

if TYPE_CHECKING:
    from http.client import HTTPResponse

ASK_PATH = "/api/asks"
MAX_ASK_BYTES = 16 * 1024 * 1024

_SILENCE_SECONDS = 20  # a live server sends a comment every five
_LONGEST_REPLY = 4 * 1024 * 1024

_Folder = Annotated[str, Field(pattern=r"^/[^\x00]*$", max_length=4096)]


class RemoteAsk(StrictModel):
    """What an agent on another machine sends a server, to have a call approved."""

    request: ForwardedRequest
    session_id: str = Field(max_length=MAX_NAME)  # the top-level agent's; the request may be a subagent's
    project: _Folder
    home: _Folder


class _ServerFailed(Exception):
    """The message says why, for the agent."""


def link_by_http(environment: Mapping[str, str], session_id: str, project: str) -> Link | None:
    """None unless the environment names a server."""
    url, token = (environment.get(name, "").strip() for name in (SERVER_VARIABLE, TOKEN_VARIABLE))
    if not url:
        return None

    def send(request: ForwardedRequest, seconds: float, cancel: CancelToken) -> Steps[ForwardedResponse]:
        yield from ()  # an HTTP exchange blocks its thread
        home, folder = well_formed(os.path.abspath(os.path.expanduser("~"))), well_formed(project)
        body = RemoteAsk(request=request, session_id=session_id, project=folder, home=home).model_dump_json().encode()
        over: Future[None] = Future()
        taken = threading.Event()
        # On its own thread, so that not even a stuck name lookup outlasts the deadline.
        reply = in_background(_exchange, url, token, body, over, taken)
        awaited: list[Future[Any]] = [reply, cancel.future]
        try:
            wait(awaited, seconds, FIRST_COMPLETED)
            if cancel.cancelled:
                raise Withdrawn
            if not reply.done():
                return denial_of(request, "timed_out", reasons.TIMED_OUT)
            return reply.result()
        except _ServerFailed as error:
            denial = denial_of(request, "confirmation_unavailable", f"This call needs approval, but {error}")
            return denial if taken.is_set() else denial.model_copy(update={"responder_session_id": ""})
        finally:
            over.set_result(None)

    # The server keeps this session's grants under the link's id, so they are out of reach once the session ends.
    return Link(environment.get(RESUME_VARIABLE) or secrets.token_hex(8), send, list)


def _exchange(url: str, token: str, body: bytes, over: Future[None], taken: threading.Event) -> ForwardedResponse:
    from http.client import HTTPConnection, HTTPException, HTTPSConnection

    if not (token.isascii() and token.isprintable() and token):
        raise _ServerFailed(f"{TOKEN_VARIABLE} does not hold a token.")
    if len(body) > MAX_ASK_BYTES:
        raise _ServerFailed(f"it is larger than the server's limit of {MAX_ASK_BYTES // 2**20} MiB.")
    try:
        address = urlsplit(url)
        kind = {"http": HTTPConnection, "https": HTTPSConnection}[address.scheme]
        connection = kind(address.netloc, timeout=_SILENCE_SECONDS)
    except (KeyError, ValueError, HTTPException):
        raise _ServerFailed(f"{SERVER_VARIABLE} is not an address like https://inbox.example.com.") from None
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    try:
        with closing(connection):
            connection.connect()
            over.add_done_callback(partial(_hang_up, connection.sock))
            connection.request("POST", address.path.rstrip("/") + ASK_PATH, body, headers)
            with connection.getresponse() as reply:
                if reply.status == 200:
                    taken.set()
                return _response(reply)
    except (OSError, HTTPException) as error:
        raise _ServerFailed(
            f"the connection to the server failed: {one_line(str(error))}. Stop and report this."
        ) from None


def _response(reply: "HTTPResponse") -> ForwardedResponse:
    if reply.status != 200:
        try:
            cause = one_line(json.loads(reply.read(_LONGEST_REPLY))["message"])
        except (ValueError, LookupError, TypeError, AttributeError):
            cause = f"status {reply.status}"
        raise _ServerFailed(f"the server refused to ask: {cause}. Stop and report this.")
    while line := reply.readline(_LONGEST_REPLY):
        if line.startswith(b"data:"):
            with suppress(ValueError):
                return ForwardedResponse.model_validate_json(line.removeprefix(b"data:"))
    raise _ServerFailed("the connection to the server ended with no answer. Stop and report this.")


def _hang_up(connected: socket.socket, _: object) -> None:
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
    )
