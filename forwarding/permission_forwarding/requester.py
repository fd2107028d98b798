"""The subagent's side: leave requests in the parent's folder, and watch for their responses."""

import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from permission_forwarding.doorbell import Doorbell, has_listener, notify
from permission_forwarding.folder import POLL_SECONDS, Folder, create, names_in, parse, read_bytes, write
from permission_forwarding.models import ForwardedRequest, ForwardedResponse, ParentAddress, TurnFile, new_request_id


class ParentGone(Exception):
    """The parent has ended or died."""


class Withdrawn(Exception):
    """The requester stopped waiting."""


class _Pending(NamedTuple):
    response: Future[ForwardedResponse]
    deadline: float


class Requester:
    """Sends a subagent's requests. All that wait share one thread and one FIFO, to which each has a hard link."""

    def __init__(self, parent: ParentAddress) -> None:
        self.folder = Folder.of(parent.root, parent.session_id)
        self._native = parent.native
        self.reset()

    @contextmanager
    def sent(self, request: ForwardedRequest, seconds: float) -> Iterator[Future[ForwardedResponse]]:
        """Leaving the block takes the request back, and leaves no files.

        The future fails with ParentGone, TimeoutError, or BadFile for a corrupt response.
        """
        pending = _Pending(Future(), time.monotonic() + seconds)
        sender = os.getpid()
        try:
            if not self._parent_lives():
                raise ParentGone
            self._add(request.id, pending)
            write(self.folder.request(request.id), request.model_copy(update={"doorbell": True}))
            notify(self.folder.doorbell)
            yield pending.response
        finally:
            if os.getpid() == sender:  # a forked process unwinds its copy of this block as it exits
                self._remove(request.id)

    def reset(self) -> None:
        """Call it in a forked process: the requests that wait belong to the original."""
        self._lock = threading.Lock()
        self._pending: dict[str, _Pending] = {}
        self._bell: Doorbell | None = None

    def _add(self, request_id: str, pending: _Pending) -> None:
        with self._lock:
            self._pending[request_id] = pending
            if self._bell is None:
                self._bell = create(self.folder.requester_bell(new_request_id()), Doorbell)
                threading.Thread(target=self._watch, args=(self._bell,), name="forwarding", daemon=True).start()
            os.link(self._bell.path, self.folder.requester_bell(request_id))

    def _remove(self, request_id: str) -> None:
        self.folder.discard(request_id)
        with self._lock:
            self._pending.pop(request_id, None)
            if self._pending:
                return
            if bell := self._bell:
                self._bell = None
                bell.path.unlink(missing_ok=True)
                bell.wake()
            if not self._native:
                self.folder.remove_dead_requests()
                self.folder.remove_if_empty()
            elif not has_listener(self.folder.doorbell):
                self.folder.remove_if_abandoned()

    def _watch(self, bell: Doorbell) -> None:
        while True:
            bell.wait(POLL_SECONDS)
            with self._lock:
                if self._bell is not bell:
                    return bell.close()
                waiting = {id: each for id, each in self._pending.items() if not each.response.done()}
            try:
                self._settle(waiting)
            except OSError as error:
                for each in waiting.values():
                    if not each.response.done():
                        each.response.set_exception(error)

    def _settle(self, waiting: dict[str, _Pending]) -> None:
        parent_lives = self._parent_lives()  # before looking, because it may respond and then end
        answered, now = set(names_in(self.folder.responses, ".json")), time.monotonic()
        for request_id, (response, deadline) in waiting.items():
            if f"{request_id}.json" in answered:
                try:
                    response.set_result(parse(read_bytes(self.folder.response(request_id)), ForwardedResponse))
                except (OSError, ValueError) as error:
                    response.set_exception(error)
            elif not parent_lives:
                response.set_exception(ParentGone())
            elif now >= deadline:
                response.set_exception(TimeoutError())

    def _parent_lives(self) -> bool:
        return not self._native or has_listener(self.folder.doorbell)


def ancestors_turns(parent: Folder) -> Iterator[TurnFile]:
    """What the parent and each agent above it say of their turns. Raises ParentGone if any of them has ended."""
    folder, seen = parent, {parent.path}
    while True:
        turn = _read_turn(folder)
        if not has_listener(folder.doorbell):  # after reading, because one that ends removes its file
            raise ParentGone
        yield turn
        if turn.parent is None or Path(turn.parent) in seen:
            return
        folder = Folder(Path(turn.parent))
        seen.add(folder.path)


def _read_turn(folder: Folder) -> TurnFile:
    """Raises BadFile. A parent that publishes no turn is in none."""
    try:
        with open(folder.turn, "rb", buffering=0) as file:
            return parse(file.read(65536), TurnFile)
    except FileNotFoundError:
        return TurnFile()
