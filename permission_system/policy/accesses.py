"""The parts that a call is broken into. Each is judged on its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from permission_system.policy.effects import Effect
from permission_system.policy.verdict import Finding, Span

# How a file is used, as bits.
READ = 1
WRITE = 2
EITHER = READ | WRITE  # what an unknown command or tool may do
CHANGE = 4 | WRITE  # a known write
REMOVE = 8 | CHANGE  # moves or deletes the path with all that is below it
GUESS = 16  # may be no path at all, so only a rule that names it binds
UNKNOWN_BASE = 32  # climbs out of a folder that cannot be known
EXPANDED = 64  # one match of a glob: worth a finding only when it asks or denies
SHOW = 128 | READ  # a known read whose content may reach the agent or another machine
NAMED = 256  # only its name, size and the like are looked at
HANDED = 512  # read by a program that neither shows nor sends it
COMPUTED = 1024  # which file it is will be known only when the command runs
FETCHED = 2048 | SHOW  # read through its `file:` address, so that every rule under `read` binds, the catch-all too


class Name(NamedTuple):
    """What rules match by name: a tool, a skill, a web address or a tool of an MCP server."""

    surface: str
    value: str
    aliases: tuple[str, ...] = ()
    """Other spellings of `value`, which any rule may match."""
    others: tuple[str, ...] = ()
    """Further spellings, which only an ask or deny rule matches."""
    effect: Effect = "unknown"


class File(NamedTuple):
    """A file or folder that a call names.

    `use` says what is done with it, as bits: `SHOW` is a read whose content may reach the agent, `CHANGE` a write, and
    `EITHER` what an unknown tool may do.
    """

    path: str
    base: str
    """The real folder that a relative path starts from."""
    use: int
    surface: str | None = None
    """The tool that the access counts as a call of."""
    span: Span | None = None


@dataclass(slots=True)
class Command:
    """One program in a command line, with its arguments: `a | b && c` has three.

    With no words, it stands for a line in which nothing needs a rule, such as a bare assignment.
    """

    plain: str
    """The words as written, without their quotes. This is all that an allow rule sees."""
    words: Sequence[str]
    """With every variable that is known filled in."""
    needs_rule: bool
    span: Span | None
    assignments: Sequence[str] = ()
    expands: bool = False
    """Whether any word is more than literal text."""
    effect: Effect = "read"
    line: str | None = None
    """The whole line, if the command's own words do not say all that it will do."""


class Search(NamedTuple):
    """The files in a folder that a call would show or change without naming them, as `grep -r` does."""

    root: str
    keeps: Callable[[str, bool], bool | None] = lambda _below, _is_folder: None
    """The call's own filters on a path below the root. None leaves it to `hidden` and `skips`."""
    hidden: bool = True
    skips: Literal["nothing", "ignored", "gitignored", "untracked"] = "nothing"
    links: Literal["none", "files", "all"] = "none"
    """The links that it follows."""
    depth: int = 10_000
    advice: str = ""
    """The option that leaves out the file named `{}`."""
    changes: bool = False
    """Whether it changes or removes the files, rather than shows them."""
    splits_names: str | None = None
    """Set if each word of a name is opened by itself, as by `xargs`: the folder that they are opened in."""
    is_build_output: bool = False
    """Whether its filters take nothing else."""
    span: Span | None = None


class Pipeline(NamedTuple):
    """Commands joined by `|`. A rule whose pattern has a `|`, such as `curl * | sh`, is matched against it."""

    stages: Sequence[Sequence[Command]]
    span: Span | None


class Overflow(NamedTuple):
    """A glob that matches too many files to check each. It needs approval if any path rule asks or denies."""

    pattern: str
    use: int
    span: Span | None


Access = Name | File | Search | Command | Pipeline | Overflow | Finding
"""A `Finding` here is a verdict that is built in and needs no rule."""
