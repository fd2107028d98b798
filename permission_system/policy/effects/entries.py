"""Reads entries in the catalogue's format, which `catalogue/__init__.py` describes: our own, and those of plugins."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple, cast

from permission_system.plugin_manager.extensions import ExtensionPoint
from permission_system.policy.effects import EFFECTS, Effect, catalogue
from permission_system.text import lazy_pattern

_OPTION = lazy_pattern(r"([^=>]+)(?:(=\??)([a-z,]*))?(?:>([a-z]+))?")
_CONDITION = lazy_pattern(r"(?P<at_most>\d+)|~(?P<any>.+)|\^(?P<first>.+)|(?P<options>-[^~]*&.+)")
_PROGRAM_NAME = lazy_pattern(r"[a-z\d_][a-z\d_.+-]*")
_VERSIONED = lazy_pattern(r"(python|pypy|pip|perl|ruby|php|node|lua|mkfs(?=\.))(?:[\d.]+t?|\.\w+)")


class Option(NamedTuple):
    """An option that an entry lists."""

    spellings: Sequence[str]
    roles: Sequence[str] = ()  # one for each value that it takes
    attached_only: bool = False
    operand_role: str | None = None  # the role that the command's operands take when this option is given
    effect: Effect | None = None
    by_value: Sequence[tuple[str, Effect]] = ()  # effects that it has when its value matches a regular expression


class Condition(NamedTuple):
    """An effect that a command has only with certain operands, or with two options together."""

    kind: str
    subject: str
    effect: Effect


@dataclass(slots=True, eq=False)
class Usage:
    """The entry of one command or subcommand, parsed, with all that it inherits."""

    name: str
    program: "Program"
    roles: Sequence[str]
    repeated: int  # which role takes the operands that are left over
    options: dict[str, Option]
    traits: frozenset[str]
    command_at: int  # how many operands come ahead of the command that it runs; -1 if it runs none
    effect: Effect
    conditions: Sequence[Condition]
    takes_any_words: bool  # whether it only prints, whatever its words turn out to be

    def subcommand(self, word: str, may_be_value: bool) -> "Usage | None":
        """None if the word is an operand. `may_be_value` says that it follows an option that is not listed."""
        program, name = self.program, f"{self.name} {word}"
        if name in program.entries:
            return program.usage(name)
        wild = (each for each in program.entries if each[-1] == "*" and name.startswith(each[:-1]))
        if found := [each for each in wild if each[-2] != " " and each.rpartition(" ")[0] == self.name]:
            return program.usage(max(found, key=len))
        if "optional" in self.traits:
            return None
        return self if may_be_value else program.usage(f"{self.name} *")


class Program:
    """The entries of one program and its subcommands, by their full names. Each is parsed when first used."""

    def __init__(self, name: str, family: str, entries: dict[str, str]) -> None:
        self.name = name
        self.family = family
        self.entries = entries
        self._usages: dict[str, Usage] = {}

    @cached_property
    def own(self) -> Usage:
        """That of the program itself, with no subcommand."""
        return self.usage(self.name)

    def usage(self, name: str) -> Usage:
        return self._usages.get(name) or self._usages.setdefault(name, _parse(self, name))


FindProgram = Callable[[str], Program | None]  # finds a program that a plugin has added, by its name


def usage_of(name: str, find_added: FindProgram) -> Usage:
    """The usage of a program. It is named `*` if nothing lists the program."""
    program = BUILT_IN.get(name) or _unversioned(name) or find_added(name) or _UNLISTED
    return program.own


def is_program_name(name: str) -> bool:
    """Whether a plugin may add a program of this name."""
    return _PROGRAM_NAME.fullmatch(name) is not None


def with_operand_role(roles: Sequence[str], repeated: int, new: str) -> tuple[Sequence[str], int]:
    """The roles of the operands, and which one repeats, once an option that ends in `>ROLE` is given."""
    if new == "files":  # the option has supplied the script, or the destination
        kept = [role for role in roles if role not in ("script", "source", "destination", "sed", "awk", "jq", "yq")]
        return kept, kept.index(roles[repeated])
    return [new if at == repeated else role for at, role in enumerate(roles)], repeated


def programs_in(entries: Mapping[str, str], family: str = "") -> dict[str, Program]:
    """The `register` of `register_effects`. Raises TypeError or ValueError, which names the entry at fault."""
    is_ours = any(entries is each for each in catalogue.FAMILIES.values())  # the tests check those
    if not isinstance(entries, Mapping) or not isinstance(family, str):
        raise TypeError("register takes a dict of entries by command, and optionally the name of a family")
    programs: dict[str, Program] = {}
    for key, entry in entries.items():
        if not is_ours and not (isinstance(key, str) and isinstance(entry, str)):
            raise TypeError(f"the entry {key!r} must be text, under a key that is text")
        for name in names_in(key):
            first = name.partition(" ")[0]
            program = programs.get(first) or programs.setdefault(first, Program(first, family or first, {}))
            if name in program.entries:
                raise ValueError(f"the entry {name!r} is there twice")
            program.entries[name] = entry
    for program in () if is_ours else programs.values():
        for name in sorted(program.entries):
            if problem := _name_mistake(program, name) or next(mistakes_in(program, name), None):
                raise ValueError(f"the entry {name!r} {problem}")
    return programs


def names_in(key: str) -> list[str]:
    """The commands that a key stands for."""
    if "|" not in key:
        return key.split(",")
    return [
        " ".join(words) for name in key.split(",") for words in product(*(word.split("|") for word in name.split()))
    ]


def mistakes_in(program: Program, name: str) -> Iterator[str]:
    """Each mistake in an entry, as the end of a sentence."""
    parent = name.rpartition(" ")[0]
    if parent and ":subcommands" not in program.entries.get(parent, "").split():
        yield f"needs an entry {parent!r} that has :subcommands"
    words = program.entries[name].split()
    yield from (f"has {word!r}, which is not in the format" for word in words if not _is_well_formed(word))
    try:
        usage = program.usage(name)
        patterns = [each.subject for each in usage.conditions if each.kind in ("any", "first")]
        for option in usage.options.values():
            patterns += [pattern for pattern, _ in option.by_value]
            with_operand_role(usage.roles, usage.repeated, option.operand_role or "")
        for pattern in patterns:
            re.compile(pattern)
    except KeyError as error:
        yield f"tests the value of {error}, which it must first list as an option"
    except ValueError:
        yield "has >files, which leaves no role for the repeated operands"
    except re.error as error:
        yield f"has a regular expression that is not valid: {error}"


def _name_mistake(program: Program, name: str) -> str | None:
    if program.name in BUILT_IN or _unversioned(program.name):
        return f"is for {program.name!r}, which is built in"
    is_valid = is_program_name(program.name) and name == " ".join(name.split())
    return None if is_valid else "must start with a program's name, in lower case and with no folder"


def _is_well_formed(word: str) -> bool:
    subject, effect = _split_effect(word)
    if effect is not None and effect not in EFFECTS:
        return False
    if not subject.startswith(("-", "+")) and effect is None:
        return subject[1:] in catalogue.TRAITS if subject[0] == ":" else subject.removesuffix("*") in catalogue.ROLES
    if not subject or _CONDITION.fullmatch(subject) or re.match(r"[-+].*~", subject):
        return effect is not None
    found = _OPTION.fullmatch(subject)
    if not found or not all(each.startswith(("-", "+")) for each in found[1].split("|")):
        return False
    return {*(found[3] or "text").split(",")} <= catalogue.ROLES and found[4] in {None, "files", *catalogue.ROLES}


def _unversioned(name: str) -> Program | None:
    """`python` for `python3.12`."""
    found = _VERSIONED.fullmatch(name)
    return BUILT_IN.get(found[1]) if found else None


def _parse(program: Program, name: str) -> Usage:
    parent_name = name.rpartition(" ")[0]
    parent = program.usage(parent_name) if parent_name else None
    words = program.entries.get(name, "").split()
    traits = {word[1:] for word in words if word.startswith(":")}
    roles = [word for word in words if word[0].isalpha()]
    options = dict(TEXT_OPTIONS)
    if parent:
        traits |= parent.traits & {"long", "guarded", "inert", "standalone"}
        roles = roles or [role + "*" * (at == parent.repeated) for at, role in enumerate(parent.roles)]
        if "separate" not in parent.traits:
            options |= {key: each for key, each in parent.options.items() if key in each.spellings}
    roles = roles or ["any*"]
    repeated = next((at for at, role in enumerate(roles) if role.endswith("*")), len(roles) - 1)
    roles = [role.rstrip("*") for role in roles]
    options |= (own := _options(words))
    effects = {subject: effect for subject, effect in map(_split_effect, words) if effect}
    found = ((_CONDITION.fullmatch(subject), effect) for subject, effect in effects.items())
    return Usage(
        name,
        program,
        roles,
        repeated,
        _abbreviations(options) | options,
        frozenset(traits),
        command_at=len(roles) - 1 if roles[-1] in ("command", "commandline") else -1,
        effect=effects.get("", "unknown"),
        conditions=[Condition(it.lastgroup, it[it.lastgroup], effect) for it, effect in found if it and it.lastgroup],
        takes_any_words=roles == ["text"] and "inert" in traits and not (own or parent or "subcommands" in traits),
    )


def _options(words: Sequence[str]) -> dict[str, Option]:
    options: dict[str, Option] = {}
    for word, effect in map(_split_effect, words):
        name, tilde, pattern = word.partition("~")
        if not word.startswith(("-", "+")) or "&" in name:
            continue
        if tilde and effect:
            option = options[name]._replace(by_value=[*options[name].by_value, (pattern, effect)])
        elif found := _OPTION.fullmatch(word):
            spellings, equals, roles, operand_role = found.groups()
            roles = (roles or "text").split(",") if equals else ()
            option = Option(spellings.split("|"), roles, equals == "=?", operand_role, effect)
        options |= dict.fromkeys(option.spellings, option)
    return options


def _abbreviations(listed: dict[str, Option]) -> dict[str, Option]:
    """Most programs take any start of a long option. It may be another option, so its value may be an operand."""
    starts: dict[str, Option] = {}
    for name in sorted(listed.keys() - TEXT_OPTIONS.keys(), key=len, reverse=True):
        if name.startswith("--"):
            option = listed[name]
            option = option._replace(roles=["maybe"]) if option.roles == ["text"] else option
            starts |= {name[:end]: option for end in range(3, len(name))}
    return starts


def _split_effect(word: str) -> tuple[str, Effect | None]:
    rest, at, effect = word.rpartition("@")
    return (rest, cast("Effect", effect)) if at else (word, None)


TEXT_OPTIONS = _options(catalogue.TEXT_OPTIONS.split())
PROGRAMS = ExtensionPoint("register_effects", programs_in, catalogue.__name__)
BUILT_IN = PROGRAMS.built_in
_UNLISTED = Program("*", "", {})
