"""Single failures, each forced at the one moment where it matters."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

from permission_hookspecs.events import PromptClosed
from permission_system import Answer, PermissionSystem
from permission_system.concurrency import timeouts
from permission_system.errors import LedgerError
from permission_system.inbox.prompts import Inbox
from permission_system.ledger.clients import Follower
from permission_system.ledger.database import Ledger
from support import eventually, owners
from support.gating import bash, policy
from support.ledgers import Rig, code_of, postgres, refused
from support.proxy import Proxy

# True for the test's own commits, whichever thread makes them, and not for those of the owner's thread.
OURS = ContextVar("ours", default=False)


@pytest.fixture
def database():
    return postgres().new_database()


@pytest.fixture
def proxy(database):
    with Proxy(database) as made:
        yield made


@pytest.fixture
def distant(proxy, database):
    """Its owner is behind the proxy; its clients in other processes are not."""
    with Rig(proxy.url) as rig:
        rig.url = database
        yield rig


def lose_replies(rig, monkeypatch, count=1):
    """To the test's next commit, and to those that follow it on any thread."""
    commit, left = rig.ledger.backend.commit, [None] * count
    OURS.set(True)

    def commit_and_drop(cursor, to_notify):
        commit(cursor, to_notify)
        if left and (len(left) < count or OURS.get()):
            left.pop()
            raise ConnectionResetError("connection lost")

    monkeypatch.setattr(rig.ledger.backend, "commit", commit_and_drop)


@pytest.mark.parametrize("was_connected", [True, False])
def test_silent_server_holds_no_call_past_its_deadline(proxy, monkeypatch, was_connected):
    with PermissionSystem(policy(promptTimeoutMs=100), installed_plugins=False, ledger=proxy.url) as system:
        session = system.session(ui="inbox")
        if was_connected:
            assert session.authorize(*bash("git push")).resolution == "timed_out"
        monkeypatch.setattr(timeouts, "LOCK_TIMEOUT", 3600)  # only the deadline can end a wait
        with ThreadPoolExecutor(100) as threads, proxy.silent():
            calls = [threads.submit(session.authorize, *bash("git push")) for _ in range(100)]
            assert {call.result(30).resolution for call in calls} == {"gate_error"}
        assert session.authorize(*bash("git push")).resolution == "timed_out"


def test_an_event_does_not_wait_behind_a_write_that_is_known_to_be_stuck(distant, monkeypatch):
    owner, written = distant.owner, threading.Event()
    with ThreadPoolExecutor(1) as thread, distant.ledger.write_lock:
        monkeypatch.setattr("permission_system.ledger.database.STUCK_AFTER", 0)
        monkeypatch.setattr(timeouts, "LOCK_TIMEOUT", 0.01)
        thread.submit(owner.write_or_retry, lambda _: None).result(30)
        monkeypatch.setattr(timeouts, "LOCK_TIMEOUT", 3600)
        monkeypatch.setattr(timeouts, "MIN_TIMEOUT", 3600)
        thread.submit(owner.write_event, lambda _: written.set()).result(30)
    assert written.wait(30)


def test_connections_that_a_network_forgot_are_replaced(distant, proxy, monkeypatch):
    monkeypatch.setattr("permission_system.ledger.postgres.PROBE_AFTER", 0.5)
    monkeypatch.setattr("permission_system.ledger.pipeline.LOCK_TIMEOUT", 0)
    asked, listener = distant.ask(), distant.ledger.listen("followers")
    distant.callback(listener.close)
    listener.wait(0)
    proxy.forget()
    assert distant.elsewhere(Inbox).answer(asked.prompt.identity, Answer.allow(), by="ada", wait=60).by == "ada"
    assert asked.future.result(60).state == "answered"
    eventually(lambda: not listener.wait(0))
    monkeypatch.undo()
    distant.ask()
    assert listener.wait(5)


def test_closing_is_announced_once_however_many_replies_are_lost(distant, monkeypatch):
    asked = distant.ask()
    lose_replies(distant, monkeypatch, 3)
    with refused("unavailable"):
        distant.inbox.answer(asked.prompt.identity, Answer.allow(), by="ada")
    assert asked.future.result(30).state == "answered"
    assert len(distant.events(PromptClosed)) == 1


def test_closing_is_announced_once_when_a_commit_in_doubt_had_failed(distant, monkeypatch):
    asked, commit = distant.ask(), distant.ledger.backend.commit
    OURS.set(True)

    def withdraw_and_drop(cursor, to_notify):
        if not OURS.get():
            return commit(cursor, to_notify)
        monkeypatch.undo()
        asked.future.cancel()
        raise ConnectionResetError("connection lost")

    monkeypatch.setattr(distant.ledger.backend, "commit", withdraw_and_drop)
    with refused("unavailable"):
        distant.inbox.answer(asked.prompt.identity, Answer.allow(), by="ada")
    distant.ask()
    assert [event.why for event in distant.events(PromptClosed)] == ["cancelled"]


def test_no_answer_is_taken_up_for_a_prompt_whose_opening_is_in_doubt(distant, monkeypatch):
    write, inbox, codes = distant.owner.write_shared, distant.elsewhere(Inbox), []

    def write_and_hear_late(*arguments):  # as a thread does that stands in line while another commits its job
        try:
            write(*arguments)
        except LedgerError:
            (prompt,) = inbox.pending().items
            codes.append(code_of(inbox.answer, prompt.identity, Answer.allow(), by="ada", wait=30))
            raise

    monkeypatch.setattr(distant.owner, "write_shared", write_and_hear_late)
    lose_replies(distant, monkeypatch)
    with refused("unavailable"):
        distant.ask()
    assert codes == ["not_pending"]


def test_lease_whose_reply_is_lost_is_given_again_to_the_same_turn(distant, monkeypatch):
    turn = distant.turns.begin()
    distant.steering.steer("s", "Use tabs")
    lose_replies(distant, monkeypatch)
    assert turn.lease() == []
    assert [ticket.text for ticket in eventually(turn.lease)] == ["Use tabs"]


def test_session_whose_opening_seemed_to_fail_is_not_left_open(distant, monkeypatch):
    lose_replies(distant, monkeypatch)
    with refused("unavailable"):
        distant.owner.open_session("unheard of")
    eventually(lambda: [session.session_id for session in distant.steering.sessions()] == ["s"])


def test_outage_that_kept_everyone_from_renewing_closes_no_session(database):
    with Rig(database) as rig, Follower(rig.ledger) as follower:
        process, _ = rig.spawn(owners.ask)
        process.kill()
        rig.ledger.backend.begin = _as_if_long_running(rig.ledger.backend)
        with rig.broken("journal"), pytest.raises(LedgerError):
            follower.read(0)
        rig.execute("UPDATE hosts SET renewed = 0")
        assert rig.inbox.pending().total == 1


def _as_if_long_running(backend):
    begin = backend.begin

    def begin_on_old_server(cursor, **options):
        now = begin(cursor, **options)
        backend._server_started = 0
        return now

    backend._server_started = 0
    return begin_on_old_server


def test_session_opened_by_an_owner_taken_for_dead_is_closed_when_it_dies(rig):
    process, _ = rig.spawn(owners.open_session_after_being_taken_for_dead)
    rig.kill(process)
    eventually(lambda: rig.steering.sessions() == [])


def test_answer_that_cannot_be_stored_holds_up_no_other_and_is_taken_up_later(rig):
    failing = threading.Event()

    def store(*_):
        if failing.is_set():
            raise OSError("no room")

    failing.set()
    unlucky, other, inbox = rig.ask(on_answer=store), rig.ask(), rig.elsewhere(Inbox)
    assert inbox.answer(unlucky.prompt.identity, Answer.allow(), by="ada", wait=0).state == "resolving"
    assert inbox.answer(other.prompt.identity, Answer.allow(), by="ada", wait=30).state == "answered"
    assert not unlucky.future.done()
    failing.clear()
    assert inbox.answer(unlucky.prompt.identity, Answer.allow(), by="ada", wait=30).state == "answered"
    assert unlucky.future.result(30).answer == Answer.allow()


def test_answer_is_not_acknowledged_without_its_grant(rig):
    with ThreadPoolExecutor() as thread, PermissionSystem(policy(), installed_plugins=False, ledger=rig.url) as system:
        call = thread.submit(system.session(ui="inbox").authorize, *bash("git push"))
        identity = eventually(lambda: rig.inbox.pending().items)[0].identity
        with rig.broken("grants"), refused("unavailable"):
            rig.inbox.answer(identity, Answer.allow("project"), by="ada")
        assert rig.inbox.answer(identity, Answer.allow("project"), by="ada").state == "answered"
        assert [grant.by for grant in system.grants.all()] == ["ada"]
        assert call.result(30).resolution == "user_approved_for_project"


def test_doorbell_of_an_owner_that_never_registered_is_cleared_away(tmp_path):
    with Rig(f"sqlite:///{tmp_path}/ledger.db") as rig:
        os.mkfifo(tmp_path / "ledger.db-bells/0123456789abcdef")
        rig.ledger.scrub()
        assert set(os.listdir(tmp_path / "ledger.db-bells")) == {"followers", rig.owner.id}


def test_stuck_line_of_writers_fails_together_and_not_one_wait_after_another(tmp_path, monkeypatch):
    with Rig(f"sqlite:///{tmp_path}/ledger.db") as rig, ThreadPoolExecutor(200) as threads, rig.locked():
        monkeypatch.setattr(timeouts, "LOCK_TIMEOUT", 0.5)
        assert set(threads.map(code_of, [rig.ask] * 200, timeout=30)) == {"unavailable"}


def test_long_line_of_writers_is_no_failure_while_it_moves(tmp_path, monkeypatch):
    def write_slowly(_):
        with ledger.write():
            threading.Event().wait(0.02)

    with Ledger(f"sqlite:///{tmp_path}/ledger.db") as ledger, ThreadPoolExecutor(100) as threads:
        monkeypatch.setattr(timeouts, "LOCK_TIMEOUT", 1)
        assert len(list(threads.map(write_slowly, range(100)))) == 100


def test_prompts_wait_for_their_shared_commit_while_the_line_of_writers_moves(tmp_path, monkeypatch):
    def write_slowly():
        with rig.ledger.write():
            moving.set()
            threading.Event().wait(0.02)

    moving = threading.Event()
    with Rig(f"sqlite:///{tmp_path}/ledger.db") as rig, ThreadPoolExecutor(103) as threads:
        rig.ask()
        monkeypatch.setattr(timeouts, "LOCK_TIMEOUT", 1)
        for _ in range(100):
            threads.submit(write_slowly)
        assert moving.wait(30)
        asking = [threads.submit(rig.ask) for _ in range(3)]
        assert [each.result(60).prompt.state for each in asking] == ["pending"] * 3
