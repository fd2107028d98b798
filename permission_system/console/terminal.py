"""The person's terminal: finding it, and taking turns on it."""

import fcntl
import io
import os
import select
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from permission_forwarding.files import private_dir
from permission_system import config
from permission_system.gate.ui import NobodyThere

# How long the keyboard must rest before a dialog takes keys.
AFTER_OPENING = 0.3
AFTER_A_KEY = 0.75  # longer than a held key takes to start repeating
AFTER_VANISHING = 1.5  # the person may be about to answer the prompt that has just gone

_LOOK_AGAIN = 0.1
_IN_BACKGROUND = "A prompt is waiting. Bring this job to the foreground, or answer in `permission-system inbox`."
_threads_turn = threading.Lock()


class Terminal:
    """An open terminal device, on which one dialog at a time may draw."""

    def __init__(self, path: str) -> None:
        self._file = io.FileIO(path, "r+", opener=lambda name, flags: os.open(name, flags | os.O_NOCTTY))
        self.fd = self._file.fileno()
        self.ignores_keys_until = 0.0

    @classmethod
    def find(cls) -> Self | None:
        """That of a standard stream, else the controlling one."""
        for path in [*(os.ttyname(fd) for fd in (0, 2, 1) if os.isatty(fd)), "/dev/tty"]:
            with suppress(OSError):
                return cls(_watchable(path))
        return None

    def close(self) -> None:
        self._file.close()

    def write(self, text: str) -> None:
        with suppress(OSError), open(self.fd, "wb", closefd=False) as stream:
            stream.write(text.encode())

    def size(self) -> os.terminal_size:
        """80 by 24 if it has none, or is gone."""
        with suppress(OSError):
            if all(size := os.get_terminal_size(self.fd)):
                return size
        return os.terminal_size((80, 24))

    def ignore_keys(self, seconds: float) -> None:
        """No key in the next `seconds` may answer a dialog."""
        self.ignores_keys_until = max(self.ignores_keys_until, time.monotonic() + seconds)

    def has_keys_waiting(self) -> bool:
        return is_readable(self.fd)

    def foreground(self) -> int | None:
        """The process group in front. None if this is not the controlling terminal, so that there is no job control."""
        try:
            return os.tcgetpgrp(self.fd)
        except OSError:
            return None

    def is_ours(self) -> bool:
        """False in a background job, which the terminal would stop for reading it."""
        return self.foreground() in (None, os.getpgrp())

    @contextmanager
    def turn(self, closed: Future[str]) -> Iterator[None]:
        """Enters once no other thread or process has a dialog on this terminal, or when `closed` is done."""
        if not os.isatty(self.fd):
            raise NobodyThere("the terminal is gone")
        if not self.is_ours():
            self.write(f"permission-system: {_IN_BACKGROUND}\n")
        with ExitStack() as held:
            while not (self.is_ours() and _take_turn(held)):
                if wait([closed], _LOOK_AGAIN).done:
                    break
                self.ignore_keys(AFTER_A_KEY)
            yield


def _watchable(path: str) -> str:
    """On macOS neither kqueue, which asyncio waits with, nor poll can watch /dev/tty. They can the device behind it."""
    if (path, sys.platform) != ("/dev/tty", "darwin"):
        return path
    import psutil

    if device := psutil.Process().terminal():
        return device
    raise FileNotFoundError("this process has no controlling terminal")


def is_readable(fd: int) -> bool:
    return bool(select.select([fd], [], [], 0)[0])


def _take_turn(held: ExitStack) -> bool:
    if not _threads_turn.acquire(blocking=False):
        return False
    with ExitStack() as attempt:
        attempt.callback(_threads_turn.release)
        file = attempt.enter_context(open(private_dir(config.state_dir()) / "dialogs.lock", "ab"))
        try:
            # One file serves every terminal: each locks the byte at its session's id.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, os.getsid(0))
        except (BlockingIOError, PermissionError):
            return False
        held.push(attempt.pop_all())
    return True


def _forget_inherited_turn() -> None:
    global _threads_turn
    _threads_turn = threading.Lock()


os.register_at_fork(after_in_child=_forget_inherited_turn)
