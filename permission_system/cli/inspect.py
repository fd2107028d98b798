"""The `plugins` command."""

import json
import logging
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from permission_system.errors import PermissionSystemError
from permission_system.text import one_line

if TYPE_CHECKING:
    from permission_system.plugin_manager.registry import PluginStatus
    from permission_system.system import PermissionSystem

_STATE_COLOURS = {"loaded": "green", "off": None, "loading": "yellow", "failed": "red"}
_SAMPLE_SECONDS = 20


@click.command()
@click.option(
    "--test", is_flag=True, help="Send a sample prompt to the plugins that notify you, and report whether each got it."
)
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def plugins_command(test: bool, as_json: bool) -> None:
    """List the installed plugins, and whether they work.

    Each plugin is shown with the hooks that it implements and the services that it runs. If one is off or has failed,
    the list says why.
    """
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
