"""The commands of the "Gate agents" section that put the hook into an agent, and look after it."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, cast

import click

from permission_system import config
from permission_system.cli.common import LateChoice, names_of
from permission_system.hook.agent_host import AgentHost, find_host
from permission_system.policy.hosts import HOSTS
from permission_system.text import one_line, visible

if TYPE_CHECKING:
    from permission_system.hook.settings_file import SettingsFile

_STARTER = (
    "You have no policy file, so the starter applies: reading the project is allowed, secret files are refused, and "
    "a command that loses work or cannot be understood asks."
)
_OWN_POLICY = 'Your policy judges every call first. It has an opinion on all of them, unless it says "defer".'


def _host(name: str) -> AgentHost:
    return cast(AgentHost, find_host(name))


# A host may be only a list of tools and files, with no hook.
HOST = LateChoice(lambda: (name for name in names_of(HOSTS) if find_host(name)))
dry_run_option = click.option("--dry-run", is_flag=True, help="Show the change without making it.")


@click.command()
@click.argument("name", type=HOST)
@dry_run_option
def install_command(name: str, dry_run: bool) -> None:
    """Gate a coding agent by adding a hook to its settings.

    The argument names the agent. Once the hook is installed, the agent puts each tool call to your policy before it
    runs it. Everything else in its settings is kept, and it is safe to run this again.

    \b
    Example:
      permission-system install claude-code
    """
    from permission_system.hook import install

    host = _host(name)
    if files := install.installation(host):
        _save(files, dry_run, is_own=install.own_text(host) is not None)
    else:
        click.echo(f"The hook is already installed in {visible(str(host.settings_file()))}.\n")
    has_policy = config.policy_file().exists()
    click.echo(click.wrap_text(f"{_OWN_POLICY if has_policy else _STARTER} {host.what_changes}", 100))
    click.echo("For fewer prompts:")
    if has_policy:
        click.echo('  "extends": "develop" in your policy         allows editing, testing and running code')
    else:
        click.echo("  permission-system init --preset develop     allows editing, testing and running code")
    suggest = "suggest --from-host" if host.has_past_calls else "suggest"
    click.echo(f"  permission-system {suggest:26}proposes rules from your past sessions")
    if not dry_run:
        click.echo(f"Restart {host.title} if it is running. `permission-system doctor` checks the hook.")


def _save(files: "list[SettingsFile]", dry_run: bool, *, is_own: bool) -> None:
    """The lines of a file that is all our own are not shown: none of them is the user's."""
    from permission_system.events.masking import mask
    from permission_system.hook import install

    if not dry_run:
        install.save(files)
    for file in files:
        would, did = ("change", "Changed")
        if is_own:
            would, did = ("delete", "Deleted") if file.is_deleted else ("write", "Wrote")
        click.secho(f"{f'Would {would}' if dry_run else did} {visible(str(file.path))}", bold=True)
        for line in () if is_own else file.diff():
            click.secho(visible(mask(line)), fg="green" if line.startswith("+") else "red")
        click.echo()


@click.command()
@click.argument("name", type=HOST)
@dry_run_option
def uninstall_command(name: str, dry_run: bool) -> None:
    """Remove the hook from a coding agent's settings.

    The argument names the agent. Everything else in its settings is kept, and so are your policy, grants and audit log.
    """
    from permission_system.hook import install

    host = _host(name)
    if not (files := install.removal(host)):
        click.echo(f"The hook is not installed in {visible(str(host.settings_file()))}.")
        return
    _save(files, dry_run, is_own=install.own_text(host) is not None)
    if not dry_run:
        click.echo(f"Once {host.title} is restarted, only its own rules and prompts apply.")


@click.command()
@click.argument("names", type=HOST, nargs=-1)
def doctor_command(names: tuple[str, ...]) -> None:
    """Check that the hooks are installed and working.

    It checks that each hook is installed, that the agent trusts it, and that it blocks calls when something fails. It
    also runs `lint` on your policy. Run it inside a project to check that project's settings too.

    Name the agents to check, or name none to check all that have the hook. The exit status is 1 if no agent is gated, a
    hook is faulty, or the policy cannot be read.
    """
    from permission_system.hook import doctor

    hosts = [_host(name) for name in names or HOST.choices]
    examined = [host for host in hosts if names or doctor.is_installed(host)]
    healthy = bool(examined)
    for host in hosts:
        click.echo(click.style(host.title, bold=True) + ("" if host in examined else ": not installed"))
        for title, problem in doctor.examine(host) if host in examined else ():
            mark = click.style("FAIL", fg="red") if problem else click.style("ok  ", fg="green")
            click.echo(f"  {mark}  {one_line(title)}" + (f"\n        {one_line(problem)}" if problem else ""))
            healthy = healthy and not problem
    healthy = _lint() and healthy
    if not examined:
        click.echo("No agent is gated. Run `permission-system install HOST`.")
    sys.exit(0 if healthy else 1)


def _lint() -> bool:
    """Print what `lint` finds. Its findings are advice; only a policy that cannot be read is a fault."""
    from permission_system.cli.policy import lint_command
    from permission_system.policy import PolicyError

    click.secho("Policy", bold=True)
    try:
        with suppress(SystemExit):
            click.get_current_context().invoke(lint_command, files=())
    except PolicyError as error:
        click.echo(f"  {click.style('FAIL', fg='red')}  {one_line(str(error))}")
        return False
    return True


@click.command()
@click.argument("host", type=HOST)
@click.option(
    "--wait",
    type=int,
    metavar="SECONDS",
    help="The longest time that a prompt may wait. Keep it below the agent's timeout for hooks. Default: ten "
    "seconds less than the agent's default timeout.",
)
def hook_command(host: str, wait: int | None) -> None:
    """Handle one hook event (agents run this for you).

    `install` puts this command in an agent's settings, so you do not need to run it yourself. The argument names the
    agent, which writes the event to standard input as JSON. If anything fails, the exit status is 2, which blocks the
    tool call.
    """
    from permission_system.hook.client import run

    run([host] if wait is None else [host, "--wait", str(wait)])
