"""Start-to-exit times of the commands that gate, list, answer and steer, with 20 times `scale` prompts waiting."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.figures import Figure, beside_bare_python, elapsed_ms
from permission_system import PermissionSystem, Policy
from permission_system.concurrency import in_background
from support import COMMAND, eventually

RUNS = 5
BARE = "python -c pass"


def measure(scale):
    with (
        tempfile.TemporaryDirectory() as folder,
        PermissionSystem(Policy.from_dict({"permission": {"*": "ask"}})) as system,
        system.session(folder, ui="inbox") as session,
        session.turn(),
    ):
        waiting = 20 * scale
        for number in range(waiting):
            in_background(session.authorize, "bash", {"command": f"make target{number}"})
        eventually(lambda: system.inbox.pending().total == waiting)
        (policy := Path(folder, "policy.json")).write_text('{"permission": {"*": "allow"}}')
        for name, arguments in {
            "exec, allowed by a rule": ["exec", "--policy", policy, "--", "true"],
            f"inbox --json, {waiting} prompts": ["inbox", "--json"],
            "steer, guarded": ["steer", session.id, "use the other branch", "--wait", "0"],
        }.items():
            took, bare = beside_bare_python([*COMMAND, *arguments], RUNS, check=True, cwd=folder)
            yield Figure(name, "command line", took, "ms", bare, BARE)
        pairs = [
            (ran_ms(*COMMAND, "answer", prompt.ref, "--allow"), ran_ms(sys.executable, "-c", "pass"))
            for prompt in system.inbox.pending(limit=RUNS).items
        ]
        took, bare = map(statistics.median, zip(*pairs, strict=True))
        yield Figure("answer --allow", "command line", took, "ms", bare, BARE)


def ran_ms(*command):
    return elapsed_ms(subprocess.run, command, capture_output=True, check=True)
