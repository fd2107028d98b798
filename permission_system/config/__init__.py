"""Where configuration and state live, and the environment variables that say so. Each is read when it is needed."""

import os
import pwd
import re
from collections.abc import Mapping
from pathlib import Path

import platformdirs

APP = "permission-system"

VARIABLE_PREFIX = "PERMISSION_SYSTEM_"
HOME_VARIABLE = "PERMISSION_SYSTEM_HOME"  # one folder for both configuration and state
POLICY_VARIABLE = "PERMISSION_SYSTEM_POLICY"  # a policy file, used with no other layer
LEDGER_VARIABLE = "PERMISSION_SYSTEM_LEDGER"  # a database URL
FORWARDING_DIR_VARIABLE = "PERMISSION_SYSTEM_FORWARDING_DIR"
SERVER_VARIABLE = "PERMISSION_SYSTEM_SERVER"  # the address of a server that takes a session's asks
TOKEN_VARIABLE = "PERMISSION_SYSTEM_TOKEN"  # for that server
RESUME_VARIABLE = "PERMISSION_SYSTEM_RESUME"  # sessions that share it, and their id, share their grants on that server


def config_dir() -> Path:
    """Holds the files a person edits: `policy.json` and `settings.json`."""
    return _path(os.environ.get(HOME_VARIABLE)) or platformdirs.user_config_path(APP)


def policy_file() -> Path:
    return config_dir() / "policy.json"


def settings_file() -> Path:
    return config_dir() / "settings.json"


def state_dir() -> Path:
    """Holds what the product writes and no agent may touch: ledger, audit log, tokens, sockets."""
    return (_path(os.environ.get(HOME_VARIABLE)) or platformdirs.user_state_path(APP)) / "state"


def ledger_file() -> Path:
    """The ledger, unless a URL names another."""
    return state_dir() / "ledger.db"


def has_ledger() -> bool:
    """False if opening the user's ledger would create it, as far as that can be told without opening it."""
    return bool(os.environ.get(LEDGER_VARIABLE)) or ledger_file().exists()


def anchored_ledger_url(url: str, folder: str) -> str:
    """The URL for a process that works elsewhere: a SQLite file that is named relative to `folder` gets its path."""
    return re.sub(r"^sqlite[^:]*:///(?![/~])", lambda start: f"{start[0]}{folder}/", url)


def forwarding_dir(environment: Mapping[str, str] = os.environ) -> Path:
    """Holds the files that subagents and their parents exchange."""
    return _path(environment.get(FORWARDING_DIR_VARIABLE)) or state_dir() / "forwarding"


def systemd_unit() -> Path:
    """The systemd user unit that `permission-system service install` writes."""
    return (_path(os.environ.get("XDG_CONFIG_HOME")) or Path.home() / ".config") / f"systemd/user/{APP}.service"


def launchd_agent() -> Path:
    """What it writes on macOS."""
    return Path.home() / f"Library/LaunchAgents/{APP}.plist"


def _path(value: str | None) -> Path | None:
    return Path(value).expanduser().absolute() if value else None


def os_user() -> str:
    """The name of this process's user. No variable changes it."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        return f"uid {os.getuid()}"
