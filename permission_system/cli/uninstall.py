"""`permission-system uninstall`"""

import click

from permission_system.cli.hook import HOST
from permission_system.cli.install import apply, dry_run_option
from permission_system.text import visible


@click.command()
@click.argument("name", type=HOST, metavar="{claude-code|codex|gemini}")
@dry_run_option
def command(name: str, dry_run: bool) -> None:
    """Take the hook out of an agent's settings.

    Everything else in them is kept, as are your policy, grants and audit log.
    """
    from permission_system.hook import install
    from permission_system.plugins.hosts import HOSTS

    host = HOSTS[name]
    if not (files := install.removal(host)):
        click.echo(f"The hook is not installed in {visible(str(host.settings_file()))}.")
        return
    apply(files, dry_run)
    if not dry_run:
        click.echo(f"Once {host.title} is restarted, only its own rules and prompts apply.")
