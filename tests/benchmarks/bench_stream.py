"""The stream across processes: how soon a listener elsewhere hears a prompt, and what listeners cost a call."""

import operator
import queue
import statistics
import time
from contextlib import ExitStack, contextmanager
from functools import partial

from benchmarks.bench_ledger import answer_each
from benchmarks.figures import Figure, elapsed_ms
from permission_system import PermissionSystem, Policy
from support.gating import DECIDED
from support.ledgers import PROCESSES, Rig
from support.postgres import Postgres, programs

LISTENERS = 10
CALLS = 1500
PROMPTS = 200


def measure(scale):
    yield prompt_to_listener("SQLite", None)
    if programs():
        with Postgres(durable=True) as server:
            yield prompt_to_listener("PostgreSQL", server.new_database())
    with ExitStack() as stack:
        pipes = [stack.enter_context(started(listen, None)) for _ in range(LISTENERS)]
        yield call_with_listeners("other processes", partial(listening_in, pipes, DECIDED, CALLS), scale)
    yield call_with_listeners("its own process", listening_here, scale)


def prompt_to_listener(database, url):
    """Both times begin before the write that the other process is to hear of."""
    asked, woken = [], []
    with (
        Rig(url) as rig,
        started(answer_each, url) as answerer,
        started(listen, url) as listener,
        listening_in([listener], "prompts:opened", PROMPTS) as heard,
    ):
        for _ in range(PROMPTS):
            time.sleep(0.003)  # until the others wait again
            asked.append(time.time())
            waiter = rig.ask(timeout=600)
            time.sleep(0.003)
            answerer.send([waiter.prompt.identity])
            waiter.future.result()
            woken.append(time.time() - answerer.recv())
    took, baseline = (statistics.median(each) * 1000 for each in (map(operator.sub, heard, asked), woken))
    name = f"{database}: prompt in one process to a listener in another"
    return Figure(name, "library", took, "ms", baseline, "answer to its waiter", at_most=2)


def call_with_listeners(where, listening, scale):
    """Rounds with and without listeners take turns, so that both meet the same noise."""
    policy = Policy.from_dict({"permission": {"bash": {"*": "ask", "git status *": "allow"}}})
    with PermissionSystem(policy, installed_plugins=False) as system, system.session() as session:

        def calls():
            return [elapsed_ms(session.authorize, "bash", {"command": f"git status {each}"}) for each in range(CALLS)]

        alone, heard = [], []
        for _ in range(5 * min(scale, 3)):
            alone += calls()
            with listening(system):
                heard += calls()
    name = f"a call that a rule settles, with {LISTENERS} listeners in {where}"
    return Figure(name, "library", statistics.median(heard), "ms", statistics.median(alone), "with none", at_most=1.1)


@contextmanager
def listening_here(system):
    heard = [[] for _ in range(LISTENERS)]
    stops = [system.events.on(DECIDED, each.append, everywhere=True) for each in heard]
    yield
    system.events.flush(60)
    assert {len(each) for each in heard} == {CALLS}
    for stop in stops:
        stop()


@contextmanager
def listening_in(pipes, channel, count, _system=None):
    """Yields a list, which afterwards has the times at which the last listener heard the events."""
    times = []
    for pipe in pipes:
        pipe.send(channel)
    for pipe in pipes:
        pipe.recv()
    yield times
    for pipe in pipes:
        pipe.send(count)
    for pipe in pipes:
        times[:] = pipe.recv()


@contextmanager
def started(work, url):
    mine, theirs = PROCESSES.Pipe()
    process = PROCESSES.Process(target=work, args=(url, theirs), daemon=True)
    process.start()
    try:
        yield mine
    finally:
        process.kill()


def listen(url, pipe):
    system = PermissionSystem(Policy.from_dict({}), ledger=url, installed_plugins=False)
    times = queue.SimpleQueue()
    while True:
        stop = system.events.on(pipe.recv(), lambda _: times.put(time.time()), everywhere=True)
        pipe.send("ready")
        heard = [times.get(timeout=60) for _ in range(pipe.recv())]
        stop()
        pipe.send(heard)
