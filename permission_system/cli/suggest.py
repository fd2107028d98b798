import json
import sys
import tempfile
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from permission_system.cli import past_calls, policy_file
from permission_system.cli.reporting import print_json, say
from permission_system.policy import Policy
from permission_system.policy.suggestions import EFFECTS, PROPOSED_EFFECTS, Proposal, suggest

_RUNS_CODE = (
    "Allowing `run` lets an agent run any code as you, and no rule reaches inside that code. Switch on your host's "
    "sandbox, or leave it out with --without run."
)


@click.command("suggest")
@past_calls.host_option
@past_calls.since_option
@click.option("--at-least", default=3, type=click.IntRange(1), metavar="N", show_default=True, help="Approvals needed.")
@click.option("--without", multiple=True, metavar="RULE", help="Leave out this effect or pattern. Can be repeated.")
@click.option("--policy", "file", metavar="FILE", help="Stands in for your policy file.")
@click.option("--apply", is_flag=True, help="Show the change to the policy file, and write it once you agree.")
@click.option("--yes", "-y", is_flag=True, help="With --apply, do not ask.")
@click.option("--json", "as_json", is_flag=True, help="Print the suggestions as JSON.")
def command(
    host: str | None,
    since: datetime | None,
    at_least: int,
    without: tuple[str, ...],
    file: str | None,
    apply: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Propose a few rules for the calls that you keep accepting.

    None covers a call that can lose work, or one that you have ever refused.
    """
    if apply and as_json:
        raise click.UsageError("Give --apply or --json, not both.")
    policy, path = Policy.discover(file), Path(file) if file else policy_file.users_file()
    history = past_calls.read_history(host, since, every_refusal=True)
    with tempfile.TemporaryDirectory() as folder:

        def with_added(addition: dict[str, Any]) -> Policy:
            (trial := Path(folder, "policy.json")).write_text(policy_file.with_added(path, addition, []).text, "utf-8")
            return Policy.discover(str(trial))

        proposal = suggest(history, policy, with_added, at_least=at_least, without=without)
    if as_json:
        suggestions = [each._asdict() for each in proposal.suggestions]
        print_json(past_calls.counts(history, proposal.prompts) | {"suggestions": suggestions})
    elif not history.judged:
        say(past_calls.why_empty(host, since))
    elif not proposal.suggestions:
        say(f"No rule to suggest. Of {history.judged} calls, {proposal.prompts.before} would prompt.")
    else:
        _show(proposal)
        say(past_calls.before_and_after(history, proposal.prompts))
        if apply:
            _apply(path, proposal, is_agreed=yes)
        else:
            say(f"Nothing was changed. Add --apply to write the rules to {path}, where they hold in every project.")


def _show(proposal: Proposal) -> None:
    click.secho("Calls  Allow", bold=True)
    for surface, pattern, approvals in proposal.suggestions:
        meaning = f"  ({PROPOSED_EFFECTS[pattern]})" if surface == EFFECTS else ""
        say(f"{approvals:5}  {surface}: {json.dumps(pattern, ensure_ascii=False)}{meaning}")
    click.echo()
    if "destroy" in proposal.addition[EFFECTS]:
        say('With them comes "destroy": "ask", so that no pattern covers a command that can lose work.')
    if "run" in proposal.addition[EFFECTS]:
        say(_RUNS_CODE)


def _apply(path: Path, proposal: Proposal, *, is_agreed: bool) -> None:
    notes: list[str] = []
    file = policy_file.with_added(path, proposal.addition, notes)
    click.echo()
    policy_file.show_change(file)
    for note in notes:
        say(f"  {note}.", err=True)
    try:
        is_agreed = is_agreed or click.confirm("Write this? The rules hold in every project.")
    except click.Abort:
        hint = "" if sys.stdin.isatty() else " Add --yes to write without being asked."
        raise click.ClickException(f"Nothing was changed.{hint}") from None
    if is_agreed:
        policy_file.save(file)
    else:
        say("Nothing was changed.")
