"""One policy document: its rules in written order, and the settings it states."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from permission_system.policy import reading
from permission_system.policy.effects import Effect
from permission_system.policy.verdict import BY_EFFECT, Action, PolicyError
from permission_system.policy.wildcards import is_catch_all

PRESETS = ("starter", "develop", "strict")

_TEN_MINUTES_MS = 600_000
_KINDS_OF: dict[str, Action] = {"defer": "ask", "secret": "deny"}
_AGENT_ORIGINS = {"global": "agent", "project": "project-agent"}


class PolicySettings(NamedTuple):
    yolo_mode: bool = False
    permission_review_log: bool = True
    authorizer_chain: tuple[str, ...] = ()
    prompt_timeout_ms: int = _TEN_MINUTES_MS
    forwarding_timeout_ms: int = _TEN_MINUTES_MS
    pi_infrastructure_read_paths: tuple[str, ...] = ()
    shell_tools: Mapping[str, Mapping[str, str]] = {}

    def under(self, layer: "Layer") -> "PolicySettings":
        """These settings, replaced one by one with those the layer states. Shell tools merge by name."""
        stated: dict[str, Any] = {name: layer.data[key] for name, key in _SETTING_KEYS.items() if key in layer.data}
        stated = {name: tuple(value) if isinstance(value, list) else value for name, value in stated.items()}
        tools = {name.lower(): tool for name, tool in stated.get("shell_tools", {}).items()}
        stated["shell_tools"] = {**self.shell_tools, **tools}
        return self._replace(**stated)


_SETTING_KEYS = {name: re.sub("_(.)", lambda part: part[1].upper(), name) for name in PolicySettings._fields}


class Rule(NamedTuple):
    """The fallback, written `"*": ACTION`, is the rule with no pattern."""

    surface: str
    pattern: str | None
    action: Action
    reason: str | None = None
    origin: str = "builtin"
    file: str | None = None
    deferred: bool = False
    """Written `defer`: an ask that a host may settle by its own rules."""
    always: bool = False
    """An ask that no grant lifts."""
    secret: bool = False
    """Written `secret`: a deny that depends on how the file is used."""


class Block(NamedTuple):
    """The rules of a document for everyone, or for one agent."""

    rules: list[Rule]
    effects: dict[Effect, Rule]
    knows_effects: bool
    """Whether its author wrote `extends` or `effects`."""


class Layer(NamedTuple):
    data: Mapping[str, Any]
    origin: str
    file: str | None
    digest: str

    @classmethod
    def parse(cls, content: bytes, origin: str, file: str | None) -> "Layer":
        name = file or "the policy"
        data = reading.validate(reading.decode(content, name), name)
        layer = cls(data, origin, file, digest_of(content))
        for rule in (rule for _, block in layer.blocks() for rule in block.rules):
            if problem := _misplaced(rule):
                raise PolicyError(f"{name}: {' > '.join(json.dumps(key) for key in rule[:2] if key)} {problem}.")
        return layer

    @property
    def extends(self) -> list[str] | None:
        names: str | list[str] | None = self.data.get("extends")
        return [names] if isinstance(names, str) else names

    def block(self, agent: str | None = None) -> Block:
        data = self.data if agent is None else self.data.get("agents", {}).get(agent, {})
        origin = self.origin if agent is None else _AGENT_ORIGINS.get(self.origin, self.origin)
        effects = {
            effect: _rule(effect, BY_EFFECT, stated, origin, self.file)
            for effect, stated in data.get("effects", {}).items()
        }
        rules = list(_rules(data.get("permission", {}), origin, self.file))
        return Block(rules, effects, "extends" in data or "effects" in data)

    def blocks(self) -> Iterator[tuple[str | None, Block]]:
        """The rules for everyone, then those of each agent."""
        return ((agent, self.block(agent)) for agent in [None, *self.data.get("agents", {})])


def holds_patterns(value: Any) -> bool:
    """Whether what stands under a surface is a map of patterns, rather than one action."""
    return isinstance(value, dict) and not ("action" in value and value.keys() <= {"action", "reason", "always"})


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _rules(permission: Mapping[str, Any], origin: str, file: str | None) -> Iterator[Rule]:
    for surface, value in permission.items():
        surface = surface.strip()
        for pattern, rule in value.items() if holds_patterns(value) else [(None if surface == "*" else "*", value)]:
            yield _rule(surface, pattern and pattern.strip(), rule, origin, file)


def _rule(surface: str, pattern: str | None, written: Any, origin: str, file: str | None) -> Rule:
    stated: Mapping[str, Any] = {"action": written} if isinstance(written, str) else written
    word = stated["action"]
    action, always = _KINDS_OF.get(word, word), stated.get("always", False)
    return Rule(surface, pattern, action, stated.get("reason"), origin, file, word == "defer", always, word == "secret")


def _misplaced(rule: Rule) -> str | None:
    if rule.deferred and not is_catch_all(rule.pattern):
        return 'is "defer", which only "*" takes. Remove the rule, or write "allow", "ask" or "deny"'
    if rule.secret and rule.surface.lower() != "path":
        return 'is "secret", which only a pattern under "path" takes. Move it there, or write "deny"'
    return None
