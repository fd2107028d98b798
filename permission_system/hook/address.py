"""Where a hook finds its resident process. The thin client imports this, so it imports nothing that costs."""

import os
import sys

# What the resident process says: it has taken the call, it is still there, here is the output, or it failed.
GREETING, HEARTBEAT, OUTPUT, FAILURE = b"+", b".", b"=", b"!"
WRITTEN = b"w"  # the client's word that the host has the output
HEARTBEAT_SECONDS = 3

_PROTOCOL = "1"


def home_variables() -> dict[str, str]:
    """All that a resident process takes from its callers. Callers that differ here get different ones."""
    variables = {"HOME": os.path.expanduser("~")}
    if moved := os.environ.get("PERMISSION_SYSTEM_HOME"):
        return variables | {"PERMISSION_SYSTEM_HOME": os.path.abspath(os.path.expanduser(moved))}
    folders = {name: os.environ.get(name, "") for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME")}
    return variables | {name: folder for name, folder in folders.items() if os.path.isabs(folder)}


def locate() -> tuple[str, str]:
    """The folder, below `home.state_dir()`, and the stem of the socket, lock and log files in it."""
    variables = home_variables()
    usual = "Library/Application Support" if sys.platform == "darwin" else ".local/state"
    states = variables.get("XDG_STATE_HOME") or os.path.join(variables["HOME"], usual)
    home = variables.get("PERMISSION_SYSTEM_HOME") or os.path.join(states, "permission-system")
    identity = os.fsencode("\0".join([_PROTOCOL, sys.prefix, __file__, *variables.values()]))
    return os.path.join(home, "state", "hook"), f"{int.from_bytes(identity) % (2**64 - 59):016x}"
