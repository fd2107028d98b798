"""`permission-system run`"""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

import click

from permission_system.cli import processes

if TYPE_CHECKING:
    from permission_hookspecs import DecisionEvent
    from permission_system.console.relay import Relay
    from permission_system.console.terminal import Terminal

_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


@click.command(context_settings=processes.RUNS_A_COMMAND)
@processes.policy_option
@click.option("--agent", metavar="NAME", help="The command's name in prompts, rules and the log.")
@processes.inbox_option
@processes.command_argument
def command(policy: str | None, agent: str | None, inbox: bool, words: tuple[str, ...]) -> None:
    """Run a headless command, and answer its asks here.

    COMMAND and its descendants become subagents: what they ask appears on this terminal. With no terminal their asks
    go to this command's own parent, or else are refused. Exits with COMMAND's status, or 128 plus its signal.
    """
    from permission_system import PermissionSystem, Policy
    from permission_system.console import TerminalDialog
    from permission_system.console.dialog import FormDialogs
    from permission_system.console.relay import Relay
    from permission_system.system import POLICY_VARIABLE

    named = {POLICY_VARIABLE: os.path.abspath(os.path.expanduser(policy))} if policy is not None else {}
    with ExitStack() as stack:
        system = stack.enter_context(PermissionSystem(Policy.load(named[POLICY_VARIABLE]) if named else None))
        dialog = stack.enter_context(TerminalDialog())
        relay = stack.enter_context(Relay(dialog.terminal)) if dialog.terminal and not inbox else None
        if relay:
            dialog.around = relay.paused
            FormDialogs(system, dialog)
        elif not (inbox or processes.parent_id()):
            system.events.on("permissions:decision", _explain_refusal)
        session = stack.enter_context(system.session(ui="inbox" if inbox else dialog if relay else None, agent=agent))
        system.policy.revision(session.project)  # a broken policy is reported now, not at each call
        status = _run(words, os.environ | named | session.child_env(session.agent), dialog.terminal, relay)
    if status == -signal.SIGINT:
        processes.die_of(signal.SIGINT)
    sys.exit(status if status >= 0 else 128 - status)


def _explain_refusal(event: "DecisionEvent") -> None:
    if event.resolution == "confirmation_unavailable":
        processes.warn(
            f"refused {event.surface} '{(event.value or '')[:200]}' (confirmation_unavailable): "
            "there is no terminal to ask on. With --inbox, asks wait in the inbox."
        )


def _run(words: Sequence[str], variables: Mapping[str, str], terminal: "Terminal | None", relay: "Relay | None") -> int:
    """Behind a relay the command has a session of its own, where it can reach neither the terminal nor its keys."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def send(number: int, _: object = None) -> None:
        if child is None:
            early.append(number)
        elif relay:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, number)
        elif not (number in _FROM_KEYS and terminal and terminal.foreground() == os.getpgrp()):  # else it has it too
            child.send_signal(number)

    def suspend(*_: object) -> None:
        send(signal.SIGSTOP)
        if relay:
            relay.suspend()
        send(signal.SIGCONT)

    def resize(*_: object) -> None:
        if relay:
            relay.resize()
        send(signal.SIGWINCH)

    handlers = dict.fromkeys(_PASSED_ON, send) | ({signal.SIGTSTP: suspend, signal.SIGWINCH: resize} if relay else {})
    with ExitStack() as restore:
        for number in processes.heeded(*handlers):
            restore.callback(signal.signal, number, signal.signal(number, handlers[number]))
        try:
            child = subprocess.Popen(words, env=variables, close_fds=False, start_new_session=relay is not None)
        except OSError as error:
            processes.cannot_start(words[0], error)
        for pending in early:
            send(pending)
        return child.wait()
