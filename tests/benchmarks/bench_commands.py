"""Start-to-exit times of the everyday commands, with nothing waiting and with 20 times `scale` prompts waiting.

Each run is a new process, and is followed by one of `python -c pass`. The policy extends the starter, as `init` writes
it. The audit log has as many decisions as there are prompts.
"""

import statistics
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.figures import Figure, elapsed_ms
from permission_system import PermissionSystem
from permission_system.cli import BUILT_IN
from permission_system.concurrency import in_background
from support import COMMAND, eventually

RUNS = 11
AT_MOST = 15
ASKS = 3  # the status of `check` for a call that asks


def measure(scale):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*COMMAND, "init"], check=True, capture_output=True)
        timed = partial(figure, folder)
        with PermissionSystem() as system:
            if scale == 1:
                yield from without_prompts(timed, system)
            with system.session(folder, ui="inbox") as session, session.turn():
                yield from with_prompts(timed, system, session, 20 * scale)
            with system.session(folder) as session:
                yield timed("stop", lambda: ["stop", session.id, "--turn", session.turn().id])


def without_prompts(timed, system):
    for words in (["--version"], ["--help"], ["lint"]):
        yield timed(words[0], words)
    slowest = max(BUILT_IN, key=lambda name: timed(name, [name, "--help"], runs=3).score)
    yield timed(f"COMMAND --help, the slowest ({slowest})", [slowest, "--help"])
    assert system.inbox.pending().total == 0  # the ledger now exists, as on any day but the first
    for words in (["inbox", "--json"], ["inbox", "--list"], ["sessions"]):
        yield timed(f"{' '.join(words)}, nothing waiting", words)


def with_prompts(timed, system, session, count):
    def fill():
        for number in range(system.inbox.pending().total, count):
            in_background(session.authorize, "bash", {"command": f"./deploy target{number}"})
        eventually(lambda: system.inbox.pending().total == count)
        return system.inbox.pending(limit=1).items[0].ref

    for number in range(count):
        session.authorize("bash", {"command": f"ls folder{number}"})
    fill()
    for name, words in {
        "exec, allowed by a rule": ["exec", "--", "ls", "-l"],
        "check, allowed": ["check", "git status && git diff | head"],
        f"inbox --json, {count} prompts": ["inbox", "--json"],
        f"inbox --list, {count} prompts": ["inbox", "--list"],
        "inbox REF": ["inbox", fill()],
        "sessions": ["sessions"],
        "steer, guarded": ["steer", session.id, "use the other branch", "--wait", "0"],
        "away": ["away", "off"],
        "log": ["log"],
        "events": ["events"],
        "grants add": ["grants", "add", "npm test *"],
        "grants": ["grants"],
    }.items():
        yield timed(name, words)
    yield timed("check, which asks and looks for a grant", ["check", "git push"], status=ASKS)
    yield timed("answer --allow", lambda: ["answer", fill(), "--allow"])
    grant = partial(system.grants.add, "project", surface="bash", pattern="make *", project=session.project, by="me")
    yield timed("grants revoke", lambda: ["grants", "revoke", grant().id])


def figure(folder, name, words, runs=RUNS, status=0):
    """`words` may be a function, which prepares each run and returns its words."""

    def run(command, status):
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd=folder)
        assert result.returncode == status, result

    commands = ([*COMMAND, *(words() if callable(words) else words)] for _ in range(runs))
    pairs = [(elapsed_ms(run, each, status), elapsed_ms(run, [sys.executable, "-c", "pass"], 0)) for each in commands]
    took, bare = map(statistics.median, zip(*pairs, strict=True))
    return Figure(name, "command line", took, "ms", bare, "python -c pass", at_most=AT_MOST)
