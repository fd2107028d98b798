"""The layers in force in one project, and the verdict they give on a call."""

from collections.abc import Sequence
from functools import reduce

from permission_system.policy import paths
from permission_system.policy.accesses import Access
from permission_system.policy.additions import Additions
from permission_system.policy.evaluator import Evaluator
from permission_system.policy.files import Layer, PolicySettings, digest_of
from permission_system.policy.protection import Protection
from permission_system.policy.rules import PathRules, Rule
from permission_system.policy.ruleset import RuleSet
from permission_system.policy.verdict import SELF_PROTECTION, STRICTNESS, Finding, Lift, Verdict
from permission_system.policy.wildcards import is_wild


class Stack:
    """Immutable but for its indexes. A change to any file, or to trust, makes a new one."""

    def __init__(
        self,
        base: Layer,
        local: Layer | None,
        trusted: bool,
        project: str,
        environment: paths.Environment,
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
        self._protection = Protection(environment, project, [layer.file for layer in self.layers if layer.file])
        entries = self.settings.pi_infrastructure_read_paths
        patterns = [entry if is_wild(entry) else entry.rstrip("/") + "/*" for entry in entries]
        self._infrastructure = PathRules([Rule("read", each, "allow") for each in patterns], project, self._home)
        self._agents = {agent for layer in self.layers for agent in layer.data.get("agents", {})}
        self._books: dict[str | None, list[RuleSet]] = {}

    def books(self, agent: str | None) -> list[RuleSet]:
        """Two while the project's file is untrusted: without it and with it. The stricter verdict stands."""
        agent = agent if agent in self._agents else None
        if (books := self._books.get(agent)) is None:
            views = [[self.base], self.layers] if self.local and not self.trusted else [self.layers]
            books = self._books[agent] = [
                RuleSet(view, agent, self.project, self._home, self._additions) for view in views
            ]
        return books

    def verdict(self, tool: str, surface: str, value: str, accesses: Sequence[Access], agent: str | None) -> Verdict:
        findings: list[Finding] = []
        skipped = False
        for book in self.books(agent):
            judge = Evaluator(book, self.project, self._protection, self._infrastructure, tool, value)
            found = judge.weigh(accesses)
            findings = _tightened(findings, found) if findings else found
            skipped = skipped or judge.skipped
        if len(findings) == 1:
            deciding = findings[0]
        else:
            findings = list(dict.fromkeys(findings)) or [Finding(surface, value, "allow")]
            deciding = _strictest(findings)
        lifted: Lift | None = "infrastructure_auto_allowed" if skipped else None
        if deciding.action != "allow":
            lifted = None
            if self.settings.yolo_mode:
                findings = [_without_asking(finding) for finding in findings]
                strictest = _strictest(findings)
                deciding, lifted = (
                    (_without_asking(deciding), "auto_approved") if strictest.action == "allow" else (strictest, None)
                )
        verdict = Verdict(deciding.action, surface, value, findings, deciding, lifted)
        verdict._added_programs = self._additions.programs
        return verdict


def _strictest(findings: list[Finding]) -> Finding:
    """The first of the strictest. An ask is stricter than `defer`."""
    ranks = [2 * STRICTNESS[finding.action] - finding.deferred for finding in findings]
    return findings[ranks.index(max(ranks))]


def _without_asking(finding: Finding) -> Finding:
    lifts = finding.action == "ask" and finding.pattern != SELF_PROTECTION and not finding.always
    return finding._replace(action="allow", origin="yolo", deferred=False) if lifts else finding


def _tightened(without: list[Finding], with_project: list[Finding]) -> list[Finding]:
    """Every objection from either view is kept, so that a grant for one cannot lift the other."""
    objections = [finding for finding in with_project if finding.action != "allow"]
    objected = {(finding.surface, finding.value) for finding in objections}
    kept = [each for each in without if each.action != "allow" or (each.surface, each.value) not in objected]
    return kept + objections
