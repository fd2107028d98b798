"""One request on its way through the gate, and what becomes of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from permission_hookspecs import ALLOWING, Forwarding, Resolution, Source, ToolDescription
from permission_system.events.ui_prompt import Display
from permission_system.policy import Finding
from permission_system.policy.effects import Effect
from permission_system.policy.grants import Asked

if TYPE_CHECKING:
    import asyncio

    from permission_system.gate.deferral import Deferral
    from permission_system.inbox.pending_prompts import PendingPrompt


@dataclass(slots=True, eq=False)
class Call:
    request_id: str
    tool: str
    input: Mapping[str, Any]
    cwd: str
    agent: str | None
    session_id: str  # of the agent that makes the call
    turn_id: str | None = None
    source: Source = "tool_call"
    value: str | None = None
    description: ToolDescription | None = None
    preview: str | None = None
    first_asks: tuple[Asked, ...] = ()  # from a judgement made just now, which need not be made again
    finding: Finding | None = None  # the access that decided, or that asks first
    effect: Effect | None = None  # the worst that any part of it does
    deferral: "Deferral | None" = None  # set under a host that has permission rules of its own
    refusal: "Outcome | None" = None  # if it was made in a stopped turn, or after the parent had ended

    # Set for a subagent's call, with what its own rules asked about.
    forwarding: Forwarding | None = None
    asks: tuple[Asked, ...] = ()
    ancestors: tuple[str | None, ...] = ()  # agents whose denies bind it, though the subagent may not have applied them
    # Set when only a description is known, as for an RPC prompt or a pi subagent. Only a person can answer that.
    description_only: Display | None = None

    loop: "asyncio.AbstractEventLoop | None" = None  # of an async caller; an async UI runs there
    waiter: "PendingPrompt | None" = None

    def hear(self, display: Display) -> None:
        self.description_only, self.source, self.value = display, display.source, display.value
        self.tool, self.input = display.surface or "unknown", {"message": display.message, "value": display.value}

    @property
    def is_deferred(self) -> bool:
        """Whether its latest judgement asks only because the policy has no opinion."""
        return self.finding is not None and self.finding.action == "ask" and self.finding.deferred

    @property
    def surface(self) -> str | None:
        if self.description_only:
            return self.description_only.surface
        return "skill" if self.source in ("skill_input", "skill_read") else self.tool


class Outcome(NamedTuple):
    resolution: Resolution
    by: str
    reason: str | None = None
    audited_in: str | None = None  # the log that a parent has already written it to
    grant_as_offered: bool = False  # the person gave a grant, and changed nothing in it

    @property
    def allowed(self) -> bool:
        return self.resolution in ALLOWING


def unanswered(resolution: Resolution, reason: str) -> Outcome:
    return Outcome(resolution, "nobody", reason)


LEFT_TO_HOST = Outcome("left_to_host", "host")  # neither allowed nor denied
PARENT_GONE = unanswered(
    "confirmation_unavailable", "The parent agent has ended, so there is nobody to ask. Stop and report this."
)


@dataclass(frozen=True, slots=True)
class Decision:
    """The gate's answer. It is true only when the call is allowed; a denial always has a reason."""

    request_id: str
    allowed: bool
    resolution: Resolution
    reason: str | None
    decided_by: str
    matched_pattern: str | None = None
    origin: str | None = None

    def __bool__(self) -> bool:
        return self.allowed

    def amended(self, resolution: Resolution, by: str, reason: str | None = None) -> "Decision":
        """Another decision on the same call."""
        return Decision(
            self.request_id, resolution in ALLOWING, resolution, reason, by, self.matched_pattern, self.origin
        )

    @property
    def message(self) -> str:
        """A sentence for the model."""
        return "Permission granted." if self.allowed else f"Permission denied ({self.resolution}): {self.reason}"
