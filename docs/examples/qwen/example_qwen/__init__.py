"""Adds Qwen Code as a host. Install this package beside permission-system, then `permission-system install qwen`."""
# ruff: noqa: RUF012

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from permission_system import (
    AgentHost,
    FileTool,
    HookEvent,
    HookEventKind,
    HookReply,
    OtherTool,
    SettingsFile,
    hookimpl,
)

BOOKKEEPING = """
    ask_user_question ask_user_question_async cron_delete cron_list get_context_remaining loop_wakeup prune_tool_result
    report_findings structured_output task_stop todo_write wait_for_user_input"""
WAITING = "permission-system (if this waits, answer in `permission-system inbox`)"


class Qwen(AgentHost):
    name = "qwen"
    title = "Qwen Code"
    events = {
        "PreToolUse": "before_tool",
        "PermissionRequest": "host_prompt",
        "PostToolUse": "after_tool",
        "PostToolUseFailure": "after_tool",
        "UserPromptSubmit": "message",
        "Stop": "finishing",
        "StopFailure": "broken_off",
        "SubagentStart": "start",
        "SubagentStop": "subagent_end",
        "SessionStart": "start",
        "SessionEnd": "end",
    }
    carries_context = ("message", "before_tool", "after_tool", "finishing")
    halts_at = ("after_tool",)  # before a call, a denial would override the halt
    prompt_event = "PermissionRequest"  # so that `defer` leaves a call to Qwen Code
    asks_again = True
    timeout_unit = 1000  # it reads a timeout of 1000 or more as milliseconds
    project_variable = "QWEN_PROJECT_DIR"
    what_changes = (
        "Where your policy has no opinion, Qwen Code's own rules and mode decide as before. "
        "If it then wants approval, that waits in `permission-system inbox`, as our asks do."
    )
    folder_variable = "QWEN_HOME"
    protected_files = {
        ".qwen": ["settings.json", ".env", "trustedFolders.json", "hooks/*", "agents/*", "extensions/*"],
        "etc/qwen-code": ["*"],
        "Application Support/QwenCode": ["*"],
    }
    # Its shell, file, web and subagent tools have names that are known already.
    tools = {
        "notebook_edit": FileTool("edit"),
        "zoom_image display_image": FileTool("read"),
        "enter_worktree": OtherTool(effect="edit"),
        "exit_worktree": OtherTool(effect=lambda input: "destroy" if input.get("discard_changes") else "edit"),
        BOOKKEEPING: OtherTool(effect="read"),
    }

    def decode(self, fields: dict[str, Any]) -> dict[str, Any]:
        match fields:
            case {"tool_name": "grep_search"}:  # unlike Gemini CLI's, it lets a glob reach ignored files
                return fields | {"tool_name": "grep"}
            case {"tool_name": "agent", "tool_input": {"subagent_type": str(program)}}:
                if program.lower() in ("codex", "claude-code"):  # their calls do not pass this hook
                    return fields | {"tool_name": "external_agent"}
        return fields

    def encode(self, event: HookEvent, reply: HookReply) -> dict[str, Any]:
        kind = self.events[event.hook_event_name]
        if kind == "finishing":
            return {"decision": "block", "reason": reply.context} if reply.context else {}
        if kind == "host_prompt":
            return event.specific_output(
                decision=reply.verdict and {"behavior": reply.verdict, "message": reply.reason}
            )
        halting = {"continue": False, "stopReason": reply.halt} if reply.halt else {}
        return halting | event.specific_output(
            permissionDecision=reply.verdict, permissionDecisionReason=reply.reason, additionalContext=reply.context
        )

    def settings_file(self, variables: Mapping[str, str] = os.environ) -> Path:
        return Path(variables.get("QWEN_HOME") or "~/.qwen").expanduser() / "settings.json"

    def handler(self, kind: HookEventKind, command: str, seconds: int) -> dict[str, Any]:
        closed = {"onFailure": "block"} if kind == "before_tool" else {}
        notice = {"statusMessage": WAITING} if kind in ("before_tool", "host_prompt") else {}
        return super().handler(kind, command, seconds) | closed | notice

    def checks(self) -> Mapping[str, Callable[[], str | None]]:
        return {"switched on": self.why_switched_off}

    def why_switched_off(self) -> str | None:
        for path in (self.settings_file(), Path(".qwen/settings.json").absolute()):
            if SettingsFile(path).load().get("disableAllHooks"):
                return f"disableAllHooks in {path} switches it off"
        return None


@hookimpl
def register_hosts(register: Callable[[AgentHost], None]) -> None:
    register(Qwen())
