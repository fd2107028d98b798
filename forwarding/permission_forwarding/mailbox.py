"""The parent's side: one thread that picks up requests and notices senders that have gone."""

import hashlib
import logging
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from pathlib import Path

from permission_forwarding.doorbell import Doorbell, has_listener, notify
from permission_forwarding.files import private_dir
from permission_forwarding.folder import POLL_SECONDS, BadFile, Folder, create, names_in, parse, read_bytes, write
from permission_forwarding.models import ForwardedRequest, ForwardedResponse, TurnFile

_PI_ID = re.compile(r"\d+-[a-z0-9]*-(\d{1,7})")

log = logging.getLogger("permission_system.forwarding")


class Delivery:
    """One request that a parent has picked up: whether its sender still waits, and the way back to it."""

    def __init__(self, folder: Folder, path: Path, session_id: str) -> None:
        """Raises FileNotFoundError if the request has gone, and BadFile if it is corrupt."""
        self._folder = folder
        self._path = path
        self._version = _version(path.lstat())
        self._erased = False
        data = read_bytes(path)
        self._digest = hashlib.sha256(data).hexdigest()
        self.request = parse(data, ForwardedRequest)
        if self.request.id != path.stem:
            raise BadFile("its id is not its file's name")
        if self.request.target_session_id != session_id:
            raise BadFile("it is addressed to another session")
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
                notify(self._folder.requester_bell(self.request.id))
                self._path.unlink(missing_ok=True)
        finally:
            self.answered = True

    def _liveness(self) -> Callable[[], bool]:
        if self.request.doorbell:
            return partial(has_listener, self._folder.requester_bell(self.request.id))
        # A pi id ends in a process id. If no such process is here now, it may be in a container: no way to tell.
        named = _PI_ID.fullmatch(self.request.id)
        return (named and _watch_process(int(named[1]))) or (lambda: True)


class Mailbox:
    """Watches a parent's folders on a thread of its own, and hands each new request to `receive`."""

    def __init__(self, roots: Sequence[Path], session_id: str, receive: Callable[[Delivery], object]) -> None:
        """The doorbell is under the first root; the others are only polled. `receive` must not block."""
        self._folders = [Folder.of(root, session_id) for root in dict.fromkeys(roots)]
        self.folder = self._folders[0]
        self._session_id = session_id
        self._receive = receive
        self._deliveries: dict[tuple[Folder, str], Delivery] = {}
        self._closing = False
        self._bell = create(self.folder.doorbell, Doorbell)
        private_dir(self.folder.requests)
        private_dir(self.folder.responses)
        self._thread = threading.Thread(target=self._serve, name="forwarding", daemon=True)
        self._thread.start()

    def publish_turn(self, turn: TurnFile) -> None:
        """If it cannot be written the old one is emptied, and subagents refuse every call rather than miss a Stop."""
        try:
            if not self._bell.is_replaced():
                write(self.folder.turn, turn)
        except OSError as error:
            log.error("Subagents cannot be told of the turn: %s", error)
            with suppress(OSError):
                os.truncate(self.folder.turn, 0)

    def close(self) -> None:
        """Stop serving. Responses that senders have yet to read stay; the last reader removes the folder."""
        self._closing = True
        self._bell.wake()
        self._thread.join()
        self._sweep()
        replaced = self._bell.is_replaced()
        self._bell.close()
        if replaced:  # the session was opened again, and the folder is its successor's
            return
        self.folder.policy.unlink(missing_ok=True)
        self.folder.turn.unlink(missing_ok=True)
        for folder in self._folders:
            folder.remove_dead_requests()
            shutil.rmtree(folder.set_aside, ignore_errors=True)
            folder.remove_if_empty()

    def _serve(self) -> None:
        next_poll = 0.0
        while not self._closing:
            due = time.monotonic() >= next_poll
            try:
                if due:
                    next_poll = time.monotonic() + POLL_SECONDS
                    self._sweep()
                for folder in self._folders if due else self._folders[:1]:
                    self._collect(folder)
            except Exception as error:
                log.warning("Cannot serve subagents in %s: %s", self.folder.path, error)
            self._bell.wait(next_poll - time.monotonic())

    def _collect(self, folder: Folder) -> None:
        for name in names_in(folder.requests, ".json"):
            if (folder, name) in self._deliveries or self._bell.is_replaced():
                continue
            try:
                delivery = Delivery(folder, folder.requests / name, self._session_id)
            except FileNotFoundError:
                continue
            except BadFile as error:
                self._refuse(folder, folder.requests / name, error)
                continue
            if delivery.sender_lives():
                self._deliveries[folder, name] = delivery
                self._receive(delivery)
            else:
                folder.discard(delivery.request.id)

    def _sweep(self) -> None:
        found_dead = False
        for (folder, name), delivery in self._deliveries.copy().items():
            dead = not delivery.sender_lives()
            if not delivery.answered:
                if dead or not delivery.is_current():
                    with suppress(InvalidStateError):
                        delivery.withdrawn.set_result("The subagent stopped waiting.")
            elif dead or not folder.response(delivery.request.id).exists():
                del self._deliveries[folder, name]
                if dead or delivery.is_current():  # current: its response could not be written
                    folder.discard(delivery.request.id)
                found_dead |= dead and delivery.request.doorbell
        if found_dead:
            self.folder.remove_dead_requests()

    def _refuse(self, folder: Folder, path: Path, error: BadFile) -> None:
        reason = f"The forwarded request is corrupt: {error}"
        log.warning("%s (%r, set aside in %s)", reason, path.name, folder.set_aside)
        path.replace(private_dir(folder.set_aside) / path.name)
        refusal = ForwardedResponse(
            approved=False,
            state="denied_with_reason",
            denial_reason=reason,
            responder_session_id=self._session_id,
            resolution="gate_error",
        )
        write(folder.response(path.stem), refusal)
        notify(folder.requester_bell(path.stem))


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
