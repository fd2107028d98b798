import os
import subprocess
from pathlib import Path

import pytest

from permission_system import Answer
from support import COMMAND, cli, eventually
from support.consoles import CHOICES, PS
from support.serving import answer, only_prompt, owner, remote_environment, server
from support.tmux import needs_tmux

__all__ = ["owner", "server"]

pytestmark = pytest.mark.usefixtures("project", "existing_ledger")


def test_an_allowed_command_runs_with_its_words_intact():
    result = cli("exec", "--", "echo", "a; rm x", "$(id)", "--help")
    assert (result.returncode, result.stdout) == (0, "a; rm x $(id) --help\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", "rm", "kept"], "policy_deny"),
        (["--", "mv", "kept", "gone"], "confirmation_unavailable"),
        (["--policy", "absent.json", "--", "rm", "kept"], "absent.json"),
    ],
)
def test_a_command_that_may_not_run_has_its_own_status(arguments, cause):
    Path("kept").touch()
    result = cli("exec", *arguments)
    assert result.returncode == 77 and cause in result.stderr and Path("kept").exists()


@needs_tmux
@pytest.mark.parametrize("parent", ["", f"{PS} run -- "], ids=["alone", "under run"])
def test_a_session_grant_lasts_for_one_script(terminal, parent):
    Path("twice.sh").write_text(
        f"bash -c '{PS} exec -- touch a; {PS} exec -- touch a'; echo second; {PS} exec -- touch a"
    )
    pane = terminal(f"{parent}sh twice.sh")
    pane.wait_for(CHOICES)
    pane.keys("s")
    pane.wait_for("second")
    pane.wait_for(CHOICES)
    pane.keys("n")
    pane.wait_for("status 77")
    assert Path("a").exists()


def test_parallel_commands_of_one_script_are_listed_together_and_share_their_grants(agent):
    inbox, command = agent.system.inbox, f"{PS} exec --inbox -- touch"
    script = f"{command} a & {command} b & wait; rm a b; {command} a && {command} b; exit $?"
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.DEVNULL, start_new_session=True) as process:
        eventually(lambda: inbox.pending().total == 2)
        for prompt in inbox.pending().items:
            inbox.answer(prompt.identity, Answer.allow("session", [prompt.question.value]), by="ana")
        assert process.wait(60) == 0
    assert sorted(Path().glob("[ab]")) == [Path("a"), Path("b")]


def test_parallel_commands_time_out_side_by_side(agent):
    Path("brief.json").write_text('{"promptTimeoutMs": 1}')
    slow = subprocess.Popen([*COMMAND, "exec", "--inbox", "--", "touch", "a"], stdin=subprocess.DEVNULL)
    try:
        eventually(lambda: agent.system.inbox.pending().items)
        assert "timed_out" in cli("exec", "--inbox", "--policy", "brief.json", "--", "touch", "b").stderr
    finally:
        slow.terminate()
        slow.wait()


@needs_tmux
def test_a_grant_at_the_terminal_covers_the_scripts_command_that_waits_behind_it(terminal, agent):
    Path("both.sh").write_text(f"{PS} exec -- touch a </dev/tty & {PS} exec -- touch a; wait")
    pane = terminal("sh both.sh")
    pane.wait_for(CHOICES)
    eventually(lambda: agent.system.inbox.pending().total == 2)
    pane.keys("s")
    assert "status 0" in pane.wait_for("status ")


@needs_tmux
def test_two_processes_on_one_terminal_ask_one_after_the_other(terminal):
    pane = terminal(f"sh -c '{PS} exec -- touch a; :' <&0 & {PS} exec -- touch b; wait")
    assert pane.wait_for(CHOICES).count("Permission required") == 1
    pane.keys("y")
    eventually(lambda: list(Path().glob("[ab]")))
    pane.wait_for(CHOICES)
    pane.keys("n")
    pane.wait_for("status 0")
    assert len(list(Path().glob("[ab]"))) == 1


def test_a_grant_from_a_server_lasts_for_the_script_too(server, owner, home):
    remote = remote_environment(server.url, owner.token("agent")[1]) | {"PERMISSION_SYSTEM_HOME": str(home)}
    script = f"{PS} exec -- touch a && rm a && {PS} exec -- touch a; exit $?"
    with subprocess.Popen(["sh", "-c", script], env=os.environ | remote) as process:
        answer(server.http, only_prompt(server), action="allow", scope="session")
        try:
            assert process.wait(20) == 0 and Path("a").exists()
        finally:
            process.kill()


def test_a_command_runs_with_standard_output_closed():
    assert subprocess.run(f"{PS} exec -- echo -n >&-", shell=True, stdin=subprocess.DEVNULL).returncode == 0


def test_a_failure_of_the_gate_is_told_once(monkeypatch):
    monkeypatch.setenv("PERMISSION_SYSTEM_LEDGER", "nonsense")
    result = cli("exec", "--inbox", "--", "mv", "a", "b")
    assert (result.returncode, result.stderr.count("The ledger's URL")) == (77, 1)
