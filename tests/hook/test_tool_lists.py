"""Every tool and argument that an installed host offers has been classed, in `support.tool_lists`."""

import json
import subprocess

import pytest

from permission_system import Policy
from support.isolation import isolated
from support.mock_models import MockModel, Use
from support.tool_lists import CLASSED, as_names, classed, offered, rows

STARTER = {"extends": "starter"}
SIMPLEST = {"command": "ls", "cmd": "ls", "url": "https://a.example"}
SIMPLEST |= dict.fromkeys(("path", "file_path", "filePath", "notebook_path"), "a")
PATCH = {"command": "*** Begin Patch\n*** Add File: a\n+a\n*** End Patch"}

EVERY_TOOL = {
    "ENABLE_TOOL_SEARCH": "false",
    "CLAUDE_CODE_USE_POWERSHELL_TOOL": "1",
    "CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS": "1",
    "CLAUDE_CODE_ENABLE_TASKS": "1",
    "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1",
}
YOLO = ["--approval-mode", "yolo", "-p"]
CODEX = ["exec", "--skip-git-repo-check"]
# A host offers different tools with different settings and models.
STARTS = {
    "claude-code": [
        (["-p"], {}),
        (["--tools", "default", "--allowedTools", "Grep,Glob", "--permission-prompt-tool", "stdio", "-p"], EVERY_TOOL),
    ],
    "codex": [(CODEX, {}), ([*CODEX, "-m", "gpt-6-sol"], {})],
    "gemini": [(YOLO, {})],
}


@pytest.mark.parametrize("host", STARTS)
def test_a_host_offers_just_the_tools_and_arguments_that_are_classed(host, tmp_path):
    names = set()
    for number, (options, variables) in enumerate(STARTS[host]):
        with MockModel({}) as model:
            isolated(host, model, tmp_path / str(number), **variables).run(*options, "say hello")
            names |= as_names(offered(model.requests[0].body))
    assert names - classed(host) == set()
    assert {name for name in classed(host) - names if "PowerShell" not in name} == set()  # only where it is installed


def test_the_frameworks_own_tools_and_arguments_are_classed(tmp_path):
    from agents.sandbox.capabilities.tools import ExecCommandTool, ViewImageTool, WriteStdinTool
    from langchain.agents.middleware import FilesystemFileSearchMiddleware, ShellToolMiddleware, TodoListMiddleware

    middleware = [ShellToolMiddleware(), FilesystemFileSearchMiddleware(root_path=str(tmp_path)), TodoListMiddleware()]
    tools = [(tool.name, set(tool.args) - {"runtime"}) for each in middleware for tool in each.tools]
    tools += [
        (tool.tool_name, tool.args_model.model_fields) for tool in (ExecCommandTool, ViewImageTool, WriteStdinTool)
    ]
    assert as_names(tools) == classed("frameworks")


@pytest.mark.parametrize("host", sorted(set(CLASSED) - {"qwen"}))  # which is not built in
def test_each_tool_has_its_effect_and_the_starter_allows_those_that_only_read(host, tmp_path):
    starter, expected, found = Policy.from_dict(STARTER), {}, {}
    for tool, effect, arguments in rows(host):
        if effect != "-" and tool not in expected:
            input = PATCH if tool == "apply_patch" else {key: SIMPLEST[key] for key in arguments if key in SIMPLEST}
            verdict = starter.check(tool, input, cwd=tmp_path)
            expected[tool] = (effect, "allow" if effect == "read" else "ask")
            found[tool] = (verdict.effect, verdict.action)
    assert found == expected


GLOBS = ["*", "*.txt", "*.k*", "tls/*", "**/a.*", "/a.*", "!*.txt", "*.{txt,k?y}", "*.txt,tls/*", "*.txt .e*"]
SEARCHES = {
    "claude-code": [
        Use("Grep", {"pattern": "found", "output_mode": "content"} | path | glob)
        for path in ({}, {"path": "tls"}, {"path": "open"})
        for glob in ({}, {"type": "py"}, *({"glob": each} for each in GLOBS))
    ],
    "gemini": [
        Use("grep_search", {"pattern": "found", "no_ignore": no_ignore} | path | glob)
        for no_ignore in (False, True)
        for path in ({}, {"dir_path": "%74ls"})
        for glob in ({}, *({"include_pattern": each} for each in GLOBS[:8]))
    ],
}


@pytest.mark.parametrize(
    ("host", "ripgrep", "is_repository"),
    [("claude-code", True, True), ("gemini", True, True), ("gemini", False, True), ("gemini", False, False)],
)
def test_each_real_search_that_shows_a_secret_is_one_that_the_policy_refuses(host, ripgrep, is_repository, tmp_path):
    uses = SEARCHES[host]
    with MockModel({"search": uses}) as model:
        agent = isolated(host, model, tmp_path)
        for name in (".env", "tls/a.key", "open/.b.key", "a.txt", "tls/a.txt", "open/a.txt"):
            (agent.project / name).parent.mkdir(exist_ok=True)
            (agent.project / name).write_text("found text\n" if name.endswith(".txt") else "found SECRET\n")
        (agent.project / ".gitignore").write_text(".env\ntls/a.key\n")
        if is_repository:
            subprocess.run(["git", "init", "-q"], cwd=agent.project, check=True)
        if host == "gemini":
            settings = agent.home / ".gemini/settings.json"
            more = {"tools": {"useRipgrep": ripgrep}}
            settings.write_text(json.dumps(json.loads(settings.read_text()) | more))
        agent.run(*(YOLO if host == "gemini" else ["--tools", "Grep", "-p"]), "search")
        leaks = ["SECRET" in result for result in model.results]

    refused = [Policy.from_dict(STARTER).check(use.tool, use.input, cwd=agent.project).action == "deny" for use in uses]
    assert set(leaks) == {True, False}
    assert [use.input for use, leak, no in zip(uses, leaks, refused, strict=True) if leak and not no] == []
    if host == "claude-code":  # which has one way to search, so the policy can be exact
        assert refused == leaks
