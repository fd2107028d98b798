"""Gemini CLI. Its events name no call, turn or subagent."""

import os
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

import jsonc

from permission_system.gate import reasons
from permission_system.hook.agent_host import WAITING_NOTICE, AgentHost, folder_in, specific
from permission_system.hook.events import HookEvent, HookEventKind, HookReply
from permission_system.hook.transcript import Transcript

_CANCELLED = "Request cancelled."


class Gemini(AgentHost):
    name = "gemini"
    title = "Gemini CLI"
    events = MappingProxyType[str, HookEventKind](
        {
            "BeforeTool": "before_tool",
            "Notification": "host_prompt",
            "AfterTool": "after_tool",
            "BeforeAgent": "message",
            "AfterAgent": "finishing",
            "SessionStart": "start",
            "SessionEnd": "end",
        }
    )
    carries_context = frozenset({"message", "after_tool", "finishing"})
    halts_at = frozenset({"before_tool", "after_tool"})
    default_timeout = 60
    timeout_unit = 1000
    project_variable = "GEMINI_PROJECT_DIR"
    hides_subagents_in = ("invoke_agent",)
    what_changes = (
        "Whatever your policy does not allow or deny waits in `permission-system inbox`. "
        "No hook can skip Gemini CLI's own prompt, so it may ask again. "
        "For one approval, start it with `--approval-mode yolo`; permission-system still judges every call. "
        "In a folder that you have told it not to trust, Gemini CLI runs no hooks at all."
    )

    def encode(self, event: HookEvent, reply: HookReply) -> dict[str, Any]:
        if self.events[event.name] == "finishing":
            return {"decision": "deny", "reason": reply.context} if reply.context else {}
        halting = {"continue": False, "stopReason": reasons.STOPPED} if reply.halt else {}
        denial = {"decision": "deny", "reason": reply.reason} if reply.verdict == "deny" else {}
        return halting | denial | specific(event, additionalContext=reply.context)

    def settings_file(self, variables: Mapping[str, str] = os.environ) -> Path:
        return folder_in("GEMINI_CLI_HOME", "~", variables) / ".gemini/settings.json"

    def handler(self, kind: HookEventKind, command: str, seconds: int) -> dict[str, Any]:
        name = WAITING_NOTICE if kind == "before_tool" else "permission-system"  # shown while the hook runs
        return {"type": "command", "name": name, "command": command, "timeout": seconds * self.timeout_unit}

    def parse_settings(self, text: str) -> object:
        return jsonc.loads(text)

    def switch_files(self, project: Path) -> list[Path]:
        managed = ("/etc/gemini-cli", "/Library/Application Support/GeminiCli")
        return [self.settings_file(), *(Path(folder, "settings.json") for folder in (project / ".gemini", *managed))]

    def switched_off_by(self, settings: Mapping[str, Any]) -> str | None:
        match settings.get("hooksConfig"):
            case {"enabled": False}:
                return "hooksConfig.enabled"
            case {"disabled": list(names)} if any(str(name).startswith("permission-system") for name in names):
                return "hooksConfig.disabled"
        return None

    def was_interrupted(self, transcript: Transcript, turn_id: str | None) -> bool:
        news = transcript.news(_CANCELLED)
        return any((record.get("type"), record.get("content")) == ("info", _CANCELLED) for record in news)
