"""The manual's made-up host, installed as a plugin in an environment of its own."""

import json
import os
import re
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from permission_system import Answer
from support import ROOT
from support.hooks import Running

PLUGIN = re.search(r"```python\n(.*?)```", (ROOT / "docs/hosts/adding.md").read_text(), re.DOTALL)[1]


class Installation:
    def __init__(self, folder, project):
        venv.create(folder, symlinks=True)
        self.python, self.project = folder / "bin/python", project
        packages = next(folder.glob("lib/*/site-packages"))
        (packages / "outer.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
        (record := packages / "acme-1.dist-info").mkdir()
        (record / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
        (record / "entry_points.txt").write_text("[permission_system]\nacme = acme_host\n")
        self.module = packages / "acme_host.py"
        self.module.write_text(PLUGIN)
        self.settings = Path.home() / ".acme/hooks.json"

    def run(self, *arguments):
        return subprocess.run([self.python, *arguments], capture_output=True, text=True, cwd=self.project, timeout=60)

    def command(self, *arguments):
        return self.run("-m", "permission_system", *arguments)

    def send(self, event, **fields):
        """Through the command that `install` wrote, as the host would."""
        command = json.loads(self.settings.read_text())["hooks"][event][0]["hooks"][0]["command"]
        data = json.dumps({"hook_event_name": event, "session_id": "acme-1", **fields}).encode()
        return Running(command, data, shell=True, cwd=self.project)

    def check(self, *calls):
        """The action and reason for each call, from a policy alone."""
        script = f"""
import json
from permission_system import Policy
verdicts = [Policy.discover().check(*call) for call in {calls!r}]
print(json.dumps([(verdict.action, verdict.reason) for verdict in verdicts]))"""
        return json.loads(self.run("-c", script).stdout)


@pytest.fixture
def acme(tmp_path, project):
    return Installation(tmp_path / "environment", project)


def test_it_is_installed_gated_examined_and_uninstalled(acme, approver):
    assert acme.command("install", "acme").returncode == 0

    denied = acme.send("WillRun", tool_name="RunScript", tool_input={"script": "rm x"}).output()
    assert denied["proceed"] is False
    assert "policy_deny" in denied["why"]

    asking = acme.send("WillRun", tool_name="RunScript", tool_input={"script": "mkdir x"})
    assert approver.prompt().agent == "acme"
    approver.answer(Answer.allow())
    assert asking.output()["proceed"] is True

    doctor = acme.command("doctor")
    assert doctor.returncode == 0, doctor.stdout
    assert "ok    switched on" in doctor.stdout

    acme.settings.write_text(json.dumps(json.loads(acme.settings.read_text()) | {"safeMode": True}))
    assert "safeMode skips all hooks" in acme.command("doctor", "acme").stdout

    assert acme.command("uninstall", "acme").returncode == 0
    assert json.loads(acme.settings.read_text()) == {"safeMode": True}


def test_a_failure_blocks_only_its_calls(acme, monkeypatch):
    acme.command("install", "acme")
    monkeypatch.setenv("PERMISSION_SYSTEM_HOME", os.devnull)
    assert acme.send("WillRun", tool_name="Ponder", tool_input={}).finish()[0] == 2
    assert acme.send("Answered").finish()[0] == 1


def test_a_policy_alone_knows_its_tools_and_files(acme, monkeypatch, tmp_path):
    monkeypatch.setenv("ACME_HOME", str(tmp_path / "moved"))
    expected = [
        ("deny", "RunScript", {"script": "rm x"}),
        ("deny", "RunScript", {"script": "rm x", "command": "ls"}),
        ("allow", "RunScript", {"script": "ls"}),
        ("deny", "Peek", {"target": "new.env"}),
        ("allow", "Put", {"target": ".acme/notes.md"}),
        ("ask", "Put", {"target": ".acme/hooks.json"}),
        ("ask", "Write", {"file_path": ".acme/extensions/a/b.js"}),
        ("ask", "Write", {"file_path": str(tmp_path / "moved/hooks.json")}),
        ("ask", "bash", {"command": "echo > .acme/hooks.json"}),
    ]
    actions = [action for action, _ in acme.check(*(each[1:] for each in expected))]
    assert actions == [each[0] for each in expected]


def test_a_shared_tool_name_is_read_in_both_hosts_ways(acme):
    acme.module.write_text(PLUGIN.replace('"Peek"', '"read_file"'))
    verdicts = acme.check(("read_file", {"target": "a.env", "path": "b"}), ("read_file", {"file_path": "%61.%65nv"}))
    assert [action for action, _ in verdicts] == ["deny", "deny"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [(PLUGIN.replace('"Ponder"', '"Bash"'), "different things by the tool 'Bash'"), (f"{PLUGIN}\n1 / 0", "acme")],
    ids=["clashing", "broken"],
)
def test_a_faulty_host_opens_nothing(acme, source, cause):
    acme.module.write_text(source)
    own, write = acme.check(("RunScript", {"script": "ls"}), ("Write", {"file_path": ".acme/hooks.json"}))
    assert own[0] == "deny"
    assert cause in own[1]
    assert write[0] == "deny"


def test_checking_a_command_that_only_reads_loads_no_host(acme):
    done = acme.run("-v", "-m", "permission_system", "check", "git status")
    assert done.stdout.startswith("allow")
    assert re.findall(r"^import '(acme_host|permission_system.plugins.hosts)'", done.stderr, re.MULTILINE) == []
