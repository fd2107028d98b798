"""The stream across processes: how soon a listener elsewhere hears a prompt, and what listeners cost a call."""

import os
import queue
import signal
import statistics
import time
from contextlib import ExitStack, contextmanager

from benchmarks.bench_ledger import answer_each
from benchmarks.figures import Figure, elapsed_ms
from permission_system import PermissionSystem, Policy
from support.ledgers import PROCESSES, Rig
from support.postgres import Postgres, programs

LISTENERS = 10


def measure(scale):
    yield prompt_to_listener("SQLite", None)
    if programs():
        with Postgres(durable=True) as server:
            yield prompt_to_listener("PostgreSQL", server.new_database())
    yield from calls_with_listeners(scale)


def prompt_to_listener(database, url):
    """Both times begin before the write that the other process is to hear of."""
    with (
        Rig(url) as rig,
        started(answer_each, url) as (_, answerer),
        started(listen, url, "prompts:opened") as (_, listener),
    ):
        listener.recv()

        def both():
            time.sleep(0.002)  # until the others wait again
            began = time.time()
            waiter = rig.ask(timeout=600)
            listener.send(1)
            heard = listener.recv() - began
            time.sleep(0.002)
            answerer.send([waiter.prompt.identity])
            waiter.future.result()
            woken = time.time()
            return heard * 1000, (woken - answerer.recv()) * 1000

        heard, woken = map(statistics.median, zip(*(both() for _ in range(200)), strict=True))
    name = f"{database}: prompt in one process to a listener in another"
    return Figure(name, "library", heard, "ms", woken, "answer to its waiter", at_most=2)


def calls_with_listeners(scale):
    """The listeners are suspended for every other round, so that both sides meet the same noise."""
    policy = Policy.from_dict({"permission": {"bash": {"*": "ask", "git status *": "allow"}}})
    with ExitStack() as stack:
        listeners = [stack.enter_context(started(listen, None, "permissions:decision")) for _ in range(LISTENERS)]
        session = stack.enter_context(PermissionSystem(policy, installed_plugins=False)).session()
        for _, pipe in listeners:
            pipe.recv()

        def calls(sent):
            for process, _ in listeners:
                os.kill(process.pid, sent)
            time.sleep(0.1)
            times = []
            for number in range(500):
                times.append(elapsed_ms(session.authorize, "bash", {"command": f"git status src/{number}"}))
                time.sleep(0.0002)
            return times

        alone, heard = [], []
        for _ in range(4 * min(scale, 3)):
            alone += calls(signal.SIGSTOP)
            heard += calls(signal.SIGCONT)
        for _, pipe in listeners:
            pipe.send(len(alone + heard))
            pipe.recv()  # each has heard every call
    name = f"a call that a rule settles, with {LISTENERS} listeners in other processes"
    yield Figure(name, "library", statistics.median(heard), "ms", statistics.median(alone), "with none", at_most=1.1)


@contextmanager
def started(work, url, *arguments):
    mine, theirs = PROCESSES.Pipe()
    process = PROCESSES.Process(target=work, args=(url, theirs, *arguments), daemon=True)
    process.start()
    try:
        yield process, mine
    finally:
        process.kill()


def listen(url, pipe, channel):
    """Given a number, it waits for that many more events, and says when the last one came."""
    times = queue.SimpleQueue()
    system = PermissionSystem(Policy.from_dict({}), ledger=url, installed_plugins=False)
    system.events.on(channel, lambda _: times.put(time.time()), everywhere=True)
    pipe.send("ready")
    while True:
        pipe.send([times.get(timeout=60) for _ in range(pipe.recv())][-1])
