"""The installed hook command from start to answer, and the resident process's memory."""

import json
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import psutil

from benchmarks.figures import Figure, beside_bare_python
from support import cli
from support.hooks import ScriptedHost, denial, end_residents, relay, residents

CALLS_PER_TURN, TURNS_PER_SESSION = 10, 10


def measure(scale):
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, HOME=folder, PERMISSION_SYSTEM_HOME=f"{folder}/h"),
    ):
        os.environ.pop("CLAUDE_CONFIG_DIR", None)
        (project := Path(folder, "project")).mkdir()
        cli("init", check=True)
        cli("install", "claude-code", check=True)
        host = ScriptedHost("claude-code", project)
        try:
            yield _start_to_answer(host, json.loads(Path(folder, ".claude/settings.json").read_text()))
            yield _memory_after(host, 10_000 * scale, folder)
        finally:
            end_residents(folder)


def _start_to_answer(host, settings):
    command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    assert host.shell("git status").output()["hookSpecificOutput"]["permissionDecision"] == "allow"
    call = json.dumps(host.shell_call("git status && ls src")).encode()
    ours, bare = beside_bare_python(["/bin/sh", "-c", command], runs=60, input=call, check=True)
    return Figure("installed hook, start to answer", "hook", ours, "ms", bare, "python -c pass", at_most=2.5)


def _memory_after(host, calls, folder):
    """No session ever ends, so the bound on their number is what holds the memory down."""
    for number in range(calls):
        turn = number // CALLS_PER_TURN
        ids = {"session_id": f"s{turn // TURNS_PER_SESSION}", "prompt_id": f"t{turn}", "tool_use_id": f"c{number}"}
        secret = number % 7 == 0
        output = relay(host.name, host.shell_call(f"cat {number}.{'env' if secret else 'py'} | grep x{number}", **ids))
        assert bool(denial(output)) == secret
    (resident,) = residents(folder)
    megabytes = psutil.Process(resident).memory_info().rss / 1e6
    return Figure(f"resident process after {calls:,} calls", "hook", megabytes, "MB", at_most=120)
