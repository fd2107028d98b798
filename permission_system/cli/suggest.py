import json
from datetime import datetime

import click

from permission_system.cli.durations import moment
from permission_system.events.audit import read_entries
from permission_system.policy import Policy
from permission_system.policy.history import History, suggest
from permission_system.policy.rulebook import DIRECTED
from permission_system.text import one_line


@click.command("suggest")
@click.option("--at-least", default=3, type=click.IntRange(1), metavar="N", show_default=True, help="Approvals needed.")
@click.option("--since", type=moment, metavar="WHEN", help="A date or time, or an age such as 2h or 7d.")
@click.option("--policy", "file", metavar="FILE", help="Stands in for your policy file.")
@click.option("--json", "as_json", is_flag=True, help="Print the suggestions as JSON.")
def command(at_least: int, since: datetime | None, file: str | None, as_json: bool) -> None:
    """Propose narrow rules for the prompts you keep approving.

    Nothing is changed, and nothing that you have ever refused is proposed.
    """
    history = History(read_entries(since))
    suggestions = suggest(history, Policy.discover(file), at_least)
    if as_json:
        counts = {"judged": history.judged, "skipped": history.unreadable}
        click.echo(json.dumps(counts | {"suggestions": [each._asdict() for each in suggestions]}, indent=2))
        return
    for surface, after, place in dict.fromkeys((each.surface, each.after, each.file) for each in suggestions):
        position = "before any other rule" if after is None else f"just after {json.dumps(after)}"
        position = f'placed after "{DIRECTED[surface]}"' if surface in DIRECTED else position
        click.secho(one_line(f'Under "{surface}" in {place or "your policy"}, {position}:'), bold=True)
        for each in suggestions:
            if (each.surface, each.after, each.file) == (surface, after, place):
                click.echo(f'  {json.dumps(each.pattern)}: "allow",  // approved {each.approvals} times')
    found = f"{len(suggestions)} rule{'' if len(suggestions) == 1 else 's'} to suggest"
    click.echo(f"{found}, from {history.judged} decisions.{history.skipped}")
