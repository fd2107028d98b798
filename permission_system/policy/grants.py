"""What a grant says, and which accesses it covers."""

import os
import re
from collections.abc import Iterable

from pydantic import computed_field

from permission_hookspecs.events import WireModel
from permission_system.policy import paths
from permission_system.policy.effects import SEVERITY, Effect
from permission_system.policy.rules import DIRECTED, PATH_SURFACES, has_condition
from permission_system.policy.verdict import BY_EFFECT, Action, PolicyError, Unreadable
from permission_system.policy.wildcards import Wildcard, is_catch_all, is_wild
from permission_system.text import lazy_pattern

BROAD_OFFERS: dict[Effect | None, str] = {
    "read": "run anything that only reads",
    "query": "read from any service",
    "edit": "edit any file in this project",
    "check": "run this project's checks",
    "run": "run any code, including this project's checks",
    "install": "install any package",
}
EDITING = ("edit", "write")  # the surfaces that one grant covers together
HOST_SANDBOX = "<host-sandbox>"  # stands in for the rule of an ask whose approval lets it leave the host's sandbox

# In a grant, `[*]` and `[?]` are the characters themselves. While matching they stand in as noncharacters.
_ESCAPES = str.maketrans({"*": "[*]", "?": "[?]"})
_STAND_INS = {"*": "\ufdd0", "?": "\ufdd1"}
_ESCAPE = lazy_pattern(r"\[([*?])]")
_NO_RULE = lazy_pattern(r"<[a-z-]+>")


class Asked(WireModel):
    """One part of a call that needs approval, such as a command or a file, with the grants on offer for it.

    It has the fields of a `Finding`, in the form that is stored and that travels from a subagent to its parent.
    """

    surface: str
    value: str
    action: Action = "ask"
    pattern: str | None = None
    origin: str | None = None
    file: str | None = None
    reason: str | None = None
    span: tuple[int, int] | None = None
    aliases: tuple[str, ...] = ()
    effect: Effect | None = None
    deferred: bool = False
    always: bool = False
    line: str | None = None
    approvers: int = 1
    grant_pattern: str | None = None
    """The narrow offer. None when no narrow grant may lift the access."""
    broad: bool = False
    """Whether a broad grant may lift it."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def broad_offer(self) -> str | None:
        """The broad offer in plain words. They follow from the effect, so that a subagent cannot choose them."""
        return BROAD_OFFERS.get(self.effect) if self.broad and not self.always else None


def approvers_for(asks: Iterable[Asked]) -> int:
    """How many different people must allow a call."""
    return max((ask.approvers for ask in asks), default=1)


def rules_of(asks: Iterable[Asked]) -> tuple[Asked, ...]:
    """Why each asks, without what it asks about."""
    kept = {"surface", "pattern", "effect", "always", "approvers"}
    return tuple(dict.fromkeys(Asked(value="", **ask.model_dump(include=kept, by_alias=False)) for ask in asks))


def asks_nothing_new(asks: Iterable[Asked], shown: Iterable[Asked]) -> bool:
    """Whether an edited call asks only under rules that asked about the original, and does nothing worse."""
    rules = rules_of(shown)
    return all(
        any(
            (ask.surface, ask.pattern) == (rule.surface, rule.pattern)
            and SEVERITY[ask.effect or "unknown"] <= SEVERITY[rule.effect or "unknown"]
            and (ask.approvers, ask.always) <= (rule.approvers, rule.always)
            for rule in rules
        )
        for ask in asks
    )


class Terms(WireModel):
    """What one grant allows: accesses on a surface that match a pattern, and do nothing worse than an effect."""

    surface: str
    pattern: str
    """A path that starts with `./` is in the checkout where the grant is used."""
    rule: str | None = None
    """The rule whose ask it answers."""
    effect: Effect | None = None
    """The worst that it covers. None, as in older ledgers, stops only at `destroy`."""
    line: str | None = None
    """The one command line for which a grant on a path holds, if that line destroys."""
    broad: bool = False
    """It covers whatever has its effect. Its surface and pattern are `*`."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def description(self) -> str:
        """The broad offer that was taken, or else what limits the pattern."""
        if self.broad:
            return BROAD_OFFERS.get(self.effect, "nothing") + (f", also where '{self.rule}' asks" if self.rule else "")
        if has_condition(self.rule):
            return f"only where the rule '{self.rule}' asks"
        if self.line is not None:
            return f"only in `{self.line}`"
        if self.effect == "destroy":
            return "this exact command"
        if self.effect in (None, "unknown"):
            return "never if it can lose work or data"
        return f"nothing worse than '{self.effect}'"


def narrow_terms(asked: Asked, pattern: str, checkout: str | None) -> Terms:
    """The grant that answers an ask with this pattern."""
    is_path, effect = asked.surface in PATH_SURFACES, effect_of(asked)
    return Terms(
        surface="edit" if asked.surface in EDITING else asked.surface,
        pattern=relative_pattern(pattern, checkout) if is_path and asked.value.startswith("/") else pattern,
        rule=named_rule(asked.pattern),
        effect=effect,
        line=asked.line if is_path and effect == "destroy" else None,
    )


def broad_terms(effect: Effect | None, rule: str | None = None) -> Terms:
    return Terms(surface="*", pattern="*", rule=named_rule(rule), effect=effect, broad=True)


def covers(terms: Terms, asked: Asked, checkout: str | None) -> bool:
    """Whether a grant lifts the access. `checkout` is None if the grant was given in another project."""
    if asked.always or not _no_more_specific(asked.pattern, terms.rule):
        return False
    if terms.broad:
        fits = asked.effect == terms.effect or (terms.effect, asked.effect) == ("run", "check")
        return fits and asked.broad_offer is not None and checkout is not None
    surfaces = EDITING if asked.surface in EDITING else (asked.surface, DIRECTED.get(asked.surface))
    if asked.grant_pattern is None or terms.surface not in surfaces:
        return False
    effect = effect_of(asked)
    if terms.effect and SEVERITY[effect] > SEVERITY[terms.effect]:
        return False
    if terms.surface in PATH_SURFACES:
        return _covers_path(terms, asked, effect, checkout)
    if effect == "destroy":
        return _is_exactly(terms.pattern, asked.line or asked.value)
    if asked.line is not None and is_exact(terms.pattern):
        return _is_exactly(terms.pattern, asked.line)
    return any(_matches(terms.pattern, value, " ") for value in (asked.value, *asked.aliases))


def effect_of(asked: Asked) -> Effect:
    """A subagent in another program may not say."""
    if asked.effect or asked.surface != "bash":
        return asked.effect or "unknown"
    from permission_system.policy.additions import Additions  # the inbox imports this module, and needs no engine
    from permission_system.policy.shell.lines import effect_of_line

    try:
        return "destroy" if effect_of_line(asked.value, Additions().program) == "destroy" else "unknown"
    except (Unreadable, RecursionError, PolicyError):
        return "destroy"


def escaped(text: str) -> str:
    """The pattern that matches this text alone."""
    return text.translate(_ESCAPES)


def example_of(pattern: str, filler: str) -> str:
    """The pattern's own words: its text with `filler` for each wildcard."""
    return re.sub(r"\[([*?])]|[*?]+", lambda found: found[1] or filler, pattern).strip()


def has_escapes(pattern: str) -> bool:
    """Whether a grant's pattern cannot be written as a rule."""
    return _ESCAPE.search(pattern) is not None


def relative_pattern(pattern: str, checkout: str | None) -> str:
    """A path pattern that starts with `./` if it is inside the checkout, so that it holds in every worktree."""
    if checkout and paths.is_within(expanded := _with_home(pattern), start := escaped(checkout.rstrip("/"))):
        return f".{expanded[len(start) :]}"
    return pattern if pattern == "." or pattern.startswith(("/", "./", "*", *paths.HOME_SPELLINGS)) else f"./{pattern}"


def _covers_path(terms: Terms, asked: Asked, effect: Effect, checkout: str | None) -> bool:
    pattern, is_here = terms.pattern, checkout is not None and paths.is_within(asked.value, checkout)
    if (effect == "destroy" or terms.line is not None) and (terms.line is None or terms.line != asked.line):
        return False
    if pattern == "." or pattern.startswith("./"):
        if not asked.value.startswith("/"):  # it starts in a folder that cannot be known
            return _is_exactly(pattern, asked.value)
        if checkout is None:
            return False
        pattern = escaped(checkout.rstrip("/")) + pattern[1:]
    elif is_here and effect == "unknown" and asked.surface in EDITING and not pattern.startswith("*"):
        # A grant for a folder that holds the project is not one for the files in it that make code run.
        return _is_exactly(pattern, asked.value)
    return any(_matches(pattern, value, "/") for value in (asked.value, *asked.aliases))


def _matches(pattern: str, value: str, separator: str) -> bool:
    if is_exact(pattern):
        return _is_exactly(pattern, value)
    pattern = _ESCAPE.sub(lambda escape: _STAND_INS[escape[1]], _with_home(pattern))
    return Wildcard(pattern, separator).matches(value.translate(str.maketrans(_STAND_INS)))


def is_exact(pattern: str) -> bool:
    return not is_wild(_ESCAPE.sub("", pattern))


def _is_exactly(pattern: str, value: str) -> bool:
    return escaped(value) in (pattern, _with_home(pattern))


def _with_home(pattern: str) -> str:
    return paths.expand_home(pattern, os.path.expanduser("~"))


def named_rule(pattern: str | None) -> str | None:
    """The pattern, unless it is a catch-all or stands for an effect."""
    return None if pattern == BY_EFFECT or is_catch_all(pattern) else pattern


def is_written(pattern: str) -> bool:
    """Whether it is a rule's own pattern. A word in angle brackets stands for some other cause."""
    return _NO_RULE.fullmatch(pattern) is None


def _no_more_specific(asking: str | None, prompted: str | None) -> bool:
    if has_condition(asking) or has_condition(prompted):
        return asking == prompted
    asking = named_rule(asking)
    if asking is None or asking == prompted:
        return True
    return prompted is not None and is_written(asking) and is_written(prompted) and Wildcard(asking).matches(prompted)
