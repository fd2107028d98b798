"""Brace expansion, within a bound."""

import re
from itertools import pairwise

from permission_system.policy.verdict import Unreadable

MAX_WORDS = 4096
_MAX_CHARACTERS = 1024 * 1024
_NUMBERS_KEPT = 32

_MARK = re.compile(r"[{},]")
_RANGE = re.compile(r"(?:(-?\d{1,18})\.\.(-?\d{1,18})|([A-Za-z])\.\.([A-Za-z]))(?:\.\.-?(\d{1,18}))?")


def expand_braces(text: str) -> list[str]:
    done: list[str] = []
    pending = [text]
    work = 0
    while pending:
        word = pending.pop()
        if group := _first_group(word):
            start, end, choices = group
            work += len(word) * len(choices) - (end - start) * (len(choices) - 1)
            if len(done) + len(pending) + len(choices) > MAX_WORDS or work > _MAX_CHARACTERS:
                raise Unreadable(f"Its braces expand past the limit of {MAX_WORDS} words or 1 MiB")
            pending += [word[:start] + choice + word[end:] for choice in reversed(choices)]
        else:
            done.append(word)
    return done


def _first_group(word: str) -> tuple[int, int, list[str]] | None:
    """The leftmost pair of braces that holds a comma or a range."""
    opened: list[list[int]] = []
    first: list[int] = []
    for mark in _MARK.finditer(word):
        if mark[0] == "{":
            opened.append([mark.start()])
        elif opened:
            opened[-1].append(mark.start())
            if mark[0] == "}":
                cuts = opened.pop()
                if (len(cuts) > 2 or _RANGE.fullmatch(word, cuts[0] + 1, cuts[1])) and (not first or cuts < first):
                    first = cuts
                if first and not opened:
                    break
    if not first:
        return None
    choices = [word[start + 1 : end] for start, end in pairwise(first)]
    bounds = _RANGE.fullmatch(choices[0]) if len(choices) == 1 else None
    return first[0], first[-1] + 1, _sequence(bounds) if bounds else choices


def _sequence(bounds: re.Match[str]) -> list[str]:
    first, last = (int(bounds[1]), int(bounds[2])) if bounds[1] else (ord(bounds[3]), ord(bounds[4]))
    direction = 1 if last >= first else -1
    steps = range(first, last + direction, direction * (int(bounds[5] or 1) or 1))
    if not bounds[1]:
        return [chr(step) for step in steps]
    width = max(len(bound) if bound.lstrip("-").startswith("0") else 0 for bound in bounds.group(1, 2))
    # One number is judged much like the next, so a long range stands in by its first few and its last.
    kept = steps if len(steps) <= _NUMBERS_KEPT else [*steps[: _NUMBERS_KEPT - 1], steps[-1]]
    return [str(step).zfill(width) for step in kept]
