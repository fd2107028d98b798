"""Claude Code: its tools, its hook and its transcripts."""
# ruff: noqa: RUF012

import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from permission_system.adapters.claude_code import CONVERSING, caution, invite_retries
from permission_system.hook import agent_host
from permission_system.hook.agent_host import AgentHost, DialogTime, HookEvent, HookEventKind, HookReply, ObservedResult
from permission_system.hook.settings_file import SettingsFile
from permission_system.hook.transcripts import Record, Transcript, calls_in, latest_records, past_call, result_text
from permission_system.policy import tools as kinds
from permission_system.policy.accesses import Access, Search
from permission_system.policy.arguments import first_text, texts
from permission_system.policy.effects import Effect
from permission_system.policy.hosts import ToolUse
from permission_system.policy.paths import find_project
from permission_system.policy.searches import ripgrep_search

if TYPE_CHECKING:
    from permission_system.gate.deferral import Caution, LeftCalls
    from permission_system.inbox.models import AnyAnswer, Question
    from permission_system.policy.history import PastCall

_INTERRUPTED = "[Request interrupted by user"
_DECLINED = ("The user doesn't want to proceed with this tool use", "Permission for this tool use was denied")
_NOT_RUN = r"<tool_use_error>|Permission to use |Claude requested permissions|\[Request interrupted"
_NO_PLAN = "The plan is in the agent's last message."
_WRITING_SECONDS = 0.5  # it writes its transcript a moment after it calls the hook
_BOOKKEEPING = """
    AskUserQuestion BashOutput CronDelete CronList EnterPlanMode ExitPlanMode KillShell ListAgents ReportFindings
    ScheduleWakeup StructuredOutput TaskCreate TaskGet TaskList TaskOutput TaskStop TaskUpdate TodoRead TodoWrite
    ToolSearch"""


class _Grep(kinds.FileTool):
    """`Grep` lists names unless told otherwise. Other agents' `grep` shows lines, and runs ripgrep in either folder."""

    def globs(self, call: ToolUse) -> list[str]:
        globs = super().globs(call)
        if call.name == "Grep":  # its globs end at a space, or at a comma outside braces
            return [each for glob in globs for each in re.findall(r"(?:\{[^\s{}]*\}|[^\s,])+", glob)]
        return globs

    def shows_lines(self, call: ToolUse) -> bool:
        return super().shows_lines(call) and (call.name != "Grep" or bool(call.input.get("output_mode")))

    def searches(self, call: ToolUse, globs: list[str], root: str) -> Iterator[Search]:
        if call.name == "Grep":
            search = ripgrep_search(root, root, globs, texts(call.input, "type"), hidden=True, advice="'!{}' to glob")
            yield kinds.without_folders(kinds.VERSION_CONTROL, search)
        else:
            yield from (ripgrep_search(root, base, globs, hidden=True, advice="") for base in {root, call.where.cwd})


class _Agent(kinds.AgentTool):
    default_type = "general-purpose"


class _PowerShell(kinds.CommandCarrier):
    def carried(self, call: ToolUse) -> list[Access]:
        """It is read as if it were bash too, so that a deny stands."""
        command = first_text(call.input, ["command"]) or ""
        return [*super().carried(call), kinds.unknown_code(command, "PowerShell code cannot be checked")]


def _effect_of_leaving_worktree(input: Mapping[str, Any]) -> Effect:
    return "destroy" if input.get("discard_changes") else "edit" if input.get("action") == "remove" else "read"


class ClaudeCode(AgentHost):
    name = "claude-code"
    title = "Claude Code"
    events = {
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
    carries_context = ("message", "before_tool", "after_tool", "after_batch", "finishing")
    halts_at = ("before_tool", "host_prompt", "after_tool", "after_batch")
    default_timeout = 600
    has_past_calls = True
    project_variable = "CLAUDE_PROJECT_DIR"
    reads_bom = True
    prompt_event = "PermissionRequest"
    command_wrappers = ("eval {} < /dev/null", "eval {} && pwd")
    what_changes = (
        "Where your policy has no opinion, Claude Code's own rules, mode and sandbox decide as before. "
        "Its prompts and ours show in its dialog and in `permission-system inbox`, and one answer is enough."
    )
    folder_variable = "CLAUDE_CONFIG_DIR"
    protected_files = {
        ".claude": [
            *("settings*.json", "hooks/*"),
            *("plugins/installed_plugins.json", "plugins/*/hooks.json", "plugins/*/plugin.json"),
            *("session-env/*", "shell-snapshots/*"),  # these two are run ahead of every command
        ],
        "etc/claude-code": ["*"],
        "Application Support/ClaudeCode": ["*"],
        "": [".claude.json"],
    }
    tools = {
        "Bash": kinds.ShellTool(),
        "Write": kinds.FileTool("write"),
        "Grep": _Grep("grep"),
        "Glob": kinds.FileTool("find", decodes=True),  # as another host's tool of this name does
        "Skill": kinds.SkillTool(),
        "WebFetch": kinds.FetchTool(),
        "WebSearch": kinds.OtherTool("web_search", effect="query"),
        "Monitor": kinds.CommandCarrier(
            effect=lambda input: "read" if input.get("command") or input.get("ws") else "unknown"
        ),
        "PowerShell": _PowerShell(),
        "EnterWorktree": kinds.OtherTool(effect="edit"),
        "ExitWorktree": kinds.OtherTool(effect=_effect_of_leaving_worktree),
        "CronCreate": kinds.OtherTool(effect=lambda input: "unknown" if input.get("durable") else "read"),
        "ListMcpResourcesTool": kinds.ResourceTool(effect="read"),
        "ReadMcpResourceTool ReadMcpResourceDirTool": kinds.ResourceTool(),
        "Read NotebookRead": kinds.FileTool("read"),
        "Edit MultiEdit NotebookEdit": kinds.FileTool("edit"),
        "Agent Task": _Agent(),
        _BOOKKEEPING: kinds.OtherTool(effect="read"),
    }

    def decode(self, fields: dict[str, Any]) -> dict[str, Any]:
        is_its_own = str(fields.get("prompt")).startswith("<task-notification>")
        return {"turn_id": fields.get("prompt_id")} | fields | ({"prompt": None} if is_its_own else {})

    def encode(self, event: HookEvent, reply: HookReply) -> dict[str, Any]:
        kind = self.events[event.hook_event_name]
        halting = {"continue": False, "stopReason": reply.halt} if reply.halt else {}
        if kind == "finishing":
            return {"decision": "block", "reason": reply.context} if reply.context else {}
        if kind == "host_prompt":
            denial = {"message": reply.reason, "interrupt": bool(reply.halt)} if reply.verdict == "deny" else {}
            answers = {} if reply.input is None else {"updatedInput": reply.input}
            return event.specific_output(decision=reply.verdict and {"behavior": reply.verdict, **denial, **answers})
        if reply.verdict == "allow" and _must_ask_itself(event):
            reply = HookReply(context=reply.context)
        return halting | event.specific_output(
            permissionDecision=reply.verdict,
            permissionDecisionReason=reply.reason,
            additionalContext=reply.context,
            updatedInput=reply.input,
        )

    def can_edit(self, call: HookEvent, variables: Mapping[str, str], argv: Sequence[str]) -> bool:
        return self.events[call.hook_event_name] == "host_prompt" or not _must_ask_itself(call)

    def settings_file(self, variables: Mapping[str, str] = os.environ) -> Path:
        return agent_host.folder_in("CLAUDE_CONFIG_DIR", "~/.claude", variables) / "settings.json"

    def handler(self, kind: HookEventKind, command: str, seconds: int) -> dict[str, Any]:
        closed = {"onFailure": "block", "statusMessage": agent_host.WAITING_NOTICE} if kind == "before_tool" else {}
        return super().handler(kind, command, seconds) | closed

    def checks(self) -> Mapping[str, Callable[[], str | None]]:
        return {agent_host.SWITCHED_ON: self._why_switched_off}

    def _why_switched_off(self) -> str | None:
        managed = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
        local = [Path(find_project("."), ".claude", name) for name in ("settings.json", "settings.local.json")]
        for path in (self.settings_file(), *local, *(Path(folder, "managed-settings.json") for folder in managed)):
            for switch in filter(SettingsFile(path).load().get, ("disableAllHooks", "allowManagedHooksOnly")):
                return f"{switch} in {path} switches it off"
        return None

    def ask_dialog(self, call: HookEvent, variables: Mapping[str, str]) -> DialogTime | None:
        is_unseen = _is_headless(variables) or call.permission_mode == "dontAsk" or call.tool_name in CONVERSING
        return None if is_unseen or not call.tool_use_id else _dialog_timing(call)

    def prompt_dialog(self, call: HookEvent, variables: Mapping[str, str], argv: Sequence[str]) -> DialogTime | None:
        # A program that drives Claude Code, such as an editor, can bring a dialog of its own.
        if _is_headless(variables) and not any(each.startswith("--permission-prompt-tool") for each in argv):
            return None
        return _dialog_timing(call)

    def wants_a_person(self, prompt: HookEvent) -> bool:
        return prompt.tool_name not in CONVERSING

    def caution(self, prompt: HookEvent) -> "Caution | None":
        return caution(prompt.permission_mode, prompt.tool_input, suggests_rules=bool(prompt.permission_suggestions))

    def waiting_for(self, pid: int, variables: Mapping[str, str]) -> str | None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            status = json.loads((self.settings_file(variables).parent / f"sessions/{pid}.json").read_bytes())
            if status["status"] == "waiting" and status["waitingFor"] != "dialog open":  # which the person opened
                return str(status["waitingFor"])[:100]
        return None

    def leaves_sandbox(self, call: HookEvent) -> "Caution | None":
        return caution(None, call.tool_input)

    def question_in(self, call: HookEvent) -> "Question | None":
        from permission_system.inbox.models import PlanQuestion

        if call.tool_name == "ExitPlanMode":
            return PlanQuestion(plan=first_text(call.tool_input, ["plan"]) or _NO_PLAN)
        return agent_host.multiple_choice(call.tool_input) if call.tool_name == "AskUserQuestion" else None

    def answered_input(self, call: HookEvent, answer: "AnyAnswer") -> dict[str, Any]:
        """It ignores an allow that brings no input, even for a plan."""
        if answer.kind != "ask":
            return call.tool_input
        texts = {str(number): each["question"] for number, each in enumerate(call.tool_input["questions"], 1)}
        answers = {texts[id]: agent_host.as_text(chosen) for id, chosen in answer.answers.items()}
        return call.tool_input | {"answers": answers}

    def answer_in(self, after: HookEvent) -> "AnyAnswer | None":
        from permission_system.inbox.models import AskAnswer

        with suppress(LookupError, TypeError):
            given, asked = after.tool_input["answers"], enumerate(after.tool_input["questions"], 1)
            return AskAnswer(answers={str(n): str(given[q["question"]]) for n, q in asked if q["question"] in given})
        return None

    def why_not_run(self, response: object) -> ObservedResult:
        if isinstance(response, str) and response.startswith(_DECLINED):
            feedback = response.partition("the user said:\n")[2].partition("\n\nNote:")[0]
            return ObservedResult("declined", feedback.strip() or None)
        return ObservedResult("refused")

    def invite_retries(self, left: "LeftCalls", responses: Iterable[tuple[str, object]]) -> str:
        return invite_retries(left, responses)

    def transcript_of(self, event: HookEvent) -> Transcript:
        return Transcript(_transcript_file(event))

    def last_message(self, call: HookEvent) -> str | None:
        path, deadline = _transcript_file(call), time.monotonic() + _WRITING_SECONDS
        while call.transcript_path and call.tool_use_id and time.monotonic() < deadline:
            if any(latest_records(path, call.tool_use_id)):
                break
            time.sleep(0.02)
        for record in latest_records(path, '"type":"text"'):
            if said := [str(each.get("text")) for each in _blocks(record, "assistant") if each.get("type") == "text"]:
                return "\n".join(said)
        return None

    def result_in(self, transcript: Transcript, call_id: str) -> ObservedResult | None:
        """No event follows a No, or a Yes until the call ends. Only the transcript tells of those."""
        for record in transcript.news(call_id):
            if (record.get("type"), record.get("toolUseId")) == ("call-started", call_id):
                return ObservedResult("ran")
            for block in _blocks(record):
                if block.get("tool_use_id") == call_id and record.get("toolDenialKind"):
                    has_run = not record.get("toolDenialBeforeRun")
                    return ObservedResult("ran") if has_run else self.why_not_run(block.get("content"))
        return None

    def was_interrupted(self, transcript: Transcript, turn_id: str | None) -> bool:
        return any(
            record.get("promptId") == turn_id and str(block.get("text")).startswith(_INTERRUPTED)
            for record in transcript.news(_INTERRUPTED)
            for block in _blocks(record)
        )

    def past_calls(self) -> "Iterator[PastCall]":
        seen = set()  # a resumed or forked session repeats the records of the first
        for file in sorted(self.settings_file().parent.glob("projects/**/*.jsonl")):
            for id, call in calls_in(file, rb'"tool_use', _ClaudeTranscript().read):
                if (id, call.time) not in seen:
                    seen.add((id, call.time))
                    yield call


def _dialog_timing(call: HookEvent) -> DialogTime:
    """For a subagent in the background the dialog opens only after the hook has ended."""
    if not call.agent_id:
        return "beside_hook"
    description = _subagent_file(call, "meta.json")
    try:
        in_background = json.loads(description.read_bytes())["requestShape"] != "foreground"
    except (OSError, ValueError, LookupError):
        in_background = os.path.isdir(description.parent)
    return "after_hook" if in_background else "beside_hook"


def _is_headless(variables: Mapping[str, str]) -> bool:
    return variables.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk")


def _must_ask_itself(event: HookEvent) -> bool:
    """A rule about a call is no consent to leave plan mode or the sandbox."""
    return event.tool_name in CONVERSING or caution(event.permission_mode, event.tool_input) is not None


def _blocks(record: Mapping[str, Any], role: str = "user") -> list[dict[str, Any]]:
    match record:
        case {"type": type, "message": {"content": list(blocks)}} if type == role:
            return [block for block in blocks if isinstance(block, dict)]
    return []


def _transcript_file(event: HookEvent) -> str | None:
    return str(_subagent_file(event, "jsonl")) if event.agent_id else event.transcript_path


def _subagent_file(event: HookEvent, suffix: str) -> Path:
    return Path((event.transcript_path or "").removesuffix(".jsonl"), f"subagents/agent-{event.agent_id}.{suffix}")


class _ClaudeTranscript:
    """Pairs each call in a transcript with its result."""

    def __init__(self) -> None:
        self._start = ""
        self._open: dict[str, PastCall] = {}

    def read(self, record: Record) -> "list[tuple[str, PastCall]]":
        self._start = self._start or record["cwd"]
        closed = []
        for block in record["message"]["content"]:
            if block["type"] == "tool_use":
                self._open[block["id"]] = past_call(record, block["name"], block["input"], record["cwd"], self._start)
            elif block["type"] == "tool_result" and (call := self._open.pop(block["tool_use_id"], None)):
                closed.append((block["tool_use_id"], self._settled(call, block, record)))
        return closed

    @staticmethod
    def _settled(call: "PastCall", result: Record, record: Record) -> "PastCall":
        error = result_text(result.get("content")) if result.get("is_error") else ""
        denial, source = record.get("toolDenialKind"), (record.get("permissionDecision") or {}).get("source", "")
        is_declined = error.startswith(("The user doesn't want to", *_DECLINED))
        if record.get("toolDenialByPerson") or is_declined or source == "user_reject":
            return call._replace(answer="refused", treatment="ask")
        if denial == "permission-rule" or error.startswith("Permission to use "):
            return call._replace(answer="refused", treatment="deny", by_host=True)
        if denial or re.match(_NOT_RUN, error):
            return call._replace(treatment="ask" if denial == "user-rejected" else None)
        if source == "config":
            return call._replace(answer="accepted", treatment="allow", by_host=True)
        return call._replace(answer="accepted", treatment="ask" if source.startswith("user") else None)
