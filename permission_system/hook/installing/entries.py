"""The hook's entries in a host's settings. All three hosts lay them out as event, group, handler."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from permission_system.hook.agent_host import AgentHost
from permission_system.hook.settings_file import InstallError, SettingsFile
from permission_system.policy import json_text

LONGEST_WAIT = 24 * 3600  # so that the policy's own timeouts are the ones that count
BLOCK_ON_FAILURE = " || exit 2"  # even if Python cannot start, or is killed
_TIMEOUT_MARGIN = 60
_BRIEF_TIMEOUT = 60

_OURS = re.compile(
    r"""(?:'[^']*'|"[^"]*"|[^\s'"])*?(?:(?: -I)? -m permission_system|permission-system['"]?) hook (?P<host>[a-z-]+)"""
    r"(?: --wait[ =](?P<wait>\d+))?(?: \|\| exit 2)?"
)


class HookEntry(NamedTuple):
    event: str
    group_index: int
    handler_index: int
    group: dict[str, Any]
    handler: Any

    @property
    def is_for_every_tool(self) -> bool:
        return self.group.get("matcher") in (None, "", "*")

    def ours(self, host: AgentHost) -> re.Match[str] | None:
        command = self.handler.get("command") if isinstance(self.handler, dict) else None
        found = _OURS.fullmatch(command.strip()) if isinstance(command, str) else None
        return found if found and found["host"] == host.name else None


def command_for(host: AgentHost) -> str:
    """With -I, no file or variable of a repository can stand in for our code."""
    return f"{shlex.quote(sys.executable)} -I -m permission_system hook {host.name}"


def wanted(host: AgentHost) -> dict[str, dict[str, Any]]:
    """The group for each event."""
    groups = {}
    for event, kind in host.events.items():
        command, seconds = command_for(host), _BRIEF_TIMEOUT
        if kind in ("before_tool", "host_prompt"):
            command, seconds = f"{command} --wait {LONGEST_WAIT}", LONGEST_WAIT + _TIMEOUT_MARGIN
        if kind == "before_tool":
            command += BLOCK_ON_FAILURE
        groups[event] = {"hooks": [host.handler(kind, command, seconds)]}
    return groups


def load(file: SettingsFile) -> dict[str, Any]:
    try:
        settings = {} if json_text.is_blank(file.text) else json_text.load(file.text)
    except (ValueError, RecursionError) as error:
        raise file.refusal(f"it is not valid JSON: {error}") from None
    if not (isinstance(settings, dict) and isinstance(settings.get("hooks", {}), dict)):
        raise file.refusal('it must be a JSON object, and so must its "hooks"')
    return settings


def check_readable(file: SettingsFile, host: AgentHost) -> None:
    """A host runs no hook from a file that it cannot read, and hardly says so."""
    load(file)
    try:
        host.parse_settings("\ufeff" * (file.has_bom and not host.reads_bom) + (file.text.rstrip() or "{}"))
    except ValueError as error:
        cause = f"{host.title} takes only plain JSON there, and would run no hook from it ({error})"
        raise file.refusal(f"{cause}. Take out any comments and trailing commas") from None


def entries_in(settings: dict[str, Any]) -> Iterator[HookEntry]:
    for event, groups in settings.get("hooks", {}).items():
        for at, group in enumerate(groups if isinstance(groups, list) else []):
            handlers = group.get("hooks") if isinstance(group, dict) else None
            for index, handler in enumerate(handlers if isinstance(handlers, list) else []):
                yield HookEntry(event, at, index, group, handler)


def hears_prompts(host: AgentHost, variables: Mapping[str, str] = os.environ) -> bool:
    """Whether the host tells the hook of its own prompts. A hook that is set up in another file is taken to be told."""
    if host.prompt_event is None:
        return False
    path = host.settings_file(variables)
    try:
        status = path.stat()
    except OSError:
        return True
    return _hears_prompts(host, path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(16)
def _hears_prompts(host: AgentHost, path: Path, _version: object) -> bool:
    try:
        ours = [entry for entry in entries_in(load(SettingsFile(path))) if entry.ours(host)]
    except (InstallError, OSError):
        return False
    return not ours or any(entry.event == host.prompt_event and entry.is_for_every_tool for entry in ours)


def set_entries(file: SettingsFile, host: AgentHost, groups: dict[str, dict[str, Any]]) -> None:
    """Make these groups the hook's only entries. Those that are already right stay where they are."""
    before, missing = load(file), dict(groups)
    outdated = []
    for entry in entries_in(before):
        if entry.group == missing.get(entry.event):
            del missing[entry.event]
        elif entry.ours(host):
            outdated.append(entry)
    for entry in reversed(outdated):
        _remove(file, entry, groups)
    for event, group in missing.items():
        _add(file, event, group)
    if _all_else(load(file), host) != _all_else(before, host):
        raise file.refusal("the edit would have changed something else in it")


def _add(file: SettingsFile, event: str, group: dict[str, Any]) -> None:
    if json_text.is_blank(file.text):
        file.text = f"{file.text.rstrip()}\n{{}}\n".lstrip()
    if "hooks" not in load(file):
        file.text = json_text.append(file.text, [], {}, "hooks")
    hooks = load(file)["hooks"]
    if event not in hooks:
        file.text = json_text.append(file.text, ["hooks"], [group], event)
    elif isinstance(hooks[event], list):
        file.text = json_text.append(file.text, ["hooks", event], group)
    else:
        raise file.refusal(f'its "hooks"."{event}" must be a list')


def _remove(file: SettingsFile, entry: HookEntry, refilled: dict[str, Any]) -> None:
    """Together with whatever would be left empty."""
    hooks = load(file)["hooks"]
    path: list[json_text.PathStep] = ["hooks", entry.event, entry.group_index, "hooks", entry.handler_index]
    if len(hooks[entry.event][entry.group_index]["hooks"]) == 1:
        path = path[:3]
        if len(hooks[entry.event]) == 1:
            path = path[: 2 if len(hooks) > 1 or refilled else 1]
    file.text = json_text.remove(file.text, path)


def _all_else(settings: dict[str, Any], host: AgentHost) -> object:
    others = [
        (entry.event, entry.group | {"hooks": entry.handler}) for entry in entries_in(settings) if not entry.ours(host)
    ]
    return settings | {"hooks": None}, others
