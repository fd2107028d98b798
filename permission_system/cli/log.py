"""The `log` command."""

import json
import os
import time
from datetime import datetime
from typing import TYPE_CHECKING, Any, get_args

import click

from permission_system.cli.common import (
    COLOURS,
    LateChoice,
    moment,
    since_option,
    tenants_option,
)
from permission_system.policy.effects import EFFECTS, in_plain_words
from permission_system.policy.paths import find_project
from permission_system.policy.verdict import BY_EFFECT
from permission_system.text import one_line

if TYPE_CHECKING:
    from permission_hookspecs.tenants import Tenants
    from permission_system.events.audit import AuditEntry

_FOLLOW_SECONDS = 0.2


def _resolutions() -> tuple[str, ...]:
    from permission_hookspecs import Resolution

    return get_args(Resolution)


@click.command()
@since_option
@click.option(
    "--until", type=moment, metavar="WHEN", help="Use only what happened before WHEN, which is written as for --since."
)
@click.option(
    "--result",
    type=click.Choice(["allow", "deny", "defer"]),
    help="Show only decisions with this result. defer means that the agent's own rules decided.",
)
@click.option(
    "--resolution",
    type=LateChoice(_resolutions),
    metavar="NAME",
    help="Show only calls that were decided in this way, such as policy_allow, user_denied or timed_out.",
)
@click.option("--prompted", is_flag=True, help="Show only calls that a person was asked about.")
@click.option(
    "--effect",
    type=click.Choice(EFFECTS),
    metavar="NAME",
    help="Show only calls with this effect, such as read, edit or destroy.",
)
@click.option("--agent", "agent_name", metavar="NAME", help="Show only the calls of the agent with this name.")
@click.option(
    "--project",
    metavar="FOLDER",
    help="Show only calls in this project. Give a path such as `.`, or the name of the project's folder.",
)
@click.option(
    "--session",
    "session_id",
    metavar="ID",
    help="Show only the calls of this session. Give its id, or the start of its id.",
)
@tenants_option()
@click.option("--tool", metavar="NAME", help="Show only calls of this tool, such as bash.")
@click.option(
    "--contains", metavar="TEXT", default="", help="Show only calls whose command, path or target contains this text."
)
@click.option(
    "--search",
    metavar="WORDS",
    default="",
    help="Show only decisions that contain all these words. Unlike --contains, it also looks in the reason, the "
    "rule, the grant and who decided.",
)
@click.option("-n", "--last", type=click.IntRange(0), metavar="N", help="Show only the latest N decisions.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing decisions as they are made.")
@click.option("--json", "as_json", is_flag=True, help="Print each whole entry as one line of JSON.")
def log_command(
    project: str | None,
    session_id: str | None,
    tenants: "Tenants",
    last: int | None,
    follow: bool,
    as_json: bool,
    **conditions: Any,
) -> None:
    """Show past decisions from the audit log.

    It prints one line for each tool call that was decided, oldest first, with secrets masked. If you give several
    filters, a decision must pass all of them.

    \b
    Examples:
      permission-system log --last 20
      permission-system log --since 2h --result deny --project .
    """
    from permission_system.events.audit_search import AuditFollower, AuditQuery
    from permission_system.ledger.models import refusing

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


def _session(given: str | None, tenants: "Tenants") -> str | None:
    from permission_hookspecs.tenants import local_id, reaches
    from permission_system.events.audit_search import AuditQuery, latest, sessions_starting_with

    if not given or any(latest(AuditQuery(session_id=given, tenant=tenants), 1)):
        return given
    found = [id for id in sessions_starting_with(given) if reaches(tenants, id)]
    found = [id for id in found if local_id(id) == given] or found
    if len(found) > 1:
        raise click.ClickException(one_line(f"{len(found)} sessions begin with {given!r}: {', '.join(found[:5])}"))
    return found[0] if found else given


def _show(entry: "AuditEntry", as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(entry.model_dump(), default=datetime.isoformat))
        return
    result = click.style(f"{entry.result:5}", fg=COLOURS[entry.result])
    project = one_line(os.path.basename(entry.project) or entry.project)
    names = " · ".join(filter(None, (entry.tenant and f"tenant {entry.tenant}", entry.agent_name)))
    who = f"[{names}] " if names else ""
    what = entry.tool if entry.value in (None, entry.tool) else f"{entry.tool}: {entry.value}"
    if entry.input and entry.value == entry.tool.lower():
        from permission_system.console.wording import with_arguments

        what = with_arguments(entry.tool, entry.input)
    details = click.style(one_line(f"({_details(entry)})"), dim=True)
    click.echo(f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}  {project}  {result}  {one_line(who + what)}  {details}")


def _details(entry: "AuditEntry") -> str:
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
