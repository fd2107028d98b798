"""Leaving a call to a host that has permission rules of its own.

Such a call can pass the gate twice. Before the host has looked at it, a call on which the policy has no opinion is
logged and left to the host. If the host then wants a person's approval, the call passes again, as an ordinary ask.
So does a call that the policy allows, when the host asks about it all the same.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from permission_system.gate.authorizers import Review
from permission_system.policy import Verdict
from permission_system.policy.grants import HOST_SANDBOX, Asked, named_rule

if TYPE_CHECKING:
    from permission_system.inbox.grant_model import Grant


MOST_REMEMBERED = 256


class Caution(NamedTuple):
    """Something beyond the call itself that a host wants consent to, such as leaving its sandbox.

    `pattern` stands in for the rule that asks, so only a grant given at the same kind of prompt answers it.
    """

    pattern: str
    reason: str


@dataclass(slots=True)
class Deferral:
    """Tells the gate that the agent has permission rules of its own. Pass one for each call to `Session.authorize`.

    A call that no rule of ours covers is then `left_to_host`. If the agent goes on to ask about it, set `host_asks`
    and authorize the call again with the same object: this time a person is asked.
    """

    host_asks: bool = False  # the agent's own rules want approval, so this is the call's second pass
    caution: Caution | None = None
    review: Review | None = None  # the authorizers' on the first pass, so that they are not asked twice
    reviewed_under: str | None = None  # the policy's revision then
    spent: "list[Grant]" = field(default_factory=list)  # counted grants that the first pass used, and the second may

    def as_asks(self, verdicts: list[Verdict]) -> list[Verdict]:
        """A rule that allows a call does not consent to the `caution`, so the parts that it allowed ask too."""
        is_allowed = all(verdict.action == "allow" for verdict in verdicts)
        leaves_sandbox = self.caution is not None and self.caution.pattern == HOST_SANDBOX
        if not (self.host_asks if is_allowed else leaves_sandbox) or verdicts[0].action == "deny":
            return verdicts
        first = verdicts[0]
        allowed = [each for each in first.findings if each.action == "allow" and each.effect]
        lifted = {each for each in allowed if each.effect != "read"}
        if is_allowed:
            lifted = lifted or set(allowed) or {first.deciding}
        findings = [each._replace(action="ask", deferred=True) if each in lifted else each for each in first.findings]
        if asking := [each for each in findings if each.action == "ask"]:
            deciding = first.deciding if first.action == "ask" else asking[0]
            first = first._replace(action="ask", findings=findings, deciding=deciding, lifted=None)
            first._added_programs = verdicts[0]._added_programs
        return [first, *verdicts[1:]]

    def cautioned(self, asks: tuple[Asked, ...]) -> tuple[Asked, ...]:
        """Each access asks under the caution. One that a rule names also goes on asking under that rule."""
        if not self.caution:
            return asks
        by_rule = [ask for ask in asks if not ask.deferred and named_rule(ask.pattern)]
        return tuple(dict.fromkeys([*by_rule, *(ask.model_copy(update=self.caution._asdict()) for ask in asks)]))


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
