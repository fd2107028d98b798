"""Follows a command line through every branch, keeping track of the folder and the variables."""

from collections.abc import Sequence

from permission_system.policy.accesses import Access, Command, Pipeline
from permission_system.policy.shell.commands import CommandReader, positional
from permission_system.policy.shell.expansion import (
    MAX_VALUES,
    Arg,
    expand_command,
    expand_text,
    expand_word,
    is_unknown,
    printed_by,
)
from permission_system.policy.shell.lexer import Lexer
from permission_system.policy.shell.limits import MAX_BYTES
from permission_system.policy.shell.state import Folders, Outcome, Surroundings, merged
from permission_system.policy.shell.syntax import MARK, AnyWord, Group, Item, Redirect, Script, Shape, Word
from permission_system.policy.verdict import Span, Unreadable

_NOWHERE: Outcome = ((), ())


def accesses_of(line: str, where: Surroundings, workdir: str | None = None) -> list[Access]:
    """Everything that a command line would run, read and write. `workdir` acts as a leading `cd`."""
    if len(line) > MAX_BYTES // 4 and len(line.encode(errors="replace")) > MAX_BYTES:
        raise Unreadable("The command is longer than the limit of 1 MiB")
    walker = Walker(line, where)
    span = (0, len(line))
    if workdir:
        [folder] = expand_text(Word(workdir.replace(MARK, ""), (), ()), walker.variables)
        walker.name_file("folder", str(folder), span)
        walker.folders = walker.change_folder(str(folder))[0]
    walker.run_line(span)
    if any(command.needs_rule for command in walker.commands):
        return walker.accesses
    # A line with nothing else in it takes the catch-all.
    alone = [command._replace(needs_rule=True) for command in walker.commands]
    others = [access for access in walker.accesses if not isinstance(access, Command)]
    return [*(alone or [Command(line.strip(), (), True, span)]), *others]


class Walker(CommandReader):
    def run_line(self, span: Span) -> None:
        if MARK in self.line:
            self.doubt("It holds a NUL character, which hosts read in different ways", span)
        self._run_text(self.line.replace(MARK, ""), span, expand_only=False)

    def run_code(self, code: str, span: Span, *, expand_only: bool = False) -> Outcome:
        outer, self.context = self.context, self.context._replace(span=span)
        self.budget.spend(len(code) // 10)
        outcome = self._run_text(str(code), span, expand_only=expand_only)
        self.context = outer
        return outcome

    def _run_text(self, text: str, span: Span, *, expand_only: bool) -> Outcome:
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

    def _run(self, script: Script, shape: Shape) -> Outcome:
        if isinstance(shape, int):
            for redirect in script.outer_redirects.get(shape, ()):
                self._redirect(redirect)
            outcome = self._item(script.items[shape])
            if script.negates_group:
                outcome = (merged(*outcome),) * 2
            return outcome
        outer = self.context
        if script.outer_redirects and (fed := self._input_of(script.outer_redirects.get(_first_item(shape), ()))):
            self.context = outer._replace(input=fed)
        outcome = _GROUPS[shape.kind](self, script, shape)
        self.context = outer
        return outcome

    def _run_from(self, folders: Folders, script: Script, shape: Shape) -> Outcome:
        """What cannot be reached is judged all the same, but leads nowhere."""
        self.folders = folders or self.folders
        outcome = self._run(script, shape)
        return outcome if folders else _NOWHERE

    def _sequence(self, script: Script, group: Group) -> Outcome:
        outcome: Outcome = self.folders, self.folders
        for shape in group.children:
            self.folders = merged(*outcome) or self.folders
            outcome = self._run(script, shape)
        return outcome

    def _chain(self, script: Script, group: Group) -> Outcome:
        passed, failed = self._run(script, group.children[0])
        self._doubt_assignments()
        for operator, shape in zip(group.operators, group.children[1:], strict=True):
            if operator == "&&":
                passed, now_failed = self._run_from(passed, script, shape)
                failed = merged(failed, now_failed)
            else:
                now_passed, failed = self._run_from(failed, script, shape)
                passed = merged(passed, now_passed)
        return passed, failed

    def _if(self, script: Script, group: Group) -> Outcome:
        ends: Folders = ()
        untaken = self.folders
        self._doubt_assignments()
        for at in range(0, len(group.children) - 1, 2):
            taken, untaken = self._run_from(untaken, script, group.children[at])
            ends = merged(ends, merged(*self._run_from(taken, script, group.children[at + 1])))
        if len(group.children) % 2:
            untaken = merged(*self._run_from(untaken, script, group.children[-1]))
        return (merged(ends, untaken),) * 2

    def _case(self, script: Script, group: Group) -> Outcome:
        ends = before = self.folders
        self._doubt_assignments()
        for shape in group.children:
            ends = merged(ends, merged(*self._run_from(before, script, shape)))
        return ends, ends

    def _loop(self, script: Script, group: Group) -> Outcome:
        before = self.folders
        self._doubt_assignments()
        after = merged(before, merged(*self._sequence(script, group)))
        if set(after) != set(before) and all(folder.known for folder in before):
            # The next round starts where this one ended, and so on without end.
            after = self.folders = merged(after, (after[-1]._replace(known=False),))
            self._sequence(script, group)
        return after, after

    def _subshell(self, script: Script, group: Group) -> Outcome:
        return self._apart(script, group.children[0])

    def _apart(self, script: Script, shape: Shape) -> Outcome:
        """Run in a shell of its own, which leaves this one as it was."""
        folders, assigned, functions, earlier = self.folders, self.assigned, self.functions, self.earlier_folders
        self.assigned, self.functions, self.earlier_folders = dict(assigned), dict(functions), earlier[-8:]
        self._run(script, shape)
        self.folders, self.assigned, self.functions, self.earlier_folders = folders, assigned, functions, earlier
        return folders, folders

    def _pipeline(self, script: Script, group: Group) -> Outcome:
        outer = self.context
        stages: list[Sequence[Command]] = []
        for shape in group.children:
            before = len(self.commands)
            self._apart(script, shape)
            stages.append(self.commands[before:])
            self.context = outer._replace(input=self._output_of(script, shape, stages[-1]))
        first, last = script.items[_first_item(group)].span, stages[-1][-1].span if stages[-1] else None
        self.accesses.append(Pipeline(stages, outer.span or (first[0], (last or first)[1])))
        return self.folders, self.folders

    def _output_of(self, script: Script, shape: Shape, commands: Sequence[Command]) -> Sequence[str]:
        """What can be read of the output of a stage."""
        printed = [text for command in commands if (text := printed_by(command.words))]
        if isinstance(shape, int) and commands and commands[-1].words[0] in ("cat", "tee"):
            return self._input_of(script.items[shape].redirects) or self.context.input or printed
        return printed

    def _function(self, script: Script, group: Group) -> Outcome:
        name_at, body = group.children
        assert isinstance(name_at, int)
        head = script.items[name_at]
        name = head.words[0] if head.kind == "function" else None
        if name is None:
            self.doubt("It cannot be read with certainty: a function has an odd name", self.context.span or head.span)
            self._run(script, name_at)
        certain = self.context.certain
        self._doubt_assignments()
        # Its own name needs no rule inside it, and is not followed a second time.
        if isinstance(name, str) and certain:
            self.functions[name] = script, Group("sequence", ())
        self._apart(script, body)
        if isinstance(name, str) and certain:
            self.functions[name] = script, body
        return self.folders, self.folders

    def _call(self, words: Sequence[str], span: Span) -> Outcome:
        """A function that the line has defined is judged by its body, with these arguments."""
        name = words[0]
        script, body = self.functions[name]
        self._add_command(words, False, span, ())
        self.functions[name] = script, Group("sequence", ())
        self.assigned = self.assigned | positional(words[1:], first=1)
        before = self.folders
        self.budget.descend()
        after = merged(before, merged(*self._run(script, body)))
        self.budget.depth -= 1
        if name in self.functions:
            self.functions[name] = script, body
        return after, after

    def _doubt_assignments(self) -> None:
        if self.context.certain:
            self.context = self.context._replace(certain=False)

    def _item(self, item: Item) -> Outcome:
        span = self.context.span or item.span
        special = [word for word in item.words if type(word) is not str]
        if special:
            self._substitute(special)
        if item.kind == "loop":
            self._loop_over(item.words, span)
        if item.kind != "command":
            return self.folders, self.folders
        outer, assigned = self.context, self.assigned
        for redirect in item.redirects:
            self._redirect(redirect)
        if item.redirects and (fed := self._input_of(item.redirects)) is not None:
            self.context = outer._replace(input=fed)
        variants = expand_command(item.words, self.variables) if special else [item.words]
        if item.assignments and item.words:
            self.assigned = dict(assigned)
        assignments = self._assignments(item, span) if item.assignments else ()
        passed, failed = self._run_variants(variants, assignments, span)  # type: ignore[arg-type]
        self.context = outer
        if item.assignments and item.words:
            self.assigned = assigned
        return (failed, passed) if item.negated else (passed, failed)

    def _run_variants(self, variants: Sequence[Sequence[str]], assignments: Sequence[str], span: Span) -> Outcome:
        before = self.folders
        passed, failed = _NOWHERE
        for at, words in enumerate(variants):
            self.folders = before
            if at:
                self._doubt_assignments()
            if not words:
                if assignments:
                    self._add_command(assignments, False, span, ())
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
        for word in words:
            for script in word.scripts if isinstance(word, Word) else ():
                outer = self.context
                if any(not isinstance(part, str) and part.source.startswith(">(") for part in word.parts):  # type: ignore[union-attr]
                    self.context = outer._replace(input=())
                self.budget.descend()
                self._apart(script, script.shape)
                self.budget.depth -= 1
                self.context = outer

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
            if not (operator.endswith("&") and (operator == "<&" or not value.strip("0123456789-"))):
                role = "read" if operator == "<" else "rewrite" if operator == "<>" else "output"
                self.name_file(role, value if value != "-" else "./-", self.context.span or redirect.span)

    def _input_of(self, redirects: Sequence[Redirect]) -> Sequence[str] | None:
        """The text of heredocs and here-strings; nothing readable for any other input that is no plain file."""
        fed: list[str] | None = None
        for redirect in redirects:
            if redirect.operator.startswith("<<"):
                fed = [*(fed or ()), *expand_text(redirect.target, self.variables)]
            elif redirect.operator.startswith("<") and (
                redirect.operator == "<&"
                or not isinstance(redirect.target, str)
                or redirect.target.startswith("/dev/tcp")
            ):
                fed = fed or []
        return fed


_GROUPS = {
    "sequence": Walker._sequence,
    "chain": Walker._chain,
    "pipeline": Walker._pipeline,
    "subshell": Walker._subshell,
    "if": Walker._if,
    "case": Walker._case,
    "loop": Walker._loop,
    "function": Walker._function,
}


def _first_item(shape: Shape) -> int:
    while not isinstance(shape, int):
        shape = shape.children[0] if shape.children else -1
    return shape


def _joined(*pieces: str) -> str:
    return Arg("".join(pieces)[:MAX_BYTES], None, True, any(map(is_unknown, pieces)))
