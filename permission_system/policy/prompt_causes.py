"""What a person is asked about most, and the rule that would quiet each of those things."""

import json
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any

from permission_hookspecs import WireModel
from permission_system.events import audit_search
from permission_system.events.audit_search import AuditQuery
from permission_system.events.masking import mask, shortened
from permission_system.policy.grants import is_written, named_rule
from permission_system.policy.history import History, PastCall, logged_calls
from permission_system.policy.merging import merge
from permission_system.policy.offers import offer
from permission_system.policy.policy import Policy
from permission_system.policy.suggestions import EFFECTS, Suggestion, suggest
from permission_system.policy.verdict import BY_EFFECT, Finding, Verdict

PROMPTS_JUDGED = 1000
_MOST_CAUSES = 10
_LEAST_APPROVALS = 3
_LONGEST_PATTERN = 200
_WITHOUT = ("run",)  # it would let an agent run anything, which is too much to recommend in passing


class PromptCause(WireModel):
    """Accesses that ask and that one grant would cover. It has a `rule` that would allow them, or else `why_not`."""

    surface: str
    pattern: str
    prompts: int
    rule: dict[str, Any] | None = None  # a policy document
    why_not: str | None = None


class PromptCauses(WireModel):
    """The latest `judged` prompts, put to today's policy: `before` of them would ask, and `after` with `addition`."""

    causes: tuple[PromptCause, ...]
    addition: dict[str, Any]  # a policy document, as `permission-system suggest --without run` would propose
    judged: int
    before: int
    after: int


def prompt_causes(query: AuditQuery, policy: Policy) -> PromptCauses:
    """No rule covers a call that was ever refused, whether or not the query finds that call."""
    prompts = audit_search.latest(query.model_copy(update={"prompted": True}), PROMPTS_JUDGED)
    history = History.of(logged_calls(prompts))
    history.refused = _distinct(logged_calls(audit_search.AuditFollower(AuditQuery(resolution="user_denied")).read()))
    with_added = partial(_with_added, policy)
    proposal = suggest(history, policy, with_added, at_least=_LEAST_APPROVALS, without=_WITHOUT)
    proposed = with_added(proposal.addition) if proposal.suggestions else policy

    counts = Counter[tuple[str, str]]()
    examples: dict[tuple[str, str], tuple[PastCall, Finding]] = {}
    refused = {cause for call in history.refused for cause in _causes(call.verdict(policy))}
    for call, times in sorted(history.calls, key=lambda each: -each[1]):
        for cause, finding in _causes(call.verdict(policy)).items():
            counts[cause] += times
            examples.setdefault(cause, (call, finding))
    causes = []
    for (surface, pattern), times in counts.most_common(_MOST_CAUSES):
        call, finding = examples[surface, pattern]
        rule = _rule_for(finding, call.verdict(proposed), proposal.suggestions)
        why_not = None if rule else _why_not(finding, was_refused=(surface, pattern) in refused)
        causes.append(PromptCause(surface=surface, pattern=pattern, prompts=times, rule=rule, why_not=why_not))
    return PromptCauses(
        causes=tuple(causes),
        addition={name: rules for name, rules in proposal.addition.items() if rules},
        judged=history.judged,
        **proposal.prompts._asdict(),
    )


def _distinct(calls: Iterable[PastCall]) -> list[PastCall]:
    return list({json.dumps(call[1:]): call for call in calls}.values())


def _with_added(policy: Policy, addition: dict[str, Any]) -> Policy:
    text = merge(json.dumps(policy.stack("/").base.data), addition, [])
    return Policy.from_snapshot(policy.snapshot() | {"file": None, "text": text})


def _causes(verdict: Verdict) -> dict[tuple[str, str], Finding]:
    asking = [each for each in verdict.findings if each.action == "ask"] if verdict.action == "ask" else []
    return {(each.surface, shortened(offer(each, verdict) or each.value, _LONGEST_PATTERN)): each for each in asking}


def _rule_for(before: Finding, after: Verdict, suggestions: list[Suggestion]) -> dict[str, Any] | None:
    """The suggestion that allows what used to ask."""
    same = [each for each in after.findings if (each.surface, each.value) == (before.surface, before.value)]
    if any(each.action != "allow" for each in same):
        return None
    for surface, pattern, _ in suggestions:
        if surface == EFFECTS:
            if any(each.pattern == BY_EFFECT and each.effect == pattern for each in same):
                return {EFFECTS: {pattern: "allow"}}
        elif surface == before.surface and any(each.pattern == pattern for each in same):
            return {"permission": {surface: {pattern: "allow"}}}
    return None


def _why_not(finding: Finding, *, was_refused: bool) -> str:
    if finding.effect == "destroy":
        return "It can lose work or data."
    if (rule := named_rule(finding.pattern)) and is_written(rule):
        return f"The rule '{mask(rule)}' asks for it."
    if was_refused:
        return "A call like it was refused."
    return f"That takes {_LEAST_APPROVALS} approvals, and a pattern that is safe to allow."
