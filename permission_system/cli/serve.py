"""`permission-system serve`"""

import click

from permission_system.errors import needs_extra

DEFAULT_PORT = 8477


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True, help="0 picks one.")
@click.option("--allow-host", "hosts", metavar="NAME", multiple=True, help="Another name that clients may call it by.")
@click.option("--named-tokens-only", is_flag=True, help="Neither accept nor print this user's local token.")
def command(host: str, port: int, hosts: tuple[str, ...], named_tokens_only: bool) -> None:
    """Serve the inbox page and the HTTP API.

    It prints the page's address, which holds your token: whoever has it can answer for you.
    """
    from permission_system import PermissionSystem
    from permission_system.server import local_token
    from permission_system.server.wire import LOOPBACK

    with needs_extra("server"):
        from permission_system.server import running

    with running.listen(host, port) as listener, PermissionSystem() as system:
        secret = None if named_tokens_only else local_token.read_or_create()
        reachable = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host)
        name = f"[{reachable}]" if ":" in reachable else reachable

        def announce() -> None:
            click.echo(f"Inbox: http://{name}:{listener.getsockname()[1]}/" + (f"#token={secret}" if secret else ""))
            if host not in LOOPBACK:
                click.echo("This is plain HTTP. Beyond a private network, put a TLS proxy in front of it.", err=True)

        running.serve(system, listener, secret, (reachable, *hosts), announce)
