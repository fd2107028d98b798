"""Which processes are agents: by their command lines, and by what they report through their hooks.

A report belongs to one process, by pid and start time, and is filed under its process group. A terminal sees it only
while that process runs in its foreground, so a reused pane id, tty or pid inherits nothing.
"""

import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from permission_forwarding.files import private_dir, write_atomically
from permission_system import config
from permission_system.terminals import processes

if TYPE_CHECKING:
    from permission_hookspecs.terminals import AgentState

# Not pi, which hides its arguments, so that only its hook can tell whether it takes messages.
AGENT_NAMES = ("claude", "codex", "codex-", "gemini", "opencode", "copilot")
SHELLS = frozenset(
    {"sh", "bash", "zsh", "fish", "nu", "cmd", "powershell", "pwsh"}
    | {"dash", "ash", "ksh", "mksh", "csh", "tcsh", "xonsh", "elvish", "busybox"}
)
# An agent runs these in its own process group, as for editing a long message. They then read the keys in its place.
_EDITORS = frozenset(
    {"vi", "vim", "nvim", "view", "ex", "ed", "nano", "pico", "emacs", "emacsclient", "hx", "helix", "kak", "micro"}
    | {"joe", "mg", "ne", "mcedit", "editor", "less", "more", "most", "pager"}
)

_EXTENSION = re.compile(r"\.(exe|cmd|bat|com|ps1)$")
_SCRIPT_EXTENSION = re.compile(r"\.([cm]?js|ts|py)$")
_PYTHON = re.compile(r"(python|pypy)[\d.]*[tw]?")
_NODE = frozenset({"node", "nodejs", "bun", "deno"})

# Packages whose entry script is not named after the agent.
_PACKAGE = re.compile(r"/@(?:anthropic-ai/(claude)-code/cli|google/(gemini)-cli/dist/index)\.js$")

# Interpreter options that run code given in the arguments, and those whose value is the next word.
_PYTHON_INLINE = re.compile(r"-[A-Za-bd-z]*c.*", re.S)
_PYTHON_VALUED = frozenset({"-W", "-X"})
_NODE_INLINE = re.compile(r"-[ep]+|--(eval|print)(=.*)?", re.S)
_NODE_VALUED = frozenset({"-r", "--require", "--import", "--loader", "-C", "--conditions", "--env-file", "--title"})

# Options and subcommands with which an agent takes no messages from its terminal.
_ONE_SHOT_ANYWHERE = frozenset({"--print", "--help", "-h", "--version"})
_ONE_SHOT = {
    "claude": re.compile(r"-[cd]*p[cd]*|mcp|agents|auth|plugins?|doctor|update|install|setup-token|remote-control"),
    "codex": re.compile(r"exec|e|review|apply|a|login|logout|cloud|sandbox|mcp|(mcp|app|exec)-server"),
    "gemini": re.compile(r"-[dsy]*p.*|--prompt|--(experimental-)?acp|mcp|extensions", re.S),
    "opencode": re.compile(
        r"run|serve|web|acp|mcp|debug|providers|auth|agent|upgrade|uninstall|models|stats|export|import|github"
        r"|session|plug(in)?|db|completion"
    ),
    "copilot": re.compile(
        r"-s?p.*|--prompt|--acp|--server|--headless|app|login|help|init|config|update|version|workflow|sessions"
        r"|memories|plugin|mcp|skill|instruction|lsp|sandbox|completion",
        re.S,
    ),
    "qwen": re.compile(r"-[dsy]*p.*|--prompt|--acp|serve|mcp|extensions", re.S),
}


class Agents:
    """The registry of agent names. A name that ends in a hyphen is a prefix."""

    def __init__(self, added: Iterable[str] = ()) -> None:
        names = {*AGENT_NAMES, *map(program_name, added)}
        self.names = frozenset(name.removesuffix("-") for name in names)
        self._whole = frozenset(name for name in names if not name.endswith("-"))
        self._prefixes = tuple(name for name in names if name.endswith("-"))

    def is_interactive(self, argv: Sequence[str]) -> bool:
        name, _ = _program(argv)
        return (name in self._whole or name.startswith(self._prefixes)) and not is_one_shot(argv)


def program_name(path: str) -> str:
    """Lowercased, without folders, a Windows extension or a login shell's leading hyphen."""
    return _EXTENSION.sub("", path.replace("\\", "/").rpartition("/")[2].lower()).removeprefix("-")


def is_shell(argv: Sequence[str]) -> bool:
    return bool(argv) and (program_name(argv[0]) in SHELLS or _program(argv)[0] in SHELLS)


def has_editor_open(group: int) -> bool:
    """Whether an editor or a pager, somewhere below the leader of this process group, reads its terminal."""
    pending = [group]
    while pending:
        for pid in processes.children(pending.pop()):
            if process := processes.in_group(pid, group):
                if re.split(r"[.-]", _program(process.argv)[0])[0] in _EDITORS:  # also `vim.basic` and `emacs-30`
                    return True
                pending.append(pid)
    return False


def is_one_shot(argv: Sequence[str]) -> bool:
    name, arguments = _program(argv)
    own = _ONE_SHOT.get(name.partition("-")[0])
    words = (argument.partition("=")[0] if argument.startswith("--") else argument for argument in arguments)
    return any(word in _ONE_SHOT_ANYWHERE or (own and own.fullmatch(word)) for word in words)


def _program(argv: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The name of what really runs, and its arguments. For an interpreter that is its script or module."""
    name = program_name(argv[0]) if argv else ""
    if _PYTHON.fullmatch(name):
        script = _find_script(argv, _PYTHON_INLINE, _PYTHON_VALUED)
    elif name in _NODE:
        script = _find_script(argv, _NODE_INLINE, _NODE_VALUED)
    elif name in SHELLS and len(argv) > 1 and not argv[1].startswith(("-", "+")):
        script = 1
    else:
        script = 0
    if not script:
        return name, argv[1:]
    if package := _PACKAGE.search(argv[script].replace("\\", "/")):
        return package[1] or package[2], argv[script + 1 :]
    return _SCRIPT_EXTENSION.sub("", program_name(argv[script])), argv[script + 1 :]


def _find_script(argv: Sequence[str], inline: re.Pattern[str], valued: frozenset[str]) -> int:
    """The script's index, or 0 if there is none."""
    index = 1
    while index < len(argv) and argv[index] != "-" and not inline.fullmatch(argv[index]):
        if not argv[index].startswith("-"):
            return index
        index += 2 if argv[index] in valued else 1
    return 0


def record_agent_state(state: "AgentState", pid: int) -> None:
    """Note the state of the agent `pid`. The shell through which it runs a hook may stand in for it.

    Headless runs leave no record. Raises OSError if the state folder cannot be written.
    """
    agent = processes.running(pid)
    if agent and is_shell(agent.argv):
        agent = processes.running(agent.parent)
    if not agent or is_shell(agent.argv) or is_one_shot(agent.argv) or not processes.in_group(agent.pid, agent.group):
        return
    path = state_folder() / str(agent.group)
    if not path.exists():
        _prune(private_dir(path.parent))
    write_atomically(path, f"{state} {time.time()} {agent.pid} {agent.started}".encode())


def recorded_state(folder: Path, group: int) -> "tuple[AgentState, float] | None":
    """The last state that an agent now running in this process group reported, and when."""
    with suppress(FileNotFoundError, ValueError):
        state, at, pid, started = (folder / str(group)).read_text().split()
        agent = processes.running(int(pid))
        if agent and (agent.group, agent.started) == (group, started):
            return cast("AgentState", state), float(at)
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
