"""One run of the hook, understood: which host called, from where, and with what."""

import os
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any

import psutil

from permission_system.hook.agent_host import AgentHost
from permission_system.hook.connection import HookConnection
from permission_system.hook.events import BadInput, HookReply, parse
from permission_system.plugins.hosts import HOSTS
from permission_system.terminals import processes
from permission_system.terminals.agents import is_shell

MARGIN = 10  # seconds by which our wait ends before the host's


class HookRequest:
    def __init__(self, caller: HookConnection) -> None:
        self.caller = caller
        self.variables: Mapping[str, str] = caller.variables
        self.host, seconds = _read_arguments(caller.arguments)
        self.event = event = parse(caller.input)
        if event.name not in self.host.events:
            raise BadInput(f"{event.name[:100]!r} is not an event that it takes from {self.host.title}")
        self.kind = self.host.events[event.name]
        if self.kind == "before_tool" and not (event.tool_name and "tool_input" in event.model_fields_set):
            raise BadInput("its input needs both tool_name and tool_input")
        self._deadline = caller.began + seconds
        self.host_pid, self.host_argv = _host_process(caller.parent_pid)
        self.session_id = event.session_id or f"{self.host.name}-{self.host_pid}"
        self.cwd = os.path.join(caller.folder, event.cwd) if event.cwd else caller.folder
        self.root = self.host.project_folder(self.variables, caller.folder, self.host_argv) or self.cwd

    def reply(self, reply: HookReply) -> bool:
        """True once the host has it."""
        return self.caller.answer(self.host.encode(self.event, reply))

    def wait_for(self, *futures: Future[Any]) -> bool:
        """Until one of them is done. False if the host's time for this hook runs out first."""
        return bool(wait(futures, max(0, self._deadline - time.monotonic()), FIRST_COMPLETED).done)


class HostProcess:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._process = None
        with suppress(psutil.Error, ValueError):
            self._process = psutil.Process(pid)

    def has_ended(self) -> bool:
        """One that could never be seen from here, as from another pid namespace, is taken to live."""
        try:
            return bool(self._process and (not self._process.is_running() or self._process.status() == "zombie"))
        except psutil.NoSuchProcess:
            return True


def _read_arguments(arguments: list[str]) -> tuple[AgentHost, float]:
    match [part for argument in arguments for part in argument.split("=", 1)]:
        case [name] if name in HOSTS:
            return HOSTS[name], HOSTS[name].default_timeout - MARGIN
        case [name, "--wait", seconds] if name in HOSTS and seconds.isdecimal() and len(seconds) < 8:
            return HOSTS[name], int(seconds)
    raise BadInput(f"its usage is `permission-system hook {'|'.join(HOSTS)} [--wait SECONDS]`")


def _host_process(pid: int) -> tuple[int, list[str]]:
    """The hook's parent, or that one's if it is the shell through which the host runs hooks."""
    process = processes.running(pid)
    if process and is_shell(process.argv):
        process = processes.running(process.parent) or process
    return (process.pid, process.argv) if process else (pid, [])
