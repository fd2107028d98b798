"""Reads another product's settings file, and checks the shape of its parts."""

import json
from collections import Counter
from collections.abc import Collection
from typing import Any

import jsonc

from permission_system.policy import files
from permission_system.policy.verdict import PolicyError


class _Members(dict[str, Any]):
    """A JSON object that remembers its repeated keys, which matter only where they concern permissions."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]


def read_text(file: str) -> str:
    content = files.read_bytes(file)
    try:
        return content.decode(json.detect_encoding(content)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise PolicyError(f"{file}, line {line}: not valid UTF-8. Save the file as UTF-8.") from error


def load_json(text: str, file: str) -> dict[str, Any]:
    try:
        data = jsonc.loads(text, object_pairs_hook=_Members)
    except (ValueError, RecursionError):
        data = files.decode(text.encode(errors="replace"), file)  # fails too, and names the line and the fix
    return expect_object(data, file, ())


def expect_object(value: Any, where: str, used: Collection[str] | None = None) -> dict[str, Any]:
    """`used` names the keys that concern permissions, if not all do."""
    if not isinstance(value, dict):
        raise PolicyError(f"{where} must be an object, in braces.")
    for key in value.repeated if isinstance(value, _Members) else ():
        if used is None or key in used:
            raise PolicyError(f"the key {json.dumps(key)} appears twice in {where}. Keep only one.")
    return value


def expect_texts(value: Any, where: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise PolicyError(f"{where} must be a list of strings.")
    return value
