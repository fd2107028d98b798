"""`permission-system grants`"""

import os
import time
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from permission_system.cli.durations import duration
from permission_system.cli.reporting import json_option, open_ledger, os_user, print_json, print_table, say, span_of
from permission_system.policy.effects import EFFECTS, Effect
from permission_system.policy.grants import BROAD_OFFERS, broad_terms

if TYPE_CHECKING:
    from permission_system.inbox.models import Grant


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List what you allowed beyond one call, add to it, or revoke it."""
    from permission_system.inbox.grants import Grants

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
@click.argument("pattern", required=False)
@click.option("--tool", default="bash", metavar="NAME", help="Another tool; the pattern is then for its path or name.")
@click.option("--effect", type=click.Choice(EFFECTS[:-1]), help="The worst that it covers. Default: the pattern's own.")
@click.option("--broad", type=click.Choice(list(BROAD_OFFERS)), help="In place of a pattern: all with this effect.")
@click.option("--expires", type=duration, metavar="TIME", help="End the grant after, for example, 30m or 7d.")
@click.option("--cwd", default=".", type=click.Path(exists=True, file_okay=False), help="A folder of the project.")
@json_option
@click.pass_context
def add(
    context: click.Context,
    pattern: str | None,
    tool: str,
    effect: Effect | None,
    broad: Effect | None,
    expires: timedelta | None,
    cwd: str,
    as_json: bool,
) -> None:
    """Give a grant for this project without waiting for a prompt, such as 'npm test *'."""
    from permission_system.inbox.grants import Grants
    from permission_system.ledger.models import refusing
    from permission_system.policy import Policy, find_project
    from permission_system.policy.offers import terms_for_pattern
    from permission_system.policy.repository import main_checkout

    if (pattern is None) == (broad is None) or (broad and (effect or tool != "bash")):
        raise click.UsageError("Give either a pattern in quotes, such as 'npm test *', or --broad alone.")
    as_json = as_json or bool(context.parent and context.parent.params["as_json"])
    checkout = find_project(cwd)
    with open_ledger(as_json) as ledger:
        with refusing("invalid_request", "Nothing was granted"):
            if pattern is None:
                terms = broad_terms(broad)
            else:
                policy = Policy.discover(os.environ.get("PERMISSION_SYSTEM_POLICY"))
                terms = terms_for_pattern(policy, tool, pattern.strip(), effect, checkout)
        life = None if expires is None else expires.total_seconds()
        project = main_checkout(checkout)
        grant = Grants(ledger).add("project", **vars(terms), project=project, by=os_user(), expires_in=life)
    print_json(grant.to_wire()) if as_json else say(f"Grant {grant.id} for {_holder(grant)}: {_allows(grant)}.")


@command.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@json_option
@click.pass_context
def revoke(context: click.Context, ids: tuple[str, ...], as_json: bool) -> None:
    """Take grants back, with the others that the same answer gave. Running agents ask again from their next call."""
    from permission_system.inbox.grants import Grants

    as_json = as_json or bool(context.parent and context.parent.params["as_json"])
    with open_ledger(as_json) as ledger:
        revoked = Grants(ledger).revoke_all(ids)
    if as_json:
        print_json([grant.to_wire() for grant in revoked])
        return
    for grant in revoked:
        what = f"'{grant.description}'" if grant.broad else f"{grant.surface} '{grant.pattern}'"
        say(f"Revoked {what} for {_holder(grant)}.")


def _row(grant: "Grant") -> tuple[str | None, ...]:
    lasts = "never" if grant.scope == "project" else "with session"
    ends = lasts if grant.expires is None else f"in {span_of(grant.expires - time.time())}"
    return grant.id, _allows(grant), _holder(grant), ends, grant.by


def _allows(grant: "Grant") -> str:
    return grant.description if grant.broad else f"{grant.surface} {grant.pattern} ({grant.description})"


def _holder(grant: "Grant") -> str:
    from permission_system.console.wording import short_path

    if grant.scope == "project":
        return f"project {short_path(grant.project or '')}"
    return f"session {grant.holder}" if grant.holder else f"all of session {grant.session_id}"
