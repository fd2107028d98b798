"""`permission-system send`"""

import json
import sys

import click


@click.command()
@click.option("--tmux", "pane", metavar="PANE", help="A tmux pane: its id, such as %3, or SESSION[:WINDOW[.PANE]].")
@click.option("--socket", metavar="PATH", help="The tmux server's socket, as for tmux -S.")
@click.option("--to", nargs=2, metavar="PROVIDER TARGET", help="A terminal of a provider that a plugin adds.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.argument("text", required=False)
def command(pane: str | None, socket: str | None, to: tuple[str, str] | None, as_json: bool, text: str | None) -> None:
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
