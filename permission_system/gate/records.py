"""What is told of a decided call: its entry in the audit log, and its event. Secrets are masked in both."""

import json
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from permission_hookspecs import DecisionEvent, LeftToHostEvent
from permission_system.events.audit import GrantUsed
from permission_system.events.masking import CUT, MaskedCall, mask, shortened
from permission_system.gate.call import Call, Decision
from permission_system.text import well_formed

LONGEST_METADATA = 8192  # as JSON

_LONGEST_ID = 256
_LONGEST_VALUE = 500
_LONGEST_REASON = 4000

_masked_pattern = lru_cache(256)(mask)  # the same few rules decide most calls


def decision_event(call: Call, masked: MaskedCall, decision: Decision) -> DecisionEvent | LeftToHostEvent:
    finding = call.verdict.deciding if call.verdict else None
    fields: dict[str, Any] = {
        "request_id": call.request_id,
        "surface": call.surface and well_formed(call.surface),
        "value": masked.value,
        "origin": finding.origin if finding else None,
        "agent_name": call.agent and well_formed(call.agent),
        "matched_pattern": finding.pattern and _masked_pattern(finding.pattern) if finding else None,
        "time": datetime.now(UTC),
        "session_id": well_formed(call.session_id),
        "turn_id": call.turn_id and well_formed(call.turn_id),
        "call_id": shown_call_id(call),
        "effect": call.first_verdict.effect if call.first_verdict else None,
        "decided_by": well_formed(decision.decided_by),
        "reason": _reason(masked, decision),
        "waited_ms": _waited_ms(call),
        "forwarded": call.forwarding is not None,
        "metadata": shown_metadata(call.metadata),
        "traceparent": call.traceparent,
        "traced_by_requester": call.traced_by_requester,
    }
    if decision.resolution == "left_to_host":
        return LeftToHostEvent(**fields)
    return DecisionEvent(result="allow" if decision.allowed else "deny", resolution=decision.resolution, **fields)


def audit_entry(call: Call, masked: MaskedCall, decision: Decision, project: str) -> dict[str, Any]:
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
        "result": "defer" if decision.resolution == "left_to_host" else "allow" if decision.allowed else "deny",
        "resolution": decision.resolution,
        "decidedBy": decision.decided_by,
        "waitedMs": _waited_ms(call),
    }
    if call.call_id is not None:
        entry["callId"] = shown_call_id(call)
    if call.verdict and call.first_verdict:
        entry["effect"] = call.first_verdict.effect
        finding = call.verdict.deciding
        entry["surface"], entry["origin"], entry["file"] = finding.surface, finding.origin, finding.file
        entry["matchedPattern"] = finding.pattern and _masked_pattern(finding.pattern)
    if decision.reason:
        entry["reason"] = _reason(masked, decision)
    if decision.grants:
        entry["grants"] = [grant.model_dump(include=set(GrantUsed.model_fields)) for grant in decision.grants]
    return entry


def shown_call_id(call: Call) -> str | None:
    return None if call.call_id is None else shortened(well_formed(str(call.call_id)), _LONGEST_ID)


def shown_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    """A masked copy as JSON data. An entry that does not fit is left out, and counted under the key `…`."""
    if not metadata:
        return {}
    try:
        masked = MaskedCall(metadata).input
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


def _reason(masked: MaskedCall, decision: Decision) -> str | None:
    return shortened(masked.mask_copy(decision.reason), _LONGEST_REASON) if decision.reason else None


def _waited_ms(call: Call) -> float:
    return round((time.monotonic() - call.started) * 1000, 3)
