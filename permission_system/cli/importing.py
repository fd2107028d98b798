"""The commands of the "Write a policy" section that start from other agents' rules and from past calls."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from permission_system import config
from permission_system.cli.common import COLOURS, LateChoice, names_of, print_json, say, since_option, working
from permission_system.cli.policy import create
from permission_system.hook.settings_file import SettingsFile
from permission_system.policy import Policy, PolicyError
from permission_system.policy.files import Layer
from permission_system.text import one_line

if TYPE_CHECKING:
    from permission_system.hook.agent_host import AgentHost
    from permission_system.plugins.importers import Importer, RulesFile
    from permission_system.policy.history import History, PastCall, Prompts
    from permission_system.policy.suggestions import Proposal

_STARTER = "The starter preset also allows whatever only reads, asks before work is lost, and denies secret files."
_SHOWN_OF_A_KIND = 10
_LONGEST_VALUE = 120
_RUNS_CODE = (
    "Allowing `run` lets an agent run any code as you, and no rule reaches inside that code. Switch on your host's "
    "sandbox, or leave it out with --without run."
)
_NEW_FILE = json.dumps({"extends": "starter"}, indent=2) + "\n"


def _importers() -> Iterator[str]:
    from permission_system.plugins.importers import IMPORTERS

    return names_of(IMPORTERS)


def _hosts_with_past_calls() -> "dict[str, AgentHost]":
    from permission_system.hook.agent_host import agent_hosts

    return {name: host for name, host in agent_hosts().items() if host.has_past_calls}


host_option = click.option(
    "--from-host",
    "host",
    type=LateChoice(lambda: [*_hosts_with_past_calls(), "all"]),
    is_flag=False,
    flag_value="all",
    help="Read past calls from this agent's own transcripts instead of the audit log. Without a name, read those "
    "of all agents.",
)


@click.command()
@click.argument("file")
@click.option(
    "--from",
    "product",
    type=LateChoice(_importers),
    help="The agent whose format FILE has. Default: guess it from the file.",
)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="Write the policy to this new file instead of printing it."
)
@click.option("--merge", is_flag=True, help="Add the rules to your policy file, or to the file that --output names.")
def import_command(file: str, product: str | None, output: Path | None, merge: bool) -> None:
    """Convert another agent's permission rules into a policy.

    FILE is the other agent's settings or rules file. The policy is printed, unless you give --output or --merge. Each
    rule that cannot be converted exactly is listed on standard error, with what was done instead.

    \b
    Example:
      permission-system import .claude/settings.json --output imported.json
    """
    from permission_system.plugins.importers import IMPORTERS, RulesFile

    source = RulesFile(file)
    importer = (product and IMPORTERS.find(product)) or _guess(source)
    data, notes = importer.policy_from(source), source.notes
    result = json.dumps(data, indent=2) + "\n"
    output = output or (_users_file() if merge else None)
    merged = _with_added(output, data, notes) if merge and output and output.exists() else None
    if output and output.absolute() == _users_file() and source.project(importer.folder):
        notes.append("These were one project's rules. In your own policy they hold in every project")
    if not output:
        click.echo(result, nl=False)
    elif not merged:
        if output.exists():
            raise click.ClickException(f"{output} already exists. Add --merge to add the rules to it.")
        output.parent.mkdir(parents=True, exist_ok=True)
        create(output, result)
    elif merged.changed:
        _show_change(merged)
        _save(merged)
    else:
        say(f"Nothing to add to {output}")
    say(f"Read as {importer.title}.", err=True)
    if data.get("extends") == "starter" and not merged:
        say(_STARTER, err=True)
    for note in dict.fromkeys(notes):
        say(f"  {note}.", err=True)


def _guess(file: "RulesFile") -> "Importer":
    """Plugins' importers go first, because the built-in ones take any file that is roughly like their own."""
    from permission_system.plugins.importers import IMPORTERS

    for importer in working(IMPORTERS).values():
        with suppress(PolicyError):  # such as a file that is not JSON
            if importer.claims(file):
                return importer
    for importer in IMPORTERS.built_in.values():
        if importer.claims(file):
            return importer
    raise PolicyError(f'{file.path} holds no permission rules: it has no "permissions" or "permission" key.')


@click.command()
@click.option(
    "--policy",
    "file",
    metavar="FILE",
    help="Try this file in place of your own policy file. Default: your policy file as it is now.",
)
@host_option
@since_option
@click.option("--all", "show_all", is_flag=True, help="List every change, not only the ten commonest of each kind.")
@click.option("--json", "as_json", is_flag=True, help="Print every change as JSON.")
def replay_command(file: str | None, host: str | None, since: datetime | None, show_all: bool, as_json: bool) -> None:
    """Show which past decisions a policy would change.

    Use it to try a policy before you adopt it. It judges your past calls again, lists those whose result differs, and
    counts the prompts before and after. Nothing is run or changed.

    Each project's own policy still applies on top of the one that you try. Paths and links are resolved as they are
    now, not as they were then.

    \b
    Example:
      permission-system replay --policy new.json --since 7d
    """
    from permission_system.policy.history import replay

    policy = Policy.discover(file)
    history = _read_history(host, since)
    changes, prompts = replay(history, policy, Policy.discover() if file else policy)
    if as_json:
        print_json(_counts(history, prompts) | {"changes": [change._asdict() for change in changes]})
        return
    if not history.judged:
        say(_why_empty(host, since))
        return
    for before, after in dict.fromkeys(change[:2] for change in changes):
        alike = [change for change in changes if change[:2] == (before, after)]
        arrow = f"{before:5} -> " + click.style(f"{after:5}", fg=COLOURS[after])
        for _, _, tool, value, reason, times in alike if show_all else alike[:_SHOWN_OF_A_KIND]:
            shown = value if show_all or len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + "..."
            click.echo(f"{arrow} {times:4}x  {one_line(f'{tool}: {shown}')}")
            click.secho(f"{'':22}{one_line(reason)}", dim=True)
        if not show_all and (more := sum(change.times for change in alike[_SHOWN_OF_A_KIND:])):
            click.echo(f"{arrow} {more:4}x  other calls, which --all lists")
    click.echo(f"{sum(change.times for change in changes)} of {history.judged} decisions would change.")
    click.echo(_before_and_after(history, prompts))


@click.command()
@host_option
@since_option
@click.option(
    "--at-least",
    default=3,
    type=click.IntRange(1),
    metavar="N",
    show_default=True,
    help="Propose a rule only if it covers at least N calls that you allowed.",
)
@click.option(
    "--without", multiple=True, metavar="RULE", help="Do not propose this effect or pattern. Can be repeated."
)
@click.option("--policy", "file", metavar="FILE", help="Propose rules for this file instead of your own policy file.")
@click.option("--apply", is_flag=True, help="Show the change to the policy file, and write it once you agree.")
@click.option("--yes", "-y", is_flag=True, help="With --apply: write the change without asking.")
@click.option("--json", "as_json", is_flag=True, help="Print the suggestions as JSON.")
def suggest_command(
    host: str | None,
    since: datetime | None,
    at_least: int,
    without: tuple[str, ...],
    file: str | None,
    apply: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Propose a few rules for the calls that you keep allowing.

    It reads your past calls, and shows how many prompts the rules would have saved. No proposed rule covers a call that
    can lose work, or one that you have ever denied. Nothing is changed unless you give --apply.

    \b
    Examples:
      permission-system suggest --from-host
      permission-system suggest --without run --apply
    """
    import tempfile

    from permission_system.policy.suggestions import suggest

    if apply and as_json:
        raise click.UsageError("Give --apply or --json, not both.")
    policy, path = Policy.discover(file), Path(file) if file else _users_file()
    history = _read_history(host, since, every_refusal=True)
    with tempfile.TemporaryDirectory() as folder:

        def trial_policy(addition: dict[str, Any]) -> Policy:
            (trial := Path(folder, "policy.json")).write_text(_with_added(path, addition, []).text, "utf-8")
            return Policy.discover(str(trial))

        proposal = suggest(history, policy, trial_policy, at_least=at_least, without=without)
    if as_json:
        suggestions = [each._asdict() for each in proposal.suggestions]
        print_json(_counts(history, proposal.prompts) | {"suggestions": suggestions})
    elif not history.judged:
        say(_why_empty(host, since))
    elif not proposal.suggestions:
        say(f"No rule to suggest. Of {history.judged} calls, {proposal.prompts.before} would prompt.")
    else:
        _show(proposal)
        say(_before_and_after(history, proposal.prompts))
        if apply:
            _apply(path, proposal, is_agreed=yes)
        else:
            say(f"Nothing was changed. Add --apply to write the rules to {path}, where they hold in every project.")


def _show(proposal: "Proposal") -> None:
    from permission_system.policy.suggestions import EFFECTS, PROPOSED_EFFECTS

    click.secho("Calls  Allow", bold=True)
    for surface, pattern, approvals in proposal.suggestions:
        meaning = f"  ({PROPOSED_EFFECTS[pattern]})" if surface == EFFECTS else ""
        say(f"{approvals:5}  {surface}: {json.dumps(pattern, ensure_ascii=False)}{meaning}")
    click.echo()
    if "destroy" in proposal.addition[EFFECTS]:
        say('With them comes "destroy": "ask", so that no pattern covers a command that can lose work.')
    if "run" in proposal.addition[EFFECTS]:
        say(_RUNS_CODE)


def _apply(path: Path, proposal: "Proposal", *, is_agreed: bool) -> None:
    notes: list[str] = []
    file = _with_added(path, proposal.addition, notes)
    click.echo()
    _show_change(file)
    for note in notes:
        say(f"  {note}.", err=True)
    try:
        is_agreed = is_agreed or click.confirm("Write this? The rules hold in every project.")
    except click.Abort:
        hint = "" if sys.stdin.isatty() else " Add --yes to write without being asked."
        raise click.ClickException(f"Nothing was changed.{hint}") from None
    if is_agreed:
        _save(file)
    else:
        say("Nothing was changed.")


def _read_history(host: str | None, since: datetime | None, *, every_refusal: bool = False) -> "History":
    from permission_system.events.audit import read_entries
    from permission_system.policy.history import History, logged_calls

    if host is None:
        return History.of(logged_calls(read_entries(None if every_refusal else since)), since)
    history = History.of(_from_hosts(host), since)
    if every_refusal:
        history.refused += [call for call in logged_calls(read_entries()) if call.answer == "refused"]
    return history


def _from_hosts(host: str) -> Iterator["PastCall"]:
    for name, each in _hosts_with_past_calls().items():
        try:
            yield from each.past_calls() if host in ("all", name) else ()
        except OSError as error:
            raise click.ClickException(f"{error.filename}: cannot be read: {error.strerror}.") from error


def _why_empty(host: str | None, since: datetime | None) -> str:
    when = " from that time" if since else ""
    hosts = _hosts_with_past_calls()
    if host is None:
        titles = " and ".join(each.title for each in hosts.values())
        return f"The audit log has no calls{when}. Add --from-host to read the transcripts of {titles}."
    folders = [str(each.settings_file().parent) for name, each in hosts.items() if host in ("all", name)]
    return f"No transcript in {' or '.join(folders)} has any calls{when}."


def _counts(history: "History", prompts: "Prompts") -> dict[str, object]:
    return {"judged": history.judged, "skipped": history.unreadable, "prompts": prompts._asdict()}


def _before_and_after(history: "History", prompts: "Prompts") -> str:
    before, after = (f"{count} ({100 * count / history.judged:.0f} in 100)" for count in prompts)
    skipped = f" Skipped {history.unreadable} that masking made unreadable." if history.unreadable else ""
    return f"Prompts in {history.judged} calls: {before} before, {after} after.{skipped}"


def _users_file() -> Path:
    path = config.policy_file()
    return renamed if (renamed := path.with_suffix(".jsonc")).exists() else path


def _with_added(path: Path, addition: Mapping[str, Any], notes: list[str]) -> SettingsFile:
    """The file with the rules added, but not yet saved."""
    from permission_system.policy.merging import merge

    file = SettingsFile(path)
    text = file.text if path.exists() else _NEW_FILE
    Layer.parse(text.encode(), "global", str(path))
    file.text = merge(text, addition, notes)
    Layer.parse(file.text.encode(), "global", str(path))
    return file


def _show_change(file: SettingsFile) -> None:
    click.secho(one_line(str(file.path)), bold=True)
    for line in file.diff():
        click.secho(one_line(line.expandtabs(4)), fg="green" if line.startswith("+") else "red")


def _save(file: SettingsFile) -> None:
    file.check_writable()
    file.save()
    say(f"Wrote {file.path}")
