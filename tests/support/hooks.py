"""Runs the real hook command with the events that a host would send, and ends the resident processes it starts."""

import fcntl
import json
import marshal
import os
import signal
import socket
import subprocess
import sys
from contextlib import chdir, suppress
from pathlib import Path

import psutil

from permission_system.hook import client
from support import eventually

HOOK = [sys.executable, "-I", "-m", "permission_system", "hook"]

_SHELL_CALLS = {
    "claude-code": ("PreToolUse", "Bash"),
    "codex": ("PreToolUse", "Bash"),
    "gemini": ("BeforeTool", "run_shell_command"),
}


class Running:
    def __init__(self, command, data, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(command, **pipes | options)
        with suppress(BrokenPipeError), self.process.stdin:
            self.process.stdin.write(data)
        self.process.stdin = None

    def finish(self):
        """The exit status, output and error text."""
        output, errors = self.process.communicate(timeout=60)
        return self.process.returncode, (output or b"").decode(), errors.decode()

    def output(self):
        status, output, errors = self.finish()
        assert (status, errors) == (0, "")
        return json.loads(output)


class ScriptedHost:
    def __init__(self, name, folder, session="session-1", arguments=(), **variables):
        self.name, self.folder, self.session = name, Path(folder), session
        self.command = [*HOOK, name, *arguments]
        self.variables = {name: str(value) for name, value in variables.items()}

    def event(self, name, **fields):
        return {"hook_event_name": name, "session_id": self.session, "cwd": str(self.folder), **fields}

    def shell_call(self, command, **fields):
        event, tool = _SHELL_CALLS[self.name]
        return self.event(event, tool_name=tool, tool_input={"command": command}) | fields

    def start(self, event, **options):
        data = event if isinstance(event, bytes) else json.dumps(event).encode()
        return Running(self.command, data, cwd=self.folder, env=os.environ | self.variables, **options)

    def send(self, name, **fields):
        return self.start(self.event(name, **fields)).output()

    def shell(self, command, **fields):
        return self.start(self.shell_call(command, **fields))


def denial(output):
    """The reason, if the output refuses a call in any host's way."""
    specific = output.get("hookSpecificOutput", {})
    if specific.get("permissionDecision") == "deny":
        return specific["permissionDecisionReason"]
    return output["reason"] if output.get("decision") == "deny" else None


def residents(home):
    """The pids of those that run below a folder."""
    pids = []
    for path in Path(home).glob("**/state/hook/*.lock"):
        with open(path) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                pids.append(int(eventually(path.read_text)))
    return pids


def end_residents(home):
    for pid in residents(home):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        eventually(lambda pid=pid: pid not in residents(home))


def kill_with_its_hooks(host):
    """A last hook would start a resident process after the test."""
    with suppress(psutil.NoSuchProcess):
        for process in [host, *host.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def relay(host, event):
    """What a hook does once the resident process runs, without the cost of starting Python."""
    folder, stem = client.locate()
    with socket.socket(socket.AF_UNIX) as resident, resident.makefile("rb") as replies:
        with chdir(folder):
            resident.connect(f"{stem}.sock")
        resident.sendall(marshal.dumps(([host], os.getpid(), event["cwd"], {}, json.dumps(event).encode())))
        output = replies.readline().lstrip(client.GREETING + client.HEARTBEAT)
        resident.sendall(client.WRITTEN)
        replies.read()
    return json.loads(output.removeprefix(client.OUTPUT))
