"""Sorts a command's words into subcommands, options and operands, as its entry in the catalogue says."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product

from permission_system.policy import paths
from permission_system.policy.effects import Effect
from permission_system.policy.effects.entries import BUILT_IN, FindProgram, Option, Usage, usage_of, with_operand_role
from permission_system.policy.shell.expansion import piece_of
from permission_system.text import lazy_pattern

_IS_WHOLE = lazy_pattern(r"--|-\d+\Z")
_LONG_WITH_ONE_DASH = lazy_pattern(r"-[A-Za-z]{2,}[-_=]")


@dataclass(slots=True)
class GivenOption:
    """An option as it appears in a command, in the word numbered `at`. `option` is None if it is not listed."""

    spelling: str
    option: Option | None
    values: Sequence[str]
    at: int
    spellings: Sequence[str]  # all that the option has


@dataclass(slots=True)
class Invocation:
    """One command, with its words sorted. `usage` is that of its last subcommand."""

    usage: Usage
    subcommands: list[str]
    options: list[GivenOption]
    spellings: set[str]  # every spelling of those options
    operands: list[str]
    ambiguous: list[tuple[int, str]]
    """Places, among subcommands and operands, of words that may be the value of an unlisted option before them."""
    rest: Sequence[str]  # the command that this one runs
    operands_at: int  # the place of the first word after the subcommands
    first_operand_at: int  # the place of the first operand; past the end if there is none
    effect: Effect | None = None  # what these words do by its entry alone, once that has been worked out

    def has(self, *spellings: str) -> bool:
        return not self.spellings.isdisjoint(spellings)

    def given(self, *spellings: str) -> list[GivenOption]:
        """Those of these options that appear, unless they lack their value."""
        if self.spellings.isdisjoint(spellings):
            return []
        wanted = set(spellings)
        found = [each for each in self.options if not wanted.isdisjoint(each.spellings)]
        return [each for each in found if each.values or not (each.option and each.option.roles)]

    def values(self, *spellings: str) -> list[str]:
        found: list[str] = []
        for given in self.given(*spellings):
            found += given.values
        return found

    def with_roles(self) -> list[tuple[str, str]]:
        """Each operand with its role."""
        roles, repeated, operands = self.usage.roles, self.usage.repeated, self.operands
        for given in self.options:
            if given.option and given.option.operand_role and given.option.operand_role != "command":
                roles, repeated = with_operand_role(roles, repeated, given.option.operand_role)
        if len(roles) == 1:
            return list(product(roles, operands))
        spare = len(operands) - len(roles) + 1
        if spare < 1 and repeated == 0:  # `cp a` names a source, not a destination
            spare = 1
        spread = [*roles[:repeated], *[roles[repeated]] * spare, *roles[repeated + 1 :]]
        return list(zip(spread, operands, strict=False))


def program_of(word: str) -> str:
    """The base name. zsh finds `=rm` on the PATH, and macOS finds `RM`."""
    return word if word in BUILT_IN else paths.caseless(word.rpartition("/")[2].removeprefix("="))


def invocation_of(words: Sequence[str], find_added: FindProgram) -> Invocation:
    return parse(usage_of(program_of(words[0]), find_added), words)


def parse(usage: Usage, words: Sequence[str]) -> Invocation:
    """Sort the words after the program's name."""
    end = len(words)
    call = Invocation(usage, [], [], set(), [], [], (), 1, end)
    options, operands = call.options, call.operands
    at, takes_options = 1, "literal" not in usage.traits
    while at < end:
        word = words[at]
        if takes_options and ((word[:1] == "-" and word != "-") or word in usage.options):
            at = _read_option(usage, words, at, options)
            last = options[-1]
            takes_options = last.spelling != "--"
            if last.option and last.option.operand_role == "command":  # its value is the command's first word
                call.rest, last.values = [*last.values, *words[at:]], ()
                break
            continue
        if at == 1 and "bundles" in usage.traits and word.isalpha():
            return parse(usage, _unbundled(usage, words))
        may_be_value = False
        if options and takes_options and (last := options[-1]).at == at - 1 and not (last.option or last.values):
            call.ambiguous.append((len(call.subcommands) + len(operands), last.spelling))
            may_be_value = True
        if "subcommands" in usage.traits and not operands and (inner := usage.subcommand(word, may_be_value)):
            call.subcommands.append(word)
            call.usage = usage = usage if "group" in inner.traits else inner
            call.operands_at = at + 1
            takes_options = "literal" not in inner.traits
        elif len(operands) == usage.command_at:
            call.rest = words[at:]
            break
        else:
            call.first_operand_at = call.first_operand_at if operands else at
            operands.append(word)
            takes_options = takes_options and "ordered" not in usage.traits
        at += 1
    for given in options:
        call.spellings.update(given.spellings)
    return call


def _unbundled(usage: Usage, words: Sequence[str]) -> list[str]:
    """`tar -c -f a.tar -z src` for `tar cfz a.tar src`."""
    spread, rest = [words[0]], iter(words[2:])
    for letter in words[1]:
        option = usage.options.get(f"-{letter}")
        spread += [f"-{letter}", *islice(rest, len(option.roles) if option else 0)]
    return [*spread, *rest]


def _read_option(usage: Usage, words: Sequence[str], at: int, found: list[GivenOption]) -> int:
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
                found.append(GivenOption(spelling, option, (), at, option.spellings if option else (spelling,)))
        equals, attached = word[place:], word[place:].removeprefix("=")
    option = listed.get(spelling)
    values = [piece_of(word, attached)] if equals else []
    end = at + 1
    if option and option.roles and not option.attached_only:
        missing = max(len(option.roles) - len(values), 0)
        end = _end_of_command(words, end) if "command" in option.roles else end + missing
        values += words[at + 1 : end]
    found.append(GivenOption(spelling, option, values, at, option.spellings if option else (spelling,)))
    return end


def _is_long(word: str, usage: Usage) -> bool:
    return word[:2] not in usage.options and _LONG_WITH_ONE_DASH.match(word) is not None


def _end_of_command(words: Sequence[str], start: int) -> int:
    """Just past the `;` or the `{} +` that ends the command of `find -exec`."""
    for at in range(start, len(words)):
        if words[at] == ";" or (words[at] == "+" and words[at - 1] == "{}"):
            return at + 1
    return len(words)
