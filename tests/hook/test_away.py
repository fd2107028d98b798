"""Answering from afar, event by event: away mode, the host's own prompts, its sandbox and its questions."""

import json
import os

import pytest

from permission_system import Answer, AskAnswer, PlanAnswer
from permission_system.hook.agent_host import find_host
from permission_system.hook.calls import _runs
from permission_system.inbox.away import AWAY_SECONDS
from permission_system.ledger import journal
from support import cli, eventually
from support.hooks import ScriptedHost, denial

QUESTIONS = {"questions": [{"question": "Which?", "options": [{"label": "a", "description": "first"}, {"label": "b"}]}]}


def decision(hook):
    return hook.output()["hookSpecificOutput"]["decision"]


def own_prompt(host, command="mkdir a", **fields):
    return host.shell(command, hook_event_name="PermissionRequest", **fields)


def test_while_away_an_ask_waits_in_the_inbox_and_afterwards_in_the_dialog(project, approver):
    claude = ScriptedHost("claude-code", project)
    approver.inbox.set_away(True, by="tester")
    hook = claude.shell("mkdir a", tool_use_id="1")
    prompt = approver.prompt()
    assert prompt.expires - prompt.created == pytest.approx(AWAY_SECONDS)
    assert approver.answer(prompt=prompt).state == "answered"
    assert hook.output()["hookSpecificOutput"]["permissionDecision"] == "allow"

    hook = claude.shell("mkdir b", tool_use_id="2")
    held = approver.prompt()
    approver.inbox.set_away(False, by="tester")

    assert hook.output()["hookSpecificOutput"]["permissionDecision"] == "ask"
    assert (approver.prompt().request_id, approver.prompt().expires) == (held.request_id, None)
    assert cli("answer", approver.prompt().ref, "--deny").stdout.startswith("Sent, but not yet confirmed")


def test_a_timeout_that_the_policy_states_applies_to_a_dialog_even_if_it_is_the_default(project, approver, home):
    (home / "policy.json").write_text(json.dumps({"promptTimeoutMs": 600_000, "permission": {"*": "ask"}}))
    ScriptedHost("claude-code", project).shell("mkdir a", tool_use_id="1").output()
    prompt = approver.prompt()
    assert prompt.expires - prompt.created == pytest.approx(600)


def test_the_end_of_a_turn_carries_the_agents_last_message(project, approver):
    claude = ScriptedHost("claude-code", project)
    claude.send("UserPromptSubmit", prompt="Go")
    claude.send("Stop", last_assistant_message="I set API_KEY=hunter2")
    events = journal.read(approver.system.ledger, 0).events
    assert [each.payload["lastMessage"] for each in events if each.channel == "turns:ended"] == ["I set API_KEY=***"]


def test_leaving_codexs_sandbox_takes_an_approval_that_says_so(project, approver, tmp_path):
    codex, transcript = ScriptedHost("codex", project), tmp_path / "transcript"
    call = {"call_id": "escalated", "arguments": json.dumps({"sandbox_permissions": "require_escalated"})}
    transcript.write_text(json.dumps({"payload": call}, separators=(",", ":")) + "\n")

    def asks(hook, answer):
        prompt = approver.prompt()
        approver.answer(answer, prompt)
        hook.output()
        return prompt.leaves_sandbox

    assert asks(codex.shell("mkdir a", tool_use_id="1"), Answer.allow("session")) is False
    assert asks(own_prompt(codex), Answer.deny()) is True

    hook = codex.shell("mkdir a", tool_use_id="escalated", transcript_path=str(transcript))
    assert asks(hook, Answer.allow("session")) is True
    assert decision(own_prompt(codex))["behavior"] == "allow"

    # The policy allows `touch`, but no one has let it out of the sandbox.
    assert asks(own_prompt(codex, "mkdir a && touch b"), Answer.deny()) is True
    assert asks(own_prompt(codex, "touch b"), Answer.deny()) is True


def test_a_grant_does_not_take_claude_code_out_of_its_sandbox(project, approver):
    claude = ScriptedHost("claude-code", project, CLAUDE_CODE_ENTRYPOINT="sdk-cli")
    unsandboxed = {"tool_input": {"command": "mkdir a", "dangerouslyDisableSandbox": True}}
    hook = claude.shell("mkdir a", tool_use_id="1")
    approver.answer(Answer.allow("session"))
    hook.output()

    hook = claude.shell("mkdir a", tool_use_id="2", **unsandboxed)
    assert approver.prompt().leaves_sandbox
    approver.answer()
    hook.output()

    assert decision(own_prompt(claude, **unsandboxed))["behavior"] == "allow"
    assert approver.audit(2)[1].call_id == "2"


def test_the_dialogs_answer_to_a_question_beats_a_late_one_and_a_dropped_plan_ends_the_turn(project, approver):
    claude = ScriptedHost("claude-code", project)

    def put(tool, input, id):
        claude.send("PreToolUse", tool_name=tool, tool_input=input, tool_use_id=id)
        return claude.start(claude.event("PermissionRequest", tool_name=tool, tool_input=input)), approver.prompt()

    hook, prompt = put("AskUserQuestion", QUESTIONS, "1")
    assert prompt.question.questions[0].text == "Which? (a: first)"
    approver.answer(AskAnswer(answers={"1": ["a"]}), prompt)
    assert decision(hook)["updatedInput"] == QUESTIONS | {"answers": {"Which?": "a"}}
    claude.send("PostToolUse", tool_use_id="1", tool_input=QUESTIONS | {"answers": {"Which?": "b"}})
    assert (approver.settled(prompt).by, approver.settled(prompt).answer.answers) == (
        "Claude Code's dialog",
        {"1": "b"},
    )

    hook, prompt = put("ExitPlanMode", {"plan": "Do it"}, "2")
    approver.answer(PlanAnswer(action="exit_plan"), prompt)
    assert decision(hook)["interrupt"] is True


def test_codexs_question_is_answered_while_away_and_else_only_listed(project, approver):
    codex = ScriptedHost("codex", project)
    question = codex.event("PreToolUse", tool_name="request_user_input", tool_input=QUESTIONS, tool_use_id="1")
    approver.inbox.set_away(True, by="tester")
    hook = codex.start(question)
    approver.answer(AskAnswer(answers={"1": "neither"}))
    assert denial(hook.output()).endswith("Which? (a: first) Answer: neither")

    hook = codex.start(question)
    approver.prompt()
    approver.inbox.set_away(False, by="tester")
    assert hook.output() == {}
    assert approver.prompt().dialog_only
    codex.send("PostToolUse", tool_use_id="1")
    eventually(lambda: not approver.pending())


def test_a_dialog_that_no_event_reports_is_listed_while_it_is_open(project, approver, tmp_path):
    claude = ScriptedHost("claude-code", project)
    (status := tmp_path / f"user/.claude/sessions/{os.getpid()}.json").parent.mkdir(parents=True)
    status.write_text('{"status": "waiting", "waitingFor": "input needed"}')
    claude.send("UserPromptSubmit", prompt="Book a room")

    prompt = approver.prompt()
    assert (prompt.dialog_only, prompt.task) == (True, "Book a room")
    status.write_text('{"status": "busy"}')
    assert approver.settled(prompt).state == "cancelled"


@pytest.mark.parametrize(
    ("host", "argv", "command", "runs"),
    [
        ("codex", ["/bin/bash", "-lc", "make && echo 'a b'"], "make && echo 'a b'", True),
        ("codex", ["/usr/bin/python3", "/venv/bin/pytest", "-q"], "cd app; pytest -q", True),
        ("codex", ["/bin/bash", "-lc", "make test"], "make", False),
        ("claude-code", ["zsh", "-c", "source x && eval 'echo it'\"'\"'s' < /dev/null && pwd"], "echo it's", True),
        ("claude-code", ["sh", "-c", "python -I -m permission_system hook claude-code"], "python", False),
        ("gemini", ["bash", "-c", "(\nls -l\n)"], "ls", False),
    ],
)
def test_a_process_counts_only_if_it_runs_that_very_command(host, argv, command, runs):
    assert _runs(argv, command, find_host(host)) is runs
