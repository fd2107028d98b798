"""Makes an outcome final: the audit log first, then the bus."""

from functools import lru_cache
from typing import Any

from permission_hookspecs import DecisionEvent, channels
from permission_system.events.audit import AuditLog, log
from permission_system.events.bus import EventBus
from permission_system.events.masking import MaskedCall, mask, shortened
from permission_system.gate.call import LEFT_TO_HOST, Call, Decision, Outcome, unanswered
from permission_system.text import well_formed

_LONGEST_VALUE = 500
_LONGEST_REASON = 4000

_masked_pattern = lru_cache(256)(mask)  # the same few rules decide most calls


class Recorder:
    def __init__(self, audit: AuditLog, bus: EventBus) -> None:
        self._audit = audit
        self._bus = bus
        self._audit_folder = str(audit.folder)
        self.forwarded: dict[str, Call] = {}  # requests that this system's own subagents wait for, and will record

    def record(self, call: Call, outcome: Outcome, project: str, audited: bool, session: Any) -> Outcome:
        """Returns the outcome that stands: nothing is allowed that could not be logged."""
        if not (audited or outcome.reason or self._bus.has_listeners(channels.DECISION)):
            return outcome
        masked = None
        try:
            masked = MaskedCall(call.input, call.value)
            if audited and outcome.audited_in != self._audit_folder:
                self._audit.append(_entry(call, masked, outcome, project))
                outcome = outcome._replace(audited_in=self._audit_folder) if call.forwarding else outcome
        except Exception as error:
            log.error("A decision could not be logged: %r", error)
            if outcome.allowed or outcome is LEFT_TO_HOST:
                outcome = unanswered("gate_error", f"The decision could not be written to the audit log: {error}")
        masked = masked or MaskedCall(None, call.value)
        if outcome.reason and outcome.by in ("policy", "nobody"):  # these quote the call; a person's words stay exact
            outcome = outcome._replace(reason=masked.without_copies(outcome.reason))
        if outcome is not LEFT_TO_HOST and self._bus.has_listeners(channels.DECISION):
            self._bus.emit(channels.DECISION, _event(call, masked, outcome), session)
        return outcome


def decision_of(call: Call, outcome: Outcome) -> Decision:
    pattern, origin = (call.finding.pattern, call.finding.origin) if call.finding else (None, None)
    return Decision(call.request_id, outcome.allowed, outcome.resolution, outcome.reason, outcome.by, pattern, origin)


def _event(call: Call, masked: MaskedCall, outcome: Outcome) -> DecisionEvent:
    finding = call.finding
    return DecisionEvent(
        request_id=call.request_id,
        surface=call.surface and well_formed(call.surface),
        value=masked.value,
        result="allow" if outcome.allowed else "deny",
        resolution=outcome.resolution,
        origin=finding.origin if finding else None,
        agent_name=call.agent and well_formed(call.agent),
        matched_pattern=finding.pattern and _masked_pattern(finding.pattern) if finding else None,
    )


def _entry(call: Call, masked: MaskedCall, outcome: Outcome, project: str) -> dict[str, Any]:
    shown = masked.input
    entry = {
        "requestId": call.request_id,
        "sessionId": call.session_id,
        "turnId": call.turn_id,
        "agentName": call.agent,
        "cwd": call.cwd,
        "project": project,
        "source": call.source,
        "tool": call.tool,
        "input": shown if isinstance(shown, dict) else {"input": shown},
        "masked": call.description_only is not None or shown != call.input,
        "value": masked.value and shortened(masked.value, _LONGEST_VALUE),
        "result": "defer" if outcome is LEFT_TO_HOST else "allow" if outcome.allowed else "deny",
        "resolution": outcome.resolution,
        "decidedBy": outcome.by,
    }
    if call.effect:
        entry["effect"] = call.effect
    if finding := call.finding:
        entry["surface"], entry["origin"], entry["file"] = finding.surface, finding.origin, finding.file
        entry["matchedPattern"] = finding.pattern and _masked_pattern(finding.pattern)
    if outcome.reason:
        entry["reason"] = shortened(masked.mask_copy(outcome.reason), _LONGEST_REASON)
    return entry
