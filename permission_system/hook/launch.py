"""Starts a resident process in the current folder. Whoever holds the lock there is the only one.

The starter binds the socket and hands it over, so other hooks can queue on it while Python still loads.
"""

import _socket
import fcntl
import os
import sys


def start(stem: str, home_variables: dict[str, str]) -> bool:
    """False if another process holds the lock."""
    lock = _take_lock(stem)
    if lock is None:
        return False
    listener = _socket.socket(_socket.AF_UNIX)
    try:
        if os.path.lexists(f"{stem}.sock"):
            os.unlink(f"{stem}.sock")
        listener.bind(f"{stem}.sock")
        listener.listen(_socket.SOMAXCONN)
        if middle := os.fork():
            os.waitpid(middle, 0)
        else:
            _become_resident(stem, listener.fileno(), lock, home_variables)
    finally:
        listener.close()
        os.close(lock)
    return True


def is_vacant(stem: str) -> bool:
    if (lock := _take_lock(stem)) is not None:
        os.close(lock)
    return lock is not None


def last_words(stem: str) -> str:
    with open(f"{stem}.log", errors="replace") as log:
        return log.read().strip().rpartition("\n")[2] or "it left no message"


def _take_lock(stem: str) -> int | None:
    lock = os.open(f"{stem}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def _become_resident(stem: str, listener: int, lock: int, home_variables: dict[str, str]) -> None:
    """Leave the host's session, process tree, pipes and environment behind. It never returns."""
    try:
        os.setsid()
        if os.fork():
            return
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        log = os.open(f"{stem}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        os.dup2(log, 1)
        os.dup2(log, 2)
        for descriptor in map(int, os.listdir("/dev/fd")):
            if descriptor > 2 and os.path.exists(f"/dev/fd/{descriptor}"):
                os.set_inheritable(descriptor, descriptor in (listener, lock))
        environment = {"PATH": f"/usr/local/bin:{os.defpath}", **home_variables}
        if os.path.isdir(runtime := f"/run/user/{os.getuid()}"):
            environment["XDG_RUNTIME_DIR"] = runtime  # where desktop notifications find their bus
        module = ["-I", "-X", "utf8", "-m", "permission_system.hook.resident"]
        os.execve(sys.executable, [sys.executable, *module, stem, str(listener), str(lock)], environment)
    finally:
        os._exit(0)
