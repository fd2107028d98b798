"""A FIFO that wakes its listener and, because only a live listener holds it open, proves that one exists.

This is the POSIX-only seam of forwarding and of the SQLite ledger's wake-ups.
"""

import errno
import os
import select
import threading
from contextlib import suppress
from pathlib import Path

_listening: set["Doorbell"] = set()


class Doorbell:
    """The listening end. A ring carries no data: it only says "look at the record again"."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Opened before it gets its name, so that nobody finds the bell and takes its listener for dead.
        draft = f"{path}.{os.getpid()}.{threading.get_native_id()}.tmp"
        os.mkfifo(draft, 0o600)
        self._descriptor = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
        os.replace(draft, path)
        self._poll = select.poll()
        self._poll.register(self._descriptor, select.POLLIN)
        _listening.add(self)

    def wait(self, seconds: float | None) -> bool:
        """Block until rung (True) or out of time (False). One thread waits at a time."""
        if not self._poll.poll(None if seconds is None else max(seconds, 0) * 1000):
            return False
        with suppress(BlockingIOError):
            os.read(self._descriptor, 65536)
        return True

    def wake(self) -> None:
        """Ring from the listener's own process, even if the path was removed. Not after `close`."""
        with suppress(BlockingIOError):
            os.write(self._descriptor, b".")

    def is_replaced(self) -> bool:
        """Whether another listener has taken the path."""
        try:
            return not os.path.samestat(os.fstat(self._descriptor), self.path.lstat())
        except FileNotFoundError:
            return False

    def close(self) -> None:
        if self in _listening:
            if not self.is_replaced():
                self.path.unlink(missing_ok=True)
            self._release()

    def _release(self) -> None:
        _listening.discard(self)
        os.close(self._descriptor)
        self._descriptor = -1


def has_listener(path: Path) -> bool:
    """Whether a live process listens, without waking it."""
    return notify(path, b"")


def notify(path: Path, data: bytes = b".") -> bool:
    """Wake the listener. False if there is none."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError as error:
        if error.errno in (errno.ENXIO, errno.ENOENT):
            return False
        raise
    try:
        with suppress(BlockingIOError):  # full of rings already
            os.write(descriptor, data)
    except BrokenPipeError:
        return False
    finally:
        os.close(descriptor)
    return True


def _release_inherited() -> None:
    # A forked worker must not keep a dead listener looking alive.
    for bell in list(_listening):
        bell._release()


os.register_at_fork(after_in_child=_release_inherited)
