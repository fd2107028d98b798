"""opencode: its tools, and the plugin that relays its events. Most of its tools have the names of Claude Code's."""
# ruff: noqa: RUF012

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from permission_system.hook import agent_host
from permission_system.hook.agent_host import DialogTime, HookEvent
from permission_system.plugins.hosts.shims import ShimHost
from permission_system.policy import tools as kinds
from permission_system.policy.hosts import BrokenDownCall, ToolUse

if TYPE_CHECKING:
    from permission_system.inbox.models import Question

_CODE = ["plugin/*", "plugins/*", "tool/*", "tools/*", "package.json", "node_modules/*"]  # it runs beside the shim
_SETTINGS = ["opencode.json*", "agent/*", "agents/*", "mode/*", "modes/*", *_CODE]
# Those of its own tools whose names could pass for `server_tool`.
_NOT_MCP = ("apply_patch", "plan_exit", "list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource")


class _MaybePatch(kinds.OtherTool):
    def break_down(self, call: ToolUse) -> BrokenDownCall:
        """Its argument tells opencode's `patch` from any other tool of that name."""
        return kinds.PatchTool().break_down(call) if "patchText" in call.input else super().break_down(call)


class Opencode(ShimHost):
    name = "opencode"
    title = "opencode"
    events = {
        "tool.execute.before": "before_tool",
        "permission.asked": "host_prompt",
        "dialog_closed": "after_batch",
        "tool.execute.after": "after_tool",
        "chat.message": "message",
        "session.idle": "finishing",
        "session.error": "broken_off",
        "subagent.idle": "subagent_end",
        "dispose": "end",
    }
    carries_context = ("message", "after_tool")  # once it is idle, `opencode run` has gone
    halts_at = ("before_tool", "host_prompt", "after_tool")
    asks_questions_at = "before_tool"
    prompt_event = "permission.asked"
    what_changes = (
        "Where your policy has no opinion, opencode's own rules decide as before, and by default they allow nearly "
        "everything. Our asks wait in `permission-system inbox`. Its own prompts show there too."
    )
    folder_variable = "OPENCODE_CONFIG_DIR"
    protected_files = {
        ".opencode": _SETTINGS,
        ".config/opencode": [*_SETTINGS, "config.json"],
        "etc/opencode": ["*"],
        "Application Support/opencode": ["*"],
        "": ["opencode.json", "opencode.jsonc", "opencode/plugin/*", "opencode/plugins/*"],  # also in XDG_CONFIG_HOME
    }
    tools = {
        "list": kinds.FileTool("ls"),
        "patch": _MaybePatch(),
        "lsp": kinds.ViewerTool(effect="read"),
        "question plan_exit invalid": kinds.OtherTool(effect="read"),
    }

    def decode(self, fields: dict[str, Any]) -> dict[str, Any]:
        match fields:
            case {"tool_name": str(tool), "mcp_servers": list(servers)} if tool not in _NOT_MCP:
                return fields | {"tool_name": _mcp_name(tool, servers)}
        return fields

    def settings_file(self, variables: Mapping[str, str] = os.environ) -> Path:
        folder = agent_host.folder_in("XDG_CONFIG_HOME", "~/.config", variables)
        return folder / "opencode/plugins/permission-system.js"

    def checks(self) -> Mapping[str, Callable[[], str | None]]:
        is_pure = os.environ.get("OPENCODE_PURE", "").lower() in ("1", "true")
        return {agent_host.SWITCHED_ON: lambda: "OPENCODE_PURE switches all plugins off" if is_pure else None}

    def prompt_dialog(self, call: HookEvent, variables: Mapping[str, str], argv: Sequence[str]) -> DialogTime | None:
        return "beside_hook"

    def question_in(self, call: HookEvent) -> "Question | None":
        if call.tool_name != "question" or not isinstance(questions := call.tool_input.get("questions"), list):
            return None
        asked = [each | {"multiSelect": each.get("multiple")} for each in questions if isinstance(each, dict)]
        return agent_host.multiple_choice({"questions": asked})


def _mcp_name(tool: str, servers: list[object]) -> str:
    """opencode calls a server's tool `server_tool`. Any other name stays as it is."""
    names = (re.sub(r"[^a-zA-Z0-9_-]", "_", str(server)) for server in servers)
    match [name for name in names if tool.startswith(f"{name}_")]:
        case []:
            return tool
        case [server]:
            return f"mcp__{server}__{tool[len(server) + 1 :]}"
    return f"mcp_{tool}"
