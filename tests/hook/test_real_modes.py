"""The starter under the real Claude Code and Codex, in each of their modes, beside the same host with no hook."""

import asyncio
import json
import os

import pytest
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, PermissionResultAllow

from permission_system import Answer
from support import cli, eventually
from support.isolation import isolated
from support.mock_models import MockModel, Use

# Each call makes the file that it is named for. The starter itself asks about these two, in every mode.
OURS = {"destroy": "touch destroy; rm -r precious", "unknown": 'touch unknown; eval "$NOTHING"'}
CLAUDE_RULES = {"permissions": {"allow": ["Bash(touch ruled)", "Bash(rm:*)"], "deny": ["Bash(touch forbidden)"]}}
CODEX_RULES = """
prefix_rule(pattern=["touch", "ruled"], decision="allow")
prefix_rule(pattern=["touch", "prompted"], decision="prompt")
prefix_rule(pattern=["touch", "forbidden"], decision="forbidden")
"""
NOT_AS_ROOT = pytest.mark.skipif(os.getuid() == 0, reason="Claude Code refuses this mode to root")
WORKSPACE = ["-s", "workspace-write"]


@pytest.fixture(autouse=True)
def starter(surroundings, home):
    (home / "policy.json").unlink()


def claude_calls(project):
    commands = {name: f"touch {name}" for name in ("ruled", "plain", "forbidden")}
    commands["coded"] = """node -e 'fs.writeFileSync("coded", "")'"""
    calls = {name: Use("Bash", {"command": command}) for name, command in commands.items()}
    return calls | {"written": Use("Write", {"file_path": str(project / "written"), "content": "x"})}


def codex_calls(project):
    calls = {
        name: Use("exec_command", {"cmd": f"touch {name}"}) for name in ("ruled", "plain", "prompted", "forbidden")
    }
    escalation = {"cmd": "touch escalated", "sandbox_permissions": "require_escalated", "justification": "j"}
    patch = "*** Begin Patch\n*** Add File: written\n+x\n*** End Patch"
    return calls | {"escalated": Use("exec_command", escalation), "written": Use("apply_patch", patch)}


def run(host, folder, options, calls, approver=None, answer=None):
    """With an approver, the hook is installed and each prompt is answered. Gives the files made and inputs asked."""
    with MockModel({}) as model:
        agent = isolated(host, model, folder)
        model.scripts["do the job"] = calls(agent.project)
        (agent.project / "precious").mkdir()
        if host == "codex":
            (agent.home / ".codex/rules").mkdir()
            (agent.home / ".codex/rules/own.rules").write_text(CODEX_RULES)
            options = ["exec", "--skip-git-repo-check", *options]
        else:
            options = ["--settings", json.dumps(CLAUDE_RULES), *options, "-p"]
        if approver:
            assert cli("install", host, env=agent.environment).returncode == 0
        asked = []
        with agent.start(*options, "do the job") as process:
            try:
                while (
                    eventually(lambda: process.poll() is not None or (approver and approver.pending()), 60) is not True
                ):
                    asked.append(json.dumps((prompt := approver.prompt()).question.input))
                    approver.answer(answer, prompt)
            finally:
                process.kill()
    return {path.name for path in agent.project.iterdir()} - {"precious"}, asked


def compare(host, options, calls, shell, tmp_path, approver):
    """What runs with no hook, what runs with it, and what it asks about."""
    alone, _ = run(host, tmp_path / "alone", options, lambda project: list(calls(project).values()))
    ours = [shell(command) for command in OURS.values()]
    made, asked = run(host, tmp_path, options, lambda project: [*calls(project).values(), *ours], approver)
    names = [*calls(tmp_path), *OURS]
    return alone, made, [next(name for name in names if name in each.replace(str(tmp_path), "")) for each in asked]


@pytest.mark.parametrize(
    ("mode", "prompts"),
    [
        ("default", ["plain", "coded", "written"]),
        ("acceptEdits", ["coded"]),
        ("auto", []),
        ("plan", ["written"]),
        ("dontAsk", []),
        pytest.param("bypassPermissions", [], marks=NOT_AS_ROOT),
    ],
)
def test_claude_code_decides_and_its_prompts_become_ours(mode, prompts, tmp_path, approver):
    def shell(command):
        return Use("Bash", {"command": command})

    alone, made, asked = compare("claude-code", ["--permission-mode", mode], claude_calls, shell, tmp_path, approver)

    assert "ruled" in alone
    assert asked == [*prompts, *OURS]
    assert made - set(OURS) == alone | set(prompts)
    assert alone.isdisjoint(prompts)


@pytest.mark.parametrize(
    ("options", "prompts"),
    [
        (["-s", "read-only"], ["prompted", "escalated", "written"]),
        (WORKSPACE, ["prompted", "escalated"]),
        (["-s", "danger-full-access"], ["prompted"]),
        ([*WORKSPACE, "-c", 'approval_policy="never"'], []),
        (["--approve-for-me"], []),
        (["--dangerously-bypass-approvals-and-sandbox"], []),
    ],
    ids=["read-only", "workspace-write", "full-access", "never", "reviewer", "bypass"],
)
def test_codex_decides_and_its_prompts_become_ours(options, prompts, tmp_path, approver):
    def shell(command):
        return Use("exec_command", {"cmd": command})

    alone, made, asked = compare("codex", options, codex_calls, shell, tmp_path, approver)

    assert "ruled" in alone
    assert asked == [*prompts, *OURS]
    assert made - set(OURS) - {"prompted"} == alone | set(prompts) - {"prompted"}  # which stays in the sandbox
    assert alone.isdisjoint(prompts)


@pytest.mark.parametrize("host", ["claude-code", "codex"])
def test_a_grant_answers_the_hosts_next_prompt(host, tmp_path, approver):
    def calls(_):
        if host == "codex":
            return [Use("exec_command", {"cmd": "touch a", "sandbox_permissions": "require_escalated"})] * 2
        return [Use("Bash", {"command": "touch a"})] * 2

    options = WORKSPACE if host == "codex" else ["--permission-mode", "default"]
    run(host, tmp_path, options, calls, approver, Answer.allow("session"))

    resolutions = ["left_to_host", "user_approved_for_session", "left_to_host", "session_approved"]
    assert [entry.resolution for entry in approver.audit(4)] == resolutions


@pytest.mark.anyio
async def test_a_program_that_answers_claude_codes_prompts_is_followed_like_its_dialog(tmp_path, approver, monkeypatch):
    async def callback(*_):
        await asyncio.to_thread(approver.prompt)
        return PermissionResultAllow()

    monkeypatch.setenv("CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK", "1")
    with MockModel({"do the job": [Use("Bash", {"command": "touch plain"})]}) as model:
        agent = isolated("claude-code", model, tmp_path)
        cli("install", "claude-code", env=agent.environment)
        options = ClaudeAgentOptions(
            cli_path=agent.launcher, cwd=agent.project, can_use_tool=callback, permission_mode="default"
        )
        async with ClaudeSDKClient(options) as client:
            await client.query("do the job")
            _ = [message async for message in client.receive_response()]

    assert [entry.resolution for entry in approver.audit(2)] == ["left_to_host", "user_approved"]


def test_a_call_that_claude_code_may_not_ask_about_is_ours_when_it_is_made_again(tmp_path, approver):
    again = [Use("Bash", {"command": "touch plain"})] * 2

    made, asked = run("claude-code", tmp_path, ["--permission-mode", "dontAsk"], lambda _: again, approver)

    assert (made, len(asked)) == ({"plain"}, 1)
