"""Codex skips a hook unless `config.toml` holds its hash, filed under its place in `hooks.json`."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import threading
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from permission_system.hook.agent_host import AgentHost
from permission_system.hook.installing.entries import HookEntry
from permission_system.hook.settings_file import InstallError, SettingsFile

_ANSWER_SECONDS = 20


def config_file(host: AgentHost) -> SettingsFile:
    return SettingsFile(host.settings_file().with_name("config.toml"))


def load(file: SettingsFile) -> dict[str, Any]:
    try:
        config = tomllib.loads(file.text)
    except tomllib.TOMLDecodeError as error:
        raise file.refusal(f"it is not valid TOML: {error}") from None
    hooks = config.get("hooks", {})
    if not (isinstance(hooks, dict) and isinstance(hooks.get("state", {}), dict)):
        raise file.refusal("its hooks.state must be a table")
    return config


def is_trusted(config: dict[str, Any], host: AgentHost, entry: HookEntry) -> bool:
    record = _records(config).get(_key(host, entry))
    return isinstance(record, dict) and record.get("trusted_hash") == _hash(entry) and record.get("enabled", True)


def follow(file: SettingsFile, host: AgentHost, before: list[HookEntry], after: list[HookEntry]) -> None:
    """Trust our entries, and keep the trust of others' that our edit has moved."""
    config = load(file)
    old = _records(config)
    places = {_key(host, entry) for entry in before + after}
    new = {key: record for key, record in old.items() if key not in places}
    for was, now in zip(_others(host, before), _others(host, after), strict=True):
        if was in old:
            new[now] = old[was]
    new |= {_key(host, entry): {"trusted_hash": _hash(entry)} for entry in after if entry.ours(host)}
    if new != old:
        try:
            file.text = _rewritten(file.text, old, new)
        except TOMLKitError as error:
            raise file.refusal(error) from None
    written = load(file)
    if _records(written) != new or _all_else(written) != _all_else(config):
        raise file.refusal("the edit would have changed something else in it")


def ask_codex(folder: Path) -> list[dict[str, Any]] | None:
    """The hooks that Codex itself finds for a folder. None if it is not on the PATH."""
    if not (program := shutil.which("codex")):
        return None
    requests = [
        {"id": 0, "method": "initialize", "params": {"clientInfo": {"name": "permission-system", "version": "1"}}},
        {"id": 1, "method": "hooks/list", "params": {"cwds": [str(folder)]}},
    ]
    pipe = subprocess.PIPE
    with subprocess.Popen([program, "app-server"], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as server:
        assert server.stdin and server.stdout
        alarm = threading.Timer(_ANSWER_SECONDS, server.terminate)
        alarm.start()
        try:
            for request in requests:
                os.write(server.stdin.fileno(), f"{json.dumps(request)}\n".encode())
                reply = next(each for each in map(json.loads, server.stdout) if each.get("id") == request["id"])
            return list(reply["result"]["data"][0]["hooks"])
        except (OSError, ValueError, LookupError, StopIteration):
            raise InstallError(f"`{program} app-server` did not list its hooks") from None
        finally:
            alarm.cancel()
            server.terminate()


def _rewritten(text: str, old: dict[str, Any], new: dict[str, Any]) -> str:
    document = tomlkit.parse(text)
    for key in [key for key in old if key not in new]:
        del document["hooks"]["state"][key]
    for key in [key for key in new if new[key] != old.get(key)]:
        hooks = document.setdefault("hooks", tomlkit.table(is_super_table=True))
        record = hooks.setdefault("state", tomlkit.table(is_super_table=True)).setdefault(key, new[key])
        for name in [name for name in record if name not in new[key]]:
            del record[name]
        record.update(new[key])
    edited = tomlkit.dumps(document)
    # A comment below a table belongs to that table, and would go with it.
    lost = [line for line in text.splitlines() if line.lstrip().startswith("#") and line not in edited]
    edited = "\n".join([edited.rstrip("\n"), *lost]).lstrip("\n" if not text.startswith("\n") else "")
    return f"{edited}\n" if edited else ""


def _records(config: dict[str, Any]) -> dict[str, Any]:
    return dict(config.get("hooks", {}).get("state", {}))


def _all_else(config: dict[str, Any]) -> dict[str, Any]:
    return config | {"hooks": config.get("hooks", {}) | {"state": None}}


def _others(host: AgentHost, entries: Iterable[HookEntry]) -> list[str]:
    return [_key(host, entry) for entry in entries if not entry.ours(host)]


def _key(host: AgentHost, entry: HookEntry) -> str:
    return f"{host.settings_file()}:{_snake(entry.event)}:{entry.group_index}:{entry.handler_index}"


def _hash(entry: HookEntry) -> str:
    identity = entry.group | {"event_name": _snake(entry.event), "hooks": [{"async": False} | entry.handler]}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def _snake(event: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()
