"""The tools and arguments of each host that have been classed, and those that a real one offers to its model.

When a new release offers more, read what the tool or argument does. If it names a file, a command, an address or an
agent, or widens what the tool does, teach the host's module. Then add it to the table.
"""

import re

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
    "opencode": """
        bash read: command timeout workdir
        edit edit: filePath oldString newString replaceAll
        glob read: pattern path
        grep read: pattern path include
        read read: filePath offset limit
        skill unknown: name
        task read: description prompt subagent_type task_id command
        todowrite read: todos
        webfetch unknown: url format timeout
        write edit: content filePath
    """,
    "pi": """
        bash read: command timeout
        codemode read: code
        edit edit: path edits
        find read: pattern path limit
        grep read: pattern path glob ignoreCase literal context limit
        ls read: path limit
        powershell unknown: command timeout
        read read: path offset limit
        tool_search read: query limit
        write edit: path content
    """,
    "copilot": """
        bash read: command description shellId mode detach initial_wait
        create edit: path file_text
        edit edit: path old_str new_str
        fetch_copilot_cli_documentation read:
        glob read: pattern paths
        grep read: pattern paths output_mode glob type -i -A -B -C -n head_limit multiline
        list_agents read: include_completed scope
        list_bash read:
        read_agent read: agent_id wait timeout since_turn
        read_bash read: shellId delay
        session_store_sql read: description query source
        skill unknown: skill
        sql unknown: description query
        stop_bash read: shellId
        task read: description prompt agent_type name model reasoning_effort context_tier mode
        view read: path view_range forceReadLargeFiles
        write_agent read: agent_id agent_ids scope message
    """,
    "qwen": """
        edit edit: file_path old_string new_string replace_all record_as_artifact
        glob read: pattern path
        grep_search read: pattern glob path limit
        read_file read: file_path offset limit pages
        run_shell_command read: command risk is_background timeout description directory
        skill unknown: skill args query
        task_stop read: task_id
        tool_call -: name arguments
        tool_search read: query max_results
        write_file edit: file_path content record_as_artifact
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
