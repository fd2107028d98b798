import json
from pathlib import Path

import click

from permission_forwarding.files import private_dir, write_atomically
from permission_system import config
from permission_system.policy import find_project
from permission_system.policy.files import PROJECT_FILE, ProjectPolicy, trust_record
from permission_system.policy.repository import checkouts
from permission_system.text import one_line


@click.command("trust")
@click.argument("folder", default=".", type=click.Path(exists=True, file_okay=False))
@click.option("--revoke", is_flag=True, help="Stop trusting it.")
def command(folder: str, revoke: bool) -> None:
    """Let a project's policy loosen your own, until it is edited."""
    project = find_project(folder)
    file = Path(project, PROJECT_FILE)
    record = Path(trust_record(str(config.state_dir()), project))
    if revoke:
        for checkout in {project, *checkouts(project)}:
            Path(trust_record(str(config.state_dir()), checkout)).unlink(missing_ok=True)
        click.echo(one_line(f"{file} is not trusted: it can only tighten."))
        return
    layer = ProjectPolicy(project, str(config.state_dir())).current()
    if layer is None:
        raise click.ClickException(one_line(f"There is no {file}. `permission-system init --project` starts one."))
    private_dir(record.parent)
    write_atomically(record, layer.digest.encode())
    click.echo(one_line(f"Trusted {layer.file} until it changes."))
    for agent, block in layer.blocks():
        for rule in [*block.effects.values(), *block.rules]:
            if rule.action != "deny":
                action, whose = "defer" if rule.deferred else rule.action, f" (agent {agent})" if agent else ""
                click.echo(one_line(f"  {action:5}  {rule.surface}  {rule.pattern or ''}{whose}"))
    for name, value in layer.data.items():
        if name not in ("permission", "effects", "agents", "$schema"):
            click.echo(one_line(f"  sets   {name} = {json.dumps(value)}"))
