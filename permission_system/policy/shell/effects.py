"""A command's effect where it stands in a line: by its entry, its files, its folder and what it runs."""

import re
from collections.abc import Sequence

from permission_system.policy import paths, repository
from permission_system.policy.accesses import CHANGE, COMPUTED, EXPANDED, GUESS, WRITE, Command, File
from permission_system.policy.effects import MILD, Effect, worst
from permission_system.policy.effects.commands import effect_of
from permission_system.policy.effects.entries import BUILT_IN, usage_of
from permission_system.policy.effects.files import is_disposable, is_editable
from permission_system.policy.shell import table
from permission_system.policy.shell.evidence import has_known_words, passed_on_by
from permission_system.policy.shell.expansion import Arg, is_computed, is_unknown, pattern_of
from permission_system.policy.shell.usage import Invocation, program_of
from permission_system.policy.shell.wrappers import WrapperReader


class EffectReader(WrapperReader):
    def find_effect(self, command: Command, call: Invocation, inner: Sequence[Command]) -> None:
        """Call it once the command's words have been read. `inner` holds the commands that it runs."""
        words, traits = command.words, call.usage.traits
        has_args = Arg in map(type, words)
        is_certain = has_known_words(call, words) and not (has_args and self._file_names_may_mislead(call, words))
        effect = effect_of(call, words, self.evidence.signs, is_certain=is_certain and not self._has_placeholder(call))
        if "deletes" in traits:
            effect = self._of_deleting(effect, call, is_certain=is_certain)
        if "prints" in traits and command.needs_rule:
            effect = "unknown"
        if inner and ("runner" in traits or "remote" in traits):
            effect = self._of_runner(effect, call, inner)
        if effect != "destroy":
            effect = self._in_place(effect if words[0] in BUILT_IN else self._as_named(effect, call, words[0]), call)
        command.effect = effect
        if "standalone" not in traits:
            self.heeding.append(command)
        if not command.needs_rule and self.context.needs_rules and effect != "read":
            self.has_proof = False  # it may change what the commands that do need a rule will do
        if self.context.supplied or self._depends_on_the_line(call, words, effect):
            command.line = self.line

    def is_in_family(self, program: str, runner: Invocation) -> bool:
        return usage_of(program, self.where.find_added).program.family == runner.usage.program.family

    def _file_names_may_mislead(self, call: Invocation, words: Sequence[str]) -> bool:
        """Whether the names that a glob, `find` or `xargs` fills in may be taken for anything but files to work on."""
        if call.usage.takes_any_words:
            return False
        files = {id(file.path) for file in self.evidence.files} & set(map(id, call.operands))
        last_is_written = call.usage.roles[-1] == "output" and not call.subcommands  # as in `uniq IN OUT`
        passed_on = passed_on_by(call)
        for word in words:
            if type(word) is not Arg or id(word) in passed_on:
                continue
            if word.searches and (last_is_written or id(word) not in files):
                return True
            for folder in self.folders if word.pattern else ():
                matches, _ = self.files.globber.matches(word.pattern or "", folder.real)
                if matches and (id(word) not in files or any(each.startswith("-") for each in matches)):
                    return True
                if len(matches) > 1 and last_is_written:
                    return True
        return False

    def _has_placeholder(self, call: Invocation) -> bool:
        mark = self.context.placeholder
        if not mark or call.usage.takes_any_words:
            return False
        values = (value for given in call.options for value in given.values)
        return any(mark in word and not is_unknown(word) for word in [*call.operands, *values])

    def _of_deleting(self, effect: Effect, call: Invocation, *, is_certain: bool) -> Effect:
        found = [search for word in call.operands if type(word) is Arg for search in word.searches]
        if effect != "destroy" and not (self.context.supplied and call.usage.name == "rm"):
            return effect
        searches, where = found or self.evidence.searches, self.where
        removed = [] if searches else [file for file in self.evidence.files if file.use & CHANGE == CHANGE]
        is_harmless = all(
            each.is_build_output or is_disposable(each.root, where.project, where.home) for each in searches
        )
        is_harmless = is_harmless and (len(call.operands) == 1 or not found)
        is_harmless = is_harmless and all(self._is_expendable(file, call) for file in removed)
        if not (is_certain and is_harmless and (searches or removed)):
            return "destroy"
        return "edit" if all(given.option for given in call.options) else "unknown"

    def _is_expendable(self, file: File, call: Invocation) -> bool:
        real, where = paths.resolve(file.path, file.base), self.where
        if file.use & COMPUTED:
            return False
        is_one_file = call.usage.name == "rm" and paths.exists(real) and not paths.is_folder(real)
        if is_one_file and not file.use & EXPANDED:
            return paths.is_within(real, where.project) or is_disposable(real, where.project, where.home)
        return is_disposable(real, where.project, where.home)

    def _of_runner(self, own: Effect, call: Invocation, inner: Sequence[Command]) -> Effect:
        effect, traits = worst(each.effect for each in inner), call.usage.traits
        if effect == "destroy" or "remote" in traits:
            return "destroy" if "destroy" in (effect, own) else "unknown" if own in MILD else own
        name = inner[0].words[0]
        if call.usage.name in ("python", "pypy"):  # a module in the current folder comes before an installed one
            module = name.partition(".")[0]
            is_local = any(paths.exists(f"{each.real}/{module}{end}") for each in self.folders for end in ("", ".py"))
            if not self.is_in_family(name, call) or (is_local and effect in (*MILD, "check")):
                return worst([own, "run"])
        elif "packages" in traits and not self.is_in_family(name, call):
            return "unknown"
        elif "packages" in traits and effect in ("read", "query"):
            is_installed = all(paths.exists(f"{each.real}/node_modules/.bin/{name}") for each in self.folders)
            effect = effect if is_installed else "check"  # it would first fetch a package of that name, and run it
        elif effect == "unknown" and name.endswith(".py") and "interpreter" in traits:
            effect = "run"
        return worst([own, effect])

    def _as_named(self, effect: Effect, call: Invocation, first: str) -> Effect:
        """The effect of a program that is not written as the catalogue lists it."""
        folder, slash, name = first.rpartition("/")
        family = call.usage.program.family
        if is_unknown(first) or pattern_of(first):
            return "unknown"
        is_listed = name == program_of(name) and call.usage.name != "*"
        if not slash or folder in table.SYSTEM_FOLDERS:
            return effect if is_listed or effect not in MILD else "unknown"
        if is_listed and re.fullmatch(table.TOOL_FOLDERS.get(family, ""), folder):
            return effect if effect not in MILD or self._is_project_file(folder) else "run"
        if not self._is_project_file(first):
            return "unknown" if effect in (*MILD, "check", "run") else effect
        if "vendored" in call.usage.traits or effect in ("install", "publish"):
            return "check" if effect in MILD else effect
        return "run"

    def _is_project_file(self, path: str) -> bool:
        where = self.where
        for folder in self.folders:
            folded = paths.fold(path, folder.real)
            if not (paths.is_within(folded, where.project) or is_disposable(folded, where.project, where.home)):
                return False
        return True

    def _in_place(self, effect: Effect, call: Invocation) -> Effect:
        """A mild effect holds only for files that are known, and an edit only in the project."""
        if effect not in MILD and effect != "check":
            return effect
        where, files = self.where, self.evidence.files
        if effect != "check" and not all(each.known for each in self.folders) and not call.usage.takes_any_words:
            return "unknown"
        if call.usage.name.startswith("git ") and not all(
            repository.is_own_repository(folder.real, where.project) for folder in self.folders
        ):
            return "unknown"
        if effect != "check" and any(file.use & COMPUTED for file in files):
            return "unknown"
        if effect == "read" or effect == "query":
            return effect
        if not all(self._may_write(file, effect, call) for file in files):
            return "unknown"
        is_at_home = self._is_project_file("x") or (
            effect == "edit" and "standalone" in call.usage.traits and not call.subcommands
        )
        return effect if is_at_home else "run" if effect == "check" else "unknown"

    def _may_write(self, file: File, effect: Effect, call: Invocation) -> bool:
        is_written = file.use & CHANGE == CHANGE or (effect == "edit" and file.use & WRITE and not file.use & GUESS)
        if not is_written:
            return True
        found = file.path.searches if type(file.path) is Arg else ()
        if not all(each.is_build_output for each in found):  # it may be any file, also one that makes code run later
            return False
        return is_editable(paths.resolve(file.path, file.base), self.where.project, self.where.home)

    def _depends_on_the_line(self, call: Invocation, words: Sequence[str], effect: Effect) -> bool:
        traits = call.usage.traits
        if effect in MILD:
            return False
        takes_code = "interpreter" in traits or "sql" in traits
        is_fed = self.context.input is not None or (call.operands in ([], ["-"]) and not call.rest)
        has_moved = effect == "destroy" and [each.real for each in self.folders] != [self.where.cwd]
        return (takes_code and is_fed) or has_moved or any(map(is_computed, words))
