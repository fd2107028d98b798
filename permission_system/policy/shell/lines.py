"""Turns a command line into accesses: parses it, expands each item, and follows its substitutions and redirects."""

from collections.abc import Sequence
from typing import cast

from permission_system.policy import paths
from permission_system.policy.accesses import Access, Command
from permission_system.policy.effects import MILD, Effect, worst
from permission_system.policy.effects.entries import FindProgram
from permission_system.policy.shell import evidence
from permission_system.policy.shell.expansion import (
    MAX_VALUES,
    Arg,
    expand_command,
    expand_text,
    expand_word,
    is_unknown,
    printed_by,
)
from permission_system.policy.shell.flow import NOWHERE, FlowReader
from permission_system.policy.shell.lexer import Lexer
from permission_system.policy.shell.limits import MAX_BYTES
from permission_system.policy.shell.state import CallSite, Exits, merged
from permission_system.policy.shell.syntax import MARK, AnyWord, Item, Redirect, Script, Shape, Word
from permission_system.policy.verdict import Span, Unreadable

_NO_FOLDER = "/nonexistent"
_NO_ENVIRONMENT = paths.Environment(_NO_FOLDER, _NO_FOLDER, _NO_FOLDER, _NO_FOLDER, "", ())


def accesses_of(line: str, where: CallSite, workdir: str | None = None) -> list[Access]:
    """Everything that a command line would run, read and write. `workdir` acts as a leading `cd`."""
    if len(line) > MAX_BYTES // 4 and len(line.encode(errors="replace")) > MAX_BYTES:
        raise Unreadable("The command is longer than the limit of 1 MiB")
    walker = Walker(line, where)
    span = (0, len(line))
    if workdir:
        folder = paths.expand_home(workdir, where.home)
        walker.name_file("folder", folder, span)
        walker.folders = walker.folders_at(folder)
    walker.run_line(span)
    if not any(command.needs_rule for command in walker.commands):
        walker.accesses.append(Command(line.strip(), (), True, span))
    if "$" in line and evidence.differs_in_zsh(line, walker.assigned):
        walker.has_proof = False
    if walker.exports or not walker.has_proof:
        unproved = walker.heeding if walker.has_proof else [each for each in walker.accesses if type(each) is Command]
        for command in unproved:
            command.effect = "unknown" if command.effect in MILD else command.effect
    return walker.accesses


def effect_of_line(line: str, find_added: FindProgram) -> Effect:
    """The worst that a line does, wherever it is run."""
    where = CallSite(_NO_FOLDER, _NO_FOLDER, _NO_FOLDER, _NO_ENVIRONMENT, find_added)
    return worst(each.effect for each in accesses_of(line, where) if type(each) is Command)


class Walker(FlowReader):
    def run_line(self, span: Span) -> None:
        if MARK in self.line:
            self.doubt("It holds a NUL character, which hosts read in different ways", span)
        self._run_text(self.line.replace(MARK, ""), span, expand_only=False)

    def run_code(self, code: str, span: Span, *, expand_only: bool = False) -> Exits:
        outer, self.context = self.context, self.context._replace(span=span)
        self.budget.hold(len(code))
        outcome = self._run_text(str(code), span, expand_only=expand_only)
        self.context = outer
        return outcome

    def effect_here(self, line: str) -> Effect:
        walker = Walker(line, self.where)
        walker.budget, walker.folders = self.budget, self.folders
        self.budget.descend()
        walker.run_code(line, (0, len(line)))
        self.budget.depth -= 1
        return worst(command.effect for command in walker.commands)

    def _run_text(self, text: str, span: Span, *, expand_only: bool) -> Exits:
        problems: list[str] = []
        lexer = Lexer(text, self.budget, problems)
        if expand_only:
            self._substitute([lexer.expandable()])
            outcome = self.folders, self.folders
        else:
            script = lexer.script()
            outcome = self._run(script, script.shape)
        if problems:
            self.doubt(f"It cannot be read with certainty: {problems[0]}", span)
        return outcome

    def _redirect_group(self, redirects: Sequence[Redirect], *, is_first: bool) -> None:
        """Their files are judged with the group's first command; what they feed reaches all of it."""
        for redirect in redirects if is_first else ():
            self._redirect(redirect)
        self._feed_from(redirects)

    def _feed_from(self, redirects: Sequence[Redirect]) -> None:
        if (fed := self._input_of(redirects)) is not None:
            self.context = self.context._replace(input=fed)
        if self.context.listing and any(redirect.operator.startswith("<") for redirect in redirects):
            self.context = self.context._replace(listing=None)

    def _output_of(self, script: Script, shape: Shape, commands: Sequence[Command]) -> Sequence[AnyWord]:
        """What can be read of the output of a stage."""
        printed = [text for command in commands if (text := printed_by(command.words))]
        if isinstance(shape, int) and commands and commands[-1].words[0] in ("cat", "tee"):
            return self._input_of(script.items[shape].redirects) or self.context.input or printed
        return printed

    def _item(self, item: Item) -> Exits:
        span = self.context.span or item.span
        special = [word for word in item.words if type(word) is not str]
        if special:
            self._substitute(special)
        if item.kind == "loop":
            self._loop_over(item.words, span)
        if item.kind != "command":
            return self.folders, self.folders
        assigned = self.assigned
        for redirect in item.redirects:
            self._redirect(redirect)
        if item.redirects:
            self._feed_from(item.redirects)
        variants = expand_command(item.words, self.variables) if special else [cast("list[str]", item.words)]
        if item.assignments and item.words:
            self.assigned = dict(assigned)
        assignments = self._assignments(item, span) if item.assignments else ()
        passed, failed = self._run_variants(variants, assignments, span)
        if len(variants) > 1 or not item.words:
            self.listing = None
        if item.assignments and item.words:
            self.assigned = assigned
        return (failed, passed) if item.negated else (passed, failed)

    def _run_variants(self, variants: Sequence[Sequence[str]], assignments: Sequence[str], span: Span) -> Exits:
        before = self.folders
        passed, failed = NOWHERE
        for at, words in enumerate(variants):
            self.folders = before
            if at:
                self._doubt_assignments()
            if not words:
                if assignments:
                    self.add_command(assignments, False, span)
                return before, before
            is_function = words[0] in self.functions and type(words[0]) is str
            outcome = self._call(words, span) if is_function else self.run_command(words, span, assignments)
            passed, failed = (merged(passed, outcome[0]), merged(failed, outcome[1])) if at else outcome
        return passed, failed

    def _assignments(self, item: Item, span: Span) -> list[str]:
        written = []
        for name, word, appends in item.assignments:
            self._substitute([word])
            values = expand_text(word, self.variables)
            if appends and name in self.assigned:
                gap = " " if isinstance(word, Word) and values[0].count(" ") else ""
                values = [_joined(earlier, gap, values[0]) for earlier in self.assigned[name]]
            self.budget.hold(sum(map(len, values)))
            if (name, item.words[:1]) != ("IFS", ["read"]):
                self.note_change(name, is_exported=bool(item.words))
                self.assign_written(name, values, span)
            written.append(f"{name}={values[0]}")
        return written

    def _loop_over(self, words: Sequence[AnyWord], span: Span) -> None:
        name, *listed = words
        variables = self.variables
        values = [
            field for word in listed for each in expand_word(word, variables) for fields in each for field in fields
        ]
        for value in values:
            self.name_file("maybe", value, span)
        if len(values) > MAX_VALUES:
            values[MAX_VALUES - 1 :] = [Arg(f"${name}", None)]
        if isinstance(name, str):
            self.assigned.pop(name, None)
            self.assign(name, values or None, span)

    def _substitute(self, words: Sequence[AnyWord]) -> None:
        outer = self.context
        for word in words:
            if isinstance(word, Word):
                self._examine(word)
            if isinstance(word, Word) and word.scripts:
                if any(not isinstance(part, str) and part.source.startswith(">(") for part in word.parts):
                    self.context = outer._replace(input=())
                self.budget.descend()
                for script in word.scripts:
                    self._apart(script, script.shape)
                self.budget.depth -= 1
                self.context = outer

    def _examine(self, word: Word) -> None:
        """Look at each expansion for what would spoil the proof of a mild effect."""
        for part in word.parts:
            if isinstance(part, str):
                continue
            is_doubtful = evidence.shows_a_secret(part) or evidence.is_extended_glob(part)
            if evidence.is_arithmetic(part):
                is_doubtful = is_doubtful or evidence.evaluates_text(part, word, self.assigned)
                for name in evidence.assigned_by(part):
                    self.assign(
                        name,
                        [Arg("$((...))", None)] if part.source[1] != "{" else None,
                        self.context.span or (0, len(self.line)),
                    )
            for other in part.otherwise:
                if isinstance(other, Word):
                    self._examine(other)
            self.has_proof = self.has_proof and not is_doubtful

    def _redirect(self, redirect: Redirect) -> None:
        operator, target = redirect.operator, redirect.target
        self._substitute([target])
        if operator.startswith("<<"):
            return
        values = (
            [target]
            if isinstance(target, str)
            else [each for words in expand_command([target], self.variables) for each in words]
        )
        for value in values:
            # To zsh, `>!` is an operator.
            self.has_proof = self.has_proof and not (value.startswith("!") or (is_unknown(value) and value[1:2] != "("))
            if not (operator.endswith("&") and (operator == "<&" or not value.strip("0123456789-"))):
                role = "read" if operator == "<" else "rewrite" if operator == "<>" else "output"
                self.name_file(role, value if value != "-" else "./-", self.context.span or redirect.span)

    def _input_of(self, redirects: Sequence[Redirect]) -> Sequence[AnyWord] | None:
        """The text of heredocs and here-strings; nothing readable for any other input that is no plain file."""
        fed: list[AnyWord] | None = None
        for redirect in redirects:
            if redirect.operator.startswith("<<"):
                fed = fed or []
                fed.append(redirect.target)
            elif redirect.operator.startswith("<") and (
                redirect.operator == "<&"
                or not isinstance(redirect.target, str)
                or redirect.target.startswith("/dev/tcp")
            ):
                fed = fed or []
        return fed


def _joined(*pieces: str) -> str:
    return Arg("".join(pieces), None, True, any(map(is_unknown, pieces)))
