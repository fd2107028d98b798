"""A policy being put together from another product's settings."""

import re
from collections.abc import Iterable
from typing import Any

from permission_system.policy import hosts
from permission_system.policy.ruleset import PATH_SURFACES
from permission_system.policy.verdict import Action
from permission_system.policy.wildcards import Wildcard, is_wild

EVERY_COMMAND = "?*"  # unlike `*`, an ask on this pattern also covers the commands that the starter allows

# Where the starter allows something by itself, a fallback does not reach.
_STARTER_ALLOWS = "bash read grep find ls edit write task agent todowrite"
_CHAIN = re.compile(r" (?:&&|\|\|) |; ")
_REDIRECT = re.compile(r"(?:^| )\d?>>? ?(\S+)\Z")
_LONGEST_REASON = 500


class Draft:
    """One `permission` block, which will follow the starter's rules."""

    def __init__(self, notes: list[str]) -> None:
        self.surfaces: dict[str, dict[str, Action]] = {}
        self.fallback: Action | None = None
        self._reasons: dict[tuple[str, str, Action], str] = {}
        self._notes = notes

    def add(self, surfaces: str, pattern: str, action: Action, reason: str | None = None) -> None:
        """Put a rule after all others, on each of the space-separated surfaces."""
        names = surfaces.split()
        # Wildcard surfaces are written first, so a rule on one is repeated on the surfaces that it must override.
        wild = [Wildcard(name) for name in names if is_wild(name)]
        covered = [each for name in wild for each in self.surfaces if not is_wild(each) and name.matches(each)]
        for surface in dict.fromkeys(covered + names):
            rules = self.surfaces.setdefault(surface, {})
            if is_wild(surface):
                self.surfaces[surface] = self.surfaces.pop(surface)
            if pattern in ("*", EVERY_COMMAND):
                rules.clear()
            rules.pop(pattern.removesuffix(" *"), None)  # it would never decide again
            rules.pop(pattern, None)
            rules[pattern] = action
            if reason and action != "allow":
                self._reasons[surface, pattern, action] = reason[:_LONGEST_REASON]

    def add_widened(self, surfaces: str, pattern: str, action: Action, reason: str | None = None) -> None:
        """Add an ask or a deny that covers more than its source did. It lifts no earlier deny."""
        for surface in surfaces.split():
            denied = [each for each, earlier in self.surfaces.get(surface, {}).items() if earlier == "deny"]
            self.add(surface, pattern, action, reason)
            for each in denied if action == "ask" else ():
                self.add(surface, each, "deny")

    def add_for_every_tool(self, action: Action, inherited: Iterable[str] = ()) -> None:
        """Override all rules so far, and those under the `inherited` surfaces of an earlier block."""
        self.surfaces.clear()
        self.fallback = action
        self.add(" ".join([*inherited, _STARTER_ALLOWS * (action != "allow")]), "*", action)

    def add_command(self, source: str, pattern: str, action: Action, reason: str | None = None) -> None:
        """Add a pattern for a whole command line. Here a rule is about one command, without its redirects."""
        redirect = _REDIRECT.search(pattern.removesuffix(" *"))
        *earlier, last = _CHAIN.split(pattern)
        if action == "allow" and (redirect or earlier or re.search(r" \| |^\w+=", pattern)):
            self.leave_out(source, "commands are allowed one by one, without assignments or redirects")
        elif redirect:
            self.add_widened("path_write", redirect[1], action, reason)
            self.note(source, f"widened to every write to {redirect[1]} ({action})")
        elif earlier:
            self.add_widened("bash", last, action, reason)
            self.note(source, f"widened to `{last}` wherever it runs ({action})")
        else:
            self.add("bash", EVERY_COMMAND if (pattern, action) == ("*", "ask") else pattern, action, reason)

    def add_whole_tool(self, source: str, surfaces: str, action: Action) -> None:
        """Stand in for a rule on arguments that no pattern here can match."""
        if action == "allow":
            self.leave_out(source, "this tool's arguments are not matched")
        else:
            self.add_widened(surfaces, "*", action)
            self.note(source, f"widened to the whole tool ({action}): its arguments are not matched")

    def note(self, source: str, what: str) -> None:
        self._notes.append(f"{source}: {what}")

    def leave_out(self, source: str, why: str) -> None:
        self.note(source, f"not carried over: {why}")

    def permission(self) -> dict[str, Any]:
        permission: dict[str, Any] = {"*": self.fallback} if self.fallback else {}
        # A rule under `path` is never an exception to one for a single direction, so it comes last.
        for surface in sorted(self.surfaces, key=lambda name: (not is_wild(name), name == "path")):
            rules = {pattern: self._written(surface, pattern) for pattern in self.surfaces[surface]}
            permission[surface] = rules["*"] if list(rules) == ["*"] else rules
        return permission

    def policy(self, **settings: Any) -> dict[str, Any]:
        return {"extends": "starter", "permission": self.permission(), **settings}

    def _written(self, surface: str, pattern: str) -> Action | dict[str, str]:
        action = self.surfaces[surface][pattern]
        reason = self._reasons.get((surface, pattern, action))
        return {"action": action, "reason": reason} if reason else action


def is_taken(tool: str) -> bool:
    """Whether a name means something of its own in a policy, so that allowing it would allow more than one tool."""
    return tool.lower() in {*PATH_SURFACES, *hosts.surfaces(), *hosts.surfaces().values(), "mcp"}
