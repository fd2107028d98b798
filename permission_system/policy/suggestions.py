"""Finds the few rules that would have spared a person most of their prompts."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from permission_system.events.masking import mask
from permission_system.policy import paths
from permission_system.policy.effects import in_plain_words
from permission_system.policy.grants import EDITING, has_escapes
from permission_system.policy.history import History, PastCall, Prompts
from permission_system.policy.offers import offer
from permission_system.policy.policy import Policy
from permission_system.policy.ruleset import DIRECTED, RuleSet
from permission_system.policy.verdict import BY_EFFECT, Finding, Verdict
from permission_system.policy.wildcards import Wildcard, is_catch_all, is_wild

EFFECTS = "effects"  # stands in for the surface of a rule on an effect

# Installing and publishing reach beyond the project, so they are proposed only command by command.
PROPOSED_EFFECTS: dict[str, str] = {
    effect: f"whatever {in_plain_words(effect)}" for effect in ("query", "edit", "check", "run")
}
_MOST_RULES = 10
_LONGEST_PATTERN = 120

_Rule = tuple[str, str]


class Suggestion(NamedTuple):
    """An allow rule that would have spared prompts."""

    surface: str
    pattern: str
    approvals: int  # the accepted calls that it helps to allow


class Proposal(NamedTuple):
    """All that `suggest` proposes, and what it would save."""

    suggestions: list[Suggestion]
    addition: dict[str, Any]  # the suggestions as a policy document, to be merged
    prompts: Prompts  # calls that the policy asks about or leaves to the host


class _Asking(NamedTuple):
    call: PastCall
    times: int
    choices: list[list[_Rule]]  # for each access that asks, the rules that would allow it, widest first


def suggest(
    history: History,
    policy: Policy,
    with_added: Callable[[dict[str, Any]], Policy],
    *,
    at_least: int,
    without: Sequence[str],
) -> Proposal:
    """`with_added` gives the policy as it would be. It has the last word on what a rule would allow."""
    asking = [
        _Asking(call, times, _choices(verdict, call, policy))
        for call, times in history.calls
        if (verdict := call.verdict(policy)).action == "ask"
    ]
    accepted = [each for each in asking if each.call.answer == "accepted" and all(each.choices)]
    refusals = [(call, call.verdict(policy)) for call in history.refused]
    # Masking may have hidden the part of a refused call that has its effect.
    barred = {(EFFECTS, call.effect or "") for call in history.refused if call.masked}
    barred |= {rule for each in accepted for rules in each.choices for rule in rules if rule[1] in without}
    adds_guard = any(_needs_guard(ruleset) for each in accepted for ruleset in _rulesets(policy, each.call))
    while True:
        suggestions = _most_useful(accepted, barred, at_least)
        addition = _as_policy(suggestions, adds_guard=adds_guard)
        proposed = with_added(addition) if suggestions else policy
        lifted = {rule for call, verdict in refusals for rule in _lifting(verdict, call.verdict(proposed), suggestions)}
        if not lifted:
            break
        barred |= lifted
    # A new guard can make a call ask that did not before.
    again = history.calls if "destroy" in addition.get(EFFECTS, ()) else [each[:2] for each in asking]
    after = sum(times for call, times in again if proposed is policy or call.verdict(proposed).action == "ask")
    return Proposal(suggestions, addition, Prompts(sum(each.times for each in asking), after))


def _rulesets(policy: Policy, call: PastCall) -> list[RuleSet]:
    return policy.stack(call.project).rulesets(call.agent)


def _needs_guard(ruleset: RuleSet) -> bool:
    """Whether no rule on `destroy` would hold against a new pattern."""
    return ruleset.decide(ruleset.commands, -1, "destroy").pattern != BY_EFFECT and not _denies_the_rest(ruleset)


def _denies_the_rest(ruleset: RuleSet) -> bool:
    """Whether a catch-all denies. A rule on an effect would override it."""
    rules = [ruleset.fallback, *ruleset.on("bash", "web_search", "mcp", *EDITING)]
    return any(rule.action == "deny" and is_catch_all(rule.pattern) for rule in rules)


def _choices(verdict: Verdict, call: PastCall, policy: Policy) -> list[list[_Rule]]:
    if verdict.effect == "destroy":
        return [[]]
    rulesets = _rulesets(policy, call)
    return [_rules_for(each, verdict, call.project, rulesets) for each in verdict.findings if each.action == "ask"]


def _rules_for(finding: Finding, verdict: Verdict, project: str, rulesets: list[RuleSet]) -> list[_Rule]:
    """None where a person wrote a rule in order to be asked, or where it would ask whatever the rules."""
    is_asked_for = finding.pattern == BY_EFFECT and finding.file is not None and finding.origin != "builtin"
    if finding.always or is_asked_for or not (is_catch_all(finding.pattern) or finding.pattern == BY_EFFECT):
        return []
    if (finding.origin or "").startswith(("project", "agent")):
        return []  # those rules follow the user's
    is_closed = any(map(_denies_the_rest, rulesets))
    rules: list[_Rule] = []
    if finding.effect in PROPOSED_EFFECTS and not is_closed:
        rules.append((EFFECTS, finding.effect))
    pattern = None if finding.line else offer(finding, verdict)
    if pattern is None or has_escapes(pattern) or len(pattern) > _LONGEST_PATTERN or "\n" in pattern:
        return rules
    if finding.surface in EDITING and (finding.effect != "edit" or paths.is_within(project, pattern[:-2])):
        return rules  # it would cover files that make code run later
    # Without a guard, a wildcard might cover a command that destroys.
    is_unguarded = finding.surface == "bash" and is_closed
    # A rule for one direction comes after the rules for both, the stricter ones too.
    overrides = finding.surface in DIRECTED and any(ruleset.directed[finding.surface].strict for ruleset in rulesets)
    if is_unguarded or overrides:
        is_exact = not is_wild(finding.value) and mask(finding.value) == finding.value
        return [*rules, (finding.surface, finding.value)] if is_exact else rules
    return [*rules, (finding.surface, pattern)]


def _most_useful(accepted: list[_Asking], barred: set[_Rule], at_least: int) -> list[Suggestion]:
    """A rule must help with one prompt in a hundred. It helps only where the whole call is then allowed."""
    needed = max(at_least, sum(each.times for each in accepted) // 100)
    offered = _count(({rule for rules in each.choices for rule in rules}, each.times) for each in accepted)
    usable = {rule for rule, times in offered.items() if times >= needed} - barred
    while True:
        widest = {rule: _widest(rule, usable) for rule in usable}
        picks = [
            ({next((widest[rule] for rule in rules if rule in usable), None) for rules in each.choices}, each.times)
            for each in accepted
        ]
        useful = _count((set(filter(None, rules)), times) for rules, times in picks if None not in rules)
        ranked = sorted(useful.items(), key=lambda each: (-each[1], each[0]))
        dropped = {rule for place, (rule, times) in enumerate(ranked) if times < needed or place >= _MOST_RULES}
        if not dropped:
            return [Suggestion(*rule, times) for rule, times in ranked]
        usable -= dropped


def _widest(rule: _Rule, rules: set[_Rule]) -> _Rule:
    """The rule on a folder above, if there is one."""
    above = (each for each in rules if each[0] == rule[0] != "bash" and each[1].endswith("/*"))
    return min([rule, *(each for each in above if rule[1].startswith(each[1][:-1]))], key=lambda each: len(each[1]))


def _count(calls: Iterable[tuple[set[_Rule], int]]) -> Counter[_Rule]:
    counts: Counter[_Rule] = Counter()
    for rules, times in calls:
        for rule in rules:
            counts[rule] += times
    return counts


def _as_policy(suggestions: Sequence[Suggestion], *, adds_guard: bool) -> dict[str, Any]:
    surfaces: dict[str, dict[str, str]] = {}
    for surface, pattern, _ in suggestions:
        surfaces.setdefault(surface, {})[pattern] = "allow"
    effects = surfaces.pop(EFFECTS, {})
    if adds_guard and any(map(is_wild, surfaces.get("bash", ()))):
        effects["destroy"] = "ask"  # or `git push *` would cover `git push --force`
    return {EFFECTS: effects, "permission": surfaces}


def _lifting(before: Verdict, after: Verdict, suggestions: Sequence[Suggestion]) -> set[_Rule]:
    """The suggestions that would allow, or that name, some part of a refused call."""
    objections = [each for each in before.findings if each.action != "allow"]
    objected = {(each.surface, each.value) for each in objections}
    used = {
        (EFFECTS, each.effect) if each.pattern == BY_EFFECT else (each.surface, each.pattern)
        for each in after.findings
        if each.action == "allow" and (each.surface, each.value) in objected
    }
    return {
        (surface, pattern)
        for surface, pattern, _ in suggestions
        if (surface, pattern) in used or any(_names(surface, pattern, each) for each in objections)
    }


def _names(surface: str, pattern: str, finding: Finding) -> bool:
    alike = EDITING if surface in EDITING else (surface, DIRECTED.get(surface))
    if finding.action != "ask" or not {finding.surface, DIRECTED.get(finding.surface)} & {*filter(None, alike)}:
        return False
    wildcard = Wildcard(pattern, "/" if pattern.endswith("/*") else " ")
    return any(map(wildcard.matches, (finding.value, *finding.aliases)))
