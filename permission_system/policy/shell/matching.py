"""Matches commands against `bash` rules. An allow rule sees only the plain reading; ask and deny rules see them all."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from permission_system.policy import paths
from permission_system.policy.accesses import Command, Pipeline
from permission_system.policy.effects import Effect
from permission_system.policy.effects.entries import FindProgram
from permission_system.policy.rules import Rule, Rules
from permission_system.policy.shell import table
from permission_system.policy.shell.expansion import Arg, plain_reading
from permission_system.policy.shell.lines import effect_of_line
from permission_system.policy.shell.syntax import MAX_DEPTH
from permission_system.policy.shell.usage import Invocation, invocation_of, program_of
from permission_system.policy.wildcards import Index, Wildcard, is_wild
from permission_system.text import lazy_pattern

_HOME = lazy_pattern(r"(?<![^\s=])~(?=[/\s]|\Z)|\$HOME\b|\$\{HOME}")
_GLUED_OPTION = lazy_pattern(r"(?<!\S)\*(?=--?\w)")
_PIPE = lazy_pattern(r"\s*(?<!\|)\|(?!\|)\s*")
_SUBCOMMAND = lazy_pattern(r"[A-Za-z\d][\w:-]*\*?")
_EXPANSION = lazy_pattern(r"[$`*?\[\]{]")
_AMBIGUOUS_TRIED = 4


def normalise(pattern: str, home: str) -> str:
    """A pattern, written the way plain readings are."""
    words = pattern.split()
    if "'" in pattern or '"' in pattern or "\\" in pattern:
        with suppress(ValueError):
            words = shlex.split(pattern)
    if words and not is_wild(words[0].rpartition("..")[0]):
        words[0] = paths.fold_program(words[0])
    text = " ".join(words)
    return _HOME.sub(lambda _: home, text) if "~" in text or "$" in text else text


Options = list[tuple[Sequence[str], str | None]]
"""Each with its spellings and its value. A spelling starts with how deeply its command is wrapped."""


class Arranged(NamedTuple):
    """A command or a pattern with its options taken out of their places."""

    operands: list[str]  # from the program's name on
    options: Options
    ambiguous: list[tuple[int, str]]
    ends_with_option: bool

    @classmethod
    def of(cls, words: Sequence[str], find_added: FindProgram, *, is_pattern: bool = False) -> "Arranged":
        arranged = cls([], [], [], len(words) > 1 and words[-1].startswith("-"))
        operands = arranged.operands
        for level in range(MAX_DEPTH):
            call = invocation_of(words, find_added)
            operands.append(words[0] if is_pattern else program_of(words[0]))
            arranged.ambiguous.extend((at + len(operands), f"{level}{option}") for at, option in call.ambiguous)
            if call.subcommands and call.subcommands[0].startswith("+"):  # a toolchain, as in `cargo +nightly`
                arranged.ambiguous.append((len(operands), f"{level}+"))
            operands.extend(call.subcommands + call.operands)
            for spellings, value in _spelled_out(call, is_pattern):
                arranged.options.append(([f"{level}{each}" for each in spellings], value))
            if not (words := call.rest):
                break
        return arranged


def _spelled_out(call: Invocation, is_pattern: bool) -> Iterator[tuple[Sequence[str], str | None]]:
    listed, shorthands = call.usage.options, table.SHORTHANDS.get(call.usage.name, {})
    prefixes = [] if is_pattern else [word[:1] for word in call.operands]
    for spelling in [*prefixes, *(given.spelling for given in call.options)]:
        yield from ((listed[part].spellings, None) for part in shorthands.get(spelling, ()))
    for given in call.options:
        if given.spelling not in shorthands:
            yield (given.spelling, *given.spellings), " ".join(given.values) if given.values else None
        if len(given.values) == 1 and given.values[0].startswith("--") and not is_pattern:
            yield given.values, None  # in case the catalogue is wrong about the option before it


class ArrangedCommand:
    """The ways to read one command's options and operands, worked out only if a rule might match them."""

    def __init__(self, words: Sequence[str], find_added: FindProgram) -> None:
        self.arranged = Arranged.of([word for word in words if word] or [""], find_added)

    @cached_property
    def options(self) -> Options:
        operands, options, ambiguous, _ = self.arranged
        return options + [((option,), operands[at]) for at, option in ambiguous if at < len(operands)]

    @cached_property
    def operands(self) -> set[str]:
        operands, _, ambiguous, _ = self.arranged
        places = [at for at, _ in ambiguous]
        first = places[:_AMBIGUOUS_TRIED]
        choices = [*(each for size in range(len(first) + 1) for each in combinations(first, size)), places]
        kept = [[word for at, word in enumerate(operands) if at not in dropped] for dropped in map(set, choices)]
        tidied = [[word.rstrip("/") or word for word in words] for words in kept]
        return {" ".join(words) for words in kept + tidied}


class ArrangedPattern:
    """An ask or deny pattern, matched whatever the order, the spelling and the clustering of options."""

    def __init__(self, pattern: str, find_added: FindProgram) -> None:
        words = _GLUED_OPTION.sub("* ", pattern).split() or [""]
        is_open = pattern.endswith("*")
        words = [word.rstrip("*") if re.fullmatch(r"-\w+\*", word) else word for word in words]
        operands, options, ambiguous, _ = Arranged.of(words, find_added, is_pattern=True)
        self._takes_more_options = is_wild(pattern) or bool(options) or len(operands) > 2
        self._forms = [self._form(operands, options, is_open)]
        # Where the catalogue does not say, the word after an option may be its value.
        if paired := {at: option for at, option in ambiguous if at < len(operands) and operands[at] != "*"}:
            rest = [word for at, word in enumerate(operands) if at not in paired]
            self._forms.append(self._form(rest, options + [((paired[at],), operands[at]) for at in paired], is_open))
        self._is_bare = len(operands) == 1 and not self._takes_more_options

    @staticmethod
    def _form(
        operands: list[str], options: Options, is_open: bool
    ) -> tuple[Wildcard, list[tuple[Wildcard, Wildcard | None]]]:
        text = " ".join([*operands, "*"] if is_open and not operands[-1].endswith("*") else operands)
        wanted = [
            (Wildcard(name), Wildcard(value) if value and value != "*" else None) for (name, *_), value in options
        ]
        return Wildcard(re.sub(r"\*(?: \*)+", "*", text)), wanted

    def matches(self, reading: ArrangedCommand) -> bool:
        arranged = reading.arranged
        if not self._takes_more_options and (arranged.ends_with_option or (self._is_bare and arranged.options)):
            return False
        return any(
            all(_is_given(name, value, reading) for name, value in options)
            and any(map(operands.matches, reading.operands))
            for operands, options in self._forms
        )


def _is_given(name: Wildcard, value: Wildcard | None, reading: ArrangedCommand) -> bool:
    return any(
        any(map(name.matches, spellings)) and (value is None or (given is not None and value.matches(given)))
        for spellings, given in reading.options
    )


class CommandRules(Rules):
    """The rules under `bash`."""

    def __init__(self, rules: Sequence[Rule], home: str, find_added: FindProgram) -> None:
        super().__init__(rules)
        self.find_added = find_added
        self.texts = {at: normalise(pattern, home) for at, pattern in self.patterns.items()}
        wildcards = {at: Wildcard(text) for at, text in self.texts.items()}
        self._all = Index(wildcards.items())
        self._strict = Index((at, wildcards[at]) for at in self.strict)
        self._effects: dict[int, Effect | None] = {}  # None for an exact rule, whose words are the command's
        self._arranged: dict[int, ArrangedPattern] = {}
        # Ask and deny rules by their program ("" if it is a wildcard), then by the word after it ("" if no plain word).
        self._by_words: dict[str, dict[str, list[int]]] = {}
        self._pipes: list[tuple[int, list[CommandRules]]] = []
        for at in sorted(self.strict, reverse=True):
            program, second, *_ = *self.texts[at].split(" ", 2), ""
            if len(stages := _PIPE.split(self.texts[at])) > 1:
                self._pipes.append(
                    (at, [CommandRules([Rule("bash", each, "deny")], home, find_added) for each in stages])
                )
            elif not is_wild(program) or (" -" in self.texts[at] and program.startswith("*") == (program == "*")):
                second = "" if is_wild(second) or second.startswith("-") or "/" in second else second
                self._by_words.setdefault("" if is_wild(program) else program, {}).setdefault(second, []).append(at)

    def last(self, command: Command) -> tuple[int, tuple[str, ...]]:
        """The last rule to match, and the command's further plain readings."""
        plain, words = command.plain, command.words
        if not words:
            return -1, ()
        aliases = _without_ignorable_options(plain, words) if words[0] in table.IGNORABLE_OPTIONS else ()
        best = self._all.last(plain, self.catch_all)
        for alias in aliases:
            best = self._all.last(alias, best)
        if self.strict:
            program = program_of(words[0])
            if program != words[0] or command.assignments or (command.expands and " ".join(words) != plain):
                for resolved in _other_texts(command, program):
                    best = self._strict.last(resolved, best)
            if not plain.isascii():  # in a pattern, a no-break space is a space
                best = self._strict.last(" ".join(plain.split()), best)
            is_named = program in self._by_words or "" in self._by_words
            if is_named and (candidates := self._candidates(program, words, best)):
                reading = ArrangedCommand(words, self.find_added)
                best = next((at for at in candidates if self._arranged_pattern(at).matches(reading)), best)
        return best, aliases

    def spells_out(self, match: int, effect: Effect) -> bool:
        if match not in self._effects:
            text = self.texts[match]
            self._effects[match] = effect_of_line(re.sub(r"[*?]", "", text), self.find_added) if is_wild(text) else None
        return self._effects[match] in (None, effect, "destroy")

    def possible_match(self, command: Command, best: int) -> Rule | None:
        """A later ask or deny rule whose subcommand a computed word may turn out to be."""
        words = command.words
        if not (by_second := self._by_words.get(program_of(words[0]))):
            return None
        later = sorted((at for rules in by_second.values() for at in rules if at > best), reverse=True)
        operands = Arranged.of(words, self.find_added).operands if later else []
        for at in later:
            for wanted, word in zip(self.texts[at].split()[1:], operands[1:], strict=False):
                if not _SUBCOMMAND.fullmatch(wanted):
                    break
                if type(word) is Arg and (word.computed or word.pattern):
                    if _may_become(word, wanted.rstrip("*")):
                        return self.rules[at]
                    break
                if word != wanted:
                    break
        return None

    def spanning(self, pipeline: Pipeline) -> Rule | None:
        """The last ask or deny rule with a `|` whose stages appear, in order, in the pipeline."""
        for at, patterns in self._pipes:
            stages = iter(pipeline.stages)
            if at > self.catch_all and all(
                any(any(pattern.last(command)[0] == 0 for command in stage) for stage in stages) for pattern in patterns
            ):
                return self.rules[at]
        return None

    def _candidates(self, program: str, words: Sequence[str], best: int) -> list[int]:
        """The ask and deny rules after `best` whose first words are among the command's, last first."""
        found: list[int] = []
        for by_second in (self._by_words.get(program), self._by_words.get("")):
            if by_second:
                for word in by_second.keys() & ("", *words):
                    found += [at for at in by_second[word] if at > best]
        return sorted(found, reverse=True) if found else found

    def _arranged_pattern(self, at: int) -> ArrangedPattern:
        if at not in self._arranged:
            self._arranged[at] = ArrangedPattern(self.texts[at], self.find_added)
        return self._arranged[at]


def _may_become(word: Arg, wanted: str) -> bool:
    """Even a variable that was just set is not relied on: a loop or a sourced file may change it."""
    pieces = _EXPANSION.split(word.written or "")
    return wanted.startswith(pieces[0]) and (word.computed or wanted.endswith(pieces[-1]))


def _other_texts(command: Command, program: str) -> Iterator[str]:
    first, rest = command.words[0], list(filter(None, command.words[1:]))
    names = {first, program, first.rpartition("/")[2]}
    if "/" in first and not first.startswith("/"):
        names.add(first[2:] if first.startswith("./") else f"./{first}")
    for name in names:
        yield " ".join([name, *rest])
    for assignment in command.assignments[:MAX_DEPTH]:
        yield " ".join([assignment, first, *rest])
    if len(command.assignments) > 1:
        yield " ".join([*command.assignments, first, *rest])


def _without_ignorable_options(plain: str, words: Sequence[str]) -> tuple[str, ...]:
    """Such as `git log` for `git -C web --no-pager log`. The barest reading comes last."""
    ignorable = table.IGNORABLE_OPTIONS[words[0]]
    if len(words) < 2 or words[1] not in ignorable:
        return ()
    leading: list[Sequence[str]] = []
    at = 1
    while at < len(words) and words[at] in ignorable:
        leading.append(words[at : at + 1 + ignorable[words[at]]])
        at += len(leading[-1])
    kept = [[word for option in leading if option[0] == name for word in option] for name in ignorable]
    readings = (plain_reading([words[0], *options, *words[at:]]) for options in [*filter(None, kept), []])
    return tuple(reading for reading in readings if reading != plain)
