"""Lays out a tool call's input, all of it: a command with the part that asks marked, an edit as a diff."""

import json
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Any

from permission_system.console.lines import Line, block, prose, quoted, split
from permission_system.inbox.models import ApprovalQuestion
from permission_system.policy import hosts

_EDIT_KEYS = [
    ("old_string", "new_string"),
    ("oldString", "newString"),
    ("oldText", "newText"),
    ("old_text", "new_text"),
    ("old_str", "new_str"),
]
_MOST_LINES_COMPARED = 1000  # comparing is quadratic; a larger edit is shown as all removed, then all added
_SIGNS = {"-": "class:removed", "+": "class:added", " ": ""}
_INDENTED = ("class:dim", "│   ")


def input_lines(question: ApprovalQuestion) -> Iterator[Line]:
    arguments = question.input
    if question.cwd is None:
        yield from prose(question.message)
        if question.value and question.value not in question.message:
            yield from block(question.value, "bold")
        return
    if not isinstance(arguments, dict):
        yield from block(_as_text(arguments))
        return
    spans = [ask.span for ask in question.asks if ask.span]
    runs = hosts.SURFACES.get(question.tool.lower(), question.tool.lower()) == "bash"
    if question.value and (runs or any(arguments.get(key) == question.value for key in hosts.COMMAND_KEYS)):
        yield from _command(question.value, spans)
        arguments = {key: value for key, value in arguments.items() if not _is_command(key, value, question.value)}
    elif not arguments:
        yield quoted(("class:dim", "{}"))
    yield from _arguments(arguments, is_patch=question.tool.lower() in hosts.PATCH_TOOLS)
    if question.preview:
        yield Line(("class:dim", "Preview"), [])
        yield from block(question.preview)


def _is_command(key: str, value: Any, command: str) -> bool:
    return key in hosts.COMMAND_KEYS and value == command


def _command(command: str, spans: Sequence[tuple[int, int]]) -> Iterator[Line]:
    asking = bytearray(len(command))
    for start, end in set(spans):
        asking[start:end] = b"\1" * len(range(len(command))[start:end])
    edges = sorted({edge for span in spans for edge in span})
    for line in split(command):
        cuts = [line.start(), *(edge for edge in edges if line.start() < edge < line.end()), line.end()]
        parts = [("class:asks" if asking[a] else "bold", command[a:b]) for a, b in pairwise(cuts) if a < b]
        yield quoted(*parts, gutter=("class:dim", "│ " if line.start() else "$ "))


def _arguments(arguments: dict[str, Any], *, is_patch: bool = False) -> Iterator[Line]:
    edit = _edit_keys(arguments)
    # Paths and short arguments come first, so that a long one cannot push them out of sight.
    for key, value in sorted(arguments.items(), key=lambda each: (each[0] not in hosts.PATH_KEYS, _is_long(each[1]))):
        if key in edit:
            continue
        if isinstance(value, list) and value and all(map(_edit_keys, value)):
            for number, each in enumerate(value, 1):
                yield quoted(("class:key", f"{key} {number} of {len(value)}:"))
                yield from _arguments(each)
        elif "\n" not in (text := _as_text(value)):
            yield quoted(("class:key", f"{key}: "), ("bold" if key in hosts.PATH_KEYS else "", text))
        else:
            yield quoted(("class:key", f"{key}:"))
            for line in split(text):
                yield quoted((_SIGNS.get(line[0][:1], "") if is_patch else "", line[0]), gutter=_INDENTED)
    if edit:
        yield from _diff(*(arguments[key].split("\n") if arguments[key] else [] for key in edit))


def _edit_keys(arguments: Any) -> tuple[str, ...]:
    pairs = _EDIT_KEYS if isinstance(arguments, dict) else []
    return next((pair for pair in pairs if all(isinstance(arguments.get(key), str) for key in pair)), ())


def _diff(old: list[str], new: list[str]) -> Iterator[Line]:
    whole = [("replace", 0, len(old), 0, len(new))]
    small = len(old) + len(new) <= _MOST_LINES_COMPARED
    for change, old_start, old_end, new_start, new_end in (
        SequenceMatcher(None, old, new).get_opcodes() if small else whole
    ):
        before, after = old[old_start:old_end], new[new_start:new_end]
        for sign, lines in [(" ", before)] if change == "equal" else [("-", before), ("+", after)]:
            style = _SIGNS[sign]
            yield from (quoted((style, line), gutter=(style or "class:dim", f"│ {sign} ")) for line in lines)


def _is_long(value: Any) -> bool:
    return isinstance(value, list | dict) or (isinstance(value, str) and (len(value) > 200 or "\n" in value))


def _as_text(value: Any) -> str:
    if isinstance(value, str) and value:
        return value
    compact = json.dumps(value, ensure_ascii=False)
    return compact if len(compact) <= 60 else json.dumps(value, ensure_ascii=False, indent=2)
