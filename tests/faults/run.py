"""Run agents, answerers, steerers and servers on one database, kill them, break the database, and check the outcome.

Meanwhile agents race to resume the same keyed calls and paused runs, one forks and gets Ctrl-C, and grants and tokens
are revoked.

It prints a summary as JSON, and exits with 1 if a promise was broken. The seed fixes the faults and each process's
choices, but not how they interleave.
"""

import argparse
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from faults import checker, notes, remains
from faults.actors import Answerer, ForkingOwner, FrameworkRunner, ResumingOwner, Revoker, Steerer
from faults.outages import SITES
from support.server import Server

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["httpx", "httpcore", "psycopg"]
    + [f"permission_system.{name}" for name in ("system", "gate.ask_keyed", "steering.client")]
)
NAMESPACES = (["unshare", "--mount"], ["unshare", "--mount", "--map-current-user", "--keep-caps"])


class Cast(ExitStack):
    """The processes. Each that is killed is replaced at once."""

    def __init__(self, folder, site, seed):
        super().__init__()
        self._folder, self._site, self._seed = folder, site, seed
        self._note = notes.Notebook(folder, "killer")
        self._lives = Counter()
        self._running = {}

    def start(self):
        self._servers = [Server() for _ in range(self._site.servers)]
        for server in self._servers:
            reserved = self.enter_context(socket.socket())  # so that no other program gets it while the server is dead
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("127.0.0.1", 0))
            server.port = reserved.getsockname()[1]
            self.enter_context(server)
        http = {"urls": [server.url for server in self._servers], "token": self._servers[0].token}
        self._roles = {
            "hasty-owner": (ResumingOwner, {"timeout": 1}),
            "patient-owner": (ResumingOwner, {"timeout": 8}),
            "answerer": (Answerer, {}),
            "http-answerer": (Answerer, http),
            "steerer": (Steerer, {}),
            "http-steerer": (Steerer, http),
        }
        self._victims = [*self._roles, "server"]
        # A killed parent would leave its workers running past the end of the run.
        self._roles |= {"forking-owner": (ForkingOwner, {"timeout": 2}), "revoker": (Revoker, http)}
        self._roles["runner"] = (FrameworkRunner, {})
        self.callback(lambda: [process.kill() for process in self._running.values()])
        for role in self._roles:
            self._start(role)

    def kill_in_turn(self, random):
        """A generator: each step kills one process, and each round of steps each of the victims."""
        while True:
            for role in random.sample(self._victims, len(self._victims)):
                if role == "server":
                    self._kill_server(random.choice(self._servers))
                else:
                    self._running[role].kill()
                    self._reap(role, -signal.SIGKILL)
                    self._note("killed", victim=self._running[role].name, role=role)
                    self._start(role)
                yield

    def finish(self):
        (self._folder / "finish").touch()
        for role in self._roles:
            self._reap(role, 0)

    def _start(self, role):
        self._lives[role] += 1
        (actor, options), name = self._roles[role], f"{role}.{self._lives[role]}"
        process = PROCESSES.Process(target=actor.main, args=(self._folder, name, self._seed, options), name=name)
        process.start()
        self._running[role] = process

    def _reap(self, role, expected):
        process = self._running[role]
        process.join(60)
        if process.exitcode != expected:
            self._note("crashed", error=f"{process.name} ended with {process.exitcode}")

    def _kill_server(self, server):
        if server.process.poll() is not None:
            self._note("crashed", error=f"A server ended by itself: {server.log}")
        server.kill()
        self._note("killed", victim=f"server {server.process.pid}", role="server")
        for _ in range(30):
            with suppress(AssertionError):  # it does not start while the database is down
                return server.start()
        raise AssertionError(server.log)


def cause_outages(site, random, note, is_enough):
    """Every kind once, and more until it is enough."""
    first_round = True
    while True:
        for outage in random.sample(site.outages, len(site.outages)):
            # Later rounds leave the processes longer in peace, so that a slow machine gets through its work.
            for _ in range(random.randint(4, 8) if first_round else 60):
                time.sleep(0.2)
                if not first_round and is_enough():
                    return
            began = time.time()
            outage()
            note("outage", name=outage.__name__, began=began)
        first_round = False


def run(options, folder, disk):
    random = Random(options.seed)
    with SITES[options.database](disk, options.mounts, random) as site:
        os.environ.update(PERMISSION_SYSTEM_HOME=str(disk / "home"), PERMISSION_SYSTEM_LEDGER=site.url)
        note = notes.Notebook(folder, "run")
        with Cast(folder, site, options.seed) as cast, remains.counting() as count:
            cast.start()
            pauses = Random(f"{options.seed} kills")
            kills, killed, done, began = cast.kill_in_turn(pauses), 0, [], time.monotonic()

            def is_enough():
                is_long = time.monotonic() - began > 600
                return done or (count() > options.size and (is_long or not untried(notes.read(folder))))

            with ThreadPoolExecutor(1) as thread:
                outages = thread.submit(cause_outages, site, random, note, is_enough)
                try:
                    while not outages.done() or killed < 7:
                        time.sleep(pauses.uniform(0.1, 1.2))
                        next(kills)
                        killed += 1
                finally:
                    done.append(True)
                outages.result()
            cast.finish()
        remains.write_down(note)


def untried(found):
    """What has yet to happen. A run in which nothing got through, or nothing failed, would prove nothing."""
    wanted = {("decided", each) for each in ("gate_error", "timed_out")}
    wanted |= {("key decided", each) for each in ("pending", "user_approved", "user_denied", "already_used")}
    wanted |= {("revoked", "grant"), ("revoked", "token"), ("tool ran", None), ("forked", None), ("interrupted", None)}
    counting = (note for note in found if note["what"] != "revoked" or note["accepted_before"])
    return wanted - {(note["what"], note.get("resolution") or note.get("kind")) for note in counting}


def summary(found):
    def tally(what, key):
        return dict(Counter(note[key] for note in found if note["what"] == what).most_common())

    return {
        "violations": checker.violations(found),
        "untried": list(untried(found)),
        "prompts": tally("prompt", "state"),
        "tickets": tally("ticket", "state"),
        "decisions": tally("decided", "resolution"),
        "keyed": tally("key decided", "resolution"),
        "resumed": tally("tool ran", "framework"),
        "killed": tally("killed", "role"),
        "outages": tally("outage", "name"),
        "forked": sum(note["what"] == "forked" for note in found),
        "interrupted": sum(note["what"] == "interrupted" for note in found),
        "revoked": Counter(note["kind"] for note in found if note["what"] == "revoked" and note["accepted_before"]),
    }


def enter_mount_namespace():
    """Start this program again where it may mount a file system that nobody else sees. Returns if there is no way."""
    for namespace in NAMESPACES:
        probe = [*namespace, "mount", "-t", "tmpfs", "tmpfs", tempfile.gettempdir()]
        with suppress(OSError):
            if subprocess.run(probe, capture_output=True).returncode == 0:
                os.execvp(namespace[0], [*namespace, sys.executable, *sys.argv, "--mounts"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", choices=SITES)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--size", type=int, default=10_000, help="prompts and tickets (default: %(default)s)")
    parser.add_argument("--keep", type=Path, metavar="NEW_FOLDER", help="keep the processes' notes there")
    parser.add_argument("--mounts", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.mounts:
        enter_mount_namespace()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name in [name for name in os.environ if name.startswith(("PERMISSION_SYSTEM_", "PI_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as disk:
        folder = options.keep or Path(scratch, "notes")
        folder.mkdir(parents=True)
        os.chmod(disk, 0o755)  # PostgreSQL may run as another user
        run(options, folder, Path(disk))
        result = summary(notes.read(folder))
    print(json.dumps(result, indent=1))
    return int(bool(result["violations"]))


if __name__ == "__main__":
    sys.exit(main())
