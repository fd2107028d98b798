"""A whole stretch away from the desk: the real Claude Code, the real `serve`, and nothing but chat."""

import json
import re
import subprocess
import time
from pathlib import Path

import psutil

from permission_system.events.audit import read_entries
from support import COMMAND, cli, eventually
from support.chat_services import ANN
from support.hooks import end_residents, kill_with_its_hooks
from support.isolation import isolated
from support.mock_models import MockModel, Use
from support.tmux import Tmux, needs_tmux

POLICY = {"permission": {"*": "allow", "bash": {"*": "allow", "mkdir *": "ask"}}}
OPTIONS = [{"label": "SQLite", "description": "small"}, {"label": "Postgres", "description": "big"}]
QUESTION = {"question": "Which database?", "header": "Database", "multiSelect": False, "options": OPTIONS}


def bash(command):
    return Use("Bash", {"command": command})


def until(name):
    return bash(f"touch at-{name}; until test -e {name}; do sleep 0.05; done")


@needs_tmux
def test_claude_code_is_answered_corrected_and_stopped_from_chat(new_desk, chat, home, tmp_path):
    desk = new_desk
    (home / "policy.json").write_text(json.dumps(POLICY))
    model, tmux = desk.enter_context(MockModel({})), desk.enter_context(Tmux())
    agent = isolated("claude-code", model, tmp_path)
    project = agent.project
    code = desk.invite("ann")
    server = subprocess.Popen([*COMMAND, "serve", "--services-only"], stdout=subprocess.DEVNULL)
    desk.callback(server.wait)
    desk.callback(server.kill)
    assert cli("install", "claude-code", env=agent.environment).returncode == 0
    desk.callback(end_residents, home)
    pane = tmux.start(agent.launcher, "--permission-mode", "default", cwd=project, width=140, height=50)
    desk.callback(kill_with_its_hooks, psutil.Process(int(pane.show("pane_pid"))))
    desk.pair(ANN, code)
    chat.say(ANN, "away on")
    chat.find(ANN, "Away is on")

    def was_told(words):
        return eventually(lambda: any(words in request.text for request in list(model.requests)))

    model.scripts["the subtask"] = [bash("mkdir by-subagent")]
    model.scripts["build the shop"] = [
        Use("AskUserQuestion", {"questions": [QUESTION]}),
        Use("EnterPlanMode", {}),
        Use("AskUserQuestion", {"questions": [QUESTION | {"question": "And for tests?"}]}),
        Use("ExitPlanMode", {}),
        bash("mkdir by-agent"),
        Use("Agent", {"description": "help", "prompt": "the subtask", "run_in_background": True}),
        until("corrected"),
        until("stopped"),
        bash("touch too-late"),
    ]
    pane.wait_for("mode on", 60)
    pane.type("build the shop")
    pane.wait_for("build the shop")
    time.sleep(0.2)  # an Enter that comes right after other keys is taken for part of a paste
    pane.keys("Enter")

    card = chat.find(ANN, "Question", "Task: build the shop", "Which database?")
    chat.tap(ANN, card, next(label for label in card.buttons if "Postgres" in label))
    assert was_told('"Which database?"="Postgres"')

    card = chat.find(ANN, "And for tests?")
    plan = Path(re.findall(r"/\S+/plans/\S+\.md", model.requests[-1].text)[-1])
    plan.parent.mkdir(parents=True, exist_ok=True)
    plan.write_text("1. Make two folders")
    chat.say(ANN, "In memory", card)
    assert was_told("In memory")
    chat.tap(ANN, chat.find(ANN, "Plan to review", "1. Make two folders"), "Start")
    assert was_told("approved your plan")

    for folder in ("by-agent", "by-subagent"):
        chat.tap(ANN, card := chat.find(ANN, "Permission required", f"$ mkdir {folder}"), "Allow once")
        eventually((project / folder).exists)
        chat.edited(card, "Allowed once")

    eventually((project / "at-corrected").exists)
    chat.say(ANN, "agents")
    chat.tap(ANN, chat.find(ANN, "1. working"), "Open 1")
    notice = chat.find(ANN, "Working")
    chat.say(ANN, "Call it the store", notice)
    receipt = chat.find(ANN, "is queued")
    (project / "corrected").touch()
    assert was_told("Call it the store")
    chat.edited(receipt, "The agent has your message")

    eventually((project / "at-stopped").exists)
    chat.tap(ANN, notice, "Stop")
    chat.edited(notice, "Told to stop")
    (project / "stopped").touch()
    chat.edited(notice, "Stopped")

    assert not (project / "too-late").exists()
    assert [each.decided_by for each in read_entries() if "mkdir" in (each.value or "")] == ["ann (Telegram)"] * 2
