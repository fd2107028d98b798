"""Turns a person's answer into grants. It needs no policy, so any process can do it for an agent that has ended."""

from collections.abc import Sequence
from functools import partial
from secrets import token_hex
from typing import TYPE_CHECKING

from permission_hookspecs import WireModel
from permission_system.inbox.models import Answer
from permission_system.policy.grants import Asked

if TYPE_CHECKING:
    from permission_system.ledger.database import Transaction


class Grantee(WireModel):
    """The agent that a call's grants are for, and the names under which they are kept."""

    session_id: str
    project: str
    checkout: str  # the folder that relative patterns start from
    holder: str
    agent: str | None
    is_top: bool  # it is nobody's subagent

    def give(self, transaction: "Transaction", asks: Sequence[Asked], answer: Answer, by: str) -> None:
        from permission_system.inbox.grants import Grants
        from permission_system.policy.offers import chosen, in_one_prompt

        if answer.scope == "once" or answer.uses == 1:
            return
        answer_id, holder = token_hex(6), None if answer.whole_session else self.holder
        for terms in chosen(in_one_prompt(asks), self.checkout, answer.patterns, broad=answer.broad):
            add = partial(
                Grants(transaction.ledger).add,
                **vars(terms),
                session_id=self.session_id,
                project=self.project,
                by=by,
                agent=self.agent,
                expires_in=answer.expires_in,
                uses=answer.uses and answer.uses - 1,  # this call is the first
                within=transaction,
            )
            lasting = add(scope="project", answer_id=answer_id) if answer.scope == "project" else None
            # A project's grant covers no subagent, so the one that is asking gets a copy, to be revoked with it.
            if not (lasting and self.is_top):
                add(scope="session", holder=holder, answer_id=lasting.answer_id if lasting else answer_id)
