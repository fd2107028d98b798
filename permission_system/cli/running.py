"""`run` and `exec`: the commands of the "Gate agents" section that start another program."""

import fcntl
import logging
import os
import shlex
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, NoReturn, Self

import click

from permission_system import config
from permission_system.cli.common import die_of, heeded, tenant_name, tidy_on_signals, warn
from permission_system.errors import PermissionSystemError
from permission_system.terminals import processes

if TYPE_CHECKING:
    from permission_hookspecs import DecisionEvent
    from permission_system.console.relay import Relay
    from permission_system.console.terminal import Terminal
    from permission_system.gate.call import Decision

_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
DENIED = os.EX_NOPERM
RUNS_A_COMMAND = {"allow_interspersed_args": False}

policy_option = click.option(
    "--policy", metavar="FILE", help="Use only this policy file, instead of your own and the project's."
)
inbox_option = click.option(
    "--inbox", is_flag=True, help="Let prompts wait in the inbox, instead of showing them on the terminal."
)
tenant_option = click.option(
    "--tenant",
    metavar="NAME",
    type=tenant_name,
    help="Work for this tenant: a customer or team whose sessions and grants are kept apart from others'.",
)
command_argument = click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)


@click.command(context_settings=RUNS_A_COMMAND)
@policy_option
@click.option("--agent", metavar="NAME", help="The agent name that prompts, rules and the log use for COMMAND.")
@tenant_option
@inbox_option
@command_argument
def run_command(policy: str | None, agent: str | None, tenant: str | None, inbox: bool, words: tuple[str, ...]) -> None:
    """Run a program, and answer its agents' prompts here.

    COMMAND is a program that uses permission-system but has no way to ask you itself, such as a headless agent or a
    script that calls `exec`. It and the processes that it starts become subagents: their prompts appear on this
    terminal.

    If there is no terminal, the prompts go to the agent that started `run`. If there is none, the calls are denied. The
    exit status is COMMAND's, or 128 plus the number of the signal that ended it.

    \b
    Example:
      permission-system run --agent builder -- python agent.py
    """
    from permission_system import PermissionSystem, Policy
    from permission_system.console.dialog import FormDialogs, TerminalDialog
    from permission_system.console.relay import Relay

    named = {config.POLICY_VARIABLE: os.path.abspath(os.path.expanduser(policy))} if policy is not None else {}
    with ExitStack() as stack:
        system = stack.enter_context(PermissionSystem(Policy.load(named[config.POLICY_VARIABLE]) if named else None))
        dialog = stack.enter_context(TerminalDialog())
        relay = stack.enter_context(Relay(dialog.terminal)) if dialog.terminal and not inbox else None
        if relay:
            dialog.around = relay.paused
            FormDialogs(system, dialog)
        elif not (inbox or parent_id()):
            system.events.on("permissions:decision", _explain_refusal)
        session = system.session(ui="inbox" if inbox else dialog if relay else None, agent=agent, tenant=tenant)
        stack.enter_context(session)
        system.policy.revision(session.project)  # a broken policy is reported now, not at each call
        status = _run(words, os.environ | named | session.child_env(session.agent), dialog.terminal, relay)
    if status == -signal.SIGINT:
        die_of(signal.SIGINT)
    sys.exit(status if status >= 0 else 128 - status)


def _explain_refusal(event: "DecisionEvent") -> None:
    if event.resolution == "confirmation_unavailable":
        warn(
            f"refused {event.surface} '{(event.value or '')[:200]}' (confirmation_unavailable): "
            "there is no terminal to ask on. With --inbox, asks wait in the inbox."
        )


def _run(words: Sequence[str], variables: Mapping[str, str], terminal: "Terminal | None", relay: "Relay | None") -> int:
    """Behind a relay the command has a session of its own, where it can reach neither the terminal nor its keys."""
    import subprocess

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
        for number in heeded(*handlers):
            restore.callback(signal.signal, number, signal.signal(number, handlers[number]))
        try:
            child = subprocess.Popen(words, env=variables, close_fds=False, start_new_session=relay is not None)
        except OSError as error:
            cannot_start(words[0], error)
        for pending in early:
            send(pending)
        return child.wait()


@click.command(context_settings=RUNS_A_COMMAND)
@policy_option
@click.option("--agent", metavar="NAME", help="The agent name that prompts, rules and the log use for the caller.")
@tenant_option
@inbox_option
@command_argument
def exec_command(
    policy: str | None, agent: str | None, tenant: str | None, inbox: bool, words: tuple[str, ...]
) -> None:
    """Gate one command, and run it if it is allowed.

    The policy judges COMMAND as a call of the bash tool. If it asks, the prompt goes to the parent agent or the server,
    if this process has one, and otherwise to the terminal. A grant "for the session" lasts as long as the script or
    shell that calls `exec`.

    The exit status is COMMAND's, or 77 if it was not allowed to run.

    \b
    Example:
      permission-system exec -- git push origin main
    """
    logging.getLogger("permission_system.gate").addHandler(logging.NullHandler())  # the denial says it all
    try:
        with tidy_on_signals():
            decision = _decide(shlex.join(words), policy, agent, tenant, inbox)
    except (PermissionSystemError, OSError) as error:
        warn(f"Permission denied (gate_error): {error}")
        sys.exit(DENIED)
    if not decision.allowed:
        warn(decision.message)
        sys.exit(DENIED)
    if sys.stdout:  # it may be closed
        sys.stdout.flush()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(words[0] or "/", words)
    except OSError as error:
        cannot_start(words[0], error)


def _decide(line: str, policy: str | None, agent: str | None, tenant: str | None, inbox: bool) -> "Decision":
    from permission_forwarding.models import AGENT
    from permission_system import PermissionSystem, Policy
    from permission_system.concurrency import in_background
    from permission_system.console.dialog import TerminalDialog
    from permission_system.gate.session_grants import GrantKeys

    call, parent = {"command": line}, parent_id()
    with ExitStack() as stack:
        script = stack.enter_context(CallingScript())
        system = stack.enter_context(PermissionSystem(None if policy is None else Policy.load(policy)))
        dialog = None if parent or inbox else stack.enter_context(TerminalDialog())
        ui = dialog if dialog and dialog.terminal else None
        id = script.session_id(parent, agent or os.environ.get(AGENT))
        # A session has one owner at a time, so a command that runs beside another has its own, with the same grants.
        is_parallel = bool(not parent and (ui or inbox) and not script.lock(wait=False))
        session = system.session(
            ui="inbox" if inbox and not parent else ui,
            agent=agent,
            tenant=tenant,
            id=f"{id}.{os.getpid()}" if is_parallel else id,
            environment=os.environ | {config.RESUME_VARIABLE: id},
            starts_turns=False,
            grant_keys=GrantKeys(id) if is_parallel else None,
        )
        if is_parallel and ui:  # the answer to the command before it may cover this one too
            session.hold_dialogs(in_background(lambda: script.lock(wait=True)))
        stack.callback(session.close, keep_grants=True)
        return session.authorize("bash", call)


class CallingScript:
    """The script that calls `exec`. Each call is a new process, yet together they are one session.

    It is known by its pid and start time, under which it has an empty file for as long as it lives.
    """

    def __init__(self) -> None:
        from permission_forwarding.files import private_dir

        folder = private_dir(config.state_dir() / "scripts")
        # A shell may run its last command without forking: then this process is the script.
        path = folder / _name(os.getpid())
        if not path.exists():
            path = folder / _name(os.getppid() or os.getpid())
        if not path.exists():
            for other in folder.glob("[0-9]*-*"):
                if not processes.start_time(int(other.name.partition("-")[0])):
                    other.unlink(missing_ok=True)
        self._name = path.name
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._file)

    def session_id(self, parent: str | None, agent: str | None) -> str:
        import hashlib

        whose = repr((os.uname().nodename, self._name, parent, agent or None))
        return f"exec-{hashlib.sha256(whose.encode()).hexdigest()[:16]}"

    def lock(self, *, wait: bool) -> bool:
        """Keep the script's other calls of `exec` out until the block ends."""
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True


def _name(pid: int) -> str:
    return f"{pid}-{processes.start_time(pid) or f'unknown-{os.urandom(8).hex()}'}"


def parent_id() -> str | None:
    """The session or the server to which this process forwards its asks, if any."""
    from permission_forwarding.models import find_parent

    address = find_parent(os.environ, config.forwarding_dir())
    return address.session_id if address else os.environ.get(config.SERVER_VARIABLE, "").strip() or None


def cannot_start(program: str, error: OSError) -> NoReturn:
    """Exit with the status that a shell would."""
    missing = isinstance(error, FileNotFoundError)
    warn(f"{program}: {'command not found' if missing else error.strerror}")
    sys.exit(127 if missing else 126)
