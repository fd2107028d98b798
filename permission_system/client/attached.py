"""Drives a `SessionView` over HTTP: one message at a time, each followed to its fate."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from permission_hookspecs.events import MessageAdmission
from permission_system.client.client import Client, new_id
from permission_system.client.connection import Unreachable
from permission_system.client.stream import RETRY_SECONDS, EventStream, Gap
from permission_system.errors import Code, LedgerError, PermissionSystemError, Refusal
from permission_system.ledger.models import Guard, JournalEvent, SessionChanged, refusing
from permission_system.steering.models import Message, Placement, StopResult, Ticket
from permission_system.steering.view import Admitted, Output, SessionView, Unsent, Update

_ATTEMPTS = 3


class AttachedSession:
    """Safe to share between threads. Read `view` for the session, its active turn and the pending message."""

    def __init__(self, client: Client, session_id: str) -> None:
        self._client = client
        self._session_id = session_id
        self._changed = threading.Condition()
        self._fates: deque[Admitted | Unsent] = deque()
        self._failure: Exception | None = None
        self.view, self._stream = self._attach()
        threading.Thread(target=self._follow, name="permission-system", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._changed:
            self.view.close()
            self._changed.notify_all()
        self._stream.close()

    def stage(self, *attachments: str) -> None:
        """Paths or URLs for the next message. They stay staged until a message with them is admitted."""
        with self._changed:
            self.view.stage(*attachments)

    def send(self, text: str, *, guard: Guard | None = None, placement: Placement = "current_turn") -> Ticket:
        """The ticket says that it was accepted; `fate` says whether it ran. After `Unreachable`, call `resend`."""
        with self._changed, refusing("invalid_request", "The message cannot be sent"):
            message = self.view.send(text, new_id(), guard=guard, placement=placement)
        return self._deliver(message)

    def resend(self) -> Ticket | None:
        """Send the pending message again, if there is one. It cannot run twice."""
        message = self.view.pending
        return self._deliver(message) if message and not self.view.closed else None

    def stop(self, *, wait: float = 0) -> StopResult | None:
        """Retract the pending message, else interrupt the active turn. None: nothing to stop, or already stopping.

        After a failure, call it again: it repeats the same Stop, and learns what came of it.
        """
        with self._changed:
            request = self.view.stop(new_id())
        if request is None:
            return None
        try:
            result = self._client.stop(self._session_id, **dict(request), wait=wait)
        except BaseException as error:
            with self._changed:
                self.view.stop_failed(request, _code(error))
            raise
        with self._changed:
            self._tell(self.view.stopped(request, result))
        return result

    def fate(self, timeout: float | None = None) -> Admitted | Unsent | None:
        """What became of the next message, in the order sent. None when the time is up or this is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._fates or self._failure or self.view.closed, timeout)
            if self._fates:
                return self._fates.popleft()
            if self._failure and not self.view.closed:
                raise self._failure
            return None

    def _attach(self) -> tuple[SessionView, EventStream]:
        for _ in range(_ATTEMPTS - 1):
            with suppress(Unreachable):
                return self._look_and_subscribe()
            time.sleep(RETRY_SECONDS)
        return self._look_and_subscribe()

    def _look_and_subscribe(self) -> tuple[SessionView, EventStream]:
        snapshot = self._client.snapshot(self._session_id)
        return SessionView(snapshot), self._client.events(snapshot.cursor)

    def _deliver(self, message: Message) -> Ticket:
        try:
            ticket = self._client.steer(self._session_id, **dict(message))
        except PermissionSystemError as error:
            with self._changed:
                self._tell(self.view.send_failed(message.message_id, _code(error)))
            raise
        with self._changed:
            if self.view.closed:
                raise Refusal("outcome_unknown", "The client was closed while the message was on its way")
            self._tell(self.view.sent(ticket))
        return ticket

    def _follow(self) -> None:
        try:
            for event in self._stream:
                if isinstance(event, Gap):
                    self._catch_up()
                elif event.session_id == self._session_id:
                    self._hear(event)
        except Exception as error:
            with self._changed:
                self._failure = error
                self._changed.notify_all()

    def _hear(self, event: JournalEvent) -> None:
        with self._changed:
            if event.channel == MessageAdmission.channel:
                self._tell(self.view.on_admission(MessageAdmission.model_validate(event.payload)))
            elif event.channel == SessionChanged.channel:
                self._tell(self.view.on_session(SessionChanged.model_validate(event.payload).session))

    def _catch_up(self) -> None:
        while not self.view.closed:
            pending = self.view.pending
            with suppress(Unreachable, LedgerError):
                snapshot = self._client.snapshot(self._session_id, pending.message_id if pending else None)
                with self._changed:
                    return self._tell(self.view.on_snapshot(snapshot))
            time.sleep(RETRY_SECONDS * 5)
        return None

    def _tell(self, updates: Iterable[Update]) -> None:
        self._fates += [update for update in updates if not isinstance(update, Output)]
        self._changed.notify_all()


def _code(error: BaseException) -> Code | None:
    return error.code if isinstance(error, Refusal) else None
