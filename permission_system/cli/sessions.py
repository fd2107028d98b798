"""`permission-system sessions`, and how `steer` and `stop` name a session and report on a message."""

import time
from typing import TYPE_CHECKING

import click

from permission_system.cli.reporting import json_option, open_ledger, print_json, print_table, span_of

if TYPE_CHECKING:
    from permission_system.ledger.models import SessionInfo
    from permission_system.steering.client import Steering
    from permission_system.steering.models import Ticket


@click.command()
@click.argument("session", required=False)
@json_option
def command(session: str | None, as_json: bool) -> None:
    """List running agents, and their turns.

    With SESSION, an id or an agent's name, also list the messages sent to it and what became of each.
    """
    from permission_system.steering.client import Steering

    with open_ledger(as_json) as ledger:
        steering = Steering(ledger)
        if session is None:
            found = steering.sessions()
            print_json([each.to_wire() for each in found]) if as_json else _print_sessions(found)
            return
        snapshot = steering.snapshot(session_id(steering, session))
        settled = steering.history(session_id=snapshot.session.session_id).items
    latest = {ticket.message_id: ticket for ticket in (*snapshot.tickets, *settled)}
    tickets = sorted(latest.values(), key=lambda ticket: ticket.created)
    if as_json:
        print_json(snapshot.session.to_wire() | {"tickets": [ticket.to_wire() for ticket in tickets]})
        return
    _print_sessions([snapshot.session])
    click.echo("" if tickets else "\nNo messages were sent to it.")
    if tickets:
        print_table(("MESSAGE", "FATE", "BY", "TEXT"), ((t.message_id, fate(t), t.by, t.text) for t in tickets))


def session_id(steering: "Steering", name: str) -> str:
    """An id stands for itself, also after its session has closed. An agent's name must fit one open session."""
    from permission_system.errors import Refusal

    found = steering.sessions()
    named = [each.session_id for each in found if each.agent == name]
    if not named or any(each.session_id == name for each in found):
        return name
    if len(named) > 1:
        raise Refusal("invalid_request", f"{len(named)} agents are called {name!r}. Name one: {', '.join(named[:10])}")
    return named[0]


def fate(ticket: "Ticket") -> str:
    from permission_system.ledger.states import ENDINGS

    if ticket.state == "admitted":
        return f"admitted to turn {ticket.turn_id}"
    if ticket.state in ("retracted", "abandoned"):
        return f"{ticket.state}, never run" + (f": {ENDINGS[ticket.why]}" if ticket.why else "")
    return "being taken by a turn" if ticket.state == "in_flight" else "queued"


def _print_sessions(found: "list[SessionInfo]") -> None:
    from permission_system.console.wording import short_path

    if not found:
        click.echo("No agent is running. A session appears here from its first turn, prompt or form.")
        return
    rows = (
        (
            each.session_id,
            each.turn_id,
            "closed" if each.closed else each.turn_state,
            span_of(time.time() - each.opened),
            each.agent,
            short_path(each.cwd or ""),
        )
        for each in found
    )
    print_table(("SESSION", "TURN", "STATE", "AGE", "AGENT", "FOLDER"), rows, whole=4)
