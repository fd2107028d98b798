"""Fits a card into a number of rows. What does not fit scrolls, and is laid out only as far as it is looked at."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

from permission_system.console.cards import Card
from permission_system.console.lines import Line, ScreenRow, clipped, rows

_COUNTED = 2000  # rows laid out ahead, to say how many there are
_LEAST_BODY = 4


class Viewport:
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
