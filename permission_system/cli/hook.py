"""`permission-system hook`. Except for its help, `__main__` goes straight to the client without coming here."""

import click

HOST = click.Choice(["claude-code", "codex", "gemini"])


@click.command()
@click.argument("host", type=HOST)
@click.option(
    "--wait",
    type=int,
    metavar="SECONDS",
    help="The longest that a prompt may wait. Keep it below the host's timeout for the hook. [default: ten seconds "
    "less than the host's default timeout]",
)
def command(host: str, wait: int | None) -> None:
    """Answer one event of an agent's hook; `install` sets this up.

    The host writes the event as JSON to standard input. If anything fails, the call is blocked with status 2.
    """
    from permission_system.hook.client import run

    run([host] if wait is None else [host, "--wait", str(wait)])
