"""opencode, pi and Copilot CLI without the programs themselves: our file for each, their tools and their events."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from permission_system import Answer, HookEvent, Policy
from permission_system.cli import cli
from permission_system.hook.agent_host import find_host
from support import eventually
from support.hooks import Running, ScriptedHost

HOSTS = ["opencode", "pi", "copilot"]


def run(*arguments, status=0):
    result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize("name", HOSTS)
def test_the_file_is_written_repaired_and_deleted(name):
    file = find_host(name).settings_file()
    assert "Would write" in run("install", name, "--dry-run")
    assert not file.exists()
    run("install", name)
    written = file.read_text()

    file.write_text(written.replace("86460", "5"))
    assert "it was edited" in run("doctor", name, status=1)
    run("install", name)
    assert file.read_text() == written

    assert "Deleted" in run("uninstall", name)
    assert list(file.parent.iterdir()) == []
    assert "not installed" in run("uninstall", name)


def test_someone_elses_file_of_that_name_is_left_alone():
    file = find_host("pi").settings_file()
    file.parent.mkdir(parents=True)
    file.write_text("// mine")
    with pytest.raises(AssertionError, match="did not write it"):
        run("install", "pi")
    run("uninstall", "pi")
    assert file.read_text() == "// mine"


@pytest.mark.parametrize(
    ("name", "file", "settings"),
    [
        ("pi", ".pi/agent/settings.json", {"extensions": ["-extensions/permission-system.js"]}),
        ("pi", ".pi/agent/settings.json", {"extensions": ["!*.js"]}),
        ("copilot", ".copilot/settings.json", {"disableAllHooks": True}),
    ],
)
def test_a_setting_that_switches_the_hook_off_is_found(name, file, settings):
    (check,) = find_host(name).checks().values()
    assert check() is None
    (path := Path.home() / file).parent.mkdir(parents=True)
    path.write_text(json.dumps(settings))
    assert str(path) in check()


@pytest.mark.parametrize("moved", [False, True])
def test_no_rule_lets_an_agent_change_our_file_or_what_runs_beside_it(moved, project, tmp_path, monkeypatch):
    for variable in ("XDG_CONFIG_HOME", "PI_CODING_AGENT_DIR", "COPILOT_HOME") if moved else ():
        monkeypatch.setenv(variable, str(tmp_path / variable))
    ours = [find_host(name).settings_file() for name in HOSTS]
    beside = [file.with_name("other.js") for file in ours] + [ours[1].parents[1] / "settings.json"]
    local = ["opencode.json", ".opencode/tools/a.ts", ".opencode/agents/a.md", ".pi/extensions/a.ts"]
    local += [".pi/settings.json", ".github/hooks/a.json", ".github/copilot/settings.local.json"]
    policy = Policy.from_dict({"permission": {"*": "allow", "external_directory": "allow"}})
    calls = [("create", {"path": str(path)}) for path in (*ours, *beside, *local)]
    calls += [("bash", {"command": f"rm -r {file.parent}"}) for file in ours]
    assert [call for call in calls if policy.check(*call, cwd=project).action != "ask"] == []


def judged(name, fields, project):
    event = find_host(name).decode(fields)
    rules = {"mcp": {"notes:*": "deny", "my_notes:drop": "deny", "my-notes:drop": "deny"}}
    policy = Policy.from_dict({"extends": "starter", "permission": rules})
    return policy.check(event["tool_name"], event["tool_input"], cwd=project).action


PATCH = "*** Begin Patch\n*** Add File: .env\n+a\n*** End Patch"


@pytest.mark.parametrize(
    ("tool", "arguments", "action"),
    [
        ("notes-drop", {}, "deny"),
        ("notes-drop-all", {}, "deny"),
        ("my-notes-drop", {}, "deny"),
        ("other-drop", {}, "ask"),
        ("apply_patch", PATCH, "deny"),
        ("view", '{"path": ".env"}', "deny"),
        ("view", {"name": "not a file"}, "ask"),
        ("str_replace_editor", {"command": "view", "path": "a"}, "allow"),
        ("str_replace_editor", {"command": "insert", "path": "a"}, "ask"),
        ("write_bash", {"input": "cat .env"}, "deny"),
        ("rg", {"pattern": "a", "glob": ".e*", "output_mode": "content"}, "deny"),
        ("sql", {"query": "select * from todos"}, "allow"),
        ("sql", {"query": "ATTACH 'a.db' AS a"}, "ask"),
    ],
)
def test_copilots_calls(tool, arguments, action, project):
    (project / ".env").touch()
    assert judged("copilot", {"toolName": tool, "toolArgs": arguments}, project) == action


@pytest.mark.parametrize(
    ("name", "tool", "arguments", "servers"),
    [
        ("opencode", "notes_drop", {}, ["notes"]),
        ("opencode", "my_notes_drop", {}, ["my.notes"]),
        ("opencode", "my_notes_drop", {}, ["my", "my_notes"]),
        ("opencode", "apply_patch", {"patchText": PATCH}, ["apply"]),
        ("pi", "grep", {"pattern": "a", "glob": "././*"}, []),
    ],
)
def test_a_denied_call_is_known_in_a_shims_spelling(name, tool, arguments, servers, project):
    subprocess.run(["git", "init", "-q", project], check=True)
    (project / ".env").touch()
    (project / ".gitignore").write_text(".env\n")
    assert judged(name, {"tool_name": tool, "tool_input": arguments, "mcp_servers": servers}, project) == "deny"


@pytest.mark.parametrize(
    ("name", "written"), [("my key", "my\u00a0key"), ("al\u2019s", "al's"), ("1\u202fPM.png", "1 PM.png")]
)
def test_a_file_is_denied_under_a_look_alike_name_that_pi_would_open(name, written, project):
    (project / name).touch()
    policy = Policy.from_dict({"permission": {"*": "allow", "path": {f"*/{name}": "deny"}}})
    assert policy.check("read", {"path": written}, cwd=project).action == "deny"


def test_copilots_nested_subagents_belong_to_the_session():
    copilot = find_host("copilot")
    events = [{"sessionId": id, "agentId": id, "parentAgentId": parent} for id, parent in (("a", "top"), ("b", "a"))]
    assert [copilot.decode(event)["session_id"] for event in events] == ["top", "top"]


def test_our_allow_is_withheld_where_it_would_beat_a_deny_rule_of_copilots(project):
    def overreaches(tool, input, *argv):
        call = HookEvent("preToolUse", cwd=str(project), tool_name=tool, tool_input=input)
        return find_host("copilot").allow_overreaches(call, os.environ, ["copilot", *argv])

    assert not overreaches("bash", {"command": "ls"})
    assert overreaches("bash", {"command": "ls"}, "--deny-tool=shell(ls)")
    assert overreaches("bash", {"command": "ls", "requestSandboxBypass": True})
    (settings := Path.home() / ".copilot/settings.json").parent.mkdir()
    settings.write_text('// mine\n{"deniedUrls": ["a.example"]}')
    assert overreaches("web_fetch", {"url": "https://a.example"})
    assert not overreaches("view", {"path": "a"})


def test_ctrl_c_in_copilot_withdraws_the_prompt(approver, project):
    run("install", "copilot")
    command = json.loads(find_host("copilot").settings_file().read_text())["hooks"]["preToolUse"][0]["command"]
    call = {"sessionId": "one", "toolName": "bash", "toolArgs": {"command": "mkdir a"}}
    hook = Running(command, json.dumps(call).encode(), shell=True, cwd=project)
    approver.prompt()

    (transcript := Path.home() / ".copilot/session-state/one/events.jsonl").parent.mkdir(parents=True)
    transcript.write_text('{"type":"abort","data":{"reason":"user_initiated"}}\n')

    assert json.loads(hook.finish()[1].splitlines()[-1])["permissionDecision"] == "deny"
    eventually(lambda: not approver.pending())


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
def test_the_relay_denies_when_the_hook_hangs_or_says_anything_but_a_reply(tmp_path):
    commands = ["sleep 60", "true", "echo null", "echo '{}'", """echo '{"verdict": true}'"""]
    handlers = {str(number): {"command": command, "timeout": 1} for number, command in enumerate(commands)}
    trying = 'for (const name in HANDLERS) console.log((await relay(name, { a: "a".repeat(1e6) })).verdict);'
    (script := tmp_path / "shim.mjs").write_text(find_host("pi").own_file(handlers) + trying)
    assert subprocess.check_output(["node", script], text=True).split() == ["deny"] * len(commands)


def test_a_note_on_a_call_that_fails_in_opencode_goes_with_the_next_message(project, approver):
    host = ScriptedHost("opencode", project)
    call = {"tool_name": "bash", "tool_input": {"command": "mkdir a"}, "tool_use_id": "1"}
    running = host.start(host.event("tool.execute.before", **call))
    approver.answer(Answer.allow(note="Keep it tidy"))
    assert running.output()["verdict"] == "allow"
    assert "Keep it tidy" in host.send("chat.message", prompt="Go on")["context"]
    assert "Keep it tidy" not in str(host.send("chat.message", prompt="And on"))
