"""Puts the hook into a host's settings, and takes it out."""

import shlex
import subprocess
import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from permission_system.hook.agent_host import GATING_KINDS, AgentHost
from permission_system.hook.client import NOTHING_TO_BLOCK
from permission_system.hook.settings_file import HookEntry, InstallError, SettingsFile
from permission_system.policy import json_text

LONGEST_WAIT = 24 * 3600  # so that the policy's own timeouts are the ones that count
BLOCK_ON_FAILURE = " || exit 2"  # even if Python cannot start, or is killed
MARGIN = 10  # seconds by which the hook's wait must end before the host's
_TIMEOUT_MARGIN = 60
_BRIEF_TIMEOUT = 60


def installation(host: AgentHost) -> list[SettingsFile]:
    """The files that would change, not yet saved."""
    if subprocess.run([sys.executable, "-I", "-c", "import permission_system.system"], capture_output=True).returncode:
        raise InstallError(
            "The hook runs with `python -I`, which does not find this installation, as happens with `pip install "
            "--user` and PYTHONPATH. Install permission-system in a virtual environment, or with pipx or uv."
        )
    text = own_text(host)
    return _changes(host, _wanted(host)) if text is None else _own_file_changes(host, text)


def removal(host: AgentHost) -> list[SettingsFile]:
    return _changes(host, {}) if own_text(host) is None else _own_file_changes(host, "")


def own_text(host: AgentHost) -> str | None:
    """What belongs in our own file, if the host takes one instead of entries in the user's settings."""
    return host.own_file({event: group["hooks"][0] for event, group in _wanted(host).items()})


def installed_entries(host: AgentHost) -> list[HookEntry]:
    """The hook's entries. Those in our own file are taken to be the ones that belong there."""
    file = SettingsFile(host.settings_file())
    if own_text(host) is None:
        return file.our_hooks(host.name)
    groups = _wanted(host) if _runs_the_hook(file, host) else {}
    return [HookEntry(event, 0, 0, group, group["hooks"][0]) for event, group in groups.items()]


def save(files: list[SettingsFile]) -> None:
    for file in files:
        file.check_writable()
    for file in files:
        file.save()


def check_readable(file: SettingsFile, host: AgentHost) -> None:
    """A host runs no hook from a file that it cannot read, and hardly says so."""
    file.load()
    try:
        host.parse_settings("\ufeff" * (file.has_bom and not host.reads_bom) + (file.text.rstrip() or "{}"))
    except ValueError as error:
        cause = f"{host.title} takes only plain JSON there, and would run no hook from it ({error})"
        raise file.refusal(f"{cause}. Take out any comments and trailing commas") from None


def hears_prompts(host: AgentHost, variables: Mapping[str, str]) -> bool:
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
    if own_text(host) is not None:
        return True
    try:
        ours = SettingsFile(path).our_hooks(host.name)
    except (InstallError, OSError):
        return False
    return not ours or any(entry.event == host.prompt_event and entry.is_for_every_tool for entry in ours)


def _changes(host: AgentHost, groups: dict[str, dict[str, Any]]) -> list[SettingsFile]:
    settings = SettingsFile(host.settings_file())
    before = settings.hooks()
    if groups:
        settings.has_bom &= host.reads_bom
        check_readable(settings, host)
    _set_entries(settings, host, groups)
    return [file for file in (settings, *host.other_changes(before, settings.hooks())) if file.changed]


def _own_file_changes(host: AgentHost, text: str) -> list[SettingsFile]:
    file = SettingsFile(host.settings_file())
    if not text:
        if _runs_the_hook(file, host):
            file.delete()
    elif _runs_the_hook(file, host) or not file.text.strip():
        file.text, file.has_bom = text, False
    else:
        raise file.refusal("`install` did not write it. Give it another name, and try again")
    return [file] if file.changed else []


def _runs_the_hook(file: SettingsFile, host: AgentHost) -> bool:
    return f"permission_system hook {host.name}" in file.text


def _wanted(host: AgentHost) -> dict[str, dict[str, Any]]:
    """The group for each event."""
    # With -I, no file or variable of a repository can stand in for our code.
    hook = f"{shlex.quote(sys.executable)} -I -m permission_system hook {host.name}"
    groups = {}
    for event, kind in host.events.items():
        command, seconds = hook, _BRIEF_TIMEOUT
        if kind in GATING_KINDS:
            command, seconds = f"{command} --wait {LONGEST_WAIT}", LONGEST_WAIT + _TIMEOUT_MARGIN
            command += BLOCK_ON_FAILURE if kind == "before_tool" else ""
        elif event not in NOTHING_TO_BLOCK:
            command += " || exit 1"
        groups[event] = {"hooks": [host.handler(kind, command, seconds)]}
    return groups


def _set_entries(file: SettingsFile, host: AgentHost, groups: dict[str, dict[str, Any]]) -> None:
    """Make these groups the hook's only entries. Those that are already right stay where they are."""
    before = _all_else(file, host)
    missing = dict(groups)
    outdated = []
    for entry in file.hooks():
        if entry.group == missing.get(entry.event):
            del missing[entry.event]
        elif entry.ours(host.name):
            outdated.append(entry)
    for entry in reversed(outdated):
        _remove(file, entry, groups)
    for event, group in missing.items():
        _add(file, event, group)
    if _all_else(file, host) != before:
        raise file.refusal("the edit would have changed something else in it")


def _add(file: SettingsFile, event: str, group: dict[str, Any]) -> None:
    if json_text.is_blank(file.text):
        file.text = f"{file.text.rstrip()}\n{{}}\n".lstrip()
    if "hooks" not in file.load():
        file.text = json_text.append(file.text, [], {}, "hooks")
    hooks = file.load()["hooks"]
    if event not in hooks:
        file.text = json_text.append(file.text, ["hooks"], [group], event)
    elif isinstance(hooks[event], list):
        file.text = json_text.append(file.text, ["hooks", event], group)
    else:
        raise file.refusal(f'its "hooks"."{event}" must be a list')


def _remove(file: SettingsFile, entry: HookEntry, refilled: dict[str, Any]) -> None:
    """Together with whatever would be left empty."""
    hooks = file.load()["hooks"]
    path: list[json_text.PathStep] = ["hooks", entry.event, entry.group_index, "hooks", entry.handler_index]
    if len(hooks[entry.event][entry.group_index]["hooks"]) == 1:
        path = path[:3]
        if len(hooks[entry.event]) == 1:
            path = path[: 2 if len(hooks) > 1 or refilled else 1]
    file.text = json_text.remove(file.text, path)


def _all_else(file: SettingsFile, host: AgentHost) -> object:
    others = [(each.event, each.group | {"hooks": each.handler}) for each in file.hooks() if not each.ours(host.name)]
    return file.load() | {"hooks": None}, others
