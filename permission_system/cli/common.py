"""What several commands share: types of option, output for people and programs, and ending on a signal."""

import json
import math
import re
import shutil
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from permission_system.config import os_user as os_user
from permission_system.errors import Refusal
from permission_system.text import one_line

if TYPE_CHECKING:
    from permission_system.ledger.database import Ledger
    from permission_system.plugin_manager.extensions import ExtensionPoint

T = TypeVar("T")

COLOURS = {"allow": "green", "ask": "yellow", "defer": "yellow", "deny": "red"}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LONGEST_CELL = 200
_NARROWEST_COLUMN = 6
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))


class LateChoice(click.Choice[str]):
    """A choice whose names are slow to find. It reads only as many of them as it takes to reach the one given."""

    def __init__(self, names: Callable[[], Iterable[str]]) -> None:
        self._names = names
        self.case_sensitive = True

    @property
    def choices(self) -> Sequence[str]:  # type: ignore[override]
        return list(self._names())

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return str(value) if value in self._names() else super().convert(value, param, ctx)


def names_of(point: "ExtensionPoint[T]") -> Iterator[str]:
    """For a `LateChoice`: plugins are looked at only after the built-in names."""
    yield from point.built_in
    yield from working(point)


def working(point: "ExtensionPoint[T]") -> dict[str, T]:
    """What plugins add. The broken ones are reported, and the command goes on without them."""
    items, problems = point.added()
    for problem in problems:
        _warn_once(problem)
    return items


def duration(text: str) -> timedelta:
    """A click type: `90s`, `30m`, `2h`, `7d` or `1w`."""
    found = re.fullmatch(r"(\d{1,4}(?:\.\d+)?) ?([smhdw])", text.strip().lower())
    if not found:
        raise click.BadParameter(f"{text!r} is not a length of time such as 30m, 2h or 7d.")
    return timedelta(seconds=float(found[1]) * _SECONDS[found[2]])


def seconds(text: str | float) -> float:
    """A click type: a length of time, in seconds unless it names its unit."""
    if re.fullmatch(r"\d{0,9}\.?\d{1,9}", str(text)):
        return float(text)
    return duration(str(text)).total_seconds()


def moment(text: str) -> datetime:
    """A click type: a local date or time in ISO form, or how long ago."""
    try:
        return datetime.now(UTC) - duration(text)
    except click.BadParameter:
        try:
            return datetime.fromisoformat(text).astimezone()
        except ValueError:
            raise click.BadParameter(f"{text!r} is neither a time such as 2027-01-31 nor an age such as 2h.") from None


json_option = click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print JSON instead of text. If the request is refused, that is printed as JSON too.",
)
since_option = click.option(
    "--since",
    type=moment,
    metavar="WHEN",
    help="Use only what happened after WHEN: a date or time such as 2027-01-31, or an age such as 2h or 7d.",
)


@contextmanager
def open_ledger(as_json: bool) -> Iterator["Ledger"]:
    """These commands need no policy and no plugins, so a fault in those cannot keep anyone from answering."""
    from permission_system.ledger.database import Ledger

    try:
        with Ledger() as ledger:
            yield ledger
    except Refusal as refusal:
        if as_json:
            print_json({"code": refusal.code, "message": refusal.message})
        raise


def warn(text: str) -> None:
    click.echo(f"permission-system: {one_line(text)}", err=True)


_warn_once = cache(warn)


def tenant_name(given: str) -> str:
    """The type of a `--tenant` option."""
    from permission_hookspecs.tenants import checked_tenant

    return checked_tenant(given)


def tenants_option(
    help: str = "Show only what belongs to this tenant.",
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """The command gets `tenants`: a set of names, or None if the option is not given."""
    return click.option(
        "--tenant",
        "tenants",
        metavar="NAME",
        multiple=True,
        type=tenant_name,
        callback=lambda _context, _option, names: frozenset(names) or None,
        help=f"{help} Can be repeated.",
    )


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2 if sys.stdout.isatty() else None))


def say(text: str, *, err: bool = False) -> None:
    click.echo(one_line(text), err=err)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | None]], *, whole: int = 1) -> None:
    """Cells wrap to fit a terminal, except in the first `whole` columns, which are typed into other commands.

    A column TENANT is left out if it is empty.
    """
    rows = list(rows)
    kept = [at for at, name in enumerate(headings) if name != "TENANT" or any(row[at] for row in rows)]
    headings = [headings[at] for at in kept]
    table = [headings, *([_cell(row[at] or "-") for at in kept] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    while sum(widths) + 2 * (len(widths) - 1) > room and (widest := max(widths[whole:])) > _NARROWEST_COLUMN:
        widths[widths.index(widest, whole)] -= 1
    lines = []
    for row in table:
        for line in zip_longest(*map(_wrapped, row, widths), fillvalue=""):
            padded = (cell + " " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True))
            text = "  ".join(padded).rstrip()
            lines.append(click.style(text, dim=True) if row is headings else text)
    click.echo("\n".join(lines))


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    import wcwidth  # it takes longer to import than most tables take to print

    return wcwidth.width(cell)


def _wrapped(cell: str, width: int) -> list[str]:
    if _width(cell) <= width:
        return [cell]
    import wcwidth

    return wcwidth.wrap(cell, width)


def span_of(seconds: float) -> str:
    return next(
        (f"{int(seconds // size)}{unit}" for unit, size in _UNITS if seconds >= size), f"{max(seconds, 0):.0f}s"
    )


def _cell(text: str) -> str:
    return one_line(text[:_LONGEST_CELL]) + "…" * (len(text) > _LONGEST_CELL)


class _Signalled(BaseException):
    """Unwinds the stack when a signal is about to end the process."""


def heeded(*numbers: signal.Signals) -> list[signal.Signals]:
    """A signal that the caller ignores, as `nohup` does, stays ignored."""
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


def die_of(number: int) -> NoReturn:
    """A shell ends a script after Ctrl-C only if the command really died of it."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    sys.exit(128 + number)


@contextmanager
def tidy_on_signals() -> Iterator[None]:
    """A signal that ends the process first unwinds the block, which restores the terminal."""

    def unwind(number: int, _: object) -> None:
        for each in numbers:
            signal.signal(each, lambda *_: None)
        raise _Signalled(number)

    numbers = heeded(signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    for number in numbers:
        signal.signal(number, unwind)
    try:
        yield
    except _Signalled as signalled:
        die_of(signalled.args[0])
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
