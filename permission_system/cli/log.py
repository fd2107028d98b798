import json
import time
from datetime import datetime
from typing import get_args

import click

from permission_hookspecs import Resolution
from permission_system.cli.durations import moment
from permission_system.events.audit import AuditEntry, AuditReader
from permission_system.policy.effects import EFFECTS, in_plain_words
from permission_system.policy.verdict import BY_EFFECT
from permission_system.text import one_line

_FOLLOW_SECONDS = 0.2
_COLOURS = {"allow": "green", "deny": "red", "defer": "yellow"}


@click.command("log")
@click.option("--since", type=moment, metavar="WHEN", help="A date or time, or an age such as 2h or 7d.")
@click.option("--result", type=click.Choice(list(_COLOURS)), help="defer: the agent's host decided.")
@click.option("--resolution", type=click.Choice(get_args(Resolution)), metavar="NAME", help="Such as user_denied.")
@click.option("--effect", type=click.Choice(EFFECTS), metavar="NAME", help="Such as destroy.")
@click.option("--agent", "agent_name", metavar="NAME")
@click.option("--session", "session_id", metavar="ID")
@click.option("--tool", metavar="NAME")
@click.option("--contains", metavar="TEXT", default="", help="Text in the command, path or target.")
@click.option("-n", "--last", type=click.IntRange(0), metavar="N", help="Only the latest N.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing decisions as they are made.")
@click.option("--json", "as_json", is_flag=True, help="Print whole entries, one to a line.")
def command(
    since: datetime | None, contains: str, last: int | None, follow: bool, as_json: bool, **fields: str | None
) -> None:
    """Show past decisions from the audit log."""
    reader = AuditReader(since)
    wanted = {name: value.lower() for name, value in fields.items() if value is not None}

    def matches(entry: AuditEntry) -> bool:
        has_fields = all((getattr(entry, name) or "").lower() == value for name, value in wanted.items())
        return has_fields and contains.lower() in (entry.value or "").lower()

    entry = None
    for entry in filter(matches, reader.read()) if last is None else reader.read_last(last, matches):
        _show(entry, as_json)
    if entry is None and not follow:
        click.echo("No decisions match." if wanted or contains or since else "No decisions yet.", err=True)
    while follow:
        time.sleep(_FOLLOW_SECONDS)
        for entry in filter(matches, reader.read()):
            _show(entry, as_json)


def _show(entry: AuditEntry, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(entry.model_dump(), default=datetime.isoformat))
        return
    result = click.style(f"{entry.result:5}", fg=_COLOURS[entry.result])
    who = f"[{entry.agent_name}] " if entry.agent_name else ""
    what = entry.tool if entry.value in (None, entry.tool) else f"{entry.tool}: {entry.value}"
    details = click.style(one_line(f"({_details(entry)})"), dim=True)
    click.echo(f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}  {result}  {one_line(who + what)}  {details}")


def _details(entry: AuditEntry) -> str:
    if entry.decided_by == "host":
        how = "the host decided"
    elif entry.decided_by in ("policy", "nobody"):
        how = entry.resolution
    else:
        how = f"{entry.resolution} by {entry.decided_by}"
    is_rule = entry.matched_pattern and entry.matched_pattern != BY_EFFECT
    rule = f", rule '{entry.matched_pattern}'" if is_rule else ""
    effect = next((f"; it {in_plain_words(each)}" for each in EFFECTS if each == entry.effect), "")
    return how + rule + effect
