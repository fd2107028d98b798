"""Prompts: any process lists and answers them through `Inbox`; their owner opens them and waits for the outcome."""

import hashlib
import json
import logging
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic_core import to_json

from permission_hookspecs import ResumableEvent, channels
from permission_hookspecs.events import PromptIdentity, PromptOpened, Why
from permission_hookspecs.tenants import Tenants, reaches
from permission_system.concurrency import in_background, set_result_once
from permission_system.concurrency.timeouts import LOCK_TIMEOUT
from permission_system.errors import EditDenied, LedgerError, Refusal
from permission_system.inbox import approvals, away, checks, keyed
from permission_system.inbox.away import AwayMode
from permission_system.inbox.models import (
    MAX_ANSWER,
    Answer,
    AnyAnswer,
    Approval,
    ApprovalQuestion,
    Outcome,
    Prompt,
    Question,
    parse_answer,
)
from permission_system.inbox.pending_entry import PendingEntry
from permission_system.inbox.task_context import TaskContext
from permission_system.ledger import entries, fence, journal, keyed_calls, upkeep
from permission_system.ledger.clients import act, wait_for_owner
from permission_system.ledger.database import Ledger, Transaction, Write
from permission_system.ledger.entries import Entry
from permission_system.ledger.models import Page, checked_name, refusing
from permission_system.ledger.owner import OwnedSession
from permission_system.ledger.states import DURABLE, KEYED_CALL, PROMPT
from permission_system.text import well_formed

# The note of a prompt that the inbox cannot answer is its hint. Other prompts have no note.
DIALOG_ONLY = "It can be answered only in the agent's own dialog."

log = logging.getLogger(__name__)

OnAnswer = Callable[[Transaction, AnyAnswer, str | None], object]
IsGranted = Callable[[], object]
CheckEdit = Callable[[Mapping[str, Any]], str | None]

# The digest outlives the input. Keyed, it cannot be used to guess a masked secret.
_DIGEST_KEY = secrets.token_bytes(16)


class Inbox:
    """The prompts of every agent on one ledger, to list and to answer. It is `system.inbox`."""

    def __init__(self, ledger: Ledger, tenants: Tenants = None) -> None:
        self._ledger = ledger
        self._tenants = tenants

    def pending(self, *, session_id: str | None = None, limit: int = 100, after: str | None = None) -> "Page[Prompt]":
        """List the prompts that are open, oldest first. Give a page's `next` as `after` for the page that follows.

        Prompts whose agent has died are left out, unless their call has a key.
        """
        upkeep.sweep(self._ledger)
        return entries.page(
            self._ledger, PROMPT, _prompt_of, session_id, limit, after, settled=False, tenants=self._tenants
        )

    def history(self, *, session_id: str | None = None, limit: int = 100, after: str | None = None) -> "Page[Prompt]":
        """List the prompts that are settled, the latest first. Their secrets are masked."""
        return entries.page(
            self._ledger, PROMPT, _prompt_of, session_id, limit, after, settled=True, tenants=self._tenants
        )

    def get(self, ref: str) -> Prompt | None:
        """The prompt with this `ref`, open or settled."""
        entry = entries.get(self._ledger, PROMPT, ref, self._tenants)
        return self._current(entry) if entry else None

    def find(self, request_id: str, *, session_id: str | None = None) -> Prompt | None:
        """The latest prompt for a request, open or settled."""
        found = entries.named(self._ledger, PROMPT, request_id, self._tenants)
        return next((self._current(entry) for entry in found if session_id in (None, entry.session_id)), None)

    def resumable(
        self, *, session_id: str | None = None, limit: int = 100, after: str | None = None
    ) -> "Page[ResumableEvent]":
        """List the calls with a key that have their result, which no agent has fetched yet. Oldest first."""
        upkeep.sweep(self._ledger)
        view = keyed_calls.resumable_event
        return entries.page(
            self._ledger, KEYED_CALL, view, session_id, limit, after, settled=False, tenants=self._tenants
        )

    def withdraw(self, session_id: str, key: str) -> bool:
        """Cancel the call with this key: close its prompt, or take back its unused approval. False if it has none."""
        if not reaches(self._tenants, session_id):
            return False
        with self._ledger.write(durable=True) as transaction:
            return keyed_calls.withdraw(transaction, keyed_calls.get(transaction, session_id, key), "cancelled")

    def away(self) -> AwayMode:
        """Whether away mode is on for this user's agents."""
        return away.read()

    def set_away(self, on: bool, *, by: str) -> AwayMode:
        """Switch away mode. While it is on, asks go to the inbox first, and wait there for up to a day."""
        checked_name(by, "The name of who switches it")
        if self._tenants is not None:
            raise Refusal("unsupported", "Away mode is for all agents, so it is not for someone limited to tenants")
        with self._ledger.write() as transaction:
            if (mode := away.read()).on != on:
                mode = away.switch(on, by)
                journal.append(transaction, mode.channel, "", mode.model_dump_json())
        return mode

    def answer(
        self,
        identity: PromptIdentity | Mapping[str, object],
        answer: AnyAnswer | Mapping[str, object] | str | bytes,
        *,
        by: str,
        operation_id: str | None = None,
        wait: float = LOCK_TIMEOUT,
    ) -> Outcome:
        """Answer exactly this prompt, or raise a `Refusal`. The same answer given again shares the result.

        The outcome is final, and its answer masked, unless the state is `resolving`: the answer is recorded, but the
        prompt needs confirmation or its owner did not take it up within `wait` seconds. It is `pending` while the call
        needs more approvers. An edit that the rules deny raises `EditDenied`, and the prompt stays open.
        """
        with refusing("not_pending", "Not a prompt's whole identity"):
            identity = PromptIdentity.model_validate(identity)
        return self._answer(identity, answer, by, operation_id, wait)

    def _answer(
        self,
        identity: PromptIdentity,
        answer: AnyAnswer | Mapping[str, object] | str | bytes,
        by: str,
        operation_id: str | None,
        wait: float,
        known: Prompt | None = None,
    ) -> Outcome:
        presented = identity.to_wire()
        prefetched = self._ledger.prefetch(*fence.reads_to_act(identity.prompt_id, identity.host_id))

        def read() -> Prompt | None:
            entry = None if known else entries.get(prefetched, PROMPT, identity.prompt_id, self._tenants)
            return self._current(entry) if entry else known

        try:
            answer = parse_answer(identity.prompt_kind, answer)
            answer, action, is_counted = _checked(answer, read)
        except Refusal:
            # A wrong identity is the graver fault.
            fence.find_exact(self._ledger, PROMPT, identity.prompt_id, presented, self._tenants)
            raise
        # MCP content must not be guessable from what is kept, so there a retry needs its operation id.
        salt = (operation_id or fence.new_id()) if getattr(answer, "content", None) else None
        fingerprint = fence.digest(action, salt)
        checked_name(by, "The answerer's name")
        is_edit = isinstance(answer, Answer) and answer.input is not None

        def record(transaction: Transaction) -> Entry | Outcome:
            entry = fence.find_exact(transaction, PROMPT, identity.prompt_id, presented, self._tenants)
            if entry.fingerprint == fingerprint:
                return entry
            return _record_answer(transaction, entry, action, by, fingerprint, answer if is_counted else None)

        if isinstance(entry := act(self._ledger, prefetched, record), Outcome):
            return entry
        if entry.host_id == DURABLE:
            upkeep.finish_scrub(self._ledger, attempts=20)  # this process may be about to end

        def is_taken_up(seen: Entry) -> object:
            return seen.closed or (seen.result or seen.fingerprint != fingerprint if is_edit else not seen.unread_by)

        entry = wait_for_owner(self._ledger, entry, is_taken_up, wait)
        if entry.why:
            raise fence.too_late(entry)
        if is_edit and entry.fingerprint != fingerprint:
            objection = json.loads(entry.result or "{}").get("objection") if entry.state == "pending" else None
            raise EditDenied("invalid_answer", f"The edit was not accepted. {objection or ''}".rstrip(". "))
        return _outcome_of(entry)

    def _current(self, entry: Entry) -> Prompt:
        """A keyed call's prompt has no owner that would end it in time."""
        if entry.host_id == DURABLE and keyed_calls.is_due(entry, self._ledger.backend.now()):
            upkeep.sweep(self._ledger)
            entry = fence.reread(self._ledger, entry)
        return _prompt_of(entry)


def answer_own(inbox: Inbox, prompt: Prompt, answer: AnyAnswer, by: str) -> None:
    """`Inbox.answer` for a session's own UI, whose prompt need not be read back from the ledger."""
    inbox._answer(prompt.identity, answer, by, None, LOCK_TIMEOUT, prompt)


def _record_answer(
    transaction: Transaction, entry: Entry, action: str, by: str, fingerprint: str, counted: object
) -> Entry | Outcome:
    """An outcome if more approvers are needed. `counted` is the answer, if it is one of several that are needed."""
    fence.require(transaction, entry, "pending")
    if entry.note:
        raise Refusal("unsupported", entry.note.rstrip("."))
    if isinstance(counted, Answer):
        is_edit = counted.input is not None
        joint = (counted, approvals.name_of(by)) if is_edit else approvals.count(transaction, entry, counted, by)
        if joint is None:
            return Outcome(state="pending", approvers=tuple(each.by for each in _prompt_of(entry).approvals))
        action, by = joint[0].model_dump_json(), joint[1]
    entry.fingerprint = fingerprint
    if entry.host_id == DURABLE:
        keyed.conclude(transaction, entry, Answer.model_validate_json(action), by)
    else:
        fence.move(transaction, entry, "resolving", action=action, by=by, result=None)
    return entry


def _checked(answer: AnyAnswer, read: Callable[[], Prompt | None]) -> tuple[AnyAnswer, str, bool]:
    """The answer as it counts, its JSON, and whether it is one of several that are needed.

    A question never changes, so this needs no lock, and may take its time.
    """
    prompt = None if isinstance(answer, Answer) and answer.rejects else read()
    if prompt and isinstance(prompt.question, ApprovalQuestion) and isinstance(answer, Answer):
        answer = checks.as_it_counts(prompt.question, answer)
    with refusing("invalid_answer", "The answer does not fit the prompt"):
        action = checks.storable_json(answer, MAX_ANSWER)
        if prompt and not prompt.closed:
            checks.check_answer(prompt, answer)
    return answer, action, bool(prompt and approvals.wants_several(prompt))


def _prompt_of(entry: Entry) -> Prompt:
    return Prompt.model_validate_json(entry.content).model_copy(
        update={
            "state": entry.state,
            "expires": entry.expires,
            "dialog_only": bool(entry.note),
            "hint": None if entry.closed else entry.note,
            "closed": entry.closed or None,
            "outcome": _outcome_of(entry) if entry.closed else None,
        }
    )


def _outcome_of(entry: Entry) -> Outcome:
    answer = json.loads(entry.result) if entry.result and entry.closed else None
    return Outcome.model_validate({"state": entry.state, "answer": answer, "by": entry.by, "why": entry.why})


def open_prompt(
    owned: OwnedSession,
    question: Question,
    *,
    timeout: float | None,
    waits_while_away: bool = False,
    request_id: str | None = None,
    agent: str | None = None,
    in_turn: bool = True,
    permission_revision: str = "",
    current_revision: Callable[[], str] | None = None,
    needs_confirmation: bool = False,
    dialog_only: bool = False,
    hint: str | None = None,
    context: TaskContext | None = None,
    on_open: Write | None = None,
    on_answer: OnAnswer | None = None,
    is_granted: IsGranted | None = None,
    check_edit: CheckEdit | None = None,
    approved_by: Sequence[str] = (),
    replaces: "PendingPrompt | None" = None,
) -> "PendingPrompt":
    """List a prompt in the inbox. It belongs to the session's running turn, if there is one, unless not `in_turn`.

    With `waits_while_away`, away mode stretches the timeout to a day, even if it is switched on later. The `hint` of
    a `dialog_only` prompt says where to answer it. One that `replaces` another keeps that one's deadline.

    `current_revision` is called about once a second, and inside the transaction that takes up an allow, so it must
    not use the ledger. When it differs from `permission_revision`, the prompt ends as `superseded`.

    `on_open(transaction)` stores what must be in one commit with the prompt. Likewise, `on_answer(transaction, answer,
    by)` stores what follows from an answer, such as a grant. That one is called again if its commit fails.

    `is_granted` is called within a second of any change to the grants. If it is true, the prompt ends as `superseded`.

    `check_edit(input)` says why an edited call may not run, or None. `approved_by` have allowed the call already.
    """
    turn_id = replaces.turn_id if replaces else owned.turn_id if in_turn else None
    generation = (replaces.prompt.identity.approval_generation or 0) + 1 if replaces else 1
    pending = PendingPrompt(owned, turn_id, current_revision, on_answer, is_granted, check_edit)
    now = owned.owner.ledger.backend.now()
    if replaces:
        replaces.cancel("superseded")
    if replaces and timeout is not None and replaces._expires is not None:
        timeout, pending._away_deadline = replaces._expires - now, replaces._away_deadline
    elif waits_while_away and timeout is not None:
        timeout, pending._away_deadline = away.stretched(timeout), now + away.AWAY_SECONDS
    with refusing("invalid_request", "The prompt cannot be shown"):
        question = checks.well_formed_question(question)
        checks.check_question(question)
        pending.prompt = Prompt(
            ref=pending.id,
            identity=pending._identity(question, permission_revision, generation),
            request_id=checked_name(request_id or pending.id, "A request id"),
            agent=(name := agent or owned.agent) and well_formed(name),
            cwd=owned.cwd and well_formed(owned.cwd),
            project=owned.project and well_formed(owned.project),
            question=question,
            created=now,
            expires=None if timeout is None else now + timeout,
            needs_confirmation=needs_confirmation,
            dialog_only=dialog_only,
            hint=(hint or DIALOG_ONLY) if dialog_only else None,
            leaves_sandbox=question.kind == "approval" and question.leaves_sandbox,
            approvals=tuple(Approval(by=name) for name in approved_by),
        )
        body = checks.storable_json(pending.prompt, checks.MAX_QUESTION)
    pending._list(body, timeout, context, on_open)
    return pending


class PendingPrompt(PendingEntry[Outcome]):
    """A prompt that this process has listed in the inbox. `future` gives its outcome.

    With `needs_confirmation` the outcome may be `resolving`: then call `settle` or `cancel`.
    """

    kind = PROMPT
    prompt: Prompt

    def __init__(
        self,
        owned: OwnedSession,
        turn_id: str | None,
        current_revision: Callable[[], str] | None,
        on_answer: OnAnswer | None,
        is_granted: IsGranted | None,
        check_edit: CheckEdit | None,
    ) -> None:
        super().__init__(owned, turn_id)
        self._check_edit = check_edit
        self._current_revision = current_revision
        self._on_answer = on_answer
        self._is_granted = is_granted
        self._grants_seen: object = None
        # A settled entry has only the masked answer. Transactions that were undone leave theirs here too.
        self._exact: dict[object, dict[str, Any]] = {}
        self._listed = False
        self._away_deadline: float | None = None

    def supersede(
        self,
        question: Question,
        permission_revision: str,
        on_answer: OnAnswer | None = None,
        is_granted: IsGranted | None = None,
    ) -> "PendingPrompt":
        """Ask again under a new identity, with the same request id and deadline. This one ends as `superseded`."""
        return open_prompt(
            self._owned,
            question,
            timeout=None if self._expires is None else self._expires - self._owner.ledger.backend.now(),
            permission_revision=permission_revision,
            current_revision=self._current_revision,
            on_answer=on_answer or self._on_answer,
            is_granted=is_granted,
            check_edit=self._check_edit,
            replaces=self,
            request_id=self.prompt.request_id,
            agent=self.prompt.agent,
            needs_confirmation=self.prompt.needs_confirmation,
            dialog_only=self.prompt.dialog_only,
            hint=self.prompt.hint,
        )

    def settle(self, answer: AnyAnswer, *, by: str) -> None:
        """Record what the agent's own program was seen to do, whatever the inbox answered."""
        answer = parse_answer(self.prompt.kind, answer)
        checked_name(by, "The answerer's name")

        def record(transaction: Transaction) -> None:
            if entry := entries.get(transaction, PROMPT, self.id):
                if entry.closed:
                    self.on_change(transaction, entry)
                else:
                    self._conclude(transaction, entry, answer, by)

        self._owner.write_or_retry(record)
        self._finish(Outcome(state="rejected" if answer.rejects else "answered", answer=answer, by=by))

    def mark_dialog_only(self, hint: str = DIALOG_ONLY) -> None:
        """From now on the inbox refuses answers as `unsupported`."""

        def record(transaction: Transaction) -> None:
            entry = entries.get(transaction, PROMPT, self.id)
            if entry and entry.state == "pending" and entry.note != hint:
                fence.move(transaction, entry, "pending", note=hint)
                journal.append(transaction, channels.PROMPT_CHANGED, entry.session_id, entry.identity)

        self.prompt = self.prompt.model_copy(update={"dialog_only": True, "hint": hint})
        self._owner.write_or_retry(record)

    def on_change(self, transaction: Transaction, entry: Entry) -> None:
        if entry.action is None:
            super().on_change(transaction, entry)
            return
        try:
            answer = parse_answer(self.prompt.kind, entry.action)
        except Refusal:  # from a newer client; it must not hold up the other prompts
            fence.end(transaction, [entry], "cancelled")
            return
        # A refusal stands under any policy: dropping it could let the call run.
        if why := self._ending or ("superseded" if not answer.rejects and self._is_outdated() else None):
            fence.end(transaction, [entry], why)
        elif isinstance(answer, Answer) and answer.input is not None and self._check_edit and not entry.result:
            judge = partial(self._judge_edit, self._check_edit, answer.input, entry.fingerprint)
            transaction.afterwards.append(partial(in_background, judge))
        elif self.prompt.needs_confirmation:
            unconfirmed = Outcome(state="resolving", answer=answer, by=entry.by)
            transaction.afterwards.append(partial(set_result_once, self.future, unconfirmed))
        else:
            self._conclude(transaction, entry, answer, entry.by)

    def _judge_edit(self, check: CheckEdit, input: Mapping[str, Any], fingerprint: str | None) -> None:
        """With no lock held, since plugins take part. The entry's result tells the answerer how it came out."""
        objection = check(input)

        def record(transaction: Transaction) -> None:
            entry = entries.get(transaction, PROMPT, self.id)
            if entry and entry.state == "resolving" and entry.fingerprint == fingerprint:
                if objection:
                    transaction.erases_secret = True
                    entry.action = entry.fingerprint = entry.by = None
                    journal.append(transaction, channels.PROMPT_CHANGED, entry.session_id, entry.identity)
                result = json.dumps({"objection": objection})
                fence.move(transaction, entry, "pending" if objection else "resolving", result=result)

        self._owner.write_or_retry(record)

    def tick(self) -> None:
        self._extend_if_away()
        super().tick()
        if self._listed and not self.future.done() and self._is_outdated():
            self._cancel_soon("superseded")
        elif self._listed and self._is_granted and self._grants_seen != (stamp := self._owner.grants_stamp):
            with suppress(LedgerError):  # the next tick tries again
                if self._is_granted():
                    self._owner.later(self._end_as_granted)
                self._grants_seen = stamp

    def _on_deadline(self) -> None:
        if not self._extend_if_away():
            super()._on_deadline()

    def _extend_if_away(self) -> bool:
        deadline = self._away_deadline
        if deadline is None or self._expires is None or self._expires >= deadline or self._ending or not away.is_away():
            return False

        def record(transaction: Transaction) -> None:
            entry = entries.get(transaction, PROMPT, self.id)
            if entry and not entry.closed:
                transaction.run(entries.EXTEND, id=self.id, expires=deadline)
                journal.append(transaction, channels.PROMPT_CHANGED, entry.session_id, entry.identity)

        self._expires = deadline
        self._owner.timers.set(self.id, deadline - self._owner.ledger.backend.now(), self._on_deadline)
        self._owner.later(record)
        return True

    def _end_as_granted(self, transaction: Transaction) -> None:
        """An answer that came first stands, above all a denial. A dialog that we cannot close keeps its prompt."""
        entry = entries.get(transaction, PROMPT, self.id)
        if entry and entry.state == "pending" and not entry.note:
            fence.end(transaction, [entry], "superseded")

    def _list(self, body: str, timeout: float | None, context: TaskContext | None, on_open: Write | None) -> None:
        prompt = self.prompt
        event = PromptOpened(**vars(prompt.identity), request_id=prompt.request_id, prompt_legacy=self.turn_id is None)
        self._call = checks.masked_call(prompt.question)
        entry = self._entry(prompt.request_id, "pending", event, prompt.created, prompt.expires)
        entry.body = body
        entry.summary = checks.masked_prompt(prompt, body, self._call)
        if context and any(context):  # only in the body, which is erased
            self.prompt = prompt.model_copy(update=context.shown(self._call))
            entry.body = self.prompt.model_dump_json()
        entry.note = prompt.hint
        self._start(entry, event, timeout, on_open)
        self._listed = True

    def _identity(self, question: Question, revision: str, generation: int) -> PromptIdentity:
        digest = None
        if isinstance(question, ApprovalQuestion):
            digest = hashlib.blake2b(
                to_json([question.tool, question.input]), key=_DIGEST_KEY, digest_size=16
            ).hexdigest()
        return PromptIdentity(
            host_id=self._owner.id,
            session_id=self._owned.session_id,
            session_generation=self._owned.generation,
            runtime_epoch=self._owned.epoch,
            turn_id=self.turn_id,
            prompt_id=self.id,
            prompt_kind=question.kind,
            approval_generation=generation if digest else None,
            permission_revision=revision if digest else None,
            input_digest=digest,
        )

    def _conclude(self, transaction: Transaction, entry: Entry, answer: AnyAnswer, by: str | None) -> None:
        if self._on_answer:
            self._on_answer(transaction, answer, by)
        approvers = (
            approvals.approvers_of(_prompt_of(entry), answer, by) if approvals.wants_several(self.prompt) else ()
        )
        state = "rejected" if answer.rejects else "answered"
        result = checks.masked_answer(answer, self._call)
        self._exact[by, entry.fingerprint, result] = {"answer": answer, "approvers": approvers}
        fence.move(transaction, entry, state, by=by, result=result)

    def _is_outdated(self) -> bool:
        shown = self.prompt.identity.permission_revision
        try:
            return shown is not None and self._current_revision is not None and self._current_revision() != shown
        except Exception:
            log.exception("The policy's revision could not be read")
            return True

    def _outcome(self, state: str, why: Why | None = None, entry: Entry | None = None) -> Outcome:
        given = self._exact.get((entry.by, entry.fingerprint, entry.result), {}) if entry and not why else {}
        return Outcome.model_validate({"state": state, "by": entry and entry.by, "why": why, **given})
