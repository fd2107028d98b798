"""Finds which event a hook was given, in JSON that is too large or too deeply nested to parse."""

import re
from collections.abc import Iterable, Iterator

_KEY = b"hook_event_name"
_LONGEST_NAME = 64
_ESCAPE = re.compile(rb"\\.", re.DOTALL)


def event_name(chunks: Iterable[bytes]) -> str | None:
    """Only the outermost object's own key counts: an agent writes what is nested in it."""
    depth, previous = 0, None
    for between, text in _strings(chunks):
        depth += between.count(b"{") + between.count(b"[") - between.count(b"}") - between.count(b"]")
        if depth == 1 and previous == _KEY and between.strip() == b":":
            return text.decode(errors="replace")
        previous = text
    return None


def _strings(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """For each string: what stands between it and the one before, and its beginning."""
    between, text, inside, held_back = bytearray(), b"", False, b""
    for chunk in chunks:
        plain = _ESCAPE.sub(b"?", held_back + chunk)
        held_back = b"\\" if plain.endswith(b"\\") else b""
        for index, piece in enumerate(plain.removesuffix(held_back).split(b'"')):
            if index:
                if inside:
                    yield bytes(between), text
                    between, text = bytearray(), b""
                inside = not inside
            if inside:
                text = (text + piece[:_LONGEST_NAME])[:_LONGEST_NAME]
            else:
                between += piece
