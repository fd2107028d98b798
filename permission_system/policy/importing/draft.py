"""A policy being put together from another product's settings."""

from typing import Any

from permission_system.policy.verdict import Action, PolicyError
from permission_system.policy.wildcards import Wildcard, is_wild


class Draft:
    """One `permission` block."""

    def __init__(self, notes: list[str]) -> None:
        self.surfaces: dict[str, dict[str, Action]] = {}
        self.fallback: Action | None = None
        self._notes = notes

    def add(self, surfaces: str, pattern: str, action: Action) -> None:
        """Put a rule after all others, on each of the space-separated surfaces."""
        names = surfaces.split()
        # Wildcard surfaces are written first, so a rule on one is repeated on the surfaces that it must override.
        plain = [each for each in self.surfaces if not is_wild(each)]
        covered = [each for name in filter(is_wild, names) for each in plain if Wildcard(name).matches(each)]
        for surface in dict.fromkeys(covered + names):
            rules = self.surfaces.setdefault(surface, {})
            if is_wild(surface):
                self.surfaces[surface] = self.surfaces.pop(surface)
            if pattern == "*":
                rules.clear()
            rules.pop(pattern.removesuffix(" *"), None)  # it would never decide again
            rules.pop(pattern, None)
            rules[pattern] = action

    def note(self, source: str, what: str) -> None:
        self._notes.append(f"{source}: {what}")

    def permission(self) -> dict[str, Any]:
        ordered = sorted(self.surfaces.items(), key=lambda surface: not is_wild(surface[0]))
        surfaces = {name: rules["*"] if list(rules) == ["*"] else rules for name, rules in ordered}
        return ({"*": self.fallback} if self.fallback else {}) | surfaces


def expect_object(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise PolicyError(f"{where} must be an object, in braces.")
    return value


def expect_texts(value: Any, where: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise PolicyError(f"{where} must be a list of strings.")
    return value
