"""GitHub Copilot CLI: its tools and its hook. Its events name no call or turn."""
# ruff: noqa: RUF012

import json
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from permission_system.hook import agent_host
from permission_system.hook.agent_host import AgentHost, HookEvent, HookEventKind, HookReply
from permission_system.hook.settings_file import SettingsFile
from permission_system.hook.transcripts import Transcript, latest_records
from permission_system.plugins.hosts.claude_code import ClaudeCode
from permission_system.policy import tools as kinds
from permission_system.policy.effects import Effect
from permission_system.policy.hosts import BrokenDownCall, ToolUse
from permission_system.policy.paths import find_project

if TYPE_CHECKING:
    from permission_system.inbox.models import Question

_BOOKKEEPING = """
    context_board exit_plan_mode fetch_copilot_cli_documentation list_agents list_bash list_canvas_capabilities
    list_powershell read_agent read_bash read_inbox read_powershell report_intent send_inbox stop_bash
    stop_powershell task_complete tool_search_tool update_todo write_agent"""
_FIELDS = {
    "sessionId": "session_id",
    "agentId": "agent_id",
    "agentType": "agent_type",
    "toolName": "tool_name",
    "toolArgs": "tool_input",
}
_BLOCKED = "The call is blocked, because the permission-system hook failed. `permission-system doctor` may say why."
_WAITING = "If this call keeps waiting, answer it in `permission-system inbox`"
_GITHUB_SERVER = "github-mcp-server"
_MOST_SUBAGENTS = 4096


class _MaybeFile(kinds.FileTool):
    def break_down(self, call: ToolUse) -> BrokenDownCall:
        """Anyone's tool may be called `view` or `create`. Without a path it is not Copilot CLI's."""
        return super().break_down(call) if "path" in call.input else kinds.OtherTool().break_down(call)


class _EditorCommands(kinds.FileTool):
    def break_down(self, call: ToolUse) -> BrokenDownCall:
        """One tool for viewing, creating and editing."""
        surface = {"view": "read", "create": "write"}.get(str(call.input.get("command")), "edit")
        return kinds.FileTool(surface).break_down(call)


def _effect_of_query(input: Mapping[str, Any]) -> Effect:
    """Its databases hold its own notes. These words could reach another file."""
    return "unknown" if re.search(r"(?i)attach|vacuum|pragma|load_extension", str(input.get("query"))) else "read"


class Copilot(AgentHost):
    name = "copilot"
    title = "Copilot CLI"
    # Under capitalized names it would report its tools as Claude Code's, and a patch as an edit of no file.
    events = {
        "preToolUse": "before_tool",
        "postToolUse": "after_tool",
        "postToolUseFailure": "after_tool",
        "Notification": "host_prompt",
        "UserPromptSubmit": "message",
        "Stop": "finishing",
        "SubagentStop": "subagent_end",
        "SessionStart": "start",
        "SessionEnd": "end",
    }
    carries_context = ("message", "after_tool", "finishing")
    asks_questions_at = "before_tool"
    default_timeout = 30
    project_variable = "COPILOT_PROJECT_DIR"
    what_changes = (
        "Whatever your policy does not allow or deny waits in `permission-system inbox`. "
        "A call that is allowed skips Copilot CLI's own prompt."
    )
    folder_variable = "COPILOT_HOME"
    protected_files = {
        ".copilot": [
            *("settings.json", "config.json", "permissions-config.json", "mcp-config.json", "lsp-config.json"),
            *("hooks/*", "agents/*", "extensions/*", "installed-plugins/*"),
        ],
        ".github/copilot": ["settings*.json"],
        ".github/hooks": ["*"],
        ".github/extensions": ["*"],
        ".cache/copilot/pkg": ["*"],  # the program itself
        "Caches/copilot/pkg": ["*"],
    }
    tools = {
        "view": _MaybeFile("read"),
        "create": _MaybeFile("write"),
        "str_replace_editor": _EditorCommands("edit"),
        "rg": ClaudeCode.tools["Grep"],
        "write_bash write_powershell": kinds.CommandCarrier(keys=["input"]),
        "semantic_code_search": kinds.OtherTool(effect="query"),
        "session_sql session_store_sql": kinds.OtherTool(effect=_effect_of_query),
        _BOOKKEEPING: kinds.BookkeepingTool(),
        "ask_user": kinds.OtherTool(effect="read"),  # harmless in a framework too
    }

    def __init__(self) -> None:
        self._sessions: dict[str, str] = {}  # of subagents, whose events name only the agent above them

    def decode(self, fields: dict[str, Any]) -> dict[str, Any]:
        event = {_FIELDS.get(name, name): value for name, value in fields.items()}
        if "toolName" in fields:
            name = "postToolUse" if "toolResult" in fields else "postToolUseFailure" if "error" in fields else None
            event["hook_event_name"] = name or "preToolUse"
            event["tool_name"] = _tool_name(str(fields["toolName"]))
            event["tool_input"] = _arguments(fields.get("toolArgs", {}))
        parent = fields.get("parentAgentId") or fields.get("parent_agent_id")
        if isinstance(parent, str) and isinstance(subagent := event.get("agent_id"), str):
            if len(self._sessions) >= _MOST_SUBAGENTS:
                self._sessions.clear()
            event["session_id"] = self._sessions[subagent] = self._sessions.get(parent, parent)
        return event

    def encode(self, event: HookEvent, reply: HookReply) -> dict[str, Any]:
        kind = self.events[event.hook_event_name]
        if kind == "before_tool":
            edit = {"modifiedArgs": reply.input} if reply.input else {}
            return {"permissionDecision": reply.verdict, "permissionDecisionReason": reply.reason, **edit}
        if kind == "finishing":
            return {"decision": "block", "reason": reply.context} if reply.context else {}
        return {"additionalContext": reply.context} if reply.context else {}

    def can_edit(self, call: HookEvent, variables: Mapping[str, str], argv: Sequence[str]) -> bool:
        """A patch is no object to it, though it is to us."""
        is_plain = call.tool_input.keys() != {"input"} and "requestSandboxBypass" not in call.tool_input
        return is_plain and not self.allow_overreaches(call, variables, argv)

    def allow_overreaches(self, call: HookEvent, variables: Mapping[str, str], argv: Sequence[str]) -> bool:
        """A hook's allow beats even its deny rules."""
        if call.tool_input.get("requestSandboxBypass") or any(word.startswith("--deny-") for word in argv):
            return True
        may_fetch = call.tool_name == "web_fetch" or "command" in call.tool_input
        return may_fetch and self._file_that_sets("deniedUrls", variables, call.cwd or ".") is not None

    def settings_file(self, variables: Mapping[str, str] = os.environ) -> Path:
        return agent_host.folder_in(self.folder_variable, "~/.copilot", variables) / "hooks/permission-system.json"

    def handler(self, kind: HookEventKind, command: str, seconds: int) -> dict[str, Any]:
        if kind == "before_tool":
            command = _wrapped(command)
        dialogs = {"matcher": "permission_prompt|elicitation_dialog"} if kind == "host_prompt" else {}
        return super().handler(kind, command, seconds) | dialogs

    def own_file(self, handlers: Mapping[str, dict[str, Any]]) -> str:
        hooks = {event: [handler] for event, handler in handlers.items()}
        return json.dumps({"version": 1, "hooks": hooks}, indent=2) + "\n"

    def checks(self) -> Mapping[str, Callable[[], str | None]]:
        return {agent_host.SWITCHED_ON: self._why_switched_off}

    def _why_switched_off(self) -> str | None:
        path = self._file_that_sets("disableAllHooks", os.environ, ".")
        return f"disableAllHooks in {path} switches it off" if path else None

    def _file_that_sets(self, setting: str, variables: Mapping[str, str], cwd: str) -> Path | None:
        home, local = self.settings_file(variables).parents[1], Path(find_project(cwd), ".github/copilot")
        files = (home / "settings.json", home / "config.json", local / "settings.json", local / "settings.local.json")
        return next((path for path in files if SettingsFile(path).load().get(setting)), None)

    def question_in(self, call: HookEvent) -> "Question | None":
        question = {"question": call.tool_input.get("message")}
        return agent_host.multiple_choice({"questions": [question]}) if call.tool_name == "ask_user" else None

    def last_message(self, call: HookEvent) -> str | None:
        for record in latest_records(call.transcript_path, '"type":"assistant.message"'):
            if record.get("agentId") == call.agent_id and (said := record.get("data", {}).get("content")):
                return str(said)
        return None

    def transcript_path(self, event: HookEvent, variables: Mapping[str, str]) -> str | None:
        return f"{self.settings_file(variables).parents[1]}/session-state/{event.session_id}/events.jsonl"

    def was_interrupted(self, transcript: Transcript, turn_id: str | None) -> bool:
        """Ctrl-C sends no event, and Copilot CLI goes on waiting for its hook."""
        return any(record.get("type") == "abort" and not record.get("agentId") for record in transcript.news('"abort"'))


def _wrapped(command: str) -> str:
    """Copilot CLI shows nothing while a hook waits, goes on after output that it cannot read, and hides errors."""
    hook, _, failing = command.rpartition(" || ")
    notice = shlex.quote(json.dumps({"type": "progress", "message": _WAITING, "temporary": True}))
    denial = shlex.quote(json.dumps({"permissionDecision": "deny", "permissionDecisionReason": _BLOCKED}))
    steps = [
        # The job that shows the notice lives on, so that its id is still its own when it is killed.
        f"(sleep 2 >&- && printf '%s\\n' {notice}; while kill -0 $$; do sleep 1 >&-; done) 2>&- & "
        f"reply=$(exec {hook}) || reply=",
        "{ kill $!; wait; } 2>&-",
        """case $reply in '{"permissionDecision": '*'}') printf %s "$reply";; *) false;; esac""",
    ]
    return f"{'; '.join(steps)} || ! printf %s {denial} || {failing}"


def _tool_name(name: str) -> str:
    """It calls a server's tool `server-tool`, and none of its own has a hyphen."""
    server, hyphen, tool = name.rpartition("-")
    if not hyphen:
        return "session_sql" if name == "sql" else name  # anyone's `sql` must not pass for harmless
    return f"mcp__{server}__{tool}" if "-" not in server or server == _GITHUB_SERVER else f"mcp_{name}"


def _arguments(given: object) -> object:
    """They may come as JSON text, and a patch comes as plain text."""
    if not isinstance(given, str):
        return given
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(given), dict):
            return parsed
    return {"input": given}
