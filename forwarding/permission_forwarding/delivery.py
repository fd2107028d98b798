"""One request that a parent has picked up: whether its sender still waits, and the way back to it."""

import hashlib
import os
import re
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path

from permission_forwarding.doorbell import is_attended, ring
from permission_forwarding.folder import Folder, Unreadable, parse, read_bytes, write
from permission_forwarding.models import ForwardedRequest, ForwardedResponse

_PI_ID = re.compile(r"\d+-[a-z0-9]*-(\d{1,7})")


class Delivery:
    def __init__(self, folder: Folder, path: Path, session_id: str) -> None:
        """Raises FileNotFoundError if the request has gone, and Unreadable if it is corrupt."""
        self._folder = folder
        self._path = path
        self._version = _version(path.lstat())
        self._erased = False
        data = read_bytes(path)
        self._digest = hashlib.sha256(data).hexdigest()
        self.request = parse(data, ForwardedRequest)
        if self.request.id != path.stem:
            raise Unreadable("its id is not its file's name")
        if self.request.target_session_id != session_id:
            raise Unreadable("it is addressed to another session")
        self.sender_lives = self._liveness()
        self.withdrawn: Future[str] = Future()
        self.answered = False

    def is_current(self) -> bool:
        """Whether the file is still the one that was read. An answer must not reach another with its name."""
        try:
            status = self._path.lstat()
        except FileNotFoundError:
            return False
        emptied = self._erased and (status.st_ino, status.st_size) == (self._version[0], 0)
        return emptied or _version(status) == self._version

    def erase(self) -> None:
        """Empty the file, which still shows that the sender waits. If both sides are killed, it holds nothing."""
        self._erased = True
        with suppress(OSError), open(self._path, "r+b") as file:
            if _version(os.fstat(file.fileno())) == self._version:
                file.truncate()

    def respond(self, response: ForwardedResponse) -> None:
        try:
            if self.is_current():
                response = response.model_copy(update={"request_digest": self._digest})
                write(self._folder.response(self.request.id), response)
                ring(self._folder.requester_bell(self.request.id))
                self._path.unlink(missing_ok=True)
        finally:
            self.answered = True

    def response_waits(self) -> bool:
        return self._folder.response(self.request.id).exists()

    def discard(self) -> None:
        self._folder.discard(self.request.id)

    def _liveness(self) -> Callable[[], bool]:
        if self.request.doorbell:
            return partial(is_attended, self._folder.requester_bell(self.request.id))
        # A pi id ends in a process id. If no such process is here now, it may be in a container: no way to tell.
        named = _PI_ID.fullmatch(self.request.id)
        return (named and _watch_process(int(named[1]))) or (lambda: True)


def _watch_process(pid: int) -> Callable[[], bool] | None:
    import psutil

    def lives() -> bool:
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    try:
        process = psutil.Process(pid)
    except psutil.Error:
        return None
    return lives


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_ino, status.st_mtime_ns
