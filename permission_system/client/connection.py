"""Finds the server and the token, and turns its replies and its event stream into models and typed errors."""

import json
import os
import socket
import threading
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast, get_args

import httpx
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from permission_system.config import SERVER_VARIABLE, TOKEN_VARIABLE
from permission_system.config.settings import load_settings
from permission_system.errors import Code, GuardConflict, LedgerError, PermissionSystemError, Refusal
from permission_system.ledger.models import JournalEvent, refusing
from permission_system.server.wire import LOOPBACK, AuthCode, Problem, TurnedAway, read_local_token

T = TypeVar("T")

_TIMEOUT = httpx.Timeout(60, connect=5)  # a form's plugin and a Stop may take 30 seconds
_SILENCE = httpx.Timeout(20, connect=5)  # a live stream has a comment every five
RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 2.0

_adapter = cache(TypeAdapter)


class Unreachable(PermissionSystemError):
    """No usable reply came from the server, so an action may or may not have happened. Repeating it is safe."""


class Connection:
    def __init__(self, url: str | None, token: str | None) -> None:
        own = load_settings().inbox_url.rstrip("/")
        address = _address((url or os.environ.get(SERVER_VARIABLE, "").strip() or own).rstrip("/"))
        self.url = str(address)
        is_local = address.host in LOOPBACK
        token = token or os.environ.get(TOKEN_VARIABLE)
        if not token and (is_local or self.url == own):  # no other server is shown this user's token
            token = read_local_token()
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
        if problem.code in get_args(AuthCode):
            raise TurnedAway(cast(AuthCode, problem.code), problem.message)
        kind = GuardConflict if problem.code == "guard_conflict" else Refusal
        raise (LedgerError if reply.status_code == 503 else kind)(
            cast(Code, problem.code), problem.message, problem.fields
        )

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        if self._http.is_closed:
            raise PermissionSystemError("This client is closed")
        try:
            yield
        except httpx.RequestError as error:
            raise Unreachable(f"No reply from {self.url}: {error}. Is `permission-system serve` running?") from error


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or address.userinfo or set(url) & set("?#"):
        raise PermissionSystemError("A server's address is like http://127.0.0.1:8477, with no token or password in it")
    return address


@dataclass(frozen=True)
class Gap:
    """An item of an `EventStream` that says that events were missed: read the current state again."""

    cursor: int


class EventStream(AbstractContextManager["EventStream"], Iterator[JournalEvent | Gap]):
    """A server's events, with no hole or repeat across lost connections. It is subscribed from the moment it is made.

    One thread iterates it; any may close it. Once its token is revoked it raises `TurnedAway`.
    """

    def __init__(self, connection: Connection, after: int | None) -> None:
        self._connection = connection
        self._closed = threading.Event()
        self._frames = self._subscribe(after)
        ready = next(self._frames, None)
        if ready is None:
            raise Unreachable(f"The event stream of {connection.url} ended before it began")
        self.cursor: int = json.loads(ready[1])["cursor"]
        self._events = self._read()

    def __exit__(self, *_: object) -> None:
        self.close()

    def __next__(self) -> JournalEvent | Gap:
        return next(self._events)

    def close(self) -> None:
        """End the stream, also for a thread that is waiting for an event."""
        self._closed.set()
        with suppress(OSError):  # unlike closing it, this wakes a thread that is reading
            self._socket.shutdown(socket.SHUT_RDWR)
        with suppress(ValueError):  # that thread is inside, and lets go of the connection itself
            self._frames.close()

    def _read(self) -> Iterator[JournalEvent | Gap]:
        pause = RETRY_SECONDS
        while True:
            with suppress(Unreachable, LedgerError):
                for name, data in self._frames:
                    pause = RETRY_SECONDS
                    if name != b"ready":
                        gap = name == b"gap"
                        event = Gap(json.loads(data)["cursor"]) if gap else JournalEvent.model_validate_json(data)
                        self.cursor = event.cursor
                        yield event
            if self._closed.wait(pause):
                return
            self._frames = self._subscribe(self.cursor)
            pause = min(pause * 2, _LONGEST_RETRY_SECONDS)

    def _subscribe(self, after: int | None) -> Generator[tuple[bytes, bytes], None, None]:
        """Each frame's name and data, until the connection ends."""
        with closing(self._connection.open_events(after)) as reply, suppress(httpx.RequestError):
            self._socket: socket.socket = reply.extensions["network_stream"].get_extra_info("socket")
            chunks, rest = reply.iter_bytes(), b""
            while not self._closed.is_set() and (chunk := next(chunks, None)):
                *frames, rest = (rest + chunk).split(b"\n\n")  # as bytes: text would also split at U+2028
                for frame in frames:
                    fields = dict(line.partition(b": ")[::2] for line in frame.split(b"\n"))
                    if b"event" in fields:
                        yield fields[b"event"], fields[b"data"]
