"""Turns anyone's text into rows of a given width.

Only a gutter, which is always the dialog's own, can stand at the start of a row. Nothing after it is markup.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from typing import NamedTuple

from permission_system.text import one_line

Fragment = tuple[str, str]  # a style, and text
ScreenRow = list[Fragment]

LABEL_WIDTH = 8

_WORD = re.compile(r"[^ ]{1,200} ?| {1,200}")
_RUN = re.compile(r"[ -~]+|[^ -~]{1,200}")
_LINE = re.compile(r"^.*$", re.MULTILINE)


class Line(NamedTuple):
    """Text that may wrap over several rows, behind a gutter such as a label or a bar."""

    gutter: Fragment
    text: Sequence[Fragment]
    runs_on: str = ""  # the gutter of its further rows; blank unless given


def fact(label: str, *text: Fragment) -> Line:
    return Line(("class:dim", label.ljust(LABEL_WIDTH)), text)


def quoted(*text: Fragment, gutter: Fragment = ("class:dim", "│ ")) -> Line:
    return Line(gutter, text, "↳")


def block(text: str, style: str = "") -> Iterator[Line]:
    return (quoted((style, line[0])) for line in split(text))


def prose(text: str, style: str = "") -> Iterator[Line]:
    return (Line(("class:dim", "│ "), [(style, line[0])], "│") for line in split(text))


def split(text: str) -> Iterator[re.Match[str]]:
    """Lazily, and at newlines alone: any other control character is shown."""
    return _LINE.finditer(text)


def rows(lines: Iterable[Line], width: int) -> Iterator[ScreenRow]:
    for gutter, text, runs_on in lines:
        indent = len(gutter[1])
        for row in _wrapped(_spelled_out(text), max(width - indent, 4)):
            yield [gutter, *row]
            gutter = ("class:dim", runs_on.ljust(indent))


def clipped(text: str, width: int) -> str:
    """One row, ending in an ellipsis if there was more."""
    shown = one_line(text[: width + 1])
    return shown if len(text) <= width and _width(shown) <= width else _fitting(shown, width - 1) + "…"


def packed(items: Iterable[ScreenRow], width: int, gap: str) -> list[ScreenRow]:
    """Side by side, in as many rows as it takes."""
    lines: list[ScreenRow] = []
    for item in items:
        if lines and sum(_width(text) for _, text in (*lines[-1], *item)) + len(gap) <= width:
            lines[-1] += [("class:dim", gap), *item]
        else:
            lines.append([*item])
    return lines


def _spelled_out(fragments: Iterable[Fragment]) -> Iterator[Fragment]:
    """An escape has a style of its own, so that it differs from the same characters typed out."""
    for style, text in fragments:
        for run in _RUN.finditer(text):
            if one_line(run[0]) == run[0]:
                yield style, run[0]
                continue
            for char in run[0]:
                shown = one_line(char)
                yield ("class:dim", "→   ") if char == "\t" else (style if shown == char else "class:escape", shown)


def _wrapped(fragments: Iterable[Fragment], width: int) -> Iterator[ScreenRow]:
    """Breaks after a space where it can, and drops nothing."""
    row: ScreenRow = []
    room = width
    for style, text in fragments:
        for found in _WORD.finditer(text):
            word = found[0]
            while (size := _width(word)) > room:
                if size > width // 2:
                    row.append((style, head := _fitting(word, room)))
                    word = word[len(head) :]
                yield _joined(row)
                row, room = [], width
            row.append((style, word))
            room -= size
    yield _joined(row)


def _joined(row: ScreenRow) -> ScreenRow:
    return [(style, "".join(text for _, text in run)) for style, run in groupby(row, lambda each: each[0])]


def _fitting(text: str, room: int) -> str:
    return text[: max(room, 0) if text.isascii() else sum(end <= room for end in accumulate(map(_columns, text)))]


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_columns, text))


@lru_cache(4096)
def _columns(char: str) -> int:
    """As prompt_toolkit counts them. Printing a prompt does without that package, which is slow to import."""
    if char.isascii() or char in "·…│─→↳":  # the marks of our own layout do without wcwidth, which is slow too
        return 1
    from wcwidth import wcwidth

    return max(wcwidth(char), 0)
