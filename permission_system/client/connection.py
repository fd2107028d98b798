"""Finds the server and the token, makes requests, and turns replies into models and typed errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar, cast, get_args

import httpx
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from permission_system.config.settings import load_settings
from permission_system.errors import Code, LedgerError, PermissionSystemError, refusal
from permission_system.gate.ask_server import SERVER_VARIABLE, TOKEN_VARIABLE
from permission_system.ledger.models import refusing
from permission_system.server import local_token
from permission_system.server.wire import LOOPBACK, DoorCode, Problem, TurnedAway

T = TypeVar("T")

_TIMEOUT = httpx.Timeout(60, connect=5)  # a form's plugin and a Stop may take 30 seconds
_SILENCE = httpx.Timeout(20, connect=5)  # a live stream has a comment every five


class Unreachable(PermissionSystemError):
    """No usable reply came, so an action may or may not have happened. Repeating the same action is safe."""


class Connection:
    def __init__(self, url: str | None, token: str | None) -> None:
        own = load_settings().inbox_url.rstrip("/")
        address = _address((url or os.environ.get(SERVER_VARIABLE, "").strip() or own).rstrip("/"))
        self.url = str(address)
        is_local = address.host in LOOPBACK
        token = token or os.environ.get(TOKEN_VARIABLE)
        if not token and (is_local or self.url == own):  # no other server is shown this user's token
            token = local_token.read()
        token = (token or "").strip()
        if not (token and token.isascii() and token.isprintable()):
            raise TurnedAway("unauthorized", f"There is no token for {self.url}. Pass one, or set {TOKEN_VARIABLE}")
        self._http = httpx.Client(
            base_url=f"{self.url}/api",
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            timeout=_TIMEOUT,
            limits=httpx.Limits(max_connections=None),
            trust_env=not is_local,  # a proxy that the environment names has no business with loopback
        )

    def close(self) -> None:
        self._http.close()

    def call(self, result: type[T], method: str, path: str, body: object = None, **query: Any) -> T:
        with refusing("invalid_request", "The request cannot be sent"):
            content = None if body is None else to_json(body)
        with self._reaching():
            given = {name: value for name, value in query.items() if value is not None}
            reply = self._http.request(method, path, content=content, params=given)
            self._check(reply)
        try:
            return cast(T, _adapter(cast(Any, result)).validate_json(reply.content or "null"))
        except ValidationError:
            raise Unreachable(f"The reply from {self.url} is not one that this client understands") from None

    def open_events(self, after: int | None) -> httpx.Response:
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        with self._reaching():
            request = self._http.build_request("GET", "events", headers=headers, timeout=_SILENCE)
            reply = self._http.send(request, stream=True)
            self._check(reply)
        return reply

    def _check(self, reply: httpx.Response) -> None:
        if reply.is_success:
            return
        try:
            problem = Problem.model_validate_json(reply.read())
        except ValidationError:
            raise Unreachable(f"{self.url} replied with status {reply.status_code}") from None
        if problem.code in get_args(DoorCode):
            raise TurnedAway(cast(DoorCode, problem.code), problem.message)
        raise (LedgerError if reply.status_code == 503 else refusal)(cast(Code, problem.code), problem.message)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        if self._http.is_closed:
            raise PermissionSystemError("This client is closed")
        try:
            yield
        except httpx.RequestError as error:
            raise Unreachable(f"No reply from {self.url}: {error}. Is `permission-system serve` running?") from error


@cache
def _adapter(result: Any) -> TypeAdapter[Any]:
    return TypeAdapter(result)


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or address.userinfo or set(url) & set("?#"):
        raise PermissionSystemError("A server's address is like http://127.0.0.1:8477, with no token or password in it")
    return address
