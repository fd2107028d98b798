"""One simple command: the rule it needs, the files it names, and what else it does."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from permission_system.policy import paths
from permission_system.policy.arguments import patched_files
from permission_system.policy.effects import Effect
from permission_system.policy.effects.commands import task_effect
from permission_system.policy.effects.entries import TEXT_OPTIONS, Usage, usage_of
from permission_system.policy.searches import searched_files
from permission_system.policy.shell import table, traversals
from permission_system.policy.shell.effects import is_in_family, is_secret_variable, settle_effect
from permission_system.policy.shell.expansion import Arg, is_unknown, piece_of
from permission_system.policy.shell.languages import READERS, commands_in, sql_effect
from permission_system.policy.shell.state import Exits, Listing, Observed, merged
from permission_system.policy.shell.traversals import Traversal, filters_lines, names_only, traversal_of
from permission_system.policy.shell.usage import GivenOption, Invocation, parse, program_of
from permission_system.policy.shell.wrappers import SETTING, WrapperReader, roots_of
from permission_system.policy.verdict import Span
from permission_system.text import lazy_pattern

_OWN_MODULE = lazy_pattern(r"(?:.*/)?permission_system(?:[./](?:__main__|cli)\b.*)?")
_UNLISTED_VALUE_ROLES = {"any": "any", "local": "any", "changed": "changed", "text": "text", "url": "text"}
_HOST_AND_PATH = lazy_pattern(r"[^/]+:")
_PATHSPEC = lazy_pattern(r"^:|[*?]")
_EFFECT_OF_ROLE: dict[str, Callable[[str], Effect]] = {
    "sql": sql_effect,
    "task": task_effect,
    "printed": lambda name: "unknown" if is_secret_variable(name) else "read",
    "unknown": lambda _: "unknown",
}
_LONGEST_CACHED = 100
_NO_FILES = ("text", "script")
_KEY_AND_VALUE = lazy_pattern(r"([^=\s]*+)[=\s]*+(.*)", re.DOTALL)


@dataclass(slots=True)
class _Reading:
    """What a command's words say by themselves, wherever it stands and whatever is on the disk."""

    call: Invocation
    needs_rule: bool
    has_values: bool  # whether any of its options has one
    operands: Sequence[tuple[str, str]]  # those that may name something here, with their roles
    traversal: Traversal | None


def _read(usage: Usage, words: Sequence[str]) -> _Reading:
    words = list(words)
    call = parse(usage, words)
    traits = call.usage.traits
    has_values = False
    for given in call.options:
        has_values = has_values or bool(given.values)
    names_something = call.operands and (call.options or call.usage.roles != ["text"])
    traversal = traversal_of(call, words) if ("here" in traits or "standalone" in traits) and not call.rest else None
    operands = _named_operands(call) if names_something else ()
    return _Reading(call, _needs_rule(words[0], call), has_values, operands, traversal)


_cached_reading = lru_cache(256)(_read)  # lines rarely repeat, but `cd src`, `git status` and `head -20` do


class CommandReader(WrapperReader):
    """Reads one simple command, each word by the role that the catalogue gives it."""

    def run_command(self, words: Sequence[str], span: Span, assignments: Sequence[str] = ()) -> Exits:
        first = words[0]
        program = "permission_system" if "n_s" in first and _OWN_MODULE.fullmatch(first) else program_of(first)
        usage = usage_of(program, self.where.find_added)
        command = self.add_command(words, True, span, assignments)
        is_short_literal = not command.expands and command.words is words and len(command.plain) <= _LONGEST_CACHED
        reading = _cached_reading(usage, tuple(words)) if is_short_literal else _read(usage, words)
        call, traits = reading.call, reading.call.usage.traits
        command.needs_rule &= reading.needs_rule
        if type(first) is Arg or self.context.placeholder:
            self._check_name(words, span)
        if "guarded" in traits:
            self.add_protection("deny", command.plain, "An agent may not run the gate's own commands", span)
        elif program in table.KEYSTROKES and any(re.fullmatch(table.KEYSTROKES[program], word) for word in words[1:]):
            self.add_protection("ask", command.plain, "Keys sent to another terminal could answer a prompt", span)
        before, inner_at = self.folders, len(self.commands)
        outer, self.observed = self.observed, Observed([], [], [])
        if reading.has_values:
            self._options(call, words, span)
        if reading.operands:
            self._operands(call, reading.operands, span)
        self.listing = None
        outcome = self._act(call, words, span)
        if ("here" in traits or "standalone" in traits) and not call.rest and self.context.local:
            self.listing = self._listing_passed_on(call) if self.context.supplied or self.context.listing else None
            if reading.traversal:
                self._traverse(call, reading.traversal, span)
        if "program" in traits and not call.rest and self._program_destroys(call):
            self.observed.effects.append("destroy")
        settle_effect(self, command, call, self.commands[inner_at:])
        self.folders, self.observed = before, outer
        return outcome or (before, before)

    def _traverse(self, call: Invocation, traversal: Traversal, span: Span) -> None:
        """Note the files in a folder that it would show or delete, or that it lists for the next command."""
        deletes = call.has("-delete")
        touches_files = deletes or traversal.prints == "contents"
        if not (touches_files or self.context.is_piped) or not (roots := self._roots(call)):
            return
        searches = self.searches_from(roots, traversal)
        if searches is None:
            self.name_file("read" if traversal.prints == "contents" else "named", Arg(roots[0], None), span)
        elif touches_files:
            folders = (each for each in searches if paths.is_folder(each.root))
            self.accesses += [each._replace(changes=deletes, span=span) for each in folders]
            self.observed.searches.extend(searches)
        elif traversal.prints == "names":
            self.listing = Listing(searches, self.folders)

    def _listing_passed_on(self, call: Invocation) -> Listing | None:
        """The paths that it prints, if those are some of the paths that it is given, as with `sort` or `grep -l`."""
        if self.context.supplied and call.has("-l") and names_only(call):
            found = [search for word in call.operands if type(word) is Arg for search in word.searches]
            return Listing(found, self.folders) if found else None
        return self.context.listing if self.context.listing and filters_lines(call) else None

    def _roots(self, call: Invocation) -> list[str]:
        """Where its search starts; nowhere if it reads its input instead."""
        roots = roots_of(call)
        if call.usage.name.startswith("git ") and not all(map(self._exists, roots)):
            return [".", *roots]  # the others are revisions, or patterns for paths anywhere
        prefers_input = call.usage.name in ("rg", "ag", "ack") and self.context.input is not None
        return [] if prefers_input and roots == ["."] and "." not in call.operands else roots

    def _program_destroys(self, call: Invocation) -> bool:
        """Whether the code that an interpreter is given plainly loses work."""
        codes: list[str] = []
        for given in call.options:
            codes += given.values
        for code in [*codes, *call.operands[:1], *self.input_texts()]:
            for line in commands_in(code, call.usage.name):
                if self.effect_here(line) == "destroy":
                    return True
        return False

    def _exists(self, path: str) -> bool:
        return any(paths.exists(paths.fold(path, folder.real)) for folder in self.folders)

    def _check_name(self, words: Sequence[str], span: Span) -> None:
        first, placeholder = words[0], self.context.placeholder
        if (type(first) is Arg and (first.computed or first.pattern)) or (placeholder and placeholder in first):
            self.add_unknown_code("The name of the program is computed", span)
            if len(words) > 1 and "/" not in first and (is_unknown(first) or not first):  # such as `$SUDO rm`
                self.run_inner(words[1:], span, needs_rules=False)

    def _options(self, call: Invocation, words: Sequence[str], span: Span) -> None:
        globs = []
        for given in call.options:
            if not given.values:
                continue
            roles = given.option.roles if given.option else None
            if not roles:
                role = _UNLISTED_VALUE_ROLES.get(call.usage.roles[call.usage.repeated], "maybe")
                self._word("text" if given.values[0].isdigit() else role, given.values[0], call, span)
            elif roles[0] == "command":
                self.budget.spend(len(words))
                self.run_for_each_file(given, call, traversal_of(call, words, given), span)
            elif roles[0] == "glob":
                globs.append(given)
            elif roles == ["text"] and _follows_an_operand(given, call, words) and self._exists(given.values[0]):
                self.name_file("read", given.values[0], span)  # BSD's tools take no option there: it is one more file
            else:
                for role, value in zip(roles, given.values, strict=False):
                    self._word(role, value, call, span, given.spelling)
        if globs:
            self._glob_options(globs, roots_of(call), words, span)

    def _glob_options(self, globs: list[GivenOption], roots: list[str], words: Sequence[str], span: Span) -> None:
        excluded = traversals.excluded_by_find(words)
        for given in globs:
            glob = given.values[0].lower() if given.spelling.startswith(("-i", "--ig")) else given.values[0]
            if given.at not in excluded:
                self._search(glob, [*roots, "."] if "path" in given.spelling else roots, span)

    def _operands(self, call: Invocation, operands: Sequence[tuple[str, str]], span: Span) -> None:
        for role, word in operands:
            if role not in _NO_FILES:
                self._word(_way_of_reading(call) if role == "read" else role, word, call, span)
        if call.usage.name == "sed" and len(operands) > 2 and call.has("-i") and not self._exists(operands[1][1]):
            # BSD's takes the first for a suffix, and the second for a script.
            for role, text in READERS["sed"](operands[1][1]):
                if role == "output" and ("/" in text or text.startswith(".")):
                    self.name_file(role, text, span)
        if "destination" in call.usage.roles and self.context.local:
            targets = [value for given in call.options if "-t" in given.spellings for value in given.values]
            sources = [word for role, word in operands if role != "destination"]
            for target in targets[-1:] + [word for role, word in operands if role == "destination"]:
                self.files.add_copies(sources, target, self.folders, span)

    def _word(self, role: str, word: str, call: Invocation, span: Span, option: str = "") -> None:
        """Act on one operand, or on the value of an option."""
        match role:
            case "sed" | "awk" | "jq" | "yq":
                self._script(role, word, call, span)
            case "sql" | "task" | "printed" | "unknown":
                is_readable = role == "sql" or not is_unknown(word)
                self.observed.effects.append(_EFFECT_OF_ROLE[role](word) if is_readable else "unknown")
            case "code" | "alias" | "runs" if word != "-":
                code = piece_of(word, word.partition("=")[2]) if role == "alias" else word
                self.run_quoted(code, span, needs_rules=role == "code")
            case "program":
                self.pick_program(f"{call.usage.name} {option}".strip(), word, span)
            case "config":
                self._configure(word, span)
            case "setting" | "name" | "unset":
                self.change_variable(role, word, span)
            case "glob":
                self._search(re.sub(r"[\\^$]", "", word), roots_of(call), span)
            case _ if role not in _NO_FILES:
                self._file(role, word, call, span)

    def _file(self, role: str, word: str, call: Invocation, span: Span) -> None:
        if role in ("archive", "unpacked"):
            is_written = call.has("-c", "-r", "--delete") if role == "archive" else call.has("-x")
            self.name_file("write" if is_written else "read", word, span)
        else:
            self.name_file(role, word, span)
        if role == "folder":
            self.folders = self.folders_at(word)
        elif role == "unpacked":
            self.folders = merged(self.folders, self.folders_at(word))
        elif role == "reverted" and (self._exists(word) or _PATHSPEC.search(word)):
            self.observed.effects.append("destroy")
        elif role == "output" and word == "-":  # to some programs, a file of that name
            self.observed.effects.append("unknown")

    def _script(self, language: str, script: str, call: Invocation, span: Span) -> None:
        for role, text in READERS[language](script):
            self._word(role, text, call, span, "e")
        if language == "yq" and not script.startswith("."):  # with no expression, its first operand is a file
            self.name_file("maybe", script, span)

    def _configure(self, setting: str, span: Span) -> None:
        key, value = _KEY_AND_VALUE.findall(setting)[0]
        if re.fullmatch(table.PROGRAM_SETTINGS, key) or (is_unknown(setting) and "$" in key):
            self.pick_program(key, piece_of(setting, value), span)
        elif key.lower().endswith(("file", "path")):
            self.name_file("maybe", piece_of(setting, value), span)

    def _search(self, glob: str, roots: Sequence[str], span: Span) -> None:
        for folder in self.folders if self.context.local else ():
            for root in roots:
                found = list(searched_files(glob, paths.resolve(root, folder.real, self.where.seen), span=span))
                self.budget.spend(len(found) + len(roots))
                self.accesses += found

    def _act(self, call: Invocation, words: Sequence[str], span: Span) -> Exits | None:
        """Whatever the command does beyond naming files."""
        name, traits = call.usage.name, call.usage.traits
        if "shell" in traits:
            self.run_shell(call, span)
        elif call.rest or "interactive" in traits:
            return self.run_wrapped(call, span)
        elif name == "python" and call.operands and _OWN_MODULE.fullmatch(call.operands[0]):
            self.run_inner(call.operands, span, needs_rules=False)
        elif "task" in traits and call.subcommands:
            self._run_task(call, words, span)
        elif "sql" in traits:  # what a command is fed is known only roughly, so it proves nothing
            self.observed.effects.extend(each for each in map(sql_effect, self.input_texts()) if each == "destroy")
        elif "here" in traits:
            self._default_folder(call, span)
        elif "builtin" in traits:
            return self._builtin(name, call.operands, span)
        elif "patches" in traits:
            for patch in [*call.operands, *self.input_texts()]:
                for folder in self.folders:
                    self.accesses += patched_files(patch, folder.real, self.where.home, span)
            is_readable = self.context.input and not any(map(is_unknown, self.input_texts()))
            if not is_readable and not call.operands:
                self.observed.effects.append("unknown")
        return None

    def _run_task(self, call: Invocation, words: Sequence[str], span: Span) -> None:
        """Some package managers run a program if no script has that name."""
        name = call.subcommands[-1]
        effect = "unknown" if is_unknown(name) else task_effect(name)
        if "scripts" in call.usage.traits:
            first = len(self.commands)
            self.run_inner(words[call.operands_at - 1 :], span, needs_rules=False)
            inner = self.commands[first]
            if inner.effect == "destroy" or (effect == "unknown" and is_in_family(self, name, call)):
                effect = inner.effect
        self.observed.effects.append(effect)

    def _default_folder(self, call: Invocation, span: Span) -> None:
        """Given no path, it works on the folder it is in. One that a `cd` led to has been judged already."""
        where = self.where
        deletes = call.usage.name.endswith("find") and call.has("-delete")
        is_unjudged = where.cwd != where.project and self.folders[0].logical == where.cwd
        if (deletes or (is_unjudged and self.context.input is None)) and roots_of(call) == ["."]:
            self.name_file("output" if deletes else "named", ".", span)

    def _builtin(self, name: str, operands: Sequence[str], span: Span) -> Exits | None:
        if name in ("exit", "return"):
            return (), ()
        if name == "cd" and not operands:
            operands = self.values_of("HOME")[-1:]
            self.name_file("named", operands[0], span)
        if len(operands) > 1 and name in ("cd", "pushd"):  # zsh replaces the one with the other in the current path
            self.has_proof = False
        if name in ("cd", "pushd", "popd"):
            goes_back = not operands or operands[0] == "-"
            return self.return_to_folder(pops=name == "popd") if goes_back else self.change_folder(operands[0])
        if name == "mkdir":
            self.made_folders |= {paths.resolve(word, each.real) for word in operands for each in self.folders}
        if name == "exec" and self.context.input is not None:
            self.add_unknown_code("It feeds every later command, and one may be a shell", span)
        for word in operands:
            self.look_for_subscript_code(word, span)
        return None


def _needs_rule(first: str, call: Invocation) -> bool:
    """A wrapper, `sh -c` and a `free` command need none, if they are the system's own."""
    traits = call.usage.traits
    if "/" in first and first.rpartition("/")[0] not in table.SYSTEM_FOLDERS:
        return True
    if "free" in traits or "wrapper" in traits:  # unless it prints the environment, as `env` alone does
        return "prints" in traits and not call.operands and not call.has("-S") and all(map(SETTING.match, call.rest))
    return not ("shell" in traits and "foreign" not in traits and call.has("-c"))


def _way_of_reading(call: Invocation) -> str:
    """The role of a file that the command reads: a script and what `grep -l` searches are not shown."""
    return "source" if "interpreter" in call.usage.traits else "handed" if names_only(call) else "read"


def _follows_an_operand(given: GivenOption, call: Invocation, words: Sequence[str]) -> bool:
    """Whether it is a reading program's short option, with its value apart, that comes after an operand."""
    is_reader = call.usage.roles == ["read"] and not call.subcommands and "bundles" not in call.usage.traits
    return is_reader and given.at > call.first_operand_at and len(words[given.at]) == 2


def _named_operands(call: Invocation) -> list[tuple[str, str]]:
    """The operands that may name something here, with their roles."""
    name = call.usage.name
    if name in ("sed", "gsed") and not call.operands[0]:  # BSD's `sed -i '' SCRIPT`
        call = replace(call, operands=call.operands[1:])
    operands = call.with_roles()
    if name in ("find", "gfind"):
        return [(role, word) for role, word in operands if word not in traversals.FIND_OPERATORS]
    if name in ("scp", "rsync"):
        return [(role, word) for role, word in operands if not _HOST_AND_PATH.match(word)]
    if "shell" in call.usage.traits and call.has("-c"):
        return operands[1:]
    if len(operands) > 1 and operands[-1][0] == "any":  # options that are passed on, as in `npm test -- --grep /a`
        pairs = zip(["", *call.operands], operands, strict=False)
        return [each for before, each in pairs if before not in TEXT_OPTIONS]
    return operands
