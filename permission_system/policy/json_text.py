"""Adds to and removes from JSON text, which may have comments, and leaves every other character where it is."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import jsonc

from permission_system.text import lazy_pattern

PathStep = str | int

_STRING = r'"(?:[^"\\]|\\.)*"'
_TOKEN = lazy_pattern(rf'(?P<comment>//[^\n]*|/\*.*?\*/)|{_STRING}|[][{{}}:,]|[^][{{}}:,"/\s]+', re.DOTALL)
_REST_OF_LINE = lazy_pattern(r"[ \t\r]*(?://[^\n]*)?\n")


class _Value(NamedTuple):
    """A value, from its key if it has one."""

    start: int
    end: int
    opening: int  # of the value itself
    inside: "dict[PathStep, _Value]"
    comma: int | None = None  # the one that follows it


def load(text: str) -> Any:
    """Raises ValueError, also for a repeated key: an edit could land on the one that does not count."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            keys = [key for key, _ in pairs]
            raise ValueError(f"the key {next(key for key in members if keys.count(key) > 1)!r} is there twice")
        return members

    return jsonc.loads(text, object_pairs_hook=unique)


def is_blank(text: str) -> bool:
    return not _TOKEN.sub(lambda token: "" if token["comment"] else token[0], text).strip()


def append(text: str, path: list[PathStep], value: Any, key: str | None = None) -> str:
    """Put a value, on a line of its own, at the end of the object or array at `path`."""
    container = _find(text, path)
    last = next(reversed(container.inside.values()), None)
    outer = _indent_at(text, container.opening)
    indent = _indent_at(text, last.start) if last else outer
    if indent == outer:
        indent += next(iter(re.findall(r'^([ \t]+)"', text, re.MULTILINE)), "  ")
    at = len(text[: container.end - 1].rstrip())
    if text[at : at + 1] in " \t\r" and "\n" in text[at : container.end]:
        at = text.index("\n", at)  # trailing blanks, or half of a CRLF
    line = f"\n{indent}{'' if key is None else json.dumps(key) + ': '}{json.dumps(value, ensure_ascii=False)}"
    if last is None:
        return text[:at] + line + ("" if "\n" in text[at : container.end] else f"\n{outer}") + text[at:]
    if last.comma is not None:
        return f"{text[:at]}{line},{text[at:]}"
    return f"{text[: last.end]},{text[last.end : at]}{line}{text[at:]}"


def insert(text: str, path: list[PathStep], members: dict[str, Any], before: str | None) -> str:
    """Put members into the object at `path`, ahead of the member `before` and its comments, or else last."""
    if not members:
        return text
    if before is None:
        *others, last = members
        return insert(append(text, path, members[last], last), path, {key: members[key] for key in others}, last)
    container = _find(text, path)
    following = container.inside[before]
    commas = [each.comma for each in container.inside.values() if each.comma and each.comma < following.start]
    lines = [f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}," for key, value in members.items()]
    if line_end := _REST_OF_LINE.match(text, max(commas, default=container.opening) + 1):
        indent = _indent_at(text, following.start)
        return text[: line_end.end()] + "".join(f"{indent}{line}\n" for line in lines) + text[line_end.end() :]
    return f"{text[: following.start]}{' '.join(lines)} {text[following.start :]}"


def nest(text: str, path: list[PathStep], key: str) -> str:
    """Turn the value at `path` into an object that holds it under `key`."""
    item = _find(text, path)
    indent = _indent_at(text, item.start)
    member = f"{json.dumps(key)}: {text[item.opening : item.end]}"
    return f"{text[: item.opening]}{{\n{indent}  {member}\n{indent}}}{text[item.end :]}"


def remove(text: str, path: list[PathStep]) -> str:
    """Take out the value at `path`. Comments inside it stay."""
    container = _find(text, path[:-1])
    item, others = container.inside[path[-1]], [each for key, each in container.inside.items() if key != path[-1]]
    comments = "".join(f"\n{token[0]}" for token in _TOKEN.finditer(text, item.start, item.end) if token["comment"])
    start = item.start - len(re.split(r"\S|(?=\n)", text[container.opening : item.start])[-1])
    line_goes_on = text[item.end : container.end].partition("\n")[0].strip(", \t\r")
    if line_goes_on and (comments or text[start] == "\n"):
        # What follows must not slide up into a line comment.
        follows_comment = comments or "//" in text[container.opening : start].rpartition("\n")[2]
        comments += "\n" if follows_comment else ""
    cuts = [(start, item.end, comments)]
    if (comma := others[-1].comma if item.comma is None and others else item.comma) is not None:
        cuts.append((comma, comma + 1, ""))
    closing = container.end - 1
    for begin, end, put in sorted(cuts, reverse=True):
        text, closing = text[:begin] + put + text[end:], closing + len(put) - (end - begin)
    return text if text[container.opening + 1 : closing].strip() else text[: container.opening + 1] + text[closing:]


def _find(text: str, path: list[PathStep]) -> _Value:
    tokens = (token for token in _TOKEN.finditer(text) if not token["comment"])
    item = _read(next(tokens), tokens)
    for step in path:
        item = item.inside[step]
    return item


def _read(first: re.Match[str], tokens: Iterator[re.Match[str]]) -> _Value:
    inside: dict[PathStep, _Value] = {}
    token = first
    while first[0] in ("{", "[") and (token := next(tokens))[0] not in ("}", "]"):
        if token[0] == ",":
            key = next(reversed(inside))
            inside[key] = inside[key]._replace(comma=token.start())
        elif first[0] == "[":
            inside[len(inside)] = _read(token, tokens)
        else:
            next(tokens)  # the colon
            inside[json.loads(token[0])] = _read(next(tokens), tokens)._replace(start=token.start())
    return _Value(first.start(), token.end(), first.start(), inside)


def _indent_at(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]
