"""pi: its tools, and the extension that relays its events. It has no permission rules or prompts of its own."""
# ruff: noqa: RUF012

import os
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from permission_system.hook import agent_host
from permission_system.hook.agent_host import DialogTime, HookEvent, HookReply
from permission_system.hook.settings_file import SettingsFile
from permission_system.hook.transcripts import latest_records
from permission_system.plugins.hosts.shims import ShimHost
from permission_system.policy import tools as kinds
from permission_system.text import as_json_text, visible

_SETTINGS = ["settings.json", "mcp.json", "extensions/*", "npm/*", "git/*"]  # the last two hold installed extensions
_LONGEST_SHOWN = 2000


class Pi(ShimHost):
    name = "pi"
    title = "pi"
    events = {
        "tool_call": "before_tool",
        "dialog_opened": "host_prompt",
        "dialog_closed": "after_batch",
        "tool_result": "after_tool",
        "before_agent_start": "message",
        "agent_before_settle": "finishing",
        "agent_aborted": "broken_off",
        "session_start": "start",
        "session_shutdown": "end",
    }
    carries_context = ("message", "after_tool", "finishing")
    halts_at = ("before_tool", "host_prompt", "after_batch", "after_tool")
    what_changes = (
        "pi has no prompts of its own, so whatever your policy does not allow or deny is asked: "
        "in a dialog in pi and in `permission-system inbox`, and one answer is enough."
    )
    folder_variable = "PI_CODING_AGENT_DIR"
    protected_files = {
        ".pi": _SETTINGS,
        ".pi/agent": [*_SETTINGS, "trust.json", "models.json", "auth.json", "bin/*"],  # a key can be a command
        "extensions/pi-permission-system": ["config.json"],
    }
    tools = {
        "find": kinds.FileTool("find"),
        "ls": kinds.FileTool("ls"),
        "mcp": kinds.McpTool(),
        "codemode": kinds.OtherTool(effect="read"),  # each call that its script makes is judged
    }

    def decode(self, fields: dict[str, Any]) -> dict[str, Any]:
        match fields:
            case {"tool_name": "grep", "tool_input": {"glob": str(glob)} as input}:  # as pi hands it to ripgrep
                return fields | {"tool_input": {**input, "glob": re.sub(r"^(!?)(?:\./)+", r"\1", glob)}}
        return fields

    def encode(self, event: HookEvent, reply: HookReply) -> dict[str, Any]:
        if reply.verdict == "ask":
            reply = reply._replace(reason=f"{reply.reason}\n\n{_shown(event)}")
        return super().encode(event, reply)

    def is_headless(self, event: HookEvent) -> bool:
        return event.permission_mode != "tui"

    def settings_file(self, variables: Mapping[str, str] = os.environ) -> Path:
        return agent_host.folder_in(self.folder_variable, "~/.pi/agent", variables) / "extensions/permission-system.js"

    def checks(self) -> Mapping[str, Callable[[], str | None]]:
        return {agent_host.SWITCHED_ON: self._why_switched_off}

    def _why_switched_off(self) -> str | None:
        """`pi config` switches an extension off with `-PATH`, and `!PATTERN` does so too."""
        shim = self.settings_file()
        names = (shim.name, f"extensions/{shim.name}", str(shim))
        for path in (shim.parent.with_name("settings.json"), Path(".pi/settings.json").absolute()):
            entries = SettingsFile(path).load().get("extensions")
            for entry in map(str, entries if isinstance(entries, list) else ()):
                if entry.startswith(("-", "!")) and any(fnmatchcase(n, entry[1:].removeprefix("./")) for n in names):
                    return f'"{entry}" under "extensions" in {path} switches it off'
        return None

    def ask_dialog(self, call: HookEvent, variables: Mapping[str, str]) -> DialogTime | None:
        return "beside_hook" if call.tool_use_id and call.permission_mode in ("tui", "rpc") else None

    def last_message(self, call: HookEvent) -> str | None:
        for record in latest_records(call.transcript_path, '"role":"assistant"'):
            match record:
                case {"message": {"role": "assistant", "content": list(parts)}}:
                    if said := [part["text"] for part in parts if isinstance(part, dict) and part.get("text")]:
                        return "\n".join(map(str, said))
        return None


def _shown(call: HookEvent) -> str:
    """The call itself, for the dialog: pi does not show those that a script makes."""
    command = call.tool_input.get("command") if call.tool_name == "bash" else None
    text = visible(command if isinstance(command, str) else f"{call.tool_name} {as_json_text(call.tool_input)}")
    hidden = len(text) - _LONGEST_SHOWN
    return f"{text[:_LONGEST_SHOWN]}\n[and {hidden} more characters: see the inbox]" if hidden > 0 else text
