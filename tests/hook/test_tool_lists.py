"""Every tool and argument that an installed host offers has been classed.

When a new release fails here, read what the tool or argument does. If it names a file, a command, an address or an
agent, or widens what the tool does, teach the host's module. Then add it to the table.
"""

import json
import re
import subprocess

import pytest

from permission_system import Policy
from support.isolation import isolated
from support.mock_models import MockModel, Use

# A tool, the effect of its simplest call, and its arguments. With `-` the gate never sees the tool itself.
CLASSED = {
    "claude-code": """
        Agent read: description prompt subagent_type model effort run_in_background name team_name mode isolation
        AskUserQuestion read: questions answers annotations metadata
        Bash read: command timeout description run_in_background dangerouslyDisableSandbox
        CronCreate read: cron prompt recurring durable
        CronDelete read: id
        CronList read:
        DeferredToolPlaceholder -:
        Edit edit: file_path old_string new_string replace_all
        EnterPlanMode read:
        EnterWorktree edit: name path
        ExitPlanMode read: allowedPrompts
        ExitWorktree read: action discard_changes
        Glob read: pattern path
        Grep read: pattern path glob output_mode -B -A -C context -n -i -o type head_limit offset multiline
        ListAgents read: channel q cursor
        Monitor read: description timeout_ms command ws
        NotebookEdit edit: notebook_path cell_id new_source cell_type edit_mode
        PowerShell unknown: command timeout description run_in_background dangerouslyDisableSandbox
        Read read: file_path offset limit pages allow_large
        ReportFindings read: level findings
        ScheduleWakeup read: delaySeconds reason prompt stop noop
        SendMessage unknown: to summary message notify_when_idle
        Skill unknown: skill args
        TaskCreate read: subject description activeForm metadata
        TaskGet read: taskId
        TaskList read:
        TaskStop read: task_id shell_id
        TaskUpdate read: taskId subject description activeForm status addBlocks addBlockedBy owner metadata
        ToolSearch read: query max_results
        WebFetch unknown: url prompt offset
        WebSearch query: query allowed_domains blocked_domains
        Workflow unknown: script name description title args scriptPath resumeFromRunId
        Write edit: file_path content
    """,
    "codex": """
        apply_patch edit:
        clockcurr_time read:
        clocksleep read: duration_ms
        collaborationfollowup_task read: message target
        collaborationinterrupt_agent read: target
        collaborationlist_agents read: path_prefix
        collaborationsend_message read: message target
        collaborationspawn_agent read: fork_turns message model reasoning_effort task_name
        collaborationwait_agent read: timeout_ms
        exec -:
        exec_command read: cmd justification login max_output_tokens prefix_rule sandbox_permissions shell tty workdir
        exec_command read: yield_time_ms
        list_agent_models read:
        list_mcp_resource_templates read: cursor server
        list_mcp_resources read: cursor server
        read_mcp_resource unknown: server uri
        request_user_input_async read: questions
        tool_search read: limit query
        view_image read: path
        wait -: cell_id max_tokens terminate yield_time_ms
        web_search query:
        write_stdin read: chars max_output_tokens session_id yield_time_ms
    """,
    "gemini": """
        activate_skill unknown: name
        enter_plan_mode read: reason
        glob read: pattern dir_path case_sensitive respect_git_ignore respect_gemini_ignore
        google_web_search query: query
        grep_search read: pattern dir_path include_pattern exclude_pattern names_only case_sensitive fixed_strings
        grep_search read: context after before no_ignore max_matches_per_file total_max_matches
        invoke_agent read: agent_name prompt wait_for_previous
        list_background_processes read: wait_for_previous
        list_directory read: dir_path ignore file_filtering_options
        read_background_output read: pid lines delay_ms wait_for_previous
        read_file read: file_path start_line end_line
        replace edit: file_path instruction old_string new_string allow_multiple
        run_shell_command read: command description dir_path is_background delay_ms
        update_topic read: title summary strategic_intent wait_for_previous
        web_fetch unknown: prompt
        write_file edit: file_path content
        write_todos read: todos
    """,
    "frameworks": """
        exec_command read: cmd workdir shell login tty yield_time_ms max_output_tokens
        glob_search read: pattern path
        grep_search read: pattern path include output_mode
        shell read: command restart
        view_image read: path
        write_stdin read: session_id chars yield_time_ms max_output_tokens
        write_todos read: todos
    """,
}
STARTER = {"extends": "starter"}
SIMPLEST = {"command": "ls", "cmd": "ls", "file_path": "a", "notebook_path": "a", "url": "https://a.example"}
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


def rows(host):
    found = re.findall(r"(\w+) ([\w-]+):(.*)", CLASSED[host])
    return [(tool, effect, arguments.split()) for tool, effect, arguments in found]


def as_names(tools):
    """`tool`, and `tool.argument` for each of its arguments."""
    return {name for tool, arguments in tools for name in (tool, *(f"{tool}.{each}" for each in arguments))}


def classed(host):
    return as_names((tool, arguments) for tool, _, arguments in rows(host))


def offered(body):
    for group in (tool for holder in (body, *body.get("input", [])) for tool in holder.get("tools") or []):
        prefix = group["name"].removeprefix("functions") if "tools" in group else ""  # as Codex's hook spells it
        for tool in group.get("tools") or group.get("functionDeclarations") or [group]:
            schema = tool.get("input_schema") or tool.get("parameters") or tool.get("parametersJsonSchema") or {}
            yield prefix + (tool.get("name") or tool["type"]), schema.get("properties", {})
            # Codex's `exec` runs a script, and describes the tools that the script can call.
            for name, text in re.findall(r"const tools: \{ (\w+)\((.*?)\): Promise", tool.get("description", ""), re.S):
                yield name.replace("__", ""), re.findall(r"\n  (\w+)\??:", text)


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


@pytest.mark.parametrize("host", CLASSED)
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
