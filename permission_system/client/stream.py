"""The server's events, without a hole or a repeat across lost connections."""

import json
import socket
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Self

import httpx

from permission_system.client.connection import Connection, Unreachable
from permission_system.errors import LedgerError
from permission_system.ledger.models import JournalEvent

RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 2.0


@dataclass(frozen=True)
class Gap:
    """Events were missed: read the current state again."""

    cursor: int


class EventStream:
    """Subscribed from the moment it is made. One thread iterates it; any may close it. Revocation raises TurnedAway."""

    def __init__(self, connection: Connection, after: int | None) -> None:
        self._connection = connection
        self._closed = threading.Event()
        self._frames = self._subscribe(after)
        ready = next(self._frames, None)
        if ready is None:
            raise Unreachable(f"The event stream of {connection.url} ended before it began")
        self.cursor: int = json.loads(ready[1])["cursor"]
        self._events = self._read()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> JournalEvent | Gap:
        return next(self._events)

    def close(self) -> None:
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
            self._frames, pause = self._subscribe(self.cursor), min(pause * 2, _LONGEST_RETRY_SECONDS)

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
