"""`plugin_close`, wherever a system ends."""

import asyncio
import json
import os
import signal
import threading

import pytest

from permission_system import PermissionSystem, hookimpl
from permission_system.plugin_manager import registry
from support import cli, eventually
from support.distributions import add_plugin, new_environment
from support.gating import policy
from support.hooks import ScriptedHost, end_residents, residents

BATCHER = """
import os
from permission_system import hookimpl
batch = []

@hookimpl
def permissions_decision(event):
    batch.append(event.value)

@hookimpl
def plugin_close():
    with open(os.path.join(os.environ["PERMISSION_SYSTEM_HOME"], "sent"), "a") as file:
        print(batch, file=file)
"""


class Closer:
    def __init__(self, name, close):
        self.name, self._close = name, close

    @hookimpl
    def plugin_close(self):
        return self._close()


def test_each_plugin_closes_once_whatever_the_others_do(monkeypatch, caplog):
    monkeypatch.setattr(registry, "CLOSE_SECONDS", 0.5)
    closed, never = [], threading.Event()

    async def close():
        await asyncio.sleep(0)
        closed.append(True)

    plugins = [Closer("stuck", never.wait), Closer("async", close), Closer("broken", lambda: 1 / 0)]
    with PermissionSystem(policy(), plugins=plugins, installed_plugins=False) as system:
        system.close()
    never.set()
    assert eventually(lambda: closed) == [True]
    assert "Plugin stuck is still closing" in caplog.text
    assert "Plugin broken failed to close: ZeroDivisionError" in caplog.text


@pytest.fixture
def sent(install, home):
    install("batcher", BATCHER)
    (home / "policy.json").write_text(json.dumps({"permission": {"*": "allow"}}))
    return home / "sent"


def test_exec_closes_plugins_before_the_command_starts(sent):
    assert cli("exec", "--", "cat", sent).stdout == f"['cat {sent}']\n"


def test_the_hooks_resident_process_closes_plugins_as_it_leaves(sent, home, tmp_path):
    host = ScriptedHost("claude-code", tmp_path)
    host.command[0] = python = new_environment(tmp_path / "venv")
    add_plugin(python, "batcher", BATCHER)
    try:
        host.shell("ls").output()
        os.kill(*residents(home), signal.SIGTERM)
        eventually(lambda: not residents(home))
    finally:
        end_residents(home)
    assert sent.read_text() == "['ls']\n"
