"""Past decisions, judged again: what a new policy would change, and which rules would spare a person prompts."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from permission_system.events.audit import AuditEntry
from permission_system.policy.grants import has_escapes
from permission_system.policy.offers import offer
from permission_system.policy.policy import Policy
from permission_system.policy.rulebook import DIRECTED, Rulebook
from permission_system.policy.verdict import UNKNOWN_CODE, Action, Finding, Verdict
from permission_system.policy.wildcards import Wildcard, is_catch_all, is_wild

# What the policy said, by how the call was settled. Any other resolution follows an ask.
_SAID: dict[str, Action] = {
    "policy_allow": "allow",
    "auto_approved": "allow",
    "infrastructure_auto_allowed": "allow",
    "policy_deny": "deny",
}


@dataclass
class History:
    """Counts the entries as they pass."""

    entries: Iterable[AuditEntry]
    judged: int = field(default=0, init=False)
    unreadable: int = field(default=0, init=False)

    @property
    def skipped(self) -> str:
        """A sentence to end a summary with."""
        return f" Skipped {self.unreadable} that masking made unreadable." if self.unreadable else ""

    def verdicts(self, policy: Policy) -> Iterator[tuple[AuditEntry, Verdict]]:
        seen = set()  # a forwarded call is logged by the subagent and by its parent
        for entry in self.entries:
            if entry.resolution == "gate_error" or entry.source == "rpc_prompt" or entry.request_id in seen:
                continue
            seen.add(entry.request_id)
            if entry.masked:
                self.unreadable += 1
                continue
            self.judged += 1
            yield (
                entry,
                policy.check(entry.tool, entry.input, cwd=entry.cwd, project=entry.project, agent=entry.agent_name),
            )


class Change(NamedTuple):
    before: Action
    after: Action
    tool: str
    value: str
    reason: str
    times: int


class Suggestion(NamedTuple):
    surface: str
    pattern: str
    after: str | None
    """The rule that asks. Put just after it, the new rule overrides nothing stricter."""
    file: str | None
    approvals: int


def replay(history: History, policy: Policy) -> list[Change]:
    """Calls that would be let through come first."""
    counts: Counter[tuple[Action, Action, str, str, str]] = Counter()
    for entry, verdict in history.verdicts(policy):
        before = _SAID.get(entry.resolution, "ask")
        if verdict.action != before:
            counts[before, verdict.action, verdict.tool, verdict.value, verdict.explanation] += 1
    changes = [Change(*change, times) for change, times in counts.items()]
    return sorted(changes, key=lambda change: (change.after, -change.times))


def suggest(history: History, policy: Policy, at_least: int) -> list[Suggestion]:
    """Rules for what still asks and was approved often enough. One refusal that a rule would cover rules it out."""
    approvals: Counter[tuple[str, str, str | None, str | None]] = Counter()
    refused: set[tuple[str, str]] = set()
    for entry, verdict in history.verdicts(policy):
        asking = [finding for finding in verdict.findings if finding.action == "ask"]
        if entry.resolution == "user_denied":
            refused.update((each.surface, value) for each in asking for value in (each.value, *each.aliases))
        elif entry.resolution.startswith("user_approved") and verdict.action == "ask":
            if any(each.pattern == UNKNOWN_CODE for each in asking):
                continue  # it would ask whatever the rules
            books = policy.stack(entry.project).books(entry.agent_name)
            rules = {(each.surface, _rule_for(each, books), each.pattern, each.file) for each in asking}
            approvals.update((surface, rule, after, file) for surface, rule, after, file in rules if rule)
    suggestions = [Suggestion(*rule, times) for rule, times in approvals.most_common() if times >= at_least]
    return [each for each in suggestions if not _covers_any(each, refused)]


def _rule_for(finding: Finding, books: list[Rulebook]) -> str | None:
    pattern = offer(finding)
    if pattern is None or has_escapes(pattern):
        return None
    # A rule for one direction comes after every rule under the bare key, the stricter ones too.
    overrides = finding.surface in DIRECTED and any(book.directed[finding.surface].strict for book in books)
    if not overrides and (is_catch_all(finding.pattern) or Wildcard(finding.pattern or "").matches(pattern)):
        return pattern
    return None if is_wild(finding.value) else finding.value


def _covers_any(suggestion: Suggestion, accesses: set[tuple[str, str]]) -> bool:
    wildcard = Wildcard(suggestion.pattern, "/" if suggestion.pattern.endswith("/*") else " ")
    return any(surface == suggestion.surface and wildcard.matches(value) for surface, value in accesses)
