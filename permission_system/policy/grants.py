"""What a person is offered when a call asks, and which later accesses a grant covers. Pure functions."""

import os
import re

from permission_hookspecs.wire import WireModel
from permission_system.events.masking import mask
from permission_system.policy import paths
from permission_system.policy.effects import Effect
from permission_system.policy.rulebook import DIRECTED, PATH_SURFACES
from permission_system.policy.shell.offers import command_prefix
from permission_system.policy.verdict import SELF_PROTECTION, UNKNOWN_CODE, UNREADABLE, Action, Finding, Verdict
from permission_system.policy.wildcards import Wildcard, is_catch_all

# In a grant, `[*]` and `[?]` are the characters themselves. While matching they stand in as noncharacters.
_ESCAPES = {ord("*"): "[*]", ord("?"): "[?]"}
_STAND_INS = {"*": "\ufdd0", "?": "\ufdd1"}
_ESCAPE = re.compile(r"\[([*?])]")


class Asked(WireModel):
    """One access that asks, in the form that travels from a subagent to its parent."""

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
    grant_pattern: str | None = None
    """The narrow offer. None when no grant may lift the access."""


def asked(verdict: Verdict) -> tuple[Asked, ...]:
    """Each access that asks, once."""
    asking: dict[tuple[str, str, str | None], Finding] = {}
    for finding in verdict.findings:
        if finding.action == "ask":
            asking.setdefault((finding.surface, finding.value, finding.pattern), finding)
    return tuple(Asked(**finding._asdict(), grant_pattern=offer(finding)) for finding in asking.values())


def covers(asked: Asked, *, surface: str, pattern: str, rule: str | None) -> bool:
    """Whether a grant of `pattern` on `surface`, given when `rule` prompted, lifts the access."""
    if asked.grant_pattern is None or surface not in (asked.surface, DIRECTED.get(asked.surface)):
        return False
    if not _no_more_specific(asked.pattern, rule):
        return False
    is_path = surface in PATH_SURFACES
    pattern = _ESCAPE.sub(lambda escape: _STAND_INS[escape[1]], pattern)
    wildcard = Wildcard(paths.expand_home(pattern, os.path.expanduser("~")), "/" if is_path else " ")
    stand_ins = str.maketrans(_STAND_INS)
    return any(wildcard.matches(value.translate(stand_ins)) for value in (asked.value, *asked.aliases))


def has_escapes(pattern: str) -> bool:
    """Whether a grant's pattern cannot be written as a rule."""
    return _ESCAPE.search(pattern) is not None


def offer(finding: Finding) -> str | None:
    if finding.pattern in (SELF_PROTECTION, UNREADABLE):
        return None
    pattern = _narrow_pattern(finding)
    return pattern if mask(pattern) == pattern else None


def _narrow_pattern(finding: Finding) -> str:
    surface, value = finding.surface, finding.value
    if finding.pattern == UNKNOWN_CODE:
        return value.translate(_ESCAPES)
    if surface == "bash":
        prefix = command_prefix(finding.aliases[-1] if finding.aliases else value)
        return f"{prefix.translate(_ESCAPES)} *" if prefix else value.translate(_ESCAPES)
    # A rule that names a file asks about that file, not about its neighbours.
    if surface in PATH_SURFACES and value.startswith("/") and is_catch_all(finding.pattern):
        folder = value if os.path.isdir(value) else os.path.dirname(value)
        if not paths.is_within(os.path.realpath(os.path.expanduser("~")), folder):
            return f"{folder.translate(_ESCAPES)}/*"
    return "*" if value == surface and surface not in PATH_SURFACES else value.translate(_ESCAPES)


def _no_more_specific(asking: str | None, prompted: str | None) -> bool:
    if asking is None or is_catch_all(asking) or asking == prompted:
        return True
    return prompted is not None and UNKNOWN_CODE not in (asking, prompted) and Wildcard(asking).matches(prompted)
