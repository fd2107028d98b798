"""Leaving a call to the host, event by event."""

import json
import os
from pathlib import Path

import pytest

from permission_system import Answer
from support import cli
from support.hooks import ScriptedHost, denial

SUGGESTING = {"permission_suggestions": [{"type": "addRules"}]}
DEFERRING = ["claude-code", "codex"]


@pytest.fixture(autouse=True)
def starter(surroundings, home):
    (home / "policy.json").unlink()


@pytest.fixture
def headless(project):
    return ScriptedHost("claude-code", project, CLAUDE_CODE_ENTRYPOINT="sdk-cli")


def own_prompt(host, command="mkdir a", id="1", **fields):
    """The host's events for a call that is left to it, and that it then asks about."""
    assert host.shell(command, tool_use_id=id, **fields).output() == {}
    return host.shell(command, hook_event_name="PermissionRequest", **SUGGESTING | fields)


def behavior(hook):
    return hook.output()["hookSpecificOutput"]["decision"]["behavior"]


@pytest.mark.parametrize("name", DEFERRING)
def test_the_log_says_that_the_host_decided(name, project, approver):
    assert ScriptedHost(name, project).shell("mkdir a", tool_use_id="1").output() == {}

    (entry,) = approver.audit()
    assert (entry.result, entry.resolution, entry.decided_by, entry.effect) == ("defer", "left_to_host", "host", "edit")


def test_nothing_is_left_to_the_host_that_cannot_be_logged(headless, home):
    (home / "state").mkdir(exist_ok=True)
    (home / "state/audit").write_text("in the way")
    assert "audit log" in denial(headless.shell("mkdir a").output())


def test_defer_asks_under_gemini_and_its_own_prompt_logs_nothing(project, approver):
    gemini = ScriptedHost("gemini", project)
    hook = gemini.shell("mkdir a")
    approver.answer()
    hook.output()

    assert gemini.send("Notification", notification_type="ToolPermission", details={"type": "exec"}) == {}
    assert [entry.resolution for entry in approver.audit()] == ["user_approved"]


@pytest.mark.parametrize("name", DEFERRING)
def test_a_hook_that_hears_no_prompts_asks_and_doctor_says_so(name, project, approver):
    cli("install", name)
    path = Path.home() / (".codex/hooks.json" if name == "codex" else ".claude/settings.json")
    settings = json.loads(path.read_text())
    del settings["hooks"]["PermissionRequest"]
    path.write_text(json.dumps(settings))

    hook = ScriptedHost(name, project).shell("mkdir a")
    approver.answer(Answer.deny())

    assert "user_denied" in denial(hook.output())
    assert "`defer` asks" in cli("doctor", name).stdout


def test_stop_holds_before_the_host_looks_and_at_its_prompt(headless, approver):
    headless.send("UserPromptSubmit", prompt_id="turn-1")
    hook = own_prompt(headless, prompt_id="turn-1")
    approver.prompt()

    approver.steering.stop(headless.session, turn_id="turn-1")

    assert behavior(hook) == "deny"
    assert "stopped" in denial(headless.shell("mkdir b", prompt_id="turn-1").output())


def test_a_steering_message_travels_with_a_call_that_is_left_to_the_host(headless, approver):
    headless.send("UserPromptSubmit", prompt_id="turn-1")
    approver.steering.steer(headless.session, "Use tabs")

    output = headless.shell("mkdir a", prompt_id="turn-1").output()["hookSpecificOutput"]

    assert "Use tabs" in output["additionalContext"]
    assert "permissionDecision" not in output


@pytest.mark.parametrize(
    "fields",
    [
        {"permission_mode": "plan"},
        {"tool_input": {"command": "mkdir a", "dangerouslyDisableSandbox": True}},
        {"permission_suggestions": None},
        {"permission_mode": "plan", "agent_id": "helper-1"},
    ],
    ids=["plan mode", "sandbox", "own ask rule", "subagent"],
)
def test_only_a_grant_from_the_same_kind_of_prompt_gives_a_further_consent(fields, headless, approver):
    for each in ({"agent_id": fields.get("agent_id")}, fields):
        hook = own_prompt(headless, **each)
        approver.answer(Answer.allow("session"))
        hook.output()

    assert behavior(own_prompt(headless, **fields)) == "allow"


def test_a_no_in_claude_codes_own_dialog_is_recorded(project, approver):
    claude = ScriptedHost("claude-code", project)
    hook = own_prompt(claude)
    prompt = approver.prompt()
    declined = "The user doesn't want to proceed with this tool use."

    claude.send("PostToolBatch", tool_calls=[{"tool_use_id": "1", "tool_response": declined}])

    assert hook.output() == {}
    assert (approver.settled(prompt).state, approver.audit(2)[1].resolution) == ("rejected", "user_denied")


def test_the_prompts_of_identical_calls_are_answered_in_the_dialog_alone(project, approver):
    claude = ScriptedHost("claude-code", project)
    claude.shell("mkdir a", tool_use_id="1").output()

    assert own_prompt(claude, id="2").output() == {}
    assert claude.shell("mkdir a", hook_event_name="PermissionRequest").output() == {}
    assert [prompt.dialog_only for prompt in approver.pending()] == [True, True]


@pytest.mark.parametrize("preset", ["starter", "strict"])
def test_claude_codes_own_folders_and_bookkeeping_never_ask(preset, project, home):
    (home / "policy.json").write_text(json.dumps({"extends": preset}))
    files = {
        "~/.claude/plans/plan.md": "Write",
        "~/.claude/projects/app/memory/MEMORY.md": "Edit",
        f"/tmp/claude-{os.getuid()}/app/1/scratchpad/notes": "Write",
        "~/.claude/skills/pdf/SKILL.md": "Read",
    }
    calls = [(tool, {"file_path": os.path.expanduser(path)}) for path, tool in files.items()] + [("TodoWrite", {})]
    claude = ScriptedHost("claude-code", project)

    outputs = [claude.send("PreToolUse", tool_name=tool, tool_input=input, tool_use_id="1") for tool, input in calls]

    assert {each.get("hookSpecificOutput", {}).get("permissionDecision") for each in outputs} <= {"allow", None}


def test_a_call_that_a_counted_grant_allows_twice_is_one_use(project, approver):
    codex = ScriptedHost("codex", project)
    hook = own_prompt(codex)
    approver.answer(Answer.allow(uses=3))
    assert behavior(hook) == "allow"
    (project / ".permission-system").mkdir()
    (project / ".permission-system/policy.json").write_text('{"permission": {"bash": "ask"}}')

    assert codex.shell("mkdir a", tool_use_id="2").output() == {}
    assert behavior(codex.shell("mkdir a", hook_event_name="PermissionRequest")) == "allow"
    assert {grant.uses_left for grant in approver.system.grants.all()} == {1}


def test_the_hosts_own_prompt_is_refused_for_a_call_that_two_people_have_not_seen(headless, home):
    (home / "policy.json").write_text('{"permission": {"bash": {"action": "ask", "approvers": 2}}}')
    assert behavior(headless.shell("mkdir a", hook_event_name="PermissionRequest", **SUGGESTING)) == "deny"
