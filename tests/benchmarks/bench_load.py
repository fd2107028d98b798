"""Load through the public library, audited: a crowd of waiting agents, prompts a second, and a long life."""

import gc
import statistics
import threading
import time
from contextlib import ExitStack, contextmanager

import psutil

from benchmarks.figures import Figure, elapsed_ms
from permission_system import Answer, PermissionSystem, config
from support import eventually
from support.gating import bash, policy
from support.ledgers import PROCESSES
from support.postgres import Postgres, programs
from support.proxy import Proxy

DECISIONS = 100_000  # so a million at ten times the size
BUSY_AGENTS = 50
BUSY = f"{BUSY_AGENTS} agents' prompts opened, and answered by another process"
SEVERAL = 4  # answerers
ROUNDS = 5
MEBIBYTE = 2**20


def measure(scale):
    yield from crowd("SQLite", None, scale, at_least=500)
    if programs():
        with Postgres(durable=True) as server:
            yield from crowd("PostgreSQL", server.new_database(), scale)
            yield from beside_sqlite(server, scale)
            yield from at_a_distance(server, scale)
    else:
        with busy(None) as rate:
            yield Figure(f"SQLite: {BUSY}", "library", rate(40 * scale), "prompts/s", at_least=500)
    yield from long_life(DECISIONS * scale)


def crowd(database, url, scale, **target):
    size = 1000 * scale
    with system_on(url) as system, sessions_of(system, size) as sessions:
        join = ask(sessions, calls=1)
        eventually(lambda: system.inbox.pending(limit=1).total == size, 60 * scale)
        name = f"{database}: {size:,} agents waiting at once"
        yield Figure(name, "library", busy_percent(), "% of a core", at_most=5 * scale)
        with answerers(url) as at_work:
            at_work.set()
            rate = size / elapsed_ms(join) * 1000
        yield Figure(f"{name}, answered by another process", "library", rate, "prompts/s", **target)


def beside_sqlite(server, scale):
    """PostgreSQL flushes each commit to the disk, and SQLite does not. The last row shows what that costs."""
    url = server.new_database()
    unflushed = f"{server.new_database()}%20-csynchronous_commit%3Doff"
    with busy(None) as on_sqlite, busy(url) as on_postgres, busy(unflushed) as on_unflushed:
        sqlite, postgres, without_flush = in_turns([on_sqlite, on_postgres, on_unflushed], 6 * scale)
    yield Figure(f"SQLite: {BUSY}", "library", sqlite, "prompts/s", at_least=500)
    yield Figure(f"PostgreSQL: {BUSY}", "library", postgres, "prompts/s", sqlite, "SQLite", at_least=0.8)
    yield Figure(
        "PostgreSQL: the same with synchronous_commit off", "library", without_flush, "prompts/s", sqlite, "SQLite"
    )


def at_a_distance(server, scale):
    """An answer waits for four round trips in a row, so one answerer cannot keep the rate up. Several can."""
    for count, at_least in ((1, 0.35), (SEVERAL, 0.7)):
        with (
            proxied(server.new_database(), 0) as (near, _),
            proxied(server.new_database(), 0.001) as (far, round_trips),
            busy(near, count) as on_near,
            busy(far, count) as on_far,
        ):
            calls = (1 + count) * scale
            round_trips()
            without_delay, rate = in_turns([on_near, on_far], calls)
            made, prompts = round_trips(), BUSY_AGENTS * calls * ROUNDS
        name = f"PostgreSQL: {BUSY_AGENTS} agents, {count} answering, 1 ms added to each round trip"
        yield Figure(name, "library", rate, "prompts/s", without_delay, "no delay", at_least=at_least)
        if count == 1:
            name = "PostgreSQL: round trips for a prompt, of agent and answerer together"
            yield Figure(name, "library", len(made) / prompts, "round trips", at_most=12)
            yield Figure("PostgreSQL: those under the lock", "library", sum(made) / prompts, "round trips", at_most=0.5)


def in_turns(rates, calls):
    """The median of each rate, over rounds in which they take turns."""
    rounds = [[rate(calls) for rate in rates] for _ in range(ROUNDS)]
    return map(statistics.median, zip(*rounds, strict=True))


@contextmanager
def busy(url, answering=1):
    """Yields a function that has each agent make some calls, and returns the prompts a second."""

    def rate(calls):
        at_work.set()
        milliseconds = elapsed_ms(lambda: ask(sessions, calls)())
        at_work.clear()
        return BUSY_AGENTS * calls / milliseconds * 1000

    with system_on(url) as system, answerers(url, answering) as at_work, sessions_of(system, BUSY_AGENTS) as sessions:
        rate(1)  # which connects, and lists the sessions in the ledger
        yield rate


def long_life(decisions):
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

        early, late = resident_after(0, decisions // 10), resident_after(decisions // 10, decisions)
        log = (config.state_dir() / "ledger.db-wal").stat().st_size / MEBIBYTE
    yield Figure(f"memory after {decisions:,} decisions", "library", late, "MiB", early, "after a tenth", at_most=1.05)
    yield Figure("the ledger's write-ahead log by then", "library", log, "MiB", at_most=16)


def call(number):
    if number % 200 == 0:
        return bash(f"./job-{number}")
    return bash(f"ls file-{number}") if number % 10 == 0 else ("read", {"path": f"file-{number}"})


def system_on(url):
    return PermissionSystem(policy(), installed_plugins=False, ledger=url)


@contextmanager
def sessions_of(system, count):
    sessions = [system.session(ui="inbox") for _ in range(count)]
    yield sessions
    for session in sessions:
        session.close()


def ask(sessions, calls):
    """Each session asks on a thread. Returns a function that returns once all their calls have been allowed."""
    allowed = []

    def act(session):
        allowed.extend(session.authorize(*bash(f"git push origin {number}")).allowed for number in range(calls))

    def join():
        for thread in threads:
            thread.join()
        assert allowed == [True] * len(sessions) * calls

    threads = [threading.Thread(target=act, args=(session,), daemon=True) for session in sessions]
    for thread in threads:
        thread.start()
    return join


def busy_percent():
    time.sleep(0.5)
    began = time.process_time()
    time.sleep(2)
    return (time.process_time() - began) / 2 * 100


@contextmanager
def running(work, *arguments):
    """Runs `work(pipe, *arguments)` in another process. Yields the first thing that it sends, and the pipe."""
    mine, theirs = PROCESSES.Pipe()
    process = PROCESSES.Process(target=work, args=(theirs, *arguments), daemon=True)
    process.start()
    theirs.close()
    try:
        yield mine.recv(), mine
    finally:
        process.kill()
        process.join()


@contextmanager
def answerers(url, count=1):
    """Yields an event. They answer while it is set."""
    at_work = PROCESSES.Event()
    with ExitStack() as stack:
        for number in range(count):
            stack.enter_context(running(answer_all, url, at_work, number, count))
        yield at_work


def answer_all(pipe, url, at_work, number, count):
    """One prompt after another. Several answerers divide the prompts among them."""
    inbox = system_on(url).inbox
    pipe.send("ready")
    while at_work.wait():
        prompts = [each for each in inbox.pending().items if int(each.ref, 16) % count == number]
        for prompt in prompts:
            inbox.answer(prompt.identity, Answer.allow(), by="bench")
        if not prompts:
            time.sleep(0.001)


@contextmanager
def proxied(url, delay):
    """Yields the URL through a proxy, and a function that gives the round trips since its last call."""
    with running(serve_proxy, url, delay) as (through, pipe):
        yield through, lambda: pipe.send(None) or pipe.recv()


def serve_proxy(pipe, url, delay):
    with Proxy(url, delay) as proxy:
        pipe.send(proxy.url)
        while True:
            pipe.recv()
            made, proxy.round_trips = proxy.round_trips, []
            pipe.send(made)
