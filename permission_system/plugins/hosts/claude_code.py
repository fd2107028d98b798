"""Claude Code."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from permission_system.adapters.claude_code import CONVERSING, caution
from permission_system.gate import reasons
from permission_system.gate.deferral import Caution
from permission_system.hook.agent_host import AgentHost, Dialog, folder_in, specific
from permission_system.hook.events import HookEvent, HookEventKind, HookReply, ObservedResult
from permission_system.hook.transcript import Transcript

_INTERRUPTED = "[Request interrupted by user"
_DECLINED = ("The user doesn't want to proceed with this tool use", "Permission for this tool use was denied")
_FEEDBACK = "the user said:\n"


class ClaudeCode(AgentHost):
    name = "claude-code"
    title = "Claude Code"
    events = MappingProxyType[str, HookEventKind](
        {
            "PreToolUse": "before_tool",
            "PermissionRequest": "host_prompt",
            "PostToolUse": "after_tool",
            "PostToolUseFailure": "after_tool",
            "PostToolBatch": "after_batch",
            "UserPromptSubmit": "message",
            "Stop": "finishing",
            "StopFailure": "broken_off",
            "SubagentStart": "start",
            "SubagentStop": "subagent_end",
            "SessionStart": "start",
            "SessionEnd": "end",
        }
    )
    carries_context = frozenset({"message", "before_tool", "after_tool", "after_batch", "finishing"})
    halts_at = frozenset({"before_tool", "host_prompt", "after_tool", "after_batch"})
    default_timeout = 600
    has_past_calls = True
    project_variable = "CLAUDE_PROJECT_DIR"
    reads_bom = True
    prompt_event = "PermissionRequest"
    what_changes = (
        "Where your policy has no opinion, Claude Code's own rules, mode and sandbox decide as before. "
        "Its prompts and ours show in its dialog and in `permission-system inbox`, and one answer is enough."
    )

    def encode(self, event: HookEvent, reply: HookReply) -> dict[str, Any]:
        kind = self.events[event.name]
        halting = {"continue": False, "stopReason": reasons.STOPPED} if reply.halt else {}
        if kind == "finishing":
            return {"decision": "block", "reason": reply.context} if reply.context else {}
        if kind == "host_prompt":
            denial = {"message": reply.reason, "interrupt": reply.halt} if reply.verdict == "deny" else {}
            return specific(event, decision=reply.verdict and {"behavior": reply.verdict, **denial})
        if reply.verdict == "allow" and _must_ask_itself(event):
            reply = HookReply(context=reply.context)
        return halting | specific(
            event,
            permissionDecision=reply.verdict,
            permissionDecisionReason=reply.reason,
            additionalContext=reply.context,
        )

    def settings_file(self, variables: Mapping[str, str] = os.environ) -> Path:
        return folder_in("CLAUDE_CONFIG_DIR", "~/.claude", variables) / "settings.json"

    def handler(self, kind: HookEventKind, command: str, seconds: int) -> dict[str, Any]:
        closed = {"onFailure": "block"} if kind == "before_tool" else {}
        return {"type": "command", "command": command, "timeout": seconds, **closed}

    def switch_files(self, project: Path) -> list[Path]:
        managed = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
        local = [project / ".claude" / name for name in ("settings.json", "settings.local.json")]
        return [self.settings_file(), *local, *(Path(folder, "managed-settings.json") for folder in managed)]

    def switched_off_by(self, settings: Mapping[str, Any]) -> str | None:
        return next((name for name in ("disableAllHooks", "allowManagedHooksOnly") if settings.get(name)), None)

    def shows_dialog(self, event: HookEvent, variables: Mapping[str, str]) -> bool:
        return bool(event.tool_use_id) and not (
            _is_headless(variables) or event.permission_mode == "dontAsk" or event.tool_name in CONVERSING
        )

    def wants_a_person(self, prompt: HookEvent) -> bool:
        return prompt.tool_name not in CONVERSING

    def caution(self, prompt: HookEvent) -> Caution | None:
        return caution(prompt.permission_mode, prompt.tool_input, suggests_rules=bool(prompt.permission_suggestions))

    def prompt_dialog(self, call: HookEvent, variables: Mapping[str, str], host_argv: Sequence[str]) -> Dialog | None:
        # A program that drives Claude Code, such as an editor, can bring a dialog of its own.
        if _is_headless(variables) and not any(each.startswith("--permission-prompt-tool") for each in host_argv):
            return None
        return "after_hook" if runs_in_background(call) else "beside_hook"

    def transcript_of(self, event: HookEvent) -> Transcript:
        return Transcript(str(_subagent_file(event, "jsonl")) if event.agent_id else event.transcript_path)

    def sighting_in(self, transcript: Transcript, call_id: str) -> ObservedResult | None:
        """No event follows a No, or an Esc while the call runs. Only the transcript tells of those."""
        for record in transcript.news(call_id):
            for block in _blocks(record):
                if block.get("tool_use_id") == call_id and record.get("toolDenialKind"):
                    return not_run(block.get("content")) if record.get("toolDenialBeforeRun") else ObservedResult("ran")
        return None

    def was_interrupted(self, transcript: Transcript, turn_id: str | None) -> bool:
        return any(
            record.get("promptId") == turn_id and str(block.get("text")).startswith(_INTERRUPTED)
            for record in transcript.news(_INTERRUPTED)
            for block in _blocks(record)
        )


def runs_in_background(event: HookEvent) -> bool:
    """For such a subagent the dialog opens only after the hook has ended, so the hook must not wait for the inbox."""
    if not event.agent_id:
        return False
    description = _subagent_file(event, "meta.json")
    try:
        return bool(json.loads(description.read_bytes())["requestShape"] != "foreground")
    except (OSError, ValueError, LookupError):
        return os.path.isdir(description.parent)


def not_run(result: object) -> ObservedResult:
    """Why a call did not run, from what the model was told."""
    if isinstance(result, str) and result.startswith(_DECLINED):
        return ObservedResult("declined", result.partition(_FEEDBACK)[2].partition("\n\nNote:")[0].strip() or None)
    return ObservedResult("refused")


def _is_headless(variables: Mapping[str, str]) -> bool:
    return variables.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk")


def _must_ask_itself(event: HookEvent) -> bool:
    """A rule about a call is no consent to leave plan mode or the sandbox."""
    return event.tool_name in CONVERSING or caution(event.permission_mode, event.tool_input) is not None


def _blocks(record: Mapping[str, Any]) -> list[dict[str, Any]]:
    match record:
        case {"type": "user", "message": {"content": list(blocks)}}:
            return [block for block in blocks if isinstance(block, dict)]
    return []


def _subagent_file(event: HookEvent, suffix: str) -> Path:
    return Path((event.transcript_path or "").removesuffix(".jsonl"), f"subagents/agent-{event.agent_id}.{suffix}")
