"""`permission-system doctor`"""

import sys
from contextlib import suppress

import click

from permission_system.cli.hook import HOST
from permission_system.text import one_line


@click.command()
@click.argument("names", type=HOST, nargs=-1, metavar="[claude-code|codex|gemini]...")
def command(names: tuple[str, ...]) -> None:
    """Prove that the hooks are installed, trusted and failing closed, and lint the policy.

    With no host named, it examines those that have the hook. Run it in a project to have that project's settings
    checked too. Exits with 1 if a hook is faulty or the policy cannot be read.
    """
    from permission_system.hook import doctor
    from permission_system.plugins.hosts import HOSTS

    examined = names or [name for name, host in HOSTS.items() if doctor.is_installed(host)]
    healthy = bool(examined)
    for name in names or HOSTS:
        click.echo(click.style(HOSTS[name].title, bold=True) + ("" if name in examined else ": not installed"))
        for title, problem in doctor.examine(HOSTS[name]) if name in examined else ():
            mark = click.style("FAIL", fg="red") if problem else click.style("ok  ", fg="green")
            click.echo(f"  {mark}  {one_line(title)}" + (f"\n        {one_line(problem)}" if problem else ""))
            healthy = healthy and not problem
    healthy = _lint() and healthy
    if not examined:
        click.echo("No agent is gated. Run `permission-system install HOST`.")
    sys.exit(0 if healthy else 1)


def _lint() -> bool:
    """Print what `lint` finds. Its findings are advice; only a policy that cannot be read is a fault."""
    from permission_system.cli import lint
    from permission_system.policy import PolicyError

    click.secho("Policy", bold=True)
    try:
        with suppress(SystemExit):
            click.get_current_context().invoke(lint.command, files=())
    except PolicyError as error:
        click.echo(f"  {click.style('FAIL', fg='red')}  {one_line(str(error))}")
        return False
    return True
