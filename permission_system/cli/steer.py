"""The commands of the "Steer" section, which reach agents while they run."""

import io
import json
import os
import sys
import time
from typing import TYPE_CHECKING

import click

from permission_system.cli import common
from permission_system.errors import GuardConflict, Refusal

if TYPE_CHECKING:
    from permission_hookspecs.tenants import Tenants
    from permission_system.ledger.models import Guard, SessionInfo
    from permission_system.steering.client import Steering
    from permission_system.steering.models import Ticket

_WAITS_FOR = {"steering": "the running turn", "followup": "the next turn", "turn_started": "a new turn"}


@click.command()
@click.argument("session", required=False)
@common.tenants_option()
@common.json_option
def sessions_command(session: str | None, tenants: "Tenants", as_json: bool) -> None:
    """List running agents, and their turns.

    With SESSION (an id, the start of one, or an agent's name), also list its messages and their fates.
    """
    from permission_system.steering.client import Steering

    with common.open_ledger(as_json) as ledger:
        steering = Steering(ledger, tenants)
        if session is None:
            found = steering.sessions()
            common.print_json([each.to_wire() for each in found]) if as_json else _print_sessions(found)
            return
        snapshot = steering.snapshot(steering.resolve(session))
        settled = steering.history(session_id=snapshot.session.session_id).items
    latest = {ticket.message_id: ticket for ticket in (*snapshot.tickets, *settled)}
    tickets = sorted(latest.values(), key=lambda ticket: ticket.created)
    if as_json:
        common.print_json(snapshot.session.to_wire() | {"tickets": [ticket.to_wire() for ticket in tickets]})
        return
    _print_sessions([snapshot.session])
    click.echo("" if tickets else "\nNo messages were sent to it.")
    if tickets:
        common.print_table(("MESSAGE", "FATE", "BY", "TEXT"), ((t.message_id, _fate(t), t.by, t.text) for t in tickets))


def _fate(ticket: "Ticket") -> str:
    from permission_system.ledger.states import ENDINGS

    if ticket.state == "admitted":
        return f"admitted to turn {ticket.turn_id}" if ticket.turn_id else "typed into the agent's terminal"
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
            common.span_of(time.time() - each.opened),
            each.agent,
            short_path(each.cwd or ""),
        )
        for each in found
    )
    common.print_table(("SESSION", "TURN", "STATE", "AGE", "AGENT", "FOLDER"), rows, whole=4)


@click.command()
@click.argument("session")
@click.argument("text")
@click.option("--turn", metavar="ID", help="Send only if this turn, as `sessions` showed it, is still running.")
@click.option("--guard", metavar="JSON", help="Send only if nothing changed since `sessions --json` gave this guard.")
@click.option("--no-guard", is_flag=True, help="Send whatever the agent is doing by now.")
@click.option("--next-turn", is_flag=True, help="Hold the message until the running turn has ended.")
@click.option("--attach", multiple=True, metavar="PATH_OR_URL", help="Something for the agent's host to read.")
@click.option("--id", "message_id", metavar="ID", help="The message's id. Sending it again makes no second message.")
@click.option("--wait", type=common.seconds, default=2, metavar="SECONDS", help="Await its fate (default: 2).")
@common.json_option
def steer_command(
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

    SESSION is an id from `sessions`, the start of one, or an agent's name. With - as TEXT, it is read from standard
    input. Exits with 1 if the turn has moved on, or the message will never run.
    """
    from permission_system.ledger.clients import wait_until
    from permission_system.steering.client import Steering
    from permission_system.steering.models import MAX_TEXT

    if (turn is not None) + (guard is not None) + no_guard > 1:
        raise click.UsageError("Give only one of --turn, --guard and --no-guard.")
    if text == "-":
        text = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "replace").read(MAX_TEXT + 1)
    with common.open_ledger(as_json) as ledger:
        steering = Steering(ledger)
        target = steering.resolve(session)
        try:
            ticket = steering.steer(
                target,
                text,
                message_id=message_id,
                guard=None if no_guard else _guard(steering, target, turn, guard),
                placement="next_turn" if next_turn else "current_turn",
                attachments=[_located(each) for each in attach],
                by=common.os_user(),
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
        common.print_json(ticket.to_wire())
    elif settled:
        common.say(f"Message {ticket.message_id} was {_fate(ticket)}.")
    else:
        common.say(f"Message {ticket.message_id} is queued for {_WAITS_FOR[ticket.disposition]}.")
        common.say(f"See its fate with `sessions {target}`.")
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


@click.command()
@click.argument("session")
@click.option("--turn", metavar="ID", help="Interrupt this turn, if it is still the running one.")
@click.option("--message", metavar="ID", help="Retract this message or, if a turn has it, interrupt that turn.")
@click.option("--id", "operation_id", metavar="ID", help="The Stop's id. Repeating it gives the first result.")
@click.option("--wait", type=common.seconds, default=0, metavar="SECONDS", help="Await the end of the turn.")
@common.json_option
def stop_command(
    session: str, turn: str | None, message: str | None, operation_id: str | None, wait: float, as_json: bool
) -> None:
    """Interrupt one exact turn, or retract one message.

    SESSION is an id from `sessions`, the start of one, or an agent's name. Exits with 1, and stops nothing, if that
    turn is over.
    """
    from permission_system.steering.client import Steering

    with common.open_ledger(as_json) as ledger:
        steering = Steering(ledger)
        target = steering.resolve(session)
        if (turn is None) == (message is None):
            running = steering.snapshot(target).session.turn_id
            now = f"The running turn is {running!r}." if running else "No turn is running."
            raise click.UsageError(f"Name what to stop, with either --turn or --message. {now}")
        result = steering.stop(
            target, turn_id=turn, message_id=message, operation_id=operation_id, wait=wait, by=common.os_user()
        )
    if as_json:
        common.print_json(result.to_wire())
    elif result.outcome == "retracted":
        common.say(f"Message {result.message_id} was retracted, and never ran.")
    else:
        common.say(f"Turn {result.turn_id} {'has stopped' if wait else 'was told to stop'}.")


@click.command()
@click.option("--tmux", "pane", metavar="PANE", help="A tmux pane: its id, such as %3, or SESSION[:WINDOW[.PANE]].")
@click.option("--socket", metavar="PATH", help="The tmux server's socket, as for tmux -S.")
@click.option("--to", nargs=2, metavar="PROVIDER TARGET", help="A terminal of a provider that a plugin adds.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.argument("text", required=False)
def send_command(
    pane: str | None, socket: str | None, to: tuple[str, str] | None, as_json: bool, text: str | None
) -> None:
    """Type a message into the terminal of a running agent.

    Nothing is written if the terminal shows a dialog or has no agent in its foreground. Without TEXT, or with -, the
    message is read from standard input. Exits with 0 only if the message was sent.
    """
    from permission_system import PermissionSystem
    from permission_system.terminals.providers import TmuxProvider

    if (pane is None) == (to is None):
        raise click.UsageError("Name one terminal, with --tmux PANE or --to PROVIDER TARGET.")
    if socket is not None and pane is None:
        raise click.UsageError("--socket goes with --tmux.")
    if text is None and sys.stdin.isatty():
        raise click.UsageError("Give the message as TEXT, or on standard input.")
    if text is None or text == "-":
        text = _standard_input()
    provider, target = to or ("tmux", pane or "")
    with PermissionSystem() as system:
        result = system.terminals.send(provider if socket is None else TmuxProvider(socket), target, text)
    if as_json:
        click.echo(json.dumps(result.to_wire()))
    else:
        click.echo("sent" if result.sent else f"{result.status}: {result.reason}", err=not result.sent)
    sys.exit(0 if result.sent else 1)


def _standard_input() -> str:
    from permission_system.terminals import sending

    data = sys.stdin.buffer.read(sending.MAX_TEXT_BYTES + 1)
    sending.check_size(len(data))
    return data.decode("utf-8-sig", "surrogateescape")
