import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from permission_system import Answer
from support import COMMAND, cli, eventually
from support.consoles import CHOICES, PS, asker
from support.tmux import needs_tmux

pytestmark = pytest.mark.usefixtures("project", "existing_ledger")
ASK = shlex.join(asker("make one"))


@pytest.mark.parametrize(
    ("command", "status"), [(["sh", "-c", "exit 3"], 3), (["sh", "-c", "kill -9 $$"], 137), (["no-such-program"], 127)]
)
def test_it_ends_with_the_commands_status(command, status):
    assert cli("run", "--", *command).returncode == status


def test_with_no_terminal_asks_are_refused_and_it_says_so():
    result = cli("run", "--", *asker("echo hi", "make"))
    assert "told echo hi policy_allow" in result.stdout and "told make confirmation_unavailable" in result.stdout
    assert "no terminal" in result.stderr


def test_the_named_policy_is_the_descendants_too():
    Path("open.json").write_text(json.dumps({"permission": {"*": "allow"}}))
    result = cli("run", "--policy", "open.json", "--", "sh", "-c", f"cd / && cat && {ASK}", input="piped\n")
    assert result.stdout == "piped\ntold make one policy_allow \n"


def test_a_nested_run_forwards_to_the_inbox_of_the_outer_one(agent):
    command = [*COMMAND, "run", "--inbox", "--", *COMMAND, "run", "--agent", "inner", "--", *asker("make")]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True) as process:
        (prompt,) = eventually(lambda: agent.system.inbox.pending().items)
        agent.system.inbox.answer(prompt.identity, Answer.allow(), by="ana")
        assert (prompt.agent, process.communicate()[0]) == ("inner", b"told make user_approved \n")


@needs_tmux
@pytest.mark.parametrize("pipe", ["", "2>&1 | cat"])
def test_the_command_gets_neither_the_keys_nor_the_screen_during_a_dialog(terminal, pipe):
    noise = r"until [ -e go ]; do sleep 0.05; done; printf '\033[2Jnoise\n'; touch wrote"
    script = f'({noise}) & {ASK} </dev/null & read line; wait; echo "read <$line>"'
    pane = terminal(f"stty -g > a; {PS} run -- sh -c {shlex.quote(script)} {pipe}; stty -g > b")
    pane.wait_for("Permission required")
    Path("go").touch()
    eventually(Path("wrote").exists)
    screen = pane.wait_for(CHOICES)
    assert "noise" not in screen and "$ make one" in screen
    pane.keys("y")
    assert "noise" in pane.wait_for("told make one user_approved")
    pane.keys("hello", "Enter")
    assert "read <hello>" in pane.wait_for("status 0")
    assert Path("a").read_text() == Path("b").read_text()


@needs_tmux
@pytest.mark.parametrize(("how", "status"), [("ctrl-c", 130), ("sigterm", 143)])
def test_a_signal_during_a_dialog_ends_the_command_and_restores_the_terminal(terminal, how, status):
    script = shlex.quote(f"echo $PPID > pid; exec {ASK}")
    pane = terminal(f"trap : INT; stty -g > a; {PS} run -- sh -c {script}; s=$?; stty -g > b; exit $s")
    pane.wait_for(CHOICES)
    pane.keys("C-c") if how == "ctrl-c" else os.kill(int(Path("pid").read_text()), signal.SIGTERM)
    assert CHOICES not in pane.wait_for(f"status {status}")
    assert Path("a").read_text() == Path("b").read_text()


@needs_tmux
def test_a_job_can_be_suspended_and_asks_once_it_is_in_front_again(terminal):
    pane = terminal("PS1='ready> ' bash --norc -i")
    Path("job.sh").write_text(f"echo started; until [ -e go ]; do sleep 0.05; done; {ASK}")
    pane.keys(f"{PS} run -- sh job.sh", "Enter")
    pane.wait_for("started")
    pane.keys("C-z")
    pane.wait_for("Stopped")
    pane.keys("bg; touch go", "Enter")
    pane.wait_for("A prompt is waiting")
    pane.keys("fg", "Enter")
    pane.wait_for(CHOICES)
    pane.keys("n")
    pane.wait_for("told make one user_denied")


@needs_tmux
def test_pipes_carry_every_byte_and_a_closed_one_ends_the_command(terminal):
    pane = terminal(f"head -c 9000000 /dev/zero | {PS} run -- cat | wc -c; {PS} run -- yes | head -1")
    assert pane.wait_for("status 0").split()[:2] == ["9000000", "y"]


@needs_tmux
def test_when_the_terminal_goes_the_ask_is_refused(terminal):
    pane = terminal(f"trap '' HUP; {PS} run -- {ASK} > out")
    pane.wait_for(CHOICES)
    pane.tmux.run("kill-pane", "-t", pane.id)
    assert "confirmation_unavailable" in eventually(Path("out").read_text)


@needs_tmux
def test_the_command_outlives_a_killed_run_and_hears_that_nobody_is_there(terminal):
    script = shlex.quote(f"echo $PPID > pid; exec {ASK} > out")
    terminal(f"{PS} run -- sh -c {script}").wait_for("Permission required")
    os.kill(int(Path("pid").read_text()), signal.SIGKILL)
    assert "confirmation_unavailable" in eventually(Path("out").read_text)


INQUIRER = """
from permission_system import PermissionSystem, PlanQuestion
with PermissionSystem() as system, system.session() as session:
    print("told", session.prompt(PlanQuestion(plan="Rename it")).action, flush=True)
    print("told", session.publish_form("deployer", "main", [{"key": "tag"}]).future.result().values, flush=True)
"""


@needs_tmux
def test_a_subagents_question_and_form_appear_on_the_terminal(terminal):
    pane = terminal(f"{PS} run -- {shlex.join([sys.executable, '-c', INQUIRER])}")
    pane.wait_for("[n] drop the plan")
    pane.keys("n")
    pane.wait_for("[y] fill it in")
    pane.keys("y")
    pane.wait_for("Answer:")
    pane.keys("v2", "Enter")
    pane.wait_for("[y] send")
    pane.keys("y")
    screen = pane.wait_for("status 0")
    assert "told exit_plan" in screen
    assert "told {'tag': 'v2'}" in screen
