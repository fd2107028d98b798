"""Codex. It takes any field that it does not expect for a failure of the hook, a bare `allow` included."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from permission_system.hook.events import Event, Kind, Reply
from permission_system.hook.hosts.base import WAITING_NOTICE, Host, folder_in, specific
from permission_system.terminals.agents import program_name

_PARTING_SECONDS = 3  # the most that it gives a hook as a turn or session breaks off


class Codex(Host):
    name = "codex"
    title = "Codex"
    events = MappingProxyType[str, Kind](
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
    asks_again = True
    subagents_have_turns = True
    own_prompt = (
        "An ask waits in `permission-system inbox`. A call that you approve there skips Codex's own prompt, also when "
        "it is to run outside the sandbox. A call that a rule or grant allows does not: Codex may still ask."
    )

    def encode(self, event: Event, reply: Reply) -> dict[str, Any]:
        kind = self.events[event.name]
        if kind == "finishing":
            return {"decision": "block", "reason": reply.context} if reply.context else {}
        if kind == "host_prompt":
            why = {"message": reply.reason} if reply.verdict == "deny" else {}
            return specific(event, decision=reply.verdict and {"behavior": reply.verdict, **why})
        denial = {"permissionDecision": "deny", "permissionDecisionReason": reply.reason}
        return specific(event, additionalContext=reply.context, **denial if reply.verdict == "deny" else {})

    def settings_file(self) -> Path:
        # Trust is filed under this path, and Codex follows links in the variable's folder only.
        folder = folder_in("CODEX_HOME", "~/.codex")
        return (folder.resolve() if os.environ.get("CODEX_HOME") else folder) / "hooks.json"

    def handler(self, kind: Kind, command: str, seconds: int) -> dict[str, Any]:
        seconds = _PARTING_SECONDS if kind in ("broken_off", "end") else seconds
        gating = {"onFailure": "block", "statusMessage": WAITING_NOTICE} if kind == "before_tool" else {}
        return {"type": "command", "command": command, "timeout": seconds, **gating}

    def project_folder(self, variables: Mapping[str, str], hook_folder: str, host_argv: Sequence[str]) -> str | None:
        # An event's `cwd` is the call's, which the model chooses. Codex starts its hooks in the session's.
        return hook_folder if host_argv and program_name(host_argv[0]).startswith("codex") else None
