"""What a request passes first (its Host and Origin, its token, then its body), and how failures are told."""

import asyncio
import re
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from permission_system.errors import Code, LedgerError, PermissionSystemError, Refusal, TerminalError, UnknownTerminal
from permission_system.gate.ask_server import AGENT_PATHS, ASK_PATH, MAX_ASK_BYTES
from permission_system.ledger.database import Transaction, write_check
from permission_system.ledger.models import parse_json, refusing
from permission_system.server.tokens import SIGN_IN_PREFIX, Tokens, digest_of
from permission_system.server.wire import LOCAL_NAME, LOOPBACK, AuthCode, Caller, TurnedAway
from permission_system.text import one_line, well_formed_data

MAX_BODY_BYTES = 2 * 1024 * 1024
MAX_NESTING = 128

_UNKNOWN = "The token is unknown or was revoked"
_LOCAL = Caller(name=LOCAL_NAME, role="approver")
_OPEN = ("/api/capabilities", "/api/openapi.json")
_ANSWERS = ("/api/prompts/answer", "/api/forms/submit")
_HOST = re.compile(r"\[([^]]+)](?::\d+)?|([^:]+)(?::\d+)?")
_POLICY = "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'none'"
_HEADERS = [
    (b"content-security-policy", f"{_POLICY}; frame-ancestors 'none'".encode()),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
]

_LONGEST_MESSAGE = 1000
_CONFLICT = 409  # the target has moved on: every code that is not listed
_STATUS: dict[Code | AuthCode, int] = {
    "invalid_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "unavailable": 410,
    "too_large": 413,
    "invalid_answer": 422,
    "session_busy": 429,
}


class Credential(NamedTuple):
    """What a request carries: a token, or a browser's sign-in."""

    digest: str
    is_sign_in: bool


class Auth:
    """Middleware that admits a request. It leaves `caller` and `credential` in the request's state.

    With them goes `digest`, which is the credential's if that can be revoked, and else None.

    A token is checked again once the body has come, and once more in the transaction that carries out the action.
    """

    def __init__(
        self, app: ASGIApp, tokens: Tokens, local_secret: str | None, public_url: str, hosts: Iterable[str]
    ) -> None:
        self._app = app
        self._tokens = tokens
        self._local_digest = local_secret and digest_of(local_secret)
        public = urlsplit(public_url.lower())
        self._public_origin = f"{public.scheme}://{public.netloc}"
        self._hosts = {*LOOPBACK, public.hostname, *(host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_api = scope["path"].startswith("/api/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                kept = [header for header in message["headers"] if header[0] != b"cache-control"]
                message["headers"] = [*kept, *_HEADERS, (b"cache-control", b"no-store" if is_api else b"no-cache")]
            await send(message)

        request = Request(scope, receive)
        try:
            self._check_source(request.headers)
            if is_api and scope["path"] not in _OPEN:
                await self._admit(request)
                if request.method == "POST":
                    receive = _replaying(await _checked_body(request), receive)
                    await self._admit(request)
                # An ask must still be able to close its prompt; `EventStreams` ends those of a revoked token.
                if request.state.digest and request.method != "GET" and scope["path"] != ASK_PATH:
                    write_check.set(partial(self._require_token, request.state.credential))
        except ClientDisconnect:
            return None
        except (Refusal, TurnedAway) as refusal:
            return await problem(refusal)(scope, receive, send_with_headers)
        return await self._app(scope, receive, send_with_headers)

    def _check_source(self, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        named = _HOST.fullmatch(host)
        if not named or (named[1] or named[2]) not in self._hosts:
            hint = "Set inboxUrl in settings.json, or start it with --allow-host"
            raise TurnedAway("forbidden", f"The server does not answer to this Host. {hint}")
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}", self._public_origin):
            raise TurnedAway("forbidden", "Requests from another site's Origin are refused")

    async def _admit(self, request: Request) -> None:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise TurnedAway("unauthorized", "Send a token, as `Authorization: Bearer TOKEN`")
        credential = Credential(digest_of(secret.strip()), secret.strip().startswith(SIGN_IN_PREFIX))
        is_local = credential.digest == self._local_digest
        if is_local:
            caller: Caller | None = _LOCAL
        else:
            try:
                caller = await asyncio.to_thread(self._holder, credential)
            except LedgerError:  # its message says where the ledger is, and this may be anyone
                raise LedgerError("unavailable", "The server cannot reach its ledger to check the token") from None
        if caller is None:
            raise TurnedAway("unauthorized", _UNKNOWN)
        path = request.scope["path"]
        if caller.role == "agent" and path not in (*AGENT_PATHS, "/api/me"):
            raise TurnedAway("forbidden", "An agent's token can only ask, and keep its own sessions listed")
        if caller.role == "approver" and path in AGENT_PATHS:
            raise TurnedAway("forbidden", "Asking needs an agent's token: with an approver's, it could answer itself")
        request.state.caller = caller
        request.state.credential = credential
        request.state.digest = None if is_local else credential.digest

    def _holder(self, credential: Credential, within: Transaction | None = None) -> Caller | None:
        digest = self._tokens.token_of(credential.digest, within) if credential.is_sign_in else credential.digest
        if digest is None:
            return None
        return _LOCAL if digest == self._local_digest else self._tokens.holder(digest, within)

    def _require_token(self, credential: Credential, transaction: Transaction) -> None:
        if self._holder(credential, transaction) is None:
            raise TurnedAway("unauthorized", _UNKNOWN)


async def _checked_body(request: Request) -> bytes:
    path = request.scope["path"]
    limit = MAX_ASK_BYTES if path == ASK_PATH else MAX_BODY_BYTES
    too_large = TurnedAway("too_large", f"The body is larger than the limit of {limit // 2**20} MiB")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal("invalid_request", "Send JSON, with `Content-Type: application/json`")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    code: Code = "invalid_answer" if path in _ANSWERS else "invalid_request"
    with refusing(code, "The body is not usable JSON"):
        if _nests_too_deeply(bytes(body)):
            raise ValueError(f"it is nested deeper than the limit of {MAX_NESTING}")
    return bytes(body)


def _nests_too_deeply(body: bytes) -> bool:
    try:
        level: list[Any] = [parse_json(body)]
    except RecursionError:
        return True
    for _ in range(MAX_NESTING + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return False
        level = [inner for each in containers for inner in (each.values() if isinstance(each, dict) else each)]
    return True


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def problem(error: Exception) -> JSONResponse:
    """A status and `{code, message}`. No message quotes a request's values."""
    status, code, message = _described(error)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    body: dict[str, object] = {"code": code, "message": one_line(message[:_LONGEST_MESSAGE])}
    if isinstance(error, Refusal) and error.fields:
        body["fields"] = well_formed_data(error.fields)
    return JSONResponse(body, status, headers)


def handle_failures(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> JSONResponse:
        return problem(error)

    for kind in (PermissionSystemError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, handle)


def _described(error: Exception) -> tuple[int, Code | AuthCode, str]:
    match error:
        case LedgerError():
            return 503, error.code, error.message
        case Refusal() | TurnedAway():
            return _STATUS.get(error.code, _CONFLICT), error.code, error.message
        case RequestValidationError():
            faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
            return 400, "invalid_request", "; ".join(faults).replace("Value error, ", "")
        case UnknownTerminal():
            return 404, "not_found", str(error)
        case TerminalError():
            return 400, "invalid_request", str(error)
        case HTTPException():
            return error.status_code, "not_found" if error.status_code == 404 else "invalid_request", error.detail
    return 500, "outcome_unknown", "The server failed. Its log has the cause"
