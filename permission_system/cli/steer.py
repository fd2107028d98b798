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
from permission_system.text import short_path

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
    """List running agents and their turns.

    A session is one run of an agent. A turn is one stretch of its work, such as its response to one request. Use the
    ids in this list with `steer` and `stop`.

    SESSION is a session's id, the start of its id, or an agent's name. Give it to see that session alone, with the
    messages that were sent to it and what became of each.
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
@click.option("--turn", metavar="ID", help="Send only if the turn with this id, from `sessions`, is still running.")
@click.option(
    "--guard",
    metavar="JSON",
    help='Send only if the turn has not changed since `sessions --json` printed this value as "guard".',
)
@click.option("--no-guard", is_flag=True, help="Send the message even if the agent has moved on to another turn.")
@click.option("--next-turn", is_flag=True, help="Hold the message until the running turn has ended.")
@click.option(
    "--attach",
    multiple=True,
    metavar="PATH_OR_URL",
    help="Attach a file or a URL for the agent's program to read. Can be repeated.",
)
@click.option(
    "--id",
    "message_id",
    metavar="ID",
    help="Choose the message's id. Sending again with the same id makes no second message, so a retry is safe.",
)
@click.option(
    "--wait",
    type=common.seconds,
    default=2,
    metavar="SECONDS",
    help="How long to wait for the agent to take the message. Default: 2.",
)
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
    """Send a message to an agent while it works.

    SESSION is an id from `sessions`, the start of an id, or an agent's name. TEXT is the message. Give - to read it
    from standard input.

    By default, the message is sent only if the turn that is running now is still running when the message is recorded.
    The exit status is 1 if the message was refused, or will never reach the agent.

    \b
    Example:
      permission-system steer builder 'Use the staging database'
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
@click.option("--turn", metavar="ID", help="Interrupt the turn with this id, if it is still running.")
@click.option(
    "--message",
    metavar="ID",
    help="Take back the message with this id. If a turn has already taken it, interrupt that turn.",
)
@click.option(
    "--id",
    "operation_id",
    metavar="ID",
    help="Choose an id for this request. Repeating it with the same id gives the first result, so a retry is safe.",
)
@click.option(
    "--wait",
    type=common.seconds,
    default=0,
    metavar="SECONDS",
    help="How long to wait for the turn to end. Default: do not wait.",
)
@common.json_option
def stop_command(
    session: str, turn: str | None, message: str | None, operation_id: str | None, wait: float, as_json: bool
) -> None:
    """Interrupt an agent's turn, or take back a message.

    SESSION is an id from `sessions`, the start of an id, or an agent's name. You must give --turn or --message, so that
    you cannot stop a turn that began after you looked. If the turn is already over, nothing is stopped and the exit
    status is 1.

    \b
    Example:
      permission-system stop builder --turn turn-5f02a7c1e933 --wait 10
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
@click.option(
    "--tmux",
    "pane",
    metavar="PANE",
    help="Type into this tmux pane. Give its id, such as %3, or SESSION[:WINDOW[.PANE]].",
)
@click.option("--socket", metavar="PATH", help="With --tmux: the socket of the tmux server, as for `tmux -S`.")
@click.option(
    "--to",
    nargs=2,
    metavar="PROVIDER TARGET",
    help="Type into another kind of terminal. PROVIDER is the kind, which a plugin adds, and TARGET names the "
    "terminal.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.argument("text", required=False)
def send_command(
    pane: str | None, socket: str | None, to: tuple[str, str] | None, as_json: bool, text: str | None
) -> None:
    """Type a message into the terminal of a running agent.

    TEXT is the message. If it is left out or is -, the message is read from standard input.

    Nothing is typed if the terminal shows a permission dialog, or if no agent is running in its foreground. The exit
    status is 0 only if the message was sent.

    \b
    Example:
      permission-system send --tmux %3 'Leave the migrations alone'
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
