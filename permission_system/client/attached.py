"""What a user interface keeps between requests: one session that it steers, and the open prompts."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

from permission_hookspecs import channels
from permission_hookspecs.events import MessageAdmission, PromptIdentity
from permission_system.client.client import Client, new_id
from permission_system.client.connection import RETRY_SECONDS, EventStream, Gap, Unreachable
from permission_system.errors import Code, LedgerError, PermissionSystemError, Refusal
from permission_system.inbox.models import AnyAnswer, Outcome, Prompt
from permission_system.ledger.models import Guard, JournalEvent, SessionChanged, refusing
from permission_system.steering.models import Message, Placement, StopResult, Ticket
from permission_system.steering.view import Admitted, Output, SessionView, Unsent, Update

_ATTEMPTS = 3
_STALE = ("stale_binding", "stale_runtime", "stale_turn", "not_pending", "already_resolved", "unavailable")


class AttachedSession(AbstractContextManager["AttachedSession"]):
    """Steers one session through a `Client`: one message at a time, each followed until it is admitted or not.

    Safe to share between threads. Read `view` for the session, its active turn and the pending message.
    """

    def __init__(self, client: Client, session_id: str) -> None:
        self._client = client
        self._session_id = session_id
        self._changed = threading.Condition()
        self._fates: deque[Admitted | Unsent] = deque()
        self._failure: Exception | None = None
        self.view, self._stream = self._attach()
        threading.Thread(target=self._follow, name="permission-system", daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop following the session. The agent goes on."""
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
            self._report(self.view.stopped(request, result))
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
                self._report(self.view.send_failed(message.message_id, _code(error)))
            raise
        with self._changed:
            if self.view.closed:
                raise Refusal("outcome_unknown", "The client was closed while the message was on its way")
            self._report(self.view.sent(ticket))
        return ticket

    def _follow(self) -> None:
        try:
            for event in self._stream:
                if isinstance(event, Gap):
                    self._catch_up()
                elif event.session_id == self._session_id:
                    self._on_event(event)
        except Exception as error:
            with self._changed:
                self._failure = error
                self._changed.notify_all()

    def _on_event(self, event: JournalEvent) -> None:
        with self._changed:
            if event.channel == MessageAdmission.channel:
                self._report(self.view.on_admission(MessageAdmission.model_validate(event.payload)))
            elif event.channel == SessionChanged.channel:
                self._report(self.view.on_session(SessionChanged.model_validate(event.payload).session))

    def _catch_up(self) -> None:
        while not self.view.closed:
            pending = self.view.pending
            with suppress(Unreachable, LedgerError):
                snapshot = self._client.snapshot(self._session_id, pending.message_id if pending else None)
                with self._changed:
                    return self._report(self.view.on_snapshot(snapshot))
            time.sleep(RETRY_SECONDS * 5)
        return None

    def _report(self, updates: Iterable[Update]) -> None:
        self._fates += [update for update in updates if not isinstance(update, Output)]
        self._changed.notify_all()


def _code(error: BaseException) -> Code | None:
    return error.code if isinstance(error, Refusal) else None


class Cards:
    """The open `prompts` as one interface shows them, with the `drafts` of the answers that its user is writing.

    Both are keyed by a prompt's whole identity, so neither passes to a successor. For one thread.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self.prompts: dict[PromptIdentity, Prompt] = {}
        self.drafts: dict[PromptIdentity, Any] = {}
        self._refused: set[PromptIdentity] = set()  # a list may still hold them, and must not bring them back
        self.refresh()

    def refresh(self, session_id: str | None = None) -> None:
        """List again: everything, or one session's."""
        listed = {prompt.identity: prompt for prompt in self._client.pending(session_id=session_id)}
        for identity in {*self.prompts, *self._refused} - listed.keys():
            if session_id in (None, identity.session_id):
                self._drop(identity)
                self._refused.discard(identity)
        self.prompts |= {identity: prompt for identity, prompt in listed.items() if identity not in self._refused}

    def apply(self, event: JournalEvent | Gap) -> None:
        """Keep up with what `Client.events` yields."""
        if isinstance(event, Gap):
            self.refresh()
        elif event.channel == channels.PROMPT_CLOSED:
            self._drop(PromptIdentity.model_validate(event.payload))
        elif event.channel in (channels.PROMPT_OPENED, channels.PROMPT_CHANGED):
            prompt = self._client.prompt(event.payload["promptId"])
            if not prompt.closed and prompt.identity not in self._refused:
                self.prompts[prompt.identity] = prompt

    def answer(self, identity: PromptIdentity, answer: AnyAnswer | Mapping[str, object]) -> Outcome:
        """A stale refusal is raised after dropping the card and listing its session once. The answer is not resent."""
        try:
            outcome = self._client.answer(identity, answer)
        except Refusal as refusal:
            if refusal.code in _STALE and not isinstance(refusal, LedgerError):
                self._drop(identity)
                self._refused.add(identity)
                with suppress(Unreachable, LedgerError):
                    self.refresh(identity.session_id)
            raise
        if outcome.state not in ("pending", "resolving"):
            self._drop(identity)
        return outcome

    def _drop(self, identity: PromptIdentity) -> None:
        self.prompts.pop(identity, None)
        self.drafts.pop(identity, None)
