"""`permission-system grants`"""

import time
from typing import TYPE_CHECKING

import click

from permission_system.cli.reporting import json_option, open_ledger, print_json, print_table, say, span_of

if TYPE_CHECKING:
    from permission_system.prompts.models import Grant


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List what you allowed beyond one call, or revoke it."""
    from permission_system.prompts.grants import Grants

    if context.invoked_subcommand:
        return
    with open_ledger(as_json) as ledger:
        grants = Grants(ledger).all()
    if as_json:
        print_json([grant.to_wire() for grant in grants])
    elif grants:
        print_table(("ID", "ALLOWS", "FOR", "ENDS", "BY"), map(_row, grants))
        click.secho("\nTake one back with `grants revoke ID`.", dim=True)
    else:
        click.echo("There are no grants. Allowing a call for the session or the project makes one.")


@command.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@json_option
@click.pass_context
def revoke(context: click.Context, ids: tuple[str, ...], as_json: bool) -> None:
    """Take grants back. Running agents ask again from their next call."""
    from permission_system.ledger.refusals import Refusal
    from permission_system.prompts.grants import Grants

    as_json = as_json or bool(context.parent and context.parent.params["as_json"])
    with open_ledger(as_json) as ledger:
        grants = Grants(ledger)
        if unknown := set(ids) - {grant.id for grant in grants.all()}:
            raise Refusal("not_found", f"There is no grant {min(unknown)!r}. Nothing was revoked")
        revoked = [grants.revoke(id) for id in dict.fromkeys(ids)]
    if as_json:
        print_json([grant.to_wire() for grant in revoked])
        return
    for grant in revoked:
        say(f"Revoked {grant.surface} '{grant.pattern}' for {_holder(grant)}.")


def _row(grant: "Grant") -> tuple[str | None, ...]:
    lasts = "never" if grant.scope == "project" else "with session"
    ends = lasts if grant.expires is None else f"in {span_of(grant.expires - time.time())}"
    return grant.id, f"{grant.surface} {grant.pattern}", _holder(grant), ends, grant.by


def _holder(grant: "Grant") -> str:
    from permission_system.dialog.wording import short_path

    if grant.scope == "project":
        return f"project {short_path(grant.project or '')}"
    return f"session {grant.holder}" if grant.holder else f"all of session {grant.session_id}"
