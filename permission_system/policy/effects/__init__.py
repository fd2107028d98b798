"""What a call does, as opposed to how it is spelt."""

from collections.abc import Iterable
from typing import Literal

Effect = Literal["read", "query", "edit", "check", "run", "install", "publish", "unknown", "destroy"]

# From the mildest to the worst.
_PLAIN_WORDS: dict[Effect, str] = {
    "read": "only reads",
    "query": "reads from a service",
    "edit": "edits the project",
    "check": "runs the project's checks",
    "run": "runs code",
    "install": "installs packages",
    "publish": "changes something beyond this machine",
    "unknown": "has an unknown effect",
    "destroy": "can lose work or data",
}
EFFECTS = tuple(_PLAIN_WORDS)
SEVERITY = {effect: rank for rank, effect in enumerate(EFFECTS)}
MILD = frozenset[Effect]({"read", "query", "edit"})  # the effects that a call has only when that can be proved


def in_plain_words(effect: Effect) -> str:
    """The end of a sentence that starts with "It"."""
    return _PLAIN_WORDS[effect]


def worst(effects: Iterable[Effect]) -> Effect:
    """The most severe of the effects; `read` if there are none."""
    found: Effect = "read"
    for effect in effects:  # several times faster than `max` with a key, for the one or two that there are
        if SEVERITY[effect] > SEVERITY[found]:
            found = effect
    return found
