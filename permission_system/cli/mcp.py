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
@click.option(
    "--name",
    metavar="NAME",
    required=True,
    help="The name that rules use for this server. They name its tools as NAME:TOOL.",
)
@policy_option
@click.option("--agent", metavar="NAME", help="The agent name that prompts, rules and the log use for the client.")
@command_argument
def mcp_command(name: str, policy: str | None, agent: str | None, words: tuple[str, ...]) -> None:
    """Gate an MCP server, for any client.

    COMMAND starts an MCP server that speaks over standard input and output. In the client's settings, put this command
    in its place. The policy then judges each tool call and resource read before the server gets it.

    If the policy asks, the prompt goes to the parent agent or the permission server, if this process has one, and
    otherwise to the inbox. The exit status is COMMAND's, or 128 plus the number of the signal that ended it.

    \b
    Example:
      permission-system mcp --name files -- python files_server.py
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
