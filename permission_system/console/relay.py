"""Stands between a command and the terminal, so that a dialog can have the keys and the screen to itself.

While it is entered, each standard stream of this process that was the terminal is a pseudo-terminal, and each output
pipe is a pipe of its own, for what reads it may write to the terminal. A command started then inherits them.
"""

import os
import select
import signal
import stat
import sys
import termios
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

from permission_system.concurrency import in_background
from permission_system.console.terminal import AFTER_A_KEY, Terminal, is_readable

_INPUT, _OUTPUT, _LOCAL, _CHARACTERS = 0, 1, 3, 6  # positions in a terminal's modes
_LINE_EDITING = termios.ICANON | termios.ECHO
_LOOK_AGAIN = 0.5
MOST_HELD = 4 * 2**20  # bytes; beyond it the command waits, as for any slow reader
_CHUNK = 2**16


class Relay:
    """Passes keys to a command and its output to the terminal, except while it is `paused`."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._copiers: list[OutputCopier] = []
        self._restore = ExitStack()
        self._keyboard = threading.RLock()  # held by a dialog, and for each read of the terminal
        self._found_modes: list[Any] | None = None  # set while the terminal is in our modes
        self._passes_keys = os.isatty(0)
        # A pager at the other end of a pipe has the first claim on the keyboard.
        self._shares_keys = _is_pipe(1)

    def __enter__(self) -> Self:
        master, self._slave = os.openpty()
        modes = termios.tcgetattr(self._slave)
        modes[_OUTPUT] &= ~termios.OPOST  # the real terminal does that
        modes[_CHARACTERS] = termios.tcgetattr(self._terminal.fd)[_CHARACTERS]
        modes[_CHARACTERS][termios.VMIN], modes[_CHARACTERS][termios.VTIME] = 1, 0
        termios.tcsetattr(self._slave, termios.TCSANOW, modes)
        self.resize()
        self._copiers.append(OutputCopier(master, self._terminal.fd))
        for fd in (0, 1, 2):
            if os.isatty(fd):
                self._divert(fd, self._slave)
        pipes = [fd for fd in (1, 2) if _is_pipe(fd)]
        for group in [pipes] if len(pipes) == 2 and os.path.sameopenfile(1, 2) else [[fd] for fd in pipes]:
            source, sink = os.pipe()
            self._copiers.append(OutputCopier(source, os.dup(group[0])))
            for fd in group:
                self._divert(fd, sink)
            os.close(sink)
        if self._passes_keys:
            self._take_keys()
            keyboard = os.dup(master)
            in_background(self._pass_keys, keyboard).add_done_callback(lambda _: os.close(keyboard))
        return self

    def __exit__(self, *_: object) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        with self._keyboard:
            self._passes_keys = False
            self._give_back_keys()
        self._restore.close()
        for copier in self._copiers:
            copier.finish()

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._keyboard, ExitStack() as held:
            for copier in self._copiers:
                held.enter_context(copier.held())
            yield

    def resize(self) -> None:
        with suppress(termios.error):
            termios.tcsetwinsize(self._slave, termios.tcgetwinsize(self._terminal.fd))

    def suspend(self) -> None:
        """Stop this process until the shell continues it."""
        self._give_back_keys()
        previous = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, previous)
        self._give_back_keys()  # the shell has set its own modes meanwhile
        self.resize()

    def _divert(self, fd: int, to: int) -> None:
        self._restore.callback(os.dup2, os.dup(fd), fd)
        os.dup2(to, fd)

    def _pass_keys(self, master: int) -> None:
        while self._passes_keys and os.isatty(self._terminal.fd):
            ours = self._terminal.is_ours() and not self._pager_has_keys()
            select.select([self._terminal.fd] * ours, [], [], _LOOK_AGAIN)
            with self._keyboard:
                keys = self._read_keys() if self._passes_keys and self._terminal.is_ours() else b""
            while keys:
                keys = keys[os.write(master, keys) :]

    def _read_keys(self) -> bytes:
        keys = b""
        if not self._pager_has_keys() and self._terminal.has_keys_waiting():
            self._terminal.ignore_keys(AFTER_A_KEY)
            keys = os.read(self._terminal.fd, 4096) or termios.tcgetattr(self._slave)[_CHARACTERS][termios.VEOF]
        if keys or not _edits_lines(self._slave):  # the person types at the command, or it asks for a password
            self._shares_keys = False
        self._take_keys()
        return keys

    def _pager_has_keys(self) -> bool:
        return self._shares_keys and not _edits_lines(self._terminal.fd)

    def _take_keys(self) -> None:
        """Leave echo and line editing to the pseudo-terminal. Ctrl-C and Ctrl-Z still signal the whole job."""
        if self._found_modes is None and not self._shares_keys and self._terminal.is_ours():
            self._found_modes, modes = (termios.tcgetattr(self._terminal.fd) for _ in range(2))
            modes[_INPUT] &= ~termios.ICRNL
            modes[_LOCAL] &= ~(_LINE_EDITING | termios.IEXTEN)
            modes[_CHARACTERS][termios.VMIN], modes[_CHARACTERS][termios.VTIME] = 1, 0
            termios.tcsetattr(self._terminal.fd, termios.TCSANOW, modes)

    def _give_back_keys(self) -> None:
        modes, self._found_modes = self._found_modes, None
        if modes and self._terminal.is_ours():
            with suppress(termios.error):
                termios.tcsetattr(self._terminal.fd, termios.TCSANOW, modes)


def _edits_lines(fd: int) -> bool:
    return bool(termios.tcgetattr(fd)[_LOCAL] & _LINE_EDITING == _LINE_EDITING)


def _is_pipe(fd: int) -> bool:
    return stat.S_ISFIFO(os.fstat(fd).st_mode)


class OutputCopier:
    """Copies a command's output onward, and keeps it back while a dialog is open.

    It owns `source`, and closes it if `target` takes no more, so that the command finds the pipe broken.
    """

    def __init__(self, source: int, target: int) -> None:
        self._source, self._target = source, target
        self._backlog = bytearray()  # a chunk leaves it only once it is written
        self._changed = threading.Condition()
        self._holding = self._writing = self._ended = False
        self._writer = in_background(self._write)
        in_background(self._read)

    @contextmanager
    def held(self) -> Iterator[None]:
        """What the command wrote before it asked comes out first."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._backlog or self._has_more()), 0.2)
            self._holding = True
            self._changed.wait_for(lambda: not self._writing, 1)
        try:
            yield
        finally:
            with self._changed:
                self._holding = False
                self._changed.notify_all()

    def finish(self) -> None:
        """Deliver what has been written so far. A descendant that lingers is not waited for."""
        with self._changed:
            most = len(self._backlog) + MOST_HELD
            while len(self._backlog) < most and self._has_more():
                self._take()
            self._ended, self._holding = True, False
            self._changed.notify_all()
        self._writer.result()

    def _has_more(self) -> bool:
        return not self._ended and is_readable(self._source)

    def _take(self) -> None:
        try:
            chunk = os.read(self._source, _CHUNK)
        except OSError:
            chunk = b""
        self._backlog += chunk
        self._ended = not chunk
        self._changed.notify_all()

    def _read(self) -> None:
        while not self._ended:
            select.select([self._source], [], [])
            with self._changed:
                self._changed.wait_for(lambda: len(self._backlog) < MOST_HELD)
                if self._has_more():
                    self._take()
        os.close(self._source)

    def _write(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: not self._holding and (self._backlog or self._ended))
                if not (chunk := self._backlog[:_CHUNK]):
                    return
                self._writing = True
            try:
                select.select([], [self._target], [])  # whoever shares it may have made it non-blocking
                written = os.write(self._target, chunk)
            except BlockingIOError:
                written = 0
            except OSError:
                written = None
            with self._changed:
                del self._backlog[:written]
                self._writing, self._ended = False, self._ended or written is None
                self._changed.notify_all()
