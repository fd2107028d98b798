"""The `log` command."""

import json
import os
import time
from datetime import datetime
from typing import Any, get_args

import click

from permission_hookspecs import Resolution
from permission_hookspecs.tenants import Tenants, local_id, reaches
from permission_system.cli.common import COLOURS, moment, since_option, tenants_option
from permission_system.console.wording import with_arguments
from permission_system.events import audit_search
from permission_system.events.audit import AuditEntry
from permission_system.events.audit_search import AuditFollower, AuditQuery
from permission_system.ledger.models import refusing
from permission_system.policy.effects import EFFECTS, in_plain_words
from permission_system.policy.paths import find_project
from permission_system.policy.verdict import BY_EFFECT
from permission_system.text import one_line

_FOLLOW_SECONDS = 0.2


@click.command()
@since_option
@click.option("--until", type=moment, metavar="WHEN", help="Only what came before that.")
@click.option("--result", type=click.Choice(["allow", "deny", "defer"]), help="defer: the agent's host decided.")
@click.option("--resolution", type=click.Choice(get_args(Resolution)), metavar="NAME", help="Such as user_denied.")
@click.option("--prompted", is_flag=True, help="Only calls for which a person was asked.")
@click.option("--effect", type=click.Choice(EFFECTS), metavar="NAME", help="Such as destroy.")
@click.option("--agent", "agent_name", metavar="NAME")
@click.option("--project", metavar="FOLDER", help="A path such as `.`, or the name of a project's folder.")
@click.option("--session", "session_id", metavar="ID", help="An id, or a beginning that only one has.")
@tenants_option()
@click.option("--tool", metavar="NAME")
@click.option("--contains", metavar="TEXT", default="", help="Text in the command, path or target.")
@click.option("--search", metavar="WORDS", default="", help="Also looks in the reason, rule, grant and who decided.")
@click.option("-n", "--last", type=click.IntRange(0), metavar="N", help="Only the latest N.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing decisions as they are made.")
@click.option("--json", "as_json", is_flag=True, help="Print whole entries, one to a line.")
def log_command(
    project: str | None,
    session_id: str | None,
    tenants: Tenants,
    last: int | None,
    follow: bool,
    as_json: bool,
    **conditions: Any,
) -> None:
    """Show past decisions from the audit log."""
    with refusing("invalid_request", "The log cannot be searched"):
        project, session_id = project and _project(project), _session(session_id, tenants)
        query = AuditQuery(**conditions, project=project, session_id=session_id, tenant=tenants)
    follower = AuditFollower(query)
    entry = None
    for entry in follower.read() if last is None else follower.read_last(last):
        _show(entry, as_json)
    if entry is None and not follow:
        click.echo("No decisions yet." if query == AuditQuery() else "No decisions match.", err=True)
    while follow:
        time.sleep(_FOLLOW_SECONDS)
        for entry in follower.read():
            _show(entry, as_json)


def _project(given: str) -> str:
    """A bare name is the name of a project's folder, whatever folders there are here."""
    if "/" not in given and given not in (".", "..", "~"):
        return given
    path = os.path.realpath(os.path.expanduser(given))
    return find_project(path) if os.path.isdir(path) else path


def _session(given: str | None, tenants: Tenants) -> str | None:
    if not given or any(audit_search.latest(AuditQuery(session_id=given, tenant=tenants), 1)):
        return given
    found = [id for id in audit_search.sessions_starting_with(given) if reaches(tenants, id)]
    found = [id for id in found if local_id(id) == given] or found
    if len(found) > 1:
        raise click.ClickException(one_line(f"{len(found)} sessions begin with {given!r}: {', '.join(found[:5])}"))
    return found[0] if found else given


def _show(entry: AuditEntry, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(entry.model_dump(), default=datetime.isoformat))
        return
    result = click.style(f"{entry.result:5}", fg=COLOURS[entry.result])
    project = one_line(os.path.basename(entry.project) or entry.project)
    names = " · ".join(filter(None, (entry.tenant and f"tenant {entry.tenant}", entry.agent_name)))
    who = f"[{names}] " if names else ""
    what = entry.tool if entry.value in (None, entry.tool) else f"{entry.tool}: {entry.value}"
    if entry.input and entry.value == entry.tool.lower():
        what = with_arguments(entry.tool, entry.input)
    details = click.style(one_line(f"({_details(entry)})"), dim=True)
    click.echo(f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}  {project}  {result}  {one_line(who + what)}  {details}")


def _details(entry: AuditEntry) -> str:
    if entry.decided_by == "host":
        how = "the host decided"
    elif entry.decided_by in ("policy", "nobody"):
        how = entry.resolution
    else:
        how = f"{entry.resolution} by {entry.decided_by}"
    if entry.edited_by:
        how += f", edited by {entry.edited_by}"
    for grant in entry.grants:
        how += f", {grant.by or 'someone'} granted '{grant.description if grant.broad else grant.pattern}'"
    is_rule = entry.matched_pattern and entry.matched_pattern != BY_EFFECT
    rule = f", rule '{entry.matched_pattern}'" if is_rule else ""
    effect = next((f"; it {in_plain_words(each)}" for each in EFFECTS if each == entry.effect), "")
    return how + rule + effect
