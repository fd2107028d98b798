"""Draws one card below the cursor, and feeds keys to its flow.

A key counts only once the choices are on the screen, and they appear only after the keyboard has rested. So nothing
that was typed ahead, repeated, or meant for another prompt can answer this one.
"""

import asyncio
import gc
import io
import os
import signal
import termios
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import chain, islice
from typing import Any, Generic, TypeVar

from prompt_toolkit.application import Application, create_app_session
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys as Key
from prompt_toolkit.layout import BufferControl, ConditionalContainer, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.processors import BeforeInput
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style

from permission_system.console.cards import PERMISSION, Card
from permission_system.console.flows import problem
from permission_system.console.lines import LABEL_WIDTH, Line, ScreenRow, clipped, rows
from permission_system.console.steps import Flow, Keys, Menu, TextEntry
from permission_system.console.terminal import AFTER_A_KEY, AFTER_OPENING, AFTER_VANISHING, Terminal
from permission_system.console.wording import submitted
from permission_system.events.masking import mask
from permission_system.gate.ui import NobodyThere
from permission_system.inbox.form_models import Form, Submission
from permission_system.inbox.forms import Forms

T = TypeVar("T")

_STYLE = Style.from_dict(
    {
        "frame": "ansiyellow",
        "title": "ansiyellow bold",
        "dim": "dim",
        "asks": "ansiyellow bold underline",
        "escape": "ansimagenta reverse",
        "key": "ansicyan",
        "danger": "ansired bold",
        "pattern": "ansicyan bold",
        "choice": "ansicyan bold",
        "added": "ansigreen",
        "removed": "ansired",
        "more": "ansiyellow reverse",
    }
)
# Whatever wrote last may have left an escape sequence open, or changed the colours, the character set or the margins.
_PLAIN = "\x18\x1b[0m\x1b(B\x0f\x1b7\x1b[r\x1b8"
_COUNTED = 2000  # rows laid out ahead, to say how many there are
_LEAST_BODY = 4
_ENTRY_ROWS = 3
_ENTER = (Key.ControlM, Key.ControlJ)
_MARKS = {True: "\x1b[32m✔", False: "\x1b[31m✘", None: "\x1b[33m•"}


class View(Generic[T]):
    """One card on the terminal, from its first drawing to the line that it leaves behind."""

    def __init__(self, terminal: Terminal, card: Card, flow: Flow[T]) -> None:
        self.aside = ""  # shown beside the title; see `refresh`
        self.on_tab: Callable[[], object] = lambda: None
        self._terminal = terminal
        self._card = card
        self._flow = flow
        self._viewport = Viewport(card)
        self._listening = False
        self._ignored_keys = False
        self._fault: str | None = None
        self._result: T | None = None
        self._buffer = Buffer(multiline=False)
        self._step = next(flow)
        self._stream = io.TextIOWrapper(io.BufferedWriter(io.FileIO(terminal.fd, "w", closefd=False)), "utf-8")
        self._output = Vt100_Output.from_pty(self._stream, os.environ.get("TERM"), ColorDepth.from_env())
        self._output.enable_cpr = False
        self._app = self._application()

    def run(self, closed: Future[str]) -> T | None:
        """The flow's result, or None if `closed` came first."""
        self._terminal.write(_PLAIN + _fresh_row(self._terminal.size().columns))
        try:
            with create_app_session(self._app.input, self._output):
                self._app.run(lambda: self._start(closed), handle_sigint=False, set_exception_handler=False)
        except (EOFError, OSError, termios.error) as error:
            raise NobodyThere("the terminal is gone") from error
        finally:
            with suppress(OSError):
                self._stream.close()
        return self._result

    def refresh(self) -> None:
        """From any thread. `invalidate` itself fails there if the dialog closes meanwhile."""
        self._call_on_loop(self._app.invalidate)

    def leave(self, what: str, *, good: bool | None = None) -> None:
        """Write the line that stays behind. Without `good`, the card went away unanswered."""
        self._terminal.ignore_keys(AFTER_VANISHING if good is None else AFTER_A_KEY)
        width = self._width() - 2
        what = clipped(what, 3 * width)
        subject = clipped(mask(self._card.subject), max(width - len(what) - 3, width // 2))
        mark = _MARKS[good][-1] if os.environ.get("NO_COLOR") else _MARKS[good]
        self._terminal.write(f"{mark} {what}\x1b[0m · {subject}\n")

    def _application(self) -> Application[None]:
        typing = Condition(lambda: self._listening and isinstance(self._step, TextEntry))
        label = BeforeInput(lambda: [("class:choice", f"{getattr(self._step, 'label', '')}: ".ljust(LABEL_WIDTH))])
        self._entry = Window(BufferControl(self._buffer, [label]), height=self._entry_rows, wrap_lines=True)
        self._controls = _window(self._control_rows)
        keys = KeyBindings()
        keys.add(Key.Any, filter=~typing, eager=True)(self._press)
        for key in (*_ENTER, Key.Escape, Key.PageUp, Key.PageDown, Key.Up, Key.Down, Key.BracketedPaste):
            keys.add(key, filter=typing, eager=True)(self._press_in_entry)
        # As the terminal itself does, when it is not in raw mode.
        keys.add(Key.ControlC, eager=True)(lambda _: self._interrupt())
        parts = [_window(self._card_rows), ConditionalContainer(self._entry, typing), self._controls]
        application: Application[None] = Application(
            Layout(HSplit(parts), self._controls),
            _STYLE,
            key_bindings=keys,
            erase_when_done=True,
            input=Vt100Input(self._stream),
            output=self._output,
        )
        application.ttimeoutlen = 0.05
        return application

    def _start(self, closed: Future[str]) -> None:
        loop = asyncio.get_running_loop()
        closed.add_done_callback(lambda _: self._call_on_loop(self._exit))
        self._prepare()
        loop.call_soon(self._ignore_keys, AFTER_OPENING)  # after the first drawing
        loop.call_soon(gc.collect)  # earlier views are full of cycles, and a waiting process never collects by itself

    def _call_on_loop(self, callback: Callable[[], None]) -> None:
        if loop := self._app.loop:
            with suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(callback)

    def _exit(self) -> None:
        if self._app.future and not self._app.future.done():
            self._app.exit()

    def _interrupt(self) -> None:
        self._terminal.ignore_keys(AFTER_A_KEY)
        os.kill(0 if self._terminal.foreground() else os.getpid(), signal.SIGINT)

    def _ignore_keys(self, seconds: float) -> None:
        self._terminal.ignore_keys(seconds)
        self._listening = False
        delay = self._terminal.ignores_keys_until - time.monotonic() + 0.001
        asyncio.get_running_loop().call_later(delay, self._listen)

    def _listen(self) -> None:
        if self._terminal.has_keys_waiting():
            self._ignore_keys(AFTER_A_KEY)
        elif time.monotonic() >= self._terminal.ignores_keys_until:
            self._listening, self._ignored_keys = True, False
            self._focus()
            self._app.invalidate()

    def _press(self, event: KeyPressEvent) -> None:
        pressed, step = event.key_sequence[0].key, self._step
        key = pressed.value if isinstance(pressed, Key) else pressed
        if self._listening and isinstance(step, Menu) and self._press_in_menu(step, key):
            return
        if self._viewport.scroll(key) or (self._listening and key in _ENTER):
            return
        if key == Key.Tab:
            self.on_tab()
        elif self._listening and isinstance(step, Keys) and _picks(step, key, event):
            self._advance(None if key == Key.Escape else key)
        else:  # the person is typing something else, and any letter of it could be a choice
            self._ignored_keys = True
            self._ignore_keys(AFTER_A_KEY)

    def _press_in_menu(self, menu: Menu, key: str) -> bool:
        if key == Key.Escape:
            self._advance(None)
        elif key in _ENTER and (chosen := menu.chosen()) is not None:
            self._advance(chosen)
        else:
            return menu.press(key)
        return True

    def _press_in_entry(self, event: KeyPressEvent) -> None:
        key, step = Key(event.key_sequence[0].key), self._step
        if key == Key.BracketedPaste:
            self._buffer.insert_text(" ".join(event.data.splitlines()))
        elif key == Key.Escape:
            self._advance(None)
        elif not self._viewport.scroll(key.value) and isinstance(step, TextEntry):
            self._fault = step.check(self._buffer.text)
            if not self._fault:
                self._advance(self._buffer.text)

    def _advance(self, value: object) -> None:
        try:
            self._step = self._flow.send(value)
        except StopIteration as done:
            self._result = done.value
            self._exit()
        else:
            self._prepare()

    def _prepare(self) -> None:
        self._fault = None
        self._buffer.reset(Document(self._step.text if isinstance(self._step, TextEntry) else ""))
        self._focus()

    def _focus(self) -> None:
        self._app.layout.focus(self._entry if self._listening and isinstance(self._step, TextEntry) else self._controls)

    def _width(self) -> int:
        return self._terminal.size().columns - 1

    def _entry_rows(self) -> int:
        if not (self._listening and isinstance(self._step, TextEntry)):
            return 0
        return min((len(self._buffer.text) + 12) // self._width() + 1, _ENTRY_ROWS)

    def _card_rows(self) -> list[ScreenRow]:
        width, title = self._width(), self._card.title
        aside = f" {self.aside} ──" if self.aside and len(title) + len(self.aside) + 9 <= width else ""
        rule = " ".ljust(width - 3 - len(title + aside), "─") + aside
        top = [("class:frame", "── "), ("class:title", title), ("class:frame", rule)]
        room = self._terminal.size().lines - 2 - self._entry_rows() - len(self._control_rows())
        option = self._step.cut_option(width) if isinstance(self._step, Menu) else []
        page = self._viewport.render([*self._step.about, *option, *problem(self._fault)], width, max(room, 2))
        return [top, *page, [("class:frame", "─" * width)]]

    def _control_rows(self) -> list[ScreenRow]:
        rows = self._step.rows(self._width(), self._terminal.size().lines)
        if self._listening:
            return rows
        if not self._card.head:  # nobody asks anything
            return [[] for _ in rows]
        # These words also tell a guarded terminal send that a dialog is open.
        what = PERMISSION if self._card.title == PERMISSION else "Action required"
        note = "stop typing to answer" if self._ignored_keys else "one moment"
        return [[("class:dim", clipped(f"{what} · {note}", self._width()))], *[[] for _ in rows[1:]]]


def send_form(view: View[bool], forms: Forms, form: Form, values: dict[str, Any] | None, by: str) -> Submission | None:
    """Submit the values, or without any dismiss the form, and leave a line that says what came of it."""
    if values is None:
        forms.dismiss(form.identity, by=by)
        view.leave("Dismissed", good=False)
        return None
    result = forms.submit(form.identity, values, by=by)
    view.leave(submitted(result), good=result.accepted)
    return result


def _picks(step: Keys, key: str, event: KeyPressEvent) -> bool:
    """A letter with others right behind it is part of some text, such as a paste."""
    alone = all(each.key in _ENTER for each in event.app.key_processor.input_queue)
    return (key in step.choices or key == Key.Escape) and (alone or key in step.typed_after)


def _window(rows: Callable[[], list[ScreenRow]]) -> Window:
    def text() -> StyleAndTextTuples:
        return [*[fragment for row in rows() for fragment in (*row, ("", "\n"))][:-1]]

    return Window(FormattedTextControl(text, focusable=True, show_cursor=False), dont_extend_height=True)


def _fresh_row(columns: int) -> str:
    """A row's worth of spaces wraps only if the cursor was not at the start of one."""
    return "\x1b[?7h" + " " * columns + "\r"


class Viewport:
    """Fits a card into a number of rows. What does not fit scrolls, and is laid out only as far as it is looked at."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._laid_out_for: object = None
        self._ahead: Iterable[ScreenRow] = ()
        self._rows: list[ScreenRow] = []
        self._top = 0
        self._span = 1

    def scroll(self, key: str) -> bool:
        """False if the key is not one for scrolling."""
        moves = {"up": -1, "down": 1, "pageup": -self._span, "pagedown": self._span, "home": -self._top, "end": 2**40}
        self._top = max(self._top + moves.get(key, 0), 0)
        return key in moves

    def render(self, extra: Sequence[Line], width: int, height: int) -> list[ScreenRow]:
        """The head, the foot and `extra` stay in place while the body scrolls, if that leaves it room."""
        card, foot_lines = self._card, [*self._card.foot, *extra]
        head, foot = (list(islice(rows(lines, width), height)) for lines in (card.head, foot_lines))
        room = height - len(head) - len(foot)
        least = len(list(islice(rows(card.body(), width), _LEAST_BODY))) if room < _LEAST_BODY else 0
        card.foot_in_view = room >= least
        if not card.foot_in_view:
            self._lay_out((width, foot_lines), chain(card.head, card.body(), foot_lines), width)
            return self._window(width, height)
        self._lay_out(width, card.body(), width)
        body = self._window(width, room) if room else []
        blank: list[ScreenRow] = [[]] if body and room - len(body) >= 2 else []
        return [*head, *blank, *body, *(blank if foot else []), *foot]

    def _lay_out(self, key: object, lines: Iterable[Line], width: int) -> None:
        if key != self._laid_out_for:
            self._laid_out_for, self._ahead, self._rows = key, rows(lines, width), []

    def _window(self, width: int, height: int) -> list[ScreenRow]:
        wanted = max(self._top + height + 1, _COUNTED)
        self._rows += islice(self._ahead, max(wanted - len(self._rows), 0))
        total = len(self._rows)
        if total <= height:
            self._top = 0
            return self._rows
        self._span = max(height - 1, 1)
        self._top = min(self._top, total - self._span)
        end = self._top + self._span
        below = f"↓ {total - end:,}{'+' * (total >= wanted)} more rows" if end < total else "end"
        above = f"↑ {self._top:,} above · " if self._top else ""
        note = clipped(f"{above}{below} · PgUp PgDn Home End", width)
        return [*self._rows[self._top : end], [("class:more", note)]]
