"""Follows a script through every branch, keeping track of the folder and the variables."""

from abc import abstractmethod
from collections.abc import Sequence

from permission_system.policy.accesses import Command, Pipeline
from permission_system.policy.shell.commands import CommandReader
from permission_system.policy.shell.state import Exits, Folders, merged
from permission_system.policy.shell.syntax import AnyWord, Group, Item, Redirect, Script, Shape
from permission_system.policy.shell.wrappers import positional
from permission_system.policy.verdict import Span

NOWHERE: Exits = ((), ())


class FlowReader(CommandReader):
    @abstractmethod
    def _item(self, item: Item) -> Exits: ...

    @abstractmethod
    def _redirect_group(self, redirects: Sequence[Redirect], *, is_first: bool) -> None: ...

    @abstractmethod
    def _output_of(self, script: Script, shape: Shape, commands: Sequence[Command]) -> Sequence[AnyWord]: ...

    def _run(self, script: Script, shape: Shape) -> Exits:
        outer = self.context
        if script.outer_redirects:
            self._redirect_group(script.outer_redirects.get(_first_item(shape), ()), is_first=isinstance(shape, int))
        if isinstance(shape, int):
            outcome = self._item(script.items[shape])
        else:
            outcome = _GROUPS[shape.kind](self, script, shape)
        self.context = outer
        return (merged(*outcome),) * 2 if script.negates_group else outcome

    def _run_from(self, folders: Folders, script: Script, shape: Shape) -> Exits:
        """What cannot be reached is judged all the same, but leads nowhere."""
        self.folders = folders or self.folders
        outcome = self._run(script, shape)
        return outcome if folders else NOWHERE

    def _sequence(self, script: Script, group: Group) -> Exits:
        outcome: Exits = self.folders, self.folders
        for shape in group.children:
            self.folders = merged(*outcome) or self.folders
            outcome = self._run(script, shape)
        return outcome

    def _chain(self, script: Script, group: Group) -> Exits:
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

    def _if(self, script: Script, group: Group) -> Exits:
        ends: Folders = ()
        untaken = self.folders
        self._doubt_assignments()
        for at in range(0, len(group.children) - 1, 2):
            taken, untaken = self._run_from(untaken, script, group.children[at])
            ends = merged(ends, merged(*self._run_from(taken, script, group.children[at + 1])))
        if len(group.children) % 2:
            untaken = merged(*self._run_from(untaken, script, group.children[-1]))
        return (merged(ends, untaken),) * 2

    def _case(self, script: Script, group: Group) -> Exits:
        ends = before = self.folders
        self._doubt_assignments()
        for shape in group.children:
            ends = merged(ends, merged(*self._run_from(before, script, shape)))
        return ends, ends

    def _loop(self, script: Script, group: Group) -> Exits:
        before = self.folders
        self._doubt_assignments()
        after = merged(before, merged(*self._sequence(script, group)))
        if set(after) != set(before) and all(folder.known for folder in before):
            # The next round starts where this one ended, and so on without end.
            after = self.folders = merged(after, (after[-1]._replace(known=False),))
            self._sequence(script, group)
        return after, after

    def _subshell(self, script: Script, group: Group) -> Exits:
        return self._apart(script, group.children[0])

    def _apart(self, script: Script, shape: Shape) -> Exits:
        """Run in a shell of its own, which leaves this one as it was."""
        folders, assigned, functions, earlier = self.folders, self.assigned, self.functions, self.earlier_folders
        self.assigned, self.functions, self.earlier_folders = assigned.copy(), functions.copy(), earlier[-8:]
        self._run(script, shape)
        self.folders, self.assigned, self.functions, self.earlier_folders = folders, assigned, functions, earlier
        return folders, folders

    def _pipeline(self, script: Script, group: Group) -> Exits:
        outer = self.context
        stages: list[Sequence[Command]] = []
        for shape in group.children:
            before = len(self.commands)
            self.listing = None
            if len(stages) < len(group.children) - 1:
                self.context = self.context._replace(is_piped=True)
                self._apart(script, shape)
                fed = self._output_of(script, shape, self.commands[before:])
                self.context = outer._replace(input=fed, listing=self.listing if isinstance(shape, int) else None)
            else:
                self._last_stage(script, shape)
            stages.append(self.commands[before:])
        first, last = script.items[_first_item(group)].span, stages[-1][-1].span if stages[-1] else None
        self.accesses.append(Pipeline(stages, outer.span or (first[0], (last or first)[1])))
        return self.folders, self.folders

    def _last_stage(self, script: Script, shape: Shape) -> None:
        """bash runs it in a shell of its own, and zsh in this one."""
        before = self.folders
        self._doubt_assignments()
        self.folders = merged(before, merged(*self._run(script, shape)))

    def _function(self, script: Script, group: Group) -> Exits:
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

    def _doubt_assignments(self) -> None:
        if self.context.certain:
            self.context = self.context._replace(certain=False)


_GROUPS = {
    "sequence": FlowReader._sequence,
    "chain": FlowReader._chain,
    "pipeline": FlowReader._pipeline,
    "subshell": FlowReader._subshell,
    "if": FlowReader._if,
    "case": FlowReader._case,
    "loop": FlowReader._loop,
    "function": FlowReader._function,
}


def _first_item(shape: Shape) -> int:
    while not isinstance(shape, int):
        shape = shape.children[0] if shape.children else -1
    return shape
