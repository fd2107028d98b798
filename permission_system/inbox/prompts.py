"""The client's side of prompts: listing and answering, from any process that can open the ledger."""

import json
from collections.abc import Mapping

from permission_hookspecs.events import PromptIdentity
from permission_system.concurrency.timeouts import LOCK_TIMEOUT
from permission_system.errors import Refusal
from permission_system.inbox.checks import check_answer, storable_json
from permission_system.inbox.models import MAX_ANSWER, Answer, AnyAnswer, Outcome, Prompt, parse_answer
from permission_system.ledger import entries, fence, upkeep
from permission_system.ledger.clients import acting, wait_for_owner
from permission_system.ledger.database import Ledger
from permission_system.ledger.entries import Entry
from permission_system.ledger.models import Page, checked_name, refusing
from permission_system.ledger.states import PROMPT

DIALOG_ONLY = "dialog_only"  # the note of a prompt that the inbox cannot answer


class Inbox:
    """The prompts of every agent on one ledger, to list and to answer. It is `system.inbox`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def pending(self, *, session_id: str | None = None, limit: int = 100, after: str | None = None) -> Page[Prompt]:
        """Pending and resolving prompts of live owners, oldest first."""
        upkeep.sweep(self._ledger)
        return entries.page(self._ledger, PROMPT, _prompt_of, session_id, limit, after, settled=False)

    def history(self, *, session_id: str | None = None, limit: int = 100, after: str | None = None) -> Page[Prompt]:
        """Settled prompts, masked, the latest first."""
        return entries.page(self._ledger, PROMPT, _prompt_of, session_id, limit, after, settled=True)

    def get(self, ref: str) -> Prompt | None:
        """The prompt with this `ref`, open or settled."""
        entry = entries.get(self._ledger, PROMPT, ref)
        return _prompt_of(entry) if entry else None

    def find(self, request_id: str, *, session_id: str | None = None) -> Prompt | None:
        """The latest prompt for a request, open or settled."""
        found = entries.named(self._ledger, PROMPT, request_id)
        return next((_prompt_of(entry) for entry in found if session_id in (None, entry.session_id)), None)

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
        prompt needs confirmation or its owner did not take it up within `wait` seconds.
        """
        with refusing("not_pending", "Not a prompt's whole identity"):
            identity = PromptIdentity.model_validate(identity)
        presented = identity.to_wire()
        try:
            answer = parse_answer(identity.prompt_kind, answer)
            action = self._checked(identity.prompt_id, answer)
        except Refusal:
            fence.find_exact(
                self._ledger, PROMPT, identity.prompt_id, presented
            )  # a wrong identity is the graver fault
            raise
        # MCP content must not be guessable from what is kept, so there a retry needs its operation id.
        salt = (operation_id or fence.new_id()) if getattr(answer, "content", None) else None
        fingerprint = fence.digest(action, salt)
        checked_name(by, "The answerer's name")
        with acting(self._ledger) as transaction:
            entry = fence.find_exact(transaction, PROMPT, identity.prompt_id, presented)
            if entry.fingerprint != fingerprint:
                fence.require(transaction, entry, "pending")
                if entry.note == DIALOG_ONLY:
                    raise Refusal("unsupported", "This prompt can be answered only in the agent's own dialog")
                fence.move(transaction, entry, "resolving", action=action, fingerprint=fingerprint, by=by)
        entry = wait_for_owner(self._ledger, entry, lambda seen: seen.closed or not seen.unread_by, wait)
        if entry.why:
            raise fence.too_late(entry)
        return _outcome_of(entry)

    def _checked(self, ref: str, answer: AnyAnswer) -> str:
        """The answer as JSON. A question never changes, so this needs no lock, and may take its time."""
        fits_any = isinstance(answer, Answer) and answer.scope == "once"
        prompt = None if fits_any else self.get(ref)
        if prompt and prompt.question.kind == "approval" and prompt.question.always_asks:
            answer = Answer.allow()  # a wider answer counts once
        with refusing("invalid_answer", "The answer does not fit the prompt"):
            action = storable_json(answer, MAX_ANSWER)
            if prompt and not prompt.closed:
                check_answer(prompt, answer)
        return action


def _prompt_of(entry: Entry) -> Prompt:
    return Prompt.model_validate_json(entry.content).model_copy(
        update={
            "state": entry.state,
            "dialog_only": entry.note == DIALOG_ONLY,
            "closed": entry.closed or None,
            "outcome": _outcome_of(entry) if entry.closed else None,
        }
    )


def _outcome_of(entry: Entry) -> Outcome:
    answer = json.loads(entry.result) if entry.result else None
    return Outcome.model_validate({"state": entry.state, "answer": answer, "by": entry.by, "why": entry.why})
