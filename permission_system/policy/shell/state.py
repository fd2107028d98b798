"""What is known at one point of a command line, and the accesses found so far."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from permission_system.policy import paths
from permission_system.policy.accesses import Access, Command
from permission_system.policy.shell import table
from permission_system.policy.shell.expansion import MAX_VALUES, Arg, is_computed, is_unknown, pattern_of, piece_of
from permission_system.policy.shell.files import FileFinder, Folder
from permission_system.policy.shell.limits import Budget
from permission_system.policy.shell.syntax import Script, Shape
from permission_system.policy.verdict import SELF_PROTECTION, UNKNOWN_CODE, Action, Finding, Span

Folders = tuple[Folder, ...]
Outcome = tuple[Folders, Folders]
"""Where the shell may be after a command has succeeded, and after it has failed."""

_MAX_FOLDERS = 8
_OWN_VARIABLES = "PERMISSION_SYSTEM_"
_PROGRAM_VARIABLE = re.compile(table.PROGRAM_VARIABLES)
_SUBSCRIPT_CODE = re.compile(r"\w\[[^]]{0,200}?(?:\$\(|`)")


class Surroundings(NamedTuple):
    cwd: str
    project: str
    home: str
    environment: paths.Environment


class Context(NamedTuple):
    """How the commands that are being read come to run."""

    needs_rules: bool = True
    local: bool = True
    certain: bool = True
    """False in a branch or a loop, where an assignment may not happen."""
    input: Sequence[str] | None = None
    """What can be read of a pipe or heredoc that feeds the command; None if there is neither."""
    placeholder: str | None = None
    """The text that `xargs` or `find` will replace."""
    span: Span | None = None
    """Set inside quoted code, whose own offsets mean nothing in the line."""


class State(ABC):
    def __init__(self, line: str, where: Surroundings) -> None:
        self.line = line
        self.where = where
        self.budget = Budget()
        self.accesses: list[Access] = []
        self.commands: list[Command] = []
        self.files = FileFinder(self.accesses, where.home)
        self.context = _TOP
        self.folders: Folders = (Folder(where.cwd, where.cwd),)
        self.earlier_folders: list[Folders] = []
        self.made_folders: set[str] = set()
        self.functions: dict[str, tuple[Script, Shape]] = {}
        self.assigned: dict[str, Sequence[str]] = {}

    @abstractmethod
    def run_code(self, code: str, span: Span, *, expand_only: bool = False) -> Outcome:
        """Read shell code that is the value of a word."""

    @property
    def variables(self) -> dict[str, Sequence[str]]:
        where, environment = self.where, self.where.environment
        return {
            "HOME": [where.home],
            "PWD": [folder.logical if folder.known else Arg("$PWD", None) for folder in self.folders],
            "$(git rev-parse --show-toplevel)": [where.project],
            "PERMISSION_SYSTEM_HOME": [environment.config_dir],
            "PERMISSION_SYSTEM_FORWARDING_DIR": [environment.forwarding_dir],
            **self.assigned,
        }

    def name_file(self, role: str, word: str, span: Span) -> None:
        if self.context.local:
            self.budget.spend()
            self.files.add(role, word, self.folders, span)

    def doubt(self, reason: str, span: Span) -> None:
        """The value is the whole line, because what runs depends on all of it."""
        if self.context.local:
            self.accesses.append(Finding("bash", self.line, "ask", UNKNOWN_CODE, "builtin", None, reason, span))

    def protect(self, action: Action, value: str, reason: str, span: Span) -> None:
        self.accesses.append(Finding("bash", value, action, SELF_PROTECTION, "builtin", None, reason, span))

    def pick_program(self, picker: str, value: str, span: Span) -> None:
        if value not in table.HARMLESS_VIEWERS or not re.fullmatch(table.VIEWERS, picker):
            self.doubt(f"{picker} picks a program to run", span)
            outer, self.context = self.context, self.context._replace(needs_rules=False)
            self.run_code(value.removeprefix("!"), span)
            self.context = outer

    def assign(self, name: str, values: Sequence[str] | None, span: Span) -> None:
        """Set a variable to one of `values`, or with None to something unknown."""
        if name.startswith(_OWN_VARIABLES):
            self.protect("ask", name, "Only a person may change a PERMISSION_SYSTEM_ variable", span)
        loads_code = table.CODE_LOADING_VALUES.get(name)
        for value in values or [Arg("", None)]:
            if _PROGRAM_VARIABLE.fullmatch(name) or (loads_code and re.search(loads_code, value)):
                self.pick_program(name, value if values else "$" + name, span)
            self.look_for_subscript_code(value, span)
        earlier = () if self.context.certain else self.assigned.get(name, ())
        self.assigned[name] = [*earlier, *(values or [Arg(f"${name}", None)])][-MAX_VALUES:]

    def assign_written(self, name: str, values: Sequence[str], span: Span) -> None:
        """An assignment in the command's own text, whose paths are gated."""
        self.assign(name, values, span)
        if not _PROGRAM_VARIABLE.fullmatch(name):
            for value in values:
                self.name_file("assigned", value, span)

    def apply_setting(self, word: str, span: Span) -> None:
        """`NAME=VALUE` as the argument of a command such as `export` or `env`."""
        name, equals, value = word.partition("=")
        if is_unknown(word) and not name.removesuffix("+").isidentifier():
            self.doubt("The name of a variable that it sets is computed", span)
        elif equals:
            self.look_for_subscript_code(name, span)
            self.assign_written(name.removesuffix("+").partition("[")[0], [piece_of(word, value)], span)
        elif name.startswith(_OWN_VARIABLES):
            self.assign(name, None, span)

    def look_for_subscript_code(self, word: str, span: Span) -> None:
        """Wherever bash takes text as a variable's name or as arithmetic, `a[$(code)]` runs, even if it was quoted."""
        if "[" in word and not is_computed(word) and _SUBSCRIPT_CODE.search(word):
            self.run_code(word, span, expand_only=True)

    def change_folder(self, target: str | None) -> Outcome:
        """`cd`; None is a folder that cannot be known."""
        before = self.folders
        self.earlier_folders.append(before)
        self.assigned["OLDPWD"] = [folder.logical for folder in before]
        if target is None or is_unknown(target) or pattern_of(target):
            lost = tuple(folder._replace(known=False) for folder in before)
            return merged(lost, self._entered(target, known=False) if target else ()), before
        after = self._entered(target, known=True)
        sure = all(folder.real in self.made_folders or _is_folder(folder.real) for folder in after)
        return after, () if sure else before

    def _entered(self, target: str, *, known: bool) -> Folders:
        entered = []
        for folder in self.folders:
            logical = paths.fold(target, folder.logical)
            real = paths.resolve(logical, self.where.project)
            physical = paths.resolve(target, folder.real)  # `cd -P`, and the fallback when the logical one is absent
            sure = known and (folder.known or target.startswith("/"))
            entered += [Folder(logical, real, sure), *([Folder(physical, physical, sure)] if physical != real else [])]
        return merged((), tuple(entered))


_TOP = Context()


def merged(first: Folders, second: Folders) -> Folders:
    if first is second or not second:
        return first
    folders = tuple(dict.fromkeys(first + second))
    return folders if len(folders) <= _MAX_FOLDERS else (*folders[1 - _MAX_FOLDERS :], folders[0]._replace(known=False))


def _is_folder(path: str) -> bool:
    return paths.exists(path) and os.path.isdir(path)
