"""`permission-system tokens`"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from permission_system.server.tokens import Tokens
    from permission_system.server.wire import Role


@click.group()
def command() -> None:
    """Create, list and revoke tokens for the server."""


@command.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["agent", "approver"]),
    required=True,
    help="An agent can only ask. An approver can answer, steer and read everything.",
)
def create(name: str, role: "Role") -> None:
    """Print a new token. It cannot be shown again."""
    with _tokens() as tokens:
        click.echo(tokens.create(name, role))


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print them as JSON.")
def list_(as_json: bool) -> None:
    """Show each token's name, role and date."""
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
            click.echo(f"{token.name:{width}}  {token.role:8}  {created}")


@command.command()
@click.argument("name")
def revoke(name: str) -> None:
    """End a token on every server, with its streams and waiting asks."""
    with _tokens() as tokens:
        tokens.revoke(name)
    click.echo(f"Revoked {name}.")


@contextmanager
def _tokens() -> Iterator["Tokens"]:
    from permission_system.ledger.database import Ledger
    from permission_system.server.tokens import Tokens

    with Ledger() as ledger:
        yield Tokens(ledger)
