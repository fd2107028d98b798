"""A tmux server of the test's own, for driving programs in a real terminal.

with Tmux() as tmux:
    pane = tmux.start(*COMMAND, "inbox")
    pane.wait_for("Permission required")
    pane.keys("y", "Enter")
"""

import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

needs_tmux = pytest.mark.skipif(shutil.which("tmux") is None, reason="tmux is not installed")


class Tmux:
    """Panes inherit the environment as it is at the first `start`, and stay readable after their program exits."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="tmux-")  # short: socket paths have a length limit
        self.socket = Path(self._folder.name, "socket")
        self._settings = Path(self._folder.name, "tmux.conf")
        self._settings.write_text(
            "set -g remain-on-exit on\nset -g status off\nset -s escape-time 0\nset -g default-shell /bin/sh\n"
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.run("kill-server", check=False)
        self._folder.cleanup()

    def run(self, *arguments, check=True):
        """Run one tmux command and return what it printed."""
        done = subprocess.run(
            ["tmux", "-u", "-S", self.socket, "-f", self._settings, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=30,
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout.removesuffix("\n")

    def start(self, *command, cwd=None, env=None, width=100, height=30):
        """Run a command in a new pane. A single string goes to /bin/sh; `env` adds to the environment."""
        variables = [word for name, value in (env or {}).items() for word in ("-e", f"{name}={value}")]
        place = ["-c", cwd or os.getcwd(), "-x", width, "-y", height]
        return Pane(self, self.run("new-session", "-d", "-P", "-F", "#{pane_id}", *place, *variables, "--", *command))


@dataclass(frozen=True)
class Pane:
    tmux: Tmux
    id: str

    def keys(self, *keys):
        """Press keys by their tmux names: "y", "Enter", "C-c", "Down"."""
        self.tmux.run("send-keys", "-t", self.id, "--", *keys)

    def type(self, text):
        self.tmux.run("send-keys", "-t", self.id, "-l", "--", text)

    def capture(self, *, history=False, colours=False):
        """What the pane shows, with wrapped lines joined."""
        options = ["-S", "-"] * history + ["-e"] * colours
        return self.tmux.run("capture-pane", "-p", "-J", "-t", self.id, *options)

    def show(self, variable):
        """One of tmux's format variables, such as pane_pid or pane_tty."""
        return self.tmux.run("display-message", "-p", "-t", self.id, f"#{{{variable}}}")

    def wait_for(self, text, seconds=30, *, history=False):
        """Return the screen once it holds `text`."""
        return self._wait(lambda: text in (screen := self.capture(history=history)) and screen, repr(text), seconds)

    def wait_for_exit(self, seconds=30):
        """Return the exit status of the pane's program."""
        return int(self._wait(lambda: self.show("pane_dead_status"), "exit", seconds))

    def _wait(self, look, what, seconds):
        deadline = time.monotonic() + seconds
        while not (found := look()):
            assert time.monotonic() < deadline, f"no {what} after {seconds} s; the pane shows:\n{self.capture()}"
            time.sleep(0.02)
        return found
