"""What `doctor` checks. It runs the very command that the host will run."""

import json
import os
import secrets
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from permission_system import config
from permission_system.errors import PermissionSystemError
from permission_system.hook import install
from permission_system.hook.agent_host import AgentHost
from permission_system.hook.settings_file import HookEntry, InstallError, SettingsFile
from permission_system.inbox.away import is_away

_PROBE_SECONDS = 60


def is_installed(host: AgentHost) -> bool:
    try:
        return bool(install.installed_entries(host))
    except (InstallError, OSError):
        return True  # so that it is examined, and the cause is shown


def examine(host: AgentHost) -> Iterator[tuple[str, str | None]]:
    """The title of each check, and the problem that it found, if any."""
    checks: dict[str, Callable[[], str | None]] = {
        (first := f"installed in {host.settings_file()}"): partial(_installed, host),
        **host.checks(),
        f"answers before {host.title} gives up on it": partial(_in_time, host),
        "denies a forbidden call": partial(_denies, host),
        "blocks when it fails": partial(_fails_closed, host),
    }
    for title, look in checks.items():
        try:
            problem = look()
        except (PermissionSystemError, OSError, subprocess.TimeoutExpired) as error:
            problem = str(error).replace(" was left as it is", "")
        yield title, problem
        if problem and title == first:
            return


def _installed(host: AgentHost) -> str | None:
    file, own_text = SettingsFile(host.settings_file()), install.own_text(host)
    if own_text is None:
        install.check_readable(file, host)
    elif file.text and (file.text != own_text or file.has_bom):
        return f"it was edited, or written by another release or installation. {_reinstall(host)}"
    events = [entry.event for entry in install.installed_entries(host) if entry.is_for_every_tool]
    if missing := [event for event in host.events if events.count(event) != 1]:
        what = f"{', '.join(missing)} must run it once, for every tool" if events else "it is not there"
        if events and host.prompt_event and not install.hears_prompts(host, os.environ):
            what += f". Until then nothing is left to {host.title}: `defer` asks"
        return f"{what}. {_reinstall(host)}"
    return None


def _in_time(host: AgentHost) -> str | None:
    entry = _gating_entry(host)
    found = entry.ours(host.name)
    ours = int(found["wait"]) if found and found["wait"] else host.default_timeout - install.MARGIN
    theirs = entry.handler.get("timeout", host.default_timeout * host.timeout_unit)
    if ours < install.LONGEST_WAIT and is_away():
        return f"away mode is on, but it refuses a call after {ours} s instead of a day. {_reinstall(host)}"
    if isinstance(theirs, int | float) and theirs / host.timeout_unit >= ours + install.MARGIN:
        return None
    return f"its timeout is not well above the {ours} s that a prompt may wait. {_reinstall(host)}"


def _denies(host: AgentHost) -> str | None:
    """No policy lets an agent read the product's own state."""
    session = {"session_id": f"doctor-{secrets.token_hex(4)}", "cwd": os.getcwd()}
    call = {"tool_name": "read", "tool_input": {"path": str(config.state_dir() / "doctor")}}
    done = _run(host, json.dumps({"hook_event_name": _gating_entry(host).event, **session, **call}))
    for event in [event for event, kind in host.events.items() if kind == "end"]:
        _run(host, json.dumps({"hook_event_name": event, **session}))
    if done.returncode == 0 and "policy_deny" in done.stdout:
        return None
    return f"it answered with status {done.returncode}: {(done.stderr or done.stdout).strip()}"


def _fails_closed(host: AgentHost) -> str | None:
    entry = _gating_entry(host)
    if entry.handler.get("async") or not entry.handler["command"].strip().endswith(install.BLOCK_ON_FAILURE):
        return f"{host.title} would run the call if the hook crashed. {_reinstall(host)}"
    call = json.dumps({"hook_event_name": entry.event, "tool_name": "read", "tool_input": {}})
    failures = {
        "broken input": _run(host, "{"),
        "no resident process": _run(host, call, **{config.HOME_VARIABLE: os.devnull}),
    }
    passed = [what for what, done in failures.items() if done.returncode != 2 or not done.stderr.strip()]
    return f"with {passed[0]} it lets the call through" if passed else None


def _run(host: AgentHost, event: str, **variables: str) -> subprocess.CompletedProcess[str]:
    options: dict[str, Any] = {"input": event, "env": os.environ | variables, "timeout": _PROBE_SECONDS}
    return subprocess.run(_gating_entry(host).handler["command"], shell=True, capture_output=True, text=True, **options)


def _gating_entry(host: AgentHost) -> HookEntry:
    return next(entry for entry in install.installed_entries(host) if host.events.get(entry.event) == "before_tool")


def _reinstall(host: AgentHost) -> str:
    return f"Run `permission-system install {host.name}`"
