"""A parsed command line. A word with nothing to expand is a plain `str`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from permission_system.policy.verdict import Span

MARK = "\0"
"""Brackets the number of a part in a template. No command can hold it."""


class Expansion(NamedTuple):
    """A variable, a substitution, or anything else whose value is found when the line runs."""

    source: str
    quoted: bool
    name: str | None = None
    otherwise: Sequence["AnyWord"] = ()
    """What it may also stand for: a default, or the items of an array."""
    script: "Script | None" = None


class Word(NamedTuple):
    template: str
    """The unquoted text, in which braces, globs and `~` are live, with a mark for each part."""
    parts: Sequence[str | Expansion]
    scripts: Sequence["Script"]
    """Every substitution in the word, however deeply it is tucked away."""


AnyWord = str | Word


class Assignment(NamedTuple):
    name: str
    value: AnyWord
    appends: bool


class Redirect:
    """The target of a heredoc is its body, which is filled in when the end of the line is reached."""

    __slots__ = ("operator", "span", "target")

    def __init__(self, operator: str, target: AnyWord, span: Span) -> None:
        self.operator = operator
        self.target = target
        self.span = span


class Item(NamedTuple):
    """A leaf of the grammar: a simple command, the head of a `for`, a function's name, or words that only expand."""

    kind: Literal["command", "loop", "function", "words"]
    words: Sequence[AnyWord]
    span: Span
    assignments: Sequence[Assignment] = ()
    redirects: Sequence[Redirect] = ()
    negated: bool = False


class Group(NamedTuple):
    """`chain` holds commands with `&&` or `||` between them; `if` holds conditions and bodies by turns."""

    kind: Literal["sequence", "chain", "pipeline", "subshell", "if", "case", "loop", "function"]
    children: Sequence["Shape"]
    operators: Sequence[str] = ()


Shape = int | Group
"""A number is the place of an item."""


class Script(NamedTuple):
    shape: Shape
    items: Sequence[Item]
    outer_redirects: dict[int, list[Redirect]]
    """The redirects of compound commands, by the first item inside."""
    negates_group: bool
