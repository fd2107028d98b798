"""The command `events`, of the "Inspect" section: the stream across processes as JSON lines."""

import select
import sys
import time
from typing import TYPE_CHECKING

import click

from permission_system.cli.common import open_ledger, tenants_option, tidy_on_signals, warn
from permission_system.errors import LedgerError, Refusal

if TYPE_CHECKING:
    from permission_hookspecs.tenants import Tenants
    from permission_system.events.records import StreamPage
    from permission_system.ledger.database import Ledger
    from permission_system.ledger.stream import Stream

_LOOK_EVERY = 0.5  # seconds between checks that the output still has a reader, and between tries of a failing ledger


@click.command()
@click.option(
    "-f",
    "--follow",
    is_flag=True,
    help="Keep printing events as they happen. It starts from now, unless you give --after.",
)
@click.option(
    "--channel",
    "channels",
    multiple=True,
    metavar="NAME",
    help="Print only the events of this channel. Can be repeated.",
)
@click.option(
    "--session",
    "session_id",
    metavar="ID",
    help="Print only the events of this session. Give its id, or the start of its id.",
)
@tenants_option()
@click.option(
    "--after",
    metavar="CURSOR",
    help='Start after the line that has this cursor. Give "beginning" to start with the oldest event.',
)
def events_command(
    follow: bool, channels: tuple[str, ...], session_id: str | None, tenants: "Tenants", after: str | None
) -> None:
    """Print the events of all your agents as JSON lines.

    Without --follow, it prints the events that are still stored, oldest first, and exits. Each line has a `channel`,
    which names the kind of event, and a `cursor`, which you can pass to --after to go on from there. A line on the
    channel "gap" says that some events were deleted before they could be printed.

    \b
    Example:
      permission-system events --follow --channel permissions:decision
    """
    with tidy_on_signals():
        from permission_system.events.records import StreamEvent
        from permission_system.ledger.stream import BEGINNING, Stream, chosen

        wanted = chosen(channels or None)
        start = BEGINNING if after is None and not follow else after
        with open_ledger(as_json=False) as ledger, Stream(ledger, start, wanted, tenants) as stream:
            session_id = session_id and _whole_id(ledger, session_id, tenants)
            while True:
                page = _next_page(stream) if follow else stream.read(0)
                lines = [each.to_json() for each in page.events if session_id in (None, each.session_id)]
                if page.gap:
                    lines.append(StreamEvent.gap(page.cursor).to_json())
                if lines:
                    click.echo("\n".join(lines))
                if not (page.more or (follow and _has_reader())):
                    return


def _whole_id(ledger: "Ledger", name: str, tenants: "Tenants") -> str:
    """A name that the ledger does not know stays as it is: only rules may have decided there, or it is yet to open."""
    from permission_system.steering.client import Steering

    try:
        return Steering(ledger, tenants).resolve(name)
    except Refusal as refusal:
        if refusal.code != "not_found":
            raise
        return name


def _next_page(stream: "Stream") -> "StreamPage":
    """Waits out a database that is down, and says so once."""
    has_warned = False
    while True:
        try:
            return stream.read(_LOOK_EVERY)
        except LedgerError as error:
            if not has_warned:
                warn(f"{error.message}. Trying again")
            has_warned = True
            time.sleep(_LOOK_EVERY)


def _has_reader() -> bool:
    """Without this, `events --follow | head -1` would last until the event after."""
    if sys.stdout is None:
        return False
    output = select.poll()
    output.register(sys.stdout, 0)
    return not any(state & (select.POLLERR | select.POLLHUP) for _, state in output.poll(0))
