"""Prompts on the bare ledger: latency, throughput and listing, on SQLite and beside it on PostgreSQL."""

import statistics
import time

from benchmarks.figures import Figure, elapsed_ms, median_ms
from permission_system.inbox.models import Answer
from permission_system.inbox.prompts import Inbox
from permission_system.ledger.database import Ledger
from support.ledgers import PROCESSES, Rig
from support.postgres import Postgres, programs


def measure(scale):
    with Rig(None) as rig:
        yield Figure("SQLite: an idle host", "library", idle_percent(), "% of a core", at_most=0.1)
        yield from figures(rig, "SQLite", scale, has_targets=True)
    if programs():
        with Postgres(durable=True) as server, Rig(server.new_database()) as rig:
            yield from figures(rig, "PostgreSQL", scale, has_targets=False)


def figures(rig, database, scale, has_targets):
    def figure(name, value, unit, **target):
        return Figure(f"{database}: {name}", "library", value, unit, **(target if has_targets else {}))

    def approve(_):
        waiter = rig.ask(timeout=600)
        rig.inbox.answer(waiter.prompt.identity, Answer.allow(), by="bench")
        waiter.future.result()

    yield figure("open, answer and wake in one process", median_ms(approve, range(500 * scale)), "ms", at_most=1)

    mine, theirs = PROCESSES.Pipe()
    answerer = PROCESSES.Process(target=answer_each, args=(rig.url, theirs), daemon=True)
    answerer.start()

    def answer_to_wake():
        waiter = rig.ask(timeout=600)
        mine.send([waiter.prompt.identity])
        waiter.future.result()
        woken = time.time()
        return (woken - mine.recv()) * 1000

    latency = statistics.median(answer_to_wake() for _ in range(200))
    yield figure("answer in one process to wake in another", latency, "ms", at_most=5)

    def answer_a_crowd(size):
        waiters = [rig.ask(timeout=600) for _ in range(size)]
        mine.send([waiter.prompt.identity for waiter in waiters])
        assert all(waiter.future.result().state == "answered" for waiter in waiters)
        mine.recv()

    crowd = 1000 * scale
    rate = crowd / elapsed_ms(answer_a_crowd, crowd) * 1000
    yield figure(f"{crowd:,} waiting at once, answered by another process", rate, "prompts/s", at_least=500)
    answerer.kill()

    pending = (10_000 if has_targets else 2000) * scale
    for _ in range(pending):
        rig.ask()
    pages = [rig.inbox.pending()]
    times = [elapsed_ms(lambda: pages.append(rig.inbox.pending(after=pages[-1].next))) for _ in range(15)]
    yield figure(f"a page of 100 of {pending:,} pending prompts", statistics.median(times), "ms", at_most=100)


def idle_percent():
    time.sleep(2.5)  # until its last tick is over
    began = time.process_time()
    time.sleep(2)
    return (time.process_time() - began) / 2 * 100


def answer_each(url, pipe):
    inbox = Inbox(Ledger(url))
    while True:
        identities = pipe.recv()
        began = time.time()
        for identity in identities:
            inbox.answer(identity, Answer.allow(), by="bench")
        pipe.send(began)
