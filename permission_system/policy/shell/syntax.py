"""A parsed command line, and the limits past which one is refused. A word with nothing to expand is a plain `str`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from permission_system.policy.verdict import Span, Unreadable

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 100
MAX_STEPS = 200_000
_CHARACTERS_PER_STEP = 25
MARK = "\0"  # Brackets the number of a part in a template. No command can hold it.


@dataclass(slots=True)
class Expansion:
    """A variable, a substitution, or anything else whose value is found when the line runs."""

    source: str
    quoted: bool
    name: str | None = None
    otherwise: Sequence["AnyWord"] = ()  # what it may also stand for: a default, or the items of an array
    script: "Script | None" = None


@dataclass(slots=True)
class Word:
    """A word that has something to expand."""

    template: str  # the unquoted text, in which braces, globs and `~` are live, with a mark for each part
    parts: Sequence[str | Expansion]
    scripts: Sequence["Script"]  # every substitution in the word, however deeply it is tucked away


AnyWord = str | Word


class Assignment(NamedTuple):
    name: str
    value: AnyWord
    appends: bool


@dataclass(slots=True)
class Redirect:
    """The target of a heredoc is its body, which is filled in when the end of the line is reached."""

    operator: str
    target: AnyWord
    span: Span


@dataclass(slots=True)
class ScriptItem:
    """A leaf of the grammar: a simple command, the head of a `for`, a function's name, or words that only expand."""

    kind: Literal["command", "loop", "function", "words"]
    words: Sequence[AnyWord]
    span: Span
    assignments: Sequence[Assignment] = ()
    redirects: Sequence[Redirect] = ()
    negated: bool = False


@dataclass(slots=True)
class Group:
    """`chain` holds commands with `&&` or `||` between them; `if` holds conditions and bodies by turns."""

    kind: Literal["sequence", "chain", "pipeline", "subshell", "if", "case", "loop", "function"]
    children: Sequence["Shape"]
    operators: Sequence[str] = ()


Shape = int | Group  # a number is the place of an item


@dataclass(slots=True)
class Script:
    """A list of commands: its items in written order, and how they nest."""

    shape: Shape
    items: Sequence[ScriptItem]
    outer_redirects: dict[int, list[Redirect]]  # the redirects of compound commands, by the first item inside
    negates_group: bool


class Budget:
    """The work that reading one line may take. It counts steps, so a busy machine refuses no more than an idle one."""

    def __init__(self) -> None:
        self.depth = 0
        self._steps = 0

    def spend(self, steps: int = 1, characters: int = 0) -> None:
        """A step is about the work of reading one word. `characters` is text that expansion makes, or is read again."""
        self._steps += steps + characters // _CHARACTERS_PER_STEP
        if self._steps > MAX_STEPS:
            raise Unreadable(f"Reading it takes more than the limit of {MAX_STEPS:,} steps; split it into smaller ones")

    def descend(self, levels: int = 1) -> None:
        self.depth += levels
        if self.depth > MAX_DEPTH:
            raise Unreadable(f"It is nested deeper than the limit of {MAX_DEPTH}")
