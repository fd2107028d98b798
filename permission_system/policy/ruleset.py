"""The rules in force for one agent in one project, by surface."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial

from permission_system.policy import conditions, hosts
from permission_system.policy.accesses import EITHER, READ, WRITE
from permission_system.policy.additions import Additions
from permission_system.policy.effects import Effect
from permission_system.policy.files import Block, Layer
from permission_system.policy.rules import DIRECTED as DIRECTED
from permission_system.policy.rules import PATH_SURFACES as PATH_SURFACES
from permission_system.policy.rules import NameRules, PathRules, Rule, Rules
from permission_system.policy.shell.matching import CommandRules
from permission_system.policy.verdict import BY_EFFECT, STRICTNESS
from permission_system.policy.wildcards import Wildcard, is_catch_all

ASK_BY_DEFAULT = Rule("*", None, "ask")
_SURFACES_KEPT = 512  # tool names come from the agent


class RuleSet:
    """The rules of some layers, and of their presets, as they apply to one agent in one project.

    Each surface is indexed when first used. A host's own name for a tool brings in the rules under that name.
    Without `outcomes`, which say how the conditions came out for a call, every rule is in it.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        agent: str | None,
        project: str,
        home: str,
        additions: Additions,
        outcomes: Callable[[Rule], bool | None] | None = None,
    ) -> None:
        extends: list[str] = next((layer.extends for layer in reversed(layers) if layer.extends is not None), [])
        presets = additions.preset_layers(extends)
        blocks = [layer.block() for layer in [*presets, *layers]] + [layer.block(agent) for layer in layers if agent]
        self._conditional = [rule for block in blocks for rule in (*block.rules, *block.effects) if rule.when]
        if outcomes:
            blocks = [block.given(outcomes) for block in blocks]
        written = [rule for block in blocks for rule in block.rules]
        self._effects = {
            rule.surface: (
                rule,
                {each for later in blocks[at + 1 :] for each in later.rules if _tightens(each, later, rule)},
            )
            for at, block in enumerate(blocks)
            for rule in block.effects
        }
        self.fallback = next((rule for rule in reversed(written) if rule.pattern is None), ASK_BY_DEFAULT)
        self.home = home
        self._rules = [rule for rule in written if rule.surface != "*"]
        self._surfaces = {rule.surface: Wildcard(rule.surface.lower()) for rule in self._rules}
        self.commands = CommandRules(self.on("bash"), home, additions.program)
        where = project, home, any(layer.data.get("ignoreCase") for layer in layers)
        kept = lru_cache(_SURFACES_KEPT)
        self.names: Callable[[str, str], NameRules] = kept(
            lambda *names: NameRules(self.on(*names), allows_any_case=names[0] not in hosts.CASED_SURFACES)
        )
        self.files: Callable[[str, str], PathRules] = kept(lambda *names: PathRules(self.on(*names), *where))
        indexed: dict[tuple[Rule, ...], PathRules] = {}
        self.directed: dict[str, PathRules] = {}
        for surface, bare in DIRECTED.items():
            rules = tuple(_keeping_secrets(self.on(surface, bare)))
            # Where both directions share one object, an access that may be either is looked up once.
            self.directed[surface] = indexed[rules] = indexed.get(rules) or PathRules(rules, *where)

        # By `path` or `external_directory`, and by use: the rules to look in, and the surface of what they find.
        self.ways = {bare: _ways(bare, self.directed) for bare in DIRECTED.values()}
        self.restricts_paths = any(rule.action != "allow" for rule in self.on("path", "path_read", "path_write"))
        self.has_conditions = bool(self._conditional)
        self.without_doubtful_asks: RuleSet | None = None  # set if a condition could not be evaluated for the call
        self._with_outcomes = partial(RuleSet, layers, agent, project, home, additions)
        self._conditions_on = kept(self._find_conditions)
        self._given = kept(self._make_given)

    def for_call(self, surfaces: tuple[str, ...], subject: conditions.Subject) -> "RuleSet":
        """The rules that hold for one call. Only the conditions on the surfaces that it looks up are evaluated."""
        relevant = self._conditions_on(surfaces)
        return self._given(relevant, conditions.evaluate(relevant, subject) if relevant else ())

    @cached_property
    def most_lenient(self) -> "RuleSet":
        """As if each condition came out in the call's favour."""
        return self._with_outcomes(lambda rule: rule.action != "deny") if self.has_conditions else self

    def decide(self, rules: Rules, match: int, effect: Effect) -> Rule:
        """The rule that decides an access with this effect, given the last of `rules` that matches it."""
        rule = rules.winner(match) or self.fallback
        if effect not in self._effects:
            return rule
        on_effect, tightening = self._effects[effect]
        if match <= rules.catch_all:
            return rule if rule in tightening else on_effect
        holds = _strictness(on_effect) > _strictness(rule) and not on_effect.deferred
        return on_effect if holds and not rules.spells_out(match, effect) else rule

    def on(self, *names: str) -> list[Rule]:
        """The rules written under any of these names, in order."""
        wanted = {
            surface
            for surface, wildcard in self._surfaces.items()
            if any(wildcard.matches(name) or hosts.SPELLINGS.get(surface.lower()) == name for name in names)
        }
        return [rule for rule in self._rules if rule.surface in wanted]

    def _find_conditions(self, surfaces: tuple[str, ...]) -> tuple[str, ...]:
        own = set(self.on(*surfaces))
        rules = (rule for rule in self._conditional if rule in own or rule.pattern in (None, BY_EFFECT))
        return tuple(dict.fromkeys(rule.when for rule in rules if rule.when))

    def _make_given(self, evaluated: tuple[str, ...], outcomes: tuple[bool | None, ...]) -> "RuleSet":
        known: dict[str | None, bool | None] = dict(zip(evaluated, outcomes, strict=True))
        given = self._with_outcomes(lambda rule: known.get(rule.when))
        if None in outcomes:
            given.without_doubtful_asks = self._with_outcomes(
                lambda rule: bool(known.get(rule.when)) if rule.action == "ask" else known.get(rule.when)
            )
        return given


def _keeping_secrets(rules: list[Rule]) -> list[Rule]:
    """`"*": "allow"` overrides the path rules before it, but for the marks on secret files and their exceptions."""
    last = max((at for at, rule in enumerate(rules) if is_catch_all(rule.pattern)), default=-1)
    if last < 0 or rules[last].action != "allow" or not any(rule.secret for rule in rules[:last]):
        return rules
    kept = [rule for rule in rules[:last] if rule.secret or rule.action == "allow"]
    return [rules[last], *(rule for rule in kept if not is_catch_all(rule.pattern)), *rules[last + 1 :]]


def _ways(bare: str, directed: dict[str, PathRules]) -> dict[int, list[tuple[str, PathRules]]]:
    reading, writing = ((surface, directed[surface]) for surface in (f"{bare}_read", f"{bare}_write"))
    either = [(bare, reading[1])] if reading[1] is writing[1] else [reading, writing]
    return {0: [], READ: [reading], WRITE: [writing], EITHER: either}


def _strictness(rule: Rule) -> tuple[int, int]:
    return STRICTNESS[rule.action], rule.approvers


def _tightens(rule: Rule, block: Block, on_effect: Rule) -> bool:
    """Whether a catch-all overrides an earlier block's rule on an effect, as `"edit": "deny"` does over a preset."""
    if not is_catch_all(rule.pattern) or rule.deferred or _strictness(rule) <= _strictness(on_effect):
        return False
    # These two are written to mean "whatever else", and so leave alone what the effects allow.
    is_default = rule.pattern is None or (
        rule.surface.lower() == "bash" and rule.action == "ask" and block.knows_effects
    )
    return not is_default or on_effect.action != "allow"
