"""Reads the catalogue of commands, and sorts a command's words into options and operands by it."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple, cast

from permission_system.policy import paths
from permission_system.policy.effects import Effect
from permission_system.policy.effects.catalogue import ENTRIES
from permission_system.policy.shell import table
from permission_system.policy.shell.expansion import piece_of

_OPTION_ENTRY = re.compile(r"([^=>]+)(?:(=\??)([a-z,]*))?(?:>([a-z]+))?")
_SIGN = re.compile(r"(?P<at_most>\d+)|~(?P<any>.+)|\^(?P<first>.+)|(?P<options>-[^~]*&.+)")
LANGUAGES = ("sed", "awk", "jq", "yq")
_IS_WHOLE = re.compile(r"--|-\d+\Z")
_LONG_WITH_ONE_DASH = re.compile(r"-[A-Za-z]{2,}[-_=]")
PROGRAMS = frozenset(name for name in ENTRIES if " " not in name)
_PREFIXES = sorted((name for name in ENTRIES if name[-1] == "*" and name[-2:-1].strip()), key=len, reverse=True)
_VERSIONED = re.compile(r"(python|pypy|pip|perl|ruby|php|node|lua|mkfs(?=\.))(?:[\d.]+t?|\.\w+)")


class Option(NamedTuple):
    spellings: Sequence[str]
    roles: Sequence[str] = ()
    """One for each value that it takes."""
    attached_only: bool = False
    operand_role: str | None = None
    """The role that the command's operands take when this option is given."""
    effect: Effect | None = None
    by_value: Sequence[tuple[str, Effect]] = ()
    """Effects that it has when its value matches a regular expression."""


class Sign(NamedTuple):
    """An effect that a command has when its operands, or two options together, are so."""

    kind: str
    subject: str
    effect: Effect


class Usage(NamedTuple):
    name: str
    roles: Sequence[str]
    repeated: int
    """Which role takes the operands that are left over."""
    options: dict[str, Option]
    traits: frozenset[str]
    command_at: int
    """How many operands come ahead of the command that it runs; -1 if it runs none."""
    effect: Effect
    signs: Sequence[Sign]
    takes_any_words: bool
    """Whether it only prints, whatever its words turn out to be."""


class Given(NamedTuple):
    """An option as it appears in a command. `option` is None if the table does not list it."""

    spelling: str
    option: Option | None
    values: Sequence[str]
    at: int


class Invocation(NamedTuple):
    usage: Usage
    subcommands: list[str]
    options: list[Given]
    operands: list[str]
    ambiguous: list[tuple[int, str]]
    """Places, among subcommands and operands, of words that may be the value of an unlisted option before them."""
    rest: Sequence[str]
    """The command that this one runs."""
    operands_at: int
    """The place of the first word after the subcommands."""
    first_operand_at: int
    """The place of the first operand; past the end if there is none."""

    def has(self, *spellings: str) -> bool:
        return any(each in spellings for given in self.options for each in spellings_of(given))

    def given(self, *spellings: str) -> list[Given]:
        """Those of these options that appear, unless they lack their value."""
        found = (each for each in self.options if not set(spellings).isdisjoint(spellings_of(each)))
        return [each for each in found if each.values or not (each.option and each.option.roles)]

    def values(self, *spellings: str) -> list[str]:
        return [value for given in self.given(*spellings) for value in given.values]

    def with_roles(self) -> list[tuple[str, str]]:
        """Each operand with its role."""
        roles, repeated, operands = self.usage.roles, self.usage.repeated, self.operands
        for given in self.options:
            if given.option and given.option.operand_role and given.option.operand_role != "command":
                roles, repeated = _changed(roles, repeated, given.option.operand_role)
        if len(roles) == 1:
            return [(roles[0], word) for word in operands]
        spare = len(operands) - len(roles) + 1
        if spare < 1 and repeated == 0:  # `cp a` names a source, not a destination
            spare = 1
        spread = [*roles[:repeated], *[roles[repeated]] * spare, *roles[repeated + 1 :]]
        return list(zip(spread, operands, strict=False))


def spellings_of(given: Given) -> Sequence[str]:
    return given.option.spellings if given.option else (given.spelling,)


def program_of(word: str) -> str:
    """The base name. zsh finds `=rm` on the PATH, and macOS finds `RM`."""
    return word if word in ENTRIES else paths.caseless(word.rpartition("/")[2].removeprefix("="))


def usage_of(program: str) -> Usage:
    if program in ENTRIES:
        return _usage(program)
    versioned = _VERSIONED.fullmatch(program)
    return _usage(versioned[1] if versioned and versioned[1] in ENTRIES else "*")


def parse(usage: Usage, words: Sequence[str]) -> Invocation:
    """Sort the words after the program's name."""
    subcommands: list[str] = []
    options: list[Given] = []
    operands: list[str] = []
    ambiguous: list[tuple[int, str]] = []
    at, start, first, takes_options = 1, 1, len(words), "literal" not in usage.traits
    while at < len(words):
        word = words[at]
        if takes_options and ((word[:1] == "-" and word != "-") or word in usage.options):
            at = _read_option(usage, words, at, options)
            last = options[-1]
            takes_options = last.spelling != "--"
            if last.option and last.option.operand_role == "command":  # its value is the command's first word
                options[-1] = last._replace(values=())
                rest = [*last.values, *words[at:]]
                return Invocation(usage, subcommands, options, operands, ambiguous, rest, start, first)
            continue
        if at == 1 and "bundles" in usage.traits and word.isalpha():
            return parse(usage, _unbundled(usage, words))
        may_be_value = False
        if options and takes_options and (last := options[-1]).at == at - 1 and not (last.option or last.values):
            ambiguous.append((len(subcommands) + len(operands), last.spelling))
            may_be_value = True
        if "subcommands" in usage.traits and not operands and (inner := _subcommand(usage, word, may_be_value)):
            subcommands.append(word)
            usage = usage if "group" in inner.traits else inner
            start, takes_options = at + 1, "literal" not in inner.traits
        elif len(operands) == usage.command_at:
            break
        else:
            first = first if operands else at
            operands.append(word)
            takes_options = takes_options and "ordered" not in usage.traits
        at += 1
    return Invocation(usage, subcommands, options, operands, ambiguous, words[at:], start, first)


def _unbundled(usage: Usage, words: Sequence[str]) -> list[str]:
    """`tar -c -f a.tar -z src` for `tar cfz a.tar src`."""
    spread, rest = [words[0]], iter(words[2:])
    for letter in words[1]:
        option = usage.options.get(f"-{letter}")
        spread += [f"-{letter}", *islice(rest, len(option.roles) if option else 0)]
    return [*spread, *rest]


def _subcommand(usage: Usage, word: str, may_be_value: bool) -> Usage | None:
    if (name := f"{usage.name} {word}") in ENTRIES:
        return _usage(name)
    if found := next((each for each in _prefixes_below(usage.name) if name.startswith(each[:-1])), None):
        return _usage(found)
    if "optional" in usage.traits:
        return None
    return usage if may_be_value else _usage(f"{usage.name} *")


@cache
def _prefixes_below(name: str) -> list[str]:
    return [each for each in _PREFIXES if each.rpartition(" ")[0] == name]


def _read_option(usage: Usage, words: Sequence[str], at: int, found: list[Given]) -> int:
    """Add the options in one word, and return the place of the next word that is not their value."""
    word, listed = words[at], usage.options
    spelling, equals, attached = word.partition("=")
    if "long" in usage.traits and word != "--":
        spelling = spelling[1:] if spelling.startswith("--") and spelling not in listed else spelling
    elif spelling not in listed and not _IS_WHOLE.match(word) and not _is_long(word, usage):
        for place in range(2, len(word) + 1):
            spelling = f"-{word[place - 1]}"
            option = listed.get(spelling)
            if place == len(word) or (option.roles if option else not word[place].isalpha()):
                break
            if word.index(spelling[1]) == place - 1:
                found.append(Given(spelling, option, (), at))
        equals, attached = word[place:], word[place:].removeprefix("=")
    option = listed.get(spelling)
    values = [piece_of(word, attached)] if equals else []
    end = at + 1
    if option and not option.attached_only:
        end = (
            _end_of_command(words, end) if "command" in option.roles else end + max(len(option.roles) - len(values), 0)
        )
        values += words[at + 1 : end]
    found.append(Given(spelling, option, values, at))
    return end


def _is_long(word: str, usage: Usage) -> bool:
    return word[:2] not in usage.options and _LONG_WITH_ONE_DASH.match(word) is not None


def _abbreviations(listed: dict[str, Option]) -> dict[str, Option]:
    """Most programs take any start of a long option. It may be another option, so its value may be an operand."""
    starts: dict[str, Option] = {}
    for name in sorted(listed.keys() - TEXT_OPTIONS.keys(), key=len, reverse=True):
        if name.startswith("--"):
            option = listed[name]
            option = option._replace(roles=["maybe"]) if option.roles == ["text"] else option
            starts |= {name[:end]: option for end in range(3, len(name))}
    return starts


def _end_of_command(words: Sequence[str], start: int) -> int:
    """Just past the `;` or the `{} +` that ends the command of `find -exec`."""
    for at in range(start, len(words)):
        if words[at] == ";" or (words[at] == "+" and words[at - 1] == "{}"):
            return at + 1
    return len(words)


def _changed(roles: Sequence[str], repeated: int, new: str) -> tuple[Sequence[str], int]:
    if new == "files":  # an option has supplied the script, or the destination
        kept = [role for role in roles if role not in ("script", "source", "destination", *LANGUAGES)]
        return kept, kept.index(roles[repeated])
    return [new if at == repeated else role for at, role in enumerate(roles)], repeated


def _options(entries: Sequence[str]) -> dict[str, Option]:
    options: dict[str, Option] = {}
    for entry, effect in map(_split_effect, entries):
        name, tilde, pattern = entry.partition("~")
        if not entry.startswith(("-", "+")) or "&" in name:
            continue
        if tilde and effect:
            option = options[name]._replace(by_value=[*options[name].by_value, (pattern, effect)])
        elif found := _OPTION_ENTRY.fullmatch(entry):
            spellings, equals, roles, operand_role = found.groups()
            roles = (roles or "text").split(",") if equals else ()
            option = Option(spellings.split("|"), roles, equals == "=?", operand_role, effect)
        options |= dict.fromkeys(option.spellings, option)
    return options


def _split_effect(entry: str) -> tuple[str, Effect | None]:
    rest, at, effect = entry.rpartition("@")
    return (rest, cast("Effect", effect)) if at else (entry, None)


TEXT_OPTIONS = _options(table.TEXT_OPTIONS.split())


@cache
def _usage(name: str) -> Usage:
    parent_name = name.rpartition(" ")[0]
    parent = _usage(parent_name) if parent_name else None
    entries = ENTRIES.get(name, "").split()
    traits = {entry[1:] for entry in entries if entry.startswith(":")}
    roles = [entry for entry in entries if entry[0].isalpha()]
    options = dict(TEXT_OPTIONS)
    if parent:
        traits |= parent.traits & {"long", "guarded", "inert", "standalone"}
        if "separate" not in parent.traits:
            options |= {key: each for key, each in parent.options.items() if key in each.spellings}
    if not roles and parent:
        roles = [role + "*" * (at == parent.repeated) for at, role in enumerate(parent.roles)]
    roles = roles or ["any*"]
    repeated = next((at for at, role in enumerate(roles) if role.endswith("*")), len(roles) - 1)
    roles = [role.rstrip("*") for role in roles]
    command_at = len(roles) - 1 if roles[-1] in ("command", "commandline") else -1
    options |= (own := _options(entries))
    effects = {subject: effect for subject, effect in map(_split_effect, entries) if effect}
    found = ((_SIGN.fullmatch(subject), effect) for subject, effect in effects.items())
    signs = [Sign(sign.lastgroup, sign[sign.lastgroup], effect) for sign, effect in found if sign and sign.lastgroup]
    takes_any_words = roles == ["text"] and "inert" in traits and not (own or parent or "subcommands" in traits)
    return Usage(
        name,
        roles,
        repeated,
        _abbreviations(options) | options,
        frozenset(traits),
        command_at,
        effects.get("", "unknown"),
        signs,
        takes_any_words,
    )
