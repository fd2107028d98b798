"""What is told of a decided call: its entry in the audit log, and its event. Secrets are masked in both."""

import json
import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from permission_hookspecs import DecisionEvent, LeftToHostEvent
from permission_hookspecs.tenants import tenant_of
from permission_system.events.audit import AuditLog, GrantUsed
from permission_system.events.masking import CUT, MaskedCall, mask, shortened
from permission_system.gate.call import Call, Decision
from permission_system.policy.verdict import SEARCH, UNREADABLE
from permission_system.text import well_formed

LONGEST_METADATA = 8192  # as JSON

_LONGEST_ID = 256
_LONGEST_VALUE = 500
_LONGEST_REASON = 4000

_masked_name = lru_cache(256)(mask)  # most calls have the same few tools and rules


class SessionLog(NamedTuple):
    """The audit log as one session uses it."""

    file: AuditLog
    project: str
    is_on: Callable[[], bool]

    def entry(self, call: Call, decision: Decision) -> dict[str, Any] | None:
        """None if the log is off."""
        if not self.is_on():
            return None
        masked = MaskedCall(call.input, call.value)
        return audit_entry(call, masked, decision, self.project, event_fields(call, masked, decision))


def event_fields(call: Call, masked: MaskedCall, decision: Decision) -> dict[str, Any]:
    """The event's fields, less some that have their defaults. Most calls need no model, which is slow to make."""
    finding = call.verdict.deciding if call.verdict else None
    fields: dict[str, Any] = {
        "requestId": call.request_id,
        "surface": call.surface and _masked_name(call.surface),
        "value": masked.value,
        "origin": finding and finding.origin,
        "agentName": call.agent,
        "matchedPattern": finding and finding.pattern and _masked_name(finding.pattern),
        "time": time.time(),
        "sessionId": call.session_id,
        "turnId": call.turn_id,
        "effect": call.first_verdict.effect if call.first_verdict else None,
        "result": "allow" if decision.allowed else "deny",
        "resolution": decision.resolution,
        "decidedBy": decision.decided_by,
        "waitedMs": round((time.monotonic() - call.started) * 1e6) / 1000,
    }
    if call.call_id is not None:
        fields["callId"] = shown_call_id(call)
    if decision.reason:
        fields["reason"] = shortened(_masked_reason(call, masked, decision.reason), _LONGEST_REASON)
    if call.edit:
        original = MaskedCall(call.original_input)
        fields["editedBy"], fields["editedInput"] = call.edit.by, shown_metadata(masked.input, original)
        fields["value"] = original.data_without_copies(masked.value)
    if decision.approvers:
        fields["approvers"] = decision.approvers
    if call.metadata:
        fields["metadata"] = shown_metadata(call.metadata, masked)
    if call.traceparent:
        fields["traceparent"] = call.traceparent
    if call.forwarding:
        fields |= {"forwarded": True, "tracedByRequester": call.traced_by_requester}
    return fields


def _masked_reason(call: Call, masked: MaskedCall, reason: str) -> str:
    """A rule's denial quotes the call, and goes on in the policy's words. Those are the same for every call."""
    verdict = call.verdict
    is_by_rule = verdict and verdict.action == "deny" and verdict.deciding.pattern not in (SEARCH, UNREADABLE)
    if verdict and is_by_rule and reason.startswith(quote := verdict.subject):
        return masked.mask_copy(quote) + _masked_name(masked.without_copies(reason[len(quote) :]))
    return masked.mask_copy(reason)


def decision_event(fields: dict[str, Any]) -> DecisionEvent | LeftToHostEvent:
    model = LeftToHostEvent if fields["resolution"] == "left_to_host" else DecisionEvent
    return model.model_validate({name: well_formed(it) if isinstance(it, str) else it for name, it in fields.items()})


def audit_entry(
    call: Call, masked: MaskedCall, decision: Decision, project: str, fields: dict[str, Any]
) -> dict[str, Any]:
    """`fields` are those of the call's event."""
    shown = MaskedCall(call.original_input).data_without_copies(masked.input) if call.edit else masked.input
    entry = {
        "requestId": call.request_id,
        "sessionId": call.session_id,
        "turnId": call.turn_id,
        "agentName": call.agent,
        "cwd": call.cwd,
        "project": project,
        "source": call.source,
        "tool": _masked_name(call.tool),
        "input": shown if isinstance(shown, dict) else {"input": shown},
        "masked": call.description_only is not None or shown != call.input,
        "value": fields["value"] and shortened(fields["value"], _LONGEST_VALUE),
        "result": "defer" if decision.resolution == "left_to_host" else fields["result"],
        "resolution": decision.resolution,
        "decidedBy": decision.decided_by,
        "waitedMs": fields["waitedMs"],
    }
    if tenant := tenant_of(call.session_id):
        entry["tenant"] = tenant
    if call.call_id is not None:
        entry["callId"] = fields["callId"]
    if call.verdict and call.first_verdict:
        finding = call.verdict.deciding
        entry["effect"], entry["matchedPattern"] = fields["effect"], fields["matchedPattern"]
        entry["surface"], entry["origin"], entry["file"] = _masked_name(finding.surface), finding.origin, finding.file
    if decision.reason:
        entry["reason"] = fields["reason"]
    if call.edit:
        entry["editedBy"] = call.edit.by
        entry["originalInput"] = masked.data_without_copies(MaskedCall(call.original_input).input)
    if decision.approvers:
        entry["approvers"] = decision.approvers
    if decision.note:
        entry["note"] = MaskedCall(call.original_input).without_copies(masked.mask_copy(decision.note))
    if decision.grants:
        entry["grants"] = [grant.model_dump(include=set(GrantUsed.model_fields)) for grant in decision.grants]
    return entry


def shown_call_id(call: Call) -> str | None:
    return None if call.call_id is None else shortened(well_formed(str(call.call_id)), _LONGEST_ID)


def shown_metadata(metadata: Mapping[str, Any] | None, call: MaskedCall | None = None) -> dict[str, Any]:
    """A masked copy as JSON data, which holds no secret of the `call` either.

    An entry that does not fit is left out, and counted under the key `…`.
    """
    if not metadata:
        return {}
    try:
        masked = MaskedCall(metadata).input
        masked = call.data_without_copies(masked) if call else masked
        entries = [json.dumps({key: value}, ensure_ascii=False) for key, value in masked.items() if key != CUT]
    except Exception:  # an object of the caller's has no text, which is no reason to lose the decision
        entries = []
    shown: dict[str, Any] = {}
    room = LONGEST_METADATA
    for entry in entries:
        if len(entry) <= room:
            room -= len(entry)
            shown |= json.loads(entry, parse_constant=str)  # JSON has no NaN
    left_out = len(metadata) - len(shown)
    return shown | {CUT: f"{left_out:,} more"} if left_out else shown
