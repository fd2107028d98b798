import time
from concurrent.futures import ThreadPoolExecutor

from permission_system.inbox.models import Answer
from permission_system.ledger import journal, upkeep
from permission_system.ledger.clients import Follower
from support import eventually, owners
from support.ledgers import PROCESSES, Rig


def test_every_follower_gets_every_event_of_racing_processes_once_and_in_order(rig):
    start, total = journal.head(rig.ledger), 3 * (2 * 40 + 4)

    def follow(_):
        events = []
        with Follower(rig.ledger, start) as follower:
            while len(events) < total:
                page = follower.read(30)
                assert page.events
                events += page.events
        return events

    with ThreadPoolExecutor(3) as threads:
        followed = threads.map(follow, range(3))
        for name in "abc":
            PROCESSES.Process(target=owners.ask_many, args=(rig.url, name, 40)).start()
        first, *others = followed
    assert [event.cursor for event in first] == list(range(start + 1, start + total + 1))
    assert others == [first, first]
    assert [event.channel for event in first if event.session_id == "a"][2:-2] == [
        "prompts:opened",
        "prompts:closed",
    ] * 40


def test_follower_is_woken_by_a_notification_and_by_an_interruption(rig, monkeypatch):
    monkeypatch.setattr("permission_system.ledger.clients.SWEEP_EVERY", 3600)
    with Follower(rig.ledger) as follower, ThreadPoolExecutor(1) as threads:
        assert follower.read(0.02).events == ()
        page = threads.submit(follower.read, 60)
        ref = rig.ask().prompt.ref
        assert [event.payload["promptId"] for event in page.result(20).events] == [ref]
        page = threads.submit(follower.read, 60)
        follower.interrupt()
        assert page.result(20).events == ()


def test_follower_sees_a_killed_owners_prompt_close(rig):
    process, identity = rig.spawn(owners.ask)
    with Follower(rig.ledger) as follower:
        rig.kill(process)
        closed = follower.read(20).events[0].payload
    assert (closed["promptId"], closed["why"]) == (identity.prompt_id, "owner_gone")


def test_cursor_that_was_pruned_or_never_issued_is_a_gap(rig):
    for _ in range(3):
        rig.ask().cancel()
    head = journal.head(rig.ledger)
    upkeep.prune(rig.ledger, keep_events=2)
    assert [event.cursor for event in journal.read(rig.ledger, head - 2).events] == [head - 1, head]
    upkeep.prune(rig.ledger, keep_seconds=0)
    assert not journal.read(rig.ledger, head).gap
    for cursor in (0, head - 2, head + 1, -1, 2**62, 10**30):
        assert journal.read(rig.ledger, cursor).to_wire() == {"events": [], "cursor": head, "gap": True}


def test_pruning_takes_what_settled_long_ago_and_nothing_open(rig):
    asked = rig.ask()
    rig.ask().cancel()
    rig.steering.stop("s", message_id=rig.steering.steer("s", "retracted").message_id)
    queued = rig.steering.steer("s", "queued")
    upkeep.prune(rig.ledger)
    assert rig.inbox.history().total == rig.steering.history().total == 1
    upkeep.prune(rig.ledger, keep_seconds=0)
    assert rig.inbox.history().total == rig.steering.history().total == 0
    assert rig.steering.snapshot("s").tickets == (queued,)
    assert rig.inbox.answer(asked.prompt.identity, Answer.allow(), by="ada").state == "answered"


def test_idle_sqlite_owner_stops_looking_at_the_database(tmp_path, monkeypatch):
    monkeypatch.setattr("permission_system.ledger.owner.TICK", 0.01)
    with Rig(f"sqlite:///{tmp_path}/ledger.db") as rig:
        uses = []
        start = rig.ledger._start
        monkeypatch.setattr(rig.ledger, "_start", lambda first: uses.append(1) or start(first))

        def is_quiet():
            uses.clear()
            time.sleep(0.1)
            return not uses

        for _ in range(2):
            asked = rig.ask()
            uses.clear()
            eventually(lambda: len(uses) > 3)
            asked.cancel()
            eventually(is_quiet)
