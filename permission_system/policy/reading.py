"""Turns the bytes of a policy into checked data, or into an error that says where and how to mend it."""

import json
import re
from collections import Counter
from itertools import islice
from typing import TYPE_CHECKING, Any

import jsonc

from permission_system.policy.effects import EFFECTS
from permission_system.policy.verdict import PolicyError

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

MAX_BYTES = 2 * 1024 * 1024
_ERRORS_SHOWN = 5

_COMMENT = r"/\*.*?\*/|//[^\r\n]*"
_TOKEN = re.compile(rf'{_COMMENT}|,(?=(?:\s|{_COMMENT})*+[]}}])|("(?:\\.|[^\\"\n])*+"|\S)', re.DOTALL)
_SYNTAX_FIXES = {
    "Expecting ',' delimiter": "add a comma after the previous entry, or close the bracket that is open",
    "Expecting ':' delimiter": "put a colon between the key and its value",
    "Expecting property name": 'write the key in straight double quotes, like "bash"',
    "Expecting value": 'write a value here; text needs straight double quotes, like "allow"',
    "Extra data": "remove what follows the closing brace",
    "Invalid \\": "write a backslash twice",
    "Invalid control character": "close the quotation on this line",
    "Unterminated string": "close the quotation",
}
_OTHER_PRODUCTS = {"permissions", "agent", "provider", "tools", "mcp", "model"}


def read_bytes(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"{path}: cannot be read: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise PolicyError(f"{path}: larger than the limit of 2 MiB. Merge rules with wildcards.")
    return content


def decode(content: bytes, name: str) -> Any:
    """JSON with comments and trailing commas."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(data := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise PolicyError(f"{name}: the key {_quote(key)} appears twice in one object. Keep only one.")
        return data

    try:
        text = content.decode(json.detect_encoding(content))
        return jsonc.loads(text, object_pairs_hook=unique)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise PolicyError(f"{name}, line {line}: not valid UTF-8. Save the file as UTF-8.") from error
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise PolicyError(
                f"{name}: the file is empty. Write {{}} for a policy that asks about everything."
            ) from error
        fix = next((fix for start, fix in _SYNTAX_FIXES.items() if error.msg.startswith(start)), error.msg)
        raise PolicyError(f"{name}, line {_line(text, error)}: not valid JSON: {fix}.") from error
    except (RecursionError, ValueError) as error:
        raise PolicyError(f"{name}: nested too deeply, or holds too long a number, to be a policy.") from error


def validate(data: Any, name: str) -> dict[str, Any]:
    from pydantic_core import ValidationError  # slow to import, and the starter policy does without it

    from permission_system.policy import models

    try:
        checked: dict[str, Any] = models.VALIDATOR.validate_python(data)
    except ValidationError as error:
        problems = []
        for each in error.errors()[:_ERRORS_SHOWN]:
            keys = [str(key) for key in each["loc"] if key not in models.FORMS]
            known = models.TOP_KEYS if len(keys) == 1 else models.INNER_KEYS
            problems.append(f"{name}: {_problem(each, keys, known)}")
        raise PolicyError("\n".join(problems)) from None
    return checked


def _line(text: str, error: json.JSONDecodeError) -> int:
    """The library counts lines after it has cut comments and trailing commas, so count tokens instead."""
    before = sum(1 for token in _TOKEN.finditer(error.doc) if token[1] and token.end() <= error.pos)
    starts = (token.start() for token in _TOKEN.finditer(text) if token[1])
    return text.count("\n", 0, next(islice(starts, before, None), len(text.rstrip()))) + 1


def _problem(error: "ErrorDetails", keys: list[str], known: list[str]) -> str:
    where = " > ".join(map(_quote, keys)) or "the top level"
    found = _quote(error["input"])[:60]
    match error["type"]:
        case "extra_forbidden":
            return f"{where} is not a known key. {_fix_for_key(keys, known)}"
        case "literal_error" if "<object>" in error["loc"]:
            return f'{where} is {found}. Only "ask" and "deny" take this form; write any other without the braces.'
        case "literal_error" if keys[0] == "extends":
            return f"{where} is {found}. The presets are {error['ctx']['expected']}."
        case "literal_error":
            return f'{where} is {found}. Write "allow", "ask" or "deny".'
        case "missing":
            return f"{where} is missing. Add it."
        case "dict_type":
            return f"{where} is {found}. Write an object, in braces."
        case _:
            return f"{where} is {found}. {error['msg']}."


def _fix_for_key(keys: list[str], known: list[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(keys[-1], known, 1)
    if not close and keys[-2:-1] == ["effects"]:
        return f"The effects are {', '.join(effect for effect in EFFECTS if effect != 'unknown')}."
    fix = f"Did you mean {_quote(close[0])}?" if close else 'Remove it, or move it under "permission".'
    if len(keys) == 1 and keys[0] in _OTHER_PRODUCTS:
        return f"{fix} For a Claude Code or opencode file, run `permission-system import`."
    return fix


def _quote(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=repr)
