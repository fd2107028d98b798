"""Leaving a call to a host that has permission rules of its own.

Such a call can pass the gate twice. Before the host has looked at it, a call on which the policy has no opinion is
logged and left to the host. If the host then wants a person's approval, the call passes again, as an ordinary ask.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from permission_system.gate.authorizers import Review
from permission_system.policy.grants import Asked

MOST_REMEMBERED = 256


class Caution(NamedTuple):
    """Something beyond the call itself that a host wants consent to, such as leaving its sandbox.

    `pattern` stands in for the rule that asks, so only a grant given at the same kind of prompt answers it.
    """

    pattern: str
    reason: str


@dataclass(slots=True)
class Deferral:
    """What the gate must know about the host for one call, on both of its passes."""

    host_asks: bool = False  # this is the second pass
    caution: Caution | None = None
    review: Review | None = None  # the authorizers' on the first pass, so that they are not asked twice
    reviewed_under: str | None = None  # the policy's revision then

    def cautioned(self, asks: tuple[Asked, ...]) -> tuple[Asked, ...]:
        if not self.caution:
            return asks
        update = self.caution._asdict()
        return tuple(ask.model_copy(update=update) if ask.deferred else ask for ask in asks)


class LeftCall(NamedTuple):
    id: str | None  # the host's
    agent_id: str | None
    tool: str
    input: Mapping[str, Any]
    deferral: Deferral
    cwd: str | None = None  # these two for a prompt that does not repeat them
    mode: str | None = None

    def is_like(self, agent_id: str | None, tool: str, input: Mapping[str, Any]) -> bool:
        return (agent_id, tool) == (self.agent_id, self.tool) and same_input(input, self.input)


class LeftCalls:
    """The calls that were left to the host and have not ended. Its prompts name no call, only a tool and its input."""

    def __init__(self) -> None:
        self._calls: list[LeftCall] = []
        self._refused: list[LeftCall] = []

    def add(self, call: LeftCall) -> None:
        self._calls = [*self._calls[-MOST_REMEMBERED:], call]

    def like(self, agent_id: str | None, tool: str, input: Mapping[str, Any]) -> list[LeftCall]:
        """Oldest first."""
        return [call for call in self._calls if call.is_like(agent_id, tool, input)]

    def end(self, id: str | None) -> LeftCall | None:
        ended = [call for call in self._calls if call.id == id]
        self._calls = [call for call in self._calls if call.id != id]
        return ended[-1] if ended else None

    def refuse(self, id: str) -> LeftCall | None:
        """The host refused it because it may not ask. If the model makes it again, the gate asks."""
        if call := self.end(id):
            self._refused = [*self._refused[-MOST_REMEMBERED:], call]
        return call

    def take_refused(self, agent_id: str | None, tool: str, input: Mapping[str, Any]) -> bool:
        before = len(self._refused)
        self._refused = [call for call in self._refused if not call.is_like(agent_id, tool, input)]
        return len(self._refused) < before


def same_input(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Codex adds a description to the input when it asks, and a model rewords one when it tries again."""
    return {**one, "description": None} == {**other, "description": None}
