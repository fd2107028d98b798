"""What is particular to tmux: pane states, reused ids and respawning."""

import re
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from permission_system.errors import TerminalError, UnknownTerminal
from permission_system.terminals import sending
from permission_system.terminals.providers import TmuxProvider
from permission_system.terminals.sending import Terminals
from support import eventually
from support.stand_in import StandIn, pasted

pytestmark = pytest.mark.usefixtures("before_enter")


@pytest.mark.parametrize(
    "command",
    [
        ["copy-mode"],
        ["select-pane", "-d"],
        ["set-option", "-w", "synchronize-panes", "on"],
        ["respawn-pane", "-k", "cat"],
        ["kill-pane"],
    ],
    ids=lambda command: command[0],
)
def test_the_write_itself_refuses_a_pane_that_changed_after_evaluation(tmux, agent, command):
    bystander, pane = tmux.start("cat"), tmux.start(*agent.argv)
    assert agent.pid
    guard = Terminals().guard(TmuxProvider(tmux.socket), pane.id)
    guard.evaluate()
    tmux.run(command[0], "-t", pane.id, *command[1:])
    assert guard.provider.write(guard.binding, b"hello") is False
    assert sending.deliver(guard, sending.chunks("hello")).status == "not_writable"
    assert (tmux.run("list-buffers"), bystander.capture().strip()) == ("", "")


def test_a_dead_pane_is_not_writable_and_the_server_survives(tmux, agent):
    pane = tmux.start(*agent.argv)
    provider = TmuxProvider(tmux.socket)
    binding = provider.bind(pane.id)
    agent.leave()
    eventually(lambda: pane.show("pane_dead") == "1")
    assert provider.write(binding, b"hello") is False
    assert Terminals().send(provider, pane.id, "hello").status == "not_writable"
    assert pane.show("pane_dead") == "1"


def test_a_pane_id_reused_by_a_new_server_is_another_terminal(tmux, agent):
    provider = TmuxProvider(tmux.socket)
    binding = provider.bind(tmux.start("cat").id)
    tmux.run("kill-server")
    eventually(lambda: not provider.holds(binding))
    eventually(lambda: tmux.run("new-session", "-dP", *agent.argv, check=False))
    assert provider.bind(binding.target) != binding
    assert (provider.write(binding, b"hello"), agent.received()) == (False, b"")


def test_a_pane_is_found_by_its_exact_name_and_by_nothing_else(tmux, tmp_path):
    other, agent = StandIn(tmp_path / "other"), StandIn(tmp_path / "agent")
    tmux.run("new-session", "-d", "-s", "workshop", "-n", "main", *agent.argv, ";", "new-session", "-d", *other.argv)
    provider, terminals = TmuxProvider(tmux.socket), Terminals()
    assert agent.pid != other.pid
    for target in ("%0", "workshop", "workshop:0", "workshop:main.0"):
        assert terminals.send(provider, target, "hello").sent
    for target in ("%9", "@9", "work", "workshop:ma", "workshop:0.3", "", "%0;", "workshop:{last}"):
        with pytest.raises(UnknownTerminal, match=re.escape(repr(target))):
            terminals.send(provider, target, "hello")
    agent.wait_for(pasted("hello") * 4)
    assert other.received() == b""


def test_a_missing_server_or_program_is_named(tmux, monkeypatch, tmp_path):
    with pytest.raises(UnknownTerminal, match=re.escape(str(tmux.socket))):
        Terminals().send(TmuxProvider(tmux.socket), "%0", "hello")
    with monkeypatch.context() as patch, pytest.raises(TerminalError, match="tmux is not installed"):
        patch.setenv("PATH", str(tmp_path))
        Terminals().send(TmuxProvider(tmux.socket), "%0", "hello")


def test_none_of_a_thousand_sends_is_misdirected_while_panes_respawn(tmux, tmp_path):
    """Every process logs under its own pid, and every message names the pid that its send was bound to."""
    cat, logs = shutil.which("cat"), tmp_path / "logs"
    logs.mkdir()
    ready = "stty raw -echo; printf '> '"
    programs = [f"{ready}; exec -a {name} {cat} > {logs}/{name}.$$" for name in ("claude", "bystander")]
    panes = [tmux.start("bash", "-c", programs[0]) for _ in range(2)]
    provider, terminals = TmuxProvider(tmux.socket), Terminals()
    finished, sends = threading.Event(), threading.Semaphore(0)

    def respawn():
        count = 0
        while sends.acquire() and not finished.is_set():
            program = programs[count // 2 % 2]
            tmux.run("respawn-pane", "-k", "-t", panes[count % 2].id, "bash", "-c", program)
            count += 1

    def send(number):
        guard = terminals.guard(provider, panes[number % 2].id)
        if number % 5 == 0:
            sends.release()
        return sending.deliver(guard, sending.chunks(f"<{guard.binding.pty_id.rpartition('/')[2]}>")).status

    with ThreadPoolExecutor(3) as pool:
        respawning = pool.submit(respawn)
        try:
            statuses = Counter(pool.map(send, range(1000)))
        finally:
            finished.set()
            sends.release()
        respawning.result()

    delivered = 0
    for log in logs.iterdir():
        own = pasted(f"<{log.suffix[1:]}>")[:-1] if log.stem == "claude" else b"nothing at all"
        assert log.read_bytes().replace(own + b"\r", b"").replace(own, b"") == b""
        delivered += log.read_bytes().count(b"\r")
    assert delivered > 50
    assert statuses["no_agent"] > 0
    assert statuses["not_writable"] + statuses["partial_submit_failed"] > 0


def test_nothing_is_typed_into_an_editor_that_the_agent_has_opened(tmux, agent):
    pane, provider = tmux.start(*agent.argv), TmuxProvider(tmux.socket)
    agent.do("import subprocess; editor = subprocess.Popen(['vim.basic', '600'], executable='sleep')")
    assert Terminals().send(provider, pane.id, "hello").status == "no_agent"
    agent.do("editor.kill(); editor.wait()")
    assert Terminals().send(provider, pane.id, "hello").sent
    assert agent.received() == pasted("hello")
