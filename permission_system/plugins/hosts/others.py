"""Agents that have no hook of ours, but whose tools may be judged and whose settings are protected."""
# ruff: noqa: RUF012

from permission_system.policy.hosts import BrokenDownCall, HostProfile, ToolUse
from permission_system.policy.tools import (
    FetchTool,
    FileTool,
    McpTool,
    OtherTool,
    PatchTool,
    ShellTool,
    SkillTool,
    ViewerTool,
)


class _MaybePatch(OtherTool):
    def break_down(self, call: ToolUse) -> BrokenDownCall:
        """Its argument tells opencode's `patch` from any other tool of that name."""
        return PatchTool().break_down(call) if "patchText" in call.input else super().break_down(call)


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
        "list": FileTool("ls"),
        "patch": _MaybePatch(),
        "lsp": ViewerTool(effect="read"),
        "question": OtherTool(effect="read"),
    }


class OtherAgents(HostProfile):
    name = "cursor-and-pi"
    protected_files = {".cursor": ["hooks.json"], "extensions/pi-permission-system": ["config.json"]}
    tools = {"find": FileTool("find"), "ls": FileTool("ls"), "mcp": McpTool()}


class Frameworks(HostProfile):
    name = "frameworks"
    tools = {
        "shell": ShellTool(),
        "edit_file": FileTool("edit"),
        "glob_search": FileTool("find"),
        "load_skill": SkillTool(),
        "exa_get_contents": FetchTool(),
        "web_search duckduckgo_search tavily_search x_search": OtherTool("web_search", effect="query"),
        "exa_search exa_answer": OtherTool("web_search", effect="query"),
    }
