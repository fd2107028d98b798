"""What `replay` and `suggest` share: where past calls come from, and how their numbers are told."""

from collections.abc import Iterator
from datetime import datetime

import click

from permission_system.cli.durations import moment
from permission_system.events.audit import read_entries
from permission_system.plugins.hosts import HOSTS
from permission_system.policy import transcripts
from permission_system.policy.history import History, PastCall, Prompts, logged_calls

_READERS = {"claude-code": transcripts.claude_code_calls, "codex": transcripts.codex_calls}

since_option = click.option("--since", type=moment, metavar="WHEN", help="A date or time, or an age such as 2h or 7d.")
host_option = click.option(
    "--from-host",
    "host",
    type=click.Choice([*_READERS, "all"]),
    is_flag=False,
    flag_value="all",
    help="Read the agent's own transcripts instead of the audit log. Without a name: all.",
)


def read_history(host: str | None, since: datetime | None, *, every_refusal: bool = False) -> History:
    if host is None:
        return History.of(logged_calls(read_entries(None if every_refusal else since)), since)
    history = History.of(_from_hosts(host), since)
    if every_refusal:
        history.refused += [call for call in logged_calls(read_entries()) if call.answer == "refused"]
    return history


def _from_hosts(host: str) -> Iterator[PastCall]:
    for name in _READERS if host == "all" else [host]:
        try:
            yield from _READERS[name](HOSTS[name].settings_file().parent)
        except OSError as error:
            raise click.ClickException(f"{error.filename}: cannot be read: {error.strerror}.") from error


def why_empty(host: str | None, since: datetime | None) -> str:
    when = " from that time" if since else ""
    if host is None:
        return f"The audit log has no calls{when}. Add --from-host to read the transcripts of Claude Code and Codex."
    folders = [str(HOSTS[name].settings_file().parent) for name in _READERS if host in ("all", name)]
    return f"No transcript in {' or '.join(folders)} has any calls{when}."


def counts(history: History, prompts: Prompts) -> dict[str, object]:
    return {"judged": history.judged, "skipped": history.unreadable, "prompts": prompts._asdict()}


def before_and_after(history: History, prompts: Prompts) -> str:
    before, after = (f"{count} ({100 * count / history.judged:.0f} in 100)" for count in prompts)
    skipped = f" Skipped {history.unreadable} that masking made unreadable." if history.unreadable else ""
    return f"Prompts in {history.judged} calls: {before} before, {after} after.{skipped}"
