from datetime import datetime

import click

from permission_system.cli import past_calls
from permission_system.cli.check import COLOURS
from permission_system.cli.reporting import print_json, say
from permission_system.policy import Policy
from permission_system.policy.history import replay
from permission_system.text import one_line

_SHOWN_OF_A_KIND = 10
_LONGEST_VALUE = 120


@click.command("replay")
@click.option(
    "--policy", "file", metavar="FILE", help="Stands in for your policy file. Default: that file as it is now."
)
@past_calls.host_option
@past_calls.since_option
@click.option("--all", "show_all", is_flag=True, help="List every change, not only the ten commonest of each kind.")
@click.option("--json", "as_json", is_flag=True, help="Print every change as JSON.")
def command(file: str | None, host: str | None, since: datetime | None, show_all: bool, as_json: bool) -> None:
    """Show which past decisions a policy would change, and the prompts before and after.

    Each project's own policy still follows it. Paths are resolved as they are now.
    """
    policy = Policy.discover(file)
    history = past_calls.read_history(host, since)
    changes, prompts = replay(history, policy, Policy.discover() if file else policy)
    if as_json:
        print_json(past_calls.counts(history, prompts) | {"changes": [change._asdict() for change in changes]})
        return
    if not history.judged:
        say(past_calls.why_empty(host, since))
        return
    for before, after in dict.fromkeys(change[:2] for change in changes):
        alike = [change for change in changes if change[:2] == (before, after)]
        arrow = f"{before:5} -> " + click.style(f"{after:5}", fg=COLOURS[after])
        for _, _, tool, value, reason, times in alike if show_all else alike[:_SHOWN_OF_A_KIND]:
            shown = value if show_all or len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + "..."
            click.echo(f"{arrow} {times:4}x  {one_line(f'{tool}: {shown}')}")
            click.secho(f"{'':22}{one_line(reason)}", dim=True)
        if not show_all and (more := sum(change.times for change in alike[_SHOWN_OF_A_KIND:])):
            click.echo(f"{arrow} {more:4}x  other calls, which --all lists")
    click.echo(f"{sum(change.times for change in changes)} of {history.judged} decisions would change.")
    click.echo(past_calls.before_and_after(history, prompts))
