import json
import time
from datetime import datetime
from typing import get_args

import click

from permission_hookspecs import Resolution
from permission_system.cli.durations import moment
from permission_system.events.audit import AuditEntry, AuditReader
from permission_system.text import one_line

_FOLLOW_SECONDS = 0.2


@click.command("log")
@click.option("--since", type=moment, metavar="WHEN", help="A date or time, or an age such as 2h or 7d.")
@click.option("--result", type=click.Choice(["allow", "deny"]))
@click.option("--resolution", type=click.Choice(get_args(Resolution)), metavar="NAME", help="Such as user_denied.")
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
    result = click.style(f"{entry.result:5}", fg="green" if entry.result == "allow" else "red")
    who = f"[{entry.agent_name}] " if entry.agent_name else ""
    what = entry.tool if entry.value in (None, entry.tool) else f"{entry.tool}: {entry.value}"
    how = entry.resolution if entry.decided_by in ("policy", "nobody") else f"{entry.resolution} by {entry.decided_by}"
    rule = f", rule '{entry.matched_pattern}'" if entry.matched_pattern else ""
    details = click.style(one_line(f"({how}{rule})"), dim=True)
    click.echo(f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}  {result}  {one_line(who + what)}  {details}")
