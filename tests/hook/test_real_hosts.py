"""The real CLIs, headless, with the hook that `install` writes and a scripted model."""

import json
from importlib.resources import files

import pytest

from permission_system import Answer
from support import cli, eventually
from support.hooks import end_residents
from support.isolation import isolated
from support.mock_models import DONE, MockModel, Use

HOSTS = ["claude-code", "codex", "gemini"]
STARTER = files("permission_system.policy") / "presets/starter.jsonc"
HEADLESS = {
    "claude-code": ["--permission-mode", "default", "-p"],
    "codex": ["exec", "--skip-git-repo-check", "-s", "danger-full-access"],
    "gemini": ["--approval-mode", "yolo", "-p"],
}


def shell(host, command, **more):
    tool, key = {"claude-code": ("Bash", "command"), "codex": ("exec_command", "cmd")}.get(
        host, ("run_shell_command", "command")
    )
    return Use(tool, {key: command, **more})


@pytest.fixture
def model():
    with MockModel({}) as model:
        yield model


@pytest.fixture
def begin(model, tmp_path):
    """Start a host on a script."""
    processes = []

    def begin(host, *steps, options=()):
        model.scripts["do the job"] = list(steps)
        agent = isolated(host, model, tmp_path)
        assert cli("install", host, env=agent.environment).returncode == 0
        processes.append(agent.start(*HEADLESS[host], *options, "do the job"))
        return processes[-1]

    yield begin
    for process in processes:
        process.terminate()
        process.communicate()


def finish(process):
    return process.communicate(timeout=90)[0]


@pytest.mark.parametrize("host", HOSTS)
def test_calls_are_allowed_denied_asked_about_and_steered(host, begin, model, approver, project, home):
    (project / "precious").touch()
    commands = ["touch allowed", "rm precious", "mkdir proposed", "mkdir refused", "touch after-error"]
    process = begin(host, *(shell(host, command) for command in commands))

    first = approver.prompt()
    session = approver.session(first.identity.session_id)
    assert (session.agent, session.project, session.turn_state) == (host, str(project), "running")
    approver.steering.steer(session.session_id, "Mind the gap", message_id="m1", guard=session.guard)
    assert approver.edit(first, command="mkdir approved").state == "answered"
    second = approver.prompt()
    (home / "policy.json").write_text("{broken")
    approver.answer(Answer.deny("Not that one"), second)

    assert DONE in finish(process)
    assert sorted(path.name for path in project.iterdir()) == ["allowed", "approved", "precious"]
    assert "policy_deny" in model.results[1]
    assert "Not that one" in model.results[3]
    assert "policy.json" in model.results[4]
    assert [request.text.count("Mind the gap") for request in model.requests[2:5]] == [0, 1, 1]
    assert [request.text.count("Keep it tidy") for request in model.requests[2:5]] == [0, 1, 1]
    assert "The user edited this call" in model.requests[3].text
    ticket = approver.steering.ticket(session.session_id, "m1")
    assert (ticket.state, ticket.turn_id) == ("admitted", session.turn_id)
    assert {(entry.session_id, entry.turn_id) for entry in approver.audit(5)} == {(session.session_id, session.turn_id)}
    eventually(lambda: approver.session(session.session_id) is None)


@pytest.mark.parametrize("host", HOSTS)
def test_a_dead_resident_blocks_one_call_and_stop_ends_the_rest(host, begin, model, approver, project, home):
    process = begin(host, *(shell(host, command) for command in ("mkdir one", "mkdir two", "touch three")))
    first = approver.prompt()
    end_residents(home)
    second = eventually(lambda: [prompt for prompt in approver.pending() if prompt.ref != first.ref])[0]

    approver.steering.stop(second.identity.session_id, turn_id=second.identity.turn_id)

    finish(process)
    assert list(project.iterdir()) == []
    assert "resident process ended" in model.results[0]
    assert len(model.requests) == (4 if host == "codex" else 2)  # no hook can end Codex's turn


@pytest.mark.parametrize("host", ["claude-code", "codex"])
def test_a_subagent_asks_under_its_own_id(host, begin, model, approver, project):
    model.scripts["the subtask"] = [shell(host, "mkdir by-subagent")]
    if host == "codex":
        delegate = Use("spawn_agent", {"message": "the subtask"}, "multi_agent_v1")
    else:
        delegate = Use("Agent", {"description": "help", "prompt": "the subtask", "subagent_type": "general-purpose"})
    process = begin(host, delegate, shell(host, "until test -d by-subagent; do sleep 0.1; done"))

    prompt = approver.prompt()
    approver.answer(prompt=prompt)

    finish(process)
    subagent = prompt.question.forwarding
    entry = next(entry for entry in approver.audit() if entry.resolution == "user_approved")
    assert (entry.session_id, entry.agent_name) == (subagent.requester_session_id, subagent.requester_agent_name)
    assert entry.turn_id and entry.session_id != prompt.identity.session_id
    assert (project / "by-subagent").is_dir()


def test_every_file_of_a_codex_patch_is_gated_and_a_workdir_does_not_move_the_project(begin, model, project, home):
    (home / "policy.json").write_text(
        json.dumps({"permission": {"*": "allow", "path": {"*.env": "deny"}, "external_directory": "deny"}})
    )
    patch = "*** Begin Patch\n*** Add File: fine\n+a\n*** Add File: {}\n+b\n*** End Patch"
    steps = [Use("apply_patch", patch.format(name)) for name in ("prod.env", "other")]

    finish(begin("codex", *steps, shell("codex", "touch outside", workdir=str(project.parent))))

    assert ["policy_deny" in result for result in model.results] == [True, False, True]
    assert sorted(path.name for path in project.iterdir()) == ["fine", "other"]
    assert not (project.parent / "outside").exists()


def test_the_starter_policy_allows_codexs_bookkeeping_under_the_names_its_hook_gives(begin, model, approver, home):
    (home / "policy.json").write_text(STARTER.read_text())
    script = "await tools.clock__curr_time({}); await tools.goals__get_goal({}); await tools.list_mcp_resources({})"
    steps = [Use("sleep", {"duration_ms": 1}, "clock"), Use("list_agents", {}, "collaboration"), Use("exec", script)]

    finish(begin("codex", *steps, options=["-m", "gpt-6-sol"]))

    assert [entry.resolution for entry in approver.audit()] == ["policy_allow"] * 5


def test_codex_itself_confirms_the_trust_that_doctor_reports(model, tmp_path):
    (tmp_path / "link").symlink_to("user/.codex")
    agent = isolated("codex", model, tmp_path, CODEX_HOME=str(tmp_path / "link"))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/codex").symlink_to(agent.launcher)
    options = {"env": agent.environment | {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}, "cwd": agent.project}
    cli("install", "codex", **options)
    assert cli("doctor", **options).returncode == 0

    config = agent.home / ".codex/config.toml"
    config.write_text(config.read_text().replace("sha256:", "sha256:0", 1))

    doctor = cli("doctor", **options)
    assert (doctor.returncode, "Codex skips it" in doctor.stdout) == (1, True)
