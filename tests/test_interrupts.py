"""Ctrl-C at every step of the main thread at which a signal handler can run: a function's start, a C call's end."""

import itertools
import sqlite3
import threading
from contextlib import closing, suppress

import pytest

from permission_system import Answer, PermissionSystem, hookimpl
from permission_system.concurrency import shielded, shielded_context
from permission_system.config.settings import Settings
from permission_system.events.bus import EventBus
from permission_system.plugin_manager.registry import Registry
from support import eventually
from support.interrupts import interrupt_at
from support.ledgers import Rig

# An interrupt inside pydantic's own type checks is printed, and goes no further.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def at_every_step(work):
    """Yields after each interrupt."""
    kept = []
    for step in itertools.count():
        if not interrupt_at(step, work, kept):
            break
        yield
    assert len(kept) > 5


@pytest.fixture
def rig(tmp_path):
    with Rig(f"sqlite:///{tmp_path}/ledger.db") as made:
        # So that models are built and statements compiled, and the steps are the same each time.
        made.inbox.answer(made.ask().prompt.identity, Answer.allow(), by="ada")
        yield made


def assert_unlocked(rig):
    with closing(sqlite3.connect(rig.ledger.backend.where, timeout=30, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
    with rig.ledger.write():
        pass


def test_shielded_work_that_has_begun_runs_to_its_end():
    begun, ended = [], []

    @shielded
    def work():
        begun.append(None)
        threading.Event().wait(0.001)
        ended.append(None)

    for _ in at_every_step(work):
        eventually(lambda: len(begun) == len(ended))


def test_shielded_context_is_left_however_the_statement_ends():
    lock = threading.Lock()

    @shielded_context
    def holding():
        with lock:
            yield

    def work():
        with suppress(ValueError), holding():
            int("not a number")

    for _ in at_every_step(work):
        assert lock.acquire(timeout=30)
        lock.release()


def test_no_interrupt_leaves_a_transaction_open(rig):
    def work():
        with rig.owner.write() as transaction:
            rig.owned.row(transaction)

    for _ in at_every_step(work):
        assert_unlocked(rig)


def test_interrupted_answer_is_either_not_given_or_wakes_its_waiter(rig):
    waiters = [rig.ask()]

    def answer():
        rig.inbox.answer(waiters[-1].prompt.identity, Answer.allow(), by="ada")

    for _ in at_every_step(answer):
        assert_unlocked(rig)
        if rig.inbox.get(waiters[-1].id).closed:
            assert waiters[-1].future.result(30).state == "answered"
            waiters.append(rig.ask())
    assert len(waiters) > 1


def test_interrupted_prompts_leave_deadlines_and_closing_working(rig):
    for _ in at_every_step(lambda: rig.ask(timeout=600).cancel()):
        assert_unlocked(rig)
    assert rig.ask(timeout=0.01).future.result(30).why == "timed_out"
    rig.owned.close()
    assert rig.inbox.pending().total == 0


def test_interrupted_opening_can_be_tried_again(tmp_path):
    def unopened():
        return PermissionSystem(ledger=f"sqlite:///{tmp_path}/ledger.db", installed_plugins=False).session(id="s")

    sessions = [unopened()]
    for _ in at_every_step(lambda: sessions[-1].register()):
        sessions[-1].register().close()
        assert sessions[-1].system.inbox.pending().total == 0
        sessions[-1].system.close()
        sessions.append(unopened())
    sessions[-1].system.close()


def test_no_interrupt_stops_a_listener():
    buses, heard = [EventBus()], []
    buses[0].on("a", heard.append)

    def work():
        buses[-1].emit_and_wait("a", "interrupted", None)
        buses[-1].flush(30)

    for _ in at_every_step(work):
        buses[-1].emit("a", len(buses))
        assert buses[-1].flush(30)
        assert heard[-1] == len(buses)
        buses[-1].close()
        buses.append(EventBus())
        buses[-1].on("a", heard.append)


def test_no_interrupt_stops_plugins_from_being_called():
    class Yes:
        @hookimpl
        def permissions_authorize(self):
            return "allow"

    registry = Registry(EventBus(), Settings())
    registry.add([Yes()])

    def ask():
        return registry.call(*registry.implementations("permissions_authorize"))

    for _ in at_every_step(ask):
        assert ask() == "allow"
