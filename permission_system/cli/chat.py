"""The `chat` commands: setting up a bot, and pairing, listing and removing the people who may use it."""

import re
import sys
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click

from permission_system.cli import common

if TYPE_CHECKING:
    from permission_hookspecs.tenants import Tenants
    from permission_system.plugins.chat.accounts import Account

SERVICES = ("telegram", "slack")  # as in the plugin, which `--help` need not import

service_argument = click.argument("service", type=click.Choice(SERVICES))


@click.group()
def chat_command() -> None:
    """Answer prompts and steer agents from Telegram or Slack.

    Create a bot in the chat service, and connect it with `chat setup`. The bot runs inside `serve`.

    \b
    Example:
      permission-system chat setup telegram --name ann
    """


@chat_command.command(context_settings={"allow_extra_args": True})
@service_argument
@click.option(
    "--name", metavar="NAME", help="The name that the audit log uses for this person. Default: your user name."
)
@common.tenants_option("Limit this person to this tenant's sessions.")
@click.option("--new-token", is_flag=True, help="Ask for the bot's token even if one is already stored.")
@click.option(
    "--api-url", metavar="URL", help="Another address for the service's API, such as your own Bot API server."
)
def setup(service: str, name: str | None, tenants: "Tenants", new_token: bool, api_url: str | None) -> None:
    """Connect a bot, and pair one person with it.

    The argument names the chat service. The command asks for the bot's token, or reads it from standard input. It then
    prints a one-time code, and whoever sends that code to the bot can answer your prompts. Run it again for each
    further person.
    """
    from permission_system.ledger.services import Services
    from permission_system.plugins.chat import accounts

    if click.get_current_context().args:
        raise click.UsageError("Never give a token as an argument, where other programs see it. It is asked for.")
    name = accounts.checked_person(name or re.sub(r"[^\w.@+-]", "-", common.os_user()))
    try:
        stored = accounts.load_account(service)
    except accounts.DamagedAccount:
        if not new_token:
            raise
        stored = None
    if stored and not new_token and api_url in (None, stored.api_url):
        account = stored
    else:
        account = _checked_account(service, api_url or (stored.api_url if stored else None))
    with common.open_ledger(False) as ledger:
        state = Services(ledger).state(service)
        if state.get("bot") != account.bot_id:  # people and messages belong to one bot
            accounts.Pairings(state).clear()
            state["bot"] = account.bot_id
        accounts.save_account(service, account)
        code = accounts.Pairings(state).invite(name, tenants)
    common.say(f"To pair as {name}{_limit(tenants)}, send this code to {account.bot_name} in a private message:")
    click.echo(f"\n    {code}\n")
    click.echo(f"It works once, within {accounts.CODE_SECONDS // 60} minutes. Whoever sends it can answer for you.")
    click.echo("The bot runs inside `permission-system serve`. To keep that running: permission-system service install")


def _limit(tenants: "Tenants") -> str:
    return "" if tenants is None else f" (only {', '.join(sorted(tenants))})"


def _checked_account(service: str, api_url: str | None) -> "Account":
    from permission_system.plugins.chat import accounts

    kind = accounts.messenger_class(service)
    api_url = (api_url or kind.api_url).rstrip("/")
    is_plain = re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", api_url, re.ASCII)
    try:
        address = urlsplit(api_url)
        is_private = address.scheme == "https" or address.hostname in ("127.0.0.1", "::1", "localhost")
        is_usable = is_plain and is_private and address.port != 0
    except ValueError:
        is_usable = False
    if not is_usable:
        raise click.BadParameter("It must be an https address, or http on this machine.", param_hint="--api-url")
    tokens = tuple(_token(label, pattern) for label, pattern in kind.tokens.items())
    with closing(kind(tokens, api_url)) as messenger:
        bot_id, bot_name = messenger.identify()
    return accounts.Account(tokens=tokens, api_url=api_url, bot_id=bot_id, bot_name=bot_name)


def _token(label: str, pattern: str) -> str:
    if sys.stdin.isatty():
        token: str = click.prompt(label, hide_input=True).strip()
    else:
        token = sys.stdin.buffer.readline(1000).decode("utf-8-sig", "replace").strip()
    if not re.fullmatch(pattern, token, re.ASCII):
        raise click.ClickException(f"{label}: {'that is not one' if token else 'none was given'}. Nothing was stored.")
    return token


@chat_command.command("list")
@common.json_option
def list_(as_json: bool) -> None:
    """List each bot, its state, and who is paired with it."""
    from permission_system.ledger.services import Services
    from permission_system.plugins.chat import accounts

    bots = []
    with common.open_ledger(as_json) as ledger:
        statuses = {each.name: each for each in Services(ledger).statuses()}
        for service in SERVICES:
            if account := accounts.load_account(service):
                pairings, status = accounts.Pairings(Services(ledger).state(service)), statuses.get(service)
                state, problem = (status.state, status.problem) if status else ("stopped", None)
                bots.append((service, account.bot_name, state, problem, pairings.people(), pairings.invitations()))
    if as_json:
        common.print_json(
            [
                {"service": service, "bot": bot, "state": state, "problem": problem}
                | {"people": [each.to_wire() for each in people], "invited": [each.name for each in invited]}
                for service, bot, state, problem, people, invited in bots
            ]
        )
        return
    if not bots:
        click.echo("No bot is set up. Begin with: permission-system chat setup telegram|slack")
    for service, bot, state, problem, people, invited in bots:
        why = "start `permission-system serve`" if state == "stopped" else problem
        common.say(f"{service}: {bot}, {state}{f' ({why})' if why else ''}")
        for person in people:
            paired = time.strftime("%Y-%m-%d %H:%M", time.localtime(person.paired))
            common.say(f"  {person.name}{_limit(person.tenants)}: user {person.user}, paired {paired}")
        for invitation in invited:
            left = common.span_of(invitation.expires - time.time())
            common.say(f"  {invitation.name}{_limit(invitation.tenants)}: has a code for another {left}")
        if not (people or invited):
            click.echo("  Nobody is paired.")


@chat_command.command()
@service_argument
@click.argument("name", required=False)
@click.option("--bot", is_flag=True, help="Remove the bot itself: its token, and everyone's pairing.")
def remove(service: str, name: str | None, bot: bool) -> None:
    """Unpair one person, or remove the bot.

    The first argument names the chat service. NAME is the person, as `chat list` shows them. They lose access at once.
    """
    from permission_system.ledger.services import Services
    from permission_system.plugins.chat import account_file, accounts

    if bot == (name is not None):
        raise click.UsageError("Give either a NAME or --bot.")
    if bot:
        account_file(service).unlink(missing_ok=True)
        with suppress(OSError):  # with the last bot goes the gate's extra care for the folder
            account_file(service).parent.rmdir()
    with common.open_ledger(False) as ledger:
        state = Services(ledger).state(service)
        if name is None:
            accounts.Pairings(state).clear()
        elif not accounts.Pairings(state).remove(name):
            raise click.ClickException(f"Nobody is paired as {name!r} on {service}. See `chat list`.")
    common.say(f"Removed {name or 'the bot'} from {service}.")
