"""Fixtures for tests that share one real server. Each test has a session of its own in the server's ledger."""

import atexit
import json
import secrets
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from permission_system import PermissionSystem, Policy
from permission_system.inbox.models import ApprovalQuestion
from permission_system.inbox.prompts import open_prompt
from permission_system.ledger.database import Ledger
from permission_system.ledger.owner import Owner
from permission_system.server.tokens import Tokens
from permission_system.steering.turns import Turns
from support import eventually
from support.server import Server

ASK_EVERYTHING = {"permission": {"*": "ask"}}
SERVER_POLICY = {
    "permission": {
        "*": "allow",
        "bash": {"*": "allow", "terraform destroy *": "deny"},
        "path": {"*": "allow", "vault/*": "deny", "~/app/notes/*": "deny"},
        "external_directory": "deny",
    }
}
PUBLIC_URL = "https://inbox.example.com"
PUSH = {"command": "git push"}


@cache
def _shared():
    stack = ExitStack()
    atexit.register(stack.close)
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (home / "policy.json").write_text(json.dumps(SERVER_POLICY))
    (home / "settings.json").write_text(json.dumps({"inboxUrl": PUBLIC_URL}))
    server = stack.enter_context(Server(environment={"PERMISSION_SYSTEM_HOME": str(home)}))
    server.home = home
    server.stack = stack  # a forked child drops its atexit functions, and collecting this would delete the home
    return server


@pytest.fixture
def server(monkeypatch):
    """The test's home is the server's."""
    shared = _shared()
    monkeypatch.setenv("PERMISSION_SYSTEM_HOME", str(shared.home))
    yield shared
    _clear_away(shared)
    assert "Traceback" not in shared.log


def _clear_away(server):
    """A prompt with a key outlives its agent, and a remote session would expire in the middle of a later test."""
    for prompt in pending(server):
        answer(server.http, prompt, action="deny")
    with Ledger(f"sqlite:///{server.home}/state/ledger.db") as ledger:
        for token in (tokens := Tokens(ledger)).all():
            tokens.revoke(token.name)


@pytest.fixture
def owner(server):
    with OwningAgent() as made:
        yield made


class OwningAgent(ExitStack):
    """An owner in this process with one session open, whose id needs quoting in a URL."""

    def __init__(self, url=None):
        super().__init__()
        self.id = f"team/a b?é#{secrets.token_hex(4)}"
        self.ledger = self.enter_context(Ledger(url))
        self.tokens = Tokens(self.ledger)
        self.replace_owner()

    def replace_owner(self):
        self.owner = self.enter_context(Owner(self.ledger, lambda *_: None))
        self.owned = self.owner.open_session(self.id, agent="main", cwd="/pro\u2028ject", project="/project")
        self.turns = Turns(self.owned)

    def ask(self, question=None, **options):
        return open_prompt(self.owned, question or ApprovalQuestion(tool="bash", input=PUSH), timeout=None, **options)

    def token(self, role):
        """A new token's name and secret."""
        name = f"{role}-{secrets.token_hex(4)}"
        return name, self.tokens.create(name, role)


def remote_environment(url, secret):
    return {"PERMISSION_SYSTEM_SERVER": url, "PERMISSION_SYSTEM_TOKEN": secret}


def remote_system(**settings):
    return PermissionSystem(Policy.from_dict(ASK_EVERYTHING | settings), installed_plugins=False)


def pending(server):
    return server.http.get("/api/prompts").json()["items"]


def only_prompt(server):
    (prompt,) = eventually(lambda: pending(server))
    return prompt


def answer(http, prompt, **given):
    """`prompt` is its wire form."""
    return http.post(
        "/api/prompts/answer", json={"identity": prompt["identity"], "answer": given or {"action": "allow"}}
    )


def refusal_of(reply):
    assert set(reply.json()) - {"fields"} == {"code", "message"}, reply.text
    return reply.status_code, reply.json()["code"]
