"""What a paired person's taps and texts do. Each acts on exactly the prompt, form or turn that its message showed."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import Any

from permission_system.concurrency import in_background
from permission_system.console import wording
from permission_system.console.fields import ask_answers, mcp_content
from permission_system.errors import GuardConflict, Refusal
from permission_system.inbox.approvals import has_approved
from permission_system.inbox.form_models import Form
from permission_system.inbox.models import Answer, AskQuestion, McpQuestion
from permission_system.ledger.models import Guard, SessionInfo
from permission_system.plugins.chat import layout
from permission_system.plugins.chat.accounts import Person
from permission_system.plugins.chat.drafts import AllowDraft, FormDraft, fields_of
from permission_system.plugins.chat.layout import Item
from permission_system.plugins.chat.messages import Incoming
from permission_system.plugins.chat.outbox import Outbox, Post, PostKind
from permission_system.server.service_context import Service

MOST_AGENTS = 20  # in one list
MOST_IN_GROUP = 200
LONGEST_KEPT = 4096  # characters of a message that could not be sent
REPLY_SECONDS = 1.0  # for which everyone else's messages wait on a plugin or an agent that is slow to reply
NOT_HANDLED = "It could not be handled. Use the inbox"

_DOUBLE_TAP_SECONDS = 10
_APPROVALS = {
    "once": Answer.allow(),
    "narrow": Answer.allow("session"),
    "broad": Answer.allow("session", broad=True),
    "deny": Answer.deny(),
}
_REPLIES = {"approval": ("deny", "reason"), "plan": ("revise_plan", "feedback"), "recovery": ("revise", "feedback")}
_TOO_OLD = "This message is too old, or was not meant for you. Nothing was done"


def waiting_items(service: Service) -> list[Item]:
    """Oldest first."""
    return sorted([*service.prompts(), *service.forms()], key=lambda item: item.created)


def item_of(service: Service, post: Post) -> Item | None:
    return service.form(post.ref) if post.kind == "form" else service.prompt(post.ref)


def session_of(service: Service, session_id: str) -> SessionInfo:
    """Open or closed."""
    if session := service.session(session_id):
        return session
    raise Refusal("not_found", "That agent is gone. Nothing was done")


def is_same_turn(shown: Guard, session: SessionInfo) -> bool:
    """A turn stays the same while its agent works and takes messages, as does the pause between two turns."""
    return shown.model_copy(update={"context_revision": session.guard.context_revision}) == session.guard


def add_card(outbox: Outbox, person: Person, item: Item, *, silent: bool) -> None:
    kind: PostKind = "form" if isinstance(item, Form) else "prompt"
    outbox.add(person, kind, ref=wording.ref_of(item), identity=item.identity.to_wire(), silent=silent)


class Drafts(dict[str, FormDraft | AllowDraft]):
    """By the key of their post."""

    def of(self, post: Post, item: Item) -> FormDraft | AllowDraft | None:
        if post.key not in self and (fields := fields_of(item)) is not None:
            self[post.key] = FormDraft(fields, own_words=wording.kind_of(item) == "ask")
        return self.get(post.key)


class PersonActions:
    """Handles one tap or text from a paired person, whom the log knows as `by`."""

    def __init__(
        self,
        service: Service,
        outbox: Outbox,
        drafts: Drafts,
        person: Person,
        by: str,
        tell_later: Callable[[str], None],
    ) -> None:
        """Any thread may call `tell_later`, with a refusal that came after the tap or text was handled."""
        self._tell_later = tell_later
        self._service = service
        self._outbox = outbox
        self._drafts = drafts
        self._person = person
        self._by = by

    def tap(self, tap: Incoming) -> str | None:
        """Returns what to tell the person, unless the message itself is about to show it."""
        key, _, action = (tap.action or "").partition(":")
        post = self._outbox.get(key)
        if not post or post.user != self._person.user or post.message_id not in (None, tap.message_id):
            return _TOO_OLD
        if post.message_id is None:  # it did arrive
            post.message_id, post.delivery = tap.message_id, "sent"
            self._outbox.save(post)
        try:
            if post.kind in ("prompt", "form"):
                self._tap_on_item(post, action)
            else:
                self._tap_on_notice(post, *action.split(":", 1))
        except Refusal as refusal:
            return refusal.message
        return None

    def text(self, incoming: Incoming) -> None:
        text = incoming.text.strip()
        replied = (post for post in self._outbox.of(self._person) if post.message_id == incoming.message_id)
        try:
            if incoming.message_id is None:
                self._command(" ".join(text.lower().removeprefix("/").split()))
            elif not (post := next(replied, None)):
                raise Refusal("not_found", "That message is too old to reply to. Nothing was done")
            elif post.kind in ("prompt", "form"):
                self._reply_to_item(post, text)
            elif post.guard:
                self._steer(post.guard, text, f"chat-{self._service.name}-{incoming.id}")
            else:
                raise Refusal("unsupported", "That message takes no reply. Nothing was done")
        except Refusal as refusal:
            self._add("refusal", text=refusal.message)

    def _add(self, kind: PostKind, **fields: Any) -> None:
        self._outbox.add(self._person, kind, silent=True, **fields)

    def _has_just_added(self, kind: PostKind, **fields: Any) -> bool:
        """So that a double tap opens one message."""
        last = self._outbox.of(self._person)[-1]
        is_recent = last.kind == kind and time.time() - last.created < _DOUBLE_TAP_SECONDS
        return is_recent and all(getattr(last, name) == value for name, value in fields.items())

    def _command(self, words: str) -> None:
        inbox = self._service.system.inbox
        if words == "agents":
            sessions = sorted(self._service.sessions(), key=lambda each: (each.turn_state == "idle", -each.opened))
            title = "Agents" if len(sessions) <= MOST_AGENTS else f"{MOST_AGENTS} of {len(sessions)} agents"
            self._add("agents", refs=[each.session_id for each in sessions[:MOST_AGENTS]], text=title)
        elif words == "inbox" and (waiting := waiting_items(self._service)):
            self._add("group", refs=[wording.ref_of(each) for each in waiting[:MOST_IN_GROUP]])
        elif words == "inbox":
            self._add("note", text="Nothing is waiting")
        elif words in ("away", "away on", "away off") and self._person.tenants is None:
            mode = inbox.away() if words == "away" else inbox.set_away(words == "away on", by=self._by)
            self._add("note", text="Away is on: asks come here first, and wait for a day" if mode.on else "Away is off")
        else:
            self._add("help", text="Nothing was done")

    # Prompts and forms

    def _open_item(self, post: Post) -> Item:
        item = item_of(self._service, post)
        if item and post.identity and layout.is_open(item):
            return item
        title, by = layout.ending(item)
        raise Refusal("already_resolved", f"Nothing more was done. {title}{f' by {by}' if by else ''}")

    def _tap_on_item(self, post: Post, action: str) -> None:
        item = self._open_item(post)
        verb, *arguments = action.split(":", 2)
        draft = self._drafts.of(post, item)
        if verb == "attach":
            post.attached = post.attached or None
        elif verb == "dismiss":
            self._service.dismiss(post.identity or {}, by=self._by)
        elif verb in ("allow", "undo") or (isinstance(draft, AllowDraft) and verb != "deny"):
            self._tap_on_allow(post, draft, verb, arguments)
        elif isinstance(draft, FormDraft) and verb == "send":
            if arguments != [draft.version] or draft.field:
                raise Refusal("invalid_answer", "The answers are no longer those that this button was shown with")
            self._send_draft(post, item, draft)
        elif isinstance(draft, FormDraft) and verb in ("pick", "tick", "untick", "next", "reset"):
            draft.tap(verb, *arguments)
            if draft.needs_no_review:
                self._send_draft(post, item, draft)
        else:
            self._answer(post, _APPROVALS.get(verb) or {"action": verb})

    def _tap_on_allow(self, post: Post, draft: object, verb: str, arguments: list[str]) -> None:
        if verb == "undo":
            self._drafts.pop(post.key, None)
        elif isinstance(draft, AllowDraft) and (verb, arguments) == ("allow", [draft.version]):
            self._answer(post, draft.answer)
            del self._drafts[post.key]
        else:
            raise Refusal("invalid_answer", "The answer is no longer the one that this button was shown with")

    def _reply_to_item(self, post: Post, text: str) -> None:
        item = self._open_item(post)
        if not isinstance(item, Form) and item.dialog_only:
            raise Refusal("unsupported", item.hint or "This can be answered only in the agent's own dialog")
        draft = self._drafts.of(post, item) or AllowDraft()
        if isinstance(draft, FormDraft):
            draft.reply(text)
            if draft.needs_no_review:
                self._send_draft(post, item, draft)
        elif not isinstance(item, Form) and draft.reply(item, text):
            self._drafts[post.key] = draft
        elif meaning := _REPLIES.get(wording.kind_of(item)):
            self._answer(post, {"action": meaning[0], meaning[1]: text})
        else:
            raise Refusal("unsupported", "That message takes no reply. Use its buttons")

    def _send_draft(self, post: Post, item: Item, draft: FormDraft) -> None:
        if isinstance(item, Form):
            attempt = f"{post.key}-{draft.version}"  # tapped again, it calls the plugin no second time
            self._wait_briefly(in_background(self._submit_form, post.identity or {}, dict(draft.values), attempt))
        elif isinstance(item.question, AskQuestion):
            self._answer(post, {"answers": ask_answers(item.question, draft.values)})
        elif (exact := self._service.prompt(post.ref, exact=True)) and isinstance(exact.question, McpQuestion):
            defaults = {each.key: each.default for each in fields_of(exact) or () if each.default is not None}
            self._answer(post, {"action": "accept", "content": mcp_content(exact.question, defaults | draft.values)})

    def _wait_briefly(self, action: Future[None]) -> None:
        def tell(_: object) -> None:
            if error := action.exception():
                self._tell_later(error.message if isinstance(error, Refusal) else NOT_HANDLED)

        if wait([action], REPLY_SECONDS).done:
            action.result()
        else:
            action.add_done_callback(tell)

    def _submit_form(self, identity: Mapping[str, object], values: Mapping[str, object], attempt: str) -> None:
        while not self._service.stopping.is_set():
            result = self._service.submit(identity, values, by=self._by, operation_id=attempt)
            if result.state in ("declined", "failed"):
                raise Refusal("invalid_answer", wording.submitted(result))
            if result.accepted:
                return

    def _answer(self, post: Post, answer: Answer | Mapping[str, object]) -> None:
        self._wait_briefly(in_background(self._record_answer, post.model_copy(), answer))

    def _record_answer(self, post: Post, answer: Answer | Mapping[str, object]) -> None:
        before = self._service.prompt(post.ref)
        try:
            outcome = self._service.answer(post.identity or {}, answer, by=self._by)
        except Refusal:
            self._open_item(post)  # if it was settled a moment ago, say how
            raise
        if outcome.state == "pending" and before and has_approved(before, self._by):
            raise Refusal("already_resolved", "You have approved this already. It needs another person")

    # Lists and agents

    def _tap_on_notice(self, post: Post, verb: str, number: str = "") -> None:
        listed = {str(at): ref for at, ref in enumerate(post.refs)}.get(number)
        if verb == "show" and listed:
            self._show(listed)
        elif verb == "open" and listed:
            guard = session_of(self._service, listed).guard
            if not self._has_just_added("agent", guard=guard):
                self._add("agent", guard=guard)
        elif verb == "steer" and post.guard:
            self._require_same_turn(post.guard)
            if not self._has_just_added("steer", guard=post.guard):
                self._add("steer", guard=post.guard)
        elif verb == "stop" and post.guard:
            self._stop(post, post.guard)
        elif verb == "resend" and post.guard and post.kind == "unsent":
            self._resend(post, post.guard)
        else:
            raise Refusal("already_resolved", "That has been done already")

    def _show(self, ref: str) -> None:
        item = self._service.prompt(ref) or self._service.form(ref)
        if not (item and layout.is_open(item)):
            raise Refusal("already_resolved", layout.ending(item)[0])
        if not self._has_just_added("form" if isinstance(item, Form) else "prompt", ref=ref):
            add_card(self._outbox, self._person, item, silent=True)

    def _require_same_turn(self, shown: Guard) -> None:
        session = session_of(self._service, shown.session_id)
        if session.closed or not is_same_turn(shown, session):
            raise GuardConflict("guard_conflict", "The agent has moved on since this message. Nothing was done")

    def _stop(self, post: Post, shown: Guard) -> None:
        self._require_same_turn(shown)
        target = {"turn_id": shown.turn_id, "origin_epoch": shown.runtime_epoch}
        self._service.stop(shown.session_id, by=self._by, operation_id=f"chat-{post.key}", **target)
        post.text = self._by
        self._outbox.save(post)

    def _send_to_agent(self, shown: Guard, text: str, message_id: str) -> Guard:
        """The ledger compares the guard as it records the message, unless it has recorded that message before."""
        session = session_of(self._service, shown.session_id)
        guard = session.guard if is_same_turn(shown, session) else shown
        self._service.steer(shown.session_id, text, by=self._by, guard=guard, message_id=message_id)
        return guard

    def _steer(self, shown: Guard, text: str, message_id: str) -> None:
        try:
            self._add("ticket", guard=self._send_to_agent(shown, text, message_id), ref=message_id)
        except GuardConflict:
            guard = session_of(self._service, shown.session_id).guard
            self._add("unsent", guard=guard, text=text[: LONGEST_KEPT + 1])

    def _resend(self, post: Post, shown: Guard) -> None:
        """The same message goes on to show the ticket. If the agent has moved on again, it offers again below."""
        message_id = f"chat-{post.key}"
        try:
            self._send_to_agent(shown, post.text, message_id)
            post.kind, post.ref, post.text, post.final = "ticket", message_id, "", False
            self._outbox.save(post)
        except GuardConflict:
            guard = session_of(self._service, shown.session_id).guard
            if not self._has_just_added("unsent", guard=guard, text=post.text):
                self._add("unsent", guard=guard, text=post.text)
