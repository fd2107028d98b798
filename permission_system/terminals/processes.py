"""Processes and terminal devices of this machine: /proc on Linux, psutil and ps elsewhere."""

import fcntl
import glob
import os
import sys
import termios
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

HAS_PROC = sys.platform == "linux"


class LocalProcess(NamedTuple):
    pid: int
    parent: int
    group: int
    started: str  # tells this process from a later one with the same pid
    argv: list[str]


def running(pid: int) -> LocalProcess | None:
    """None if the process has ended or is suspended."""
    if not HAS_PROC:
        return _running_by_psutil(pid)
    try:
        status = _status(pid)
        if status[0] in "TtZX":
            return None
        argv = _read(f"/proc/{pid}/cmdline").rstrip("\0").split("\0")
    except OSError:
        return None
    return LocalProcess(pid, int(status[1]), int(status[2]), status[19], argv)


def start_time(pid: int) -> str | None:
    """Tells a process from any other with its pid, even after a reboot. None if it has ended or is hidden."""
    if HAS_PROC:
        with suppress(OSError):
            return f"{_read('/proc/sys/kernel/random/boot_id').strip()}.{_status(pid)[19]}"
        return None
    import psutil

    with suppress(psutil.Error):
        return f"{psutil.Process(pid).create_time():.2f}"
    return None


def in_group(pid: int, group: int | None) -> LocalProcess | None:
    """The process, if it runs in that group and its input has not been redirected away from the terminal."""
    process = running(pid)
    if process is None or process.group != group:
        return None
    with suppress(OSError):  # hardened programs and other systems do not show their descriptors
        if not os.readlink(f"/proc/{pid}/fd/0").startswith(("/dev/pts/", "/dev/tty")):
            return None
    return process


def members(group: int | None) -> Iterator[LocalProcess]:
    """Scan every process for those that `in_group` accepts."""
    import psutil

    for pid in psutil.pids():
        with suppress(OSError):
            if os.getpgid(pid) == group and (process := in_group(pid, group)):
                yield process


def children(pid: int) -> list[int]:
    """The pids of a process's own children."""
    if HAS_PROC and os.path.exists(f"/proc/{pid}/task/{pid}/children"):
        found: list[int] = []
        for path in glob.glob(f"/proc/{pid}/task/*/children"):
            with suppress(OSError):  # a thread has just ended
                found += map(int, _read(path).split())
        return found
    import psutil

    try:
        return [child.pid for child in psutil.Process(pid).children()]
    except (psutil.Error, ValueError):
        return []


def foreground_group(pid: int) -> int | None:
    """The process group that gets the input of the terminal that `pid` runs on. None once it has no terminal."""
    try:
        if HAS_PROC:
            group = int(_status(pid)[5])
        else:
            import subprocess

            group = int(subprocess.run(["ps", "-o", "tpgid=", "-p", str(pid)], capture_output=True).stdout)
    except (OSError, ValueError):
        return None
    return group if group > 0 else None


def has_unread_input(tty: str) -> bool:
    try:
        descriptor = os.open(tty, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    except OSError:
        return False  # another user's device, or one that has gone, which the write finds out
    try:
        return any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))
    finally:
        os.close(descriptor)


def _running_by_psutil(pid: int) -> LocalProcess | None:
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE):
            return None
        return LocalProcess(pid, process.ppid(), os.getpgid(pid), str(process.create_time()), process.cmdline())
    except (psutil.Error, OSError):
        return None


def _status(pid: int) -> list[str]:
    """The fields of proc_pid_stat(5) that follow the name, which may itself hold spaces and brackets."""
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def _read(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read())
