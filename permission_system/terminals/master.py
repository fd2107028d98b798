"""One pseudo-terminal, seen from its master side, and the emulator that keeps its screen. It needs the extra `pty`."""

import ctypes
import os
import re
import secrets
import selectors
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from permission_hookspecs.terminals import Cursor, Observation
from permission_system.errors import TerminalError, needs_extra
from permission_system.terminals.input_line import Pen

with needs_extra("pty"):
    import pyte

WAIT_SECONDS = 3.0

# select() fails above descriptor 1,023, and on macOS nothing else works on a terminal.
_Selector = selectors.SelectSelector if sys.platform == "darwin" else selectors.PollSelector

_ptsname = ctypes.PyDLL(None).ptsname  # os.ptsname needs Python 3.13; PyDLL keeps the GIL over the shared buffer
_ptsname.restype = ctypes.c_char_p

# What pyte would misread, printing its tail or swallowing what follows. None of it changes the text or the title.
_UNREAD = re.compile(
    rb"""
      \x1b\[ (?: [<=>][0-?]*[ -/]*[@-~] | [0-?]*[ -/]+[@-~] | [0-?]*[nc] )   # negotiation, cursor shapes
    | \x1b[P_^X] [^\x1b]* \x1b\\                                            # device control strings
    | \x1b\] (?![02];) [^\x07\x1b]* (?:\x07|\x1b\\)                         # commands other than a title
    | \x1b\] [^\x07\x1b]* (?=\x1b[^\\])                                     # a command that was broken off
    """,
    re.X,
)
_UNFINISHED = re.compile(rb"\x1b(?:\[[ -?]{0,64}|[]P_^X][^\x07\x1b]{0,4096}\x1b?)?\Z")
_COLOUR = re.compile(rb"\x1b\[[0-?]*m")
_ALTERNATE_SCREEN = frozenset({47, 1047, 1049})


class Master:
    """A pseudo-terminal's master. It does all the reading, so that no dialog is drawn without the guard seeing it."""

    def __init__(self, descriptor: int, on_output: Callable[[bytes], object] | None) -> None:
        tty = _ptsname(descriptor)
        if tty is None:
            raise TerminalError(f"File descriptor {descriptor} is not the master of a pseudo-terminal.")
        self.tty = os.fsdecode(tty)
        self.id = secrets.token_hex(8)
        self.is_open = True
        self._descriptor = os.dup(descriptor)  # the caller's number may be closed and given to another terminal
        self._stop_reader, self._stop = os.pipe()
        self._emulator = Emulator()
        self._changed = threading.Condition()
        self._reader = threading.Thread(target=self._read, args=[on_output], name="pty-reader", daemon=True)
        self._reader.start()

    def close(self) -> None:
        """Call once."""
        self.is_open = False
        os.close(self._stop)
        if threading.current_thread() is not self._reader:
            self._reader.join()

    def foreground_group(self) -> int | None:
        with self._changed:
            return (os.tcgetpgrp(self._descriptor) or None) if self.is_open else None

    def observe(self) -> Observation | None:
        """The screen with all output so far drawn on it. None if output never lets up."""
        with self._changed:
            if not (self._changed.wait_for(self._caught_up, WAIT_SECONDS) and self.is_open):
                return None
            shown = self._emulator
            return Observation(shown.title, shown.text, self.foreground_group(), cursor=shown.cursor())

    def write(self, data: bytes) -> bool:
        """Never blocks for long, and stops if the foreground changes while the terminal's buffer is full."""
        group = self.foreground_group()
        rest = data
        deadline = time.monotonic() + WAIT_SECONDS
        while time.monotonic() < deadline:
            with self._changed:
                if group is None or self.foreground_group() != group:
                    break
                rest = rest[self._write_some(rest) :]
            if not rest:
                return True
            time.sleep(0.002)
        if rest == data:
            return False
        raise TerminalError("The terminal took only part of a write.")

    def _write_some(self, data: bytes) -> int:
        blocking = os.get_blocking(self._descriptor)  # the flag is shared with the caller's descriptor
        os.set_blocking(self._descriptor, False)
        try:
            return os.write(self._descriptor, data)
        except BlockingIOError:
            return 0
        finally:
            os.set_blocking(self._descriptor, blocking)

    def _caught_up(self) -> bool:
        return not (self.is_open and _readable(self._descriptor, timeout=0))

    def _read(self, on_output: Callable[[bytes], object] | None) -> None:
        try:
            while output := self._next_output():
                if on_output:
                    on_output(output)
        finally:
            with self._changed:
                ended = self.is_open
                self.is_open = False
                os.close(self._descriptor)
                os.close(self._stop_reader)
                self._changed.notify_all()
        if ended and on_output:
            on_output(b"")

    def _next_output(self) -> bytes:
        """Empty once the terminal has ended or `close` was called."""
        _readable(self._descriptor, self._stop_reader, timeout=None)
        with self._changed:
            try:
                output = os.read(self._descriptor, 65536) if self.is_open else b""
                self._emulator.feed(output, *os.get_terminal_size(self._descriptor))
            except OSError:
                return b""
            self._changed.notify_all()
            return output


def _readable(*descriptors: int, timeout: float | None) -> bool:
    with _Selector() as selector:
        for descriptor in descriptors:
            selector.register(descriptor, selectors.EVENT_READ)
        return bool(selector.select(timeout))


class Emulator:
    """Keeps the `title` and the `text` that a stream of terminal output draws."""

    def __init__(self) -> None:
        self._screen = _Screen(80, 24)
        self._stream = pyte.ByteStream(self._screen)
        self._unfinished = b""
        self._pen = Pen()
        self._rows: dict[int, str] = {}
        self.title = self.text = ""

    def feed(self, output: bytes, columns: int, lines: int) -> None:
        screen = self._screen
        screen.resize(lines or 24, columns or 80)
        output = _UNREAD.sub(b"", self._unfinished + output)
        tail = _UNFINISHED.search(output)
        self._unfinished = tail[0] if tail else b""
        # pyte raises at a sequence with surplus parameters and drops the rest, so each is fed by itself.
        for piece in re.split(rb"(?=\x1b)", output.removesuffix(self._unfinished)):
            if colour := _COLOUR.match(piece):
                # pyte knows no dim text, so its italics stand for faint.
                self._pen.follow(colour[0].decode())
                screen.cursor.attrs = screen.cursor.attrs._replace(italics=self._pen.is_faint)
            try:
                self._stream.feed(piece[colour.end() :] if colour else piece)
            except (TypeError, ValueError, UnboundLocalError):
                self._stream.feed(re.sub(rb"\A\x1b\[?[0-?]*.", b"", piece))
        for line in screen.dirty:
            cells = screen.buffer[line]
            self._rows[line] = "".join([cells[column].data for column in range(max(cells, default=-1) + 1)]).rstrip()
        screen.dirty.clear()
        self.title = screen.title
        self.text = "\n".join(self._rows.get(line, "") for line in range(screen.lines))

    def cursor(self) -> Cursor:
        rows, at = self.text.split("\n"), self._screen.cursor
        cells = self._screen.buffer[at.y]
        left = "".join([cells[column].data for column in range(at.x)])
        letters = (cells[column] for column in sorted(cells) if column > at.x and cells[column].data.strip())
        is_faint = next((letter.italics for letter in letters), False)
        return Cursor(
            "\n".join([*rows[: at.y], left]), "\n".join([rows[at.y][len(left) :], *rows[at.y + 1 :]]), is_faint
        )


class _Screen(pyte.Screen):
    """Adds the alternate screen, in which full-screen programs run."""

    _main: dict[int, Any] | None = None

    def set_mode(self, *modes: int, **options: Any) -> None:
        super().set_mode(*modes, **options)
        if self._main is None and _ALTERNATE_SCREEN.intersection(modes):
            self._main = dict(self.buffer)
            self.save_cursor()
            self._show({})

    def reset_mode(self, *modes: int, **options: Any) -> None:
        super().reset_mode(*modes, **options)
        if self._main is not None and _ALTERNATE_SCREEN.intersection(modes):
            self._show(self._main)
            self.restore_cursor()
            self._main = None

    def _show(self, rows: dict[int, Any]) -> None:
        self.buffer.clear()
        self.buffer.update(rows)
        self.dirty.update(range(self.lines))
