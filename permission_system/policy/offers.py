"""The grants that a person is offered when a call asks."""

import os
from collections.abc import Iterable, Sequence

from permission_system.events.masking import MaskedCall, mask
from permission_system.policy import grants, paths
from permission_system.policy.effects import SEVERITY, Effect, worst
from permission_system.policy.effects.entries import FindProgram
from permission_system.policy.grants import EDITING, Asked, Terms, escaped, named_rule
from permission_system.policy.policy import Policy
from permission_system.policy.ruleset import PATH_SURFACES
from permission_system.policy.shell.syntax import MAX_DEPTH
from permission_system.policy.shell.usage import GivenOption, Invocation, invocation_of
from permission_system.policy.verdict import SELF_PROTECTION, UNKNOWN_CODE, UNREADABLE, Finding, Span, Verdict
from permission_system.text import lazy_pattern, well_formed

_WORD = lazy_pattern(r"[A-Za-z][\w:-]*")
_NEVER_LIFTED = (SELF_PROTECTION, UNREADABLE)
_ROOM_FOR_LINES = 256 * 1024  # characters in one prompt, where each ask may repeat the whole line


def asked(verdict: Verdict) -> tuple[Asked, ...]:
    """Each access that asks, once, with its offers."""
    effects: dict[Span | None, Effect] = {}
    for finding in verdict.findings:
        if finding.effect:
            effects[finding.span] = worst([finding.effect, effects.get(finding.span, "read")])
    outside = {each.value for each in verdict.findings if each.surface.startswith("external_directory")}
    doubted = {each.span for each in verdict.findings if each.pattern == UNKNOWN_CODE}
    call, whole = MaskedCall(None, verdict.value, cut=False), verdict.effect
    asking: dict[tuple[str, str, str | None], tuple[Finding, bool]] = {}
    for finding in verdict.findings:
        if finding.action == "ask":
            key = (finding.surface, finding.value, finding.pattern)
            placed = _in_its_call(finding, effects.get(finding.span, whole), verdict.value)
            if key not in asking or _risk(placed) > _risk(asking[key][0]):
                asking[key] = placed, _has_broad_offer(finding) and finding.span not in doubted
    asks = []
    has_room = sum(len(finding.line or "") for finding, _ in asking.values()) <= _ROOM_FOR_LINES
    for finding, broad in asking.values():
        if finding.line and not has_room:
            asks.append(Asked(**finding._replace(line=None)._asdict(), broad=broad))
            continue
        pattern = offer(finding, verdict, is_outside=finding.value in outside)
        is_storable = well_formed(finding.surface) == finding.surface
        if pattern and (not is_storable or any(map(call.holds_secret, filter(None, (pattern, finding.line))))):
            pattern = None
        asks.append(Asked(**finding._asdict(), grant_pattern=pattern, broad=broad))
    return in_one_prompt(asks)


def in_one_prompt(asks: Sequence[Asked]) -> tuple[Asked, ...]:
    """A prompt that an `always` rule raises offers no grant at all."""
    if any(ask.always for ask in asks):
        return tuple(ask.model_copy(update={"grant_pattern": None, "broad": False}) for ask in asks)
    return tuple(asks)


def narrow_offers(asks: Iterable[Asked]) -> list[list[Asked]]:
    """The asks that have a narrow offer, gathered so that each offer is shown, and edited, once."""
    alike: dict[tuple[str, str], list[Asked]] = {}
    for ask in asks:
        if ask.grant_pattern is not None:
            alike.setdefault(_offer_of(ask), []).append(ask)
    return list(alike.values())


def for_each_ask(asks: Iterable[Asked], patterns: Sequence[str]) -> list[str]:
    """An answer's patterns, one for each ask that has a narrow offer. It may give one for each distinct offer."""
    offers = [_offer_of(ask) for ask in asks if ask.grant_pattern is not None]
    if len(patterns) == len(offers):
        return list(patterns)
    if len(patterns) != len(distinct := dict.fromkeys(offers)):
        raise ValueError(f"it takes {len(distinct)} pattern(s), not {len(patterns)}")
    edited = dict(zip(distinct, patterns, strict=True))
    return [edited[each] for each in offers]


def _offer_of(ask: Asked) -> tuple[str, str]:
    return "edit" if ask.surface in EDITING else ask.surface, ask.grant_pattern or ""


def chosen(
    asks: Sequence[Asked], checkout: str | None, patterns: Sequence[str] | None = None, *, broad: bool = False
) -> list[Terms]:
    """The grants that an answer gives. `patterns` replace the narrow offers, in their order."""
    edited = iter(for_each_ask(asks, patterns) if patterns else ())
    terms = []
    for ask in asks:
        if broad and ask.broad_offer:
            terms.append(grants.broad_terms(ask.effect, ask.pattern))
        elif ask.grant_pattern is not None:
            terms.append(grants.narrow_terms(ask, next(edited, ask.grant_pattern), checkout))
    return list(dict.fromkeys(terms))


def terms_for_pattern(policy: Policy, tool: str, pattern: str, effect: Effect | None, checkout: str) -> Terms:
    """The grant that a prompt would give for the call that a pattern spells. Raises ValueError if there is none."""
    if not pattern:
        raise ValueError("a pattern cannot be empty")
    example = grants.example_of(pattern, "" if tool.lower() == "bash" else "x") or "x"
    verdict = policy.lookup(tool, example, cwd=checkout, project=checkout)
    asks = [ask for ask in asked(verdict) if ask.surface == verdict.tool]
    if verdict.action == "deny" or any(ask.always or ask.pattern in _NEVER_LIFTED for ask in asks):
        raise ValueError(f"no grant lifts this: {verdict.explanation.rstrip('.')}")
    if verdict.effect == "destroy" and not grants.is_exact(pattern) and not effect:
        raise ValueError("it can lose work or data, and only a grant for the exact command grants.covers that")
    own = [each for each in verdict.findings if each.surface == verdict.tool] or [verdict.deciding]
    ask = asks[0] if asks else Asked(surface=verdict.tool, value=own[0].value, effect=own[0].effect)
    terms = grants.narrow_terms(ask, pattern, checkout)
    if not grants.covers(terms, ask.model_copy(update={"grant_pattern": pattern}), checkout) and not effect:
        raise ValueError("a pattern is for one command or path, written without quotes, as `check` shows it")
    return terms.model_copy(update={"effect": effect or terms.effect})


def offer(finding: Finding, verdict: Verdict, *, is_outside: bool = False) -> str | None:
    """The narrow offer. `is_outside` says that the finding is about a file outside the project."""
    if finding.always or finding.pattern in _NEVER_LIFTED:
        return None
    if finding.surface == "bash":
        pattern = _for_command(finding, verdict._added_programs.get)
    elif finding.surface in PATH_SURFACES:
        pattern = _for_path(finding, is_outside)
    elif finding.effect == "destroy":
        return None  # a tool's name does not say what it would destroy next time
    else:
        pattern = "*" if finding.value == finding.surface else escaped(finding.value)
    return pattern if mask(pattern) == pattern else None


def _for_command(finding: Finding, find_added: FindProgram) -> str:
    command = finding.aliases[-1] if finding.aliases else finding.value
    is_exact_only = finding.effect == "destroy" or finding.pattern == UNKNOWN_CODE
    prefix = None if is_exact_only else _command_prefix(command, find_added, depends_on_line=finding.line is not None)
    return f"{escaped(prefix)} *" if prefix else escaped(finding.line or finding.value)


def _for_path(finding: Finding, is_outside: bool) -> str:
    path = finding.value
    runs_later = finding.surface in EDITING and finding.effect == "unknown" and not is_outside
    # A rule that names a file asks about that file, not about its neighbours.
    if path.startswith("/") and not (named_rule(finding.pattern) or runs_later or finding.effect == "destroy"):
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        if not paths.is_within(os.path.realpath(os.path.expanduser("~")), folder):
            return f"{escaped(folder)}/*"
    return escaped(path)


def _in_its_call(finding: Finding, effect: Effect, line: str) -> Finding:
    """The finding with an effect, and with the line if its own value does not say all.

    A file that a path rule asks about takes on the effect of the command that uses it.
    """
    if finding.surface == "bash" and finding.pattern == UNKNOWN_CODE:
        return finding._replace(line=finding.value)
    effect = finding.effect or effect
    # A plain reading has lost its quotes, and `rm -r "a b"` is not `rm -r a b`.
    is_as_written = finding.surface == "bash" and finding.value in line[slice(*finding.span or (None,))]
    return finding._replace(effect=effect, line=line if effect == "destroy" and not is_as_written else finding.line)


def _risk(finding: Finding) -> tuple[int, bool, int, bool]:
    return finding.approvers, finding.always, SEVERITY[finding.effect or "unknown"], finding.line is not None


def _has_broad_offer(finding: Finding) -> bool:
    """No grant for an effect reaches outside the project, or a file that a rule names."""
    names_file = finding.surface in PATH_SURFACES and named_rule(finding.pattern) is not None
    return finding.effect in grants.BROAD_OFFERS and not names_file and finding.pattern not in _NEVER_LIFTED


def _command_prefix(command: str, find_added: FindProgram, *, depends_on_line: bool = False) -> str | None:
    """The program with its runners and subcommands, or None where only the exact command is safe to offer.

    A command that depends on the rest of its line has one only if that is for an expansion, and not for its code.
    """
    if depends_on_line and "$" not in command:
        return None
    words = command.split(" ")
    start = 0
    for _ in range(MAX_DEPTH):
        own = words[start:]
        if not own[0] or "=" in own[0] or own[0].startswith(("#", ">", "<")):
            return None
        call = invocation_of(own, find_added)
        if not _only_runs_its_rest(call, own):
            length = 0 if depends_on_line and "sql" in call.usage.traits else _length_of_name(call, own)
            prefix = " ".join(words[: start + length])
            return prefix if length and "$" not in prefix else None
        start = len(words) - len(call.rest)
    return None


def _only_runs_its_rest(call: Invocation, words: list[str]) -> bool:
    """Whether it is a runner, such as `uv run`, and the command that it runs is plain to see."""
    is_runner = "runner" in call.usage.traits and not call.usage.traits & {"exact", "remote"}
    return is_runner and bool(call.rest) and not call.ambiguous and words[-len(call.rest) :] == list(call.rest)


def _length_of_name(call: Invocation, words: list[str]) -> int:
    """How many words name the program and its subcommands; 0 if that is not certain."""
    usage, traits = call.usage, call.usage.traits
    if traits & {"exact", "interpreter"} or any(map(_changes_its_nature, call.options)):
        return 0
    if call.subcommands or "subcommands" in traits:
        is_in_doubt = any(at < len(call.subcommands) for at, _ in call.ambiguous)
        is_plain = call.subcommands and not is_in_doubt and _WORD.fullmatch(call.subcommands[0])
        return call.operands_at if is_plain else 0
    if usage.roles[usage.repeated] != "any" or usage.effect in ("read", "edit", "check"):
        return 1
    # Of an unknown program, a first word may well be a subcommand, and an option may come ahead of one.
    if len(words) == 1 or words[1].startswith("-"):
        return 0
    return 2 if _WORD.fullmatch(words[1]) else 1


def _changes_its_nature(given: GivenOption) -> bool:
    """An option that makes the command write, or run something else."""
    uses = {given.option.operand_role, *given.option.roles} if given.option else set()
    return bool(uses & {"command", "code", "program", "output", "rewrite", "remove"})
