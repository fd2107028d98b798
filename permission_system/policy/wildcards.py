"""Wildcard patterns, and an index that finds the last one to match without trying them all."""

import fnmatch
import re
from collections.abc import Callable, Iterable

from permission_system.text import lazy_pattern

_WILDCARD = lazy_pattern(r"[*?]")
_STARS = lazy_pattern(r"\*{2,}")


def is_wild(text: str) -> bool:
    return "*" in text or "?" in text


def is_catch_all(pattern: str | None) -> bool:
    return pattern is None or set(pattern) == {"*"}


def fixed_start(pattern: str) -> str:
    return _WILDCARD.split(pattern, 1)[0]


class Wildcard:
    """`*` is any run of characters and `?` is one. A final `separator` and `*` may also match nothing.

    `anchor` is literal text ahead of the pattern, such as a folder whose name may hold either character.
    """

    def __init__(self, pattern: str, separator: str = " ", anchor: str = "") -> None:
        pattern = _STARS.sub("*", pattern)
        optional = pattern.endswith("*") and (anchor + pattern[:-1]).endswith(separator)
        pieces = _WILDCARD.split(pattern)
        start = anchor + pieces[0]
        rest = pattern[len(pieces[0]) :]
        if optional and rest == "*":
            start, rest = start[:-1], separator + "*"
        self.start = start
        self.end = "" if optional else pieces[-1]
        self.longest = max(pieces, key=len).rstrip(separator)
        self._rest = (rest, rest[:-2]) if optional else (rest,)
        self._may_follow = ("", separator) if optional and rest == f"{separator}*" else None  # as in `git diff *`
        self._match: Callable[[str, int], object] | None = None

    def matches(self, value: str) -> bool:
        if not value.startswith(self.start) or self.longest not in value:
            return False
        if self._may_follow:
            return value[len(self.start) : len(self.start) + 1] in self._may_follow
        if self._match is None:
            # fnmatch's translation never backtracks, so the time is linear in the value.
            self._match = re.compile("|".join(fnmatch.translate(each.replace("[", "[[]")) for each in self._rest)).match
        return self._match(value, len(self.start)) is not None


class Index:
    """Numbered wildcards, filed by their fixed start, or else by their fixed end."""

    def __init__(self, entries: Iterable[tuple[int, Wildcard]]) -> None:
        self._starts: dict[str, list[tuple[int, Wildcard]]] = {}
        self._ends: dict[str, list[tuple[int, Wildcard]]] = {}
        for entry in sorted(entries, key=lambda entry: -entry[0]):
            wildcard = entry[1]
            if wildcard.start or not wildcard.end:
                self._starts.setdefault(wildcard.start, []).append(entry)
            else:
                self._ends.setdefault(wildcard.end, []).append(entry)
        self._anywhere = self._starts.pop("", [])
        self._start_lengths = _lengths_by_character(self._starts, 0)
        self._end_lengths = _lengths_by_character(self._ends, -1)

    def last(self, value: str, best: int = -1) -> int:
        """The highest number above `best` whose wildcard matches, else `best`."""
        for length in self._start_lengths.get(value[:1], ()):
            if bucket := self._starts.get(value[:length]):
                best = _first(bucket, value, best)
        for length in self._end_lengths.get(value[-1:], ()):
            if bucket := self._ends.get(value[-length:]):
                best = _first(bucket, value, best)
        return _first(self._anywhere, value, best) if self._anywhere else best


def _lengths_by_character(texts: Iterable[str], place: int) -> dict[str, tuple[int, ...]]:
    lengths: dict[str, set[int]] = {}
    for text in texts:
        lengths.setdefault(text[place], set()).add(len(text))
    return {character: tuple(each) for character, each in lengths.items()}


def _first(bucket: list[tuple[int, Wildcard]], value: str, best: int) -> int:
    for number, wildcard in bucket:
        if number <= best:
            break
        if wildcard.longest in value and wildcard.matches(value):
            return number
    return best
