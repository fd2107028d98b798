"""Prompts, turns and steering, event by event."""

import json
import os

import pytest

from permission_system import Answer, GuardConflict, Refusal
from support import eventually
from support.hooks import ScriptedHost, denial

DIALOG = "Claude Code's dialog"
DECLINED = "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:\nnot there"


@pytest.fixture
def claude(project):
    return ScriptedHost("claude-code", project)


def ask(claude, id, command="mkdir a", **fields):
    output = claude.shell(command, tool_use_id=id, **fields).output()
    assert output["hookSpecificOutput"]["permissionDecision"] == "ask"


def beside_dialog(claude, command="mkdir a", **fields):
    return claude.shell(command, hook_event_name="PermissionRequest", **fields)


def behavior(hook):
    return hook.output()["hookSpecificOutput"]["decision"]["behavior"]


def context(output):
    return output.get("hookSpecificOutput", {}).get("additionalContext") or output.get("reason", "")


def test_an_inbox_answer_and_its_grant_count_only_once_claude_code_follows_it(claude, approver):
    ask(claude, "1")
    prompt, hook = approver.prompt(), beside_dialog(claude)
    assert approver.answer(Answer.allow("session"), prompt).state == "resolving"
    assert behavior(hook) == "allow"
    assert (approver.inbox.get(prompt.ref).state, approver.system.grants.all()) == ("resolving", [])

    claude.send("PostToolUse", tool_use_id="1")

    assert (approver.settled(prompt).state, approver.settled(prompt).by) == ("answered", "tester")
    assert claude.shell("mkdir a", tool_use_id="2").output()["hookSpecificOutput"]["permissionDecision"] == "allow"
    assert [entry.resolution for entry in approver.audit()] == ["user_approved_for_session", "session_approved"]


def test_a_no_in_the_dialog_beats_a_late_allow_from_the_inbox(claude, approver):
    ask(claude, "1")
    prompt, hook = approver.prompt(), beside_dialog(claude)
    approver.answer(Answer.allow("session"), prompt)
    hook.output()

    claude.send("PostToolBatch", tool_calls=[{"tool_use_id": "1", "tool_response": DECLINED}])

    assert (approver.settled(prompt).state, approver.settled(prompt).by, approver.system.grants.all()) == (
        "rejected",
        DIALOG,
        [],
    )
    assert [(entry.resolution, entry.reason) for entry in approver.audit()] == [("user_denied", "not there")]


def test_identical_calls_are_answered_in_the_dialog_alone(claude, approver):
    for id, command in [("1", "mkdir a"), ("2", "mkdir a"), ("3", "mkdir b")]:
        ask(claude, id, command)
    first, second, other = approver.pending()
    assert [first.dialog_only, second.dialog_only, other.dialog_only] == [True, True, False]
    with pytest.raises(Refusal, match="unsupported"):
        approver.answer(prompt=first)
    assert beside_dialog(claude).output() == {}

    claude.send("PostToolUse", tool_use_id="2")
    claude.send("PostToolBatch", tool_calls=[{"tool_use_id": "1", "tool_response": DECLINED}, {"tool_use_id": "2"}])

    assert [approver.settled(first).state, approver.settled(second).state] == ["rejected", "answered"]
    assert [prompt.ref for prompt in approver.pending()] == [other.ref]


def test_a_call_that_ran_is_logged_as_run_whatever_the_policy_has_become(claude, approver, home):
    ask(claude, "1", agent_id="helper-1", agent_type="helper")
    hook = beside_dialog(claude, agent_id="helper-1")
    (home / "policy.json").write_text('{"permission": {"*": "deny"}}')
    assert behavior(hook) == "deny"

    claude.send("PostToolUse", tool_use_id="1", agent_id="helper-1")

    assert [(each.resolution, each.decided_by, each.session_id) for each in approver.audit()] == [
        ("user_approved", DIALOG, "helper-1")
    ]


def test_a_prompt_whose_hook_has_died_is_settled_by_the_dialog(claude, approver):
    ask(claude, "1")
    prompt = approver.prompt()
    reader, writer = os.pipe()
    os.close(reader)
    hook = claude.start(claude.shell_call("mkdir a", hook_event_name="PermissionRequest"), stdout=writer)
    os.close(writer)
    approver.answer(prompt=prompt)

    assert hook.finish()[0] == 2
    claude.send("PostToolUse", tool_use_id="1")
    assert approver.settled(prompt).by == DIALOG


def test_a_background_subagents_prompt_outlives_its_parents_turn(claude, approver):
    claude.send("UserPromptSubmit", prompt_id="first")
    ask(claude, "1", agent_id="helper-1", prompt_id="first")
    hook = beside_dialog(claude, agent_id="helper-1")
    claude.send("Stop", prompt_id="first")
    claude.send("UserPromptSubmit", prompt_id="second")
    claude.send("Stop", prompt_id="second")

    assert approver.prompt().identity.turn_id == "first"
    approver.answer()
    assert behavior(hook) == "allow"
    claude.send("PostToolUse", tool_use_id="1", agent_id="helper-1")
    claude.send("SubagentStop", agent_id="helper-1")
    assert approver.session(claude.session).turn_state == "idle"


def test_an_allow_leaves_plan_mode_the_sandbox_and_questions_to_claude_code(claude):
    unsandboxed = {"command": "ls", "dangerouslyDisableSandbox": True}
    for fields in ({"permission_mode": "plan"}, {"tool_input": unsandboxed}, {"tool_name": "AskUserQuestion"}):
        assert claude.shell("ls", **fields).output() == {}


def test_an_unanswered_prompt_is_denied_in_time_unless_a_dialog_shows_it(project, approver):
    hosts = [ScriptedHost(name, project, name, ["--wait", "1"]) for name in ("codex", "gemini", "claude-code")]
    ask(hosts[2], "1")
    hooks = [hosts[0].shell("mkdir a"), hosts[1].shell("mkdir a"), beside_dialog(hosts[2])]

    assert ["timed_out" in denial(hook.output()) for hook in hooks[:2]] == [True, True]
    assert hooks[2].output() == {}
    assert [(each.dialog_only, each.expires) for each in approver.pending()] == [(True, None)]


def test_a_message_is_admitted_only_once_the_hook_has_written_it(claude, approver):
    claude.send("UserPromptSubmit", prompt_id="turn-1")
    approver.steering.steer(claude.session, "Use tabs", message_id="m")
    reader, writer = os.pipe()
    os.close(reader)
    assert claude.start(claude.event("PostToolUse"), stdout=writer).finish()[0] == 1
    os.close(writer)
    eventually(lambda: approver.steering.ticket(claude.session, "m").state == "queued")
    assert claude.send("PostToolUse", agent_id="helper-1") == {}

    assert "Use tabs" in context(claude.send("PostToolUse"))
    assert approver.steering.ticket(claude.session, "m").turn_id == "turn-1"
    assert claude.send("PostToolUse") == {}


@pytest.mark.parametrize(
    ("name", "begins", "finishes"),
    [
        ("claude-code", "UserPromptSubmit", "Stop"),
        ("codex", "UserPromptSubmit", "Stop"),
        ("gemini", "BeforeAgent", "AfterAgent"),
    ],
)
def test_a_late_message_prolongs_the_turn_and_an_idle_one_joins_the_next(name, begins, finishes, project, approver):
    host = ScriptedHost(name, project)
    host.send(begins)
    guard = approver.steering.guard(host.session)
    approver.steering.steer(host.session, "One more thing", guard=guard)
    assert "One more thing" in context(host.send(finishes))
    assert approver.session(host.session).turn_state == "running"

    guard = approver.steering.guard(host.session)
    assert host.send(finishes) == {}
    with pytest.raises(GuardConflict):
        approver.steering.steer(host.session, "Too late", guard=guard)
    assert approver.steering.steer(host.session, "For next time").disposition == "followup"
    assert "For next time" in context(host.send(begins))


def test_a_message_for_gemini_waits_until_its_subagent_returns(project, approver):
    gemini = ScriptedHost("gemini", project)
    gemini.send("BeforeTool", tool_name="invoke_agent", tool_input={})
    approver.steering.steer(gemini.session, "For the parent")
    assert gemini.send("AfterTool", tool_name="read_file") == {}
    assert "For the parent" in context(gemini.send("AfterTool", tool_name="invoke_agent"))


def test_stop_reaches_a_codex_subagent_and_spares_the_next_turn(project, approver):
    codex = ScriptedHost("codex", project)
    codex.send("UserPromptSubmit", turn_id="turn-1")
    helper = {"agent_id": "helper-1", "turn_id": "helpers-turn"}
    hook = codex.shell("mkdir a", **helper)
    approver.prompt()

    approver.steering.stop(codex.session, turn_id="turn-1")

    assert "stopped" in denial(hook.output())
    assert "stopped" in denial(codex.shell("ls", **helper).output())
    assert "stopped" in denial(codex.shell("ls", turn_id="turn-1").output())
    codex.send("UserPromptSubmit", turn_id="turn-2")
    codex.send("Stop", turn_id="turn-1")
    assert codex.shell("ls", turn_id="turn-2").output() == {}
    assert approver.session(codex.session).turn_id == "turn-2"


def test_a_session_keeps_its_project_wherever_its_calls_run(project, tmp_path, home):
    (home / "policy.json").write_text(json.dumps({"permission": {"*": "allow", "external_directory": "deny"}}))
    claude = ScriptedHost("claude-code", project, CLAUDE_PROJECT_DIR=project)
    assert denial(claude.shell("cat notes").output()) is None
    assert denial(claude.shell("cat notes", cwd=str(tmp_path / "user")).output())


def test_a_subagent_that_an_interruption_ends_does_not_hold_the_turn_open(project, approver):
    codex = ScriptedHost("codex", project)
    codex.send("UserPromptSubmit", turn_id="turn-1")
    codex.send("SubagentStart", agent_id="helper-1")
    codex.send("Interrupt", turn_id="turn-1")
    assert approver.session(codex.session).turn_state == "idle"


@pytest.mark.parametrize(("name", "begins"), [("claude-code", "UserPromptSubmit"), ("gemini", "BeforeAgent")])
def test_calls_that_trail_a_halt_are_refused_until_the_next_message(name, begins, project, approver):
    host, first, second = ScriptedHost(name, project), *({"prompt_id": id} if name != "gemini" else {} for id in "12")
    host.send(begins, **first)
    approver.steering.stop(host.session, turn_id=approver.session(host.session).turn_id)

    for _ in range(2):
        output = host.shell("ls", **first).output()
        assert output["continue"] is False and "stopped" in denial(output)
        assert approver.session(host.session).turn_state == "idle"

    host.send(begins, **second)
    assert denial(host.shell("ls", **second).output()) is None
    assert [entry.resolution for entry in approver.audit()] == ["cancelled", "cancelled", "policy_allow"]


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_a_hosts_own_prompt_for_a_denied_call_that_was_never_gated_is_refused(name, project, approver):
    host = ScriptedHost(name, project)
    assert behavior(beside_dialog(host, "rm -rf x")) == "deny"
    assert ([entry.resolution for entry in approver.audit()], list(approver.pending())) == (["policy_deny"], [])
