"""The messages of one bot: what each is bound to, and their delivery within the service's rate limits.

A *post* is the record of one message. It is saved before the message is sent, so a message is never sent twice, and a
button needs to carry only its post's key. What the message shows is laid out afresh from the post, and the message
is edited whenever that differs from what it showed. So a restart or a lost event leaves nothing behind.
"""

import hashlib
import json
import logging
import math
import secrets
import time
from collections.abc import Callable, MutableMapping
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel

from permission_system.ledger.models import Guard
from permission_system.plugins.chat.accounts import Person
from permission_system.plugins.chat.messages import Button, ChatError, ChatMessage, Messenger

KEEP_SECONDS = 3 * 24 * 3600
MOST_STORED = 500_000  # characters of JSON
AT_ONCE = 5  # requests for one person before the rate applies
FIRST_BACK_OFF, LONGEST_BACK_OFF = 1.0, 30.0

log = logging.getLogger("permission_system.chat")

PostKind = Literal[
    "prompt",
    "form",
    "group",  # a list of prompts and forms
    "agents",  # a list of sessions
    "agent",  # one session, as the person asked
    "working",  # unasked, one whose turn has lasted
    "ended",  # unasked, one whose turn has ended
    "steer",  # asks for the text of a message to an agent
    "ticket",  # what has become of that message
    "unsent",  # a message that came too late, in `text`
    "note",
    "refusal",
    "help",
]


class Post(BaseModel):
    """The record of one message to one person."""

    key: str
    user: str
    kind: PostKind
    created: float
    ref: str = ""  # of its prompt, form or ticket
    identity: dict[str, Any] | None = None  # of its prompt or form, as it was shown
    guard: Guard | None = None  # the turn that it shows
    refs: list[str] = []  # the prompts and forms, or the sessions, that it lists
    text: str = ""  # a title, an unsent message, or who stopped the turn
    silent: bool = False
    delivery: Literal["due", "unsure", "sent", "refused"] = "due"
    attached: bool | None = None  # False if the attachment has failed
    message_id: str | None = None
    shown: str = ""  # a digest of what the message shows
    final: bool = False

    @property
    def is_due(self) -> bool:
        return not self.final and self.delivery == "due"

    @property
    def is_live(self) -> bool:
        """Whether its message is still to be sent, or to be kept up to date."""
        return not self.final and self.delivery in ("due", "sent")


class Outbox:
    """The posts of one bot. `problem` says why requests fail, while they do."""

    def __init__(self, state: MutableMapping[str, Any], messenger: Messenger, per_second: float) -> None:
        self.problem: str | None = None
        self._state = state
        self._messenger = messenger
        self._interval = 1 / per_second
        stored = [value for key, value in state.items() if key.startswith("post:")]
        self._posts = {each["key"]: Post(**each) for each in sorted(stored, key=lambda each: each["created"])}
        self._sizes = {each["key"]: len(json.dumps(each)) for each in stored}
        self._busy_until: dict[str, float] = {}  # when each person's requests so far would be through, at the rate
        self._paused_until = 0.0
        self._back_off = FIRST_BACK_OFF

    def get(self, key: str) -> Post | None:
        return self._posts.get(key)

    def of(self, person: Person) -> list[Post]:
        """Oldest first."""
        return [post for post in self._posts.values() if post.user == person.user]

    def add(self, person: Person, kind: PostKind, **fields: Any) -> Post:
        post = Post(key=secrets.token_hex(8), user=person.user, kind=kind, created=time.time(), **fields)
        self.save(post)
        return post

    def save(self, post: Post) -> None:
        self._state[f"post:{post.key}"] = stored = post.model_dump(mode="json", exclude_defaults=True)
        self._posts[post.key], self._sizes[post.key] = post, len(json.dumps(stored))

    def prune(self, people: list[Person], is_waiting: Callable[[Post], bool]) -> None:
        """Forget the posts of people who were removed, and old ones, except while their prompt or form waits."""
        # Someone who is limited to tenants may have been paired before, with more.
        since = {person.user: 0 if person.tenants is None else person.paired for person in people}
        excess = sum(self._sizes.values()) - MOST_STORED
        for post in list(self._posts.values()):
            is_spare = post.created < time.time() - KEEP_SECONDS or (excess > 0 and not post.is_live)
            if post.created < since.get(post.user, math.inf) or (is_spare and not is_waiting(post)):
                self._state.pop(f"post:{post.key}", None)
                del self._posts[post.key]
                excess -= self._sizes.pop(post.key)

    def deliver(self, person: Person, lay_out: Callable[[Post], ChatMessage | None]) -> float:
        """Send and edit what the limits allow. Returns the seconds until more can be done; infinity if all is done."""
        for post in self.of(person):
            while post.is_live:
                message = lay_out(post)
                if not (message and (request := self._request_for(post, message))):
                    if message is None or message.final:
                        post.final, post.identity = True, None
                        self.save(post)
                    break
                if (wait := self._reserve_request(person)) > 0:
                    return wait
                try:
                    request(person, post, message)
                    self.problem, self._back_off = None, FIRST_BACK_OFF
                except ChatError as error:
                    self._on_failure(error)
                    return 0
        return math.inf

    def _request_for(self, post: Post, message: ChatMessage) -> Callable[[Person, Post, ChatMessage], None] | None:
        if message.whole and post.attached is None:
            return self._attach
        if post.delivery == "due":
            return self._send
        return self._edit if _digest(message) != post.shown else None

    def _attach(self, person: Person, post: Post, message: ChatMessage) -> None:
        """Before its message, so that no button can approve what the person has had no way to read."""
        assert message.whole
        try:
            self._messenger.attach(person.conversation, f"{post.kind}-{post.ref[:8]}.txt", message.whole())
            post.attached = True
        except ChatError as error:
            post.attached = None if error.outcome == "not_done" else False
            raise
        finally:
            self.save(post)

    def _send(self, person: Person, post: Post, message: ChatMessage) -> None:
        self.save(post.model_copy(update={"delivery": "unsure"}))  # what a kill in the middle leaves
        try:
            post.message_id = self._messenger.send(person.conversation, _bound(post, message), silent=post.silent)
            post.delivery, post.shown = "sent", _digest(message)
        except ChatError as error:
            if error.outcome != "not_done":
                post.delivery = "unsure" if error.outcome == "unknown" else "refused"
            raise
        finally:
            self.save(post)

    def _edit(self, person: Person, post: Post, message: ChatMessage) -> None:
        assert post.message_id
        try:
            self._messenger.edit(person.conversation, post.message_id, _bound(post, message))
            post.shown = _digest(message)
        except ChatError as error:
            if error.outcome == "refused":  # as when the person has deleted it
                post.delivery = "refused"
            raise
        finally:
            self.save(post)

    def _reserve_request(self, person: Person) -> float:
        """Zero if a request may be made now, which then counts; else how long to wait."""
        now = time.monotonic()
        busy_until = max(self._busy_until.get(person.user, now), now)
        wait = max(self._paused_until, busy_until - (AT_ONCE - 1) * self._interval) - now
        if wait <= 0:
            self._busy_until[person.user] = busy_until + self._interval
        return max(wait, 0)

    def _on_failure(self, error: ChatError) -> None:
        if str(error) != self.problem:
            log.warning("%s", error)
        self.problem = str(error)
        if error.outcome != "refused":
            self._paused_until = time.monotonic() + (error.retry_after or self._back_off)
            self._back_off = min(2 * self._back_off, LONGEST_BACK_OFF)


def _bound(post: Post, message: ChatMessage) -> ChatMessage:
    rows = [[Button(each.label, f"{post.key}:{each.action}") for each in row] for row in message.buttons]
    return replace(message, buttons=rows)


def _digest(message: ChatMessage) -> str:
    return hashlib.sha256(repr(message).encode()).hexdigest()[:16]
