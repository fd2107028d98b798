"""Breaks a call to any tool into accesses."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from permission_system.policy import hosts, paths
from permission_system.policy.accesses import CHANGE, EITHER, NAMED, READ, SHOW, Access, File, Name
from permission_system.policy.layers import Settings
from permission_system.policy.patches import patched_files
from permission_system.policy.searches import searched_files
from permission_system.policy.shell.state import Surroundings
from permission_system.policy.shell.walk import accesses_of
from permission_system.policy.verdict import Unreadable

_URL_HOST = re.compile(r"(?:[a-z][\w+.-]*:)?[/\\]*(?:[^/\\?#]*@)?(\[[^]]*]|[^/\\?#:]*)")


class Call(NamedTuple):
    surface: str
    value: str
    accesses: list[Access]


def surface_of(name: str, settings: Settings) -> str:
    """The surface that a tool's name, in lower case, maps onto."""
    if name in settings.shell_tools:
        return "bash"
    return "mcp" if name.startswith("mcp_") else hosts.SURFACES.get(name, name)


def break_down(tool: str, input: Mapping[str, Any], settings: Settings, where: Surroundings) -> Call:
    name = tool.lower()
    surface = surface_of(name, settings)
    if surface == "bash":
        return _shell_call(input, settings.shell_tools.get(name), where)
    if name in hosts.PATCH_TOOLS or (name == "patch" and hosts.PATCH_KEY in input):
        return _patch_call(input, where)
    if surface in hosts.FILE_TOOLS:
        return _file_call(surface, input, where)
    named = list(_files(input, READ if name in hosts.IMAGE_READERS else EITHER, None, where))
    accesses: list[Access] = [*named]
    if surface == "mcp":
        target = _mcp_target(input) if name == "mcp" else hosted_mcp_target(tool)
        accesses += _files(_mcp_arguments(input), EITHER, None, where)
        return Call(surface, target.value, [target, *accesses])
    if surface == "skill":
        skill = _first_text(input, hosts.SKILL_KEYS) or ""
        return Call(surface, skill or surface, [Name(surface, skill), *accesses])
    if name in hosts.COMMAND_CARRIERS and (command := _first_text(input, [hosts.COMMAND_CARRIERS[name]])):
        accesses += accesses_of(command, where)
    argument = _first_text(input, [hosts.VALUE_KEYS[name]]) if name in hosts.VALUE_KEYS else None
    own = _web_target(input) if surface == "web_fetch" else Name(surface, argument or surface)
    own = own._replace(
        effect="read" if name in hosts.BOOKKEEPING else "query" if surface == "web_search" else "unknown"
    )
    return Call(surface, named[0].path if named else surface, [own, *accesses])


def hosted_mcp_target(tool: str) -> Name:
    """`mcp__server__tool`, or Gemini's `mcp_server_tool`, in which the end of the server's name is anyone's guess."""
    if tool[3:5] == "__":
        server, _, name = tool[5:].partition("__")
        return _mcp_tool(server, name)
    name = tool[4:]
    cuts = [found.start() for found in re.finditer("_", name[:200])]
    return Name("mcp", name, (), tuple(form for at in cuts for form in (name[:at], f"{name[:at]}:{name[at + 1 :]}")))


def _shell_call(input: Mapping[str, Any], declared: Mapping[str, str] | None, where: Surroundings) -> Call:
    keys = (declared["commandArgument"],) if declared else hosts.COMMAND_KEYS
    commands = [_command_text(key, input[key]) for key in keys if input.get(key) is not None]
    if not commands:
        raise Unreadable(f"The call has no '{keys[0]}' argument")
    if len(input) == 1:
        return Call("bash", commands[0], accesses_of(commands[0], where))
    own_key = declared and declared.get("workdirArgument")
    workdir = _first_text(input, (own_key,) if own_key else hosts.WORKDIR_KEYS)
    accesses = [access for command in commands for access in accesses_of(command, where, workdir)]
    others = {key: value for key, value in input.items() if key not in hosts.WORKDIR_KEYS and key != own_key}
    return Call("bash", commands[0], [*accesses, *_files(others, EITHER, None, where)])


def _command_text(key: str, command: Any) -> str:
    if isinstance(command, str):
        return command
    if isinstance(command, list | tuple) and all(isinstance(word, str) for word in command):
        return "\n".join(command) if key == "commands" else shlex.join(command)
    raise Unreadable(f"The '{key}' argument must be text or a list of words")


def _file_call(surface: str, input: Mapping[str, Any], where: Surroundings) -> Call:
    reads = surface in hosts.READING_TOOLS
    use = CHANGE if not reads else READ | NAMED if surface in ("find", "ls") else SHOW
    named = list(_files(input, use, surface, where))
    if not named and surface in ("read", "write", "edit"):
        accesses: list[Access] = [Name(surface, surface, effect="read" if reads else "unknown")]
    else:
        accesses = [*named] or [File(".", where.cwd, use, surface)]
    for key in hosts.GLOB_KEYS.get(surface, ()):
        for glob in _texts(input, key):
            root = paths.resolve(named[0].path, where.cwd) if named else where.cwd
            accesses += searched_files(paths.expand_home(glob, where.home), root, tool=surface)
    return Call(surface, named[0].path if named else surface, accesses)


def _patch_call(input: Mapping[str, Any], where: Surroundings) -> Call:
    workdir = _first_text(input, hosts.WORKDIR_KEYS)
    base = paths.resolve(paths.expand_home(workdir, where.home), where.cwd) if workdir else where.cwd
    files = [file for text in _all_text(input) for file in patched_files(text, base, where.home)]
    operation = input.get("operation")
    for arguments in (input, operation) if isinstance(operation, Mapping) else (input,):
        files += _files(arguments, CHANGE, "edit", where)
    if not files:
        raise Unreadable("The patch names no file")
    return Call("edit", files[0].path, [*files])


def _files(input: Mapping[str, Any], use: int, surface: str | None, where: Surroundings) -> Iterator[File]:
    for key, value in input.items():
        # What another tool calls a path may be anything, such as a list of points.
        if key in hosts.PATH_KEYS and (surface or _is_text(value)):
            for path in _texts(input, key):
                if "\0" in path:
                    raise Unreadable(f"The '{key}' argument holds a NUL character")
                yield File(paths.expand_home(path, where.home), where.cwd, use, surface)
                # Some hosts tidy a path before they open it.
                if (tidy := path.strip().strip("'\"").removeprefix("@").removeprefix("file://")) != path:
                    yield File(paths.expand_home(tidy, where.home), where.cwd, use, surface)


def _mcp_target(input: Mapping[str, Any]) -> Name:
    server = _first_text(input, ["server"])
    if tool := _first_text(input, ["tool"]):
        prefix, colon, name = tool.partition(":")
        # Beside another server's name, the colon may be part of the tool's own, so the split is only another reading.
        target = _mcp_tool(prefix, name) if colon and server in (None, prefix) else _mcp_tool(server, tool)
        split = (f"{server}:{name}", f"{server}_{name}", name) if server and colon else ()
        return target._replace(others=(*target.others, tool, prefix, *split))
    verb = next((key for key in ("connect", "describe", "search") if input.get(key)), "list" if server else "status")
    about = _first_text(input, ["connect", "server"]) or (_first_text(input, ["describe"]) or "").partition(":")[0]
    aliases = (about, f"mcp_server_{about}", f"mcp_{verb}_{about}") if about else ()
    return Name("mcp", f"mcp_{verb}", aliases)


def _mcp_tool(server: str | None, tool: str) -> Name:
    if not server:
        return Name("mcp", tool, (), ("mcp_call",))
    return Name("mcp", f"{server}:{tool}", (f"{server}_{tool}", server), (tool, "mcp_call"))


def _mcp_arguments(input: Mapping[str, Any]) -> Mapping[str, Any]:
    arguments = input.get("arguments", input.get("args"))
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except ValueError as error:
            raise Unreadable("The 'arguments' are text that is not JSON") from error
    return arguments if isinstance(arguments, Mapping) else {}


def _web_target(input: Mapping[str, Any]) -> Name:
    """A fetch is matched by its address, and by `domain:HOST`."""
    url = _first_text(input, [hosts.URL_KEY])
    host = url and _URL_HOST.match(url.strip().lower())
    return (
        Name("web_fetch", f"domain:{host[1].rstrip('.')}", (url,)) if url and host else Name("web_fetch", "web_fetch")
    )


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, list | tuple) and all(isinstance(each, str) for each in value))


def _texts(input: Mapping[str, Any], key: str) -> list[str]:
    value = input.get(key)
    if value is None:
        return []
    if not _is_text(value):
        raise Unreadable(f"The '{key}' argument must be text")
    return [text for text in ([value] if isinstance(value, str) else value) if text]


def _first_text(input: Mapping[str, Any], keys: Sequence[str]) -> str | None:
    return next((text for key in keys for text in _texts(input, key)), None)


def _all_text(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _all_text(each)
