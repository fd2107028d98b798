"""The script that calls `exec`. Each call is a new process, yet together they are one session."""

import fcntl
import hashlib
import os
from typing import Self

import psutil

from permission_forwarding.files import private_dir
from permission_system import config


class CallingScript:
    """Known by pid and start time, under which it has an empty file for as long as it lives."""

    def __init__(self) -> None:
        folder, me = private_dir(config.state_dir() / "scripts"), psutil.Process()
        # A shell may run its last command without forking: then this process is the script.
        path = folder / _name(me)
        if not path.exists():
            path = folder / _name(me.parent() or me)
        if not path.exists():
            for other in folder.glob("[0-9]*-*"):
                if not psutil.pid_exists(int(other.name.partition("-")[0])):
                    other.unlink(missing_ok=True)
        self._name = path.name
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._file)

    def session_id(self, parent: str | None, agent: str | None) -> str:
        whose = repr((os.uname().nodename, self._name, parent, agent or None))
        return f"exec-{hashlib.sha256(whose.encode()).hexdigest()[:16]}"

    def take_turn(self, *, wait: bool) -> bool:
        """It lasts until the block ends."""
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True


def _name(process: psutil.Process) -> str:
    return f"{process.pid}-{process.create_time():.2f}"
