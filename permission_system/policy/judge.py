"""Looks each access up in a rulebook."""

from collections.abc import Sequence

from permission_system.policy import hosts, paths
from permission_system.policy.accesses import (
    ADRIFT,
    CHANGE,
    EITHER,
    EXPANDED,
    GUESS,
    READ,
    WRITE,
    Access,
    Command,
    File,
    Name,
    Overflow,
    Pipeline,
)
from permission_system.policy.layers import Rule
from permission_system.policy.protection import Protection
from permission_system.policy.rulebook import Rulebook
from permission_system.policy.rules import PathRules
from permission_system.policy.verdict import SELF_PROTECTION, UNKNOWN_CODE, Finding, Span

_DIRECTIONS = {bare: [(READ, f"{bare}_read"), (WRITE, f"{bare}_write")] for bare in ("path", "external_directory")}

_BUILT_IN = (UNKNOWN_CODE, SELF_PROTECTION)


class Judge:
    """One call against one rulebook. `tool` is the host's own name for the tool, in lower case."""

    __slots__ = ("book", "findings", "infrastructure", "line", "project", "protection", "skipped", "tool")

    def __init__(
        self, book: Rulebook, project: str, protection: Protection, infrastructure: PathRules, tool: str, line: str
    ) -> None:
        self.book = book
        self.project = project
        self.protection = protection
        self.infrastructure = infrastructure
        self.tool = tool
        self.line = line
        self.findings: list[Finding] = []
        self.skipped = False
        """Whether `piInfrastructureReadPaths` spared the call an ask or a deny."""

    def weigh(self, accesses: Sequence[Access]) -> list[Finding]:
        for access in accesses:
            if type(access) is Command:
                self._command(access)
            elif type(access) is File:
                self._file(access)
            elif type(access) is Pipeline:
                self._pipeline(access)
            elif type(access) is Name:
                self._name(access)
            elif type(access) is Overflow:
                self._overflow(access)
            elif type(access) is Finding:
                self.findings.append(access)
        return self.findings

    def _add(self, surface: str, value: str, rule: Rule, span: Span | None, aliases: tuple[str, ...] = ()) -> None:
        _, pattern, action, reason, origin, file = rule
        self.findings.append(Finding(surface, value, action, pattern, origin, file, reason, span, aliases))

    def _name(self, name: Name) -> None:
        rules = self.book.names(name.surface, self.tool)
        # A file tool without a path has nothing for a path pattern to match.
        match = -1 if name.surface in hosts.FILE_TOOLS else rules.last((name.value, *name.aliases), name.others)
        self._add(name.surface, name.value, rules.winner(match) or self.book.fallback, None, name.aliases)

    def _command(self, command: Command) -> None:
        rules = self.book.commands
        if not command.words and any(
            each.surface == "bash" and each.pattern not in _BUILT_IN for each in self.findings
        ):
            return  # a rule has named something in the line, so it does not take the catch-all
        match, aliases = rules.last(command)
        if command.needs_rule or match > rules.catch_all:
            self._add("bash", command.plain, rules.winner(match) or self.book.fallback, command.span, aliases)
        if (feared := rules.feared(command, match)) is not None:
            reason = f"Its subcommand is computed, and may be the one that '{feared.pattern}' names"
            self._add("bash", self.line, Rule("bash", UNKNOWN_CODE, "ask", reason), command.span)

    def _pipeline(self, pipeline: Pipeline) -> None:
        if rule := self.book.commands.spanning(pipeline):
            value = " | ".join(stage[0].plain for stage in pipeline.stages if stage)
            self._add("bash", value, rule, pipeline.span)

    def _overflow(self, overflow: Overflow) -> None:
        sets = [*self.book.directed.values(), *(self.book.files(tool, tool) for tool in ("read", "write", "edit"))]
        if any(rules.strict for rules in sets):
            rule = Rule("path", UNKNOWN_CODE, "ask", "It matches too many files to check each against the path rules")
            self._add("path", overflow.pattern, rule, overflow.span)

    def _file(self, file: File) -> None:
        path, base, use, surface, span = file
        if paths.is_stream(path):
            if surface and span is None:
                self._add(surface, path, Rule(surface, None, "allow"), span)
            return
        folded = paths.fold(path, base)
        real = folded if use & GUESS and "/" not in path else paths.resolve(path, base)  # no such name exists
        if surface:
            rules = self.book.files(surface, self.tool if span is None else surface)
            self._add(surface, real, rules.winner(rules.last(real, folded)) or self.book.fallback, span)
        if floor := self.protection.finding(file, real, folded):
            self.findings.append(floor)
        if self.book.objects_to_paths:
            self._directed("path", file, real, folded, None)
        if use & ADRIFT or not paths.is_within(real, self.project):
            self._outside(file, real, folded)
        if use & READ and (span or not surface):
            self._named_under("read", real, folded, span)
        if use & CHANGE == CHANGE and (span or not surface):
            for tool in ("write", "edit"):
                if tool != surface:
                    self._named_under(tool, real, folded, span)

    def _outside(self, file: File, real: str, folded: str) -> None:
        before = len(self.findings)
        if file.use & ADRIFT:  # no pattern can vouch for it, though one may object to the guess
            self._directed("external_directory", file, file.path, folded, self.book.fallback)
        else:
            self._directed("external_directory", file, real, folded, self.book.fallback)
        if file.span is None and file.surface in hosts.READING_TOOLS and self.infrastructure.last(real, real) >= 0:
            self.skipped = self.skipped or any(finding.action != "allow" for finding in self.findings[before:])
            del self.findings[before:]

    def _directed(self, bare: str, file: File, real: str, folded: str, fallback: Rule | None) -> None:
        use, directed = file.use, self.book.directed
        directions = _DIRECTIONS[bare]
        merged = use & EITHER == EITHER and directed[directions[0][1]] is directed[directions[1][1]]
        for way, surface in directions:
            if use & way:
                rules = directed[surface]
                match = rules.last(real, folded)
                rule = None if use & GUESS and match <= rules.catch_all else rules.winner(match) or fallback
                # On `path`, allow means only "no objection".
                if rule and (rule.action != "allow" or (fallback and not use & (GUESS | EXPANDED))):
                    self._add(bare if merged else surface, real, rule, file.span)
                if merged:
                    break

    def _named_under(self, tool: str, real: str, folded: str, span: Span | None) -> None:
        rules = self.book.files(tool, tool)
        if rules.strict and (match := rules.last(real, folded)) in rules.strict:
            self._add(tool, real, rules.rules[match], span)
