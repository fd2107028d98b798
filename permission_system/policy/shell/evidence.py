"""Whether what a line shows is enough to prove a mild effect, in bash and in zsh alike."""

import re
from collections.abc import Container, Sequence
from itertools import pairwise

from permission_system.events.masking import is_secret_name
from permission_system.policy.shell.expansion import Arg, is_unknown
from permission_system.policy.shell.syntax import Expansion, Word
from permission_system.policy.shell.usage import Invocation

_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*+)(?!:?\+)")
_NAME = re.compile(r"[A-Za-z_]\w*+")
_ASSIGNED = re.compile(r"([A-Za-z_]\w*+)(?:\[[^]]{0,200}])?\s*+(?:(?:::?|[-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--)")
# Trimming, replacing, a default, the length or the case: nothing in these is taken as a name or as arithmetic.
_PLAIN_PARAMETER = re.compile(
    r"\$\{(?:#\w+|\w+(?:\[(?:[@*]|\d+)])?(?:(?::?[-+?]|[#%/^,]).*|:\d+(?::\d+)?)?)}", re.DOTALL
)
_ZSH_MODIFIER = re.compile(r"\$(\w+)(?:\[|:[A-Za-z&])")
_NUMBER = re.compile(r"-?\d+|\$[?#$!]|\$\(\(.*|\$\{#\w+}|\$\(wc -[lcwm] <[^;|&]*\)", re.DOTALL)
_ARITHMETIC_TESTS = frozenset(["-eq", "-ne", "-lt", "-le", "-gt", "-ge"])
_NUMERIC_CONVERSION = re.compile(r"%[-+ #0-9.']*+[^sbqc%]")


def is_arithmetic(part: Expansion) -> bool:
    source = part.source
    return source.startswith(("$((", "((", "$[")) or (
        source.startswith("${") and not _PLAIN_PARAMETER.fullmatch(source)
    )


def is_extended_glob(part: Expansion) -> bool:
    """zsh reads the brackets of `*(D)` as qualifiers, which can make it match hidden files."""
    return part.source[:2] in ("?(", "*(", "+(", "@(", "!(")


def assigned_by(part: Expansion) -> list[str]:
    """The variables that arithmetic, or `${NAME:=VALUE}`, may set."""
    return _ASSIGNED.findall(part.source)


def evaluates_text(part: Expansion, word: Word, assigned: dict[str, Sequence[str]]) -> bool:
    """Arithmetic runs any `a[$(code)]` in the text that it is given, which may come from a file."""
    values = (value for name in _NAME.findall(part.source) for value in assigned.get(name, ()))
    return part.source.startswith("${!") or bool(word.scripts) or not all(map(_NUMBER.fullmatch, values))


def shows_a_secret(part: Expansion) -> bool:
    """Whether it expands a variable whose name says secret. A substitution's own commands are looked at in turn."""
    names = _VARIABLE.findall(part.source) if not is_arithmetic(part) else _NAME.findall(part.source)
    return part.script is None and any(map(is_secret_name, names))


def differs_in_zsh(line: str, assigned: Container[str]) -> bool:
    """zsh reads `$file:r` and `$file[1,4]` as a part of the value."""
    return any(name in assigned or name in ("HOME", "PWD") for name in _ZSH_MODIFIER.findall(line))


def has_known_words(call: Invocation, words: Sequence[str]) -> bool:
    """Whether no word can turn out to be an option, a script or a file that the command's effect does not allow for."""
    name, usage = call.usage.name, call.usage
    if name in ("test", "[", "[["):
        return _is_plain_test(words)
    if name == "printf":
        return not call.operands or _is_plain_format(call.operands[0], call.operands[1:])
    if usage.takes_any_words or Arg not in map(type, words):
        return True
    valued = (
        each for each in call.options if each.option and each.option.roles == ["text"] and not each.option.by_value
    )
    texts, passed_on = {id(value) for given in valued for value in given.values}, passed_on_by(call)
    own = (word for word in words if type(word) is Arg and id(word) not in passed_on)
    return all(_is_known(word, id(word) in texts, usage.traits) for word in own)


def passed_on_by(call: Invocation) -> set[int]:
    """The words of the commands that it runs, by identity, since equal words may differ in what is known of them."""
    running = (given for given in call.options if given.option and "command" in given.option.roles)
    return {id(word) for words in [call.rest, *(given.values for given in running)] for word in words}


def _is_known(word: Arg, is_text: bool, traits: Container[str]) -> bool:
    if word.searches:  # only `find` puts a folder ahead of each name, so that none looks like an option
        return word.endswith("/.") or "inert" in traits or "here" in traits
    if not word.unknown:
        return not word.splits  # zsh would keep it as one word
    return (
        word.startswith("<(")
        or _NUMBER.fullmatch(word) is not None
        or ("free" in traits and "=" in word)
        or (is_text and not word.splits)
    )


def _is_plain_test(words: Sequence[str]) -> bool:
    """`-v`, `-t` and the comparisons of `[[` evaluate their operands."""
    for before, word in pairwise(words):
        is_text = type(word) is Arg and word.unknown and not _NUMBER.fullmatch(word)
        may_be_operator = is_text and ((type(word) is Arg and word.splits and words[0] != "[[") or is_unknown(before))
        is_odd_name = before in ("-v", "-t", "-R") and (is_unknown(word) or not word.replace("_", "").isalnum())
        compared = word if before in _ARITHMETIC_TESTS else before if word in _ARITHMETIC_TESTS else "0"
        if may_be_operator or is_odd_name or (words[0] == "[[" and not _NUMBER.fullmatch(compared)):
            return False
    return True


def _is_plain_format(format: str, arguments: Sequence[str]) -> bool:
    """zsh evaluates what a numeric conversion is given, and `%n` sets a variable."""
    conversions = _NUMERIC_CONVERSION.findall(format.replace("%%", ""))
    if is_unknown(format) or any(each.endswith("n") for each in conversions):
        return False
    return not conversions or all(_NUMBER.fullmatch(word) or re.fullmatch(r"[\w .-]*", word) for word in arguments)
