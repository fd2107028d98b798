"""What is known at one point of a command line, and the accesses found so far."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from permission_system import config
from permission_system.policy import paths
from permission_system.policy.accesses import Access, Command, File, Search
from permission_system.policy.effects import Effect
from permission_system.policy.effects.entries import FindProgram
from permission_system.policy.shell import expansion, table
from permission_system.policy.shell.expansion import Arg, is_computed, is_unknown, pattern_of, piece_of
from permission_system.policy.shell.files import FileFinder, WorkingFolder
from permission_system.policy.shell.syntax import AnyWord, Budget, Script, Shape
from permission_system.policy.verdict import SELF_PROTECTION, UNKNOWN_CODE, Action, Finding, Span
from permission_system.text import lazy_pattern

Folders = tuple[WorkingFolder, ...]
Exits = tuple[Folders, Folders]  # where the shell may be after a command has succeeded, and after it has failed

_MAX_FOLDERS = 8
_VARIABLES_PER_STEP = 100
_PROGRAM_VARIABLE = lazy_pattern(table.PROGRAM_VARIABLES)
_STEERING_VARIABLE = lazy_pattern(table.STEERING_VARIABLES)
_HARMLESS_VARIABLE = lazy_pattern(table.HARMLESS_VARIABLES)
_SOME_TEMPORARY_FILE = "/tmp/tmp.XXXXXXXXXX"
_SUBSCRIPT_CODE = lazy_pattern(r"\w\[[^]]{0,200}?(?:\$\(|`)")


@dataclass(slots=True)
class CallSite:
    """Where a call is made: the real paths of its working folder and its project, and the user's home folder."""

    cwd: str
    project: str
    home: str
    environment: paths.Environment
    find_added: FindProgram
    seen: paths.Seen = field(default_factory=dict)
    """Where the paths that were looked at for this call lead."""


@dataclass(slots=True)
class Context:
    """How the commands that are being read come to run. Change only the copy that `ShellState.nest` makes."""

    needs_rules: bool = True
    local: bool = True  # False if the files are on another machine or in a container
    certain: bool = True  # False in a branch or a loop, where an assignment may not happen
    input: Sequence[AnyWord] | None = None
    """What can be read of a pipe or heredoc that feeds the command; None if there is neither."""
    placeholder: str | None = None  # the text that `xargs` or `find` will replace
    span: Span | None = None  # set inside quoted code, whose own offsets mean nothing in the line
    listing: "Listing | None" = None  # what feeds the command, if that is nothing but the paths of files
    is_piped: bool = False  # whether its output feeds another command
    supplied: bool = False  # whether `xargs` or `find` gives the command some of its words


class Listing(NamedTuple):
    """The output of a command such as `find`: the paths of the files that these searches reach."""

    searches: Sequence[Search]
    folders: Folders  # where the paths start from


@dataclass(slots=True)
class Observed:
    """What has been found in one command's words that bears on its effect."""

    effects: list[Effect]
    files: list[File]
    searches: list[Search]


class ShellState(ABC):
    """What is known of the shell at one point of a line, and all that has been found up to there."""

    def __init__(self, line: str, where: CallSite) -> None:
        self.line = line
        self.where = where
        self.budget = Budget()
        self.accesses: list[Access] = []
        self.commands: list[Command] = []
        self.files = FileFinder(self.accesses, where.home, line)
        self.context = _TOP
        self.folders: Folders = (WorkingFolder(where.cwd, where.cwd),)
        self.earlier_folders: list[Folders] = []
        self.own_repositories: set[str] = set()  # folders in which git is known to use the project's repository
        self.made_folders: set[str] = set()
        self.functions: dict[str, tuple[Script, Shape]] = {}
        self.assigned: dict[str, Sequence[str]] = {}
        self.observed = Observed([], [], [])
        self.listing: Listing | None = None  # what the last command printed, if that was nothing but the paths of files
        self.has_proof = True  # False once anything in the line keeps all its commands from having a mild effect
        self.sets_environment = False  # whether the line sets a variable that some program may read
        self.environment_readers: list[Command] = []
        """The commands that any variable may steer: those that are not `standalone`."""

    @abstractmethod
    def run_code(self, code: str, span: Span, *, expand_only: bool = False) -> Exits:
        """Read shell code that is the value of a word."""

    @abstractmethod
    def effect_here(self, line: str) -> Effect:
        """The worst that another line would do in the present folders. Its accesses are not kept."""

    def nest(self) -> Context:
        """Go on with a copy of the context. Returns the context as it was, for the caller to put back."""
        it = self.context
        self.context = Context(
            it.needs_rules,
            it.local,
            it.certain,
            it.input,
            it.placeholder,
            it.span,
            it.listing,
            it.is_piped,
            it.supplied,
        )
        return it

    def input_texts(self) -> list[str]:
        """Expanded only on demand: most heredocs are long, and feed nothing that is read here."""
        fed = self.context.input
        return [text for word in fed for text in expansion.expand_text(word, self)] if fed else []

    def values_of(self, name: str) -> Sequence[str]:
        """The values that a variable may have. A few commands are known here too, by their text."""
        if name in self.assigned:
            return self.assigned[name]
        if name == "PWD":
            return [folder.logical if folder.known else Arg("$PWD", None) for folder in self.folders]
        where = self.where
        known = {
            "HOME": where.home,
            "$(git rev-parse --show-toplevel)": where.project,
            "$(mktemp)": _SOME_TEMPORARY_FILE,
            "$(mktemp -d)": _SOME_TEMPORARY_FILE,
            config.HOME_VARIABLE: where.environment.config_dir,
            config.FORWARDING_DIR_VARIABLE: where.environment.forwarding_dir,
        }
        return [known[name]] if name in known else ()

    def add_command(
        self, words: Sequence[str], needs_rule: bool, span: Span, assignments: Sequence[str] = ()
    ) -> Command:
        if ".." in words[0] and not is_computed(words[0]):
            words = [paths.fold_program(words[0]), *words[1:]]
        expands = Arg in map(type, words)
        plain = expansion.plain_reading(words) if expands else " ".join(words)
        command = Command(plain, words, needs_rule and self.context.needs_rules, span, assignments, expands)
        self.budget.spend(1 + len(words), len(plain))
        self.accesses.append(command)
        self.commands.append(command)
        return command

    def name_file(self, role: str, word: str, span: Span) -> None:
        """Add the accesses to the files that a word in this role names."""
        if self.context.local:
            self.budget.spend(len(self.folders))
            placeholder, first = self.context.placeholder, len(self.accesses)
            if placeholder and placeholder in word and not is_unknown(word):
                word = Arg(word, word)
            self.files.add(role, word, self.folders, span)
            for access in self.accesses[first:]:
                if type(access) is File:
                    self.observed.files.append(access)

    def add_unknown_code(self, reason: str, span: Span) -> None:
        """Ask, whatever the rules say. The finding is for the whole line, because what runs depends on all of it."""
        if self.context.local:
            finding = Finding("bash", self.line, "ask", UNKNOWN_CODE, "builtin", None, reason, span, effect="unknown")
            self.accesses.append(finding)

    def add_protection(self, action: Action, value: str, reason: str, span: Span) -> None:
        self.accesses.append(Finding("bash", value, action, SELF_PROTECTION, "builtin", None, reason, span))

    def pick_program(self, picker: str, value: str, span: Span) -> None:
        if not any(re.fullmatch(name, picker) and re.fullmatch(safe, value) for name, safe in table.HARMLESS.items()):
            self.add_unknown_code(f"`{picker}` picks a program to run", span)
            outer = self.nest()
            self.context.needs_rules = False
            self.budget.descend()
            self.run_code(value.removeprefix("!"), span)
            self.budget.depth -= 1
            self.context = outer

    def change_variable(self, role: str, word: str, span: Span) -> None:
        if role == "setting":
            self.apply_setting(word, span)
            return
        self.look_for_subscript_code(word, span)
        if is_unknown(word):
            self.add_unknown_code("The name of a variable that it changes is computed", span)
        if role == "name" or word.startswith(config.VARIABLE_PREFIX):
            self.assign(word, None, span)
        else:
            self.note_change(word, is_exported=False)
            self.functions.pop(word, None)
            self.assigned[word] = [Arg(f"${word}", None)]

    def note_change(self, name: str, *, is_exported: bool) -> None:
        """A name in capitals may be in the environment already."""
        if not _HARMLESS_VARIABLE.fullmatch(name):
            self.has_proof = self.has_proof and not _STEERING_VARIABLE.fullmatch(name)
            self.sets_environment = self.sets_environment or is_exported or name.isupper()

    def assign(self, name: str, values: Sequence[str] | None, span: Span) -> None:
        """Set a variable to one of `values`, or with None to something unknown."""
        if name.startswith(config.VARIABLE_PREFIX):
            self.add_protection("ask", name, "Only a person may change a PERMISSION_SYSTEM_ variable", span)
        self.note_change(name, is_exported=False)
        self.budget.spend(len(self.assigned) // _VARIABLES_PER_STEP)  # each later subshell copies them all
        loads_code = table.CODE_LOADING_VALUES.get(name)
        picks_program = _PROGRAM_VARIABLE.fullmatch(name)
        for value in values or [Arg("", None)]:
            if picks_program or (loads_code and re.search(loads_code, value)):
                self.pick_program(name, value if values else "$" + name, span)
            self.look_for_subscript_code(value, span)
        earlier = () if self.context.certain else self.assigned.get(name, ())
        self.assigned[name] = [*earlier, *(values or [Arg(f"${name}", None)])][-expansion.MAX_VALUES :]

    def assign_written(self, name: str, values: Sequence[str], span: Span) -> None:
        """An assignment in the command's own text, whose paths are gated."""
        self.assign(name, values, span)
        if not _PROGRAM_VARIABLE.fullmatch(name):
            for value in values:
                if value != "/":  # a separator, far more often than the root
                    self.name_file("assigned", value, span)

    def apply_setting(self, word: str, span: Span) -> None:
        """`NAME=VALUE` as the argument of a command such as `export` or `env`."""
        name, equals, value = word.partition("=")
        self.note_change(name.removesuffix("+"), is_exported=True)
        if is_unknown(word) and not name.removesuffix("+").isidentifier():
            self.add_unknown_code("The name of a variable that it sets is computed", span)
        elif equals:
            self.look_for_subscript_code(name, span)
            self.assign_written(name.removesuffix("+").partition("[")[0], [piece_of(word, value)], span)
        elif name.startswith(config.VARIABLE_PREFIX):
            self.assign(name, None, span)

    def look_for_subscript_code(self, word: str, span: Span) -> None:
        """Wherever bash takes text as a variable's name or as arithmetic, `a[$(code)]` runs, even if it was quoted."""
        if "[" in word and not is_computed(word) and _SUBSCRIPT_CODE.search(word):
            self.run_code(word, span, expand_only=True)

    def change_folder(self, target: str) -> Exits:
        """`cd`. It is sure to work only if the folder is there."""
        before, after = self.folders, self.folders_at(target)
        self.earlier_folders.append(before)
        self.assigned["OLDPWD"] = [folder.logical for folder in before]
        for folder in after:
            if not (folder.known and (folder.real in self.made_folders or paths.is_folder(folder.real))):
                return after, before
        return after, ()

    def return_to_folder(self, *, pops: bool) -> Exits:
        """`cd -` and `popd`."""
        if not self.earlier_folders:
            return self.change_folder(Arg("$OLDPWD", None))
        back = self.earlier_folders.pop()
        self.earlier_folders += [] if pops else [self.folders]
        return back, ()

    def folders_at(self, target: str) -> Folders:
        """The folders that `cd` to the target may lead to."""
        if pattern := pattern_of(target):
            matches = [match for each in self.folders for match in self.files.globber.matches(pattern, each.real)[0]]
            if 0 < len(matches) < _MAX_FOLDERS and not is_unknown(target):
                return merged((), tuple(folder for match in matches for folder in self._entered(match, known=True)))
        elif not is_unknown(target):
            return self._entered(target, known=True)
        return merged(tuple(each._replace(known=False) for each in self.folders), self._entered(target, known=False))

    def _entered(self, target: str, *, known: bool) -> Folders:
        entered = []
        for folder in self.folders:
            logical = paths.fold(target, folder.logical)
            real = physical = paths.resolve(target, folder.real, self.where.seen)
            if ".." in target:  # plain `cd` folds it before following links, and `cd -P` after
                real = paths.resolve(logical, self.where.project)
            sure = known and (folder.known or target.startswith("/"))
            entered.append(WorkingFolder(logical, real, sure))
            if physical != real:
                entered.append(WorkingFolder(physical, physical, sure))
        return merged((), tuple(entered))


_TOP = Context()


def merged(first: Folders, second: Folders) -> Folders:
    """The folders in either. Past a bound, the oldest give way to one that is not known."""
    if first is second or not second:
        return first
    if not first and len(second) == 1:
        return second
    folders = tuple(dict.fromkeys(first + second))
    return folders if len(folders) <= _MAX_FOLDERS else (*folders[1 - _MAX_FOLDERS :], folders[0]._replace(known=False))
