"""Agents that have no hook of ours, but whose tools may be judged and whose settings are protected."""
# ruff: noqa: RUF012

from permission_system.policy import tools as kinds
from permission_system.policy.hosts import HostProfile


class CursorAgent(HostProfile):
    name = "cursor"
    protected_files = {".cursor": ["hooks.json"]}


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
