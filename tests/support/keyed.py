"""An agent whose calls have keys, as one process after another would run it, and the person who answers them."""

from contextlib import ExitStack

import pytest

from permission_system import PermissionSystem
from permission_system.events.audit_search import AuditQuery, search
from permission_system.ledger import journal
from support.gating import policy

REFUND = "refund", {"amount": 500}
ASKS = {"*": "ask"}


@pytest.fixture
def shop(url):
    with Shop(url) as made:
        yield made


class Shop(ExitStack):
    def __init__(self, url):
        super().__init__()
        self.url = url
        self.person = self.system()
        self.inbox = self.person.inbox

    def system(self, rules=ASKS, plugins=(), **settings):
        made = PermissionSystem(policy(rules, **settings), plugins=plugins, installed_plugins=False, ledger=self.url)
        return self.enter_context(made)

    def session(self, rules=ASKS, **options):
        return self.system(rules).session(**{"id": "order-7", "ui": "inbox", **options})

    def run(self, call=REFUND, rules=ASKS, key="k", cwd=".", **options):
        """A program that starts, makes the call and ends."""
        with self.system(rules) as system:
            return system.session(cwd, id="order-7", ui="inbox").authorize(*call, key=key, wait=False, **options)

    def prompt(self):
        (prompt,) = self.inbox.pending().items
        return prompt

    def answer(self, answer):
        return self.inbox.answer(self.prompt().identity, answer, by="ada")

    def events(self, channel):
        return [event.payload for event in journal.read(self.person.ledger, 0).events if event.channel == channel]

    def published(self):
        return [event["resolution"] for event in self.events("permissions:decision")]

    def pass_time(self, seconds):
        """Ages every entry."""
        with self.person.ledger.write() as transaction:
            transaction.run("UPDATE entries SET created = created - :ago, expires = expires - :ago", ago=seconds)
            transaction.run("UPDATE entries SET closed = closed - :ago WHERE closed > 0", ago=seconds)
        self.person.ledger.next_upkeep = 0


def logged():
    return [entry.resolution for entry in reversed(search(AuditQuery()).items)]
