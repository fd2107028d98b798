"""The kinds of tool, and how a call of each is broken into accesses. A host adds its own quirks in a subclass."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from permission_system.policy import arguments, hosts, paths
from permission_system.policy.accesses import CHANGE, EITHER, NAMED, READ, SHOW, Access, File, Name, Search
from permission_system.policy.arguments import fetches, first_text, named_files, possible_files, resource_files, texts
from permission_system.policy.effects import Effect
from permission_system.policy.files import PolicySettings
from permission_system.policy.hosts import BrokenDownCall, Tool, ToolUse
from permission_system.policy.searches import ripgrep_search, searched_files
from permission_system.policy.shell.expansion import expand_braces
from permission_system.policy.shell.lines import accesses_of
from permission_system.policy.shell.state import CallSite
from permission_system.policy.verdict import UNKNOWN_CODE, Finding, Unreadable
from permission_system.text import lazy_pattern

INTERRUPTS = "\x03\x04"  # Ctrl-C and Ctrl-D
VERSION_CONTROL = frozenset({".git", ".hg", ".svn"})

_WORKDIR_KEYS = ("workdir", "cwd", "dir_path", "directory", "working_directory")
_GLOB_KEYS = {"grep": ("glob", "include", "include_pattern"), "find": ("pattern", "glob"), "read": ("include",)}
_KNOWN_SHELL = lazy_pattern(r"(?:(?:/usr|/usr/local|/opt/homebrew)?/bin/)?(?:ba|da|z)?sh")
_BEYOND_FNMATCH = lazy_pattern(r"^:|[(\\]|\[[\^\[]")  # git's pathspec magic, extended globs, escapes and classes


def surface_of(name: str, settings: PolicySettings) -> str:
    """The surface that a tool's name, in lower case, maps onto."""
    if name == "bash" or name in settings.shell_tools:
        return "bash"
    if name.startswith("mcp_"):
        return "mcp"
    with suppress(KeyError, Unreadable):
        return hosts.tools()[name].surface or name
    return name


def break_down(
    tool: str, input: Mapping[str, Any], settings: PolicySettings, where: CallSite, own_tool: bool = False
) -> BrokenDownCall:
    name = tool.lower()
    if declared := settings.shell_tools.get(name):
        return _shell_call(input, where, [declared["commandArgument"]], declared.get("workdirArgument"))
    if name == "bash" and len(input) == 1 and "command" in input:  # no host reads it otherwise, so none is loaded
        return _shell_call(input, where, ["command"])
    if name.startswith("mcp_"):
        target = hosted_mcp_target(tool)
        return BrokenDownCall("mcp", target.value, [target, *possible_files(input, where)])
    kind = hosts.tools().get(name)
    if kind is None or (own_tool and isinstance(kind, BookkeepingTool)):
        kind = _UNKNOWN_TOOL
    return kind.break_down(ToolUse(tool, input, where))


class OtherTool(Tool):
    """A tool that is judged by its name and `effect`. If that is unknown, any argument may be a file that it uses."""

    use = EITHER  # of the files that it names

    def break_down(self, call: ToolUse) -> BrokenDownCall:
        surface = self.surface or call.name.lower()
        named = list(named_files(call.input, self.use, None, call.where))
        return BrokenDownCall(surface, named[0].path if named else surface, self.accesses(call, surface, named))

    def accesses(self, call: ToolUse, surface: str, named: list[File]) -> list[Access]:
        """The parts to judge: the tool by its name, and its files. `named` are those under the usual keys for paths."""
        files = possible_files(call.input, call.where) if self.effect == "unknown" else named
        return [Name(surface, surface, effect=self.effect_of(call)), *files]

    def effect_of(self, call: ToolUse) -> Effect:
        """What this call does, such as `read` or `publish`."""
        return self.effect(call.input) if callable(self.effect) else self.effect


_UNKNOWN_TOOL = OtherTool()


class BookkeepingTool(OtherTool):
    """Keeps a host's own plans, tasks or subagents. A program's own tool of the same name may do anything."""

    def __init__(self) -> None:
        super().__init__(effect="read")


class ViewerTool(OtherTool):
    """Shows a file, but has rules under its own name only."""

    use = SHOW


class FetchTool(OtherTool):
    """A tool that fetches web addresses. The `web_fetch` rules judge each."""

    surface = "web_fetch"

    def accesses(self, call: ToolUse, surface: str, named: list[File]) -> list[Access]:
        """The parts to judge: each address, and the files that the call names."""
        fetched = [access for address in dict.fromkeys(self.addresses(call)) for access in fetches(address, call.where)]
        return [*(fetched or [Name(surface, surface)]), *named]

    def addresses(self, call: ToolUse) -> list[str]:
        """The web addresses that the call would fetch."""
        return [address for key in (hosts.URL_KEY, "urls", *self.keys) for address in texts(call.input, key)]


class AgentTool(OtherTool):
    """Starts a subagent, whose own calls are judged one by one."""

    surface = "agent"
    default_type = "default"

    def accesses(self, call: ToolUse, surface: str, named: list[File]) -> list[Access]:
        type = first_text(call.input, ("subagent_type", "agent_name", "agent_type")) or self.default_type
        is_remote = call.input.get("isolation") == "remote"  # its calls pass no hook of ours
        skips_prompts = call.input.get("mode") in ("acceptEdits", "auto", "bypassPermissions")
        return [Name(surface, type, effect="unknown" if is_remote or skips_prompts else "read"), *named]


class SkillTool(Tool):
    surface = "skill"

    def break_down(self, call: ToolUse) -> BrokenDownCall:
        skill = first_text(call.input, (*self.keys, "name", "skill", "skill_name", "command")) or ""
        tidy = skill.strip().removeprefix("/")
        own = Name("skill", skill, (), (tidy, tidy.rpartition(":")[2]))
        return BrokenDownCall("skill", skill or "skill", [own, *named_files(call.input, EITHER, None, call.where)])


# Commands


class ShellTool(Tool):
    """A tool that runs a shell command. The `bash` rules judge it."""

    surface = "bash"

    def break_down(self, call: ToolUse) -> BrokenDownCall:
        return _shell_call(call.input, call.where, (*self.keys, *hosts.COMMAND_KEYS))


class CommandCarrier(OtherTool):
    """Has rules of its own, and may also run a command, type one into a running shell, or open a WebSocket."""

    def accesses(self, call: ToolUse, surface: str, named: list[File]) -> list[Access]:
        return [Name(surface, surface, effect=self.effect_of(call)), *self.carried(call), *named]

    def carried(self, call: ToolUse) -> list[Access]:
        command = first_text(call.input, self.keys or ["command"]) or ""
        accesses = accesses_of(command, call.where) if command.strip(INTERRUPTS) else []
        if socket := call.input.get("ws"):
            address = first_text(socket, [hosts.URL_KEY]) if isinstance(socket, Mapping) else None
            accesses += fetches(address, call.where) if address else [Name("web_fetch", "web_fetch")]
        return accesses


def unknown_code(command: str, reason: str) -> Finding:
    return Finding("bash", command, "ask", UNKNOWN_CODE, "builtin", None, reason, (0, len(command)), effect="unknown")


def _shell_call(
    input: Mapping[str, Any], where: CallSite, keys: Sequence[str], workdir_key: str | None = None
) -> BrokenDownCall:
    commands = []
    for key in keys:
        if (command := input.get(key)) is not None:
            commands.append(_command_text(key, command))
    if not commands and input.get("restart") is True:
        commands = [": restart"]  # a line that does nothing
    if not commands:
        raise Unreadable(f"The call has no '{keys[0]}' argument")
    if len(input) == 1:
        return BrokenDownCall("bash", commands[0], accesses_of(commands[0], where))
    workdir = first_text(input, (workdir_key,) if workdir_key else _WORKDIR_KEYS)
    workdirs = arguments.decodings(workdir) if workdir and "dir_path" in input else [workdir]
    lines = commands
    if (variables := input.get("env")) and isinstance(variables, Mapping):
        settings = shlex.join(f"{name}={value}" for name, value in variables.items())
        lines = [*commands, *(f"export {settings}\n{command}" for command in commands)]
    accesses = [access for line in lines for folder in workdirs for access in accesses_of(line, where, folder)]
    if isinstance(shell := input.get("shell"), str) and shell and not _KNOWN_SHELL.fullmatch(shell):
        accesses.append(unknown_code(commands[0], f"It is run by '{shell[:80]}', which may not read it as bash does"))
    if input.get("user"):
        accesses.append(unknown_code(commands[0], "It is run as another user"))
    others = {key: value for key, value in input.items() if key not in _WORKDIR_KEYS and key != workdir_key}
    return BrokenDownCall("bash", commands[0], [*accesses, *named_files(others, EITHER, None, where)])


def _command_text(key: str, command: Any) -> str:
    if isinstance(command, str):
        return command
    if isinstance(command, list | tuple) and all(isinstance(word, str) for word in command):
        return "\n".join(command) if key == "commands" else shlex.join(command)
    raise Unreadable(f"The '{key}' argument must be text or a list of words")


# Files


class FileTool(Tool):
    """A tool that works on files. Its surface is `read`, `write`, `edit`, `grep`, `find` or `ls`."""

    def break_down(self, call: ToolUse) -> BrokenDownCall:
        surface, reads = self.surface, self.surface in hosts.READING_TOOLS
        use = CHANGE if not reads else READ | NAMED if surface in ("find", "ls") else SHOW
        named = list(named_files(call.input, use, surface, call.where, keys=self.keys, decodes=self.decodes))
        if not named and surface in ("read", "write", "edit"):
            accesses: list[Access] = [Name(surface, surface, effect="read" if reads else "unknown")]
        else:
            accesses = [*named] or [File(".", call.where.cwd, use, surface)]
        return BrokenDownCall(surface, named[0].path if named else surface, [*accesses, *self.reached(call, named)])

    def reached(self, call: ToolUse, named: list[File]) -> Iterator[Access]:
        """What it reaches besides the paths that it names: its globs as names of files, and the folders it searches."""
        globs, cwd = self.globs(call), call.where.cwd
        if not (globs or self.surface == "grep"):
            return
        for root in dict.fromkeys(paths.resolve(file.path, cwd, call.where.seen) for file in named) or [cwd]:
            for glob in globs:
                yield from searched_files(glob, root, tool=self.surface)
            if self.surface == "grep" and os.path.isdir(root) and self.shows_lines(call):
                yield from self.searches(call, globs, root)

    def globs(self, call: ToolUse) -> list[str]:
        """The patterns by which the call chooses files."""
        globs = []
        for key in _GLOB_KEYS.get(self.surface, ()):
            for glob in texts(call.input, key):
                if "\0" in glob:
                    raise Unreadable("A glob holds a NUL character")
                globs.append(paths.expand_home(glob, call.where.home))
        return globs

    def shows_lines(self, call: ToolUse) -> bool:
        """Whether a `grep` tool shows what is in the files, and not only their names or counts."""
        return call.input.get("output_mode") not in ("files_with_matches", "count")

    def searches(self, call: ToolUse, globs: list[str], root: str) -> Iterator[Search]:
        """The files that a `grep` tool opens. Unless its host knows better, that is all of them."""
        yield any_search(globs, root, call.where)._replace(links="files")


class PatchTool(Tool):
    """Applies a patch in the `apply_patch` format."""

    surface = "edit"

    def break_down(self, call: ToolUse) -> BrokenDownCall:
        _, input, where = call
        workdir = first_text(input, _WORKDIR_KEYS)
        base = paths.resolve(paths.expand_home(workdir, where.home), where.cwd) if workdir else where.cwd
        files = [
            file for _, text in arguments.all_texts(input) for file in arguments.patched_files(text, base, where.home)
        ]
        operation = input.get("operation")
        for each in (input, operation) if isinstance(operation, Mapping) else (input,):
            files += named_files(each, CHANGE, "edit", where)
        if not files:
            raise Unreadable("The patch names no file")
        return BrokenDownCall("edit", files[0].path, [*files])


def any_search(globs: list[str], root: str, where: CallSite) -> Search:
    """Every file that the globs take, be they read by ripgrep, by git, or against the name alone."""
    ripgrep = ripgrep_search(root, where.cwd, globs)
    patterns = [each for glob in globs for each in expand_braces(glob)]

    def keeps(below: str, is_folder: bool) -> bool | None:
        if is_folder or ripgrep.keeps(below, False) is not False:
            return None
        name, folders = os.path.basename(below), (each.removeprefix("./").rstrip("/") for each in patterns)
        taken = any(may_match(below, each) or may_match(name, each) for each in patterns)
        return None if taken or any(each in ("", ".") or paths.is_within(below, each) for each in folders) else False

    return Search(root, keeps, advice="an include pattern that skips '{}'")


def may_match(path: str, pattern: str) -> bool:
    return _BEYOND_FNMATCH.search(pattern) is not None or fnmatchcase(path, pattern.removeprefix("./"))


def without_folders(folders: frozenset[str], search: Search) -> Search:
    def keeps(below: str, is_folder: bool) -> bool | None:
        return False if is_folder and os.path.basename(below) in folders else search.keeps(below, is_folder)

    return search._replace(keeps=keeps)


# MCP servers


class McpTool(Tool):
    """One tool through which every MCP server is reached. Its arguments name the server and the tool there."""

    def break_down(self, call: ToolUse) -> BrokenDownCall:
        _, input, where = call
        target, given = _mcp_target(input), _mcp_arguments(input)
        files = list(named_files(input, EITHER, None, where))
        if input.get("tool") == hosts.READ_RESOURCE and isinstance(uri := given.get("uri"), str):
            files += resource_files(uri, where)
            given = {key: value for key, value in given.items() if key != "uri"}
        files += possible_files(given, where)
        return BrokenDownCall("mcp", target.value, [target, *files])


class ResourceTool(OtherTool):
    """Lists or reads a server's resources, which counts as a tool of that server."""

    def break_down(self, call: ToolUse) -> BrokenDownCall:
        uri, server = first_text(call.input, ["uri"]) or "", first_text(call.input, ("server", "serverName"))
        if not (server or uri):
            return super().break_down(call)
        action = "list_resources" if call.name.lower().startswith("list") else hosts.READ_RESOURCE
        target = _mcp_tool(server, action)._replace(effect=self.effect_of(call))
        if not server:  # it may be given as `server:uri`
            prefix, _, rest = uri.partition(":")
            target = target._replace(others=(*target.others, prefix, f"{prefix}:{target.value}"))
            uri = rest if rest.startswith("file:") else uri
        return BrokenDownCall("mcp", target.value, [target, *resource_files(uri, call.where)])


def hosted_mcp_target(tool: str) -> Name:
    """`mcp__server__tool`, or `mcp_server_tool`, in which the server's name may end at any `_` or `-`."""
    if tool[3:5] == "__":
        server, _, name = tool[5:].partition("__")
        return _mcp_tool(server, name)
    name = tool[4:]
    cuts = [found.start() for found in re.finditer("[_-]", name[:200])]
    return Name("mcp", name, (), tuple(form for at in cuts for form in (name[:at], f"{name[:at]}:{name[at + 1 :]}")))


def _mcp_target(input: Mapping[str, Any]) -> Name:
    server = first_text(input, ["server"])
    if tool := first_text(input, ["tool"]):
        prefix, colon, name = tool.partition(":")
        # Beside another server's name, the colon may be part of the tool's own, so the split is only another reading.
        target = _mcp_tool(prefix, name) if colon and server in (None, prefix) else _mcp_tool(server, tool)
        split = (f"{server}:{name}", f"{server}_{name}", name) if server and colon else ()
        return target._replace(others=(*target.others, tool, prefix, *split))
    verb = next((key for key in ("connect", "describe", "search") if input.get(key)), "list" if server else "status")
    about = first_text(input, ["connect", "server"]) or (first_text(input, ["describe"]) or "").partition(":")[0]
    aliases = (about, f"mcp_server_{about}", f"mcp_{verb}_{about}") if about else ()
    return Name("mcp", f"mcp_{verb}", aliases)


def _mcp_tool(server: str | None, tool: str) -> Name:
    if not server:
        return Name("mcp", tool, (), ("mcp_call",))
    return Name("mcp", f"{server}:{tool}", (f"{server}_{tool}", server), (tool, "mcp_call"))


def _mcp_arguments(input: Mapping[str, Any]) -> Mapping[str, Any]:
    given = input.get("arguments", input.get("args"))
    if isinstance(given, str):
        try:
            given = json.loads(given or "{}")
        except ValueError as error:
            raise Unreadable("The 'arguments' are text that is not JSON") from error
    return given if isinstance(given, Mapping) else {}
