import json
import logging
from typing import TYPE_CHECKING

import click

from permission_system.text import one_line

if TYPE_CHECKING:
    from permission_system.system import PermissionSystem

_COLOURS = {"loaded": "green", "off": None, "loading": "yellow", "failed": "red"}
_SAMPLE_SECONDS = 20


@click.command("plugins")
@click.option("--test", is_flag=True, help="Send a sample prompt to the plugins that listen, and report on each.")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def command(test: bool, as_json: bool) -> None:
    """List the plugins that loaded, and why any did not."""
    from permission_system import PermissionSystem, Policy

    logging.getLogger("permission_system.plugins").addHandler(logging.NullHandler())  # the list says it all
    with PermissionSystem(Policy.from_dict({})) as system:
        statuses = system.plugins.statuses()
        if as_json:
            click.echo(json.dumps([status._asdict() for status in statuses], indent=2))
        else:
            width = max((len(status.name) for status in statuses), default=0)
            for status in statuses:
                state = click.style(f"{status.state:7}", fg=_COLOURS[status.state])
                click.echo(f"{one_line(status.name):{width}}  {state}  {one_line(status.source)}")
                click.secho(f"  {one_line(status.problem or ', '.join(status.hooks))}", dim=not status.problem)
        for name in system.settings.plugins.keys() - {status.name for status in statuses}:
            click.echo(f"settings.json has a section for {one_line(name)}, which is not installed.", err=True)
        if test:
            _send_sample(system)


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
