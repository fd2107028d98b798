"""Codex. It takes any field that it does not expect for a failure of the hook, a bare `allow` included."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from permission_system.gate.deferral import Caution
from permission_system.hook.agent_host import WAITING_NOTICE, AgentHost, Dialog, folder_in, specific
from permission_system.hook.events import HookEvent, HookEventKind, HookReply, ObservedResult
from permission_system.hook.transcript import Transcript, latest_record
from permission_system.terminals.agents import program_name

_PARTING_SECONDS = 3  # the most that it gives a hook as a turn or session breaks off
_HEADLESS = frozenset({"exec", "e", "review"})
# Its prompt does not say whether it is for a rule of its own or for leaving the sandbox.
_SANDBOX = Caution("<host-sandbox>", "Codex asks about it, and may then run it outside its sandbox")


class Codex(AgentHost):
    name = "codex"
    title = "Codex"
    events = MappingProxyType[str, HookEventKind](
        {
            "PreToolUse": "before_tool",
            "PermissionRequest": "host_prompt",
            "PostToolUse": "after_tool",
            "UserPromptSubmit": "message",
            "Stop": "finishing",
            "Interrupt": "broken_off",
            "SubagentStart": "start",
            "SubagentStop": "subagent_end",
            "SessionStart": "start",
            "SessionEnd": "end",
        }
    )
    carries_context = frozenset({"message", "before_tool", "after_tool", "finishing"})
    halts_at = frozenset()
    default_timeout = 600
    has_past_calls = True
    asks_again = True
    subagents_have_turns = True
    prompt_event = "PermissionRequest"
    what_changes = (
        "Where your policy has no opinion, Codex's own rules, mode and sandbox decide as before. Our asks wait in "
        "`permission-system inbox`, and so do Codex's own prompts while an inbox is open or under `codex exec`. "
        "A call that you approve there may run outside the sandbox."
    )

    def encode(self, event: HookEvent, reply: HookReply) -> dict[str, Any]:
        kind = self.events[event.name]
        if kind == "finishing":
            return {"decision": "block", "reason": reply.context} if reply.context else {}
        if kind == "host_prompt":
            why = {"message": reply.reason} if reply.verdict == "deny" else {}
            return specific(event, decision=reply.verdict and {"behavior": reply.verdict, **why})
        denial = {"permissionDecision": "deny", "permissionDecisionReason": reply.reason}
        return specific(event, additionalContext=reply.context, **denial if reply.verdict == "deny" else {})

    def settings_file(self, variables: Mapping[str, str] = os.environ) -> Path:
        # Trust is filed under this path, and Codex follows links in the variable's folder only.
        folder = folder_in("CODEX_HOME", "~/.codex", variables)
        return (folder.resolve() if variables.get("CODEX_HOME") else folder) / "hooks.json"

    def handler(self, kind: HookEventKind, command: str, seconds: int) -> dict[str, Any]:
        seconds = _PARTING_SECONDS if kind in ("broken_off", "end") else seconds
        closed = {"onFailure": "block"} if kind == "before_tool" else {}
        notice = {"statusMessage": WAITING_NOTICE} if kind in ("before_tool", "host_prompt") else {}
        return {"type": "command", "command": command, "timeout": seconds, **closed, **notice}

    def project_folder(self, variables: Mapping[str, str], hook_folder: str, host_argv: Sequence[str]) -> str | None:
        # An event's `cwd` is the call's, which the model chooses. Codex starts its hooks in the session's.
        return hook_folder if _is_codex(host_argv) else None

    def wants_a_person(self, prompt: HookEvent) -> bool:
        """With `--approve-for-me` a model reviews the call once the hook has ended. Only the transcript says so."""
        match latest_record(prompt.transcript_path, "turn_context"):
            case {"payload": {"approvals_reviewer": str(reviewer)}}:
                return reviewer == "user"
        return True

    def caution(self, prompt: HookEvent) -> Caution | None:
        return _SANDBOX if prompt.tool_name == "Bash" else None

    def prompt_dialog(self, call: HookEvent, variables: Mapping[str, str], host_argv: Sequence[str]) -> Dialog | None:
        return "without_inbox" if _is_codex(host_argv) and _HEADLESS.isdisjoint(host_argv) else None

    def sighting_in(self, transcript: Transcript, call_id: str) -> ObservedResult | None:
        """No event follows a No, nor the start of a command that keeps running."""
        for record in transcript.news(call_id):
            match record.get("payload"):
                case {"type": "item_completed", "item": {"id": id, "status": "declined"}} if id == call_id:
                    return ObservedResult("declined")
                case {"call_id": id, "output": str(output)} if id == call_id and output.startswith("Chunk ID"):
                    return ObservedResult("ran")
        return None


def _is_codex(argv: Sequence[str]) -> bool:
    return bool(argv) and program_name(argv[0]).startswith("codex")
