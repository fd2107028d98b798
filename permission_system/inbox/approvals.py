"""Counts the people who allow a call, where a rule wants several.

A person is a name. Only the ways in choose names, never their clients: a token's, a chat pairing's or a user's.
"""

from permission_hookspecs import channels
from permission_system.config import os_user
from permission_system.inbox.models import Answer, Approval, ApprovalQuestion, Prompt
from permission_system.ledger import fence, journal
from permission_system.ledger.database import Transaction
from permission_system.ledger.entries import Entry

_THIS_USER = ("dialog", "local")  # a session's own UI, and the server's local token
_BETWEEN_NAMES = ", "


def wants_several(prompt: Prompt) -> bool:
    return isinstance(prompt.question, ApprovalQuestion) and prompt.question.approvers > 1


def name_of(by: str) -> str:
    """The name under which an approval counts."""
    return os_user() if by in _THIS_USER else by


def _person(name: str) -> str:
    """`Ada (Slack)` and `ada` are one person."""
    return name.partition(" (")[0].strip().casefold()


def has_approved(prompt: Prompt, by: str) -> bool:
    return _person(name_of(by)) in {_person(each.by) for each in prompt.approvals}


def count(transaction: Transaction, entry: Entry, answer: Answer, by: str) -> tuple[Answer, str] | None:
    """Record one person's allow on a pending prompt. Once there are enough: their joint answer, and their names."""
    prompt, name = Prompt.model_validate_json(entry.content), name_of(by)
    assert isinstance(prompt.question, ApprovalQuestion)
    if has_approved(prompt, by):
        return None
    given = (*prompt.approvals, Approval(by=name, note=answer.note))
    entry.body = prompt.model_copy(update={"approvals": given}).model_dump_json()
    if len(given) < prompt.question.approvers:
        fence.move(transaction, entry, "pending")
        journal.append(transaction, channels.PROMPT_CHANGED, entry.session_id, entry.identity)
        return None
    notes = "\n".join(dict.fromkeys(each.note for each in given if each.note))
    return Answer.allow(note=notes), _BETWEEN_NAMES.join(each.by for each in given)


def approvers_of(prompt: Prompt, answer: object, by: str | None) -> tuple[str, ...]:
    """Who has allowed the call that the answer is for, where several must. Of an edited call, only its editor has."""
    if not (wants_several(prompt) and isinstance(answer, Answer) and answer.allowed):
        return ()
    return tuple(each.by for each in prompt.approvals) if answer.input is None else (by or "",)
