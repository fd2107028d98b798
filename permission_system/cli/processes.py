"""What `run`, `exec` and `inbox` share as processes: who is above them, and how they end."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import click

from permission_system.text import one_line

RUNS_A_COMMAND = {"allow_interspersed_args": False}
policy_option = click.option("--policy", metavar="FILE", help="Judge by this file alone.")
inbox_option = click.option("--inbox", is_flag=True, help="Let asks wait in the inbox, not on the terminal.")
command_argument = click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)


class _Signalled(BaseException):
    pass


def parent_id() -> str | None:
    """The session or the server to which this process forwards its asks, if any."""
    from permission_forwarding.models import find_parent
    from permission_system import config
    from permission_system.gate.ask_server import SERVER_VARIABLE

    address = find_parent(os.environ, config.forwarding_dir())
    return address.session_id if address else os.environ.get(SERVER_VARIABLE, "").strip() or None


def warn(text: str) -> None:
    click.echo(f"permission-system: {one_line(text)}", err=True)


def cannot_start(program: str, error: OSError) -> NoReturn:
    """With a shell's statuses."""
    missing = isinstance(error, FileNotFoundError)
    warn(f"{program}: {'command not found' if missing else error.strerror}")
    sys.exit(127 if missing else 126)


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
