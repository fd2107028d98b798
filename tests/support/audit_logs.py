"""Writes audit logs of any size, without running the calls."""

import json
from collections import defaultdict
from datetime import UTC, datetime

from permission_system.events.audit import audit_dir

APPROVED = {"resolution": "user_approved", "decidedBy": "ada"}
DENIED = {"result": "deny", "resolution": "user_denied", "decidedBy": "ada"}


def entry(time, command, **fields):
    """A shell call that a rule allowed, unless the fields say otherwise. `time` is in seconds since the epoch."""
    return {
        "v": 1,
        "time": f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%S.%f}Z",
        "requestId": f"request-{time!r}",
        "sessionId": "session-1",
        "agentName": "builder",
        "cwd": "/code/shop",
        "project": "/code/shop",
        "source": "tool_call",
        "tool": "bash",
        "input": {"command": command},
        "masked": False,
        "value": command,
        "result": "allow",
        "resolution": "policy_allow",
        "decidedBy": "policy",
        **fields,
    }


def append(entries):
    days = defaultdict(list)
    for each in entries:
        days[each["time"][:10]].append(json.dumps(each, separators=(",", ":")) + "\n")
    audit_dir().parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    audit_dir().mkdir(exist_ok=True, mode=0o700)
    for day, lines in days.items():
        with open(audit_dir() / f"{day}.jsonl", "a") as file:
            file.writelines(lines)
