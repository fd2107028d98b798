"""Away mode: the person has left the desk, so asks go to the inbox first and wait there for up to a day.

It is one file in the user's state folder, which every agent can look at without opening the ledger.
"""

import os
import time
from pathlib import Path
from typing import ClassVar

from permission_forwarding.files import private_dir, write_atomically
from permission_hookspecs.events import WireModel
from permission_system import config

AWAY_SECONDS = 24 * 3600


class AwayMode(WireModel):
    """Whether away mode is `on`, and if so `since` when and `by` whom it was switched on.

    In away mode, prompts go to the inbox first, and wait there for up to a day.
    """

    channel: ClassVar[str] = "inbox:away_changed"  # in the ledger's journal

    on: bool
    since: float | None = None
    by: str | None = None


def is_away() -> bool:
    return os.path.exists(_file())


def stretched(seconds: float) -> float:
    """How long a prompt that begins now may wait, given the policy's timeout."""
    return max(seconds, AWAY_SECONDS) if is_away() else seconds


def read() -> AwayMode:
    try:
        return AwayMode.model_validate_json(_file().read_bytes()).model_copy(update={"on": True})
    except (OSError, ValueError):
        return AwayMode(on=is_away())


def switch(on: bool, by: str) -> AwayMode:
    mode = AwayMode(on=True, since=time.time(), by=by) if on else AwayMode(on=False)
    if on:
        private_dir(config.state_dir())
        write_atomically(_file(), mode.model_dump_json().encode())
    else:
        _file().unlink(missing_ok=True)
    return mode


def _file() -> Path:
    return config.state_dir() / "away.json"
