"""`permission-system exec`"""

import logging
import os
import shlex
import signal
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from permission_system.cli import processes
from permission_system.errors import PermissionSystemError

if TYPE_CHECKING:
    from permission_system.gate.call import Decision

DENIED = os.EX_NOPERM


@click.command(context_settings=processes.RUNS_A_COMMAND)
@processes.policy_option
@click.option("--agent", metavar="NAME", help="The caller's name in prompts, rules and the log.")
@processes.inbox_option
@processes.command_argument
def command(policy: str | None, agent: str | None, inbox: bool, words: tuple[str, ...]) -> None:
    """Gate one command, and run it if it is allowed.

    It is judged as a call to the bash tool. An ask goes to the parent or server if there is one, else to the terminal.
    A grant for the session lasts for the calling script. Exits with COMMAND's status, or with 77 if it may not run.
    """
    logging.getLogger("permission_system.gate").addHandler(logging.NullHandler())  # the denial says it all
    try:
        with processes.tidy_on_signals():
            decision = _decide(shlex.join(words), policy, agent, inbox)
    except (PermissionSystemError, OSError) as error:
        processes.warn(f"Permission denied (gate_error): {error}")
        sys.exit(DENIED)
    if not decision.allowed:
        processes.warn(decision.message)
        sys.exit(DENIED)
    if sys.stdout:  # it may be closed
        sys.stdout.flush()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(words[0] or "/", words)
    except OSError as error:
        processes.cannot_start(words[0], error)


def _decide(line: str, policy: str | None, agent: str | None, inbox: bool) -> "Decision":
    from permission_forwarding.models import AGENT
    from permission_system import PermissionSystem, Policy
    from permission_system.cli.scripts import CallingScript
    from permission_system.concurrency import in_background
    from permission_system.console import TerminalDialog
    from permission_system.gate.ask_server import RESUME_VARIABLE

    call, parent = {"command": line}, processes.parent_id()
    with ExitStack() as stack:
        script = stack.enter_context(CallingScript())
        system = stack.enter_context(PermissionSystem(None if policy is None else Policy.load(policy)))
        dialog = None if parent or inbox else stack.enter_context(TerminalDialog())
        ui = dialog if dialog and dialog.terminal else None
        id = script.session_id(parent, agent or os.environ.get(AGENT))
        # A session has one owner at a time, so a command that runs beside another has its own, with the same grants.
        is_parallel = bool(not parent and (ui or inbox) and not script.take_turn(wait=False))
        session = system.session(
            ui="inbox" if inbox and not parent else ui,
            agent=agent,
            id=f"{id}.{os.getpid()}" if is_parallel else id,
            environment=os.environ | {RESUME_VARIABLE: id},
            starts_turns=False,
        )
        if is_parallel:
            session.parts.granted.stand_in(session.id, id, session.project)
            session.parts.granted.twins.add(session.id)
            if ui and session.parts.dialogs:  # the answer to the command before it may cover this one too
                session.parts.dialogs.hold_until(in_background(lambda: script.take_turn(wait=True)))
        stack.callback(session.close, keep_grants=True)
        return session.authorize("bash", call)
