"""`permission-system inbox`"""

import shutil
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from permission_system.cli.processes import tidy_on_signals
from permission_system.cli.reporting import json_option, open_ledger, os_user, print_json, print_table, span_of

if TYPE_CHECKING:
    from permission_system.console.waiting import Waiting
    from permission_system.ledger.database import Ledger


@click.command()
@click.argument("ref", required=False)
@click.option("--list", "once", is_flag=True, help="Print what waits, and exit.")
@click.option("--forms", is_flag=True, help="List forms alone. Without it, --json lists prompts alone.")
@json_option
def command(ref: str | None, once: bool, forms: bool, as_json: bool) -> None:
    """Answer the prompts and forms of all your agents.

    In a terminal it stays open and shows each as it comes; elsewhere it prints a list. With REF, it prints that prompt
    or form in full.
    """
    from permission_system.console import waiting

    with open_ledger(as_json) as ledger:
        if ref is not None:
            item = waiting.find(ledger, ref)
            print_json(_described(item)) if as_json else _print_whole(item)
        elif as_json:
            print_json([_described(item) for item in (waiting.forms if forms else waiting.prompts)(ledger)])
        elif once or forms or not sys.stdout.isatty():
            _print_list(waiting.forms(ledger) if forms else waiting.everything(ledger))
        else:
            _live(ledger)


def _live(ledger: "Ledger") -> None:
    from permission_system.console import TerminalDialog
    from permission_system.console.live import LiveInbox

    with tidy_on_signals(), TerminalDialog() as dialog:
        LiveInbox(ledger, dialog, os_user()).run()


def _described(item: "Waiting") -> dict[str, Any]:
    from permission_system.console.wording import kind_of, ref_of, subject

    question = getattr(item, "question", item)
    return item.to_wire() | {
        "ref": ref_of(item),
        "kind": kind_of(item),
        "agentName": item.agent,
        "surface": getattr(question, "surface", None),
        "value": getattr(question, "value", None),
        "effect": getattr(question, "effect", None),
        "message": getattr(question, "message", None) or subject(item),
    }


def _print_list(items: Sequence["Waiting"]) -> None:
    from permission_system.console.wording import effect, kind_of, ref_of, subject

    if not items:
        click.echo("Nothing is waiting. Prompts arrive from `run`, `exec`, hooks and sessions with a ui.")
        return
    rows = (
        (ref_of(item), kind_of(item), span_of(time.time() - item.created), item.agent, effect(item), subject(item))
        for item in items
    )
    print_table(("REF", "KIND", "AGE", "AGENT", "EFFECT", "ABOUT"), rows, whole=3)
    click.secho("\nSee one in full with `inbox REF`; settle it with `answer REF`.", dim=True)


def _print_whole(item: "Waiting") -> None:
    from permission_system.console import cards
    from permission_system.console.lines import fact, rows

    card = cards.of_item(item)
    lines = [*card.head, *card.body(), *card.foot, *cards.fields_of(item), fact("State", ("", item.state))]
    for row in rows(lines, shutil.get_terminal_size((120, 24)).columns - 1):
        click.echo("".join(text for _, text in row))
