"""The subagent's side: leave a request in the parent's folder and wait for the response."""

import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from permission_forwarding.doorbell import Doorbell, is_attended, ring
from permission_forwarding.environment import ParentAddress
from permission_forwarding.folder import POLL_SECONDS, Folder, create, read, write
from permission_forwarding.models import ForwardedRequest, ForwardedResponse


class ParentGone(Exception):
    """The parent has ended or died."""


class Withdrawn(Exception):
    """The requester stopped waiting."""


def forward(
    parent: ParentAddress, request: ForwardedRequest, seconds: float, withdrawn: Future[Any]
) -> ForwardedResponse:
    """Raises ParentGone, Withdrawn, TimeoutError, or Unreadable for a corrupt response. Leaves no files."""
    folder = Folder.of(parent.root, parent.session_id)
    deadline = time.monotonic() + seconds
    try:
        if parent.native and not is_attended(folder.doorbell):
            raise ParentGone
        with _RequesterBell(folder, request.id, withdrawn) as bell:
            write(folder.request(request.id), request.model_copy(update={"doorbell": True}))
            parent_lives = ring(folder.doorbell) or not parent.native
            while True:
                if parent_lives:
                    rung = bell.wait(min(POLL_SECONDS, deadline - time.monotonic()))
                    parent_lives = rung or not parent.native or is_attended(folder.doorbell)
                if withdrawn.done():
                    raise Withdrawn
                with suppress(FileNotFoundError):
                    return read(folder.response(request.id), ForwardedResponse)
                if not parent_lives:
                    raise ParentGone
                if time.monotonic() >= deadline:
                    raise TimeoutError
    finally:
        folder.discard(request.id)
        if not parent.native:
            folder.remove_if_empty()
        elif not is_attended(folder.doorbell):
            folder.remove_if_abandoned()


class _RequesterBell:
    """A doorbell that also rings when the request is withdrawn, from whichever thread and however late."""

    def __init__(self, folder: Folder, request_id: str, withdrawn: Future[Any]) -> None:
        self._bell = create(folder.requester_bell(request_id), Doorbell)
        self._open = True
        self._lock = threading.Lock()
        withdrawn.add_done_callback(self._wake)

    def __enter__(self) -> Doorbell:
        return self._bell

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._open = False
            self._bell.close()

    def _wake(self, _: object) -> None:
        with self._lock:
            if self._open:
                self._bell.wake()
