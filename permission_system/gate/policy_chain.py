"""Judges a call by every policy that binds the session. The strictest verdict wins."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from permission_hookspecs import ToolDescription
from permission_system.gate.call import Call, Outcome
from permission_system.plugin_manager import PluginError
from permission_system.plugin_manager.registry import Registry
from permission_system.policy import Policy, PolicyError, Verdict
from permission_system.policy.grants import Asked
from permission_system.policy.offers import asked
from permission_system.policy.verdict import STRICTNESS
from permission_system.policy.wildcards import is_catch_all

# The policies that bind a session: its own, and those of the agents above it.


class BoundPolicy(NamedTuple):
    """A policy as it applies in one project. Whatever it denies one of `ancestors` it denies their subagents too."""

    policy: Policy
    project: str
    ancestors: tuple[str | None, ...] = ()


def policies_for_child(rulers: Iterable[BoundPolicy], agent: str | None) -> list[BoundPolicy]:
    """What binds a subagent of `agent`."""
    return [ruler._replace(ancestors=tuple(dict.fromkeys((*ruler.ancestors, agent)))) for ruler in rulers]


def to_json(rulers: Iterable[BoundPolicy]) -> bytes:
    return json.dumps([[ruler.policy.snapshot(), ruler.project, ruler.ancestors] for ruler in rulers]).encode()


def from_json(data: bytes | str) -> Iterator[BoundPolicy]:
    for snapshot, project, ancestors in json.loads(data):
        yield BoundPolicy(Policy.from_snapshot(snapshot), project, tuple(ancestors))


def read(path: Path) -> list[BoundPolicy]:
    try:
        if rulers := list(from_json(path.read_bytes())):
            return rulers
        raise ValueError("it is empty")
    except (OSError, ValueError, TypeError) as error:
        raise PolicyError(f"The parent's policy cannot be read: {error}") from error


_ALLOWED = Outcome("policy_allow", "policy")


class Judgement(NamedTuple):
    """Either an outcome, or the accesses that ask."""

    outcome: Outcome | None
    asks: tuple[Asked, ...] = ()


class PolicyChain:
    def __init__(
        self,
        policy: Policy,
        project: str,
        inherit: Callable[[], list[BoundPolicy]],
        skills: Mapping[str, str | os.PathLike[str]],
        plugins: Registry,
    ) -> None:
        self.policy = policy
        self.project = project
        self._inherit = inherit
        self._plugins = plugins
        folders = ((os.path.join(os.path.realpath(folder), ""), name) for name, folder in skills.items())
        self._skills = sorted(folders, reverse=True)  # a folder before the one that holds it

    @cached_property
    def rulers(self) -> list[BoundPolicy]:
        """Raises PolicyError, and is tried again, for as long as the parent's policy cannot be read."""
        inherited = self._inherit()
        if any(ruler.policy is self.policy and ruler.project == self.project for ruler in inherited):
            return inherited
        return [BoundPolicy(self.policy, self.project), *inherited]

    def revision(self) -> str:
        return "+".join(ruler.policy.revision(ruler.project) for ruler in self.rulers)

    def judge(self, call: Call) -> Judgement:
        """Also notes on the call its value, its effect and the access that decided."""
        if call.description_only:
            return Judgement(None, call.asks)
        if self._plugins.describers and call.description is None:
            call.description = self._describe(call)
            call.preview = call.description.preview or call.preview
        verdicts = self._verdicts(call, call.tool, call.input, call.description)
        call.value = verdicts[0].value
        if self._skills and verdicts[0].tool == "read" and (skill := self._skill_holding(call.cwd, call.value)):
            call.source = "skill_read"
            verdicts += self._verdicts(call, "skill", {"name": skill}, None)
        verdict = strictest(verdicts)
        call.finding, call.effect = verdict.deciding, verdicts[0].effect
        if verdict.action == "deny":
            return Judgement(Outcome("policy_deny", "policy", verdict.reason))
        if verdict.action == "allow" and not call.asks:
            return Judgement(Outcome(verdict.lifted, "policy") if verdict.lifted else _ALLOWED)
        return Judgement(None, _merged([*call.asks, *(ask for verdict in verdicts for ask in asked(verdict))]))

    def lookup(self, surface: str, value: str | None, cwd: str, agent: str | None) -> list[Verdict]:
        return self._each(
            agent, lambda ruler, name: ruler.policy.lookup(surface, value, cwd=cwd, project=ruler.project, agent=name)
        )

    def denies_outright(self, tool: str, agent: str | None) -> bool:
        return any(
            ruler.policy.denies_outright(tool, project=ruler.project, agent=name)
            for ruler in self.rulers
            for name in {agent, *ruler.ancestors}
        )

    def _verdicts(
        self, call: Call, tool: str, input: Mapping[str, Any], described: ToolDescription | None
    ) -> list[Verdict]:
        return self._each(
            call.agent,
            lambda ruler, name: ruler.policy.check(
                tool, input, cwd=call.cwd, project=ruler.project, agent=name, described=described
            ),
        )

    def _each(self, agent: str | None, check: Callable[[BoundPolicy, str | None], Verdict]) -> list[Verdict]:
        verdicts = []
        for ruler in self.rulers:
            verdicts.append(check(ruler, agent))
            for ancestor in ruler.ancestors:
                if ancestor != agent and (verdict := check(ruler, ancestor)).action == "deny":
                    verdicts.append(verdict)
        return verdicts

    def _skill_holding(self, cwd: str, path: str) -> str | None:
        real = os.path.join(os.path.realpath(os.path.join(cwd, os.path.expanduser(os.path.expandvars(path)))), "")
        return next((name for folder, name in self._skills if real.startswith(folder)), None)

    def _describe(self, call: Call) -> ToolDescription:
        """What all the plugins say together: one that knows less cannot hide what another knows."""
        found = []
        for describer in self._plugins.describers:
            description = self._plugins.call(describer, tool=call.tool, input=call.input)
            if not isinstance(description, ToolDescription | None):
                raise PluginError(f"Plugin {describer.plugin_name} must return a ToolDescription or None")
            found += [description] if description else []
        return ToolDescription(
            reads=tuple(path for each in found for path in each.reads),
            writes=tuple(path for each in found for path in each.writes),
            command="\n".join(each.command for each in found if each.command) or None,
            preview="\n".join(each.preview for each in found if each.preview) or None,
        )


def _merged(asks: list[Asked]) -> tuple[Asked, ...]:
    """Each access once for each rule that names it, or else once. A parent's later reading replaces a subagent's."""
    asks = sorted(asks, key=lambda ask: (not ask.deferred, ask.always))  # so that the stricter of two is kept
    rules = [None if is_catch_all(ask.pattern) else ask.pattern for ask in asks]
    merged = {(ask.surface, ask.value, rule): ask for ask, rule in zip(asks, rules, strict=True)}
    named = {(surface, value) for surface, value, rule in merged if rule}
    return tuple(ask for (surface, value, rule), ask in merged.items() if rule or (surface, value) not in named)


def strictest(verdicts: list[Verdict]) -> Verdict:
    if len(verdicts) == 1:
        return verdicts[0]
    return max(verdicts, key=lambda verdict: (STRICTNESS[verdict.action], not verdict.deferred, bool(verdict.lifted)))
