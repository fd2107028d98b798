"""A forwarded round trip and an idle parent, beside the pi extension; and what listeners cost."""

import statistics
import sys
import tempfile
import threading
import time

import psutil

from benchmarks.figures import Figure, elapsed_ms, median_ms
from permission_system import Answer
from support import COMMAND
from support.gating import DECIDED, PROMPTED, Talker, bash, gate
from support.peer import absence, pi

PARENT = """
import json, sys
from permission_system import Answer, PermissionSystem, Policy

with PermissionSystem(Policy.from_dict({})) as system, system.session(ui=lambda _: Answer.allow()) as session:
    print(json.dumps(session.child_env(agent="worker")), flush=True)
    sys.stdin.read()
"""
IDLE_SECONDS = 10


def measure(scale):
    calls = [bash(f"make target-{number} " + "-j2 " * (scale - 1)) for number in range(300 * scale)]
    with tempfile.TemporaryDirectory() as home, Talker([sys.executable, "-c", PARENT]) as parent:
        with gate(environment=parent.hear()) as (child, _):
            assert child.authorize(*calls[0]).resolution == "user_approved"
            trip = median_ms(lambda call: child.authorize(*call), calls)
        if absence():
            yield Figure("forwarded round trip (no peer here)", "library", trip, "ms")
            return
        with pi(home, "parent", "p") as peer, pi(home, "child", "p") as peers_child:
            peer.hear()
            peers_trip = statistics.median(peers_child.authorize(*call)["ms"] for call in calls[:12])
            yield Figure("forwarded round trip", "library", trip, "ms", peers_trip, "pi", at_most=1 / 50)
            if scale == 1:
                yield from idle(parent, peer)
    yield from stuck_listener()


def idle(parent, peer):
    with Talker([*COMMAND, "run", "--inbox", "--", "sh", "-c", "echo 0; cat"]) as run:
        run.hear()
        time.sleep(3)
        processes = [psutil.Process(each.process.pid) for each in (parent, run, peer)]
        before = [cpu_seconds(process) for process in processes]
        time.sleep(IDLE_SECONDS)
        *ours, peers = ((cpu_seconds(p) - b) / IDLE_SECONDS * 100 for p, b in zip(processes, before, strict=True))
        for interface, share, process in zip(("library", "command line"), ours, processes, strict=False):
            yield Figure("idle parent, CPU", interface, share, "% of a core", peers, "pi", at_most=1)
            yield Figure("idle parent, memory", interface, process.memory_info().rss / 1e6, "MB", at_most=80)


def cpu_seconds(process):
    """On Linux from the process's CPU clock, since the usual counters tick only every 10 ms."""
    return time.clock_gettime((~process.pid << 3) | 2) if sys.platform == "linux" else sum(process.cpu_times()[:2])


def stuck_listener():
    release = threading.Event()
    with gate(lambda _: Answer.allow()) as (session, _):
        usual = median_ms(lambda call: session.authorize(*call), [bash("make")] * 20)
        for channel in (PROMPTED, DECIDED):
            session.system.events.on(channel, lambda _: release.wait())
        delay = elapsed_ms(session.authorize, *bash("make")) - usual
        release.set()
    yield Figure("delay of one prompt by a stuck listener", "library", delay, "ms", at_most=50)
