"""`permission-system stop`"""

import click

from permission_system.cli.durations import seconds
from permission_system.cli.reporting import json_option, open_ledger, os_user, print_json, say
from permission_system.cli.sessions import session_id


@click.command()
@click.argument("session")
@click.option("--turn", metavar="ID", help="Interrupt this turn, if it is still the running one.")
@click.option("--message", metavar="ID", help="Retract this message or, if a turn has it, interrupt that turn.")
@click.option("--id", "operation_id", metavar="ID", help="The Stop's id. Repeating it gives the first result.")
@click.option("--wait", type=seconds, default=0, metavar="SECONDS", help="Await the end of the turn.")
@json_option
def command(
    session: str, turn: str | None, message: str | None, operation_id: str | None, wait: float, as_json: bool
) -> None:
    """Interrupt one exact turn, or retract one message.

    SESSION is an id or an agent's name from `sessions`. Exits with 1, and stops nothing, if that turn is over.
    """
    from permission_system.steering.client import Steering

    with open_ledger(as_json) as ledger:
        steering = Steering(ledger)
        target = session_id(steering, session)
        if (turn is None) == (message is None):
            running = steering.snapshot(target).session.turn_id
            now = f"The running turn is {running!r}." if running else "No turn is running."
            raise click.UsageError(f"Name what to stop, with either --turn or --message. {now}")
        result = steering.stop(
            target, turn_id=turn, message_id=message, operation_id=operation_id, wait=wait, by=os_user()
        )
    if as_json:
        print_json(result.to_wire())
    elif result.outcome == "retracted":
        say(f"Message {result.message_id} was retracted, and never ran.")
    else:
        say(f"Turn {result.turn_id} {'has stopped' if wait else 'was told to stop'}.")
