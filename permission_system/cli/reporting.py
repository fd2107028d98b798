"""How the commands that answer and steer print: tables and sentences for people, JSON for programs."""

import json
import os
import pwd
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from permission_system.text import one_line

if TYPE_CHECKING:
    from permission_system.ledger.database import Ledger

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, also for a refusal.")

_LONGEST_CELL = 200
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))


@contextmanager
def open_ledger(as_json: bool) -> Iterator["Ledger"]:
    """These commands need no policy and no plugins, so a fault in those cannot keep anyone from answering."""
    from permission_system.errors import Refusal
    from permission_system.ledger.database import Ledger

    try:
        with Ledger() as ledger:
            yield ledger
    except Refusal as refusal:
        if as_json:
            print_json({"code": refusal.code, "message": refusal.message})
        raise


def os_user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        return f"uid {os.getuid()}"


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2 if sys.stdout.isatty() else None))


def say(text: str, *, err: bool = False) -> None:
    click.echo(one_line(text), err=err)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | None]], *, whole: int = 1) -> None:
    """The first `whole` columns hold what is typed into other commands, and are never squeezed."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[_cell(cell or "-") for cell in row] for row in rows]
    table = Table(box=None, pad_edge=False, header_style="dim")
    for index, heading in enumerate(headings):
        table.add_column(heading, no_wrap=index < whole, overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 10_000, soft_wrap=False).print(table)


def span_of(seconds: float) -> str:
    return next(
        (f"{int(seconds // size)}{unit}" for unit, size in _UNITS if seconds >= size), f"{max(seconds, 0):.0f}s"
    )


def _cell(text: str) -> str:
    return one_line(text[:_LONGEST_CELL]) + "…" * (len(text) > _LONGEST_CELL)
