"""A stand-in agent in a held PTY and in a tmux pane."""

import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from permission_system.errors import TerminalError, UnknownTerminal
from permission_system.terminals import agents, processes, sending
from permission_system.terminals.agents import record_agent_state
from permission_system.terminals.sending import Terminals
from support import eventually
from support.stand_in import StandIn, is_running, on_pty, pasted

SHELL = ["env", "PS1=ready$ ", "HISTFILE=", "bash", "--norc", "--noprofile", "-i"]


def started(start, agent, line=None):
    """A terminal in which a person has started the agent from a shell."""
    terminal = start(*SHELL)
    terminal.wait_for("ready$")
    terminal.type(f"{line or agent.line}\r")
    assert agent.pid
    return terminal


def settled(terminal):
    """The screen, once the shell has dealt with all earlier input."""
    terminal.type("echo $((6*7))-settled\r")
    terminal.wait_for("42-settled")
    return terminal.observe().screen


def test_an_agent_in_the_foreground_gets_a_long_message_whole_with_no_scan(start, agent, monkeypatch):
    scans = []
    monkeypatch.setattr(processes, "members", scans.append)
    text = "é😀 #{pane_id} $(id) ;" * 2000
    assert started(start, agent).send(text) == "sent"
    agent.wait_for(pasted(text))
    assert scans == []


def test_text_of_the_largest_size_arrives_whole(start, agent):
    text = "word" * (sending.MAX_TEXT_BYTES // 4)
    assert started(start, agent).send(text) == "sent"
    agent.wait_for(pasted(text))


def test_an_agent_beneath_a_shell_is_confirmed(start, agent):
    terminal = start("sh", "-c", f"{agent.line}; exit")
    assert agent.pid
    assert terminal.send("hello") == "sent"
    agent.wait_for(pasted("hello"))


@pytest.mark.parametrize("fate", ["exited", "suspended", "in the background"])
def test_the_shell_gets_nothing_once_the_agent_is_not_in_the_foreground(start, agent, fate):
    terminal = started(start, agent)
    record_agent_state("working", agent.pid)
    if fate == "exited":
        agent.leave()
    else:
        agent.stop_reading()
        os.kill(agent.pid, signal.SIGSTOP)
        terminal.wait_for("Stopped")
    if fate == "in the background":
        terminal.type("bg\r")
        eventually(lambda: is_running(agent.pid))
    assert terminal.send("misdirected") == "no_agent"
    assert "misdirected" not in settled(terminal)


def test_the_hook_of_a_suspended_agent_does_not_vouch_for_the_next_program(start, agent, tmp_path):
    terminal, editor = started(start, agent), StandIn(tmp_path, "editor")
    record_agent_state("done", agent.pid)
    os.kill(agent.pid, signal.SIGSTOP)
    terminal.wait_for("Stopped")
    terminal.type(f"{editor.line}\r")
    assert editor.pid
    assert (terminal.send("hello"), editor.received()) == ("no_agent", b"")


def test_an_agent_in_another_terminal_is_ignored(start, agent):
    start(*agent.argv)
    record_agent_state("working", agent.pid)
    terminal = start(*SHELL)
    terminal.wait_for("ready$")
    assert (terminal.send("misdirected"), agent.received()) == ("no_agent", b"")
    assert "misdirected" not in settled(terminal)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_an_agent_that_reads_a_pipe_is_a_headless_run(start, tmp_path):
    (tmp_path / "gemini").write_text("import time; print('thinking', flush=True); time.sleep(60)")
    terminal = start("sh", "-c", f"echo question | {sys.executable} -IS gemini")
    terminal.wait_for("thinking")
    assert terminal.send("hello") == "no_agent"


def test_a_dialog_or_a_permission_title_gets_nothing_until_it_is_answered(start, agent):
    terminal = start(*agent.argv)
    agent.show("\nPermission required\nbash: git push\n\x1b[1m[y]\x1b[0m allow once  [n] deny")
    terminal.wait_for("allow once")
    assert terminal.send("y") == "permission"
    agent.show("\x1b]2;Claude: waiting\x07\nAllowed.\n> ")
    terminal.wait_for("Allowed.")
    assert (terminal.send("y"), agent.received()) == ("permission", b"")
    agent.show("\x1b]2;Claude\x07\nReady.\n> ")
    terminal.wait_for("Ready.")
    assert terminal.send("go on") == "sent"
    agent.wait_for(pasted("go on"))


@pytest.mark.parametrize("faint", ["2", "90", "38;5;246", "1;38;2;128;128;128"])
def test_a_hint_takes_a_message_and_a_draft_does_not_wherever_its_cursor_is(start, agent, faint):
    terminal = start(*agent.argv)
    agent.show("\x1b[38;5;2m日本 draft")
    terminal.wait_for("draft")
    assert terminal.send("hello") == "not_writable"
    agent.show("\x1b[3G")
    assert (terminal.send("hello"), agent.received()) == ("not_writable", b"")
    agent.show(f"\x1b[K\x1b[0;7mT\x1b[0;{faint}mry this\x1b[m\x1b[3G")
    terminal.wait_for("> Try this")
    assert terminal.send("hello") == "sent"
    agent.wait_for(pasted("hello"))


def test_what_a_person_types_during_the_pause_is_not_submitted(start, agent, before_enter):
    terminal = start(*agent.argv)
    assert agent.pid
    before_enter += [lambda: agent.show("hello and wh"), lambda: terminal.wait_for("and wh")]
    assert (terminal.send("hello"), agent.received()) == ("partial_submit_failed", pasted("hello")[:-1])


@pytest.mark.parametrize("status", ["sent", "partial_submit_failed"])
def test_a_busy_agent_gets_enter_once_it_shows_the_text_and_must_then_take_it(
    start, agent, before_enter, monkeypatch, status
):
    def draw(text):
        agent.show(f"\x1b[2J\x1b[3Hfooter\x1b[H> {text}")

    monkeypatch.setattr(sending, "READ_SECONDS", 30)
    monkeypatch.setattr(sending, "SUBMIT_SECONDS", 30 if status == "sent" else 0.1)
    terminal = start(*agent.argv)
    draw("")
    terminal.wait_for("footer")
    screens = []
    before_enter.append(lambda: screens.append(terminal.observe().screen))
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(terminal.send, "hello")
        agent.wait_for(pasted("hello")[:-1])
        draw("hello")
        agent.wait_for(pasted("hello"))
        if status == "sent":
            draw("")
        assert result.result() == status
    assert "> hello" in screens[0]
    assert agent.received() == pasted("hello")


def test_a_dialog_that_opens_during_the_pause_is_not_confirmed_by_enter(start, agent, before_enter):
    terminal = start(*agent.argv)
    assert agent.pid
    before_enter += [lambda: agent.show("\nRun it? [Y/n]"), lambda: terminal.wait_for("[Y/n]")]
    assert (terminal.send("hello"), agent.received()) == ("partial_submit_failed", pasted("hello")[:-1])


def test_an_agent_that_exits_during_a_real_scan_leaves_the_shell_nothing(start, agent, monkeypatch):
    terminal = start("sh", "-c", f"{agent.line}; read line; echo got:$line; read line")
    assert agent.pid
    scan = processes.members
    monkeypatch.setattr(processes, "members", lambda group: (list(scan(group)), agent.leave())[0])
    assert terminal.send("hello") == "no_agent"
    terminal.type("nothing\n")
    terminal.wait_for("got:nothing")


@pytest.mark.parametrize("shell", ["sh -i", "bash --norc -i"])
def test_a_paste_that_the_agent_left_unread_runs_no_line_in_the_shell(start, agent, shell, before_enter, tmp_path):
    terminal = start("sh", "-c", f"{agent.line}; HISTFILE= PS1=ready$ exec {shell}")
    agent.stop_reading()
    before_enter += [lambda: agent.do("os.read(0, 6)"), agent.leave, lambda: terminal.wait_for("ready$")]
    assert terminal.send("touch ran\ntouch ran\rtouch ran\x0f\nend") == "partial_submit_failed"
    terminal.type("\x03")
    eventually(lambda: terminal.observe().screen.count("ready$") > 1)
    settled(terminal)
    assert list(tmp_path.glob("ran*")) == []


def test_enter_is_withheld_from_an_agent_that_has_not_read_the_paste(start, agent, monkeypatch, before_enter):
    monkeypatch.setattr("permission_system.terminals.sending.READ_SECONDS", 0.05)
    terminal = start(*agent.argv)
    agent.stop_reading()
    before_enter.append(lambda: agent.do("select.select([0], [], [])"))
    assert (terminal.send("hello"), agent.received()) == ("partial_submit_failed", pasted("hello")[:-1])


@pytest.mark.parametrize("has_proc", sorted({processes.HAS_PROC, False}))
def test_hook_state_vouches_for_an_unknown_program_and_blocks_it(start, tmp_path, has_proc, monkeypatch):
    monkeypatch.setattr(processes, "HAS_PROC", has_proc)
    agent = StandIn(tmp_path, "unheard-of")
    terminal = start(*agent.argv)
    assert agent.pid
    statuses = [terminal.send("none")]
    for state in ("blocked", "working", "waiting", "done"):
        record_agent_state(state, agent.pid)
        statuses.append(terminal.send(state))
    assert statuses == ["no_agent", "permission", "sent", "permission", "sent"]
    agent.wait_for(pasted("working") + pasted("done"))


def test_a_hook_may_name_the_shell_that_runs_it_and_a_nested_headless_run_changes_nothing(agent, tmp_path):
    with on_pty(*agent.argv):
        (tmp_path / "codex").write_text("import time; time.sleep(60)")
        commands = [["sh", "-c", "read line"], [sys.executable, "-IS", str(tmp_path / "codex"), "exec"]]
        agent.do(f"import subprocess as s; show(' '.join(str(s.Popen(c).pid) for c in {commands}))")
        shell, headless = sorted(
            (p for p in processes.members(agent.pid) if p.pid != agent.pid), key=lambda p: len(p.argv)
        )
        record_agent_state("blocked", shell.pid)
        record_agent_state("done", headless.pid)
        assert agents.recorded_state(agents.state_folder(), agent.pid)[0] == "blocked"


def test_hook_state_is_private_bound_to_one_process_and_pruned(tmp_path):
    first, second = StandIn(tmp_path / "first"), StandIn(tmp_path / "second")
    folder = agents.state_folder()
    with on_pty(*first.argv):
        record_agent_state("working", first.pid)
    with on_pty(*second.argv):
        inherited = (folder / str(first.pid)).read_text().replace(f" {first.pid} ", f" {second.pid} ")
        record_agent_state("done", second.pid)
        (record,) = folder.iterdir()
        assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, record)] == [0o700, 0o600]
        assert agents.recorded_state(folder, second.pid)[0] == "done"
        for content in (inherited + "0", "", "damaged"):
            record.write_text(content)
            assert agents.recorded_state(folder, second.pid) is None


def test_recording_hook_state_imports_nothing_heavy():
    code = "import sys, permission_system.terminals.agents; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"pydantic", "psutil", "pyte", "filelock"}.isdisjoint(loaded)


def test_a_held_pty_passes_its_output_on_and_then_its_end(agent):
    output = []
    with on_pty(*agent.argv) as master, Terminals().hold(master, on_output=output.append) as handle:
        agent.leave()
        eventually(lambda: output[-1:] == [b""])
        assert b"stand-in" in b"".join(output)
        assert handle.send("hello").status == "not_writable"


def test_a_send_does_not_follow_a_handle_that_is_rebound(tmp_path, before_enter):
    old, new = StandIn(tmp_path / "old"), StandIn(tmp_path / "new")
    with on_pty(*old.argv) as first, on_pty(*new.argv) as second, Terminals().hold(first) as handle:
        assert old.pid != new.pid
        before_enter.append(lambda: handle.rebind(second))
        assert handle.send("one").status == "partial_submit_failed"
        before_enter.clear()
        assert handle.send("two").sent
        assert old.received() == pasted("one")[:-1]
        new.wait_for(pasted("two"))


def test_mistakes_with_a_handle_are_named(agent):
    terminals = Terminals()
    with open(os.devnull) as file, pytest.raises(TerminalError, match="not the master"):
        terminals.hold(file.fileno())
    with on_pty(*agent.argv) as master:
        with terminals.hold(master, name="a") as handle, pytest.raises(TerminalError, match="held already"):
            terminals.hold(master, name="a")
        with pytest.raises(UnknownTerminal, match="no pty terminal 'a'"):
            handle.send("hello")
