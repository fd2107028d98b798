"""Gives the verdict on a call: looks each of its accesses up in the rules, and takes the strictest finding."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

from permission_system.policy import hosts, paths, repository, searches
from permission_system.policy.accesses import (
    CHANGE,
    COMPUTED,
    EITHER,
    EXPANDED,
    FETCHED,
    GUESS,
    HANDED,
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
from permission_system.policy.additions import Additions
from permission_system.policy.arguments import all_texts, as_json, readings_of
from permission_system.policy.conditions import Subject
from permission_system.policy.effects import Effect
from permission_system.policy.files import Layer, PolicySettings, digest_of
from permission_system.policy.paths import Environment
from permission_system.policy.protection import Protection
from permission_system.policy.repository import is_editable
from permission_system.policy.rules import NameRules, PathRules, Rule
from permission_system.policy.ruleset import PATH_SURFACES, RuleSet
from permission_system.policy.verdict import (
    BY_EFFECT,
    SEARCH,
    SELF_PROTECTION,
    STRICTNESS,
    UNKNOWN_CODE,
    Finding,
    Lift,
    Verdict,
)
from permission_system.policy.wildcards import is_wild
from permission_system.text import Span

_MOST_DENIED = 30
_OWN_PATTERNS = {"bash", "skill", "web_fetch", *hosts.VALUE_KEYS, *hosts.FILE_TOOLS}  # these name no argument
_BUILT_IN = (UNKNOWN_CODE, SELF_PROTECTION)
_PEM_LABEL = rb"-----BEGIN ([^-\n]*)-----"
_PUBLIC_LABELS = (b"CERTIFICATE", b"CERTIFICATE REQUEST", b"PUBLIC KEY", b"PUBLIC KEY BLOCK", b"PARAMETERS", b"CRL")
_LARGEST_BUNDLE = 2 * 1024 * 1024


class LayerStack:
    """The layers in force in one project: the user's (`base`) and the project's own (`local`), if it has one.

    A change to either file, or to the trust in the project's, makes a new stack.
    """

    def __init__(
        self,
        base: Layer,
        local: Layer | None,
        trusted: bool,
        project: str,
        environment: Environment,
        additions: Additions,
    ) -> None:
        self.base = base
        self.local = local
        self.trusted = trusted
        self.project = project
        self.layers = [base, local] if local else [base]
        self.settings = reduce(PolicySettings.updated_by, self.layers if trusted else [base], PolicySettings())
        presets = additions.preset_layers([name for layer in self.layers for name in layer.extends or ()])
        self.revision = digest_of(repr([trusted, *(layer.digest for layer in presets + self.layers)]).encode())[:16]
        self._additions = additions
        self._home = environment.home
        self.protection = Protection(environment, project, [layer.file for layer in self.layers if layer.file])
        entries = self.settings.pi_infrastructure_read_paths
        patterns = [entry if is_wild(entry) else entry.rstrip("/") + "/*" for entry in entries]
        self.infrastructure = PathRules([Rule("read", each, "allow") for each in patterns], project, self._home)
        self._agents = {agent for layer in self.layers for agent in layer.data.get("agents", {})}
        self._rulesets: dict[str | None, list[RuleSet]] = {}

    def rulesets(self, agent: str | None) -> list[RuleSet]:
        """Two while the project's file is untrusted: without it and with it. The stricter verdict stands."""
        agent = agent if agent in self._agents else None
        if agent not in self._rulesets:
            views = [[self.base], self.layers] if self.local and not self.trusted else [self.layers]
            self._rulesets[agent] = [RuleSet(view, agent, self.project, self._home, self._additions) for view in views]
        return self._rulesets[agent]

    def verdict(
        self, tool: str, surface: str, value: str, accesses: Sequence[Access], subject: Subject, seen: paths.Seen
    ) -> Verdict:
        findings: list[Finding] = []
        is_infrastructure = False
        for ruleset in self.rulesets(subject.agent):
            if ruleset.has_conditions:
                ruleset = ruleset.for_call(_surfaces_used(tool, accesses), subject)
            evaluator = Evaluator(self, ruleset, tool, value, subject.input, seen)
            found = evaluator.evaluate(accesses)
            if ruleset.without_doubtful_asks:  # an ask that may not match lifts no deny
                without = Evaluator(self, ruleset.without_doubtful_asks, tool, value, subject.input, seen).evaluate(
                    accesses
                )
                found = _tightened(found, [finding for finding in without if finding.action == "deny"])
            findings = _tightened(findings, found) if findings else found
            is_infrastructure = is_infrastructure or evaluator.is_infrastructure
        findings += self.protection.token_findings(value, accesses)
        if len(findings) != 1:
            findings = list(dict.fromkeys(findings)) or [Finding(surface, value, "allow")]
        deciding = _strictest(findings)
        is_lifted = is_infrastructure and deciding.action == "allow"
        lifted: Lift | None = "infrastructure_auto_allowed" if is_lifted else None
        if self.settings.yolo_mode and deciding.action != "allow":
            findings = [_without_asking(finding) for finding in findings]
            remaining = _strictest(findings)
            lifted = "auto_approved" if remaining.action == "allow" else None
            deciding = _without_asking(deciding) if lifted else remaining
        verdict = Verdict(deciding.action, surface, value, findings, deciding, lifted)
        if programs := self._additions.programs:
            verdict._added_programs = programs
        return verdict


def _surfaces_used(tool: str, accesses: Sequence[Access]) -> tuple[str, ...]:
    """Those under which the accesses may be looked up."""
    names = [access.surface for access in accesses if type(access) is Name]
    return (tool, *names) if len(names) == len(accesses) else (tool, *names, "bash", *PATH_SURFACES)


def _strictest(findings: list[Finding]) -> Finding:
    """The first of the strictest. An ask is stricter than `defer`."""
    strictest = findings[0]
    for finding in findings:
        if finding.action != "allow" and _strictness(finding) > _strictness(strictest):
            strictest = finding
    return strictest


def _strictness(finding: Finding) -> tuple[int, int, bool]:
    return STRICTNESS[finding.action], finding.approvers, not finding.deferred


def _without_asking(finding: Finding) -> Finding:
    lifts = finding.action == "ask" and finding.pattern != SELF_PROTECTION and not finding.always
    return finding._replace(action="allow", origin="yolo", deferred=False) if lifts else finding


def _tightened(without: list[Finding], with_project: list[Finding]) -> list[Finding]:
    """Every objection from either view is kept, so that a grant for one cannot lift the other."""
    objections = [finding for finding in with_project if finding.action != "allow"]
    objected = {(finding.surface, finding.value) for finding in objections}
    kept = [each for each in without if each.action != "allow" or (each.surface, each.value) not in objected]
    return kept + objections


class Evaluator:
    """Looks one call's accesses up in one rule set. `tool` is the host's own name for the tool, in lower case."""

    def __init__(
        self, stack: LayerStack, ruleset: RuleSet, tool: str, line: str, input: Mapping[str, Any], seen: paths.Seen
    ) -> None:
        self.stack = stack
        self.ruleset = ruleset
        self.project = stack.project
        self.tool = tool
        self.line = line
        self.input = input
        self.seen = seen
        self.findings: list[Finding] = []
        self.is_infrastructure = False  # whether `piInfrastructureReadPaths` spared the call an ask or a deny

    def evaluate(self, accesses: Sequence[Access]) -> list[Finding]:
        for access in accesses:
            _EVALUATE[type(access)](self, access)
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
        _, pattern, action, reason, origin, file, deferred, always, _, when, approvers = rule
        pattern = rule.label if when else pattern
        fields = surface, value, action, pattern, origin, file, reason, span, aliases, effect, deferred, always, line
        self.findings.append(tuple.__new__(Finding, (*fields, approvers)))  # spares `Finding` a call in Python

    def _name(self, name: Name) -> None:
        rules = self.ruleset.names(name.surface, self.tool)
        # A file tool without a path has nothing for a path pattern to match.
        match = -1 if name.surface in hosts.FILE_TOOLS else rules.last((name.value, *name.aliases), name.others)
        if rules.on_arguments and name.surface not in _OWN_PATTERNS and self._arguments(name, rules, match):
            return
        rule = self.ruleset.decide(rules, match, name.effect)
        self._add(name.surface, name.value, rule, None, name.effect, name.aliases)

    def _arguments(self, name: Name, rules: NameRules, match: int) -> bool:
        """Apply the patterns on a custom tool's text arguments. True if they leave nothing for its name to decide."""
        readings = {reading for _, text in all_texts(self.input) for reading in readings_of(text)}
        matching = rules.matching_arguments(readings)
        # The value is the whole input, so that a grant for it is for no other call.
        first, *others = [*self.input.values()] or [None]
        value = first if isinstance(first, str) and not others else json.dumps(as_json(self.input), ensure_ascii=False)
        value = f"{name.value} {value}" if name.surface == "mcp" else value
        for rule in matching:
            self._add(name.surface, value, rule, None, name.effect)
        by_effect = self.ruleset.decide(rules, -1, name.effect).pattern == BY_EFFECT
        return bool(matching) and match <= rules.catch_all and not by_effect

    def _command(self, command: Command) -> None:
        rules = self.ruleset.commands
        if not command.words and any(it.surface == "bash" and it.pattern not in _BUILT_IN for it in self.findings):
            return  # a rule has named something in the line, so it does not take the catch-all
        match, aliases = rules.last(command)
        if command.needs_rule or match > rules.catch_all:
            rule = self.ruleset.decide(rules, match, command.effect) if command.needs_rule else rules.rules[match]
            self._add("bash", command.plain, rule, command.span, command.effect, aliases, command.line)
        if command.expands and (possible_match := rules.possible_match(command, match)):
            reason = f"Its subcommand is computed, and may be the one that '{possible_match.pattern}' names"
            people = possible_match.approvers
            rule = Rule("bash", UNKNOWN_CODE, "ask", reason, always=people > 1, approvers=people)
            self._add("bash", self.line, rule, command.span, "unknown")

    def _pipeline(self, pipeline: Pipeline) -> None:
        if rule := self.ruleset.commands.spanning(pipeline):
            value = " | ".join(stage[0].plain for stage in pipeline.stages if stage)
            self._add("bash", value, rule, pipeline.span)

    def _overflow(self, overflow: Overflow) -> None:
        sets = [
            *self.ruleset.directed.values(),
            *(self.ruleset.files(tool, tool) for tool in ("read", "write", "edit")),
        ]
        objecting = (rules.rules[at] for rules in sets for at in rules.strict)
        if any(not (rule.secret and overflow.use & NAMED) for rule in objecting):
            rule = Rule("path", UNKNOWN_CODE, "ask", "It matches too many files to check each against the path rules")
            self._add("path", overflow.pattern, rule, overflow.span)

    def _search(self, search: Search) -> None:
        """A refusal costs no prompt, and it says how to search again without the files."""
        surface, tool = ("path_write", "edit") if search.changes else ("path_read", "read")
        sets = [self.ruleset.directed[surface], self.ruleset.files(tool, tool)]
        hints = sets[0].hints(search.root) | (sets[1].hints(search.root) - {""})
        if search.links == "all":
            hints |= sets[0].hints("/")
        denied: dict[str, Rule] = {}
        try:
            if protected := self.stack.protection.search_finding(search):
                self.findings.append(protected)
                return
            for path in searches.reached(search, list(hints), self.project) if hints else ():
                real = paths.resolve(path, search.root)
                if real != path and not paths.is_within(real, self.project):
                    self._outside(File(path, search.root, READ | EXPANDED, None, search.span), real, path)
                if (rule := self._hiding_rule(sets, real, path)) and not os.path.isdir(real):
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

    def _hiding_rule(self, sets: list[PathRules], real: str, path: str) -> Rule | None:
        """The rule that denies a file which a search would reach."""
        general, own = sets
        rule = general.winner(general.last(real, path))
        if rule and rule.action == "deny":
            is_no_secret = rule.secret and (_is_public(real) or real in repository.tracked_files(self.project))
            if not is_no_secret:
                return rule
        return own.rules[match] if (match := own.last(real, path)) in own.denying else None

    def _computed(self, file: File) -> None:
        """No path rule can be checked against it, so no allow rule can vouch for it."""
        denies_reads = self.ruleset.directed["path_read"].denying
        may_show = file.use & SHOW == SHOW and (denies_reads or self.ruleset.files("read", "read").denying)
        is_moved = file.use & CHANGE == CHANGE and file.use & READ
        if may_show or (is_moved and (denies_reads or self.ruleset.directed["path_write"].denying)):
            reason = f"Which file '{file.path[:80]}' is cannot be known yet, and a path rule denies some"
            rule = Rule("bash", UNKNOWN_CODE, "ask", reason, deferred=self.ruleset.fallback.deferred)
            self._add("bash", self.line, rule, file.span, "unknown")

    def _file(self, file: File) -> None:
        path, base, use, surface, span = file
        if paths.is_stream(path):
            if surface and span is None:
                self._add(surface, path, Rule(surface, None, "allow"), span, "read")
            return
        folded = paths.fold(path, base)
        # A guess with no slash in it is a name that does not exist.
        real = folded if use & GUESS and "/" not in path else paths.resolve(path, base, self.seen)
        if surface:
            rules = self.ruleset.files(surface, self.tool if span is None else surface)
            effect = self._effect_on(real, use)
            self._add(surface, real, self.ruleset.decide(rules, rules.last(real, folded), effect), span, effect)
        if use & COMPUTED and not use & EXPANDED:
            self._computed(file)
        if protected := self.stack.protection.finding(file, real, folded):
            self.findings.append(protected)
        if self.ruleset.restricts_paths:
            self._path_rules("path", file, real, folded, None)
        if use & UNKNOWN_BASE or not paths.is_within(real, self.project):
            self._outside(file, real, folded)
        if surface and not span:  # a file tool's own call, which its rules have judged above
            return
        if use & READ:
            self._tool_rules("read", real, folded, span, catch_all=("ask", "deny") if use & FETCHED == FETCHED else ())
        for tool in ("write", "edit") if use & CHANGE == CHANGE else ():
            if tool != surface:
                self._tool_rules(tool, real, folded, span, catch_all=("deny",) if span else ())

    def _effect_on(self, real: str, use: int) -> Effect:
        if not use & WRITE:
            return "read"
        return "edit" if not use & COMPUTED and is_editable(real, self.project, self.ruleset.home) else "unknown"

    def _outside(self, file: File, real: str, folded: str) -> None:
        if not file.use & UNKNOWN_BASE and (twin := self._in_this_checkout(real)):
            self._path_rules("path", file, real, twin, None)
            if file.use & CHANGE != CHANGE:
                return
        before = len(self.findings)
        # No pattern can vouch for a path whose start is unknown, though one may object to the guess.
        shown = file.path if file.use & UNKNOWN_BASE else real
        self._path_rules("external_directory", file, shown, folded, self.ruleset.fallback)
        is_read_by_tool = file.span is None and file.surface in hosts.READING_TOOLS
        if is_read_by_tool and self.stack.infrastructure.last(real, real) >= 0:
            self.is_infrastructure |= any(finding.action != "allow" for finding in self.findings[before:])
            del self.findings[before:]

    def _in_this_checkout(self, real: str) -> str | None:
        """The same path here, if it is in another worktree of the project."""
        inside = [each for each in repository.checkouts(self.project) if paths.is_within(real, each)]
        return self.project + real[len(max(inside, key=len)) :] if inside else None

    def _path_rules(self, bare: str, file: File, real: str, folded: str, fallback: Rule | None) -> None:
        """Apply `path` or `external_directory`, for reading and for writing. Where both agree, there is one finding."""
        use = file.use
        for surface, rules in self.ruleset.ways[bare][use & EITHER]:
            match = rules.last(real, folded)
            rule = None if use & GUESS and match <= rules.catch_all else rules.winner(match) or fallback
            if rule and rule.secret:
                rule = _secret_rule(rule, file, real, self.project)
            # On `path`, which has no fallback, allow means only "no objection".
            if rule and (rule.action != "allow" or (fallback and not use & (GUESS | EXPANDED))):
                self._add(surface, real, rule, file.span)

    def _tool_rules(self, tool: str, real: str, folded: str, span: Span | None, *, catch_all: tuple[str, ...]) -> None:
        """A file tool's asks and denies on patterns bind other tools too. Its catch-all does, with these actions."""
        rules = self.ruleset.files(tool, tool)
        if not (rules.strict or catch_all):
            return
        match = rules.last(real, folded)
        if match in rules.strict:
            self._add(tool, real, rules.rules[match], span)
        elif catch_all and match <= rules.catch_all:
            rule = rules.winner(match)
            if rule and rule.action in catch_all:
                self._add(tool, real, rule, span)


_EVALUATE: dict[type, Callable[[Evaluator, Any], None]] = {
    Name: Evaluator._name,
    Command: Evaluator._command,
    Pipeline: Evaluator._pipeline,
    Overflow: Evaluator._overflow,
    Search: Evaluator._search,
    File: Evaluator._file,
    Finding: lambda evaluator, finding: evaluator.findings.append(finding),
}


def _how_to_leave_out(denied: dict[str, Rule], advice: str) -> str:
    names = sorted({os.path.basename(path) for path in denied})
    reason = f"This call would reach it without naming it, and the rule '{denied[min(denied)].pattern}' denies it"
    options = " ".join(advice.format(name) for name in names if "'" not in name)
    how = f"add {options}, or " if advice and options else ""
    return f"{reason}. To leave out {', '.join(names)}, {how}name a narrower folder"


def _secret_rule(rule: Rule, file: File, real: str, project: str) -> Rule | None:
    """A `secret` rule as it applies to one use of a file: showing it is denied, and milder uses ask or pass."""
    use, exists = file.use, paths.exists(real)
    if use & NAMED or _is_public(real):
        return None
    is_known_use = use & SHOW == SHOW or use & CHANGE == CHANGE or use & HANDED or file.surface
    if not (exists or is_known_use or file.path.startswith(".") or "/" in file.path):
        return None  # a word such as `process.env`
    if use & HANDED:
        return rule._replace(action="ask", reason="It hands a secret file to a program")
    if real in repository.tracked_files(project):
        return rule._replace(action="ask", reason="It looks like a secret file, though git tracks it")
    creates = not use & READ and file.surface != "edit" and not (exists and file.surface)
    if creates and paths.is_within(real, project):
        return rule._replace(action="ask", reason="It writes a secret file")
    return rule._replace(reason="It is a secret file")


def _is_public(path: str) -> bool:
    """Whether a file that is named like a key holds only certificates and public keys."""
    if not path.endswith((".pem", ".key")) or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        content = file.read(_LARGEST_BUNDLE)
    labels = re.findall(_PEM_LABEL, content) if len(content) < _LARGEST_BUNDLE else []
    return bool(labels) and all(label.endswith(_PUBLIC_LABELS) for label in labels)
