"""Writes one paste and its Enter, asking the guard before every write."""

import time
import zlib

from filelock import FileLock, Timeout

from permission_forwarding.files import private_dir
from permission_hookspecs.terminals import SendResult
from permission_system import config
from permission_system.terminals import paste, processes
from permission_system.terminals.guard import SendGuard, SendRefusal

TURN_SECONDS = 60.0  # how long a send waits for those ahead of it
READ_SECONDS = 3.0  # how long the agent may take to read what it was given


def deliver(guard: SendGuard, chunks: list[bytes]) -> SendResult:
    try:
        with _lock(guard):
            return _paste_and_submit(guard, chunks)
    except Timeout:
        return SendResult(status="not_writable", reason="Other sends are keeping the terminal busy.")


def _lock(guard: SendGuard) -> FileLock:
    """Shared by every thread and process. Terminals hash into a fixed set of files, so none needs removing."""
    terminal = guard.binding.tty or f"{guard.provider.name} {guard.binding.pty_id}"
    path = private_dir(config.state_dir() / "terminals/locks") / str(zlib.crc32(terminal.encode()) % 4096)
    return FileLock(path, timeout=TURN_SECONDS, mode=0o600)


def _paste_and_submit(guard: SendGuard, chunks: list[bytes]) -> SendResult:
    written = 0
    try:
        for data in [*chunks, paste.ENTER]:
            if data is paste.ENTER:
                time.sleep(paste.pause(written, guard.binding.windows))
            _clear_to_write(guard)
            _write(guard, data)
            written += len(data)
    except SendRefusal as refusal:
        if written or refusal.status == "partial_submit_failed":
            reason = f"{refusal.reason} Text may have been pasted, but was not submitted: look before sending again."
            return SendResult(status="partial_submit_failed", reason=reason)
        return SendResult(status=refusal.status, reason=refusal.reason)
    return SendResult(status="sent", reason="The text was pasted and submitted.")


def _clear_to_write(guard: SendGuard) -> None:
    """Unread input goes to whichever program or dialog reads next, so nothing is ever written behind it."""
    deadline = time.monotonic() + READ_SECONDS
    tty = guard.binding.tty
    try:
        # Unread input is looked for first: once read, it may open a dialog.
        while tty and processes.has_unread_input(tty):
            guard.evaluate()
            if time.monotonic() > deadline:
                raise SendRefusal("not_writable", "The agent is not reading its input.")
            time.sleep(0.02)
        guard.evaluate()
    except SendRefusal:
        raise
    except Exception as error:
        raise SendRefusal("not_writable", f"The terminal could not be checked ({type(error).__name__}).") from None


def _write(guard: SendGuard, data: bytes) -> None:
    try:
        done = guard.provider.write(guard.binding, data)
    except Exception as error:
        raise SendRefusal(
            "partial_submit_failed", f"A write to the terminal failed ({type(error).__name__})."
        ) from None
    if not done:
        raise SendRefusal("not_writable", "The terminal changed just before the write.")
