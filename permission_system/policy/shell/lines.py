"""Turns a command line into accesses: parses it, follows every branch, and expands each item."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from permission_system.policy import paths
from permission_system.policy.accesses import Access, Command, Pipeline
from permission_system.policy.effects import MILD, Effect, worst
from permission_system.policy.effects.entries import FindProgram
from permission_system.policy.shell import effects, expansion, syntax
from permission_system.policy.shell.commands import CommandReader
from permission_system.policy.shell.expansion import Arg, expand_command, expand_text, expand_word, is_unknown
from permission_system.policy.shell.lexer import Lexer
from permission_system.policy.shell.state import CallSite, Exits, Folders, merged
from permission_system.policy.shell.syntax import AnyWord, Group, Redirect, Script, ScriptItem, Shape, Word
from permission_system.policy.shell.wrappers import positional
from permission_system.policy.verdict import Span, Unreadable

_NOWHERE: Exits = ((), ())
_NO_FOLDER = "/nonexistent"
_NO_ENVIRONMENT = paths.Environment(_NO_FOLDER, _NO_FOLDER, _NO_FOLDER, _NO_FOLDER, "", ())


def accesses_of(line: str, where: CallSite, workdir: str | None = None) -> list[Access]:
    """Everything that a command line would run, read and write. `workdir` acts as a leading `cd`."""
    if len(line) > syntax.MAX_BYTES // 4 and len(line.encode(errors="replace")) > syntax.MAX_BYTES:
        raise Unreadable("The command is longer than the limit of 1 MiB")
    reader = LineReader(line, where)
    span = (0, len(line))
    if workdir:
        folder = paths.expand_home(workdir, where.home)
        reader.name_file("folder", folder, span)
        reader.folders = reader.folders_at(folder)
    if syntax.MARK in line:
        reader.add_unknown_code("It holds a NUL character, which hosts read in different ways", span)
    reader.run_text(line.replace(syntax.MARK, ""), span)
    for command in reader.commands:
        if command.needs_rule:
            break
    else:
        reader.accesses.append(Command(line.strip(), (), True, span))
    if "$" in line and effects.differs_in_zsh(line, reader.assigned):
        reader.has_proof = False
    if reader.sets_environment or not reader.has_proof:
        commands = [each for each in reader.accesses if type(each) is Command]
        for command in reader.environment_readers if reader.has_proof else commands:
            command.effect = "unknown" if command.effect in MILD else command.effect
    return reader.accesses


def effect_of_line(line: str, find_added: FindProgram) -> Effect:
    """The worst that a line does, wherever it is run."""
    where = CallSite(_NO_FOLDER, _NO_FOLDER, _NO_FOLDER, _NO_ENVIRONMENT, find_added)
    return worst(each.effect for each in accesses_of(line, where) if type(each) is Command)


class LineReader(CommandReader):
    """Reads a script. Each method that runs part of one returns the folders that the shell may be left in."""

    def run_code(self, code: str, span: Span, *, expand_only: bool = False) -> Exits:
        outer = self.nest()
        self.context.span = span
        self.budget.spend(characters=len(code))
        outcome = self.run_text(str(code), span, expand_only=expand_only)
        self.context = outer
        return outcome

    def effect_here(self, line: str) -> Effect:
        reader = LineReader(line, self.where)
        reader.budget, reader.folders = self.budget, self.folders
        self.budget.descend()
        reader.run_code(line, (0, len(line)))
        self.budget.depth -= 1
        return worst(command.effect for command in reader.commands)

    def run_text(self, text: str, span: Span, *, expand_only: bool = False) -> Exits:
        problems: list[str] = []
        lexer = Lexer(text, self.budget, problems)
        if expand_only:
            self._substitute(lexer.expandable())
            outcome = self.folders, self.folders
        else:
            script = lexer.script()
            outcome = self._run(script, script.shape)
        if problems:
            self.add_unknown_code(f"It cannot be read with certainty: {problems[0]}", span)
        return outcome

    def _run(self, script: Script, shape: Shape) -> Exits:
        outer = self.context
        if script.outer_redirects:
            self._redirect_group(script.outer_redirects.get(_first_item(shape), ()), is_first=isinstance(shape, int))
        exits = self._item(script.items[shape]) if isinstance(shape, int) else _GROUPS[shape.kind](self, script, shape)
        self.context = outer
        return (merged(*exits),) * 2 if script.negates_group else exits

    def _run_from(self, folders: Folders, script: Script, shape: Shape) -> Exits:
        """What cannot be reached is judged all the same, but leads nowhere."""
        self.folders = folders or self.folders
        outcome = self._run(script, shape)
        return outcome if folders else _NOWHERE

    def _sequence(self, script: Script, group: Group) -> Exits:
        outcome: Exits = self.folders, self.folders
        for shape in group.children:
            self.folders = merged(*outcome) or self.folders
            outcome = self._run(script, shape)
        return outcome

    def _chain(self, script: Script, group: Group) -> Exits:
        passed, failed = self._run(script, group.children[0])
        self._enter_branch()
        for at, operator in enumerate(group.operators, 1):
            shape = group.children[at]
            if operator == "&&":
                passed, now_failed = self._run_from(passed, script, shape)
                failed = merged(failed, now_failed)
            else:
                now_passed, failed = self._run_from(failed, script, shape)
                passed = merged(passed, now_passed)
        return passed, failed

    def _if(self, script: Script, group: Group) -> Exits:
        ends: Folders = ()
        untaken = self.folders
        self._enter_branch()
        for at in range(0, len(group.children) - 1, 2):
            taken, untaken = self._run_from(untaken, script, group.children[at])
            ends = merged(ends, merged(*self._run_from(taken, script, group.children[at + 1])))
        if len(group.children) % 2:
            untaken = merged(*self._run_from(untaken, script, group.children[-1]))
        return (merged(ends, untaken),) * 2

    def _case(self, script: Script, group: Group) -> Exits:
        ends = before = self.folders
        self._enter_branch()
        for shape in group.children:
            ends = merged(ends, merged(*self._run_from(before, script, shape)))
        return ends, ends

    def _loop(self, script: Script, group: Group) -> Exits:
        before = self.folders
        self._enter_branch()
        after = merged(before, merged(*self._sequence(script, group)))
        if set(after) != set(before) and all(folder.known for folder in before):
            # The next round starts where this one ended, and so on without end.
            after = self.folders = merged(after, (after[-1]._replace(known=False),))
            self._sequence(script, group)
        return after, after

    def _subshell(self, script: Script, group: Group) -> Exits:
        return self._run_in_subshell(script, group.children[0])

    def _run_in_subshell(self, script: Script, shape: Shape) -> Exits:
        """Run in a shell of its own, which leaves this one as it was."""
        folders, assigned, functions, earlier = self.folders, self.assigned, self.functions, self.earlier_folders
        self.assigned, self.functions, self.earlier_folders = assigned.copy(), functions.copy(), earlier[-8:]
        self._run(script, shape)
        self.folders, self.assigned, self.functions, self.earlier_folders = folders, assigned, functions, earlier
        return folders, folders

    def _pipeline(self, script: Script, group: Group) -> Exits:
        """bash runs the last stage in a shell of its own, like the others, and zsh runs it in this one."""
        outer, before = self.nest(), self.folders
        stages: list[Sequence[Command]] = []
        context = self.context
        context.is_piped = True
        for shape in group.children[:-1]:
            start, self.listing = len(self.commands), None
            self._run_in_subshell(script, shape)
            stages.append(self.commands[start:])
            context.input = self._output_of(script, shape, stages[-1])
            context.listing = self.listing if isinstance(shape, int) else None
        start, self.listing = len(self.commands), None
        context.is_piped, context.certain = outer.is_piped, False
        self.folders = merged(before, merged(*self._run(script, group.children[-1])))
        stages.append(self.commands[start:])
        first, last = script.items[_first_item(group)].span, stages[-1][-1].span if stages[-1] else None
        self.accesses.append(Pipeline(stages, outer.span or (first[0], (last or first)[1])))
        return self.folders, self.folders

    def _function(self, script: Script, group: Group) -> Exits:
        name_at, body = group.children
        assert isinstance(name_at, int)
        head = script.items[name_at]
        name = head.words[0] if head.kind == "function" else None
        if name is None:
            self.add_unknown_code(
                "It cannot be read with certainty: a function has an odd name", self.context.span or head.span
            )
            self._run(script, name_at)
        certain = self.context.certain
        self._enter_branch()
        # Its own name needs no rule inside it, and is not followed a second time.
        if isinstance(name, str) and certain:
            self.functions[name] = script, Group("sequence", ())
        self._run_in_subshell(script, body)
        if isinstance(name, str) and certain:
            self.functions[name] = script, body
        return self.folders, self.folders

    def _call(self, words: Sequence[str], span: Span) -> Exits:
        """A function that the line has defined is judged by its body, with these arguments."""
        name = words[0]
        script, body = self.functions[name]
        self.add_command(words, False, span)
        self.functions[name] = script, Group("sequence", ())
        self.assigned = self.assigned | positional(words[1:], first=1)
        before = self.folders
        self.budget.descend()
        after = merged(before, merged(*self._run(script, body)))
        self.budget.depth -= 1
        self.listing = None
        if name in self.functions:
            self.functions[name] = script, body
        return after, after

    def _enter_branch(self) -> None:
        """What follows may not run, so a variable that it sets may also keep its earlier value."""
        if self.context.certain:
            self.nest()
            self.context.certain = False

    def _redirect_group(self, redirects: Sequence[Redirect], *, is_first: bool) -> None:
        """Their files are judged with the group's first command; what they feed reaches all of it."""
        for redirect in redirects if is_first else ():
            self._redirect(redirect)
        self._feed_from(redirects)

    def _feed_from(self, redirects: Sequence[Redirect]) -> None:
        if (fed := _input_of(redirects)) is not None:
            self.nest()
            self.context.input = fed
        if self.context.listing and any(redirect.operator.startswith("<") for redirect in redirects):
            self.nest()
            self.context.listing = None

    def _output_of(self, script: Script, shape: Shape, commands: Sequence[Command]) -> Sequence[AnyWord]:
        """What can be read of the output of a stage."""
        printed = []
        for command in commands:
            if text := expansion.printed_by(command.words):
                printed.append(text)
        if isinstance(shape, int) and commands and commands[-1].words[0] in ("cat", "tee"):
            return _input_of(script.items[shape].redirects) or self.context.input or printed
        return printed

    def _item(self, item: ScriptItem) -> Exits:
        span, words = self.context.span or item.span, item.words
        expands = Word in map(type, words)
        if expands:
            for word in words:
                if type(word) is Word:
                    self._substitute(word)
        if item.kind != "command":
            if item.kind == "loop":
                self._loop_over(words, span)
            return self.folders, self.folders
        assigned = self.assigned
        if item.redirects:
            for redirect in item.redirects:
                self._redirect(redirect)
            self._feed_from(item.redirects)
        variants: Sequence[Any] = expand_command(words, self) if expands else [words]
        is_temporary = item.assignments and words  # as in `NAME=VALUE command`
        if is_temporary:
            self.assigned = dict(assigned)
        assignments = self._assignments(item, span) if item.assignments else ()
        if len(variants) == 1 and words:
            outcome = self._run_words(variants[0], assignments, span)
        else:
            outcome = self._run_variants(variants, assignments, span)
            self.listing = None
        if is_temporary:
            self.assigned = assigned
        return (outcome[1], outcome[0]) if item.negated else outcome

    def _run_variants(self, variants: Sequence[Sequence[str]], assignments: Sequence[str], span: Span) -> Exits:
        """Read a command once for each list of words that it may expand to."""
        before = self.folders
        passed, failed = _NOWHERE
        for at, words in enumerate(variants):
            self.folders = before
            if at:
                self._enter_branch()
            outcome = self._run_words(words, assignments, span)
            if not words:
                return outcome
            passed, failed = (merged(passed, outcome[0]), merged(failed, outcome[1])) if at else outcome
        return passed, failed

    def _run_words(self, words: Sequence[str], assignments: Sequence[str], span: Span) -> Exits:
        if not words:
            if assignments:
                self.add_command(assignments, False, span)
            return self.folders, self.folders
        if words[0] in self.functions and type(words[0]) is str:
            return self._call(words, span)
        return self.run_command(words, span, assignments)

    def _assignments(self, item: ScriptItem, span: Span) -> list[str]:
        written = []
        for name, word, appends in item.assignments:
            self._substitute(word)
            values = expand_text(word, self)
            if appends and name in self.assigned:
                gap = " " if isinstance(word, Word) and values[0].count(" ") else ""
                values = [_joined(earlier, gap, values[0]) for earlier in self.assigned[name]]
            self.budget.spend(characters=sum(map(len, values)))
            if (name, item.words[:1]) != ("IFS", ["read"]):
                self.note_change(name, is_exported=bool(item.words))
                self.assign_written(name, values, span)
            written.append(f"{name}={values[0]}")
        return written

    def _loop_over(self, words: Sequence[AnyWord], span: Span) -> None:
        name, *listed = words
        expanded = (each for word in listed for each in expand_word(word, self))
        values = [field for each in expanded for fields in each for field in fields]
        for value in values:
            self.name_file("maybe", value, span)
        if len(values) > expansion.MAX_VALUES:
            values[expansion.MAX_VALUES - 1 :] = [Arg(f"${name}", None)]
        if isinstance(name, str):
            self.assigned.pop(name, None)
            self.assign(name, values or None, span)

    def _substitute(self, word: AnyWord) -> None:
        """Read the scripts that expanding a word runs."""
        if isinstance(word, str):
            return
        self._examine(word)
        if word.scripts:
            outer = self.context
            if any(not isinstance(part, str) and part.source.startswith(">(") for part in word.parts):
                self.nest()
                self.context.input = ()
            self.budget.descend()
            for script in word.scripts:
                self._run_in_subshell(script, script.shape)
            self.budget.depth -= 1
            self.context = outer

    def _examine(self, word: Word) -> None:
        """Note the variables that each expansion sets, and whether it spoils the proof of a mild effect."""
        for part in word.parts:
            if isinstance(part, str):
                continue
            self.has_proof = not effects.spoils_proof(part, word, self.assigned) and self.has_proof
            for name in effects.assigned_by(part):
                number = None if part.source[1] == "{" else [Arg("$((...))", None)]
                self.assign(name, number, self.context.span or (0, len(self.line)))
            for other in part.otherwise:
                if isinstance(other, Word):
                    self._examine(other)

    def _redirect(self, redirect: Redirect) -> None:
        operator, target = redirect.operator, redirect.target
        self._substitute(target)
        if operator.startswith("<<"):
            return
        for value in [target] if isinstance(target, str) else chain.from_iterable(expand_command([target], self)):
            is_computed_file = is_unknown(value) and value[1:2] != "("
            if is_computed_file or value.startswith("!"):  # to zsh, `>!` is an operator
                self.has_proof = False
            is_descriptor = operator == "<&" or (operator.endswith("&") and not value.strip("0123456789-"))
            if not is_descriptor:
                role = "read" if operator == "<" else "rewrite" if operator == "<>" else "output"
                self.name_file(role, value if value != "-" else "./-", self.context.span or redirect.span)


def _input_of(redirects: Sequence[Redirect]) -> Sequence[AnyWord] | None:
    """The text of heredocs and here-strings; nothing readable for any other input that is no plain file."""
    texts: list[AnyWord] | None = None
    for redirect in redirects:
        if redirect.operator[0] == "<" and not _is_plain_file(redirect):
            texts = texts or []
            texts += [redirect.target] if redirect.operator.startswith("<<") else []
    return texts


def _is_plain_file(redirect: Redirect) -> bool:
    target = redirect.target
    return redirect.operator in ("<", "<>") and isinstance(target, str) and not target.startswith("/dev/tcp")


def _joined(*pieces: str) -> str:
    return Arg("".join(pieces), None, True, any(map(is_unknown, pieces)))


def _first_item(shape: Shape) -> int:
    while not isinstance(shape, int):
        shape = shape.children[0] if shape.children else -1
    return shape


_GROUPS = {
    "sequence": LineReader._sequence,
    "chain": LineReader._chain,
    "pipeline": LineReader._pipeline,
    "subshell": LineReader._subshell,
    "if": LineReader._if,
    "case": LineReader._case,
    "loop": LineReader._loop,
    "function": LineReader._function,
}
