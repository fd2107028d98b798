"""The parent's side: one thread that picks up requests and notices senders that have gone."""

import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import InvalidStateError
from contextlib import suppress
from pathlib import Path

from permission_forwarding.delivery import Delivery
from permission_forwarding.doorbell import Doorbell, ring
from permission_forwarding.files import private_dir
from permission_forwarding.folder import POLL_SECONDS, Folder, Unreadable, create, names_in, write
from permission_forwarding.models import ForwardedResponse, TurnFile

log = logging.getLogger("permission_system.forwarding")


class Mailbox:
    def __init__(self, roots: Sequence[Path], session_id: str, receive: Callable[[Delivery], object]) -> None:
        """The doorbell hangs under the first root; the others are only polled. `receive` must not block."""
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
            except Unreadable as error:
                self._refuse(folder, folder.requests / name, error)
                continue
            if delivery.sender_lives():
                self._deliveries[folder, name] = delivery
                self._receive(delivery)
            else:
                delivery.discard()

    def _sweep(self) -> None:
        found_dead = False
        for key, delivery in list(self._deliveries.items()):
            dead = not delivery.sender_lives()
            if not delivery.answered:
                if dead or not delivery.is_current():
                    with suppress(InvalidStateError):
                        delivery.withdrawn.set_result("The subagent stopped waiting.")
            elif dead or not delivery.response_waits():
                del self._deliveries[key]
                if dead or delivery.is_current():  # current: its response could not be written
                    delivery.discard()
                found_dead |= dead and delivery.request.doorbell
        if found_dead:
            self.folder.remove_dead_requests()

    def _refuse(self, folder: Folder, path: Path, error: Unreadable) -> None:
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
        ring(folder.requester_bell(path.stem))
