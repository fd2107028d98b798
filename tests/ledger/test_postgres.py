"""What only a database server can do to its clients."""

import pytest

from permission_hookspecs.events import PromptClosed
from permission_system.inbox.models import Answer
from permission_system.inbox.prompts import Inbox
from permission_system.ledger.clients import Follower
from permission_system.steering.client import Steering
from support import eventually, owners
from support.ledgers import postgres, refused


@pytest.fixture
def url():
    return postgres().new_database()


def test_callers_and_followers_outlive_dropped_connections(rig):
    asked = rig.ask()
    with Follower(rig.ledger) as follower:
        follower.read(0.01)
        postgres().drop_connections()
        assert rig.elsewhere(Inbox).answer(asked.prompt.identity, Answer.allow(), by="ada", wait=30).state == "answered"
        assert asked.future.result(10).by == "ada"
        assert [event.channel for event in follower.read(10).events] == ["prompts:closed"]


def test_during_a_crash_deadlines_hold_and_afterwards_prompts_are_answerable(rig):
    patient, hurried = rig.ask(), rig.ask(timeout=0.3)
    postgres().stop("immediate")
    try:
        with refused("unavailable"):
            rig.inbox.answer(patient.prompt.identity, Answer.allow(), by="ada")
        assert hurried.future.result(10).why == "timed_out"
    finally:
        postgres().start()
    assert rig.elsewhere(Inbox).answer(patient.prompt.identity, Answer.deny(), by="ada", wait=30).state == "rejected"
    assert rig.inbox.get(hurried.prompt.ref).outcome.why == "timed_out"


def test_commit_whose_reply_is_lost_still_wakes_the_caller_once(rig, monkeypatch):
    asked, commit = rig.ask(), rig.ledger.backend.commit

    def commit_and_drop(cursor, to_notify):
        commit(cursor, to_notify)
        if to_notify:
            monkeypatch.undo()
            raise ConnectionResetError("connection lost")

    monkeypatch.setattr(rig.ledger.backend, "commit", commit_and_drop)
    with refused("unavailable"):
        rig.inbox.answer(asked.prompt.identity, Answer.allow(), by="ada")
    assert asked.future.result(10).answer == Answer.allow()
    assert rig.inbox.answer(asked.prompt.identity, Answer.allow(), by="ada").state == "answered"
    assert len(rig.events(PromptClosed)) == 1


def test_owner_is_alive_while_its_lease_runs_and_a_restart_gives_it_a_new_one(rig):
    process, _ = rig.spawn(owners.ask)
    process.kill()
    process.join()
    assert rig.inbox.pending().total == 1
    rig.execute("UPDATE hosts SET renewed = renewed - 3600")
    postgres().stop()
    postgres().start()
    assert rig.inbox.pending().total == 1
    rig.let_leases_lapse()
    assert rig.inbox.pending().total == 0


def test_owner_taken_for_dead_releases_its_callers_and_carries_on(rig):
    asked = rig.ask()
    rig.elsewhere(owners.Sweeper).close_dead_owners(rig.owner.id)
    assert asked.future.result(10).why == "owner_gone"
    again = rig.ask()
    assert [session.session_id for session in rig.elsewhere(Steering).sessions()] == ["s"]
    assert rig.elsewhere(Inbox).answer(again.prompt.identity, Answer.allow(), by="ada").state == "answered"


def test_idle_owner_keeps_renewing_its_lease(rig, monkeypatch):
    monkeypatch.setattr("permission_system.ledger.owner.TICK", 0.02)
    rig.ledger.backend.lease = 0.1
    rig.replace_owner()
    renewals = set()
    query = f"SELECT renewed FROM hosts WHERE id = '{rig.owner.id}'"
    eventually(lambda: renewals.update(rig.ledger.rows(query)) or len(renewals) > 2)
