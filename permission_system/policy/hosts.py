"""Each host's names for its tools, their arguments and its settings files. Data only; names are in lower case."""


def _by_name(table: dict[str, str]) -> dict[str, str]:
    return {name: surface for surface, names in table.items() for name in names.split()}


# Claude Code, Codex, Gemini CLI, opencode, and the shell tools of agent frameworks.
SURFACES = _by_name(
    {
        "bash": "shell run_shell_command exec_command shell_command local_shell container.exec unified_exec",
        "read": "read_file read_many_files notebookread",
        "write": "write_file",
        "edit": "multiedit notebookedit replace edit_file apply_patch applypatch",
        "grep": "grep_search search_file_content grep_files",
        "find": "glob",
        "ls": "list list_dir list_directory",
        "skill": "activate_skill",
        "web_fetch": "webfetch",
        "web_search": "websearch google_web_search",
    }
)

# The hosts' own bookkeeping changes nothing. What a subagent does, or `write_stdin` types, is judged by itself.
BOOKKEEPING = frozenset(
    [
        "agent",
        "askuserquestion",
        "bashoutput",
        "cronlist",
        "enterplanmode",
        "exitplanmode",
        "killshell",
        "listagents",
        "reportfindings",
        "schedulewakeup",
        "structuredoutput",
        "task",
        "taskcreate",
        "taskget",
        "tasklist",
        "taskoutput",
        "taskstop",
        "taskupdate",
        "todoread",
        "todowrite",
        "toolsearch",
        "ask_user",
        "clockcurr_time",
        "clocksleep",
        "close_agent",
        "collaborationfollowup_task",
        "collaborationinterrupt_agent",
        "collaborationlist_agents",
        "collaborationsend_message",
        "collaborationspawn_agent",
        "collaborationwait_agent",
        "complete_task",
        "create_goal",
        "enter_plan_mode",
        "exit_plan_mode",
        "get_goal",
        "invoke_agent",
        "list_agent_models",
        "list_background_processes",
        "list_mcp_resource_templates",
        "list_mcp_resources",
        "message_userrequest_user_input",
        "question",
        "read_background_output",
        "request_user_input",
        "request_user_input_async",
        "resume_agent",
        "send_input",
        "spawn_agent",
        "tool_search",
        "tracker_add_dependency",
        "tracker_create_task",
        "tracker_get_task",
        "tracker_list_tasks",
        "tracker_update_task",
        "tracker_visualize",
        "update_goal",
        "update_plan",
        "update_topic",
        "view_image",
        "wait_agent",
        "write_todos",
        "write_stdin",
    ]
)

# Policy keys that mean a surface itself, whichever host makes the call.
SPELLINGS = {"webfetch": "web_fetch", "websearch": "web_search"}

READING_TOOLS = frozenset({"read", "grep", "find", "ls"})
FILE_TOOLS = READING_TOOLS | {"write", "edit"}
PATCH_TOOLS = frozenset({"apply_patch", "applypatch"})
PATCH_KEY = "patchText"  # tells opencode's `patch` from any other tool of that name
# Tools that run their `command` when they have one, and tools that type into a running shell.
COMMAND_CARRIERS = {"monitor": "command", "write_stdin": "chars"}
IMAGE_READERS = frozenset({"view_image"})

COMMAND_KEYS = ("command", "cmd", "commands")
WORKDIR_KEYS = ("workdir", "cwd", "dir_path", "directory", "working_directory")
PATH_KEYS = frozenset({"path", "file_path", "notebook_path", "filePath", "absolute_path", "dir_path", "paths"})
GLOB_KEYS = {
    "grep": ("glob", "include", "include_pattern"),
    "find": ("pattern", "glob"),
    "read": ("include",),
}
SKILL_KEYS = ("name", "skill", "command")
URL_KEY = "url"
# Other tools whose patterns match one argument.
VALUE_KEYS = {"task": "subagent_type", "agent": "subagent_type"}

# A host's folder, in a project or at home, and the files in it that set hooks or permissions.
SETTINGS_FILES = {
    ".permission-system": ["*"],
    ".claude": ["settings*.json", "hooks/*"],
    ".codex": ["hooks.json", "config.toml", "rules/*"],
    ".gemini": ["settings.json", "policies/*"],
    ".opencode": ["opencode.json*", "plugin/*", "plugins/*"],
    ".config/opencode": ["opencode.json*", "config.json", "plugin/*", "plugins/*"],
    ".cursor": ["hooks.json"],
    "extensions/pi-permission-system": ["config.json"],
    "etc/claude-code": ["*"],
    "etc/codex": ["*"],
    "etc/gemini-cli": ["*"],
    "application support/claudecode": ["*"],
}
LOOSE_SETTINGS_FILES = ["opencode.json", "opencode.jsonc"]
