"""Keeps a remote session in step with the server: it sends the changes in order, and hears what others did.

While the server cannot be reached, changes queue up and nobody waits for them. `remote_models` has the theory.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol, TypeVar

from permission_hookspecs import WireModel
from permission_system.concurrency import set_result_once
from permission_system.errors import Refusal
from permission_system.gate import remote_models as wire
from permission_system.gate.ask_server import (
    LONGEST_REPLY,
    REPORT_IT,
    SYNC_PATH,
    WAIT_PATH,
    ServerAddress,
    ServerFailed,
)

T = TypeVar("T", bound=WireModel)

_REPLY_SECONDS = 10
_RETRY_SECONDS = (0.1, 2.0)  # at first, and at most
_BATCH_BYTES = 1024 * 1024  # with one more form, still below a server's limit for a body

log = logging.getLogger("permission_system.remote")


@dataclass(eq=False)
class QueuedChange:
    change: wire.SessionChange
    confirmed: bool = False
    refusal: Refusal | None = None
    result: WireModel | None = None


class SyncedSession(Protocol):
    """What a `SessionSync` keeps up to date."""

    def open_forms(self) -> tuple[str, ...]: ...

    def take(self, state: wire.SessionState) -> list[Callable[[], object]]:
        """Called under `SessionSync.lock`, in order. Returns what to do once no lock is held."""

    def turned_away(self, code: str | None) -> None:
        """The server refuses the session, and would again."""


class SessionSync:
    """The requests of one remote session. Its thread waits for news, renews the lease and repeats what failed."""

    def __init__(self, server: ServerAddress, id: str, about: wire.SessionAbout, session: SyncedSession) -> None:
        self.opening = wire.Opening(session_id=id, opening=secrets.token_hex(8))
        self.lock = threading.RLock()  # of the queue and the session's state. Never held during a request
        self.queued: list[QueuedChange] = []  # not sent yet
        self.state: wire.SessionState | None = None
        self.failure: ServerFailed | None = None  # of the last batch
        self._server = server
        self._about = about
        self._session = session
        self._sending = threading.Lock()
        self._batch: list[QueuedChange] | None = None  # sent, and not confirmed
        self._number = 1
        self._closed = threading.Event()
        self._interrupt: Future[None] = Future()  # of the thread's wait
        self._thread: threading.Thread | None = None

    def queue(self, change: wire.SessionChange) -> QueuedChange:
        with self.lock:
            self.queued.append(queued := QueuedChange(change))
        return queued

    def sync(self, *, insist: bool = False) -> bool:
        """Send what is queued, and learn the state. Unless it must `insist`, it does not try a server that is down."""
        if self.failure and not insist:
            return False
        afterwards: list[Callable[[], object]] = []
        known = self.failure
        with self._sending:
            was_failing = self.failure
            if was_failing in (known, None):  # or another thread has just found it down
                self._send_all(afterwards)
            failure = self.failure
        for callback in afterwards:
            callback()
        if failure and not (was_failing or self._closed.is_set()):
            cause = str(failure).removesuffix(REPORT_IT)
            log.warning(
                "The session %s cannot be steered or stopped for now, because %s", self.opening.session_id, cause
            )
            set_result_once(self._interrupt, None)
        if failure and not failure.may_pass:
            self._session.turned_away(failure.code)
        else:
            self._keep_watching()
        return not failure

    def close(self) -> None:
        """If the server cannot be told, it closes the session when the lease runs out."""
        self._closed.set()
        set_result_once(self._interrupt, None)
        if self.state or self._batch is not None:
            owes_changes = bool(self.queued or self._batch)
            self.queue(wire.CloseSession())
            self.sync(insist=owes_changes)

    def _send_all(self, afterwards: list[Callable[[], object]]) -> None:
        may_repeat = True
        while True:
            began = time.monotonic()
            try:
                afterwards += self._send_batch()
            except ServerFailed as failure:
                if may_repeat and failure.may_pass and time.monotonic() - began < 1:  # the next may find another server
                    may_repeat = False
                    continue
                self.failure = failure
                return
            self.failure = None
            if not self.queued:
                return

    def _send_batch(self) -> list[Callable[[], object]]:
        with self.lock:
            if self._batch is None:
                self._batch, size = [], 0
                while self.queued and len(self._batch) < wire.MAX_CHANGES and size < _BATCH_BYTES // 2:
                    self._batch.append(self.queued.pop(0))
                    size += len(self._batch[-1].change.model_dump_json().encode())
            sent, forms = self._batch, self._session.open_forms()
        changes = tuple(each.change for each in sent)
        batch = wire.SessionBatch(
            **vars(self.opening), about=self._about, number=self._number, changes=changes, forms=forms
        )
        with self._server.post(SYNC_PATH, batch.model_dump_json().encode(), silence=_REPLY_SECONDS) as reply:
            state = _parsed(wire.SessionState, reply.read(LONGEST_REPLY))
        with self.lock:
            self._batch, self._number, self.state = None, self._number + 1, state
            for place, each in enumerate(sent):
                each.confirmed = True
                each.refusal = Refusal(*state.refused[place]) if place in state.refused else None
                each.result = state.results.get(place)
            return self._session.take(state)

    def _keep_watching(self) -> None:
        with self.lock:
            if not (self._thread or self._closed.is_set()):
                self._thread = threading.Thread(target=self._watch, name="permission-system server", daemon=True)
                self._thread.start()

    def _watch(self) -> None:
        pause = 0.0
        while not self._closed.wait(pause):
            self._interrupt = Future()  # before looking, so that a failure is either seen here or ends the wait
            with self.lock:
                if self._closed.is_set() or (self.failure and not self.failure.may_pass):
                    self._thread = None
                    return
            has_news = None if self.failure else self._wait_for_news()
            is_well = has_news is False or (not self._closed.is_set() and self.sync(insist=True) and has_news)
            pause = 0 if is_well else min(max(pause * 2, _RETRY_SECONDS[0]), _RETRY_SECONDS[1])

    def _wait_for_news(self) -> bool | None:
        try:
            with self._server.post(WAIT_PATH, self.opening.model_dump_json().encode(), self._interrupt) as reply:
                return _parsed(wire.SessionNews, reply.read(LONGEST_REPLY)).changed
        except ServerFailed:
            return None


def _parsed(model: type[T], body: bytes) -> T:
    try:
        return model.model_validate_json(body)
    except ValueError:
        raise ServerFailed("the server's reply cannot be read.", may_pass=True) from None
