"""Where configuration and state live. The environment is read at each call."""

import os
from pathlib import Path

import platformdirs

APP = "permission-system"
VARIABLE = "PERMISSION_SYSTEM_HOME"
LEDGER_VARIABLE = "PERMISSION_SYSTEM_LEDGER"


def config_dir() -> Path:
    """Holds the files a person edits: `policy.json` and `settings.json`."""
    return _from_environment(VARIABLE) or platformdirs.user_config_path(APP)


def state_dir() -> Path:
    """Holds what the product writes and no agent may touch: ledger, audit log, tokens, sockets."""
    return (_from_environment(VARIABLE) or platformdirs.user_state_path(APP)) / "state"


def ledger_file() -> Path:
    """The ledger, unless a URL names another."""
    return state_dir() / "ledger.db"


def forwarding_dir() -> Path:
    return _from_environment("PERMISSION_SYSTEM_FORWARDING_DIR") or state_dir() / "forwarding"


def _from_environment(name: str) -> Path | None:
    value = os.environ.get(name)
    return Path(value).expanduser().absolute() if value else None
