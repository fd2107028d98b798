"""The guard's rules, against a scripted provider that reports a Windows terminal."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from permission_hookspecs.terminals import Binding, HookReport, Observation, Process
from permission_system.errors import TerminalError, UnknownTerminal, UnsendableText
from permission_system.terminals import sending
from permission_system.terminals.sending import Terminals
from support.stand_in import pasted

pytestmark = pytest.mark.usefixtures("before_enter")

POWERSHELL = [r"C:\Windows\System32\WindowsPowerShell\v1.0\powershell.exe", "-NoLogo"]
CODEX = [r"C:\Users\me\bin\Codex.EXE"]
DIALOG = "Do you want to proceed?\n> 1. Yes\n  2. No\n"


class OlderProvider:
    """Has no `confirm`. `during` maps a call's name to what happens in the middle of it."""

    name = "scripted"

    def __init__(self, front=POWERSHELL, beneath=(CODEX,), hook="working", hook_age=0, title="", screen="> "):
        self.front, self.beneath, self.title, self.screen = front, beneath, title, screen
        self.hook = hook and HookReport(hook, time.time() - hook_age)
        self.ptys = {"a": "pty-1", "b": "pty-2"}
        self.calls, self.writes, self.during = [], [], {}

    def bind(self, target):
        return Binding(target, self.ptys[target], windows=True) if target in self.ptys else None

    def holds(self, binding):
        return self.ptys.get(binding.target) == binding.pty_id

    def observe(self, binding):
        return self._reply("observe", Observation(self.title, self.screen, hook=self.hook))

    def foreground(self, binding):
        front = self._reply("foreground", self.front)
        return None if front is None else Process(front)

    def write(self, binding, data):
        self._reply("write", None)
        if held := self.holds(binding):
            self.writes.append((binding.pty_id, data))
        return held

    def _reply(self, call, answer):
        self.calls.append(call)
        self.during.get(call, lambda: None)()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def send(self, text="hello", target="a"):
        return Terminals([self]).send("scripted", target, text).status

    def received(self, pty_id="pty-1"):
        return b"".join(data for written_to, data in self.writes if written_to == pty_id)


class Provider(OlderProvider):
    def confirm(self, binding):
        beneath = self._reply("confirm", self.beneath)
        return None if beneath is None else [Process(argv) for argv in beneath]


@pytest.mark.parametrize("hook", ["working", "done"])
def test_a_fresh_hook_and_a_foreground_that_is_no_shell_need_no_confirmation(hook):
    terminal = Provider(front=["2.1.358"], hook=hook)
    assert terminal.send() == "sent"
    assert terminal.calls == ["observe", "foreground", "write"] * 2
    assert [data for _, data in terminal.writes] == [b"\x1b[200~hello\x1b[201~", b"\r"]


def test_an_agent_confirmed_beneath_powershell_is_sent_to_with_one_scan_for_each_evaluation():
    terminal = Provider()
    assert terminal.send() == "sent"
    assert (terminal.received(), terminal.received("pty-2")) == (pasted("hello"), b"")
    assert [call for call in terminal.calls if call in ("confirm", "write")] == ["confirm", "write"] * 2


def test_a_confirmation_is_never_kept_for_a_later_send():
    terminal = Provider()
    terminals = Terminals([terminal])
    assert terminals.send("scripted", "a", "one").sent
    terminal.beneath = [POWERSHELL]
    assert terminals.send("scripted", "a", "two").status == "no_agent"
    assert terminal.received() == pasted("one")


@pytest.mark.parametrize(
    "beneath", [[POWERSHELL], [["vim.exe"]], [[*CODEX, "exec", "go"]], [], None, OSError(), LookupError("no route")]
)
def test_a_hook_alone_never_authorizes_a_shell(beneath):
    terminal = Provider(beneath=beneath)
    assert (terminal.send(), terminal.writes) == ("no_agent", [])


def test_a_provider_that_cannot_confirm_never_sends_to_a_shell():
    terminal = OlderProvider()
    assert (terminal.send(), terminal.writes) == ("no_agent", [])


@pytest.mark.parametrize(
    ("evidence", "status"),
    [
        ({"title": "Codex - action required"}, "permission"),
        ({"screen": DIALOG}, "permission"),
        ({"hook": "blocked"}, "permission"),
        ({"hook": "waiting"}, "permission"),
        ({"title": "pwsh.exe"}, "no_agent"),
        ({"title": "claude agents"}, "no_agent"),
        ({"title": "bash", "screen": DIALOG}, "permission"),
        ({"title": "bash", "hook": "blocked"}, "no_agent"),
        ({"title": "Claude waiting", "screen": "────\n! "}, "permission"),
        ({"screen": "────\n! "}, "no_agent"),
    ],
)
@pytest.mark.parametrize("front", [POWERSHELL, CODEX])
def test_blocking_evidence_refuses_in_order_of_precedence_and_skips_confirmation(front, evidence, status):
    terminal = Provider(front, **evidence)
    assert (terminal.send(), terminal.calls) == (status, ["observe"])


@pytest.mark.parametrize(
    ("change", "status"),
    [({"title": "powershell.exe"}, "no_agent"), ({"hook": None}, "no_agent"), ({"screen": DIALOG}, "permission")],
)
def test_an_agent_that_exits_or_asks_during_confirmation_gets_nothing(change, status):
    terminal = Provider()
    terminal.during["confirm"] = lambda: vars(terminal).update(change)
    assert (terminal.send(), terminal.writes) == (status, [])


@pytest.mark.parametrize("read", ["observe", "foreground", "confirm"])
@pytest.mark.parametrize("successor", ["pty-3", None])
def test_a_terminal_that_exits_or_is_rebound_during_a_read_is_not_writable(read, successor):
    terminal = Provider()
    terminal.during[read] = lambda: terminal.ptys.update(a=successor)
    assert (terminal.send(), terminal.writes, terminal.calls[-1]) == ("not_writable", [], read)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_write_target_that_differs_from_the_binding_is_not_writable(moment):
    terminal = Provider(CODEX)
    guard = Terminals().guard(terminal, "a")
    if moment == "before":
        terminal.ptys["a"] = "pty-3"
    else:
        terminal.during["write"] = lambda: terminal.ptys.update(a="pty-3")
    assert (sending.deliver(guard, sending.chunks("hello")).status, terminal.writes) == ("not_writable", [])


def test_a_different_recognized_agent_in_the_terminal_suffices():
    assert Provider(beneath=[POWERSHELL, ["gemini.cmd"]]).send() == "sent"
    assert Provider(beneath=[["gemini.cmd"]], screen=DIALOG).send() == "permission"


def test_sends_to_different_terminals_run_side_by_side(before_enter):
    terminal = Provider()
    both_pasted = threading.Barrier(2, timeout=10)
    before_enter.append(both_pasted.wait)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(terminal.send, ["one", "two"], "ab")) == ["sent", "sent"]
    assert (terminal.received("pty-1"), terminal.received("pty-2")) == (pasted("one"), pasted("two"))


def test_a_send_never_starts_inside_another(before_enter, monkeypatch):
    monkeypatch.setattr("permission_system.terminals.sending.LOCK_SECONDS", 0.05)
    terminal, results = Provider(), []
    with ThreadPoolExecutor(1) as pool:
        before_enter.append(lambda: results.append(pool.submit(terminal.send, "two").result()))
        assert terminal.send("one") == "sent"
    assert (results, terminal.received()) == (["not_writable"], pasted("one"))


@pytest.mark.parametrize("text", ["short", "long " * 10_000], ids=["before Enter", "between chunks"])
@pytest.mark.parametrize("change", [{"screen": DIALOG}, {"beneath": []}, {"ptys": {}}])
def test_a_guard_that_fails_part_way_stops_all_further_bytes(text, change):
    terminal = Provider()
    terminal.during["observe"] = lambda: terminal.writes and vars(terminal).update(change)
    assert terminal.send(text) == "partial_submit_failed"
    assert terminal.received() == sending.chunks(text)[0]


def test_a_write_that_raises_is_reported_as_partial_and_not_repeated():
    terminal = Provider()
    terminal.during["write"] = lambda: 1 / 0
    assert (terminal.send(), terminal.calls.count("write")) == ("partial_submit_failed", 1)


def test_a_paste_terminator_in_the_text_is_neutralized():
    terminal = Provider()
    assert terminal.send("a\x1b[201~\ry") == "sent"
    assert terminal.received() == pasted("a␛[201~↵y")


@pytest.mark.parametrize("text", ["", " \r\n\t"])
def test_blank_text_is_empty(text):
    terminal = Provider()
    assert (terminal.send(text), terminal.calls) == ("empty", [])


@pytest.mark.parametrize("hook", [{"hook": None}, {"hook": "done", "hook_age": 1801}])
def test_without_a_fresh_hook_only_a_recognized_process_counts(hook):
    lookalike = Provider(["vim", "claude"], [["vim", "claude"]], title="⠋ Claude Code", screen="⠋ Working\n> ", **hook)
    assert (lookalike.send(), lookalike.writes) == ("no_agent", [])
    assert Provider(CODEX, **hook).send() == "sent"
    assert Provider(["npx", "codex"], [CODEX], **hook).send() == "sent"


def test_a_permission_hook_expires_after_half_an_hour():
    assert Provider(CODEX, hook="blocked", hook_age=1790).send() == "permission"
    assert Provider(CODEX, hook="blocked", hook_age=1810).send() == "sent"


def test_a_headless_run_does_not_count_even_with_a_fresh_hook():
    assert Provider(["claude", "-p", "go"], [["claude", "-p", "go"]]).send() == "no_agent"


def test_an_answered_dialog_and_a_second_send_are_evaluated_afresh():
    terminal = Provider(screen=DIALOG)
    assert terminal.send("one") == "permission"
    terminal.screen += "Done.\n> "
    assert [terminal.send("two"), terminal.send("three")] == ["sent", "sent"]
    assert terminal.received() == pasted("two") + pasted("three")


@pytest.mark.parametrize("front", [None, [], OSError()])
def test_a_failed_cheap_read_is_treated_as_a_shell(front):
    assert Provider(front).send() == "sent"
    assert Provider(front, beneath=[]).send() == "no_agent"


@pytest.mark.parametrize("method", ["observe", "holds"])
def test_a_provider_that_cannot_show_its_terminal_is_not_written_to(method):
    terminal = Provider(CODEX)
    setattr(terminal, method, lambda binding: 1 / 0)
    assert (terminal.send(), terminal.writes) == ("not_writable", [])


def test_neither_text_nor_command_lines_are_logged(caplog):
    caplog.set_level(logging.DEBUG)
    assert Provider(OSError("--key secret"), [[*CODEX, "--key", "secret"]]).send("secret") == "sent"
    assert "OSError" in caplog.text
    assert "secret" not in caplog.text


def test_added_agent_names_are_recognized():
    terminal = Provider(["python3", "-m", "aider"], [], hook=None)
    assert terminal.send() == "no_agent"
    assert Terminals([terminal], ["Aider"]).send("scripted", "a", "hello").sent


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (("kitty", "a", "hi"), UnknownTerminal, "provider 'kitty'. There are: pty, scripted, tmux"),
        (("scripted", "z", "hi"), UnknownTerminal, "no scripted terminal 'z'"),
        (("scripted", "a", "é" * 524_289), UnsendableText, "limit of 1,048,576 bytes"),
        (("scripted", "a", "ab\udcff"), UnsendableText, "UTF-8 at character 3"),
        (("scripted", "a", "\n !rm -r ."), UnsendableText, "shell command"),
    ],
    ids=["provider", "target", "size", "encoding", "command"],
)
def test_a_bad_request_gets_an_error_that_names_the_cause(arguments, error, words):
    terminal = Provider()
    with pytest.raises(error, match=words):
        Terminals([terminal]).send(*arguments)
    assert terminal.writes == []


def test_mistakes_in_registration_are_named():
    with pytest.raises(TerminalError, match="object lacks: name, bind"):
        Terminals([object()])
    with pytest.raises(TerminalError, match="'bash' cannot be an agent's name"):
        Terminals(agent_names=["bash"])


@pytest.mark.parametrize(
    ("screens", "status"), [(["half a redraw", "> "], "sent"), (["> draft", "> "] * 4, "not_writable")]
)
def test_one_bad_look_at_the_input_line_takes_two_good_ones_in_a_row(screens, status):
    terminal = Provider(CODEX, screen=screens[0])
    later = iter(screens[1:])
    terminal.during["observe"] = lambda: setattr(terminal, "screen", next(later, terminal.screen))
    assert terminal.send() == status
