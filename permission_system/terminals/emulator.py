"""Keeps the title and the screen that a stream of terminal output draws."""

import re
from typing import Any

import pyte

# What pyte would misread, printing its tail or swallowing what follows. None of it changes the text or the title.
_UNREAD = re.compile(
    rb"""
      \x1b\[ (?: [<=>][0-?]*[ -/]*[@-~] | [0-?]*[ -/]+[@-~] | [0-?]*[mnc] )  # negotiation, cursor shapes, colours
    | \x1b[P_^X] [^\x1b]* \x1b\\                                            # device control strings
    | \x1b\] (?![02];) [^\x07\x1b]* (?:\x07|\x1b\\)                         # commands other than a title
    | \x1b\] [^\x07\x1b]* (?=\x1b[^\\])                                     # a command that was broken off
    """,
    re.X,
)
_UNFINISHED = re.compile(rb"\x1b(?:\[[ -?]{0,64}|[]P_^X][^\x07\x1b]{0,4096}\x1b?)?\Z")
_ALTERNATE_SCREEN = frozenset({47, 1047, 1049})


class Emulator:
    def __init__(self) -> None:
        self._screen = _Screen(80, 24)
        self._stream = pyte.ByteStream(self._screen)
        self._unfinished = b""
        self._rows: dict[int, str] = {}
        self.title = self.text = ""

    def feed(self, output: bytes, columns: int, lines: int) -> None:
        screen = self._screen
        screen.resize(lines or 24, columns or 80)
        output = _UNREAD.sub(b"", self._unfinished + output)
        tail = _UNFINISHED.search(output)
        self._unfinished = tail[0] if tail else b""
        self._feed(output.removesuffix(self._unfinished))
        for line in screen.dirty:
            cells = screen.buffer[line]
            self._rows[line] = "".join([cells[column].data for column in range(max(cells, default=-1) + 1)]).rstrip()
        screen.dirty.clear()
        self.title = screen.title
        self.text = "\n".join(self._rows.get(line, "") for line in range(screen.lines))

    def _feed(self, output: bytes) -> None:
        """pyte raises at a sequence with surplus parameters and drops the rest, so each is fed by itself."""
        for piece in re.split(rb"(?=\x1b)", output):
            try:
                self._stream.feed(piece)
            except (TypeError, ValueError, UnboundLocalError):
                self._stream.feed(re.sub(rb"\A\x1b\[?[0-?]*.", b"", piece))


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
