"""Keeps other people's text from acting on a terminal or disguising itself, and makes it fit to be stored.

Also has `lazy_pattern`, for the modules that read such text with many regular expressions.
"""

import json
import os
import re
from collections.abc import Mapping
from typing import Any, AnyStr, cast

Span = tuple[int, int]  # the start and the end of a part of a text

MAX_DEPTH = 64  # of JSON that is stored or shown; many parsers give up at 100 or 200

# Printable by Unicode's classes, yet drawn as nothing: fillers, the grapheme joiner and the blank braille cell.
_BLANK = frozenset("\u034f\u115f\u1160\u2800\u3164\uffa0")


def visible(text: str) -> str:
    """Spell out control, bidirectional and invisible characters. Newlines and tabs stay."""
    if text.isascii() and text.isprintable():
        return text
    return "".join(char if _shows(char) else char.encode("unicode_escape").decode() for char in text)


def one_line(text: str) -> str:
    """Like `visible`, for places where a newline could pass for the next row or label."""
    return visible(text).replace("\n", "\\n").replace("\t", "\\t")


def end_of(text: str, longest: int) -> str:
    """The last characters of a text that is masked already, with each run of white space as one space."""
    text = " ".join(text.split())
    return text if len(text) <= longest else f"…{text[1 - longest :]}"


def short_path(path: str) -> str:
    """The path with `~` for the home folder."""
    own = os.path.expanduser("~")
    return "~" + path.removeprefix(own) if f"{path}/".startswith(f"{own}/") else path


def well_formed(text: str) -> str:
    """Spell out lone surrogates, which no UTF-8 can hold. Python reads a file name that is not UTF-8 into them."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def well_formed_data(data: Any, depth: int = 0) -> Any:
    """Data that every JSON library takes: its texts are well formed, and what is nested too deeply is JSON text."""
    if isinstance(data, str):
        return well_formed(data)
    if data is None or not isinstance(data, (dict, list, tuple, Mapping)):
        return data
    if depth >= MAX_DEPTH:
        return well_formed(as_json_text(data))
    if isinstance(data, Mapping):
        return {well_formed_data(key): well_formed_data(item, depth + 1) for key, item in data.items()}
    return [well_formed_data(item, depth + 1) for item in data]


def as_json_text(data: Any) -> str:
    """Raises ValueError for a cycle, and for nesting past Python's own limit of about 1,000 levels."""
    try:
        return json.dumps(data, ensure_ascii=False, default=str)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def lazy_pattern(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Like `re.compile`, but it compiles on first use, so a short process pays only for the patterns that it needs.

    Call the result's own methods: functions such as `re.sub` do not take it.
    """
    return cast("re.Pattern[AnyStr]", _LazyPattern(pattern, flags))


class _CompiledPattern:
    """Has a pattern's methods as plain attributes. Python looks those up faster if a class has no `__getattr__`."""


class _LazyPattern(_CompiledPattern):
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern = pattern
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # as when it is copied, and has no attributes yet
            raise AttributeError(name)
        compiled = re.compile(self.pattern, self._flags)
        for each in dir(compiled):
            if not each.startswith("_"):
                setattr(self, each, getattr(compiled, each))
        self.__class__ = _CompiledPattern  # type: ignore[assignment]
        return getattr(compiled, name)


def _shows(char: str) -> bool:
    return char in "\n\t" or (char.isprintable() and char not in _BLANK)
