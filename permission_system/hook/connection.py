"""The resident process's end of one hook's connection."""

import json
import marshal
import socket
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from permission_system.hook import address
from permission_system.hook.client import PATIENCE
from permission_system.text import one_line


class HookConnection:
    arguments: list[str]
    parent_pid: int
    folder: str
    variables: dict[str, str]
    input: bytes

    def __init__(self, connection: socket.socket) -> None:
        """Raises OSError or EOFError if the hook goes away first."""
        self.began = time.monotonic()
        self.ended: Future[bool] = Future()  # true if the hook passed our output on
        self._connection = connection
        self._sending = threading.Lock()
        self._answered = False
        connection.settimeout(PATIENCE)
        connection.sendall(address.GREETING)
        with connection.makefile("rb") as stream:
            self.arguments, self.parent_pid, self.folder, self.variables, self.input = marshal.load(stream)

    def watch(self) -> None:
        """Block until the hook confirms or goes, and meanwhile show it that this process lives."""
        self._connection.settimeout(address.HEARTBEAT_SECONDS)
        word = None
        with suppress(OSError):
            while word is None:
                with suppress(TimeoutError):
                    word = self._connection.recv(1)
                if word is None:
                    self._send(address.HEARTBEAT, last=False)
        self.ended.set_result(word == address.WRITTEN)

    def answer(self, output: Mapping[str, Any]) -> bool:
        """True once the host has the output."""
        self._send(address.OUTPUT + json.dumps(output).encode() + b"\n", last=True)
        return self.ended.result()

    def fail(self, cause: str) -> None:
        self._send(address.FAILURE + one_line(cause).encode() + b"\n", last=True)

    def on_gone(self, callback: Callable[[], object]) -> None:
        """Call back if the hook ends without having passed anything on."""
        self.ended.add_done_callback(lambda ended: ended.result() or callback())

    def _send(self, data: bytes, *, last: bool) -> None:
        with self._sending:
            if self._answered:
                return
            self._answered = last
            try:
                self._connection.sendall(data)
            except OSError:
                with suppress(OSError):
                    self._connection.shutdown(socket.SHUT_RDWR)  # so that `watch` ends
