import os
import shutil
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from permission_system.terminals.providers import TmuxProvider
from permission_system.terminals.sending import Terminals
from support import eventually
from support.stand_in import StandIn, on_pty
from support.tmux import Tmux


@pytest.fixture
def before_enter(monkeypatch):
    """A list of things to do in place of the pause between a paste and its Enter."""
    actions = []

    def pause(*_):
        for action in actions:
            action()
        return 0

    monkeypatch.setattr("permission_system.terminals.sending.pause", pause)
    return actions


@pytest.fixture
def agent(tmp_path):
    return StandIn(tmp_path)


@pytest.fixture
def tmux():
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    with Tmux() as server:
        yield server


@dataclass
class RealTerminal:
    terminals: Terminals
    provider: object
    target: str
    type: object

    def send(self, text):
        return self.terminals.send(self.provider, self.target, text).status

    def observe(self):
        guard = self.terminals.guard(self.provider, self.target)
        return guard.provider.observe(guard.binding)

    def wait_for(self, text):
        eventually(lambda: text in self.observe().screen)


@pytest.fixture(params=["pty", "tmux"])
def start(request, tmp_path, before_enter):
    """Runs a command in a real terminal of each kind."""
    terminals = Terminals()

    def in_tmux(*argv):
        tmux = request.getfixturevalue("tmux")
        pane = tmux.start(*argv, cwd=tmp_path)
        return RealTerminal(terminals, TmuxProvider(tmux.socket), pane.id, pane.type)

    def on_held_pty(*argv):
        master = stack.enter_context(on_pty(*argv, cwd=tmp_path))
        handle = stack.enter_context(terminals.hold(master))
        return RealTerminal(terminals, "pty", handle.name, lambda text: os.write(master, text.encode()))

    with ExitStack() as stack:
        yield in_tmux if request.param == "tmux" else on_held_pty
