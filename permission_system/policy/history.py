"""Past calls, judged again to show what a policy would change."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from permission_system.events.audit import AuditEntry
from permission_system.policy.policy import Policy
from permission_system.policy.verdict import Action, Verdict

Treatment = Action | Literal["defer"]

_SKIPPED = ("gate_error", "already_used", "key_conflict")
# What the policy said, by how the call was settled. Any other resolution follows an ask.
_SAID: dict[str, Treatment] = {
    "policy_allow": "allow",
    "auto_approved": "allow",
    "infrastructure_auto_allowed": "allow",
    "policy_deny": "deny",
    "left_to_host": "defer",
}
_GRANTED = ("session_approved", "project_approved")
# Arguments that no verdict depends on. Without them, many calls are the same call.
_UNJUDGED = {
    "Bash": ("description", "timeout"),
    "Read": ("offset", "limit"),
    "Write": ("content",),
    "Edit": ("old_string", "new_string", "replace_all"),
    "TodoWrite": ("todos",),
}


class PastCall(NamedTuple):
    """A tool call that was made earlier, read from the audit log or from a host's transcript.

    `answer` is what the person said, if they were asked. `masked` says that `input` was masked or cut.
    """

    time: datetime
    tool: str
    input: Mapping[str, Any]
    cwd: str
    project: str
    answer: Literal["accepted", "refused"] | None
    treatment: Treatment | None = None
    """None if the record does not say whether anyone was asked."""
    by_host: bool = False
    """The host's own rules gave the treatment, and would give it again."""
    granted: bool = False
    """A grant answered the ask, so there was no prompt."""
    agent: str | None = None
    masked: bool = False
    effect: str | None = None
    tenant: str | None = None

    def verdict(self, policy: Policy) -> Verdict:
        """What this policy would say of the call now."""
        return policy.check(
            self.tool, self.input, cwd=self.cwd, project=self.project, agent=self.agent, tenant=self.tenant
        )


def logged_calls(entries: Iterable[AuditEntry]) -> Iterator[PastCall]:
    seen = set()  # a forwarded call is logged by the subagent and by its parent
    left_to_host: dict[str, PastCall] = {}  # if the host then prompts, the call is logged again
    for entry in entries:
        if entry.resolution in _SKIPPED or entry.source == "rpc_prompt" or entry.request_id in seen:
            continue
        seen.add(entry.request_id)
        is_approved, is_refused = entry.resolution.startswith("user_approved"), entry.resolution == "user_denied"
        call = PastCall(
            entry.time,
            entry.tool,
            entry.input,
            entry.cwd,
            entry.project,
            "accepted" if is_approved else "refused" if is_refused else None,
            _SAID.get(entry.resolution, "ask"),
            by_host=entry.result == "defer",
            granted=entry.resolution in _GRANTED,
            agent=entry.agent_name,
            masked=entry.masked,
            effect=entry.effect,
            tenant=entry.tenant,
        )
        earlier = left_to_host.pop(entry.session_id, None)
        if earlier and not (call.treatment == "ask" and (earlier.tool, earlier.input) == (call.tool, call.input)):
            yield earlier
        if call.by_host:
            left_to_host[entry.session_id] = call
        else:
            yield call
    yield from left_to_host.values()


@dataclass
class History:
    """Past calls. Those that are the same call with the same outcome are kept once, with their number."""

    calls: list[tuple[PastCall, int]] = field(default_factory=list)
    refused: list[PastCall] = field(default_factory=list)
    """However long ago, and however much of them masking has hidden."""
    unreadable: int = 0

    @classmethod
    def of(cls, calls: Iterable[PastCall], since: datetime | None = None) -> "History":
        history, times = cls(), Counter[str]()
        first: dict[str, PastCall] = {}
        for call in calls:
            if call.answer == "refused":
                history.refused.append(call)
            if since and call.time < since:
                continue
            if call.masked:
                history.unreadable += 1
                continue
            judged = {key: value for key, value in call.input.items() if key not in _UNJUDGED.get(call.tool, ())}
            call = call._replace(input=judged)
            times[key := json.dumps(call[1:])] += 1
            first.setdefault(key, call)
        history.calls = [(first[key], count) for key, count in times.items()]
        return history

    @property
    def judged(self) -> int:
        return sum(times for _, times in self.calls)


class Change(NamedTuple):
    """Past calls that a policy would treat differently, and why."""

    before: Treatment
    after: Treatment
    tool: str
    value: str
    reason: str
    times: int


class Prompts(NamedTuple):
    """The number of prompts over a history, without a change of policy and with it."""

    before: int
    after: int


def replay(history: History, policy: Policy, current: Policy) -> tuple[list[Change], Prompts]:
    """The changes, with calls that would be let through first. `current` speaks where a record does not."""
    counts: Counter[tuple[Treatment, Treatment, str, str, str]] = Counter()
    prompts_before = prompts_after = 0
    for call, times in history.calls:
        verdict = call.verdict(policy)
        before: Treatment = call.treatment or (verdict if current is policy else call.verdict(current)).action
        after: Treatment = verdict.action
        if verdict.deferred:
            after = before if call.by_host or before == "ask" else "defer"
        prompts_before += times * (before == "ask" and not call.granted)
        # A call that is newly left to the host counts as a prompt, since it may be one.
        prompts_after += times * ((after == "ask" and not call.granted) or (after == "defer" and before != after))
        if after != before:
            counts[before, after, verdict.tool, verdict.value, verdict.explanation] += times
    changes = [Change(*change, times) for change, times in counts.items()]
    return sorted(changes, key=lambda change: (change.after, -change.times)), Prompts(prompts_before, prompts_after)
