"""Reads past calls from the transcripts that Claude Code and Codex keep. A line that makes no sense is skipped."""

import json
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from permission_system.policy import hosts, paths
from permission_system.policy.history import PastCall

Record = dict[str, Any]

_CLAUDE_CLUE = re.compile(rb'"tool_use')
_CLAUDE_DECLINED = ("The user doesn't want to", "Permission for this tool use was denied")
_CLAUDE_STOPPED = re.compile(r"<tool_use_error>|Permission to use |Claude requested permissions|\[Request interrupted")
_CODEX_CLUE = re.compile(rb'"(?:cwd|call_id|item_completed)"')
_CODEX_DECLINED = re.compile(r"(?:rejected|aborted) by user(?! approval)")
_CODEX_STOPPED = re.compile(r"\w+ failed|Command blocked|unsupported call|failed to parse|patch rejected")
_CODEX_CALLS = ("function_call", "custom_tool_call", "local_shell_call")
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError, OverflowError)

_project_of = lru_cache(256)(paths.find_project)


def claude_code_calls(folder: Path) -> Iterator[PastCall]:
    """`folder` is Claude Code's own, usually `~/.claude`."""
    seen: set[tuple[str, datetime]] = set()  # a resumed or forked session repeats the records of the first
    for file in sorted(folder.glob("projects/**/*.jsonl")):
        session = _ClaudeSession()
        for identifier, call in _read(file, _CLAUDE_CLUE, session.read):
            if (identifier, call.time) not in seen:
                seen.add((identifier, call.time))
                yield call


def codex_calls(folder: Path) -> Iterator[PastCall]:
    """`folder` is Codex's own, usually `~/.codex`."""
    for file in sorted(folder.glob("*sessions/**/*.jsonl")):
        yield from (call for _, call in _read(file, _CODEX_CLUE, _CodexSession().read))


def _read(
    file: Path, clue: re.Pattern[bytes], read: Callable[[Record], list[tuple[str, PastCall]]]
) -> Iterator[tuple[str, PastCall]]:
    if not file.is_file():
        return
    with file.open("rb") as lines:
        for line in filter(clue.search, lines):
            found = []
            with suppress(*_MALFORMED):
                found = read(json.loads(line))
            yield from found


def _call(record: Record, tool: Any, input: Any, cwd: Any, start: str) -> PastCall:
    if not (isinstance(tool, str) and isinstance(input, dict) and cwd.startswith("/")) or "\0" in cwd:
        raise ValueError("not a call")
    time = datetime.fromisoformat(record["timestamp"]).astimezone()
    return PastCall(time, tool, input, cwd, _project_of(start), None)


def _text(content: Any) -> str:
    """The start of a tool's result, which is where a host says that it did not run the call."""
    parts = [part.get("text", "") for part in content] if isinstance(content, list) else [content]
    return "\n".join(str(part)[:300] for part in parts[:2])


class _ClaudeSession:
    def __init__(self) -> None:
        self._start = ""
        self._open: dict[str, PastCall] = {}

    def read(self, record: Record) -> list[tuple[str, PastCall]]:
        self._start = self._start or record["cwd"]
        closed = []
        for block in record["message"]["content"]:
            if block["type"] == "tool_use":
                self._open[block["id"]] = _call(record, block["name"], block["input"], record["cwd"], self._start)
            elif block["type"] == "tool_result" and (call := self._open.pop(block["tool_use_id"], None)):
                closed.append((block["tool_use_id"], self._settled(call, block, record)))
        return closed

    @staticmethod
    def _settled(call: PastCall, result: Record, record: Record) -> PastCall:
        error = _text(result.get("content")) if result.get("is_error") else ""
        denial, source = record.get("toolDenialKind"), (record.get("permissionDecision") or {}).get("source", "")
        if record.get("toolDenialByPerson") or error.startswith(_CLAUDE_DECLINED) or source == "user_reject":
            return call._replace(answer="refused", treatment="ask")
        if denial == "permission-rule" or error.startswith("Permission to use "):
            return call._replace(answer="refused", treatment="deny", by_host=True)
        if denial or _CLAUDE_STOPPED.match(error):
            return call._replace(treatment="ask" if denial == "user-rejected" else None)
        if source == "config":
            return call._replace(answer="accepted", treatment="allow", by_host=True)
        return call._replace(answer="accepted", treatment="ask" if source.startswith("user") else None)


class _CodexSession:
    """A call has a request and a result, and in newer versions an item. One that a script makes has only the item."""

    def __init__(self) -> None:
        self._start = self._cwd = ""
        self._open: dict[str, PastCall] = {}
        self._closed: set[str] = set()

    def read(self, record: Record) -> list[tuple[str, PastCall]]:
        payload = record["payload"]
        kind = payload.get("type", "")
        if record["type"] in ("session_meta", "turn_context"):
            self._cwd = payload["cwd"]
            self._start = self._start or self._cwd
        elif kind in _CODEX_CALLS and payload.get("name") not in ("exec", "wait"):
            self._open[payload["call_id"]] = _call(record, *self._requested(payload), self._cwd, self._start)
        elif kind.endswith("_call_output") and (call := self._open.pop(payload["call_id"], None)):
            self._closed.add(payload["call_id"])
            text = _text(payload["output"]).partition("Output:")[0]
            if _CODEX_DECLINED.search(text):
                return [(payload["call_id"], call._replace(answer="refused", treatment="ask"))]
            if "policy forbids" in text:
                return [(payload["call_id"], call._replace(answer="refused", treatment="deny", by_host=True))]
            return [(payload["call_id"], call if _CODEX_STOPPED.match(text) else call._replace(answer="accepted"))]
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
        elif group + name in hosts.BOOKKEEPING:
            name = group + name
        return name, json.loads(payload["arguments"]) if "arguments" in payload else {"input": payload["input"]}

    def _from_item(self, record: Record, item: Record) -> PastCall | None:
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
        return _call(record, tool, input, self._cwd, self._start)
