"""A call, what the policies that bind its session say of it, and the decision that ends it."""

import copy
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from permission_forwarding.models import KeyedAsk
from permission_hookspecs import (
    ALLOWING,
    AuthorizationRequest,
    Forwarding,
    Resolution,
    Source,
    ToolDescription,
    UiPromptEvent,
)
from permission_system.events import ui_prompt
from permission_system.events.masking import MaskedCall
from permission_system.events.ui_prompt import Display
from permission_system.gate.deferral import Deferral
from permission_system.gate.reasons import NoAnswer
from permission_system.plugin_manager import PluginError
from permission_system.plugin_manager.registry import Registry
from permission_system.policy import Policy, Verdict
from permission_system.policy.arguments import as_json
from permission_system.policy.files import PolicySettings
from permission_system.policy.grants import Asked, approvers_for
from permission_system.policy.offers import asked
from permission_system.policy.verdict import STRICTNESS
from permission_system.policy.wildcards import is_catch_all

if TYPE_CHECKING:
    from permission_system.inbox.grant_model import Grant
    from permission_system.inbox.models import Edit


@dataclass(frozen=True)
class Decision:
    """Whether a tool call may run, as `Session.authorize` returns it. It is true only when the call is allowed.

    `resolution` says how it was reached, and `decided_by` by whom: the policy, a grant, a plugin, a person or "nobody".
    A denial always has a `reason`. `matched_pattern` and `origin` name the rule that decided or asked, and its layer.

    If a person edited the call, run `input` in place of the original. Give the model the `remark`, if there is one,
    with the tool's result. `approvers` names the people who allowed it, where a rule wants several.
    """

    request_id: str
    allowed: bool
    resolution: Resolution
    reason: str | None
    decided_by: str
    matched_pattern: str | None = None
    origin: str | None = None
    note: str | None = None
    approvers: tuple[str, ...] = ()
    edit: "Edit | None" = field(default=None, repr=False, compare=False)
    # Set in an answer that has an edit which is yet to be judged: the rules under which the person was asked.
    edited_under: tuple[Asked, ...] | None = field(default=None, repr=False, compare=False)
    # For a subagent: the log that its parent wrote this to, and whether the person gave the offered grant unchanged.
    audited_in: str | None = field(default=None, repr=False, compare=False)
    grant_as_offered: bool = field(default=False, repr=False, compare=False)
    grants: "tuple[Grant, ...]" = field(default=(), repr=False, compare=False)  # that allowed it, for the audit log
    # False if it is `pending`, or repeats a keyed call's denial. Then it is neither logged nor announced.
    is_news: bool = field(default=True, repr=False, compare=False)

    def __bool__(self) -> bool:
        return self.allowed

    @property
    def message(self) -> str:
        """What to tell the model: that the call was allowed, or why it was not."""
        if self.resolution == "pending":
            return f"Permission pending: {self.reason}"
        if self.allowed:
            return f"Permission granted. {self.remark or ''}".rstrip()
        edited = "The user edited this call, and it did not run. " if self.edit else ""
        return f"Permission denied ({self.resolution}): {edited}{self.reason}"

    @property
    def input(self) -> dict[str, Any] | None:
        """The whole input to run, if a person edited the call and it is allowed. Otherwise None."""
        return self.edit.input if self.edit and self.allowed else None

    @property
    def remark(self) -> str | None:
        """What the model should be told of an allowed call: how it was edited, with secrets masked, and the note."""
        parts = [f"The user allowed this call with a note: {self.note}"] if self.note and self.allowed else []
        if self.input is not None:
            shown = json.dumps(MaskedCall(as_json(self.input)).input, ensure_ascii=False)
            parts.insert(0, f"The user edited this call before allowing it. It ran with this input instead: {shown}")
        return "\n".join(parts) or None

    def amended(self, resolution: Resolution, by: str, reason: str | None = None) -> "Decision":
        """A new decision for the same call and rule, with another resolution. `by` becomes its `decided_by`."""
        allowed = resolution in ALLOWING
        return Decision(self.request_id, allowed, resolution, reason, by, self.matched_pattern, self.origin)


class Call(NamedTuple):
    """An agent's request to use a tool. It never changes: judging it makes a copy that has the verdict."""

    request_id: str
    tool: str
    input: Mapping[str, Any]
    cwd: str
    agent: str | None
    session_id: str  # of the agent that makes the call
    turn_id: str | None = None
    source: Source = "tool_call"
    deferral: Deferral | None = None  # set if it comes from a host, and not from a program's own tools
    refusal: NoAnswer | None = None  # set if it was made in a stopped turn, or after the parent had ended

    # These only label its decision.
    started: float = 0  # by `time.monotonic`
    call_id: str | None = None  # the model's or the host's
    metadata: Mapping[str, Any] | None = None
    traceparent: str | None = None

    can_edit: bool = False  # its caller will run the decision's input in place of its own
    can_note: bool = False  # and will pass a note to the model
    edit: "Edit | None" = None  # set if `input` is a person's
    original_input: Mapping[str, Any] | None = None  # the agent's, in that case

    keyed: KeyedAsk | None = None  # set if it can be resumed, and may be allowed only once

    # For a subagent's call.
    forwarding: Forwarding | None = None
    traced_by_requester: bool = False
    subagent_asks: tuple[Asked, ...] = ()  # what its own rules ask about
    ancestors: tuple[str | None, ...] = ()  # agents whose denies bind it, though the subagent may not have applied them
    # Set when only a description is known, as for an RPC prompt or a pi subagent. Only a person can answer that.
    description_only: Display | None = None

    # From `PolicyChain.judge`, which sets the last four by position.
    description: ToolDescription | None = None
    preview: str | None = None
    value: str | None = None
    first_verdict: Verdict | None = None  # of the nearest policy on the tool itself, which says what the call does
    verdict: Verdict | None = None  # the strictest
    asks: tuple[Asked, ...] = ()  # the accesses that need approval

    def described_as(self, display: Display) -> "Call":
        return self._replace(
            description_only=display,
            tool=display.surface or "unknown",
            input={"message": display.message, "value": display.value},
            source=display.source,
            value=display.value,
        )

    @property
    def approvers(self) -> int:
        return approvers_for(self.asks)

    @property
    def surface(self) -> str | None:
        if self.description_only:
            return self.description_only.surface
        return "skill" if self.source in ("skill_input", "skill_read") else self.tool

    @property
    def display(self) -> Display:
        if self.description_only:
            return self.description_only
        who = f"Agent '{self.agent}'" if self.agent else "The agent"
        subject = "" if (self.value or "").lower() == self.tool.lower() else f": {self.value}"
        return Display(f"{who} wants to use {self.surface}{subject}", self.source, self.surface, self.value)

    def prompt_event(self) -> UiPromptEvent:
        preview = ui_prompt.Preview(self.preview, self.input) if self.preview else None
        if self.forwarding:
            return ui_prompt.forwarded_prompt(self.request_id, self.display, self.forwarding, preview)
        if self.source == "rpc_prompt":
            return ui_prompt.rpc_prompt(self.request_id, self.display, self.agent)
        return ui_prompt.direct_prompt(self.request_id, self.display, self.agent, preview)

    def for_authorizer(self) -> AuthorizationRequest:
        return AuthorizationRequest(
            request_id=self.request_id,
            source=self.source,
            tool=self.tool,
            input=copy.deepcopy(dict(self.input)),
            value=self.value,
            cwd=self.cwd,
            agent_name=self.agent,
            forwarding=self.forwarding,
        )

    def by_policy(self) -> Decision | None:
        """The decision that its verdict amounts to. None if it needs approval."""
        verdict = self.verdict
        if verdict and verdict.action == "deny":
            return self.decide("policy_deny", "policy", verdict.reason)
        if verdict and verdict.action == "allow" and not self.subagent_asks:
            return self.decide(verdict.lifted or "policy_allow", "policy")
        return None

    def nobody_to_ask(self) -> Decision:
        needs = ", ".join(f"{each.surface} '{each.value[:100]}'" for each in self.asks[:3])
        needs = needs or self.display.message[:100]
        return self.unanswered(
            "confirmation_unavailable",
            f"This call needs approval ({needs}), and there is nobody to ask. "
            "Do without it, or tell the user which rule to add.",
        )

    def pending(self) -> Decision:
        return replace(self.unanswered("pending", "The call waits for a person's approval."), is_news=False)

    def unanswered(self, resolution: Resolution, reason: str) -> Decision:
        return self.decide(resolution, "nobody", reason)

    def decide(
        self,
        resolution: Resolution,
        by: str,
        reason: str | None = None,
        audited_in: str | None = None,
        grant_as_offered: bool = False,
    ) -> Decision:
        # A frozen dataclass sets each of its fields through a slow call. Those left out here have their defaults.
        decision = object.__new__(Decision)
        fields = decision.__dict__
        fields["request_id"], fields["allowed"] = self.request_id, resolution in ALLOWING
        fields["resolution"], fields["reason"], fields["decided_by"] = resolution, reason, by
        fields["audited_in"], fields["grant_as_offered"] = audited_in, grant_as_offered
        if verdict := self.verdict:
            fields["matched_pattern"], fields["origin"] = verdict.deciding.pattern, verdict.deciding.origin
        if edit := self.edit:
            fields["edit"], fields["note"] = edit, edit.note
        return decision


class BoundPolicy(NamedTuple):
    """A policy as it applies in one project. Whatever it denies one of `ancestors` it denies their subagents too."""

    policy: Policy
    project: str
    ancestors: tuple[str | None, ...] = ()
    metadata: Mapping[str, Any] = {}  # of the session whose policy it is, so that no subagent can slip past a condition
    tenant: str | None = None


def policies_for_child(policies: Iterable[BoundPolicy], agent: str | None) -> list[BoundPolicy]:
    """What binds a subagent of `agent`."""
    return [bound._replace(ancestors=tuple(dict.fromkeys((*bound.ancestors, agent)))) for bound in policies]


class PolicyChain:
    """The policies that bind a session: its own, and those of the agents above it. The strictest verdict wins."""

    def __init__(
        self,
        own: BoundPolicy,
        inherit: Callable[[], list[BoundPolicy]],
        skills: Mapping[str, str | os.PathLike[str]],
        plugins: Registry,
    ) -> None:
        self._own = own
        self._inherit = inherit
        self._plugins = plugins
        folders = ((os.path.join(os.path.realpath(folder), ""), name) for name, folder in skills.items())
        self._skills = sorted(folders, reverse=True)  # a folder before the one that holds it

    @cached_property
    def members(self) -> list[BoundPolicy]:
        """Raises PolicyError, and is tried again, for as long as the parent's policy cannot be read."""
        own = self._own
        inherited = [bound._replace(tenant=own.tenant) for bound in self._inherit()]
        if any(bound.policy is own.policy and bound.project == own.project for bound in inherited):
            return inherited
        return [own._replace(metadata={**inherited[0].metadata, **own.metadata}) if inherited else own, *inherited]

    def settings(self, *, fresh: bool = True) -> PolicySettings:
        return self._own.policy.settings(self._own.project, fresh=fresh)

    def revision(self) -> str:
        return "+".join(bound.policy.revision(bound.project) for bound in self.members)

    def judge(self, call: Call) -> Call:
        """A copy of the call with its verdict, and with the accesses that ask."""
        if call.description_only:
            return call._replace(asks=call.subagent_asks)
        if self._plugins.describers and call.description is None:
            description = self._describe(call)
            call = call._replace(description=description, preview=description.preview or call.preview)
        verdicts = self._check(call, call.tool, call.input, call.description)
        first = verdicts[0]
        if self._skills and first.tool == "read" and (skill := self._skill_holding(call.cwd, first.value)):
            call = call._replace(source="skill_read")
            verdicts += self._check(call, "skill", {"name": skill}, None)
        if call.deferral and call.deferral.caution:
            verdicts = call.deferral.as_asks(verdicts)
        verdict = _strictest(verdicts)
        asks: tuple[Asked, ...] = ()
        if verdict.action == "ask" or (verdict.action == "allow" and call.subagent_asks):
            asks = _merged([*call.subagent_asks, *(ask for each in verdicts for ask in asked(each))])
            asks = call.deferral.cautioned(asks) if call.deferral else asks
        call = Call._make((*call[:-4], first.value, first, verdict, asks))  # faster than `_replace`
        for ancestor in call.ancestors:
            if ancestor != call.agent:
                theirs = self.judge(call._replace(agent=ancestor, ancestors=())).verdict
                if theirs and theirs.action == "deny":
                    return call._replace(verdict=theirs, asks=())
        return call

    def lookup(self, surface: str, value: str | None, cwd: str, agent: str | None) -> Verdict:
        verdicts = []
        for bound, name in self._views(agent):
            verdict = bound.policy.lookup(
                surface, value, cwd=cwd, project=bound.project, agent=name, tenant=bound.tenant, metadata=bound.metadata
            )
            if name == agent or verdict.action == "deny":
                verdicts.append(verdict)
        return _strictest(verdicts)

    def denies_outright(self, tool: str, agent: str | None) -> bool:
        return any(
            bound.policy.denies_outright(tool, project=bound.project, agent=name)
            for bound in self.members
            for name in {agent, *bound.ancestors}
        )

    def _check(
        self, call: Call, tool: str, input: Mapping[str, Any], described: ToolDescription | None
    ) -> list[Verdict]:
        verdicts = []
        for bound, name in self._views(call.agent):
            verdict = bound.policy.check(
                tool,
                input,
                cwd=call.cwd,
                project=bound.project,
                agent=name,
                described=described,
                tenant=bound.tenant,
                metadata=bound.metadata,
                own_tool=not (call.deferral or call.forwarding),  # a subagent has said what its own rules ask
            )
            if name == call.agent or verdict.action == "deny":
                verdicts.append(verdict)
        return verdicts

    def _views(self, agent: str | None) -> list[tuple[BoundPolicy, str | None]]:
        """Each policy for the agent, and for the agents above it. Of the latter, only denials count."""
        views = []
        for bound in self.members:
            views.append((bound, agent))
            for ancestor in bound.ancestors:
                if ancestor != agent:
                    views.append((bound, ancestor))
        return views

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
        facts: dict[str, Any] = {}
        for name, value in (fact for each in found for fact in each.facts.items()):
            if facts.setdefault(name, value) != value:
                raise PluginError(f"Two plugins give the fact {name!r} different values")
        return ToolDescription(
            reads=tuple(path for each in found for path in each.reads),
            writes=tuple(path for each in found for path in each.writes),
            command="\n".join(each.command for each in found if each.command) or None,
            preview="\n".join(each.preview for each in found if each.preview) or None,
            facts=facts,
            sql="\n;\n".join(each.sql for each in found if each.sql) or None,  # one may end in a comment
        )


def _merged(asks: list[Asked]) -> tuple[Asked, ...]:
    """Each access once for each rule that names it, or else once. A parent's later reading replaces a subagent's."""
    asks = sorted(
        asks, key=lambda ask: (ask.approvers, not ask.deferred, ask.always)
    )  # so that the stricter of two is kept
    rules = [None if is_catch_all(ask.pattern) else ask.pattern for ask in asks]
    merged = {(ask.surface, ask.value, rule): ask for ask, rule in zip(asks, rules, strict=True)}
    named = {(surface, value) for surface, value, rule in merged if rule}
    return tuple(ask for (*access, rule), ask in merged.items() if rule or ask.always or tuple(access) not in named)


def _strictest(verdicts: list[Verdict]) -> Verdict:
    if len(verdicts) == 1:
        return verdicts[0]
    return max(
        verdicts, key=lambda it: (STRICTNESS[it.action], it.deciding.approvers, not it.deferred, bool(it.lifted))
    )
