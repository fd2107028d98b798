"""The rules in force for one agent in one project, by surface."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from permission_system.policy import hosts
from permission_system.policy.layers import Layer, Rule
from permission_system.policy.rules import NameRules, PathRules
from permission_system.policy.shell.matching import CommandRules
from permission_system.policy.wildcards import Wildcard

ASK_BY_DEFAULT = Rule("*", None, "ask")
DIRECTED = {f"{bare}_{way}": bare for bare in ("path", "external_directory") for way in ("read", "write")}
PATH_SURFACES = hosts.FILE_TOOLS | {*DIRECTED, *DIRECTED.values()}
_SURFACES_KEPT = 512  # tool names come from the agent


class Rulebook:
    """Each surface is indexed when first used. A host's own name for a tool brings in the rules under that name."""

    def __init__(self, layers: Sequence[Layer], agent: str | None, project: str, home: str) -> None:
        written = [rule for layer in layers for rule in layer.rules()]
        written += [rule for layer in layers for rule in layer.rules_of(agent)]
        self.fallback = next((rule for rule in reversed(written) if rule.pattern is None), ASK_BY_DEFAULT)
        self._rules = [rule for rule in written if rule.surface != "*"]
        self._surfaces = {rule.surface: Wildcard(rule.surface.lower()) for rule in self._rules}
        self.commands = CommandRules(self.on("bash"), home)
        kept = lru_cache(_SURFACES_KEPT)
        self.names: Callable[[str, str], NameRules] = kept(lambda *names: NameRules(self.on(*names)))
        self.files: Callable[[str, str], PathRules] = kept(lambda *names: PathRules(self.on(*names), project, home))
        indexed: dict[tuple[Rule, ...], PathRules] = {}
        self.directed: dict[str, PathRules] = {}
        for surface, bare in DIRECTED.items():
            rules = tuple(self.on(surface, bare))
            # Where both directions share one object, an access that may be either is looked up once.
            self.directed[surface] = indexed[rules] = indexed.get(rules) or PathRules(rules, project, home)

        self.objects_to_paths = any(rule.action != "allow" for rule in self.on("path", "path_read", "path_write"))

    def on(self, *names: str) -> list[Rule]:
        """The rules written under any of these names, in order."""
        wanted = {
            surface
            for surface, wildcard in self._surfaces.items()
            if any(wildcard.matches(name) or hosts.SPELLINGS.get(surface.lower()) == name for name in names)
        }
        return [rule for rule in self._rules if rule.surface in wanted]
