"""The prompts of keyed calls. No process owns them, so whoever answers one also makes its last move."""

import json
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

from permission_hookspecs import UiPromptEvent, WireModel, channels
from permission_hookspecs.events import PromptIdentity, PromptOpened
from permission_system.inbox import approvals, checks
from permission_system.inbox.grantee import Grantee
from permission_system.inbox.models import Answer, Approval, ApprovalQuestion, Edit, Prompt
from permission_system.inbox.task_context import TaskContext
from permission_system.ledger import fence, journal, keyed_calls
from permission_system.ledger.database import Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.keyed_calls import Denial
from permission_system.ledger.models import refusing
from permission_system.ledger.states import DURABLE, PROMPT
from permission_system.policy.grants import Asked, rules_of
from permission_system.text import well_formed


class ParkedCall(WireModel):
    """The body of a keyed call's entry, while it is not settled."""

    digest: str  # of the exact call. The entry's fingerprint, which outlasts it, is of the masked one
    shown: frozenset[str]  # a digest for each ask in its prompt
    generation: int  # counts its prompts
    grantee: Grantee
    has_secret: bool  # this, or its answer, must leave no copy in the database's files
    edit: Edit | None = None  # what its prompt shows in place of the agent's input
    approvers: tuple[str, ...] = ()  # of its answer, where a rule wants several
    edited_under: tuple[Asked, ...] = ()  # the rules that its prompt showed, if its answer is an edit
    reserved_until: float = 0
    audit_entry: dict[str, Any] | None = None  # masked, for `keyed_calls.refuse` to complete. None if the log is off

    @staticmethod
    def of(call: Entry) -> "ParkedCall":
        return ParkedCall.model_validate_json(call.body or "")


class PromptDraft(NamedTuple):
    """A keyed call's prompt, ready to be listed. Making it may take long, so that is done with no lock held."""

    prompt: Prompt
    entry: Entry
    opened: PromptOpened

    def publish(self, transaction: Transaction, asking: UiPromptEvent) -> None:
        journal.append(transaction, channels.PROMPT_OPENED, self.entry.session_id, self.entry.identity)
        fence.issue(transaction, self.entry)
        journal.append(transaction, channels.UI_PROMPT, self.entry.session_id, asking.model_dump_json())


def draft_prompt(
    call: Entry,
    question: ApprovalQuestion,
    revision: str,
    context: TaskContext,
    now: float,
    approved_by: Sequence[str],
    **about: str | None,
) -> PromptDraft:
    """`about` has the agent, cwd and project of a `Prompt`."""
    identity = PromptIdentity(
        host_id=DURABLE,
        session_id=call.session_id,
        session_generation=0,
        runtime_epoch=DURABLE,
        turn_id=call.turn_id,
        prompt_id=(id := fence.new_id()),
        prompt_kind="approval",
        approval_generation=ParkedCall.of(call).generation,
        permission_revision=revision,
        input_digest=secrets.token_hex(16),  # the prompt has only ever this input, and a hash could betray a secret
    )
    with refusing("invalid_request", "The prompt cannot be shown"):
        fields = {name: text and well_formed(text) for name, text in about.items()} | {
            "ref": id,
            "identity": identity,
            "request_id": call.name,
            "key": json.loads(call.identity)["key"],
            "question": checks.well_formed_question(question),
            "created": now,
            "expires": call.expires,
            "approvals": [Approval(by=name) for name in approved_by],
        }
        prompt = Prompt.model_validate(fields)
        exact = checks.storable_json(prompt, checks.MAX_QUESTION)
    masked = checks.masked_call(prompt.question)
    opened = PromptOpened(**vars(identity), request_id=call.name, prompt_legacy=call.turn_id is None)
    entry = Entry(
        id, PROMPT.name, call.name, DURABLE, call.session_id, DURABLE, "pending", opened.model_dump_json(), now
    )
    entry.expires, entry.turn_id = call.expires, call.turn_id
    entry.summary = checks.masked_prompt(prompt, exact, masked)
    prompt = prompt.model_copy(update=context.shown(masked))
    entry.body = prompt.model_dump_json() if any(context) else exact
    return PromptDraft(prompt, entry, opened)


def reserve(transaction: Transaction, call: Entry, seconds: float) -> bool:
    """Mark that one worker is about to fetch the call's result. No seconds take the mark away."""
    if call.state not in ("approved", "refused"):
        return False
    parked = ParkedCall.of(call)
    if seconds and parked.reserved_until > transaction.now:
        return False
    body = parked.model_copy(update={"reserved_until": seconds and transaction.now + seconds}).model_dump_json()
    fence.move(transaction, call, call.state, body=body)
    return True


def conclude(transaction: Transaction, entry: Entry, answer: Answer, by: str) -> None:
    """Make an answer final: close the prompt, give its grants, and keep it for the agent."""
    prompt = Prompt.model_validate_json(entry.content)
    call = keyed_calls.get(transaction, entry.session_id, prompt.key or "")
    assert call and isinstance(prompt.question, ApprovalQuestion)
    parked, action = ParkedCall.of(call), answer.model_dump_json()
    masked = checks.masked_answer(answer, checks.masked_call(prompt.question))
    changes = {
        "has_secret": parked.has_secret or masked != action,
        "approvers": approvals.approvers_of(prompt, answer, by),
        "edited_under": () if answer.input is None else rules_of(prompt.question.asks),
    }
    call.body = parked.model_copy(update=changes).model_dump_json()
    parked.grantee.give(transaction, prompt.question.asks, answer, by)
    fence.move(transaction, entry, "rejected" if answer.rejects else "answered", by=by, result=masked)
    if answer.allowed:
        keyed_calls.approve(transaction, call, action, by)
    else:
        denial = Denial(resolution="user_denied", reason=json.loads(masked).get("reason"))
        keyed_calls.refuse(transaction, call, denial, by=by, action=action)
