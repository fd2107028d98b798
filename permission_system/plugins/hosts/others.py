"""Agents that have no hook of ours, but whose tools may be judged and whose settings are protected."""
# ruff: noqa: RUF012

from permission_system.policy import tools as kinds
from permission_system.policy.hosts import BrokenDownCall, HostProfile, ToolUse


class _MaybePatch(kinds.OtherTool):
    def break_down(self, call: ToolUse) -> BrokenDownCall:
        """Its argument tells opencode's `patch` from any other tool of that name."""
        return kinds.PatchTool().break_down(call) if "patchText" in call.input else super().break_down(call)


class Opencode(HostProfile):
    """Most of its tools have the names of Claude Code's."""

    name = "opencode"
    folder_variable = "OPENCODE_CONFIG_DIR"
    protected_files = {
        ".opencode": ["opencode.json*", "plugin/*", "plugins/*"],
        ".config/opencode": ["opencode.json*", "config.json", "plugin/*", "plugins/*"],
        "": ["opencode.json", "opencode.jsonc"],
    }
    tools = {
        "list": kinds.FileTool("ls"),
        "patch": _MaybePatch(),
        "lsp": kinds.ViewerTool(effect="read"),
        "question": kinds.OtherTool(effect="read"),
    }


class OtherAgents(HostProfile):
    name = "cursor-and-pi"
    protected_files = {".cursor": ["hooks.json"], "extensions/pi-permission-system": ["config.json"]}
    tools = {"find": kinds.FileTool("find"), "ls": kinds.FileTool("ls"), "mcp": kinds.McpTool()}


class Frameworks(HostProfile):
    name = "frameworks"
    tools = {
        "shell": kinds.ShellTool(),
        "edit_file": kinds.FileTool("edit"),
        "glob_search": kinds.FileTool("find"),
        "load_skill": kinds.SkillTool(),
        "exa_get_contents": kinds.FetchTool(),
        "web_search duckduckgo_search tavily_search x_search": kinds.OtherTool("web_search", effect="query"),
        "exa_search exa_answer": kinds.OtherTool("web_search", effect="query"),
    }
