"""`mcp`: the command of the "Gate agents" section that stands in front of an MCP server."""

import os
import signal
import subprocess
import sys
from typing import IO

import click

from permission_system.cli.common import heeded
from permission_system.cli.running import RUNS_A_COMMAND, cannot_start, command_argument, parent_id, policy_option


@click.command(context_settings=RUNS_A_COMMAND)
@click.option("--name", metavar="NAME", required=True, help="The server's name in rules, as in NAME:TOOL.")
@policy_option
@click.option("--agent", metavar="NAME", help="The client's name in prompts, rules and the log.")
@command_argument
def mcp_command(name: str, policy: str | None, agent: str | None, words: tuple[str, ...]) -> None:
    """Gate an MCP server, for any client.

    Have the client start this in place of COMMAND, a server that speaks over stdio. Tool calls and resource reads are
    judged. An ask goes to the parent or server if there is one, else to the inbox. Exits with COMMAND's status, or 128
    plus its signal.
    """
    import asyncio

    from permission_system import PermissionSystem, Policy
    from permission_system.adapters.mcp_proxy import McpProxy

    if not name.strip() or ":" in name:
        raise click.BadParameter("it must not be empty or hold a colon.", param_hint="--name")
    client_input, client_output = _take_streams()
    with (
        PermissionSystem(None if policy is None else Policy.load(policy)) as system,
        system.session(ui=None if parent_id() else "inbox", agent=agent, starts_turns=False) as session,
    ):
        system.policy.revision(session.project)  # a broken policy is reported now, not at each call
        try:
            server = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError as error:
            cannot_start(words[0], error)
        for number in heeded(signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: server.send_signal(number))
        status = asyncio.run(McpProxy(session, name, server, client_output).run(client_input))
    sys.exit(status if status >= 0 else 128 - status)


def _take_streams() -> tuple[IO[bytes], IO[bytes]]:
    """For the protocol alone: whatever a plugin prints goes to standard error, and it can read no message."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return streams
