import json

import pytest

from permission_system import Answer, PermissionSystem
from permission_system.events.audit import read_entries
from support import eventually
from support.hooks import end_residents

POLICY = {
    "permission": {"*": "allow", "bash": {"*": "allow", "rm *": "deny", "mkdir *": "ask"}, "path": {"*.env": "deny"}}
}


class Approver:
    """The person, in another process than the hook's."""

    def __init__(self, system):
        self.system, self.inbox, self.steering = system, system.inbox, system.steering

    def pending(self):
        return list(self.inbox.pending().items)

    def prompt(self):
        return eventually(self.pending)[0]

    def answer(self, answer=None, prompt=None):
        return self.inbox.answer((prompt or self.prompt()).identity, answer or Answer.allow(), by="tester")

    def edit(self, prompt, **changes):
        """Allow it with other arguments, and a note."""
        return self.answer(Answer.allow(input=prompt.question.input | changes, note="Keep it tidy"), prompt)

    def settled(self, prompt):
        return eventually(lambda: (found := self.inbox.get(prompt.ref)).closed and found.outcome)

    def session(self, id):
        return next((each for each in self.steering.sessions() if each.session_id == id), None)

    def audit(self, count=1):
        return eventually(lambda: len(entries := list(read_entries())) >= count and entries)


@pytest.fixture(autouse=True)
def surroundings(home, existing_ledger, tmp_path, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CLAUDE_PROJECT_DIR", "CLAUDE_CODE_ENTRYPOINT", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("XDG_CONFIG_HOME", "PI_CODING_AGENT_DIR", "COPILOT_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    (tmp_path / "user").mkdir()
    (home / "policy.json").write_text(json.dumps(POLICY))
    yield
    end_residents(home)
    end_residents(tmp_path)


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir(exist_ok=True)
    return folder


@pytest.fixture
def approver():
    with PermissionSystem() as system:
        yield Approver(system)
