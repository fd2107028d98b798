"""What an edit or a write would change, as hunks. It is worked out once, when a prompt opens, for every interface."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from difflib import Match, SequenceMatcher
from typing import Any, NamedTuple

from permission_hookspecs.events import WireModel

CONTEXT = 3  # unchanged lines on each side of a change

_EDIT_KEYS = [(f"old{end}", f"new{end}") for end in ("_string", "String", "Text", "_text", "_str")]
_CONTENT_KEYS = ("content", "file_text")
_MOST_EDITS = 50
_MOST_LINES = 100_000  # compared for one call
_MOST_CHARACTERS = 512 * 1024  # in the hunks of one call
_MOST_STEPS = 500_000  # of difflib's search, which is cubic at worst
_FEW_LINES = 200  # difflib alone compares this many


class Hunk(WireModel):
    """One part of a diff. Each of its `lines` starts with `-`, `+` or a space, and keeps its line ending."""

    old_start: int  # the number of its first line, from 1
    new_start: int
    lines: tuple[str, ...]


class FileChange(WireModel):
    """One edit or write in a tool call, as a diff that can be shown to the person who is asked.

    `keys` names the call's arguments that the diff stands for. If there is no diff, `note` says why.
    """

    within: tuple[str, int] | None = None  # the argument and the index, for an edit in a list of edits
    keys: tuple[str, ...] = ()
    in_file: bool = False  # lines are numbered as in the file, not from the start of the replaced text
    added: int = 0
    removed: int = 0
    hunks: tuple[Hunk, ...] = ()
    note: str | None = None


class FileBefore(NamedTuple):
    """The file that a call would change: its text, or else why that is not shown."""

    text: str | None
    withheld: str = ""


def changes_of(input: Any, file: FileBefore | None = None) -> tuple[FileChange, ...]:
    """The diffs of a tool's input. An edit that is too large to compare has none, and is shown as it was given."""
    if not isinstance(input, Mapping):
        return ()
    if not (edits := list(_edits(input))):
        return tuple(_of_write(input, file, _Comparer())) if file else ()
    comparer, text, changes = _Comparer(), file.text if file else None, []
    for within, keys, edit in edits[:_MOST_EDITS]:
        old, new = (edit[key] for key in keys)
        after = _applied(text, old, new, everywhere=True in (edit.get("replace_all"), edit.get("replaceAll")))
        if text is None or after is None:
            old, new = _without_common_crlf(old, new)
            change = comparer.change(old and old + "\n", new and new + "\n", within=within, keys=keys)
        else:
            change = comparer.change(text, after, within=within, keys=keys, in_file=True)
        changes += [change] if change else []
        text = after
    return tuple(changes)


def _edits(input: Mapping[str, Any]) -> Iterator[tuple[tuple[str, int] | None, tuple[str, ...], Mapping[str, Any]]]:
    for name, value in input.items():
        if isinstance(value, list | tuple) and len(value) <= _MOST_EDITS and all(map(_edit_keys, value)):
            yield from (((name, index), _edit_keys(edit), edit) for index, edit in enumerate(value))
    if keys := _edit_keys(input):
        yield None, keys, input


def _edit_keys(edit: Any) -> tuple[str, ...]:
    pairs = _EDIT_KEYS if isinstance(edit, Mapping) else []
    return next(
        ((old, new) for old, new in pairs if isinstance(edit.get(old), str) and isinstance(edit.get(new), str)), ()
    )


def _applied(text: str | None, old: str, new: str, *, everywhere: bool) -> str | None:
    """None unless it is certain where the edit goes."""
    found = text.count(old) if text and old else 0
    fits = found == 1 or (found and everywhere and found * len(new) <= _MOST_CHARACTERS)
    return text.replace(old, new) if text and fits else None


def _of_write(input: Mapping[str, Any], file: FileBefore, comparer: "_Comparer") -> Iterator[FileChange]:
    appends = input.get("append") is True or input.get("mode") == "append"
    for key in () if appends else _CONTENT_KEYS:
        if isinstance(content := input.get(key), str):
            change = None if file.text is None else comparer.change(file.text, content, keys=(key,), in_file=True)
            why = file.withheld or "the change is too large"
            yield change or FileChange(note=f"This replaces a file that exists. What it removes is not shown: {why}.")


class _Comparer:
    """Compares the texts of one call, within limits that they share."""

    def __init__(self) -> None:
        self._lines, self._characters = _MOST_LINES, _MOST_CHARACTERS
        self._matcher = _BoundedMatcher()

    def change(self, before: str, after: str, **fields: Any) -> FileChange | None:
        if (size := before.count("\n") + after.count("\n")) > self._lines:
            return None
        self._lines -= size
        old, new = map(_lines, _without_common_crlf(before, after))
        hunks = tuple(_hunk(old, new, group) for group in self._matcher.groups(old, new))
        lines = [line for hunk in hunks for line in hunk.lines]
        if (size := sum(map(len, lines))) > self._characters:
            return None
        self._characters -= size
        signs = Counter(line[0] for line in lines)
        return FileChange(added=signs["+"], removed=signs["-"], hunks=hunks, **fields)


def _without_common_crlf(before: str, after: str) -> tuple[str, str]:
    """Where all lines end in CRLF and go on doing so, spelling out each carriage return would only hide the change."""
    if "\r\n" in before and all(text.count("\n") == text.count("\r\n") for text in (before, after)):
        return before.replace("\r\n", "\n"), after.replace("\r\n", "\n")
    return before, after


def _lines(text: str) -> list[str]:
    """Unlike `splitlines`, only a newline ends a line."""
    *whole, rest = text.split("\n")
    return [line + "\n" for line in whole] + [rest] * bool(rest)


_Group = Sequence[tuple[str, int, int, int, int]]  # difflib's opcodes for one hunk


def _hunk(old: list[str], new: list[str], group: _Group) -> Hunk:
    lines = []
    for tag, old_start, old_end, new_start, new_end in group:
        lines += [(" " if tag == "equal" else "-") + line for line in old[old_start:old_end]]
        lines += ["+" + line for line in new[new_start:new_end] if tag != "equal"]
    return Hunk(old_start=group[0][1] + 1, new_start=group[0][3] + 1, lines=tuple(lines))


class _BoundedMatcher(SequenceMatcher[str]):
    """difflib, with shortcuts for long texts. Once its steps are spent, it matches only lines that did not move."""

    def __init__(self) -> None:
        super().__init__(autojunk=False)
        self._steps = _MOST_STEPS

    def groups(self, old: list[str], new: list[str]) -> Iterator[_Group]:
        self._old, self._new = old, new
        self._anchors = _anchors(old, new) if len(old) + len(new) > _FEW_LINES else []
        self.set_seqs(old, new)
        return iter(self.get_grouped_opcodes(CONTEXT))

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        """Not always the longest: a common start or end will do, or else the middle anchor."""
        old, new = self._old, self._new
        assert ahi is not None and bhi is not None
        most = min(ahi - alo, bhi - blo)
        if size := next((n for n in range(most) if old[alo + n] != new[blo + n]), most):
            return Match(alo, blo, size)
        if size := next((n for n in range(most) if old[ahi - 1 - n] != new[bhi - 1 - n]), most):
            return Match(ahi - size, bhi - size, size)
        first, last = (bisect_left(self._anchors, (edge,)) for edge in (alo, ahi))
        if first < last and blo <= (anchor := self._anchors[(first + last) // 2])[1] < bhi:
            return Match(*anchor, 1)
        if (ahi - alo) * (bhi - blo) > _FEW_LINES**2:  # long, and with no line of its own: go through it bit by bit
            ahi, bhi = min(ahi, alo + _FEW_LINES // 2), min(bhi, blo + _FEW_LINES // 2)
        counts = Counter(new[blo:bhi])
        self._steps -= sum(counts[line] + 1 for line in old[alo:ahi]) + bhi - blo
        if self._steps < 0:
            return Match(alo + most // 2, blo + most // 2, int(old[alo + most // 2] == new[blo + most // 2]))
        found = SequenceMatcher(None, old[alo:ahi], new[blo:bhi], autojunk=False).find_longest_match()
        return Match(alo + found.a, blo + found.b, found.size)


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Where the lines are that each text has once: as many as keep their order, as in a patience diff."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: at for at, line in enumerate(new) if in_old[line] == in_new[line] == 1}
    ends: list[int] = []  # the lowest place that ends a rising run of each length
    ranked = []
    for at, line in enumerate(old):
        if (place := places.get(line)) is not None:
            length = bisect_left(ends, place)
            ends[length : length + 1] = [place]
            ranked.append((length, at, place))
    run: list[tuple[int, int]] = []
    for length, at, place in reversed(ranked):
        if length == len(ends) - 1 - len(run):
            run.append((at, place))
    return run[::-1]
