"""What other processes do in the ledger's tests. Each function must be importable there."""

import os
import resource
import signal
import threading

from permission_system.inbox.forms import publish_form
from permission_system.inbox.models import Answer, ApprovalQuestion
from permission_system.inbox.prompts import Inbox, open_prompt
from permission_system.ledger import upkeep
from permission_system.ledger.database import Ledger
from permission_system.ledger.owner import Owner
from support.ledgers import code_of


def ask(rig, command="git push"):
    return rig.ask(ApprovalQuestion(tool="bash", input={"command": command})).prompt.identity


def fill_disk(rig):
    """Asks and answers while no file may grow."""
    identity, limits = ask(rig), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    codes = [code_of(ask, rig), code_of(rig.inbox.answer, identity, Answer.allow(), by="ada")]
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    return identity, codes


def publish(rig):
    """Its plugin never replies."""
    form = [{"key": "name"}]
    return publish_form(rig.owned, "deploy", "panel", form, on_submit=lambda _: threading.Event().wait()).identity


def hold_tickets(rig):
    """Leaves one ticket admitted, one leased and one queued."""
    turn = rig.turns.begin("A")
    rig.steering.steer("s", "first", message_id="admitted")
    turn.ack(*turn.lease())
    rig.steering.steer("s", "second", message_id="leased")
    turn.lease()
    rig.steering.steer("s", "third TOKEN=abc123", message_id="queued")
    return rig.owned.epoch


def answer_and_die(url, identity):
    """Killed between the commit and the notification."""
    ledger = Ledger(url)
    commit = ledger.backend.commit
    ledger.backend.commit = lambda cursor, to_notify: (commit(cursor, ()), os.kill(os.getpid(), signal.SIGKILL))
    Inbox(ledger).answer(identity, Answer.allow(), by="ghost")


def race(url, name, identities, barrier, results):
    """Each racer gives an answer of its own, and reports the prompts that it won."""
    with Ledger(url) as ledger:
        inbox, replies = Inbox(ledger), []
        for number, identity in enumerate(identities):
            if number % 50 == 0:
                barrier.wait()
            replies.append(code_of(inbox.answer, identity, Answer.deny(name), by=name, wait=60))
    results.put((name, [getattr(reply, "state", reply) for reply in replies]))


def open_ledger(url, barrier):
    barrier.wait()
    Ledger(url).close()


def ask_many(url, name, count):
    with Ledger(url) as ledger, Owner(ledger, lambda *_: None) as owner:
        owned = owner.open_session(name)
        for _ in range(count):
            open_prompt(owned, ApprovalQuestion(tool="bash", input={}), timeout=None).cancel()


class Sweeper:
    """Does what any client does once an owner's lease has run out."""

    def __init__(self, ledger):
        self._ledger = ledger

    def close_dead_owners(self, owner_id):
        with self._ledger.write() as transaction:
            upkeep.close_dead_owners(transaction, {owner_id})


def open_session_after_being_taken_for_dead(rig):
    Sweeper(rig.ledger).close_dead_owners(rig.owner.id)
    rig.owner.open_session("later")
