"""What the policy must know of each agent program: its tools, and the files that could switch the gate off.

A call does not say which host made it, so the tools and files of all hosts count at once.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from permission_system.plugin_manager import PluginError
from permission_system.plugin_manager.extensions import ExtensionPoint
from permission_system.policy.accesses import Access
from permission_system.policy.effects import Effect
from permission_system.policy.rules import FILE_TOOLS as FILE_TOOLS
from permission_system.policy.rules import READING_TOOLS as READING_TOOLS
from permission_system.policy.verdict import Unreadable

if TYPE_CHECKING:
    from permission_system.policy.shell.state import CallSite

SPELLINGS = {"webfetch": "web_fetch", "websearch": "web_search"}  # policy keys that mean a surface itself
CASED_SURFACES = frozenset({"skill", "agent"})  # on these, names that differ in letter case may be two things

# The usual names of arguments, which count for any host's tool.
COMMAND_KEYS = ("command", "cmd", "commands")
PATH_KEYS = frozenset({"path", "file_path", "notebook_path", "filePath", "absolute_path", "dir_path", "paths"})
READ_RESOURCE = "read_resource"  # the tool of an MCP server that reading one of its resources counts as
URL_KEY = "url"
VALUE_KEYS = {"task": "subagent_type", "agent": "subagent_type"}  # other tools whose patterns match one argument


class ToolUse(NamedTuple):
    """One call of a tool: its name as the agent wrote it, its arguments, and the folder and project that it runs in."""

    name: str
    input: Mapping[str, Any]
    where: "CallSite"


class BrokenDownCall(NamedTuple):
    """A call as the rules see it: its surface, the value that a prompt shows, and the parts to judge one by one."""

    surface: str
    value: str
    accesses: list[Access]


class Tool(ABC):
    """How the calls of a host's tool are read. `ShellTool`, `FileTool`, `FetchTool` and `OtherTool` are its kinds.

    `surface` is the policy key whose rules apply, if that is not the tool's own name. `keys` are arguments that hold
    its command, path or address under an unusual name. `effect` is for an `OtherTool`, and may depend on the input.
    """

    surface = ""

    def __init__(
        self,
        surface: str = "",
        *,
        keys: Sequence[str] = (),
        effect: Effect | Callable[[Mapping[str, Any]], Effect] = "unknown",
        decodes: bool = False,
    ) -> None:
        self.surface = surface or self.surface
        self.keys = (keys,) if isinstance(keys, str) else tuple(keys)
        self.effect = effect
        self.decodes = decodes  # whether a `FileTool` percent-decodes its paths

    @abstractmethod
    def break_down(self, call: ToolUse) -> BrokenDownCall:
        """Raises `Unreadable` if the call is malformed."""


class HostProfile:
    """An agent program's tools and protected files. One that is gated through a command hook is an `AgentHost`."""

    name: str
    tools: Mapping[str, Tool] = {}
    """By name, in any letter case. A key may hold several names, parted by spaces."""
    protected_files: Mapping[str, Sequence[str]] = {}
    """For each of its folders, wherever that is, the files in it that set hooks or permissions. "" is any folder."""
    folder_variable: str | None = None
    """The environment variable that moves its folder."""


class HostsUnknown(PluginError, Unreadable):
    """A plugin that adds a host is broken, so a call that might use that host's tools or files cannot be judged."""


def _accept(host: object) -> dict[str, HostProfile]:
    if not isinstance(host, HostProfile):
        raise TypeError(f"register() takes an instance of AgentHost, not {host!r}")
    if wrong := [name for name, tool in host.tools.items() if not isinstance(tool, Tool)]:
        raise TypeError(f"The tool {wrong[0]!r} must be a ShellTool, FileTool, FetchTool or OtherTool")
    return {host.name: host}


HOSTS = ExtensionPoint("register_hosts", _accept, "permission_system.plugins.hosts")


@cache
def profiles() -> list[HostProfile]:
    """The built-in hosts, then the installed ones. The first call looks for plugins, so ask only when it matters."""
    try:
        return list(HOSTS.all().values())
    except PluginError as error:
        raise HostsUnknown(str(error)) from error


@cache
def tools() -> dict[str, Tool]:
    """By name in lower case. Hosts may share a name if they mean the same by it, and then the `keys` of both count."""
    known: dict[str, Tool] = {}
    for host in profiles():
        for name, tool in ((name, tool) for names, tool in host.tools.items() for name in names.split()):
            first = known.setdefault(name.lower(), tool)
            if (first.surface, first.effect) != (tool.surface, tool.effect):
                raise HostsUnknown(f"The host {host.name} and another mean different things by the tool {name!r}")
            if first is not tool:
                known[name.lower()] = shared = copy(first)
                shared.keys += tool.keys
    return known


def surfaces() -> dict[str, str]:
    """For each tool that is judged under another name than its own, that name."""
    return {name: tool.surface for name, tool in tools().items() if tool.surface not in ("", name)}


def is_patch(name: str) -> bool:
    return name.lower() in ("apply_patch", "applypatch")


class MovedFolders:
    """The hosts' folders that environment variables name. The hosts are looked for only when it is iterated."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = dict(variables)

    def __iter__(self) -> Iterator[str]:
        folders = (self._variables.get(host.folder_variable or "") for host in profiles())
        return (os.path.abspath(folder) for folder in folders if folder)
