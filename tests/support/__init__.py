"""Helpers shared by the tests and benchmarks."""

import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PEER = ROOT / "tests/peer/run"
COMMAND = [sys.executable, "-m", "permission_system"]


def cli(*arguments, **options):
    """Run the real command in a new process, with no terminal."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, start_new_session=True, **options
    )


def eventually(look, seconds=30):
    """Return the first true result of `look()`, for a change that another process makes."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"still {found!r} after {seconds} s"
        time.sleep(0.01)
    return found
