"""What a prompt costs on PostgreSQL, and the races that its optimistic transactions must lose."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg.pq import TransactionStatus

from permission_system import Answer, PermissionSystem
from permission_system.concurrency import timeouts
from permission_system.errors import LedgerError
from permission_system.inbox.prompts import Inbox
from permission_system.ledger import entries, journal, owner, sessions
from permission_system.ledger.backend import Conflict
from permission_system.ledger.database import Ledger
from permission_system.ledger.pipeline import PipelinedConnection
from support import eventually, owners
from support.gating import bash, policy
from support.ledgers import Rig, postgres, refused
from support.proxy import Proxy


@pytest.fixture
def url(monkeypatch):
    monkeypatch.setattr(owner, "TICK", 3600)  # which renews the lease, under the lock
    return postgres().new_database()


@pytest.fixture
def trips(monkeypatch):
    """This process's round trips. The reads of an owner's thread are left out, since it also looks unasked."""
    made, send = [], PipelinedConnection._send

    def record(connection, awaited):
        if connection.pgconn.transaction_status != TransactionStatus.IDLE:
            made.append("under the lock")
        elif awaited[-1][0].text == b"COMMIT":
            made.append("commit")
        elif "wake-ups" not in threading.current_thread().name:
            made.append("read")
        return send(connection, awaited)

    monkeypatch.setattr(PipelinedConnection, "_send", record)
    monkeypatch.setattr("permission_system.ledger.postgres.LOCK_WITHIN", 3600)  # however slow this machine is
    return made


def after_next_prefetch(ledger, monkeypatch, meanwhile):
    take = ledger.prefetch

    def take_and_wait(*reads):
        prefetched = take(*reads)
        if "wake-ups" not in threading.current_thread().name:
            monkeypatch.setattr(ledger, "prefetch", take)
            meanwhile()
        return prefetched

    monkeypatch.setattr(ledger, "prefetch", take_and_wait)


def test_an_agent_makes_two_reads_and_three_commits_for_a_prompt(rig, trips):
    inbox = rig.elsewhere(Inbox)
    with ThreadPoolExecutor() as thread, PermissionSystem(policy(), installed_plugins=False, ledger=rig.url) as system:
        session = system.session(ui="inbox")
        for _ in range(2):  # the first lists the session
            trips.clear()
            call = thread.submit(session.authorize, *bash("git push"))
            inbox.answer(eventually(lambda: inbox.pending().items)[0].identity, Answer.allow(), by="ada", wait=30)
            assert call.result(30).allowed
        assert trips == ["read", "read", "commit", "commit", "commit"]


def test_an_answer_is_a_read_and_a_commit_and_then_looks_for_the_owners_move(rig, trips):
    rig.spawn(owners.ask)
    (prompt,) = rig.inbox.pending().items
    eventually(lambda: rig.owner._next_prune)
    trips.clear()
    rig.inbox.answer(prompt.identity, Answer.allow(), by="ada", wait=0)
    assert trips == ["read", "commit", "read"]


def test_while_a_crowd_is_answered_an_opening_shares_the_next_answers_commit(rig, trips, monkeypatch):
    monkeypatch.setattr(owner, "LINGER", 3600)
    first, second, *_ = (rig.ask().prompt.identity for _ in range(owner.CROWD + 1))
    inbox = rig.elsewhere(Inbox)
    inbox.answer(first, Answer.allow(), by="ada", wait=30)
    eventually(lambda: rig.owner._next_prune and not rig.owner._shared._waiting)
    trips.clear()
    with ThreadPoolExecutor() as thread:
        opening = thread.submit(rig.ask)
        eventually(lambda: "read" in trips and rig.owner._shared._waiting)
        inbox.answer(second, Answer.allow(), by="ada", wait=30)
        assert opening.result(30).prompt.state == "pending"
    assert trips == ["read", "commit"]


def test_an_answer_loses_to_one_that_came_after_its_read(rig, monkeypatch):
    asked = rig.ask()
    identity = asked.prompt.identity
    after_next_prefetch(rig.ledger, monkeypatch, lambda: rig.elsewhere(Inbox).answer(identity, Answer.deny(), by="bo"))
    with refused("already_resolved"):
        rig.inbox.answer(identity, Answer.allow("project"), by="ada")
    assert asked.future.result(30).answer == Answer.deny()
    assert len(rig.journal("prompts:closed")) == 1


def test_an_allow_that_was_undone_does_not_replace_the_denial_that_stands(rig, monkeypatch):
    """The owner learns only afterwards that the denial went through."""
    asked, commit = rig.ask(), rig.ledger.backend.commit
    eventually(lambda: rig.owner._next_prune)

    def commit_and_drop(connection, to_notify):
        commit(connection, to_notify)
        if to_notify:
            raise ConnectionResetError("connection lost")

    def deny():
        with monkeypatch.context() as patch, refused("unavailable"):
            patch.setattr(rig.ledger.backend, "commit", commit_and_drop)
            patch.setattr(rig.owner, "_wake_thread", lambda: None)
            rig.inbox.answer(asked.prompt.identity, Answer.deny(), by="ada")

    after_next_prefetch(rig.ledger, monkeypatch, deny)
    with refused("already_resolved"):
        rig.inbox.answer(asked.prompt.identity, Answer.allow(), by="ada")
    rig.ask()
    assert asked.future.result(30).answer == Answer.deny()


def test_a_prompt_is_not_opened_in_a_session_that_was_taken_over_after_its_read(rig, monkeypatch):
    after_next_prefetch(rig.ledger, monkeypatch, lambda: rig.enter_context(Rig(rig.url)))
    with refused("stale_binding"):
        rig.ask()
    assert rig.inbox.pending().total == 0


def test_a_conflict_in_what_the_owner_still_owes_fails_no_caller(rig, monkeypatch):
    def change_the_session_and_owe_a_write():
        rig.execute("UPDATE sessions SET revision = revision + 1")
        rig.owner._backlog[journal.head] = None

    eventually(lambda: rig.owner._next_prune)
    after_next_prefetch(rig.ledger, monkeypatch, change_the_session_and_owe_a_write)
    assert rig.ask().prompt.state == "pending"
    assert rig.inbox.pending().total == 1


def test_a_row_that_appeared_after_the_read_is_a_conflict(rig):
    prefetched = rig.ledger.prefetch(sessions.read_of("new"))
    rig.owner.open_session("new")
    with pytest.raises(Conflict), rig.ledger.write(prefetched) as transaction:
        journal.append(transaction, "test", "new", "{}")
    assert rig.journal("test") == []


def test_a_conflict_undoes_a_transaction_that_goes_out_in_parts(rig):
    asked = rig.ask()
    with Ledger(rig.url) as ledger:
        prefetched = ledger.prefetch(entries.read_of(asked.id))
        asked.cancel()

        def write(*prefetched):
            with ledger.write(*prefetched) as transaction:
                for _ in range(3):
                    journal.append(transaction, "test", "s", f'{{"text": "{"x" * 9000}"}}')

        with pytest.raises(Conflict):
            write(prefetched)
        write()
    assert len(rig.journal("test")) == 3


def test_an_optimistic_transaction_that_cannot_get_the_lock_is_a_conflict(rig):
    eventually(lambda: rig.owner._next_prune)
    with rig.locked(), pytest.raises(Conflict), rig.ledger.write(rig.ledger.prefetch()) as transaction:
        journal.append(transaction, "test", "s", "{}")


def test_nothing_is_written_outside_a_transaction(rig):
    with pytest.raises(LedgerError, match="read-only"):
        rig.ledger.rows("DELETE FROM sessions")


def test_the_journals_times_rise_with_its_numbers(rig, trips):
    with Ledger(rig.url) as ledger, ledger.write(ledger.prefetch()) as transaction:
        rig.ask()
        journal.append(transaction, "test", "s", "{}")
    events = journal.read(rig.ledger, 0).events
    assert events[-1].channel == "test"
    assert events[-1].time > events[-2].time


def test_a_commit_that_was_given_up_on_does_not_land_later(url, monkeypatch):
    waiting = "SELECT 1 FROM pg_stat_activity WHERE pid = :pid"
    with Proxy(url) as proxy, Ledger(proxy.url) as distant, Ledger(url) as near:
        ((pid,),) = distant.rows("SELECT pg_backend_pid()")
        monkeypatch.setattr(timeouts, "MIN_TIMEOUT", 0.01)
        with proxy.silent(), timeouts.within(0), pytest.raises(LedgerError), distant.write(distant.prefetch()) as write:
            journal.append(write, "test", "s", "{}")
        eventually(lambda: not near.rows(waiting, pid=pid))
        assert journal.head(near) == 0
