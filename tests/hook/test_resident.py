"""The thin client and the life of the resident process."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from permission_system import Answer, PermissionSystem, Policy
from permission_system import config as folders
from permission_system.cli.hosts import HOST
from permission_system.hook import client
from permission_system.hook.agent_host import agent_hosts
from permission_system.hook.resident import MOST_SESSIONS
from support import ROOT, eventually
from support.hooks import HOOK, Running, ScriptedHost, denial, end_residents, relay, residents


@pytest.fixture
def codex(project):
    return ScriptedHost("codex", project)


def test_twenty_hooks_at_once_share_one_detached_private_resident(project, home):
    hosts = [ScriptedHost("codex", project, f"s{number}", SECRET="of the first hook") for number in range(20)]
    spare, inherited = os.pipe()
    hooks = [
        host.start(host.shell_call("rm x" if at % 2 else "ls"), pass_fds=[inherited]) for at, host in enumerate(hosts)
    ]
    os.close(inherited)

    assert [bool(denial(hook.output())) for hook in hooks] == [False, True] * 10
    assert os.read(spare, 1) == b""  # the resident keeps none of a host's pipes open
    os.close(spare)
    (resident,) = map(psutil.Process, residents(home))
    with PermissionSystem() as system:
        assert len({session.host_id for session in system.steering.sessions()}) == 1
    assert os.getsid(resident.pid) != os.getsid(0) and resident not in psutil.Process().children(recursive=True)
    assert "SECRET" not in resident.environ()
    assert resident.net_connections("inet") == []
    files = [home / "state/hook", *(home / "state/hook").iterdir()]
    assert [path for path in files if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_killing_the_resident_blocks_the_waiting_call_and_the_next_works(codex, approver, home):
    hook = codex.shell("mkdir a")
    approver.prompt()
    end_residents(home)

    status, output, errors = hook.finish()
    assert (status, output, "ended before it answered" in errors) == (2, "", True)
    assert codex.shell("ls").output() == {}
    assert approver.pending() == []


def test_bad_input_blocks_and_names_its_cause(codex):
    call = codex.shell_call("ls")
    causes = {
        "is empty": b" \n",
        "not JSON": b'{"hook_event_name": "PreToolUse"',
        "can be read": b"[" * 100_000,
        "not a JSON object": b"[]",
        "limit of 16 MiB": codex.shell_call("x" * client.MAX_INPUT),
        "hook_event_name: Field required": {},
        "tool_input: Input should be a valid dictionary": call | {"tool_input": "ls"},
        "needs both": codex.event("PreToolUse", tool_name="Bash"),
        "'BeforeTool' is not an event": call | {"hook_event_name": "BeforeTool"},
        "cwd: ": call | {"cwd": "/a\0b"},
        "session id": call | {"session_id": "a\nb"},
    }
    for cause, event in causes.items():
        status, output, errors = codex.start(event).finish()
        assert (status, output, cause in errors) == (2, "", True), errors
    status, _, errors = Running([*HOOK, "cursor"], json.dumps(call).encode()).finish()
    assert (status, "claude-code|codex|gemini" in errors) == (2, True)
    assert "policy_deny" in denial(
        codex.start(b"\xef\xbb\xbf" + json.dumps(codex.shell_call("rm é")).encode()).output()
    )
    assert codex.send("PostToolUse", tool_response="half a pair: \ud83d") == {}


def test_a_failure_blocks_calls_but_never_keeps_an_agent_from_finishing(codex, home):
    (home / "settings.json").write_text("{broken")
    status, _, errors = codex.shell("ls").finish()
    assert (status, "settings.json" in errors) == (2, True)
    assert codex.start(codex.event("Stop")).finish()[0] == 1

    (home / "settings.json").write_text("{}")
    assert codex.shell("ls").output() == {}


def test_the_clients_lists_agree_with_the_hosts():
    gating = {name for host in agent_hosts().values() for name, kind in host.events.items() if kind == "before_tool"}
    assert gating.isdisjoint(client.NOTHING_TO_BLOCK)
    first = {name for host in ("claude-code", "codex", "gemini") for name in agent_hosts()[host].events}
    assert first - set(client.NOTHING_TO_BLOCK) == {"PreToolUse", "BeforeTool", "PermissionRequest"}
    assert list(HOST.choices) == list(agent_hosts())


def test_the_client_imports_nothing_that_costs(codex):
    codex.shell("ls").output()

    def imported(*arguments):
        command = [sys.executable, "-I", "-X", "importtime", *arguments]
        errors = Running(command, json.dumps(codex.shell_call("ls")).encode()).finish()[2]
        return {line.rpartition("|")[2].strip() for line in errors.splitlines()}

    added = imported("-m", "permission_system", "hook", "codex") - imported("-c", "import runpy")
    assert {name for name in added if not name.startswith("permission_system")} == {"_socket"}


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"XDG_STATE_HOME": "/var/states"},
        {"XDG_STATE_HOME": "relative", "PERMISSION_SYSTEM_HOME": ""},
        {"PERMISSION_SYSTEM_HOME": "~/moved/"},
        {"PERMISSION_SYSTEM_HOME": "relative"},
    ],
)
def test_the_client_agrees_on_where_state_lives(variables, monkeypatch):
    for name in ("PERMISSION_SYSTEM_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Path(client.locate()[0]) == folders.state_dir() / "hook"


def test_a_home_too_long_for_a_socket_path_works(project, tmp_path):
    deep = tmp_path / ("long é" * 30)
    deep.mkdir()
    (deep / "policy.json").write_text('{"permission": {"*": "deny"}}')
    assert "policy_deny" in denial(ScriptedHost("codex", project, PERMISSION_SYSTEM_HOME=deep).shell("ls").output())


def test_each_call_brings_its_own_policy_ledger_folders_and_parent(project, tmp_path, home, approver):
    (project / "strict.json").write_text('{"permission": {"*": "deny"}}')
    strict = ScriptedHost("codex", project, PERMISSION_SYSTEM_POLICY="strict.json")
    assert denial(strict.shell("ls").output())
    assert ScriptedHost("codex", project).shell("ls").output() == {}

    moved = ScriptedHost("codex", project, arguments=["--wait", "0"], CODEX_HOME=tmp_path / "moved")
    assert denial(moved.shell(f"touch {tmp_path}/moved/hooks.json").output())
    assert ScriptedHost("codex", project).shell(f"touch {tmp_path}/moved/hooks.json").output() == {}

    hook = ScriptedHost("codex", project, PERMISSION_SYSTEM_LEDGER="sqlite:///other.db").shell("mkdir a")
    with PermissionSystem(ledger=f"sqlite:///{project}/other.db") as other:
        prompt = eventually(lambda: other.inbox.pending().items)[0]
        assert approver.pending() == []
        other.inbox.answer(prompt.identity, Answer.allow(), by="tester")
    assert hook.output() == {}

    policy = Policy.from_dict({"permission": {"*": "allow", "bash": {"*": "allow", "date": "deny"}}})
    with (
        PermissionSystem(policy) as system,
        system.session(project, ui=lambda p: Answer.deny(f"no, {p.agent}")) as parent,
    ):
        child = ScriptedHost("claude-code", project, **parent.child_env("reviewer"))
        assert "no, reviewer" in denial(child.shell("mkdir a", tool_use_id="1").output())
        assert "policy_deny" in denial(child.shell("date").output())
    assert ScriptedHost("codex", project).shell("date").output() == {}
    assert len(residents(home)) == 1

    remote = ScriptedHost(
        "codex", project, PERMISSION_SYSTEM_SERVER="not an address", PERMISSION_SYSTEM_TOKEN="made-up"
    )
    assert "PERMISSION_SYSTEM_SERVER" in denial(remote.shell("mkdir a").output())


def test_a_host_under_a_tenants_session_has_that_tenant_and_can_end(project):
    with PermissionSystem() as system, system.session(project, ui=lambda _: Answer.deny(), tenant="acme") as parent:
        host = ScriptedHost("claude-code", project, **parent.child_env())
        host.send("UserPromptSubmit", prompt="Go")
        eventually(lambda: [each.session_id for each in system.steering.sessions()] == ["tenant:acme/session-1"])
        host.send("SessionEnd")
        eventually(lambda: system.steering.sessions() == [])


def test_a_tilde_in_the_policy_is_each_hooks_own_home(project, tmp_path, home):
    (home / "policy.json").write_text('{"permission": {"*": "allow", "path": {"~/keys/*": "deny"}}}')
    assert ScriptedHost("codex", project).shell(f"cat {tmp_path}/other/keys/a").output() == {}
    assert denial(
        ScriptedHost("codex", project, HOME=tmp_path / "other").shell(f"cat {tmp_path}/other/keys/a").output()
    )


def test_an_idle_resident_leaves_but_not_with_a_prompt_and_grants_outlive_it(codex, approver, home):
    (home / "settings.json").write_text('{"hookIdleMs": 300}')
    hook = codex.shell("mkdir a")
    prompt = approver.prompt()
    with pytest.raises(psutil.TimeoutExpired):
        psutil.Process(residents(home)[0]).wait(1.5)
    approver.answer(Answer.allow("session"), prompt)
    assert hook.output() == {}
    eventually(lambda: not residents(home))

    assert codex.shell("mkdir a").output() == {}
    codex.send("SessionEnd")
    assert approver.system.grants.all() == []


def test_an_upgrade_replaces_the_resident_once_no_prompt_waits(codex, approver, home, tmp_path):
    # An installation of its own, which borrows this one's libraries.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = (tmp_path / "venv/lib").glob("*/site-packages")
    shutil.copytree(ROOT / "permission_system", packages / "permission_system")
    (packages / "borrowed.pth").write_text("\n".join(sys.path[1:]))
    ScriptedHost("codex", codex.folder, "another installation's").shell("ls").output()
    (ours,) = residents(home)
    codex.command[0] = tmp_path / "venv/bin/python"
    hook = codex.shell("mkdir a")
    prompt = approver.prompt()
    (old,) = set(residents(home)) - {ours}

    (packages / "permission_system-9.dist-info").mkdir()
    encoder = packages / "permission_system/plugins/hosts/codex.py"
    encoder.write_text(encoder.read_text().replace("reply.reason}", '"upgraded"}'))

    assert "policy_deny" in denial(codex.shell("rm a").output())
    approver.answer(prompt=prompt)
    assert hook.output() == {}
    assert denial(codex.shell("rm a").output()) == "upgraded"
    assert old not in residents(home)

    end_residents(home)
    encoder.write_text("raise ImportError('half installed')")
    status, _, errors = codex.shell("ls").finish()
    assert (status, "cannot start: ImportError: half installed" in errors) == (2, True)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_hook_that_dies_withdraws_its_prompt(ending, codex, approver):
    hook = codex.shell("mkdir a")
    prompt = approver.prompt()
    hook.process.send_signal(ending)

    assert hook.finish()[0] == {signal.SIGKILL: -9, signal.SIGTERM: 2}[ending]
    assert approver.settled(prompt).state == "cancelled"
    assert approver.audit()[0].resolution == "cancelled"


def test_a_host_that_dies_withdraws_its_prompt_and_its_session(codex, approver):
    host = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])", *codex.command]
    running = Running(host, json.dumps(codex.shell_call("mkdir a")).encode())
    prompt = approver.prompt()
    running.process.kill()

    assert "cancelled" in denial(json.loads(running.finish()[1]))
    assert approver.settled(prompt).state == "cancelled"
    eventually(lambda: approver.session(codex.session) is None)


def test_old_sessions_make_room_but_none_with_a_prompt(codex, approver):
    hook = codex.shell("mkdir a")
    prompt = approver.prompt()
    for number in range(MOST_SESSIONS + 5):
        relay("codex", codex.event("SessionStart", session_id=f"other-{number}"))

    assert len(approver.steering.sessions()) == MOST_SESSIONS
    approver.answer(prompt=prompt)
    assert hook.output() == {}
