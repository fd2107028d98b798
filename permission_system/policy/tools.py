"""Breaks a call to any tool into accesses."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from permission_system.policy import hosts, paths, tool_paths, tool_searches
from permission_system.policy.accesses import CHANGE, EITHER, NAMED, READ, SHOW, Access, File, Name
from permission_system.policy.addresses import addresses_in, fetches
from permission_system.policy.arguments import all_texts, first_text, patched_files, texts
from permission_system.policy.effects import Effect, worst
from permission_system.policy.files import PolicySettings
from permission_system.policy.shell.lines import accesses_of
from permission_system.policy.shell.state import CallSite
from permission_system.policy.verdict import UNKNOWN_CODE, Finding, Unreadable

_KNOWN_SHELL = re.compile(r"(?:(?:/usr|/usr/local|/opt/homebrew)?/bin/)?(?:ba|da|z)?sh")
_GIT_PAGER_OPTION = re.compile(r"-[A-Za-z]*O|--op[a-z-]*=")  # Gemini CLI hands `git grep` its pattern as it stands
_INTERRUPTS = "\x03\x04"  # Ctrl-C and Ctrl-D


class BrokenDownCall(NamedTuple):
    surface: str
    value: str
    accesses: list[Access]


def surface_of(name: str, settings: PolicySettings) -> str:
    """The surface that a tool's name, in lower case, maps onto."""
    if name in settings.shell_tools:
        return "bash"
    return "mcp" if name.startswith("mcp_") else hosts.SURFACES.get(name, name)


def break_down(tool: str, input: Mapping[str, Any], settings: PolicySettings, where: CallSite) -> BrokenDownCall:
    name = tool.lower()
    surface = surface_of(name, settings)
    if surface == "bash":
        return _shell_call(input, settings.shell_tools.get(name), where)
    if name in hosts.PATCH_TOOLS or (name == "patch" and hosts.PATCH_KEY in input):
        return _patch_call(input, where)
    if surface in hosts.FILE_TOOLS:
        return _file_call(tool, surface, input, where)
    if name == "mcp":
        target, arguments = _mcp_target(input), _mcp_arguments(input)
        files = [*tool_paths.named(input, EITHER, None, where), *tool_paths.anywhere(arguments, where)]
        return BrokenDownCall(surface, target.value, [target, *files])
    if surface == "mcp":
        target = hosted_mcp_target(tool)
        return BrokenDownCall(surface, target.value, [target, *tool_paths.anywhere(input, where)])
    if name in hosts.RESOURCE_TOOLS and (resources := _resource_call(name, input, where)):
        return resources
    named = list(tool_paths.named(input, SHOW if name in hosts.VIEWERS else EITHER, None, where))
    if surface == "skill":
        skill = first_text(input, hosts.SKILL_KEYS) or ""
        tidy = skill.strip().removeprefix("/")
        return BrokenDownCall(
            surface, skill or surface, [Name(surface, skill, (), (tidy, tidy.rpartition(":")[2])), *named]
        )
    value = named[0].path if named else surface
    if surface == "web_fetch":
        return BrokenDownCall(surface, value, [*(_fetches(name, input, where) or [Name(surface, surface)]), *named])
    own = Name(surface, surface, effect=_effect(name, surface, input))
    if surface == "agent":
        own = own._replace(value=first_text(input, hosts.AGENT_KEYS) or hosts.DEFAULT_AGENTS.get(name, "default"))
    if name in hosts.COMMAND_CARRIERS:
        return BrokenDownCall(surface, value, [own, *_carried(name, input, where), *named])
    is_known = name in hosts.BOOKKEEPING or surface in hosts.EFFECTS
    return BrokenDownCall(surface, value, [own, *(named if is_known else tool_paths.anywhere(input, where))])


def hosted_mcp_target(tool: str) -> Name:
    """`mcp__server__tool`, or Gemini's `mcp_server_tool`, in which the end of the server's name is anyone's guess."""
    if tool[3:5] == "__":
        server, _, name = tool[5:].partition("__")
        return _mcp_tool(server, name)
    name = tool[4:]
    cuts = [found.start() for found in re.finditer("_", name[:200])]
    return Name("mcp", name, (), tuple(form for at in cuts for form in (name[:at], f"{name[:at]}:{name[at + 1 :]}")))


def _effect(name: str, surface: str, input: Mapping[str, Any]) -> Effect:
    if name == "write_stdin" and (first_text(input, ["chars"]) or "").strip(_INTERRUPTS):
        return "unknown"  # the program that reads it may be no shell
    usual = "read" if name in hosts.BOOKKEEPING else hosts.EFFECTS.get(surface, "unknown")
    if name == "monitor" and not (input.get("command") or input.get("ws")):
        return "unknown"
    escalations = hosts.ESCALATIONS.get(surface, ())
    more = [effect for key, values, effect in escalations if input.get(key) and (not values or input[key] in values)]
    return worst([usual, *more])


def _carried(name: str, input: Mapping[str, Any], where: CallSite) -> list[Access]:
    """What a tool runs or connects to. PowerShell is read as if it were bash too, so that a deny stands."""
    command = first_text(input, [hosts.COMMAND_CARRIERS[name]]) or ""
    accesses = accesses_of(command, where) if command.strip(_INTERRUPTS) else []
    if name == "powershell":
        accesses.append(_unknown_code(command, "PowerShell code cannot be checked"))
    if socket := input.get("ws"):
        address = first_text(socket, [hosts.URL_KEY]) if isinstance(socket, Mapping) else None
        accesses += fetches(address, where) if address else [Name("web_fetch", "web_fetch")]
    return accesses


def _unknown_code(command: str, reason: str) -> Finding:
    return Finding("bash", command, "ask", UNKNOWN_CODE, "builtin", None, reason, (0, len(command)), effect="unknown")


def _fetches(name: str, input: Mapping[str, Any], where: CallSite) -> list[Access]:
    """Gemini CLI takes its addresses from the prompt. Claude Code's prompt is only a question about the page."""
    addresses = [*texts(input, hosts.URL_KEY), *texts(input, "urls")]
    if name == "web_fetch":
        addresses += [address for prompt in texts(input, "prompt") for address in addresses_in(prompt)]
    return [access for address in dict.fromkeys(addresses) for access in fetches(address, where)]


def _resource_call(name: str, input: Mapping[str, Any], where: CallSite) -> BrokenDownCall | None:
    """Reading or listing a server's resources counts as a tool of that server. None if it names no server."""
    uri = first_text(input, ["uri"]) or ""
    server = first_text(input, hosts.SERVER_KEYS)
    if not (server or uri):
        return None
    target = _mcp_tool(server, hosts.RESOURCE_TOOLS[name])._replace(effect=_effect(name, name, input))
    if not server:  # Gemini CLI takes `server:uri` too
        prefix, _, rest = uri.partition(":")
        target = target._replace(others=(*target.others, prefix, f"{prefix}:{target.value}"))
        uri = rest if rest.startswith("file:") else uri
    return BrokenDownCall("mcp", target.value, [target, *tool_paths.anywhere({"uri": uri}, where)])


def _shell_call(input: Mapping[str, Any], declared: Mapping[str, str] | None, where: CallSite) -> BrokenDownCall:
    keys = (declared["commandArgument"],) if declared else hosts.COMMAND_KEYS
    commands = [_command_text(key, input[key]) for key in keys if input.get(key) is not None]
    if not commands and input.get("restart") is True:
        commands = [": restart"]  # a line that does nothing
    if not commands:
        raise Unreadable(f"The call has no '{keys[0]}' argument")
    if len(input) == 1:
        return BrokenDownCall("bash", commands[0], accesses_of(commands[0], where))
    own_key = declared and declared.get("workdirArgument")
    workdir = first_text(input, (own_key,) if own_key else hosts.WORKDIR_KEYS)
    workdirs = tool_paths.decodings(workdir) if workdir and "dir_path" in input else [workdir]
    lines = commands
    if (variables := input.get("env")) and isinstance(variables, Mapping):
        settings = shlex.join(f"{name}={value}" for name, value in variables.items())
        lines = [*commands, *(f"export {settings}\n{command}" for command in commands)]
    accesses = [access for line in lines for folder in workdirs for access in accesses_of(line, where, folder)]
    if isinstance(shell := input.get("shell"), str) and shell and not _KNOWN_SHELL.fullmatch(shell):
        accesses.append(_unknown_code(commands[0], f"It is run by '{shell[:80]}', which may not read it as bash does"))
    if input.get("user"):
        accesses.append(_unknown_code(commands[0], "It is run as another user"))
    others = {key: value for key, value in input.items() if key not in hosts.WORKDIR_KEYS and key != own_key}
    return BrokenDownCall("bash", commands[0], [*accesses, *tool_paths.named(others, EITHER, None, where)])


def _command_text(key: str, command: Any) -> str:
    if isinstance(command, str):
        return command
    if isinstance(command, list | tuple) and all(isinstance(word, str) for word in command):
        return "\n".join(command) if key == "commands" else shlex.join(command)
    raise Unreadable(f"The '{key}' argument must be text or a list of words")


def _file_call(tool: str, surface: str, input: Mapping[str, Any], where: CallSite) -> BrokenDownCall:
    name, reads = tool.lower(), surface in hosts.READING_TOOLS
    use = CHANGE if not reads else READ | NAMED if surface in ("find", "ls") else SHOW
    named = list(tool_paths.named(input, use, surface, where, decodes=name in hosts.DECODING_TOOLS))
    if not named and surface in ("read", "write", "edit"):
        accesses: list[Access] = [Name(surface, surface, effect="read" if reads else "unknown")]
    else:
        accesses = [*named] or [File(".", where.cwd, use, surface)]
    if name == "replace" and input.get("old_string") != "":
        accesses += [found for file in named for found in tool_paths.namesakes(file, where)]
    if name == "grep_search" and _GIT_PAGER_OPTION.match(pattern := first_text(input, ["pattern"]) or ""):
        accesses.append(_unknown_code(pattern, "git may take the pattern for a program to run. Start it with [-]"))
    if surface in hosts.GLOB_KEYS:
        accesses += tool_searches.accesses_of(tool, surface, input, named, where)
    return BrokenDownCall(surface, named[0].path if named else surface, accesses)


def _patch_call(input: Mapping[str, Any], where: CallSite) -> BrokenDownCall:
    workdir = first_text(input, hosts.WORKDIR_KEYS)
    base = paths.resolve(paths.expand_home(workdir, where.home), where.cwd) if workdir else where.cwd
    files = [file for _, text in all_texts(input) for file in patched_files(text, base, where.home)]
    operation = input.get("operation")
    for arguments in (input, operation) if isinstance(operation, Mapping) else (input,):
        files += tool_paths.named(arguments, CHANGE, "edit", where)
    if not files:
        raise Unreadable("The patch names no file")
    return BrokenDownCall("edit", files[0].path, [*files])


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
    arguments = input.get("arguments", input.get("args"))
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except ValueError as error:
            raise Unreadable("The 'arguments' are text that is not JSON") from error
    return arguments if isinstance(arguments, Mapping) else {}
