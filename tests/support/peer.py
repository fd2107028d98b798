"""The real pi-permission-system extension, from npm."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from filelock import FileLock

from support import PEER
from support.gating import Talker


@cache
def absence():
    """Why the peer cannot run here, or None. The first call builds it."""
    if not (shutil.which("node") and shutil.which("npm")):
        return "the pi extension needs Node.js and npm"
    with FileLock(Path(tempfile.gettempdir(), "pi-permission-peer.lock")):
        built = subprocess.run([PEER, "decide"], input="", capture_output=True, text=True)
    return f"the pi extension could not be built: {built.stderr[-300:]}" if built.returncode else None


def pi(home, *arguments):
    return Talker([PEER, *arguments], {"PEER_HOME": str(home)})


def pi_variables(home, parent):
    """What pi gives a subagent."""
    agent_dir = str(Path(home, ".pi/agent"))
    return {"PI_CODING_AGENT_DIR": agent_dir, "PI_SUBAGENT_CHILD": "1", "PI_SUBAGENT_PARENT_SESSION": parent}
