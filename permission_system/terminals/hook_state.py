"""What agents say about themselves through their hooks.

A record belongs to one process, by pid and start time, and is filed under its process group. A terminal sees it only
while that process runs in its foreground, so a reused pane id, tty or pid inherits nothing.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from permission_forwarding.files import private_dir, write_atomically
from permission_system import config
from permission_system.terminals import processes
from permission_system.terminals.agents import is_one_shot, is_shell

if TYPE_CHECKING:
    from permission_hookspecs.terminals import AgentState


def record_agent_state(state: "AgentState", pid: int) -> None:
    """Note the state of the agent `pid`. The shell through which it runs a hook may stand in for it.

    Headless runs leave no record. Raises OSError if the state folder cannot be written.
    """
    agent = processes.running(pid)
    if agent and is_shell(agent.argv):
        agent = processes.running(agent.parent)
    if agent is None or is_shell(agent.argv) or is_one_shot(agent.argv):
        return
    if not processes.in_group(agent.pid, agent.group):
        return
    path = state_folder() / str(agent.group)
    if not path.exists():
        _prune(private_dir(path.parent))
    write_atomically(path, f"{state} {time.time()} {agent.pid} {agent.started}".encode())


def recorded_state(folder: Path, group: int) -> "tuple[AgentState, float] | None":
    """The last state that an agent now running in this process group reported, and when."""
    try:
        with open(f"{folder}/{group}", "rb", buffering=0) as file:
            state, at, pid, started = file.read().decode().split()
        agent = processes.running(int(pid))
        if agent and (agent.group, agent.started) == (group, started):
            return cast("AgentState", state), float(at)
    except (FileNotFoundError, ValueError):
        pass
    return None


def state_folder() -> Path:
    return config.state_dir() / "terminals/agents"


def _prune(folder: Path) -> None:
    """Drop the records, and any half-written drafts, of process groups that have ended."""
    for path in folder.iterdir():
        with suppress(ValueError):
            try:
                os.killpg(int(path.name.partition(".")[0]), 0)
            except OSError:
                path.unlink(missing_ok=True)
