"""What `doctor` checks. It runs the very command that the host will run."""

import json
import os
import secrets
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from permission_system import config
from permission_system.errors import PermissionSystemError
from permission_system.hook.agent_host import AgentHost
from permission_system.hook.installing import codex_trust, entries
from permission_system.hook.installing.entries import HookEntry
from permission_system.hook.request import MARGIN
from permission_system.hook.settings_file import InstallError, SettingsFile
from permission_system.plugins.hosts.codex import Codex
from permission_system.plugins.hosts.gemini import Gemini
from permission_system.policy import find_project

_PROBE_SECONDS = 60


class Check(NamedTuple):
    title: str
    problem: str | None


def is_installed(host: AgentHost) -> bool:
    try:
        return bool(_own_entries(host))
    except (InstallError, OSError):
        return True  # so that it is examined, and the cause is shown


def examine(host: AgentHost) -> Iterator[Check]:
    yield (first := _check(f"installed in {host.settings_file()}", _installed, host))
    if first.problem is None:
        yield _check("trusted and switched on", _switched_on, host)
        yield _check(f"answers before {host.title} gives up on it", _in_time, host)
        yield _check("denies a forbidden call", _denies, host)
        yield _check("blocks when it fails", _fails_closed, host)


def _check(title: str, look: Callable[[AgentHost], str | None], host: AgentHost) -> Check:
    try:
        return Check(title, look(host))
    except (PermissionSystemError, OSError, subprocess.TimeoutExpired) as error:
        return Check(title, str(error).replace(" was left as it is", ""))


def _installed(host: AgentHost) -> str | None:
    entries.check_readable(SettingsFile(host.settings_file()), host)
    events = [entry.event for entry in _own_entries(host) if entry.is_for_every_tool]
    if missing := [event for event in host.events if events.count(event) != 1]:
        what = f"{', '.join(missing)} must run it once, for every tool" if events else "it is not there"
        if events and host.prompt_event and not entries.hears_prompts(host):
            what += f". Until then nothing is left to {host.title}: `defer` asks"
        return f"{what}. {_reinstall(host)}"
    return None


def _switched_on(host: AgentHost) -> str | None:
    project = Path(find_project("."))
    for path in host.switch_files(project):
        if switch := host.switched_off_by(entries.load(SettingsFile(path))):
            return f"{switch} in {path} switches it off"
    if isinstance(host, Gemini):
        return _trusted_by_gemini(host)
    return _trusted_by_codex(host) if isinstance(host, Codex) else None


def _trusted_by_gemini(host: AgentHost) -> str | None:
    """Of its rules for folders, the longest that holds this one counts."""
    path = host.settings_file().with_name("trustedFolders.json")
    rules = entries.load(SettingsFile(path))
    covered = {rule: Path(rule).parent if level == "TRUST_PARENT" else Path(rule) for rule, level in rules.items()}
    holding = [rule for rule, folder in covered.items() if Path.cwd().is_relative_to(folder.resolve())]
    if holding and rules[max(holding, key=len)] == "DO_NOT_TRUST":
        return f"Gemini CLI runs no hooks in this folder, which {path} does not trust"
    return None


def _trusted_by_codex(host: AgentHost) -> str | None:
    config, ours = codex_trust.load(codex_trust.config_file(host)), _own_entries(host)
    if (listed := codex_trust.ask_codex(Path.cwd())) is None:
        features = config.get("features", {})
        trusted = all(codex_trust.is_trusted(config, host, entry) for entry in ours)
        switched_on = not (isinstance(features, dict) and features.get("hooks") is False)
    else:
        listed = [hook for hook in listed if hook.get("command") in [entry.handler["command"] for entry in ours]]
        trusted = all(hook.get("enabled") and hook.get("trustStatus") == "trusted" for hook in listed)
        switched_on = len(listed) >= len(ours)
    if not switched_on:
        return "Codex does not load it. See whether `hooks` is false under [features] in its config.toml"
    return None if trusted else f"Codex skips it. {_reinstall(host)}, or trust it with /hooks in Codex"


def _in_time(host: AgentHost) -> str | None:
    entry = _gating_entry(host)
    found = entry.ours(host)
    ours = int(found["wait"]) if found and found["wait"] else host.default_timeout - MARGIN
    theirs = entry.handler.get("timeout", host.default_timeout * host.timeout_unit)
    if isinstance(theirs, int | float) and theirs / host.timeout_unit >= ours + MARGIN:
        return None
    return f"its timeout is not well above the {ours} s that a prompt may wait. {_reinstall(host)}"


def _denies(host: AgentHost) -> str | None:
    """No policy lets an agent read the product's own state."""
    session = {"session_id": f"doctor-{secrets.token_hex(4)}", "cwd": os.getcwd()}
    call = {"tool_name": "read", "tool_input": {"path": str(config.state_dir() / "doctor")}}
    done = _run(host, json.dumps({"hook_event_name": _gating_entry(host).event, **session, **call}))
    _run(host, json.dumps({"hook_event_name": "SessionEnd", **session}))
    if done.returncode == 0 and '"deny"' in done.stdout and "policy_deny" in done.stdout:
        return None
    return f"it answered with status {done.returncode}: {(done.stderr or done.stdout).strip()}"


def _fails_closed(host: AgentHost) -> str | None:
    entry = _gating_entry(host)
    if entry.handler.get("async") or not entry.handler["command"].strip().endswith(entries.BLOCK_ON_FAILURE):
        return f"{host.title} would run the call if the hook crashed. {_reinstall(host)}"
    call = json.dumps({"hook_event_name": entry.event, "tool_name": "read", "tool_input": {}})
    failures = {
        "broken input": _run(host, "{"),
        "no resident process": _run(host, call, PERMISSION_SYSTEM_HOME=os.devnull),
    }
    passed = [what for what, done in failures.items() if done.returncode != 2 or not done.stderr.strip()]
    return f"with {passed[0]} it lets the call through" if passed else None


def _run(host: AgentHost, event: str, **variables: str) -> subprocess.CompletedProcess[str]:
    options: dict[str, Any] = {"input": event, "env": os.environ | variables, "timeout": _PROBE_SECONDS}
    return subprocess.run(_gating_entry(host).handler["command"], shell=True, capture_output=True, text=True, **options)


def _own_entries(host: AgentHost) -> list[HookEntry]:
    return [entry for entry in entries.entries_in(entries.load(SettingsFile(host.settings_file()))) if entry.ours(host)]


def _gating_entry(host: AgentHost) -> HookEntry:
    return next(entry for entry in _own_entries(host) if host.events.get(entry.event) == "before_tool")


def _reinstall(host: AgentHost) -> str:
    return f"Run `permission-system install {host.name}`"
