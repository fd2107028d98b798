"""The parts that a call is broken into. Each is judged on its own."""

from collections.abc import Sequence
from typing import NamedTuple

from permission_system.policy.verdict import Finding, Span

# How a file is used, as bits.
READ = 1
WRITE = 2
EITHER = READ | WRITE
"""What an unknown command or tool may do."""
CHANGE = 4 | WRITE
"""A known write."""
REMOVE = 8 | CHANGE
"""Moves or deletes the path with all that is below it."""
GUESS = 16
"""May be no path at all, so only a rule that names it binds."""
ADRIFT = 32
"""Climbs out of a folder that cannot be known."""
EXPANDED = 64
"""One match of a glob: worth a finding only when it asks or denies."""


class Name(NamedTuple):
    """A tool, a skill or an MCP target."""

    surface: str
    value: str
    aliases: tuple[str, ...] = ()
    """Further plain readings."""
    others: tuple[str, ...] = ()
    """Readings that only an ask or deny rule matches."""


class File(NamedTuple):
    path: str
    base: str
    """The real folder that a relative path starts from."""
    use: int
    surface: str | None = None
    """The tool that the access counts as a call of."""
    span: Span | None = None


class Command(NamedTuple):
    """With no words, it stands for a line in which nothing needs a rule."""

    plain: str
    words: Sequence[str]
    """With every variable that is known filled in."""
    needs_rule: bool
    span: Span | None
    assignments: Sequence[str] = ()


class Pipeline(NamedTuple):
    stages: Sequence[Sequence[Command]]
    span: Span | None


class Overflow(NamedTuple):
    """A glob with more matches than are looked at."""

    pattern: str
    span: Span | None


Access = Name | File | Command | Pipeline | Overflow | Finding
"""A `Finding` here is a verdict that is built in and needs no rule."""
