"""What a person at each real CLI sees and can do while a prompt waits."""

import json
import os
import re
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from permission_system import Answer, AskAnswer, PlanAnswer, Refusal
from permission_system.ledger.clients import Follower
from permission_system.terminals.agents import recorded_state, state_folder
from support import cli, eventually
from support.isolation import isolated
from support.mock_models import DONE, MockModel, Use
from support.tmux import Tmux, needs_tmux

pytestmark = needs_tmux

READY = {"claude-code": "mode on", "codex": "GPT-5.5", "gemini": "Type your message"}
DIALOG = "Do you want to proceed?"
OPTIONS = [{"label": "SQLite", "description": "small"}, {"label": "Postgres", "description": "large"}]
QUESTIONS = {"questions": [{"question": "Which database?", "header": "Database", "options": OPTIONS}]}
QUESTION = Use("AskUserQuestion", QUESTIONS)


class Screen:
    def __init__(self, pane, model):
        self.pane, self.model = pane, model

    def say(self, words, *steps):
        self.model.scripts[words] = list(steps)
        self.pane.type(words)
        self.pane.wait_for(words)
        # An agent takes an Enter that comes soon after other keys for part of a paste. How soon depends on its load.
        time.sleep(0.2)
        for _ in range(6):
            self.pane.keys("Enter")
            with suppress(AssertionError):
                return eventually(lambda: any(words in request.text for request in self.model.requests), 10)
        pytest.fail(f"the message was not submitted:\n{self.pane.capture()}")

    def choose(self, key, dialog=DIALOG):
        """A dialog ignores keys for a moment after it opens."""
        while dialog in self.pane.capture():
            self.pane.keys(key)
            with suppress(AssertionError):
                eventually(lambda: dialog not in self.pane.capture(), 1)

    def state(self):
        return (recorded_state(state_folder(), os.getpgid(int(self.pane.show("pane_pid")))) or [None])[0]


def kill_with_its_hooks(host):
    """A last hook would start a resident process after the test."""
    for process in [host, *host.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def open_screen(tmp_path):
    with MockModel({}) as model, Tmux() as tmux, ExitStack() as hosts:

        def open_screen(host, *arguments):
            agent = isolated(host, model, tmp_path, TMUX=f"{tmux.socket},0,0", TMUX_PANE="%0")
            assert cli("install", host, env=agent.environment).returncode == 0
            pane = tmux.start(agent.launcher, *arguments, cwd=agent.project, width=140, height=50)
            hosts.callback(kill_with_its_hooks, psutil.Process(int(pane.show("pane_pid"))))
            pane.wait_for(READY[host], 60)
            return Screen(pane, model)

        yield open_screen


def bash(command):
    return Use("Bash", {"command": command})


def is_idle(approver, prompt):
    return approver.session(prompt.identity.session_id).turn_state == "idle"


def test_the_first_answer_closes_both_claude_codes_dialog_and_the_inbox(open_screen, approver, project):
    screen = open_screen("claude-code")
    pane = screen.pane

    def ask(words, *steps):
        screen.say(words, *steps)
        pane.wait_for(DIALOG)
        return approver.prompt()

    def outcome_of(prompt):
        outcome = approver.settled(prompt)
        eventually(lambda: is_idle(approver, prompt) and DIALOG not in pane.capture())
        return outcome.state, outcome.by

    prompt = ask("inbox allows", bash("mkdir one"))
    assert "permission-system inbox" in pane.capture()
    assert screen.state() == "waiting"
    assert approver.answer(prompt=prompt).state in ("resolving", "answered")
    assert outcome_of(prompt) == ("answered", "tester")
    assert screen.state() == "done"

    prompt = ask("inbox denies", bash("mkdir two"))
    approver.answer(Answer.deny("Use another name"), prompt)
    assert outcome_of(prompt) == ("rejected", "tester")
    assert "Use another name" in screen.model.results[-1]

    prompt = ask("dialog allows, inbox is late", bash("mkdir three; until test -e go; do sleep 0.1; done"))
    screen.choose("1")
    eventually((project / "three").exists)
    late = cli("answer", prompt.ref, "--deny")
    assert (late.returncode, late.stdout) == (1, "")
    assert "already answered, by Claude Code's dialog" in late.stderr
    eventually(lambda: screen.state() == "working")
    (project / "go").touch()
    assert outcome_of(prompt) == ("answered", "Claude Code's dialog")

    prompt = ask("dialog denies", bash("mkdir four"))
    screen.choose("2")
    assert outcome_of(prompt) == ("rejected", "Claude Code's dialog")
    with pytest.raises(Refusal, match="already_resolved"):
        approver.answer(prompt=prompt)

    prompt = ask("allowed, then interrupted", bash("mkdir five; sleep 60"))
    approver.answer(prompt=prompt)
    eventually((project / "five").exists)
    pane.keys("Escape")
    assert outcome_of(prompt) == ("answered", "tester")

    prompt = ask("stopped from elsewhere", bash("mkdir six"))
    approver.steering.stop(prompt.identity.session_id, turn_id=prompt.identity.turn_id, wait=20)
    assert outcome_of(prompt) == ("cancelled", None)

    screen.model.scripts["the subtask"] = [bash("mkdir seven")]
    prompt = ask("delegate", Use("Agent", {"description": "help", "prompt": "the subtask"}))
    assert prompt.dialog_only
    screen.choose("2")
    assert outcome_of(prompt) == ("rejected", "Claude Code's dialog")

    assert sorted(path.name for path in project.iterdir()) == ["five", "go", "one", "three"]
    assert [entry.resolution for entry in approver.audit(8)] == [
        *("user_approved", "user_denied", "user_approved", "user_denied", "user_approved"),
        *("cancelled", "policy_allow", "user_denied"),
    ]


def test_an_edit_closes_claude_codes_dialog_and_two_approvers_get_none(open_screen, approver, project, home):
    rules = {"mkdir *": "ask", "touch *": {"action": "ask", "approvers": 2}}
    (home / "policy.json").write_text(json.dumps({"permission": {"bash": rules}}))
    screen = open_screen("claude-code")
    screen.say("go on", bash("mkdir proposed"), bash("touch grave"))
    screen.pane.wait_for(DIALOG)
    approver.edit(approver.prompt(), command="mkdir edited")
    grave = eventually(lambda: [each for each in approver.pending() if each.question.approvers == 2])[0]
    assert not grave.needs_confirmation
    approver.answer(prompt=grave)
    assert DIALOG not in screen.pane.capture()
    approver.inbox.answer(grave.identity, Answer.allow(), by="ada")

    screen.pane.wait_for(DONE)
    assert sorted(path.name for path in project.iterdir()) == ["edited", "grave"]
    assert "Keep it tidy" in screen.model.requests[1].text
    logged = [(entry.value, entry.edited_by, entry.approvers) for entry in approver.audit(2)]
    assert logged == [("mkdir edited", "tester", ()), ("touch grave", None, ("tester", "ada"))]


def test_claude_codes_own_dialog_keeps_its_choices_and_the_inbox_can_answer_it(open_screen, approver, project, home):
    (home / "policy.json").unlink()
    screen = open_screen("claude-code", "--permission-mode", "default")

    screen.say("write two files", *(Use("Write", {"file_path": str(project / "a"), "content": "x"}), bash("mkdir b")))
    screen.pane.wait_for("Do you want to create")
    approver.answer()
    screen.pane.wait_for(DIALOG)
    screen.pane.wait_for("2. Yes, and")
    prompt = eventually(lambda: [each for each in approver.pending() if each.question.tool == "Bash"])[0]
    screen.choose("1")

    assert approver.settled(prompt).by == "Claude Code's dialog"
    screen.pane.wait_for(DONE)
    assert sorted(path.name for path in project.iterdir()) == ["a", "b"]
    assert [entry.decided_by for entry in approver.audit(4)] == ["host", "tester", "host", "Claude Code's dialog"]


def test_claude_code_is_answered_and_woken_from_afar(open_screen, approver, project, home):
    (home / "policy.json").unlink()
    screen = open_screen("claude-code", "--permission-mode", "default")
    model = screen.model

    def wake(words, *steps):
        model.scripts[words] = list(steps)
        return approver.steering.steer(session, words).message_id

    def answer(given):
        prompt = approver.prompt()
        approver.answer(given, prompt)
        outcome = approver.settled(prompt)
        eventually(lambda: is_idle(approver, prompt))
        return outcome.state, outcome.by

    screen.say("ask at the desk", QUESTION)
    prompt = approver.prompt()
    session = prompt.identity.session_id
    screen.pane.wait_for("Type something")
    screen.choose("2", "Type something")
    assert approver.settled(prompt).answer == AskAnswer(answers={"1": "Postgres"})
    eventually(lambda: is_idle(approver, prompt))

    message = wake("ask from afar", QUESTION, Use("EnterPlanMode", {}))
    prompt = approver.prompt()
    assert (prompt.task, prompt.last_message, prompt.expires) == ("ask from afar", DONE, None)
    assert approver.steering.ticket(session, message).turn_id == prompt.identity.turn_id
    assert answer(AskAnswer(answers={"1": ["SQLite"]})) == ("answered", "tester")
    assert '"Which database?"="SQLite"' in model.results[-2]
    assert model.requests[-1].text.count("ask from afar") == 1

    plan = Path(re.findall(r"/\S+/plans/\S+\.md", model.requests[-1].text)[-1])
    plan.parent.mkdir(exist_ok=True)
    plan.write_text("1. Make a folder")
    wake("show the plan", Use("ExitPlanMode", {}), Use("ExitPlanMode", {}))
    prompt = approver.prompt()
    assert prompt.question.plan == "1. Make a folder"
    approver.answer(PlanAnswer(action="revise_plan", feedback="Make two"), prompt)
    assert approver.settled(prompt).by == "tester"
    assert answer(PlanAnswer(action="start_execution")) == ("answered", "tester")
    assert "Make two" in model.results[-2]
    assert "approved your plan" in model.results[-1]

    model.scripts["the subtask"] = [bash("mkdir one"), bash("mkdir two; sleep 60")]
    approver.inbox.set_away(True, by="tester")
    wake("delegate", Use("Agent", {"description": "help", "prompt": "the subtask"}))
    approver.answer()
    eventually((project / "one").exists)
    held = approver.prompt()
    approver.inbox.set_away(False, by="tester")
    screen.pane.wait_for(DIALOG)
    assert approver.settled(held).why == "superseded"
    prompt = approver.prompt()
    assert "Claude Code's own dialog" in prompt.hint
    screen.choose("1")
    assert approver.settled(prompt).by == "Claude Code's dialog"


def test_a_message_to_an_idle_agent_waits_until_the_persons_draft_is_gone(open_screen, approver):
    screen = open_screen("claude-code")
    screen.say("hello")
    screen.pane.wait_for(DONE)
    session = approver.steering.resolve("claude-code")
    eventually(lambda: approver.session(session).turn_state == "idle")
    screen.pane.type("half a thought")
    screen.pane.wait_for("half a thought")

    message = approver.steering.steer(session, "from afar").message_id
    refused = cli("send", "--socket", screen.pane.tmux.socket, "--tmux", screen.pane.id, "from afar")
    assert "input line holds other text" in refused.stdout + refused.stderr
    assert approver.steering.ticket(session, message).state == "queued"

    screen.pane.keys("C-u")
    eventually(lambda: any("from afar" in request.text for request in screen.model.requests))
    assert not any("half a thought" in request.text for request in screen.model.requests)


def test_codex_shows_its_own_dialog_unless_an_inbox_is_open(open_screen, approver, project, home):
    def escalated(command):
        return Use("exec_command", {"cmd": command, "sandbox_permissions": "require_escalated", "yield_time_ms": 300})

    def answer_in_dialog(words, command, key):
        screen.say(words, escalated(command))
        screen.pane.wait_for("Yes, proceed")
        prompt = approver.prompt()
        assert prompt.dialog_only
        screen.choose(key, "Yes, proceed")
        outcome = approver.settled(prompt)
        eventually(lambda: is_idle(approver, prompt))
        return outcome.state, outcome.by

    (home / "policy.json").unlink()
    screen = open_screen("codex")

    assert answer_in_dialog("lasts", "node -e 'setTimeout(String, 20000)'", "y") == (
        "answered",
        "Codex's dialog",
    )
    assert answer_in_dialog("is declined", "mkdir one", "Escape") == ("rejected", "Codex's dialog")

    with Follower(approver.system.ledger):
        screen.model.scripts["with an inbox"] = [escalated("mkdir two")]
        approver.steering.steer(approver.steering.resolve("codex"), "with an inbox")
        prompt = approver.prompt()
        assert (prompt.task, prompt.leaves_sandbox) == ("with an inbox", True)
        screen.pane.wait_for("answer in `permission-system inbox`")
        approver.answer(prompt=prompt)
        eventually((project / "two").exists)


def test_geminis_own_prompts_are_listed_and_log_nothing(open_screen, approver, project):
    screen = open_screen("gemini")
    screen.say("make it", Use("run_shell_command", {"command": "mkdir made; until test -e go; do sleep 0.1; done"}))
    approver.answer()
    screen.pane.wait_for("Allow once")
    prompt = approver.prompt()
    assert prompt.hint == "Answer it in Gemini CLI's own dialog. It lets no hook answer that."
    screen.choose("1", "Allow once")
    assert approver.settled(prompt).by == "Gemini CLI's dialog"
    (project / "go").touch()
    eventually(lambda: is_idle(approver, prompt))
    assert [entry.resolution for entry in approver.audit()] == ["user_approved"]

    approver.inbox.set_away(True, by="tester")
    screen.model.scripts["ask me"] = [Use("ask_user", {"questions": [QUESTIONS["questions"][0] | {"type": "choice"}]})]
    approver.steering.steer(prompt.identity.session_id, "ask me")
    assert approver.prompt().last_message == DONE
    approver.answer(AskAnswer(answers={"1": ["SQLite"]}))
    eventually(lambda: "Answer: SQLite" in screen.model.results[-1])


@pytest.mark.parametrize("host", ["codex", "gemini"])
def test_a_waiting_host_says_where_to_answer_and_one_approval_suffices(host, open_screen, approver, project):
    if host == "codex":
        screen = open_screen(host)
        call = Use(
            "exec_command", {"cmd": "mkdir made", "sandbox_permissions": "require_escalated", "justification": "j"}
        )
    else:
        screen = open_screen(host, "--approval-mode", "yolo")
        call = Use("run_shell_command", {"command": "mkdir made"})

    screen.say("first try", call)
    prompt = approver.prompt()
    assert prompt.leaves_sandbox == (host == "codex")
    screen.pane.wait_for("answer in `permission-system inbox`")
    eventually(lambda: screen.state() == "waiting")
    screen.pane.keys("Escape")
    assert approver.settled(prompt).state == "cancelled"
    eventually(lambda: is_idle(approver, prompt) and screen.state() == "done")
    assert not (project / "made").exists()

    screen.say("second try", call)
    approver.answer()
    screen.pane.wait_for(DONE)
    eventually(lambda: is_idle(approver, prompt))
    assert (project / "made").is_dir()
