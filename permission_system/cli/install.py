"""`permission-system install`"""

from typing import TYPE_CHECKING

import click

from permission_system.cli.hook import HOST
from permission_system.text import visible

if TYPE_CHECKING:
    from permission_system.hook.settings_file import SettingsFile

_STARTER = (
    "You have no policy file, so the starter applies: reading the project is allowed, secret files are refused, and "
    "a command that loses work or cannot be understood asks."
)
_OWN_POLICY = 'Your policy judges every call first. It has an opinion on all of them, unless it says "defer".'

dry_run_option = click.option("--dry-run", is_flag=True, help="Show the change without making it.")


@click.command()
@click.argument("name", type=HOST, metavar="{claude-code|codex|gemini}")
@dry_run_option
def command(name: str, dry_run: bool) -> None:
    """Put the hook into an agent's settings.

    Everything else in them is kept, and running it again is harmless.
    """
    from permission_system import config
    from permission_system.hook import install
    from permission_system.plugins.hosts import HOSTS

    host = HOSTS[name]
    if files := install.installation(host):
        apply(files, dry_run)
    else:
        click.echo(f"The hook is already installed in {visible(str(host.settings_file()))}.\n")
    has_policy = (config.config_dir() / "policy.json").exists()
    click.echo(click.wrap_text(f"{_OWN_POLICY if has_policy else _STARTER} {host.what_changes}", 100))
    click.echo("For fewer prompts:")
    if has_policy:
        click.echo('  "extends": "develop" in your policy         allows editing, testing and running code')
    else:
        click.echo("  permission-system init --preset develop     allows editing, testing and running code")
    click.echo("  permission-system suggest --from-host       proposes rules from your past sessions")
    if not dry_run:
        click.echo(f"Restart {host.title} if it is running. `permission-system doctor` checks the hook.")


def apply(files: "list[SettingsFile]", dry_run: bool) -> None:
    from permission_system.events.masking import mask
    from permission_system.hook import install

    if not dry_run:
        install.save(files)
    for file in files:
        click.secho(f"{'Would change' if dry_run else 'Changed'} {visible(str(file.path))}", bold=True)
        for line in file.diff():
            click.secho(visible(mask(line)), fg="green" if line.startswith("+") else "red")
        click.echo()
