"""The variables by which a subagent finds its parent, ours and pi's."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

PARENT = "PERMISSION_SYSTEM_PARENT"
AGENT = "PERMISSION_SYSTEM_AGENT"
FORWARDING_DIR = "PERMISSION_SYSTEM_FORWARDING_DIR"

_PI_PARENTS = ("PI_AGENT_ROUTER_PARENT_SESSION_ID", "PI_SUBAGENT_PARENT_SESSION")
_PI_NAMES = ("PI_SUBAGENT_CHILD_AGENT", "PI_SUBAGENT_NAME")
_PI_MARKERS = (
    *_PI_NAMES,
    "PI_IS_SUBAGENT",
    "PI_SUBAGENT_SESSION_ID",
    "PI_AGENT_ROUTER_SUBAGENT",
    "PI_SUBAGENT_CHILD",
    "PI_SUBAGENT_RUN_ID",
    "PI_SUBAGENT_DEPTH",
    "PI_SUBAGENT_ID",
    "PI_SUBAGENT_SESSION",
    "PI_SUBAGENT_ACTIVITY_FILE",
)


class ParentAddress(NamedTuple):
    root: Path
    session_id: str
    agent: str | None  # the name that the parent gave this subagent
    native: bool  # False for a pi parent, which has no doorbell and publishes no policy


def child_variables(root: Path, session_id: str, agent: str | None) -> dict[str, str]:
    ours = {PARENT: session_id, AGENT: agent or "", FORWARDING_DIR: str(root)}
    return ours | dict.fromkeys(_PI_PARENTS, session_id) | {"PI_SUBAGENT_CHILD": "1"}


def find_parent(variables: Mapping[str, str], default_root: Path) -> ParentAddress | None:
    def first(*names: str) -> str | None:
        return next(filter(None, (variables.get(name, "").strip() for name in names)), None)

    root = first(FORWARDING_DIR)
    if session_id := variables.get(PARENT):
        return ParentAddress(Path(root or default_root), session_id, first(AGENT), native=True)
    if first(*_PI_MARKERS):
        for session_id in map(first, _PI_PARENTS):
            if session_id and session_id.lower() != "unknown":
                return ParentAddress(Path(root or pi_root(variables)), session_id, first(*_PI_NAMES), native=False)
    return None


def pi_root(variables: Mapping[str, str]) -> Path:
    agent_dir = os.path.expanduser(variables.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
    return Path(agent_dir, "sessions", "permission-forwarding")
