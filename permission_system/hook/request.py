"""One run of the hook as the resident process sees it: the connection, and the event that came through it."""

import json
import marshal
import os
import socket
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from permission_system.errors import PermissionSystemError
from permission_system.hook import client
from permission_system.hook.agent_host import AgentHost, HookEvent, HookReply, agent_hosts, find_host
from permission_system.hook.install import MARGIN
from permission_system.terminals import processes
from permission_system.terminals.agents import is_shell
from permission_system.text import one_line

_EVENT = TypeAdapter(HookEvent)


class BadInput(PermissionSystemError):
    """The hook's arguments or its input make no sense."""


class HookConnection:
    """The resident process's end of the socket to one thin client, and what the client sent."""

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
        connection.settimeout(client.TIMEOUT)
        connection.sendall(client.GREETING)
        with connection.makefile("rb") as stream:
            self.arguments, self.parent_pid, self.folder, self.variables, self.input = marshal.load(stream)

    def watch(self) -> None:
        """Block until the hook confirms or goes, and meanwhile show it that this process lives."""
        self._connection.settimeout(client.HEARTBEAT_SECONDS)
        word = None
        with suppress(OSError):
            while word is None:
                with suppress(TimeoutError):
                    word = self._connection.recv(1)
                if word is None:
                    self._send(client.HEARTBEAT, last=False)
        self.ended.set_result(word == client.WRITTEN)

    def answer(self, output: Mapping[str, Any]) -> bool:
        """True once the host has the output."""
        self._send(client.OUTPUT + json.dumps(output).encode() + b"\n", last=True)
        return self.ended.result()

    def fail(self, cause: str) -> None:
        self._send(client.FAILURE + one_line(cause).encode() + b"\n", last=True)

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


class HookRequest:
    """A connection's input, understood: which host called, from where, and with what event. Raises BadInput."""

    def __init__(self, connection: HookConnection) -> None:
        self.connection = connection
        self.variables: Mapping[str, str] = connection.variables
        self.host, seconds = _read_arguments(connection.arguments)
        event = _read_event(self.host, connection.input)
        self.event = replace(event, transcript_path=self.host.transcript_path(event, self.variables))
        self.kind = self.host.events[event.hook_event_name]
        self._deadline = connection.began + seconds
        self.host_pid, self.host_argv = _host_process(connection.parent_pid)
        self.session_id = event.session_id or f"{self.host.name}-{self.host_pid}"
        self.cwd = os.path.join(connection.folder, event.cwd) if event.cwd else connection.folder
        self.root = self.host.project_folder(self.variables, connection.folder, self.host_argv) or self.cwd

    def reply(self, reply: HookReply) -> bool:
        """True once the host has it."""
        if reply.verdict == "allow" and self.host.allow_overreaches(self.event, self.variables, self.host_argv):
            reply = reply._replace(verdict=None)
        return self.connection.answer(self.host.encode(self.event, reply))

    def wait_for(self, *futures: Future[Any]) -> bool:
        """Until one of them is done. False if the host's time for this hook runs out first."""
        return bool(wait(futures, max(0, self._deadline - time.monotonic()), FIRST_COMPLETED).done)


def _read_arguments(arguments: list[str]) -> tuple[AgentHost, float]:
    match [part for argument in arguments for part in argument.split("=", 1)]:
        case [name] if host := find_host(name):
            return host, host.default_timeout - MARGIN
        case [name, "--wait", seconds] if (host := find_host(name)) and seconds.isdecimal() and len(seconds) < 8:
            return host, int(seconds)
    raise BadInput(f"its usage is `permission-system hook {'|'.join(agent_hosts())} [--wait SECONDS]`")


def _read_event(host: AgentHost, data: bytes) -> HookEvent:
    try:
        # Unlike pydantic's parser, this one takes a BOM and the lone surrogates that JavaScript writes.
        fields = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"its input is not JSON that can be read: {error}") from None
    if not isinstance(fields, dict):
        raise BadInput("its input is not a JSON object")
    try:
        event = _EVENT.validate_python(fields := host.decode(fields))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:3])
        raise BadInput(f"its input is not a hook event: {'; '.join(problems)}") from None
    if "\0" in (event.cwd or ""):
        raise BadInput("its input is not a hook event: cwd: a path cannot hold a NUL character")
    if event.hook_event_name not in host.events:
        raise BadInput(f"{event.hook_event_name[:100]!r} is not an event that it takes from {host.title}")
    if host.events[event.hook_event_name] == "before_tool" and not (event.tool_name and "tool_input" in fields):
        raise BadInput("its input needs both tool_name and tool_input")
    return event


def _host_process(pid: int) -> tuple[int, list[str]]:
    """The hook's parent, or that one's if it is the shell through which the host runs hooks."""
    process = processes.running(pid)
    if process and is_shell(process.argv):
        process = processes.running(process.parent) or process
    return (process.pid, process.argv) if process else (pid, [])
