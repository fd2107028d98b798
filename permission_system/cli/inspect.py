"""The commands of the "Inspect" section: `log` and `plugins`."""

import json
import logging
import time
from datetime import datetime
from typing import TYPE_CHECKING, Any, get_args

import click

from permission_hookspecs import Resolution
from permission_system.cli.common import COLOURS, since_option
from permission_system.errors import PermissionSystemError
from permission_system.events.audit import AuditEntry, AuditReader
from permission_system.policy.effects import EFFECTS, in_plain_words
from permission_system.policy.verdict import BY_EFFECT
from permission_system.text import one_line

if TYPE_CHECKING:
    from permission_system.plugin_manager.registry import PluginStatus
    from permission_system.system import PermissionSystem

_FOLLOW_SECONDS = 0.2
_STATE_COLOURS = {"loaded": "green", "off": None, "loading": "yellow", "failed": "red"}
_SAMPLE_SECONDS = 20


@click.command()
@since_option
@click.option("--result", type=click.Choice(["allow", "deny", "defer"]), help="defer: the agent's host decided.")
@click.option("--resolution", type=click.Choice(get_args(Resolution)), metavar="NAME", help="Such as user_denied.")
@click.option("--effect", type=click.Choice(EFFECTS), metavar="NAME", help="Such as destroy.")
@click.option("--agent", "agent_name", metavar="NAME")
@click.option("--session", "session_id", metavar="ID")
@click.option("--tool", metavar="NAME")
@click.option("--contains", metavar="TEXT", default="", help="Text in the command, path or target.")
@click.option("-n", "--last", type=click.IntRange(0), metavar="N", help="Only the latest N.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing decisions as they are made.")
@click.option("--json", "as_json", is_flag=True, help="Print whole entries, one to a line.")
def log_command(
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
    result = click.style(f"{entry.result:5}", fg=COLOURS[entry.result])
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


@click.command()
@click.option("--test", is_flag=True, help="Send a sample prompt to the plugins that listen, and report on each.")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def plugins_command(test: bool, as_json: bool) -> None:
    """List the plugins and their services, and why any is not working."""
    from permission_system import PermissionSystem, Policy
    from permission_system.cli import plugin_commands
    from permission_system.plugins.importers import IMPORTERS
    from permission_system.policy.effects.entries import PROGRAMS
    from permission_system.policy.hosts import HOSTS
    from permission_system.policy.presets import PRESETS

    logging.getLogger("permission_system.plugins").addHandler(logging.NullHandler())  # the list says it all
    with PermissionSystem(Policy.from_dict({})) as system:
        for point in (plugin_commands(), IMPORTERS, PROGRAMS, PRESETS, HOSTS):
            point.added(system.plugins)  # so that a mistake in what a plugin registers shows in its status
        services = _services_by_plugin(system)
        statuses = system.plugins.statuses()
        if as_json:
            listed = [each._asdict() | {"services": services.get(each.name, [])} for each in statuses]
            click.echo(json.dumps(listed, indent=2))
        else:
            _list_plugins(statuses, services)
        for name in system.settings.plugins.keys() - {status.name for status in statuses}:
            click.echo(f"settings.json has a section for {one_line(name)}, which is not installed.", err=True)
        if test:
            _send_sample(system)


def _services_by_plugin(system: "PermissionSystem") -> dict[str | None, list[dict[str, Any]]]:
    """Each as its status's wire form. Under None are those that a server runs with a plugin that is not loaded here."""
    from permission_system.server.service_runner import SERVICES

    names = SERVICES.added(system.plugins).items
    found = {name: {"name": name, "state": "stopped", "crashes": 0, "problem": None} for name in names}
    try:
        for status in system.services.statuses() if system.has_ledger() else ():
            if status.name in names or status.state != "stopped":
                found[status.name] = status.to_wire()
    except PermissionSystemError as error:
        click.echo(f"How the services fare is not known. {one_line(str(error))}", err=True)
        found = {name: each | {"state": "unknown"} for name, each in found.items()}
    by_plugin: dict[str | None, list[dict[str, Any]]] = {}
    for name in sorted(found):
        by_plugin.setdefault(system.plugins.providers.get((SERVICES.hook, name)), []).append(found[name])
    return by_plugin


def _list_plugins(statuses: "list[PluginStatus]", services: dict[str | None, list[dict[str, Any]]]) -> None:
    width = max((len(status.name) for status in statuses), default=0)
    for status in statuses:
        state = click.style(f"{status.state:7}", fg=_STATE_COLOURS[status.state])
        click.echo(f"{one_line(status.name):{width}}  {state}  {one_line(status.source)}")
        click.secho(f"  {one_line(status.problem or ', '.join(status.hooks))}", dim=not status.problem)
        _list_services(services.get(status.name, []))
    if None in services:
        click.echo("From plugins that only a server has loaded:")
        _list_services(services[None])


def _list_services(services: list[dict[str, Any]]) -> None:
    for service in services:
        state, crashes = service["state"], service["crashes"]
        details = ""
        if state == "stopped":
            details = " (`permission-system serve` runs it, once it is set up)"
        elif "since" in service:
            details = f" since {datetime.fromtimestamp(service['since']):%Y-%m-%d %H:%M:%S}, in {service['process']}"
        if crashes:
            details += f"; it has crashed {crashes} time{'s' * (crashes > 1)}"
        colour = {"running": "green", "restarting": "red"}.get(state)
        click.echo(f"  service {one_line(service['name'])}: {click.style(state, fg=colour)}{one_line(details)}")
        if service["problem"]:
            click.echo(f"    {one_line(service['problem'])}")


def _send_sample(system: "PermissionSystem") -> None:
    from permission_forwarding.models import new_request_id
    from permission_hookspecs import DecisionEvent, channels
    from permission_system.events.ui_prompt import Display, direct_prompt

    names = [status.name for status in system.plugins.statuses() if "permissions_ui_prompt" in status.hooks]
    if not names:
        raise click.ClickException("No loaded plugin listens for prompts, so there is nobody to send a sample to.")
    display = Display("This is a test from permission-system. Nothing needs your answer.", "tool_call", "bash", "true")
    prompt = direct_prompt(new_request_id(), display, None)
    ending = {"result": "deny", "resolution": "cancelled", "origin": None, "matched_pattern": None}
    with system.session(environment={}) as session:
        system.events.emit(channels.UI_PROMPT, prompt, session)
        system.events.emit(channels.DECISION, DecisionEvent.model_validate(vars(prompt) | ending), session)
        system.events.flush(_SAMPLE_SECONDS)
    failed = [each.name for each in system.events.listeners() if each.failures or each.stalled]
    if delivered := [name for name in names if name not in failed]:
        click.echo(f"Sent a sample to {one_line(', '.join(delivered))}.", err=True)
    if failed:
        raise click.ClickException(f"The sample did not get through {one_line(', '.join(failed))}.")
