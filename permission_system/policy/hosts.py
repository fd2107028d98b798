"""Each host's names for its tools, their arguments and its settings files. Data only; names are in lower case."""

import os
from collections.abc import Mapping

from permission_system.policy.effects import Effect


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
        "find": "glob glob_search",
        "ls": "list list_dir list_directory",
        "skill": "activate_skill load_skill",
        "agent": "task invoke_agent spawn_agent collaborationspawn_agent",
        "web_fetch": "webfetch exa_get_contents",
        "web_search": "websearch google_web_search duckduckgo_search tavily_search exa_search exa_answer x_search",
    }
)

# The hosts' own bookkeeping changes nothing. What a subagent does, or `write_stdin` types, is judged by itself.
_BOOKKEEPING = {
    "Claude Code": """
        agent askuserquestion bashoutput croncreate crondelete cronlist enterplanmode exitplanmode exitworktree
        killshell listagents listmcpresourcestool reportfindings schedulewakeup structuredoutput task taskcreate taskget
        tasklist taskoutput taskstop taskupdate todoread todowrite toolsearch""",
    "Codex": """
        clockcurr_time clocksleep close_agent collaborationfollowup_task collaborationinterrupt_agent
        collaborationlist_agents collaborationsend_message collaborationspawn_agent collaborationwait_agent create_goal
        get_goal list_agent_models list_mcp_resource_templates list_mcp_resources message_userrequest_user_input
        request_user_input request_user_input_async resume_agent send_input spawn_agent tool_search update_goal
        update_plan wait_agent write_stdin""",
    "Gemini CLI": """
        ask_user complete_task enter_plan_mode exit_plan_mode get_internal_docs invoke_agent list_background_processes
        read_background_output tracker_add_dependency tracker_create_task tracker_get_task tracker_list_tasks
        tracker_update_task tracker_visualize update_topic write_todos""",
    "opencode": "question",
}
# Tools that show a file, but have rules under their own names only.
VIEWERS = frozenset({"view_image", "lsp"})
BOOKKEEPING = frozenset(_by_name(_BOOKKEEPING)) | VIEWERS

# The effect of a tool that is not bookkeeping, by surface. Monitor's is that of its command or its address.
EFFECTS: dict[str, Effect] = {"web_search": "query", "enterworktree": "edit", "monitor": "read"}
# Arguments that make a tool do more: the key, its values (None stands for any that is set), and the effect then.
ESCALATIONS: dict[str, list[tuple[str, tuple[str, ...] | None, Effect]]] = {
    "agent": [
        ("isolation", ("remote",), "unknown"),  # its calls pass no hook of ours
        ("mode", ("acceptEdits", "auto", "bypassPermissions"), "unknown"),
    ],
    "croncreate": [("durable", None, "unknown")],  # it prompts later sessions
    "exitworktree": [("action", ("remove",), "edit"), ("discard_changes", None, "destroy")],
}

# Policy keys that mean a surface itself, whichever host makes the call.
SPELLINGS = {"webfetch": "web_fetch", "websearch": "web_search"}

READING_TOOLS = frozenset({"read", "grep", "find", "ls"})
FILE_TOOLS = READING_TOOLS | {"write", "edit"}
PATCH_TOOLS = frozenset({"apply_patch", "applypatch"})
PATCH_KEY = "patchText"  # tells opencode's `patch` from any other tool of that name
# Tools that run their `command` when they have one, and tools that type into a running shell.
COMMAND_CARRIERS = {"monitor": "command", "powershell": "command", "write_stdin": "chars"}
# Tools that reach an MCP server's resources, and the name that each has as a tool of that server.
RESOURCE_TOOLS = _by_name(
    {
        "read_resource": "readmcpresourcetool readmcpresourcedirtool read_mcp_resource",
        "list_resources": "listmcpresourcestool list_mcp_resources list_mcp_resource_templates",
    }
)
# Gemini CLI's, which percent-decode a path.
DECODING_TOOLS = frozenset(
    {"glob", "grep_search", "list_directory", "read_file", "read_many_files", "replace", "write_file"}
)

COMMAND_KEYS = ("command", "cmd", "commands")
WORKDIR_KEYS = ("workdir", "cwd", "dir_path", "directory", "working_directory")
PATH_KEYS = frozenset({"path", "file_path", "notebook_path", "filePath", "absolute_path", "dir_path", "paths"})
GLOB_KEYS = {
    "grep": ("glob", "include", "include_pattern"),
    "find": ("pattern", "glob"),
    "read": ("include",),
}
SKILL_KEYS = ("name", "skill", "skill_name", "command")
SERVER_KEYS = ("server", "serverName")
AGENT_KEYS = ("subagent_type", "agent_name", "agent_type")
DEFAULT_AGENTS = {"agent": "general-purpose", "task": "general-purpose"}
URL_KEY = "url"
# Surfaces on which two names that differ in letter case may be two things.
CASED_SURFACES = frozenset({"skill", "agent"})
# Other tools whose patterns match one argument.
VALUE_KEYS = {"task": "subagent_type", "agent": "subagent_type"}

# A host's folder, in a project or at home, and the files in it that set hooks or permissions.
SETTINGS_FILES = {
    ".permission-system": ["*"],
    ".claude": [
        "settings*.json",
        "hooks/*",
        "plugins/installed_plugins.json",
        "plugins/*/hooks.json",
        "plugins/*/plugin.json",
        "session-env/*",  # these two are run ahead of every command
        "shell-snapshots/*",
    ],
    ".codex": ["hooks.json", "config.toml", "rules/*"],
    ".gemini": [
        "settings.json",
        "policies/*",
        "trustedfolders.json",
        "extensions/*/hooks.json",
        "extensions/*/gemini-extension.json",
        "extensions/*/policies/*",
        "tmp/bin/*",
    ],
    ".opencode": ["opencode.json*", "plugin/*", "plugins/*"],
    ".config/opencode": ["opencode.json*", "config.json", "plugin/*", "plugins/*"],
    ".cursor": ["hooks.json"],
    "extensions/pi-permission-system": ["config.json"],
    "etc/claude-code": ["*"],
    "etc/codex": ["*"],
    "etc/gemini-cli": ["*"],
    "application support/claudecode": ["*"],
}
LOOSE_SETTINGS_FILES = [".claude.json", "opencode.json", "opencode.jsonc"]


def surfaces() -> dict[str, str]:
    return SURFACES


def is_patch(tool: str) -> bool:
    return tool.lower() in PATCH_TOOLS


def moved_folders(variables: Mapping[str, str]) -> tuple[str, ...]:
    moved = [variables.get(name) for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "OPENCODE_CONFIG_DIR")]
    return tuple(os.path.abspath(folder) for folder in moved if folder)
