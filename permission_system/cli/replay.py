import json
from datetime import datetime

import click

from permission_system.cli.check import COLOURS
from permission_system.cli.durations import moment
from permission_system.events.audit import read_entries
from permission_system.policy import Policy
from permission_system.policy.history import History, replay
from permission_system.text import one_line


@click.command("replay")
@click.option(
    "--policy", "file", metavar="FILE", help="Stands in for your policy file. Default: that file as it is now."
)
@click.option("--since", type=moment, metavar="WHEN", help="A date or time, or an age such as 2h or 7d.")
@click.option("--json", "as_json", is_flag=True, help="Print the changes as JSON.")
def command(file: str | None, since: datetime | None, as_json: bool) -> None:
    """Show which past decisions a policy would change.

    Each project's own policy still follows it. Paths are resolved as they are now.
    """
    history = History(read_entries(since))
    changes = replay(history, Policy.discover(file))
    if as_json:
        counts = {"judged": history.judged, "skipped": history.unreadable}
        click.echo(json.dumps(counts | {"changes": [change._asdict() for change in changes]}, indent=2))
        return
    for before, after, tool, value, reason, times in changes:
        arrow = f"{before:5} -> " + click.style(f"{after:5}", fg=COLOURS[after])
        click.echo(f"{arrow} {times:4}x  {one_line(f'{tool}: {value}')}")
        click.secho(f"{'':22}{one_line(reason)}", dim=True)
    click.echo(
        f"{sum(change.times for change in changes)} of {history.judged} decisions would change.{history.skipped}"
    )
