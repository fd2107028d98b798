"""Works out a command's effect from its entry in the catalogue."""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile

from permission_system.policy.effects import MILD, SEVERITY, Effect, worst
from permission_system.policy.effects.entries import TEXT_OPTIONS
from permission_system.policy.shell.usage import GivenOption, Invocation
from permission_system.text import lazy_pattern

_VERBS = (
    "delete|del|deregister|destroy|drop|erase|expunge|flush|nuke|obliterate|prune|purge|remove|rm|rmr|teardown"
    "|terminate|truncate|unpublish|unregister|wipe"
)
_DESTROYS = lazy_pattern(rf"(?:[a-z\d]+[:_.-])*(?:{_VERBS})(?:all|db|table|user)?(?:[:_-][a-z\d:_-]+)?")
_DESTROYING_OPTION = lazy_pattern(r"--(?:del|(?:delete|destroy|drop|prune|purge|wipe)(?:-[a-z-]+)?|force-reset)")
_RESETS = lazy_pattern(r"\b(?:(?:db|database|migrate|migration|schema)[ :](?:reset|fresh|refresh)|reset[ _-]db)\b")
_HARMLESS_VERBS = frozenset(["describe", "explain", "find", "get", "grep", "help", "list", "search", "show", "test"])
_VERB_IS_AMONG = 6
_LONGEST_VERB = 64
_DRY_RUN = ("--dry-run", "--dryrun", "--dry_run", "--what-if")

_CHECKS = lazy_pattern(
    "analyze|assemble|bench|build|checks?|clippy|compile|cov|coverage|e2e|eslint|fmt|format|lint(?:er|s)?|mypy|prettier"
    "|pytest|rspec|rubocop|ruff|spec|tests?|tsc|typecheck|types|unit|unittest|validate|verify|vet"
)
_GOES_FURTHER = lazy_pattern(
    "apply|clean|deploy|down|install|migrate|prod|production|publish|push|release|reset|seed|ship|start|stop|sync|up"
    "|update|upload"
)
_TASK_WORDS = lazy_pattern(r"[A-Z]?[a-z\d]+")
_SCRIPT_FILES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".tsx")
_LIKE_AN_OPTION = lazy_pattern(r"-[-A-Za-z]")


def effect_of(call: Invocation, words: Sequence[str], found: Sequence[Effect], *, is_certain: bool) -> Effect:
    """`found` are the effects of its scripts and operands. `is_certain` is whether all its words are known."""
    effect = _by_entry(call, words, found, is_certain=is_certain)
    traits = call.usage.traits
    if "task" in traits and effect in MILD:  # the project may have a script of that name
        return "check"
    if effect == "query" and "embedded" in traits:
        return "read"
    return "unknown" if effect == "destroy" and "destroy" not in found and _is_dry_run(call) else effect


def _by_entry(call: Invocation, words: Sequence[str], found: Sequence[Effect], *, is_certain: bool) -> Effect:
    usage, own = call.usage, call.usage.effect
    if call.options or usage.conditions or "tasks" in usage.traits:
        if _only_asks_for_help(call, words):
            return "read"
        found = [*found, *_conditional_effects(call)]
    has_proof = "unknown" not in found
    for given in call.options:
        has_proof = has_proof and _is_known(given, call, words)
    effect = worst(found) if found else own
    if found and SEVERITY[effect] < SEVERITY[own]:
        if has_proof and (is_certain or effect not in MILD):
            return effect
        effect = own
    if effect in MILD:
        return effect if has_proof and is_certain else "unknown"
    return "destroy" if own in ("unknown", "run") and not call.rest and _says_destroy(call, words) else effect


def task_effect(name: str) -> Effect:
    """What the name of a task, such as `test:unit` or `db:drop`, says of it."""
    if name.endswith(_SCRIPT_FILES):
        return "run"
    parts = [part.lower() for part in _TASK_WORDS.findall(name)]
    if any(map(_is_destroying_verb, parts)) or _RESETS.search(" ".join(parts)):
        return "destroy"
    is_check = any(map(_CHECKS.fullmatch, parts)) and not any(map(_GOES_FURTHER.fullmatch, parts))
    return "check" if (is_check and "=" not in name) or name == "all" or name.isdigit() else "unknown"


def _conditional_effects(call: Invocation) -> list[Effect]:
    """The effects that its entry gives it for these options and operands."""
    usage = call.usage
    found: list[Effect] = []
    for given in call.options:
        if option := given.option:
            if option.effect and not _is_for_the_program_alone(given, call):
                is_turned_off = option.effect in MILD and given.values and not option.roles  # as by `--check=false`
                found.append("unknown" if is_turned_off else option.effect)
            for pattern, effect in option.by_value:
                found += [effect for value in given.values if re.fullmatch(pattern, value, re.DOTALL)]
    if "request" in usage.traits and [each.upper() for each in call.values("-X")] == ["GET"]:
        found = [effect for effect in found if effect != "publish"]
    if "tasks" in usage.traits:
        found += map(task_effect, call.operands)
    doubtful = _doubtful_values(call) if len(call.options) > 1 else []
    if doubtful and any(map(_LIKE_AN_OPTION.match, doubtful)):
        found.append("unknown")
    for kind, subject, effect in usage.conditions:
        if kind == "at_most":
            applies = len(call.operands) <= int(subject)
        elif kind == "options":
            applies = all(map(call.has, subject.split("&")))
        else:
            operands = call.operands[:1] if kind == "first" else call.operands + doubtful
            applies = any(re.fullmatch(subject, word, re.DOTALL) for word in operands)
        if applies:
            found.append(effect)
    return found


def _is_for_the_program_alone(given: GivenOption, call: Invocation) -> bool:
    """An option such as `-V` makes `pip` only read, but a subcommand may ignore it or pass it on."""
    if not (call.subcommands and given.option and given.option.effect == "read"):
        return False
    program = call.usage.program
    return program.usage(program.name).options.get(given.option.spellings[0]) is given.option


def _doubtful_values(call: Invocation) -> list[str]:
    """An unlisted option may take the next option as its value, which leaves that one's value standing alone."""
    if "standalone" in call.usage.traits or "inert" not in call.usage.traits or call.usage.effect not in MILD:
        return []
    pairs = (pair for pair in pairwise(call.options) if pair[1].at - pair[0].at <= 1)
    return [value for before, given in pairs if not (before.option or before.values) for value in given.values]


def _is_known(given: GivenOption, call: Invocation, words: Sequence[str]) -> bool:
    """Whether the entry accounts for all that the option may do."""
    usage, spelling, option = call.usage, given.spelling, given.option
    is_inert = "inert" in usage.traits
    if option is None:
        if spelling == "--" or ("-#" in usage.options and spelling[1:].isdigit()):
            return True
        # In `-rf-x` any letter may be an option; ahead of a subcommand, an option may take that word as its value.
        is_whole = len(spelling) == 2 or spelling.startswith("--") or spelling[1:].isdigit() or "long" in usage.traits
        return is_inert and is_whole and given.at >= call.operands_at
    has_next_word = bool(given.values) and words[given.at + 1 : given.at + 2] == given.values[:1]
    if spelling not in option.spellings or (option is TEXT_OPTIONS.get(spelling) and (has_next_word or not is_inert)):
        return False
    # Should the catalogue be wrong that it takes a value, the value is an option too.
    return is_inert or not has_next_word or "command" in option.roles or not _LIKE_AN_OPTION.match(given.values[0])


def _only_asks_for_help(call: Invocation, words: Sequence[str]) -> bool:
    """A task, or a program that the catalogue does not list, may ignore the option."""
    usage = call.usage
    if len(words) != len(call.subcommands) + 2 or "*" in usage.name:
        return False
    listed = usage.options.get(words[-1])
    if (listed and listed.effect) or (call.subcommands and usage.effect in ("check", "run")):
        return False
    if words[-1] == "--version":
        return not call.subcommands or "subcommands" in usage.traits
    return words[-1] == "--help" or bool(listed and words[-1] in listed.spellings and "--help" in listed.spellings)


def _says_destroy(call: Invocation, words: Sequence[str]) -> bool:
    """Whether a command that the catalogue cannot speak for has a verb such as `delete` among its first words."""
    if call.has("--help") or (call.has(*_DRY_RUN) and any(map(_turns_on_dry_run, call.options))):
        return False
    leading = [words[0].rpartition("/")[2], *call.subcommands, *call.operands[:_VERB_IS_AMONG]]
    if not _HARMLESS_VERBS.isdisjoint(leading[:3]):
        leading = list(takewhile(lambda word: word not in _HARMLESS_VERBS, leading))
    if any(map(_is_destroying_verb, leading)) or _RESETS.search(" ".join([it for it in leading if " " not in it])):
        return True
    return any(_DESTROYING_OPTION.fullmatch(given.spelling) for given in call.options)


def _is_destroying_verb(word: str) -> bool:
    return len(word) <= _LONGEST_VERB and _DESTROYS.fullmatch(word.lower()) is not None


def _is_dry_run(call: Invocation) -> bool:
    """Whether it has a listed option for a dry run, which no unlisted one takes as its value or turns off."""
    if not call.has(*_DRY_RUN):
        return False
    unlisted = {given.at for given in call.options if not (given.option or given.values)}
    if any(given.spelling.startswith("--no-d") for given in call.options):
        return False
    dry = [given for given in call.options if not set(_DRY_RUN).isdisjoint(given.spellings)]
    return bool(dry) and all(each.option and each.at - 1 not in unlisted and _turns_on_dry_run(each) for each in dry)


def _turns_on_dry_run(given: GivenOption) -> bool:
    is_on = all(value in ("true", "client", "server") for value in given.values)
    return is_on and any(spelling in _DRY_RUN for spelling in given.spellings)
