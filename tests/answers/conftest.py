from concurrent.futures import ThreadPoolExecutor

import pytest

from permission_system import PermissionSystem
from permission_system.events.audit_search import AuditQuery, search
from permission_system.testing import EventRecorder
from support import eventually
from support.gating import policy
from support.keyed import Shop
from support.ledgers import url  # noqa: F401

REFUNDS = {
    "*": "ask",
    "refund": [
        "allow",
        {"when": "input.amount > 100", "action": "ask"},
        {"when": "input.amount > 1000", "action": "ask", "approvers": 2},
        {"when": "input.amount > 100000", "action": "deny"},
    ],
    "bash": {"*": "ask", "git push *": "ask", "rm *": "deny"},
}


class Desk:
    """An agent whose calls wait in the inbox, and the people who answer them."""

    def __init__(self, system, pool):
        self.system, self.inbox, self.pool = system, system.inbox, pool
        self.events = EventRecorder(system)
        self.session = system.session(ui="inbox")

    def begin(self, tool, input, session=None, **options):
        options = {"can_edit": True, "can_note": True, **options}
        return self.pool.submit((session or self.session).authorize, tool, input, **options)

    def prompt(self):
        return eventually(lambda: self.inbox.pending().items)[0]

    def answer(self, answer, by="ada"):
        return self.inbox.answer(self.prompt().identity, answer, by=by, wait=60)

    def logged(self):
        return search(AuditQuery()).items[0]


@pytest.fixture
def refunds():
    return REFUNDS


@pytest.fixture
def desk_with():
    systems = []

    def make(given=None, plugins=()):
        systems.append(PermissionSystem(given or policy(REFUNDS), plugins=plugins, installed_plugins=False))
        return Desk(systems[-1], pool)

    with ThreadPoolExecutor(8) as pool:
        yield make
        for system in systems:
            system.close()


@pytest.fixture
def desk(desk_with):
    return desk_with()


@pytest.fixture
def shop():
    with Shop(None) as made:
        yield made


@pytest.fixture
def on_each_database(url):  # noqa: F811
    with Shop(url) as made:
        yield made
