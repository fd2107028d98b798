"""One policy document: its rules in written order, and the settings it states."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from permission_system.policy import reading
from permission_system.policy.verdict import Action

_TEN_MINUTES_MS = 600_000
_AGENT_ORIGINS = {"global": "agent", "project": "project-agent"}


class Settings(NamedTuple):
    yolo_mode: bool = False
    permission_review_log: bool = True
    authorizer_chain: tuple[str, ...] = ()
    prompt_timeout_ms: int = _TEN_MINUTES_MS
    forwarding_timeout_ms: int = _TEN_MINUTES_MS
    pi_infrastructure_read_paths: tuple[str, ...] = ()
    shell_tools: Mapping[str, Mapping[str, str]] = {}

    def under(self, layer: "Layer") -> "Settings":
        """These settings, replaced one by one with those the layer states. Shell tools merge by name."""
        stated: dict[str, Any] = {name: layer.data[key] for name, key in _SETTING_KEYS.items() if key in layer.data}
        stated = {name: tuple(value) if isinstance(value, list) else value for name, value in stated.items()}
        tools = {name.lower(): tool for name, tool in stated.get("shell_tools", {}).items()}
        stated["shell_tools"] = {**self.shell_tools, **tools}
        return self._replace(**stated)


_SETTING_KEYS = {name: re.sub("_(.)", lambda part: part[1].upper(), name) for name in Settings._fields}


class Rule(NamedTuple):
    """The fallback, written `"*": ACTION`, is the rule with no pattern."""

    surface: str
    pattern: str | None
    action: Action
    reason: str | None = None
    origin: str = "builtin"
    file: str | None = None


class Layer(NamedTuple):
    data: Mapping[str, Any]
    origin: str
    file: str | None
    digest: str

    @classmethod
    def parse(cls, content: bytes, origin: str, file: str | None) -> "Layer":
        name = file or "the policy"
        data = reading.validate(reading.decode(content, name), name)
        return cls(data, origin, file, digest_of(content))

    def rules(self) -> Iterator[Rule]:
        return _rules(self.data.get("permission", {}), self.origin, self.file)

    def blocks(self) -> Iterator[tuple[str | None, list[Rule]]]:
        """The rules for everyone, then those of each agent."""
        yield None, list(self.rules())
        for agent in self.data.get("agents", {}):
            yield agent, list(self.rules_of(agent))

    def rules_of(self, agent: str | None) -> Iterator[Rule]:
        block = self.data.get("agents", {}).get(agent, {})
        return _rules(block.get("permission", {}), _AGENT_ORIGINS.get(self.origin, self.origin), self.file)


def holds_patterns(value: Any) -> bool:
    """Whether what stands under a surface is a map of patterns, rather than one action."""
    return isinstance(value, dict) and not ("action" in value and value.keys() <= {"action", "reason"})


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _rules(permission: Mapping[str, Any], origin: str, file: str | None) -> Iterator[Rule]:
    for surface, value in permission.items():
        surface = surface.strip()
        for pattern, rule in value.items() if holds_patterns(value) else [(None if surface == "*" else "*", value)]:
            stated: Mapping[str, Any] = {"action": rule} if isinstance(rule, str) else rule
            yield Rule(surface, pattern and pattern.strip(), stated["action"], stated.get("reason"), origin, file)
