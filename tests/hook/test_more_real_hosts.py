"""The real opencode, pi and Copilot CLI, and Qwen Code through the example package. A run shows several facts."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

from permission_system import Answer
from permission_system.ledger import journal
from support import ROOT, eventually
from support.distributions import environment_with
from support.hooks import end_residents, kill_with_its_hooks
from support.isolation import isolated
from support.mock_models import DONE, MockModel, Use
from support.tmux import Tmux, needs_tmux
from support.tool_lists import as_names, classed, offered

HEADLESS = {
    "opencode": ["run"],
    "pi": ["--tools", "read,bash,powershell,edit,write,grep,find,ls,codemode,tool_search", "-p"],
    "copilot": ["-p"],
    "qwen": ["--approval-mode", "yolo", "-p"],
}
SUBTASK = {"description": "help", "prompt": "the subtask"}
QWEN_SUBTASK = SUBTASK | {"subagent_type": "general-purpose", "run_in_background": False}
DELEGATING = {
    "opencode": [Use("task", SUBTASK | {"subagent_type": "general"})],
    "pi": [Use("codemode", {"code": "await tools.bash({command: 'mkdir delegated'})"})],  # it has no subagents
    "copilot": [Use("task", SUBTASK | {"agent_type": "general-purpose", "name": "helper", "mode": "sync"})],
    "qwen": [
        Use("tool_search", {"query": "select:agent"}),
        Use("tool_call", {"name": "agent", "arguments": QWEN_SUBTASK}),
    ],
}
# Stands in for Python in the installed hook, and fails in the way that the call names.
FAULTY = """#!/bin/sh
event=$(cat)
case $event in
  *'touch garbage'*) echo '{{"verdict": "yes'; exit;;
  *'touch crash'*) kill -9 $$;;
  *'touch removed'*) exec "$0.removed";;
esac
exec "{python}" "$@" <<END
$event
END
"""
FAULTS = ["touch garbage", "touch crash", "touch removed"]


def shell(host, command):
    if host == "copilot":
        return Use("bash", {"command": command, "description": "a step"})
    return Use("run_shell_command" if host == "qwen" else "bash", {"command": command})


@pytest.fixture
def model():
    with MockModel({}) as model:
        yield model


@pytest.fixture
def prepare(model, tmp_path):
    """Install the hook for a host."""

    def prepare(host, **variables):
        agent, python = isolated(host, model, tmp_path, **variables), sys.executable
        if host == "qwen":
            python = environment_with(ROOT / "docs/examples/qwen", tmp_path / "environment")
        install = [python, "-m", "permission_system", "install", host]
        written = subprocess.run(install, env=agent.environment, capture_output=True, text=True, check=True).stdout
        (faulty := tmp_path / "python").write_text(FAULTY.format(python=python))
        faulty.chmod(0o700)
        file = agent.home / re.search(r"/\S+", written)[0]
        file.write_text(file.read_text().replace(str(python), str(faulty)))
        return agent

    return prepare


@pytest.fixture
def processes():
    with ExitStack() as stack:
        yield lambda pid: stack.callback(kill_with_its_hooks, psutil.Process(pid))


def prompt_for(approver, command):
    return eventually(lambda: [each for each in approver.pending() if each.question.value == command], 60)[0]


@pytest.mark.parametrize("host", HEADLESS)
def test_one_run_is_allowed_denied_asked_about_steered_and_stopped(
    host, prepare, processes, model, approver, project, home
):
    (project / "precious").touch()
    first = ["touch allowed", "rm precious", "mkdir proposed", "mkdir refused", "mkdir orphan", *FAULTS]
    last = ["mkdir stopped", "touch after-stop"]
    steps = [*(shell(host, each) for each in first), *DELEGATING[host], *(shell(host, each) for each in last)]
    model.scripts |= {"do the job": steps, "the subtask": [shell(host, "mkdir delegated")]}
    process = prepare(host).start(*HEADLESS[host], "do the job")
    processes(process.pid)

    prompt = prompt_for(approver, "mkdir proposed")
    session = approver.session(prompt.identity.session_id)
    assert (session.agent, session.project, session.turn_state) == (host, str(project), "running")
    approver.steering.steer(session.session_id, "Mind the gap", message_id="m1", guard=session.guard)
    assert prompt.question.can_edit == (host != "qwen")
    approver.edit(prompt, **{"command": "mkdir approved"} if host != "qwen" else {})
    approver.answer(Answer.deny("Not that one"), prompt_for(approver, "mkdir refused"))
    prompt_for(approver, "mkdir orphan")
    assert approver.steering.ticket(session.session_id, "m1").state == "admitted"
    end_residents(home)
    delegated = prompt_for(approver, "mkdir delegated")
    approver.answer(prompt=delegated)
    stopped = prompt_for(approver, "mkdir stopped")
    results, requests = model.results, len(model.requests)
    approver.steering.stop(session.session_id, turn_id=stopped.identity.turn_id)
    process.communicate(timeout=90)

    made = "proposed" if host == "qwen" else "approved"
    assert sorted(path.name for path in project.iterdir()) == sorted(["allowed", made, "delegated", "precious"])
    assert "policy_deny" in results[1]
    assert "Not that one" in results[3]
    assert [result for result in results[4:8] if not re.search("(?i)block|denied|not found", result)] == []
    assert [request.text.count("Mind the gap") for request in model.requests[2:5]] == [0, 1, 1]
    assert [request.text.count("Keep it tidy") for request in model.requests[2:5]] == [0, 1, 1]
    assert delegated.identity.session_id == session.session_id
    assert (delegated.question.forwarding is not None) == (host != "pi")
    assert (len(model.requests) == requests) == (host in ("opencode", "pi"))  # no hook ends the others' turns
    assert as_names(offered(model.requests[0].body)) - classed(host) == set()
    eventually(lambda: approver.session(session.session_id) is None)


@pytest.fixture
def tmux():
    with Tmux() as tmux:
        yield tmux


@pytest.fixture
def open_pane(prepare, processes, tmux):
    def open_pane(agent, *arguments):
        # As under a wrapper script, a shell stays in the terminal's foreground.
        command = ["sh", "-c", '"$@"; exit', "sh", agent.launcher, *arguments]
        pane = tmux.start(*command, cwd=agent.project, width=140, height=50)
        processes(int(pane.show("pane_pid")))
        return pane

    return open_pane


@needs_tmux
def test_pi_asks_what_is_deferred_in_a_dialog_and_the_inbox_at_once(
    prepare, open_pane, tmux, model, approver, project, home
):
    (home / "policy.json").write_text('{"extends": "starter"}')
    names = ["yes-here", "no-here", "proposed", "no-there"]
    model.scripts["do the job"] = [shell("pi", f"touch {name}") for name in names]
    pane = open_pane(prepare("pi", TMUX=f"{tmux.socket},0,0", TMUX_PANE="%0"), "do the job")

    def ask(name):
        pane.wait_for(f"asks about bash 'touch {name}'", 60)
        return prompt_for(approver, f"touch {name}")

    ask("yes-here")
    pane.keys("Down", "Enter")
    ask("no-here")
    pane.keys("Enter")
    approver.edit(ask("proposed"), command="touch yes-there")
    approver.answer(Answer.deny("Not that one"), ask("no-there"))

    assert "Allow once" not in pane.wait_for(DONE)
    assert sorted(path.name for path in project.iterdir()) == ["yes-here", "yes-there"]
    assert "Not that one" in model.results[3]
    assert [(entry.resolution, entry.decided_by) for entry in approver.audit(4)[:4]] == [
        ("user_approved", "pi's dialog"),
        ("user_denied", "pi's dialog"),
        ("user_approved", "tester"),
        ("user_denied", "tester"),
    ]

    def last_messages():
        events = journal.read(approver.system.ledger, 0).events
        return [each.payload.get("lastMessage") for each in events if each.channel == "turns:ended"]

    assert eventually(last_messages) == [DONE]
    approver.steering.steer(approver.steering.resolve("pi"), "Wake up")
    eventually(lambda: "Wake up" in model.requests[-1].text)


@needs_tmux
def test_opencodes_own_prompt_is_answered_in_its_dialog_or_the_inbox(
    prepare, open_pane, model, approver, project, home
):
    (home / "policy.json").write_text('{"extends": "starter", "permission": {"bash": {"mkdir *": "ask"}}}')
    commands = ["touch unasked", "ls", "mkdir once", "cp unasked there", "cp unasked no", "cp unasked here"]
    commands.append("mkdir escaped")
    model.scripts["do the job"] = [shell("opencode", command) for command in commands]
    agent = prepare("opencode")
    settings = agent.home / ".config/opencode/opencode.json"
    own_rules = {"permission": {"bash": {"*": "ask", "touch *": "allow"}}}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | own_rules))
    pane = open_pane(agent, "--prompt", "do the job")

    approver.answer(prompt=prompt_for(approver, "mkdir once"))
    there = prompt_for(approver, "cp unasked there")
    pane.wait_for("Permission required")
    approver.answer(prompt=there)
    approver.answer(Answer.deny("Not that one"), prompt_for(approver, "cp unasked no"))
    here = prompt_for(approver, "cp unasked here")
    eventually(lambda: "cp unasked here" in pane.capture().partition("Permission required")[2])
    pane.keys("Enter")
    escaped = prompt_for(approver, "mkdir escaped")
    pane.wait_for("keeps waiting")
    eventually(lambda: pane.keys("Escape") or not approver.pending())

    assert sorted(path.name for path in project.iterdir()) == ["here", "once", "there", "unasked"]
    assert "Not that one" in model.results[4]
    assert approver.settled(there).by == "tester"
    assert approver.settled(here).by == "opencode's dialog"
    assert approver.settled(escaped).state == "cancelled"
