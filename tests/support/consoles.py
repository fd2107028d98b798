"""Agents that ask, and shells in a real terminal, for the tests of the dialog and the commands."""

import json
import shlex
import sys
from functools import partial
from pathlib import Path

import pytest

from permission_system import PermissionSystem, Policy
from permission_system.concurrency import in_background
from support import COMMAND, eventually
from support.tmux import Tmux

RULES = {"permission": {"*": "ask", "bash": {"*": "ask", "echo *": "allow", "yes": "allow", "rm *": "deny"}}}
PS = shlex.join(COMMAND)
CHOICES = "[y] allow once"

# Asks about each command in turn, as a subagent, and prints what it was told.
ASKER = """
import sys
from permission_system import PermissionSystem
with PermissionSystem() as system, system.session() as session:
    for command in sys.argv[1:]:
        decision = session.authorize("bash", {"command": command})
        print("told", command, decision.resolution, decision.reason or "", flush=True)
"""


def asker(*commands):
    return [sys.executable, "-c", ASKER, *commands]


@pytest.fixture
def project(home, tmp_path, monkeypatch):
    Path(home, "policy.json").write_text(json.dumps(RULES))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def terminal(project):
    """Starts a shell script in a pane, which then shows `status N`."""
    with Tmux() as tmux:

        def start(script, width=80, height=24):
            Path(name := f"script{len(list(project.glob('script*')))}.sh").write_text(script)
            return tmux.start(f'trap : INT; bash {name}; echo "status $?"; sleep 100', width=width, height=height)

        yield start


class Agent:
    """A session in the test's own process, whose prompts wait in the inbox."""

    def __init__(self, session):
        self.session, self.system = session, session.system
        self.options = {}  # of its calls

    def calls(self, tool, /, **input):
        return self._waiting(partial(self.session.authorize, **self.options), tool, input)

    def asks(self, question):
        return self._waiting(self.session.prompt, question)

    def _waiting(self, work, *arguments):
        """The future result, with the prompt as its `prompt`."""
        before = {prompt.ref for prompt in self.system.inbox.pending().items}
        result = in_background(work, *arguments)
        (result.prompt,) = eventually(lambda: [p for p in self.system.inbox.pending().items if p.ref not in before])
        return result


@pytest.fixture
def agent(project):
    with PermissionSystem(Policy.from_dict(RULES)) as system, system.session(ui="inbox", agent="builder") as session:
        yield Agent(session)
