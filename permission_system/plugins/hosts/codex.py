"""Codex: its tools, its hook, its trust in hooks, and its transcripts.

It takes any field of a reply that it does not expect for a failure of the hook, a bare `allow` included.
"""
# ruff: noqa: RUF012

import hashlib
import json
import os
import re
import shlex
import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from permission_system.hook import agent_host
from permission_system.hook.agent_host import AgentHost, DialogTime, HookEvent, HookEventKind, HookReply, ObservedResult
from permission_system.hook.settings_file import HookEntry, InstallError, SettingsFile
from permission_system.hook.transcripts import Record, Transcript, calls_in, latest_records, past_call, result_text
from permission_system.policy import tools as kinds
from permission_system.policy.arguments import first_text
from permission_system.policy.effects import Effect
from permission_system.policy.hosts import ToolUse

if TYPE_CHECKING:
    from permission_system.gate.deferral import Caution
    from permission_system.inbox.models import Question
    from permission_system.policy.history import PastCall

_PARTING_SECONDS = 3  # the most that it gives a hook as a turn or session breaks off
_HEADLESS = frozenset({"exec", "e", "review"})
_ANSWER_SECONDS = 20
_QUESTION_TOOL = "request_user_input"
_CALL_TYPES = ("function_call", "custom_tool_call", "local_shell_call")
_NOT_RUN = r"\w+ failed|Command blocked|unsupported call|failed to parse|patch rejected"
_BOOKKEEPING = """
    clockcurr_time clocksleep close_agent collaborationfollowup_task collaborationinterrupt_agent
    collaborationlist_agents collaborationsend_message collaborationwait_agent create_goal get_goal
    list_agent_models message_userrequest_user_input request_user_input request_user_input_async resume_agent
    send_input tool_search update_goal update_plan wait_agent"""


class _GrepFiles(kinds.FileTool):
    def shows_lines(self, call: ToolUse) -> bool:
        return False


def _effect_of_typing(input: Mapping[str, Any]) -> Effect:
    """The program that reads it may be no shell."""
    return "unknown" if (first_text(input, ["chars"]) or "").strip(kinds.INTERRUPTS) else "read"


class Codex(AgentHost):
    name = "codex"
    title = "Codex"
    events = {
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
    carries_context = ("message", "before_tool", "after_tool", "finishing")
    default_timeout = 600
    has_past_calls = True
    asks_again = True
    subagents_have_turns = True
    asks_questions_at = "before_tool"
    command_wrappers = ("-lc {}\n", "-c {}\n")
    prompt_event = "PermissionRequest"
    what_changes = (
        "Where your policy has no opinion, Codex's own rules, mode and sandbox decide as before. Our asks wait in "
        "`permission-system inbox`, and so do Codex's own prompts while an inbox is open or under `codex exec`. "
        "A prompt says so when your approval may let the call run outside the sandbox."
    )
    folder_variable = "CODEX_HOME"
    protected_files = {".codex": ["hooks.json", "config.toml", "rules/*"], "etc/codex": ["*"]}
    tools = {
        "write_stdin": kinds.CommandCarrier(keys=["chars"], effect=_effect_of_typing),
        "grep_files": _GrepFiles("grep"),
        "list_dir": kinds.FileTool("ls"),
        "view_image": kinds.ViewerTool(effect="read"),
        "read_mcp_resource": kinds.ResourceTool(),
        "list_mcp_resources list_mcp_resource_templates": kinds.ResourceTool(effect="read"),
        "exec_command shell_command local_shell container.exec unified_exec": kinds.ShellTool(),
        "apply_patch applypatch": kinds.PatchTool(),
        "spawn_agent collaborationspawn_agent": kinds.AgentTool(),
        _BOOKKEEPING: kinds.BookkeepingTool(),
    }

    def encode(self, event: HookEvent, reply: HookReply) -> dict[str, Any]:
        kind = self.events[event.hook_event_name]
        if kind == "finishing":
            return {"decision": "block", "reason": reply.context} if reply.context else {}
        if kind == "host_prompt":
            why = {"message": reply.reason} if reply.verdict == "deny" else {}
            return event.specific_output(decision=reply.verdict and {"behavior": reply.verdict, **why})
        denial = {"permissionDecision": "deny", "permissionDecisionReason": reply.reason}
        edit = {"permissionDecision": "allow", "updatedInput": reply.input} if reply.input else {}
        return event.specific_output(additionalContext=reply.context, **denial if reply.verdict == "deny" else edit)

    def can_edit(self, call: HookEvent, variables: Mapping[str, str], argv: Sequence[str]) -> bool:
        return self.events[call.hook_event_name] == "before_tool" and call.tool_name == "Bash"

    def settings_file(self, variables: Mapping[str, str] = os.environ) -> Path:
        # Trust is filed under this path, and Codex follows links in the variable's folder only.
        folder = agent_host.folder_in("CODEX_HOME", "~/.codex", variables)
        return (folder.resolve() if variables.get("CODEX_HOME") else folder) / "hooks.json"

    def handler(self, kind: HookEventKind, command: str, seconds: int) -> dict[str, Any]:
        seconds = _PARTING_SECONDS if kind in ("broken_off", "end") else seconds
        closed = {"onFailure": "block"} if kind == "before_tool" else {}
        notice = {"statusMessage": agent_host.WAITING_NOTICE} if kind in ("before_tool", "host_prompt") else {}
        return super().handler(kind, command, seconds) | closed | notice

    def other_changes(self, before: list[HookEntry], after: list[HookEntry]) -> list[SettingsFile]:
        trust = _HookTrust(self.settings_file())
        trust.update(before, after)
        return [trust.file]

    def checks(self) -> Mapping[str, Callable[[], str | None]]:
        return {agent_host.SWITCHED_ON: lambda: _HookTrust(self.settings_file()).problem()}

    def project_folder(self, variables: Mapping[str, str], hook_folder: str, argv: Sequence[str]) -> str | None:
        # An event's `cwd` is the call's, which the model chooses. Codex starts its hooks in the session's.
        return hook_folder if _is_codex(argv) else None

    def wants_a_person(self, prompt: HookEvent) -> bool:
        """With `--approve-for-me` a model reviews the call once the hook has ended. Only the transcript says so."""
        # Quotes inside a text are escaped, so no text can pose as this record.
        match next(latest_records(prompt.transcript_path, '"type":"turn_context"', within=sys.maxsize), None):
            case {"payload": {"approvals_reviewer": str(reviewer)}}:
                return reviewer == "user"
        return True

    def caution(self, prompt: HookEvent) -> "Caution | None":
        """Its prompt does not say whether it is for a rule of its own or for leaving the sandbox."""
        from permission_system.gate.deferral import Caution

        sandbox = Caution("<host-sandbox>", "Codex asks about it, and may then run it outside its sandbox")
        return sandbox if prompt.tool_name in ("Bash", "apply_patch") else None

    def leaves_sandbox(self, call: HookEvent) -> "Caution | None":
        """The hook is given the command alone. The transcript has all the arguments."""
        arguments: Any = call.tool_input
        if call.tool_name == "Bash" and call.tool_use_id:
            for record in latest_records(call.transcript_path, f'"call_id":{json.dumps(call.tool_use_id)}'):
                with suppress(LookupError, TypeError, ValueError, RecursionError):
                    arguments = json.loads(record["payload"]["arguments"]) | call.tool_input
                    break
        return self.caution(call) if arguments.get("sandbox_permissions") not in (None, "use_default") else None

    def question_in(self, call: HookEvent) -> "Question | None":
        return agent_host.multiple_choice(call.tool_input) if call.tool_name == _QUESTION_TOOL else None

    def last_message(self, call: HookEvent) -> str | None:
        for record in latest_records(call.transcript_path, '"role":"assistant"'):
            with suppress(LookupError, TypeError):
                return "\n".join(part["text"] for part in record["payload"]["content"])
        return None

    def prompt_dialog(self, call: HookEvent, variables: Mapping[str, str], argv: Sequence[str]) -> DialogTime | None:
        return "without_inbox" if _is_codex(argv) and _HEADLESS.isdisjoint(argv) else None

    def result_in(self, transcript: Transcript, call_id: str) -> ObservedResult | None:
        """No event follows a No, nor the start of a command that keeps running."""
        for record in transcript.news(call_id):
            match record.get("payload"):
                case {"type": "item_completed", "item": {"id": id, "status": "declined"}} if id == call_id:
                    return ObservedResult("declined")
                case {"call_id": id, "output": str(output)} if id == call_id and output.startswith("Chunk ID"):
                    return ObservedResult("ran")
                case {"call_id": id, "output": str(output)} if id == call_id and _QUESTION_TOOL in output[:100]:
                    return ObservedResult("refused")  # it asks questions only in some modes
        return None

    def past_calls(self) -> "Iterator[PastCall]":
        for file in sorted(self.settings_file().parent.glob("*sessions/**/*.jsonl")):
            found = calls_in(file, rb'"(?:cwd|call_id|item_completed)"', _CodexTranscript().read)
            yield from (call for _, call in found)


def _is_codex(argv: Sequence[str]) -> bool:
    from permission_system.terminals.agents import program_name

    return bool(argv) and program_name(argv[0]).startswith("codex")


class _HookTrust:
    """Codex skips a hook unless `config.toml` holds its hash, filed under its place in `hooks.json`."""

    def __init__(self, hooks_file: Path) -> None:
        self._hooks_file = hooks_file
        self.file = SettingsFile(hooks_file.with_name("config.toml"))

    def update(self, before: list[HookEntry], after: list[HookEntry]) -> None:
        """Trust our entries, and keep the trust of others' that our edit has moved."""
        from tomlkit.exceptions import TOMLKitError

        old, rest = self._load()
        places = {self._key(entry) for entry in before + after}
        new = {key: record for key, record in old.items() if key not in places}
        others = ([self._key(each) for each in entries if not each.ours(Codex.name)] for entries in (before, after))
        new |= {now: old[was] for was, now in zip(*others, strict=True) if was in old}
        new |= {self._key(entry): {"trusted_hash": _hash(entry)} for entry in after if entry.ours(Codex.name)}
        if new != old:
            try:
                self.file.text = _rewritten(self.file.text, old, new)
            except TOMLKitError as error:
                raise self.file.refusal(error) from None
        if self._load() != (new, rest):
            raise self.file.refusal("the edit would have changed something else in it")

    def problem(self) -> str | None:
        records, config = self._load()
        ours = SettingsFile(self._hooks_file).our_hooks(Codex.name)
        if (listed := _hooks_loaded(Path.cwd())) is None:
            features = config.get("features", {})
            trusted = all(_trusts(records.get(self._key(entry)), entry) for entry in ours)
            switched_on = not (isinstance(features, dict) and features.get("hooks") is False)
        else:
            listed = [hook for hook in listed if hook.get("command") in [entry.handler["command"] for entry in ours]]
            trusted = all(hook.get("enabled") and hook.get("trustStatus") == "trusted" for hook in listed)
            switched_on = len(listed) >= len(ours)
        if not switched_on:
            return "Codex does not load it. See whether `hooks` is false under [features] in its config.toml"
        return (
            None
            if trusted
            else "Codex skips it. Run `permission-system install codex`, or trust it with /hooks in Codex"
        )

    def _load(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The records of trust, and all the rest of the file."""
        import tomllib

        try:
            config = tomllib.loads(self.file.text)
        except tomllib.TOMLDecodeError as error:
            raise self.file.refusal(f"it is not valid TOML: {error}") from None
        hooks = config.setdefault("hooks", {})
        if not (isinstance(hooks, dict) and isinstance(records := hooks.pop("state", {}), dict)):
            raise self.file.refusal("its hooks.state must be a table")
        return records, config

    def _key(self, entry: HookEntry) -> str:
        return f"{self._hooks_file}:{_snake(entry.event)}:{entry.group_index}:{entry.handler_index}"


def _trusts(record: object, entry: HookEntry) -> bool:
    return isinstance(record, dict) and record.get("trusted_hash") == _hash(entry) and record.get("enabled", True)


def _hash(entry: HookEntry) -> str:
    identity = entry.group | {"event_name": _snake(entry.event), "hooks": [{"async": False} | entry.handler]}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def _snake(event: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()


def _rewritten(text: str, old: dict[str, Any], new: dict[str, Any]) -> str:
    import tomlkit

    document = tomlkit.parse(text)
    for key in [key for key in old if key not in new]:
        del document["hooks"]["state"][key]
    for key in [key for key in new if new[key] != old.get(key)]:
        hooks = document.setdefault("hooks", tomlkit.table(is_super_table=True))
        record = hooks.setdefault("state", tomlkit.table(is_super_table=True)).setdefault(key, new[key])
        for name in [name for name in record if name not in new[key]]:
            del record[name]
        record.update(new[key])
    edited = tomlkit.dumps(document)
    # A comment below a table belongs to that table, and would go with it.
    lost = [line for line in text.splitlines() if line.lstrip().startswith("#") and line not in edited]
    edited = "\n".join([edited.rstrip("\n"), *lost]).lstrip("\n" if not text.startswith("\n") else "")
    return f"{edited}\n" if edited else ""


def _hooks_loaded(folder: Path) -> list[dict[str, Any]] | None:
    """The hooks that Codex itself finds for a folder. None if it is not on the PATH."""
    import subprocess

    if not (program := shutil.which("codex")):
        return None
    requests = [
        {"id": 0, "method": "initialize", "params": {"clientInfo": {"name": "permission-system", "version": "1"}}},
        {"id": 1, "method": "hooks/list", "params": {"cwds": [str(folder)]}},
    ]
    pipe = subprocess.PIPE
    with subprocess.Popen([program, "app-server"], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as server:
        assert server.stdin and server.stdout
        alarm = threading.Timer(_ANSWER_SECONDS, server.terminate)
        alarm.start()
        try:
            for request in requests:
                os.write(server.stdin.fileno(), f"{json.dumps(request)}\n".encode())
                reply = next(each for each in map(json.loads, server.stdout) if each.get("id") == request["id"])
            return list(reply["result"]["data"][0]["hooks"])
        except (OSError, ValueError, LookupError, StopIteration):
            raise InstallError(f"`{program} app-server` did not list its hooks") from None
        finally:
            alarm.cancel()
            server.terminate()


class _CodexTranscript:
    """A call has a request and a result, and in newer versions an item. One that a script makes has only the item."""

    def __init__(self) -> None:
        self._start = self._cwd = ""
        self._open: dict[str, PastCall] = {}
        self._closed: set[str] = set()

    def read(self, record: Record) -> "list[tuple[str, PastCall]]":
        payload = record["payload"]
        kind = payload.get("type", "")
        if record["type"] in ("session_meta", "turn_context"):
            self._cwd = payload["cwd"]
            self._start = self._start or self._cwd
        elif kind in _CALL_TYPES and payload.get("name") not in ("exec", "wait"):
            self._open[payload["call_id"]] = past_call(record, *self._requested(payload), self._cwd, self._start)
        elif kind.endswith("_call_output") and (call := self._open.pop(payload["call_id"], None)):
            self._closed.add(payload["call_id"])
            text = result_text(payload["output"]).partition("Output:")[0]
            if re.search(r"(?:rejected|aborted) by user(?! approval)", text):
                return [(payload["call_id"], call._replace(answer="refused", treatment="ask"))]
            if "policy forbids" in text:
                return [(payload["call_id"], call._replace(answer="refused", treatment="deny", by_host=True))]
            return [(payload["call_id"], call if re.match(_NOT_RUN, text) else call._replace(answer="accepted"))]
        elif kind == "item_completed" and payload["item"]["id"] not in self._closed:
            item = payload["item"]
            if call := self._open.pop(item["id"], None) or self._from_item(record, item):
                is_declined = item.get("status") == "declined"
                refused = call._replace(answer="refused", treatment="ask")
                return [(item["id"], refused if is_declined else call._replace(answer="accepted"))]
        return []

    @staticmethod
    def _requested(payload: Record) -> tuple[str, Any]:
        if payload["type"] == "local_shell_call":
            return "local_shell", payload["action"]
        name, group = payload["name"], payload.get("namespace") or ""
        if group.startswith("mcp__"):
            name = f"{group.rstrip('_')}__{name}"
        elif group + name in " ".join(Codex.tools).split():
            name = group + name
        return name, json.loads(payload["arguments"]) if "arguments" in payload else {"input": payload["input"]}

    def _from_item(self, record: Record, item: Record) -> "PastCall | None":
        match item:
            case {"type": "CommandExecution", "command": words, "cwd": cwd}:
                command = words[2] if len(words) == 3 and words[1] in ("-c", "-lc") else shlex.join(words)
                tool, input = "exec_command", {"cmd": command, "workdir": unquote(cwd.removeprefix("file://"))}
            case {"type": "FileChange", "changes": changes}:
                lines = [f"*** {change['type'].title()} File: {path}" for path, change in changes.items()]
                lines += [f"*** Move to: {each['move_path']}" for each in changes.values() if each.get("move_path")]
                tool, input = "apply_patch", {"input": "\n".join(["*** Begin Patch", *lines, "*** End Patch"])}
            case {"type": "McpToolCall", "server": server, "tool": name}:
                tool, input = f"mcp__{server}__{name}", item.get("arguments") or {}
            case _:
                return None
        return past_call(record, tool, input, self._cwd, self._start)
