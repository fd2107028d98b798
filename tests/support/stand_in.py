"""A stand-in for an agent CLI, and real terminals to run it in."""

import os
import shlex
import signal
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress
from pathlib import Path

from support import eventually

# It appends all that it reads to a log. The test drives it through a FIFO: a line is a Python statement.
PROGRAM = r"""
import os, select, signal, sys, termios, tty
signal.alarm(180)  # as a background job it would outlive its terminal
base = os.environ["STAND_IN"]
orders = os.open(base + ".orders", os.O_RDWR)
log = open(base + ".log", "ab", buffering=0)
modes = termios.tcgetattr(0)
tty.setraw(0, termios.TCSANOW)
def show(text): os.write(1, text.replace("\n", "\r\n").encode())
def leave(): termios.tcsetattr(0, termios.TCSANOW, modes); os._exit(0)
def report(): open(base + ".done", "a").write(f"{os.getpid()}\n")
heard = [orders, 0]
show("\x1b[?2004hstand-in\n> ")
report()
while True:
    if orders in select.select(heard, [], [])[0]:
        exec(os.read(orders, 65536))
        report()
    else:
        log.write(os.read(0, 65536) or sys.exit())
"""


def pasted(text):
    """The bytes of one whole send."""
    return b"\x1b[200~" + text.encode() + b"\x1b[201~\r"


class StandIn:
    def __init__(self, folder, name="claude"):
        folder.mkdir(exist_ok=True)
        self._base = folder / name
        self._base.write_text(PROGRAM)
        os.mkfifo(f"{self._base}.orders")
        self._log, self._done = Path(f"{self._base}.log"), Path(f"{self._base}.done")
        self._log.touch()
        self._done.touch()
        self.argv = ["env", f"STAND_IN={self._base}", sys.executable, "-IS", str(self._base)]
        self.line = shlex.join(self.argv)

    @property
    def pid(self):
        """Waits until it has started."""
        return int(eventually(self._reports)[-1])

    def do(self, statement):
        before = len(eventually(self._reports))
        Path(f"{self._base}.orders").write_text(statement)
        eventually(lambda: len(self._reports()) > before)

    def show(self, text):
        self.do(f"show({text!r})")

    def stop_reading(self):
        self.do("heard.remove(0)")

    def leave(self):
        """Exit as a real agent does: the terminal's modes are put back, and unread input stays."""
        pid = self.pid
        self.do("report(); leave()")
        eventually(lambda: not is_running(pid))

    def received(self):
        """All that it has been sent so far."""
        self.do("while select.select([0], [], [], 0)[0]: log.write(os.read(0, 65536))")
        return self._log.read_bytes()

    def wait_for(self, data):
        eventually(lambda: self._log.read_bytes() == data)

    def _reports(self):
        return self._done.read_text().split()


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and state[0] not in "TZ"


@contextmanager
def on_pty(*argv, cwd=None):
    """Run a command on a new pseudo-terminal, and yield its master."""
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (30, 100))
    launch = "import os, sys; os.login_tty(os.dup(0)); os.execvp(sys.argv[1], sys.argv[1:])"
    process = subprocess.Popen([sys.executable, "-ISc", launch, *argv], stdin=slave, cwd=cwd)
    os.close(slave)
    try:
        yield master
    finally:
        os.close(master)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
