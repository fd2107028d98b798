"""Reads text out of a tool's arguments."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from permission_system.policy import paths
from permission_system.policy.accesses import CHANGE, REMOVE, File
from permission_system.policy.verdict import Span, Unreadable


def is_text(value: Any) -> bool:
    """Whether it is a string or a list of them."""
    return isinstance(value, str) or (isinstance(value, list | tuple) and all(isinstance(each, str) for each in value))


def texts(input: Mapping[str, Any], key: str) -> list[str]:
    """The strings under a key, but for empty ones. Any other value makes the call unreadable."""
    value = input.get(key)
    if value is None:
        return []
    if not is_text(value):
        raise Unreadable(f"The '{key}' argument must be text")
    return [text for text in ([value] if isinstance(value, str) else value) if text]


def first_text(input: Mapping[str, Any], keys: Sequence[str]) -> str | None:
    return next((text for key in keys for text in texts(input, key)), None)


def all_texts(input: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Every string at any depth, with the key that it stands under. The keys of an inner object count as strings."""
    pending: list[tuple[str, Any]] = [(str(key), value) for key, value in input.items()]
    seen = {id(input)}
    for key, value in pending:
        if isinstance(value, str):
            yield key, value
        elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            pending += [(key, each) for each in value]
            if isinstance(value, Mapping):
                pending += [(str(inner), each) for inner, each in value.items()]


# The files that an `apply_patch` patch touches.


_HEADER = re.compile(r"^[^\S\n]*+\*\*\* (Add File|Update File|Delete File|Move to):(.+)", re.MULTILINE)
_COUNTS_AS = {
    "Add File": ("write", CHANGE),
    "Update File": ("edit", CHANGE),
    "Delete File": ("edit", REMOVE),
    "Move to": ("write", CHANGE),
}


def patched_files(patch: str, base: str, home: str, span: Span | None = None) -> Iterator[File]:
    for header, path in _HEADER.findall(patch):
        surface, use = _COUNTS_AS[header]
        yield File(paths.expand_home(path.strip(), home), base, use, surface, span)
