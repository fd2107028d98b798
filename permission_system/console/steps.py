"""The three ways in which a dialog takes input. A flow yields steps and is sent each result, or None for Escape."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from permission_system.console.lines import Line, ScreenRow, clipped, fact, packed

T = TypeVar("T")

_MENU_ROWS = 9


@dataclass
class Keys:
    """One key press picks a choice. Keys from `typed_after` lead to an entry, so text may follow them at once."""

    choices: dict[str, str]
    question: str = ""
    typed_after: str = ""
    about: Sequence[Line] = ()

    def rows(self, width: int, height: int) -> list[ScreenRow]:
        choices = ([("class:key", f"[{key}] {text}")] for key, text in self.choices.items())
        return packed(([("bold", word)] for word in self.question.split()), width, " ") + packed(choices, width, "  ")


@dataclass
class Menu:
    """Gives the positions of the chosen options. With no cursor at first, a stray Enter chooses nothing."""

    about: Sequence[Line]
    options: Sequence[str]
    multi: bool = False
    cursor: int | None = None
    ticked: set[int] = field(default_factory=set)

    def cut_option(self, width: int) -> list[Line]:
        """The option under the cursor, in full, if its row cannot hold it."""
        if self.cursor is None or self._label(self.cursor, width) == self.options[self.cursor]:
            return []
        return [fact("Option", ("", self.options[self.cursor]))]

    def rows(self, width: int, height: int) -> list[ScreenRow]:
        count = len(self.options)
        shown = min(count, _MENU_ROWS, max(height // 3, 2))
        first = min(max((self.cursor or 0) - shown // 2, 0), count - shown)
        hints = ["↑↓ move", *["space to tick"] * self.multi, "enter to select", "esc back"]
        more = [f"{count - shown} more"] if count > shown else []
        return [*(self._row(index, width) for index in range(first, first + shown)), *_hints([*more, *hints], width)]

    def press(self, key: str) -> bool:
        """False if the key means nothing here."""
        count = len(self.options)
        if key in ("up", "down"):
            self.cursor = 0 if self.cursor is None else (self.cursor + (1 if key == "down" else -1)) % count
        elif key in [str(number) for number in range(1, min(count, 9) + 1)]:
            self.cursor = int(key) - 1
        elif key != " ":
            return False
        if self.multi and self.cursor is not None and key not in ("up", "down"):
            self.ticked ^= {self.cursor}
        return True

    def chosen(self) -> list[int] | None:
        return sorted(self.ticked) if self.multi else None if self.cursor is None else [self.cursor]

    def _row(self, index: int, width: int) -> ScreenRow:
        here = index == self.cursor
        box = ("[x] " if index in self.ticked else "[ ] ") if self.multi else ""
        mark = "\u276f" if here else " "
        return [("class:choice", f"{mark} {index + 1}. {box}"), ("bold" if here else "", self._label(index, width))]

    def _label(self, index: int, width: int) -> str:
        return clipped(self.options[index], width - 11)


@dataclass
class TextEntry:
    """Gives one line of text. `check` says what is wrong with it, if anything."""

    label: str
    about: Sequence[Line] = ()
    text: str = ""
    check: Callable[[str], str | None] = lambda text: None

    def rows(self, width: int, height: int) -> list[ScreenRow]:
        return _hints(["enter to confirm", "esc back"], width)


Step = Keys | Menu | TextEntry
Flow = Generator[Step, Any, T]


def _hints(hints: Sequence[str], width: int) -> list[ScreenRow]:
    return packed(([("class:dim", hint)] for hint in hints), width, " · ")
