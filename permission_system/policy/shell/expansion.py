"""What words expand to, as far as that can be known without running anything."""

import glob
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise, product
from typing import Protocol

from permission_system.policy.accesses import Search
from permission_system.policy.paths import expand_home
from permission_system.policy.shell.syntax import MARK, AnyWord, Budget, Expansion, Script, Word
from permission_system.policy.verdict import Unreadable
from permission_system.text import lazy_pattern

MAX_VALUES = 256
_GLOB = lazy_pattern(r"[*?]|\[[^]]{1,200}]")
_TILDE = lazy_pattern(r"([A-Za-z_]\w*=)?(~[\w.+-]*)(?=/|\Z)")
_ECHO_OPTIONS = lazy_pattern(r"-[neE-]+")
_FIXED = ("HOME", "PWD")
MAX_WORDS = 4096
_MAX_CHARACTERS = 1024 * 1024
_NUMBERS_KEPT = 32
_BRACE_OR_COMMA = lazy_pattern(r"[{},]")
_RANGE = lazy_pattern(r"(?:(-?\d{1,18})\.\.(-?\d{1,18})|([A-Za-z])\.\.([A-Za-z]))(?:\.\.-?(\d{1,18}))?")


class Variables(Protocol):
    """What expansion needs of the shell's state."""

    budget: Budget

    def values_of(self, name: str) -> Sequence[str]:
        """The values that a variable may have. A few commands are known here too, by their text."""


class Arg(str):
    """One possible value of a word that is not literal. Whatever is not known stays as it was written."""

    written: str | None  # the plain reading; None for the second and later words that one variable splits into
    computed: bool
    unknown: bool
    pattern: str | None  # set if it is a glob
    splits = False  # whether bash splits the value into words, or may once it is known
    searches: Sequence[Search] = ()  # where its value comes from, if `find` or `xargs` fills it in

    def __new__(
        cls, value: str, written: str | None, computed: bool = True, unknown: bool = True, pattern: str | None = None
    ) -> "Arg":
        arg = str.__new__(cls, value)
        arg.written, arg.computed, arg.unknown, arg.pattern = written, computed, unknown, pattern
        return arg


def is_computed(word: str) -> bool:
    return type(word) is Arg and word.computed


def is_unknown(word: str) -> bool:
    return type(word) is Arg and word.unknown


def pattern_of(word: str) -> str | None:
    return word.pattern if type(word) is Arg else None


def piece_of(word: str, piece: str) -> str:
    """Part of a word, such as an option's value, which is as doubtful as the whole."""
    if type(word) is not Arg:
        return piece
    return Arg(piece, piece, word.computed, word.unknown, word.pattern and piece)


def plain_reading(words: Sequence[str]) -> str:
    """The words as they were written, without their quotes. It is all that an allow rule sees."""
    written = []
    for word in words:
        if (reading := word.written if type(word) is Arg else word) is not None:
            written.append(reading)
    return " ".join(written)


def expand_command(words: Sequence[AnyWord], variables: Variables) -> list[list[str]]:
    """Argument lists in which every possible value of every word appears at least once."""
    choices: list[list[list[str]]] = []
    for word in words:
        choices += ([[word]],) if isinstance(word, str) else expand_word(word, variables)
    count = max(map(len, choices)) if choices else 1
    variables.budget.spend(characters=count * len(choices))
    variants = []
    for at in range(count):
        variant = []
        for values in choices:
            variant += values[at if at < len(values) else -1]
        variants.append(variant)
    return variants


def expand_word(word: AnyWord, variables: Variables) -> list[list[list[str]]]:
    """For each word that braces make: for each value it may have: the fields that the value splits into."""
    if isinstance(word, str):
        return [[[word]]]
    if "{" not in word.template:
        return [_values(word.template, word, variables, splits=True)] if word.template else []
    return [_values(template, word, variables, splits=True) for template in expand_braces(word.template) if template]


def expand_text(word: AnyWord, variables: Variables) -> list[str]:
    """The values of a word that is never split: what is assigned, or a heredoc."""
    if isinstance(word, str):
        return [word]
    return [fields[0] for fields in _values(word.template, word, variables, splits=False)]


def printed_by(words: Sequence[str]) -> str | None:
    """Roughly what `echo` or `printf` would print."""
    if not words or words[0] not in ("echo", "printf"):
        return None
    rest = words[2:] if len(words) > 1 and _ECHO_OPTIONS.fullmatch(words[1]) else words[1:]
    if words[0] == "printf" and rest and "%" in rest[0]:
        return ("\n" if "\\n" in rest[0] else " ").join(rest[1:])
    return " ".join(rest).replace("\\n", "\n")


def _values(template: str, word: Word, variables: Variables, *, splits: bool) -> list[list[str]]:
    written: list[str] = []
    slots: list[Sequence[str]] = []
    unquoted: list[bool] = []
    computed = splitting = False
    ways, size = 1, 0
    for at, piece in enumerate(template.split(MARK)):
        if not piece:
            continue
        part = word.parts[int(piece)] if at % 2 else piece if at else _without_tilde(piece, variables, template)
        if isinstance(part, str):
            written.append(part)
            slots.append((part,))
            unquoted.append(not at % 2)
            size += len(part) + 1
            continue
        values = _values_of(part, variables)
        fixed = part.name in _FIXED and len(values) == 1 and not is_computed(values[0])
        written.append(values[0] if fixed and part.name == "HOME" else part.source)
        slots.append(values)
        unquoted.append(not part.quoted and not fixed)
        computed |= not fixed
        splitting |= splits and unquoted[-1]
        ways *= len(values) if ways <= MAX_VALUES else 1
        size += max(map(len, values)) + 1
    plain = "".join(written)
    combinations: Iterable[Sequence[str]] = product(*slots)
    if ways > MAX_VALUES:
        ways, most = MAX_VALUES, max(map(len, slots))
        combinations = ([slot[at % len(slot)] for slot in slots] for at in range(most))
    variables.budget.spend(characters=ways * size)
    return [_fields(pieces, unquoted, plain, computed, splitting) for pieces in combinations]


def _fields(pieces: Sequence[str], unquoted: Sequence[bool], plain: str, computed: bool, splitting: bool) -> list[str]:
    value = "".join(pieces)
    unknown = any(map(is_unknown, pieces))
    if splitting and not unknown and len(fields := value.split()) > 1:
        return [
            _split(Arg(field, None if at else plain, True, False, field if _GLOB.search(field) else None))
            for at, field in enumerate(fields)
        ]
    pattern = None
    if _GLOB.search(value):
        globs = [
            pattern_of(piece) or (piece if live and not is_unknown(piece) else glob.escape(piece))
            for piece, live in zip(pieces, unquoted, strict=True)
        ]
        pattern = "".join(globs) if "".join(globs) != glob.escape(value) else None
    if splitting and unknown:
        return [_split(Arg(value, plain, computed, unknown, pattern))]
    return [Arg(value, plain, computed, unknown, pattern) if computed or pattern or value != plain else value]


def _split(arg: Arg) -> Arg:
    arg.splits = True
    return arg


def found_by(searches: Sequence[Search], value: str, written: str | None) -> Arg:
    """The word that stands for each file that these searches find."""
    arg = Arg(value, written)
    arg.searches = searches
    return arg


def _without_tilde(start: str, variables: Variables, template: str) -> str:
    found = _TILDE.match(template) if "~" in start else None
    if not found:
        return start
    tilde = found[2]
    known = variables.values_of({"~": "HOME", "~+": "PWD", "~-": "OLDPWD"}.get(tilde, ""))
    return (found[1] or "") + (known[-1] if known else expand_home(tilde, tilde)) + start[found.end() :]


def _values_of(part: Expansion, variables: Variables) -> Sequence[str]:
    if part.script:
        return _output_of(part.script, part.source, variables)
    known = variables.values_of(part.name) if part.name else None
    if not part.otherwise:
        return known or [Arg(part.source, None)]
    others = [expand_text(word, variables) for word in part.otherwise]
    if part.source.startswith("("):  # an array, which is kept as its items with spaces between
        items = [values[0] for values in others]
        return [Arg(" ".join(items), None, True, any(map(is_unknown, items)))]
    return [*(known or [Arg(part.source, None)]), *others[0]][:MAX_VALUES]


def _output_of(script: Script, source: str, variables: Variables) -> Sequence[str]:
    unknown = [Arg(source, None)]
    if len(script.items) != 1 or source.startswith(("<", ">")):
        return unknown
    [item] = script.items
    words = [word for word in item.words if isinstance(word, str)]
    if len(words) < len(item.words):
        variants = expand_command(item.words, variables) if item.words[0] == "echo" else []
        if len(variants) != 1 or any(is_unknown(word) or pattern_of(word) for word in variants[0]):
            return unknown
        [words] = variants
    if words == ["cat"] and item.redirects and item.redirects[-1].operator.startswith("<<"):
        return [piece_of(text, text.rstrip("\n")) for text in expand_text(item.redirects[-1].target, variables)]
    if words[:-1] in (["which"], ["command", "-v"], ["type", "-p"], ["type", "-P"]):
        return [Arg(words[-1], None)]
    printed = printed_by(words)
    if printed and (words[0] == "printf" or "\\" in "".join(words) or words[1].startswith("-")):
        return [Arg(printed, None)]  # only roughly what it prints
    return (
        [printed] if printed else variables.values_of("PWD" if words == ["pwd"] else f"$({' '.join(words)})") or unknown
    )


def expand_braces(text: str) -> list[str]:
    """Brace expansion, within a bound."""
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
    for mark in _BRACE_OR_COMMA.finditer(word):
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
    return first[0], first[-1] + 1, _items_of_range(bounds) if bounds else choices


def _items_of_range(bounds: re.Match[str]) -> list[str]:
    first, last = (int(bounds[1]), int(bounds[2])) if bounds[1] else (ord(bounds[3]), ord(bounds[4]))
    direction = 1 if last >= first else -1
    steps = range(first, last + direction, direction * (int(bounds[5] or 1) or 1))
    if not bounds[1]:
        return [chr(step) for step in steps]
    width = max(len(bound) if bound.lstrip("-").startswith("0") else 0 for bound in bounds.group(1, 2))
    # One number is judged much like the next, so a long range stands in by its first few and its last.
    kept = steps if len(steps) <= _NUMBERS_KEPT else [*steps[: _NUMBERS_KEPT - 1], steps[-1]]
    return [str(step).zfill(width) for step in kept]
