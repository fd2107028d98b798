"""Load through the public library, audited: a crowd of waiting agents, prompts a second, and a million decisions."""

import gc
import threading
import time
from contextlib import contextmanager

import psutil

from benchmarks.figures import Figure, elapsed_ms
from permission_system import Answer, PermissionSystem, config
from support import eventually
from support.gating import bash, policy
from support.ledgers import PROCESSES
from support.postgres import Postgres, programs

DECISIONS = 1_000_000
BUSY_AGENTS = 50
MEBIBYTE = 2**20


def measure(scale):
    yield from figures("SQLite", None, scale, at_least=500)
    if programs():
        with Postgres(durable=True) as server:
            yield from figures("PostgreSQL", server.new_database(), scale)
    if scale == 1:
        yield from long_life()


def figures(database, url, scale, **target):
    with system_on(url) as system:
        crowd = 1000 * scale
        with agents(system, crowd, calls=1) as join:
            eventually(lambda: system.inbox.pending(limit=1).total == crowd, 120)
            name = f"{database}: {crowd:,} agents waiting at once"
            yield Figure(name, "library", busy_percent(), "% of a core", at_most=5 * scale)
            with answerer(url):
                rate = crowd / elapsed_ms(join) * 1000
            yield Figure(f"{name}, answered by another process", "library", rate, "prompts/s", **target)
        calls = 40 * scale
        with answerer(url):
            began = time.perf_counter()
            with agents(system, BUSY_AGENTS, calls) as join:
                join()
                rate = BUSY_AGENTS * calls / (time.perf_counter() - began)
        name = f"{database}: {BUSY_AGENTS} agents' prompts opened, and answered by another process"
        yield Figure(name, "library", rate, "prompts/s", **target)


def long_life():
    """Sessions of two turns and 1,000 decisions, of which 5 are prompted; no two commands are the same."""
    heard = threading.Semaphore(0)
    with system_on(None) as system:
        system.events.on("permissions:decision", lambda _: heard.release())

        def resident_after(first, last):
            for start in range(first, last, 1000):
                with system.session(ui=lambda _: Answer.allow("session")) as session:
                    for half in (start, start + 500):
                        with session.turn():
                            for number in range(half, half + 500):
                                assert session.authorize(*call(number))
                assert all(heard.acquire(timeout=60) for _ in range(1000))
            gc.collect()
            return psutil.Process().memory_info().rss / MEBIBYTE

        early, late = resident_after(0, DECISIONS // 10), resident_after(DECISIONS // 10, DECISIONS)
        log = (config.state_dir() / "ledger.db-wal").stat().st_size / MEBIBYTE
    yield Figure(f"memory after {DECISIONS:,} decisions", "library", late, "MiB", early, "after a tenth", at_most=1.05)
    yield Figure("the ledger's write-ahead log by then", "library", log, "MiB", at_most=16)


def call(number):
    if number % 200 == 0:
        return bash(f"./job-{number}")
    return bash(f"ls file-{number}") if number % 10 == 0 else ("read", {"path": f"file-{number}"})


def system_on(url):
    return PermissionSystem(policy(), installed_plugins=False, ledger=url)


@contextmanager
def agents(system, count, calls):
    """Each is a session on a thread. Yields a function that returns once all their calls have been allowed."""
    allowed = []

    def act(session):
        allowed.extend(session.authorize(*bash(f"git push origin {number}")).allowed for number in range(calls))

    def join():
        for thread in threads:
            thread.join()
        assert allowed == [True] * count * calls

    sessions = [system.session(ui="inbox") for _ in range(count)]
    threads = [threading.Thread(target=act, args=(session,), daemon=True) for session in sessions]
    for thread in threads:
        thread.start()
    yield join
    for session in sessions:
        session.close()


def busy_percent():
    time.sleep(0.5)
    began = time.process_time()
    time.sleep(2)
    return (time.process_time() - began) / 2 * 100


@contextmanager
def answerer(url):
    """Yields as it begins to answer."""
    ready = PROCESSES.Event()
    process = PROCESSES.Process(target=answer_all, args=(url, ready), daemon=True)
    process.start()
    assert ready.wait(60)
    yield
    process.kill()
    process.join()


def answer_all(url, ready):
    inbox = system_on(url).inbox
    ready.set()
    while True:
        prompts = inbox.pending().items
        for prompt in prompts:
            inbox.answer(prompt.identity, Answer.allow(), by="bench")
        if not prompts:
            time.sleep(0.001)
