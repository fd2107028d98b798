"""One simple command: the rule it needs, the files it names, and whatever it runs in turn."""

import os
import re
import shlex
from collections.abc import Sequence

from permission_system.policy import paths
from permission_system.policy.accesses import Command
from permission_system.policy.patches import patched_files
from permission_system.policy.searches import searched_files
from permission_system.policy.shell import table
from permission_system.policy.shell.expansion import Arg, is_computed, is_unknown, pattern_of, piece_of, plain_reading
from permission_system.policy.shell.files import is_remote
from permission_system.policy.shell.scripts import excluded_by_find, sed_effects
from permission_system.policy.shell.state import Outcome, State
from permission_system.policy.shell.usage import Given, Invocation, parse, program_of, spellings_of, usage_of
from permission_system.policy.verdict import Span

_SETTING = re.compile(r"[^=/\s]+=")
_OWN_MODULE = re.compile(r"(?:.*/)?permission_system(?:[./](?:__main__|cli)\b.*)?")
_PACKAGE_VERSION = re.compile(r"(?<=\w)(?:@[\w.^~-]+|==[\w.]+|\[[\w,-]+])+\Z")
_UNLISTED_VALUE_ROLES = {"any": "any", "changed": "changed", "text": "text", "url": "text"}
_FIND_OPERATORS = frozenset("()!,")
_STARTS_A_SHELL = ("sudo", "doas", "su", "runuser", "parallel", "chroot", "script")


class CommandReader(State):
    def run_command(self, words: Sequence[str], span: Span, assignments: Sequence[str] = ()) -> Outcome:
        self.budget.spend(len(words))
        first = words[0]
        program = program_of(first)
        if program.startswith(("permission_system", "__main__")) and _OWN_MODULE.fullmatch(first):
            program = "permission_system"
        call = parse(usage_of(program), words)
        self._add_command(words, self._needs_rule(first, call), span, assignments)
        self._check_program(program, words, call, span)
        before = self.folders
        if call.options:
            self._options(call, words, span)
        if call.operands:
            self._operands(call, span)
        outcome = self._act(program, call, span)
        self.folders = before
        return outcome or (before, before)

    def _add_command(self, words: Sequence[str], needs_rule: bool, span: Span, assignments: Sequence[str]) -> None:
        first = words[0]
        if ".." in first and "/" in first and not is_computed(first):
            folded = os.path.normpath(first)
            words = [
                folded if folded.startswith(("/", "../")) or not first.startswith("./") else f"./{folded}",
                *words[1:],
            ]
        command = Command(plain_reading(words), words, needs_rule and self.context.needs_rules, span, assignments)
        self.accesses.append(command)
        self.commands.append(command)

    def _needs_rule(self, first: str, call: Invocation) -> bool:
        traits = call.usage.traits
        if "shell" in traits:
            spared = call.has("-c") and "foreign" not in traits
        elif "prints" in traits:
            spared = any(not _SETTING.match(word) for word in call.rest) or bool(call.operands) or call.has("-S")
        else:
            spared = "free" in traits or "wrapper" in traits
        return not spared or first.rpartition("/")[0] not in table.SYSTEM_FOLDERS

    def _check_program(self, program: str, words: Sequence[str], call: Invocation, span: Span) -> None:
        first, placeholder = words[0], self.context.placeholder
        if (type(first) is Arg and (first.computed or first.pattern)) or (placeholder and placeholder in first):
            self.doubt("The name of the program is computed", span)
            if len(words) > 1 and "/" not in first and (is_unknown(first) or not first):  # such as `$SUDO rm`
                self._run_inner(words[1:], span, needs_rules=False)
        if "guarded" in call.usage.traits:
            self.protect("deny", plain_reading(words), "An agent may not run the gate's own commands", span)
        keystrokes = table.KEYSTROKES.get(program)
        if keystrokes and any(re.fullmatch(keystrokes, word) for word in words[1:]):
            self.protect("ask", plain_reading(words), "Keys sent to another terminal could answer a prompt", span)

    def _options(self, call: Invocation, words: Sequence[str], span: Span) -> None:
        excluded = None
        for given in call.options:
            if not given.values:
                continue
            if given.option is None:
                if given.values[0].isdigit():
                    continue
                role = call.usage.roles[call.usage.repeated]
                self._word(_UNLISTED_VALUE_ROLES.get(role, "maybe"), given.values[0], given.spelling, span)
            elif given.option.roles[:1] == ["command"]:
                self._run_for_each_file(given, call, span)
            elif given.option.roles[:1] == ["glob"]:
                excluded = excluded_by_find(words) if excluded is None else excluded
                if given.at not in excluded:
                    self._search(given, call, span)
            else:
                for role, value in zip(given.option.roles, given.values, strict=False):
                    self._word(role, value, given.spelling, span)

    def _operands(self, call: Invocation, span: Span) -> None:
        name = call.usage.name
        operands = call.with_roles()
        if name in ("find", "gfind"):
            operands = [(role, word) for role, word in operands if word not in _FIND_OPERATORS]
        elif name in ("scp", "rsync"):
            operands = [(role, word) for role, word in operands if not is_remote(word)]
        elif name in ("sed", "gsed") and call.has("-i") and not call.operands[0]:  # BSD's `sed -i '' SCRIPT`
            operands = call._replace(operands=call.operands[1:]).with_roles()
        for role, word in operands:
            if role != "text":
                self._word(role, word, name, span)
        if "destination" in call.usage.roles and self.context.local:
            targets = [value for given in call.options if "-t" in spellings_of(given) for value in given.values]
            sources = [word for role, word in operands if role != "destination"]
            for target in targets + [word for role, word in operands if role == "destination"]:
                self.files.add_copies(sources, target, self.folders, span)

    def _word(self, role: str, word: str, owner: str, span: Span) -> None:
        """Act on one operand or option value."""
        if role in ("text", "script"):
            return
        if role == "sed":
            for inner_role, text in sed_effects(word):
                self._word(inner_role, text, "sed's e command", span)
        elif role in ("code", "split", "alias"):
            self._run_quoted(piece_of(word, word.partition("=")[2]) if role == "alias" else word, role, span)
        elif role == "program":
            self.pick_program(owner, word, span)
        elif role == "config":
            self._configure(word, span)
        elif role == "setting":
            self.apply_setting(word, span)
        elif role == "name":
            self.look_for_subscript_code(word, span)
            self.assign(word, None, span)
        else:
            self.name_file(role, word, span)
            if role == "folder":
                self.folders = self.change_folder(word)[0]
                self.earlier_folders.pop()

    def _configure(self, setting: str, span: Span) -> None:
        key, value = [*re.split(r"\s*[=\s]\s*", setting, maxsplit=1), ""][:2]
        if re.fullmatch(table.PROGRAM_SETTINGS, key) or (is_unknown(setting) and "$" in key):
            self.pick_program(key, piece_of(setting, value), span)
        elif key.lower().endswith(("file", "path")):
            self.name_file("maybe", piece_of(setting, value), span)

    def _search(self, given: Given, call: Invocation, span: Span) -> None:
        if self.context.local:
            glob = given.values[0].lower() if given.spelling.startswith(("-i", "--ig")) else given.values[0]
            roots = ["."] if "path" in given.spelling else _roots(call)
            for folder in self.folders:
                for root in roots:
                    self.budget.spend()
                    self.accesses += searched_files(glob, paths.resolve(root, folder.real), span=span)

    def _act(self, program: str, call: Invocation, span: Span) -> Outcome | None:
        """Whatever the command does beyond naming files."""
        if "shell" in call.usage.traits:
            return self._run_shell(program, call, span)
        if call.rest or call.usage.name in _STARTS_A_SHELL:
            return self._run_wrapped(call, span)
        if program in ("cd", "pushd", "popd"):
            return self._cd(program, call)
        if program in ("exit", "return"):
            return (), ()
        if program == "mkdir":
            self.made_folders |= {paths.resolve(word, each.real) for word in call.operands for each in self.folders}
        elif program == "unset":
            self.functions.clear()
        elif program in ("test", "[", "[[", "let"):
            for word in call.operands:
                self.look_for_subscript_code(word, span)
        elif call.usage.roles[0] == "patch":
            for patch in [*call.operands, *(self.context.input or ())]:
                self.accesses += [
                    file for each in self.folders for file in patched_files(patch, each.real, self.where.home, span)
                ]
        elif call.usage.name in ("find", "gfind") and call.has("-delete") and _roots(call) == ["."]:
            self.name_file("output", ".", span)
        return None

    def _cd(self, program: str, call: Invocation) -> Outcome:
        if program == "cd" and not call.operands:
            self.name_file("read", self.where.home, self.commands[-1].span or (0, 0))
            return self.change_folder(self.where.home)
        if call.operands and call.operands[0] != "-" and not call.operands[0].startswith("+"):
            return self.change_folder(call.operands[0])
        if not self.earlier_folders:
            return self.change_folder(None)
        back = self.earlier_folders.pop()
        self.earlier_folders += [self.folders] if program != "popd" else []
        return back, ()

    def _run_wrapped(self, call: Invocation, span: Span) -> Outcome | None:
        usage, words = call.usage, list(call.rest)
        traits, name = usage.traits, usage.name
        if name == "command" and call.has("-v"):
            return None
        assigned = dict(self.assigned)
        while "assigns" in traits and words and _SETTING.match(words[0]):
            self.apply_setting(words.pop(0), span)
        needs_rules = not traits & {"runner", "remote"}
        outcome = None
        if not words or words[0] in (":::", "::::"):
            if name in _STARTS_A_SHELL and not call.has("-c") and (self.context.input is not None or words):
                self._run_input(span)
        elif name == "flock" and words[0] in ("-c", "--command"):
            self._run_inner(words[1:2], span, as_code=True)
        elif usage.roles[-1] == "commandline":
            placeholder = "{}" if name == "parallel" else None
            local = "remote" not in traits
            outcome = self._run_inner(words, span, needs_rules, local, placeholder, as_code=True)
        elif name.endswith("xargs"):
            self._run_with_input(call, words, span)
        else:
            if not needs_rules and not is_computed(words[0]):
                words[0] = _PACKAGE_VERSION.sub("", words[0])
            outcome = self._run_inner(words, span, needs_rules, "remote" not in traits)
            # An option that the table lacks may have taken the first word as its value.
            if call.ambiguous and call.ambiguous[-1][0] == len(call.subcommands) + len(call.operands) and words[1:]:
                self._run_wrapped(parse(usage, words)._replace(usage=usage._replace(traits=traits | {"runner"})), span)
        if "inline" in traits:
            return outcome
        self.assigned = assigned
        return None

    def _run_inner(
        self,
        words: Sequence[str],
        span: Span,
        needs_rules: bool = True,
        local: bool = True,
        placeholder: str | None = None,
        *,
        as_code: bool = False,
    ) -> Outcome:
        outer = self.context
        self.context = outer._replace(
            needs_rules=outer.needs_rules and needs_rules,
            local=outer.local and local,
            placeholder=placeholder or outer.placeholder,
        )
        self.budget.descend()
        if as_code:
            if any(is_computed(word) for word in words):
                self.doubt("The code that it runs is computed", span)
            outcome = self.run_code(" ".join(words), span)
        else:
            outcome = self.run_command(words, span)
        self.budget.depth -= 1
        self.context = outer
        return outcome

    def _run_quoted(self, code: str, role: str, span: Span) -> None:
        """Shell code that is one argument, run by a shell of its own."""
        kept = self.folders, dict(self.assigned), dict(self.functions)
        if role == "split":  # `env -S` splits its value and reads it as more arguments
            rest = self.commands[-1].words
            code = piece_of(code, f"env {code} {shlex.join(parse(usage_of('env'), rest).rest)}")
        self._run_inner([code], span, role != "alias", as_code=True)
        self.folders, self.assigned, self.functions = kept

    def _run_with_input(self, call: Invocation, words: list[str], span: Span) -> None:
        """`xargs` adds words that are unknown, unless an `echo` feeds it."""
        given = next((each for each in call.options if each.spelling in ("-I", "-J", "-i", "--replace")), None)
        placeholder = (given.values[0] if given.values else "{}") if given else None
        fed = [Arg(word, None, True, False) for text in self.context.input or () for word in text.split()]
        items = [Arg(fed[0], placeholder or "{}", True, False), *fed[1:]] if fed else [Arg("{}", placeholder or "{}")]
        filled = [each for word in words for each in (items if word == placeholder else [word])]
        outer, self.context = self.context, self.context._replace(input=None)
        self._run_inner(filled if given else words + items, span, placeholder=placeholder)
        self.context = outer

    def _run_for_each_file(self, given: Given, call: Invocation, span: Span) -> None:
        """`find -exec` and `fd -x`. A file that is found is somewhere below a root."""
        words = list(given.values[:-1] if given.values[-1] in (";", "+") else given.values)
        found = [Arg(f"{root}/.", None if at else "{}") for at, root in enumerate(_roots(call))]
        if words and "fd" in call.usage.name and not any("{" in word for word in words):
            words.append("{}")
        if words:
            self._run_inner(
                [each for word in words for each in (found if word == "{}" else [word])], span, placeholder="{}"
            )

    def _run_shell(self, program: str, call: Invocation, span: Span) -> Outcome | None:
        operands = call.operands[1:] if call.operands[:1] == ["-"] else call.operands
        if call.has("-c") and operands:
            kept = self.assigned
            self.assigned = {name: values for name, values in kept.items() if not name.isdigit() and name != "@"}
            self.assigned |= positional(operands[1:], first=0)
            self._run_quoted(operands[0], "code", span)
            self.assigned = kept
        elif not operands or call.has("-s") or paths.is_stream(operands[0]) or operands[0].startswith(("<(", "/proc/")):
            if self.context.input is not None or operands:
                self._run_input(span)
        elif not is_computed(operands[0]) and not pattern_of(operands[0]) and "/" in (script := operands[0]):
            # A rule that stops `./deploy.sh` stops `bash ./deploy.sh`.
            self._add_command([script, *operands[1:]], False, span, ())
        return None

    def _run_input(self, span: Span) -> None:
        self.doubt("A shell runs whatever it is fed", span)
        outer, self.context = self.context, self.context._replace(input=None)
        for code in outer.input or ():
            self._run_quoted(code, "code", span)
        self.context = outer


def positional(arguments: Sequence[str], *, first: int) -> dict[str, Sequence[str]]:
    numbered: dict[str, Sequence[str]] = {str(at): [word] for at, word in enumerate(arguments, first)}
    rest = arguments[1 - first :]
    every = Arg(" ".join(rest), None, True, any(map(is_unknown, rest)))
    return numbered | {"@": [every], "*": [every]} if rest else numbered


def _roots(call: Invocation) -> list[str]:
    roots = [word for role, word in call.with_roles() if role != "script" and word not in _FIND_OPERATORS]
    return roots or ["."]
