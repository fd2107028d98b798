"""Looks each access up in a rulebook."""

import os
from collections.abc import Sequence

from permission_system.policy import hosts, paths, repository, searches, secrets
from permission_system.policy.accesses import (
    CHANGE,
    COMPUTED,
    EITHER,
    EXPANDED,
    GUESS,
    NAMED,
    READ,
    SHOW,
    UNKNOWN_BASE,
    WRITE,
    Access,
    Command,
    File,
    Name,
    Overflow,
    Pipeline,
    Search,
)
from permission_system.policy.effects import Effect
from permission_system.policy.effects.files import is_editable
from permission_system.policy.protection import Protection
from permission_system.policy.rules import PathRules, Rule
from permission_system.policy.ruleset import RuleSet
from permission_system.policy.verdict import SEARCH, SELF_PROTECTION, UNKNOWN_CODE, Finding, Span

_DIRECTIONS = {bare: [(READ, f"{bare}_read"), (WRITE, f"{bare}_write")] for bare in ("path", "external_directory")}

_MOST_DENIED = 30
_BUILT_IN = (UNKNOWN_CODE, SELF_PROTECTION)


class Evaluator:
    """One call against one rulebook. `tool` is the host's own name for the tool, in lower case."""

    __slots__ = ("book", "findings", "infrastructure", "line", "project", "protection", "skipped", "tool")

    def __init__(
        self, book: RuleSet, project: str, protection: Protection, infrastructure: PathRules, tool: str, line: str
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
            elif type(access) is Search:
                self._search(access)
            elif type(access) is Overflow:
                self._overflow(access)
            elif type(access) is Finding:
                self.findings.append(access)
        return self.findings

    def _add(
        self,
        surface: str,
        value: str,
        rule: Rule,
        span: Span | None,
        effect: Effect | None = None,
        aliases: tuple[str, ...] = (),
        line: str | None = None,
    ) -> None:
        _, pattern, action, reason, origin, file, deferred, always, _ = rule
        self.findings.append(
            Finding(
                surface, value, action, pattern, origin, file, reason, span, aliases, effect, deferred, always, line
            )
        )

    def _name(self, name: Name) -> None:
        rules = self.book.names(name.surface, self.tool)
        # A file tool without a path has nothing for a path pattern to match.
        match = -1 if name.surface in hosts.FILE_TOOLS else rules.last((name.value, *name.aliases), name.others)
        self._add(
            name.surface, name.value, self.book.decide(rules, match, name.effect), None, name.effect, name.aliases
        )

    def _command(self, command: Command) -> None:
        rules = self.book.commands
        if not command.words and any(
            each.surface == "bash" and each.pattern not in _BUILT_IN for each in self.findings
        ):
            return  # a rule has named something in the line, so it does not take the catch-all
        match, aliases = rules.last(command)
        if command.needs_rule or match > rules.catch_all:
            rule = self.book.decide(rules, match, command.effect) if command.needs_rule else rules.rules[match]
            self._add("bash", command.plain, rule, command.span, command.effect, aliases, command.line)
        if (possible_match := rules.possible_match(command, match)) is not None:
            reason = f"Its subcommand is computed, and may be the one that '{possible_match.pattern}' names"
            self._add("bash", self.line, Rule("bash", UNKNOWN_CODE, "ask", reason), command.span, "unknown")

    def _pipeline(self, pipeline: Pipeline) -> None:
        if rule := self.book.commands.spanning(pipeline):
            value = " | ".join(stage[0].plain for stage in pipeline.stages if stage)
            self._add("bash", value, rule, pipeline.span)

    def _overflow(self, overflow: Overflow) -> None:
        sets = [*self.book.directed.values(), *(self.book.files(tool, tool) for tool in ("read", "write", "edit"))]
        objecting = (rules.rules[at] for rules in sets for at in rules.strict)
        if any(not (rule.secret and overflow.use & NAMED) for rule in objecting):
            rule = Rule("path", UNKNOWN_CODE, "ask", "It matches too many files to check each against the path rules")
            self._add("path", overflow.pattern, rule, overflow.span)

    def _search(self, search: Search) -> None:
        """A refusal costs no prompt, and it says how to search again without the files."""
        surface, tool = ("path_write", "edit") if search.changes else ("path_read", "read")
        sets = [self.book.directed[surface], self.book.files(tool, tool)]
        hints = sets[0].hints(search.root) | (sets[1].hints(search.root) - {""})
        if search.links == "all":
            hints |= sets[0].hints("/")
        denied: dict[str, Rule] = {}
        try:
            if floor := self.protection.search_finding(search):
                self.findings.append(floor)
                return
            for path in searches.reached(search, list(hints), self.project) if hints else ():
                real = paths.resolve(path, search.root)
                if real != path and not paths.is_within(real, self.project):
                    self._outside(File(path, search.root, READ | EXPANDED, None, search.span), real, path)
                if (rule := self._denying(sets, real, path)) and not os.path.isdir(real):
                    denied[path] = rule
                if len(denied) == _MOST_DENIED:
                    break
        except searches.TooManyFiles:
            reason = "It goes through too many files to check each against the path rules"
            self._add(surface, search.root, Rule("path", UNKNOWN_CODE, "ask", reason), search.span)
        if denied:
            first = min(denied)
            reason = _how_to_leave_out(denied, search.advice)
            rule = denied[first]._replace(pattern=SEARCH, action="ask" if search.changes else "deny", reason=reason)
            self._add(surface, first, rule._replace(always=search.changes), search.span)

    def _denying(self, sets: list[PathRules], real: str, path: str) -> Rule | None:
        general, own = sets
        rule = general.winner(general.last(real, path))
        if rule and rule.action == "deny" and (not rule.secret or secrets.hinders_a_search(real, self.project)):
            return rule
        return own.rules[match] if (match := own.last(real, path)) in own.denying else None

    def _computed(self, file: File) -> None:
        """No path rule can be checked against it, so no allow rule can vouch for it."""
        shows, removes = file.use & SHOW == SHOW, file.use & CHANGE == CHANGE and file.use & READ
        ways = ["path_read"] * shows + ["path_read", "path_write"] * bool(removes)
        if any(self.book.directed[way].denying for way in ways) or (shows and self.book.files("read", "read").denying):
            reason = f"Which file '{file.path[:80]}' is cannot be known yet, and a path rule denies some"
            rule = Rule("bash", UNKNOWN_CODE, "ask", reason, deferred=self.book.fallback.deferred)
            self._add("bash", self.line, rule, file.span, "unknown")

    def _file(self, file: File) -> None:
        path, base, use, surface, span = file
        if paths.is_stream(path):
            if surface and span is None:
                self._add(surface, path, Rule(surface, None, "allow"), span, "read")
            return
        folded = paths.fold(path, base)
        real = folded if use & GUESS and "/" not in path else paths.resolve(path, base)  # no such name exists
        if surface:
            rules = self.book.files(surface, self.tool if span is None else surface)
            effect = self._effect_on(real, use)
            self._add(surface, real, self.book.decide(rules, rules.last(real, folded), effect), span, effect)
        if use & COMPUTED and not use & EXPANDED:
            self._computed(file)
        if floor := self.protection.finding(file, real, folded):
            self.findings.append(floor)
        if self.book.objects_to_paths:
            self._directed("path", file, real, folded, None)
        if use & UNKNOWN_BASE or not paths.is_within(real, self.project):
            self._outside(file, real, folded)
        if use & READ and (span or not surface):
            self._named_under("read", real, folded, span)
        if use & CHANGE == CHANGE and (span or not surface):
            for tool in ("write", "edit"):
                if tool != surface:
                    self._named_under(tool, real, folded, span)

    def _effect_on(self, real: str, use: int) -> Effect:
        if not use & WRITE:
            return "read"
        return "edit" if not use & COMPUTED and is_editable(real, self.project, self.book.home) else "unknown"

    def _outside(self, file: File, real: str, folded: str) -> None:
        if not file.use & UNKNOWN_BASE and (twin := self._in_this_checkout(real)):
            self._directed("path", file, real, twin, None)
            if file.use & CHANGE != CHANGE:
                return
        before = len(self.findings)
        if file.use & UNKNOWN_BASE:  # no pattern can vouch for it, though one may object to the guess
            self._directed("external_directory", file, file.path, folded, self.book.fallback)
        else:
            self._directed("external_directory", file, real, folded, self.book.fallback)
        if file.span is None and file.surface in hosts.READING_TOOLS and self.infrastructure.last(real, real) >= 0:
            self.skipped = self.skipped or any(finding.action != "allow" for finding in self.findings[before:])
            del self.findings[before:]

    def _in_this_checkout(self, real: str) -> str | None:
        """The same path here, if it is in another worktree of the project."""
        inside = [each for each in repository.checkouts(self.project) if paths.is_within(real, each)]
        return self.project + real[len(max(inside, key=len)) :] if inside else None

    def _directed(self, bare: str, file: File, real: str, folded: str, fallback: Rule | None) -> None:
        use, directed = file.use, self.book.directed
        directions = _DIRECTIONS[bare]
        merged = use & EITHER == EITHER and directed[directions[0][1]] is directed[directions[1][1]]
        for way, surface in directions:
            if use & way:
                rules = directed[surface]
                match = rules.last(real, folded)
                rule = None if use & GUESS and match <= rules.catch_all else rules.winner(match) or fallback
                if rule and rule.secret:
                    rule = secrets.ruling(rule, file, real, self.project)
                # On `path`, allow means only "no objection".
                if rule and (rule.action != "allow" or (fallback and not use & (GUESS | EXPANDED))):
                    self._add(bare if merged else surface, real, rule, file.span)
                if merged:
                    break

    def _named_under(self, tool: str, real: str, folded: str, span: Span | None) -> None:
        rules = self.book.files(tool, tool)
        match = rules.last(real, folded) if rules.patterns else -1
        rule = rules.winner(match)
        binds_commands = span is not None and tool != "read" and match <= rules.catch_all
        if match in rules.strict:
            self._add(tool, real, rules.rules[match], span)
        elif rule and rule.action == "deny" and binds_commands:
            self._add(tool, real, rule, span)


def _how_to_leave_out(denied: dict[str, Rule], advice: str) -> str:
    names = sorted({os.path.basename(path) for path in denied})
    reason = f"This call would reach it without naming it, and the rule '{denied[min(denied)].pattern}' denies it"
    options = " ".join(advice.format(name) for name in names if "'" not in name)
    how = f"add {options}, or " if advice and options else ""
    return f"{reason}. To leave out {', '.join(names)}, {how}name a narrower folder"
