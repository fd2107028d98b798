"""The commands of the "Answer" section that concern the server: `serve` and `tokens`."""

import json
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from permission_system.cli.common import tenants_option, tidy_on_signals
from permission_system.errors import needs_extra

if TYPE_CHECKING:
    from permission_hookspecs.tenants import Tenants
    from permission_system.server.tokens import Tokens
    from permission_system.server.wire import Role


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8477,
    show_default=True,
    help="The port to listen on. Give 0 to pick a free one.",
)
@click.option(
    "--allow-host",
    "hosts",
    metavar="NAME",
    multiple=True,
    help="Also accept requests for this host name, such as that of a proxy. Can be repeated.",
)
@click.option(
    "--named-tokens-only",
    is_flag=True,
    help="Accept only tokens from `tokens create`. Your local token is neither accepted nor printed.",
)
@click.option("--services-only", is_flag=True, help="Run only the plugins' services, and open no port.")
def serve_command(host: str, port: int, hosts: tuple[str, ...], named_tokens_only: bool, services_only: bool) -> None:
    """Serve the inbox page and the HTTP API, and run services.

    Services are the long-running parts of plugins, such as the chat bots. The command runs until you stop it. To keep
    it running in the background, use `service install`.

    It prints the address of the inbox page. That address contains your token, so keep it private: whoever has it can
    answer for you.
    """
    if services_only:
        refuse_port_options(click.get_current_context())
        _run_services()
        return
    from permission_system import PermissionSystem
    from permission_system.server import wire
    from permission_system.server.wire import LOOPBACK

    with needs_extra("server"):
        from permission_system.server import running

    with running.listen(host, port) as listener, PermissionSystem() as system:
        secret = None if named_tokens_only else wire.ensure_local_token()

        def announce() -> None:
            click.echo(f"Inbox: {inbox_address(host, listener.getsockname()[1], secret)}")
            if host not in LOOPBACK:
                click.echo("This is plain HTTP. Beyond a private network, put a TLS proxy in front of it.", err=True)

        running.serve(system, listener, secret, (_reachable(host), *hosts), announce)


def inbox_address(host: str, port: int, secret: str | None) -> str:
    name = f"[{_reachable(host)}]" if ":" in host else _reachable(host)
    return f"http://{name}:{port}/" + (f"#token={secret}" if secret else "")


def _reachable(host: str) -> str:
    return {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host)


def refuse_port_options(context: click.Context) -> None:
    """For `--services-only`, which would otherwise ignore them."""
    for option in context.command.params:
        is_given = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        if is_given and option.name != "services_only":
            raise click.UsageError(f"--services-only opens no port, so it does not go with {option.opts[0]}.", context)


def _run_services() -> None:
    from permission_system import PermissionSystem
    from permission_system.server.service_runner import ServiceRunner

    with tidy_on_signals(), PermissionSystem() as system, ServiceRunner(system) as runner:
        click.echo(f"Services: {', '.join(runner.names) or 'none yet. See why with: permission-system plugins'}")
        while True:
            signal.pause()


@click.group()
def tokens_command() -> None:
    """Create, list and revoke tokens for the server.

    A token lets a remote agent or another person use the HTTP API and the inbox page that `serve` provides.

    \b
    Example:
      permission-system tokens create build-1 --role agent
    """


@tokens_command.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["agent", "approver"]),
    required=True,
    help="An agent can only ask. An approver can answer, steer and read everything.",
)
@tenants_option("Limit the token to this tenant's sessions.")
def create(name: str, role: "Role", tenants: "Tenants") -> None:
    """Create a token, and print it.

    NAME says whose token it is, such as a person's or a machine's. Copy the token now: it cannot be shown again.
    """
    with _tokens() as tokens:
        click.echo(tokens.create(name, role, tenants))


@tokens_command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def list_(as_json: bool) -> None:
    """List each token's name, role, date and tenants."""
    with _tokens() as tokens:
        found = tokens.all()
    if as_json:
        click.echo(json.dumps([token.to_wire() for token in found]))
    elif not found:
        click.echo("No named tokens. Make one with: permission-system tokens create NAME --role agent|approver")
    else:
        width = max(len(token.name) for token in found)
        for token in found:
            created = time.strftime("%Y-%m-%d %H:%M", time.localtime(token.created))
            limit = f"  only {', '.join(token.tenants)}" if token.tenants else ""
            click.echo(f"{token.name:{width}}  {token.role:8}  {created}{limit}")


@tokens_command.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Revoke a token.

    NAME is the token's name, as `tokens list` shows it. Every server stops accepting the token, closes its event
    streams and cancels the calls that it has waiting.
    """
    with _tokens() as tokens:
        tokens.revoke(name)
    click.echo(f"Revoked {name}.")


@contextmanager
def _tokens() -> Iterator["Tokens"]:
    from permission_system.ledger.database import Ledger
    from permission_system.server.tokens import Tokens

    with Ledger() as ledger:
        yield Tokens(ledger)
