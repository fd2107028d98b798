"""`service`: the command of the "Answer" section that keeps `serve` running."""

import sys
from typing import Any

import click

from permission_system.cli.serve import inbox_address, refuse_port_options, serve_command
from permission_system.errors import needs_extra
from permission_system.server import autostart
from permission_system.text import one_line

_NOT_RUNNING = 3  # as `systemctl status` has it


@click.group()
def service_command() -> None:
    """Keep `serve` running in the background.

    It uses a systemd user unit on Linux, and a launchd agent on macOS.
    """


@service_command.command(params=[*serve_command.params])
def install(**options: Any) -> None:
    """Start `serve` now, and keep it running.

    It is started again at each login, and whenever it exits. The options are those of `serve`. Run this command again
    to change them, or to restart `serve` after an upgrade or a change to settings.json.
    """
    from permission_system.config.settings import load_settings

    manager, link = autostart.for_this_machine(), None
    load_settings()  # a fault is reported here, and not only in the service's log
    if options["services_only"]:
        refuse_port_options(click.get_current_context())
    else:
        link = _link(options, is_restart=manager.file.exists())
    manager.install(_as_arguments(options))
    click.echo(f"Installed and started: {one_line(str(manager.file))}")
    if link:
        click.echo(f"Inbox: {link}")
    if isinstance(manager, autostart.SystemdUnit):
        click.echo("It runs while you are logged in. To keep it running after that: loginctl enable-linger")


def _link(options: dict[str, Any], is_restart: bool) -> str:
    """The page's address, once it is known that `serve` could listen there."""
    from permission_system.server import wire

    with needs_extra("server"):
        from permission_system.server import running

    if not options["port"]:
        raise click.UsageError("A service needs a fixed --port, or nobody could find it.")
    if not is_restart:  # or the service itself may have the port
        running.listen(options["host"], options["port"]).close()
    secret = None if options["named_tokens_only"] else wire.ensure_local_token()
    return inbox_address(options["host"], options["port"], secret)


def _as_arguments(options: dict[str, Any]) -> list[str]:
    if options["services_only"]:
        return ["--services-only"]
    return [
        f"--host={options['host']}",
        f"--port={options['port']}",
        *(f"--allow-host={name}" for name in options["hosts"]),
        *["--named-tokens-only"] * options["named_tokens_only"],
    ]


@service_command.command()
def uninstall() -> None:
    """Stop `serve`, and no longer start it at login.

    Your prompts, grants, tokens and settings are kept.
    """
    manager = autostart.for_this_machine()
    click.echo(f"Stopped and removed: {one_line(str(manager.file))}" if manager.uninstall() else "It is not installed.")


@service_command.command()
def status() -> None:
    """Say whether the service is installed and running.

    The exit status is 3 if it is not running.
    """
    manager = autostart.for_this_machine()
    if not manager.file.exists():
        click.echo("It is not installed. Install it with: permission-system service install")
        sys.exit(_NOT_RUNNING)
    state = manager.state()
    for line in (f"State: {state}", f"File:  {manager.file}", f"Log:   {manager.log}"):
        click.echo(one_line(line))
    sys.exit(0 if state == "running" else _NOT_RUNNING)
