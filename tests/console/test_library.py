import shlex
import subprocess
import sys

from support import ROOT, eventually
from support.consoles import CHOICES
from support.tmux import needs_tmux

PROGRAM = """
import asyncio
from permission_system import PermissionSystem
from permission_system.console.dialog import TerminalDialog
with PermissionSystem() as system, system.session(ui=TerminalDialog()) as session:
    print(asyncio.run(session.authorize_async("bash", {"command": "make one"})).resolution, flush=True)
    print(session.authorize("bash", {"command": "make two"}).resolution)
"""
DEMO = [sys.executable, str(ROOT / "docs/examples/subagents/demo.py")]


def headless(*command):
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, start_new_session=True)


@needs_tmux
def test_a_program_asks_on_its_terminal_and_ctrl_c_restores_it(terminal, project):
    pane = terminal(f"trap : INT; stty -g > a; {shlex.join([sys.executable, '-c', PROGRAM])}; stty -g > b")
    pane.wait_for(CHOICES)
    pane.keys("y")
    pane.wait_for("$ make two")
    pane.keys("C-c")
    pane.wait_for("status 0")
    assert all(word in pane.capture(history=True) for word in ("user_approved", "KeyboardInterrupt"))
    assert (project / "a").read_text() == (project / "b").read_text()


def test_with_no_terminal_nobody_is_there(project):
    assert headless(sys.executable, "-c", PROGRAM).stdout.split() == ["confirmation_unavailable"] * 2


@needs_tmux
def test_the_example_does_its_work_when_allowed(terminal):
    pane = terminal(shlex.join(DEMO), height=60)
    for answered in range(1, 4):
        pane.wait_for(CHOICES)
        pane.keys("y")
        eventually(lambda answered=answered: pane.capture().count("Allowed once") == answered)
    screen = pane.wait_for("status 0")
    assert all(text in screen for text in ("is fixed", "is removed", "1 denied by a rule", "3 allowed by you"))


def test_the_example_ends_by_itself_with_no_terminal():
    result = headless(*DEMO)
    assert result.returncode == 0
    assert all(text in result.stdout for text in ("TODO: round", "4 allowed by a rule", "The asks were refused"))
