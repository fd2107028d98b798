"""`permission-system steer`"""

import io
import os
import sys
from typing import TYPE_CHECKING

import click

from permission_system.cli.durations import seconds
from permission_system.cli.reporting import json_option, open_ledger, os_user, print_json, say
from permission_system.cli.sessions import fate, session_id

if TYPE_CHECKING:
    from permission_system.ledger.models import Guard
    from permission_system.steering.client import Steering

_WAITS_FOR = {"steering": "the running turn", "followup": "the next turn", "turn_started": "a new turn"}


@click.command()
@click.argument("session")
@click.argument("text")
@click.option("--turn", metavar="ID", help="Send only if this turn, as `sessions` showed it, is still running.")
@click.option("--guard", metavar="JSON", help="Send only if nothing changed since `sessions --json` gave this guard.")
@click.option("--no-guard", is_flag=True, help="Send whatever the agent is doing by now.")
@click.option("--next-turn", is_flag=True, help="Hold the message until the running turn has ended.")
@click.option("--attach", multiple=True, metavar="PATH_OR_URL", help="Something for the agent's host to read.")
@click.option("--id", "message_id", metavar="ID", help="The message's id. Sending it again makes no second message.")
@click.option("--wait", type=seconds, default=2, metavar="SECONDS", help="Await its fate (default: 2).")
@json_option
def command(
    session: str,
    text: str,
    turn: str | None,
    guard: str | None,
    no_guard: bool,
    next_turn: bool,
    attach: tuple[str, ...],
    message_id: str | None,
    wait: float,
    as_json: bool,
) -> None:
    """Send a message to a running agent's turn.

    SESSION is an id or an agent's name from `sessions`. With - as TEXT, it is read from standard input. Exits with 1 if
    the turn has moved on, or the message will never run.
    """
    from permission_system.errors import GuardConflict, Refusal
    from permission_system.ledger.clients import wait_until
    from permission_system.steering.client import Steering
    from permission_system.steering.models import MAX_TEXT

    if (turn is not None) + (guard is not None) + no_guard > 1:
        raise click.UsageError("Give only one of --turn, --guard and --no-guard.")
    if text == "-":
        text = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "replace").read(MAX_TEXT + 1)
    with open_ledger(as_json) as ledger:
        steering = Steering(ledger)
        target = session_id(steering, session)
        try:
            ticket = steering.steer(
                target,
                text,
                message_id=message_id,
                guard=None if no_guard else _guard(steering, target, turn, guard),
                placement="next_turn" if next_turn else "current_turn",
                attachments=[_located(each) for each in attach],
                by=os_user(),
            )
        except GuardConflict as conflict:
            if steering.snapshot(target).session.closed:
                raise Refusal(conflict.code, f"Session {target!r} is closed. Nothing was sent") from None
            raise

        def is_settled() -> bool:
            nonlocal ticket
            ticket = steering.ticket(target, ticket.message_id)
            return ticket.state not in ("queued", "in_flight")

        settled = wait_until(ledger, is_settled, wait)
    if as_json:
        print_json(ticket.to_wire())
    elif settled:
        say(f"Message {ticket.message_id} was {fate(ticket)}.")
    else:
        say(f"Message {ticket.message_id} is queued for {_WAITS_FOR[ticket.disposition]}.")
        say(f"See its fate with `sessions {target}`.")
    sys.exit(1 if ticket.state in ("retracted", "abandoned") else 0)


def _guard(steering: "Steering", target: str, turn: str | None, given: str | None) -> "Guard":
    from permission_system.ledger.models import Guard, refusing

    if given is not None:
        with refusing("invalid_request", "Not a guard from `sessions --json`"):
            return Guard.model_validate_json(given)
    seen = steering.guard(target)
    return seen if turn is None else seen.model_copy(update={"turn_id": turn})


def _located(attachment: str) -> str:
    """The agent's working directory is not ours."""
    return os.path.abspath(attachment) if os.path.exists(attachment) else attachment
