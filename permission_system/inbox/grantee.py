"""Turns a person's answer into grants, and finds the grants that cover a call.

It needs no policy or session, so any process can do it, also for an agent that has ended.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from secrets import token_hex
from typing import TYPE_CHECKING

from permission_hookspecs import WireModel
from permission_system.inbox.grant_model import Grant
from permission_system.policy.grants import Asked, covers, relative_pattern
from permission_system.policy.rules import PATH_SURFACES

if TYPE_CHECKING:
    from permission_system.inbox.models import Answer
    from permission_system.ledger.database import Transaction


class Grantee(WireModel):
    """The agent that a call's grants are for, and the names under which they are kept."""

    session_id: str
    project: str
    checkout: str  # the folder that relative patterns start from
    holder: str
    agent: str | None
    is_top: bool  # it is nobody's subagent

    def give(self, transaction: "Transaction", asks: Sequence[Asked], answer: "Answer", by: str) -> None:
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


def oldest_covering(
    grants: Iterable[Grant], asks: Sequence[Asked], checkout: str, projects: Sequence[str]
) -> list[Grant | None]:
    """For each ask, the oldest of the grants that covers it. `projects` are the names of the call's own project."""
    grants = sorted(grants, key=lambda grant: grant.uses_left is not None)  # a counted one only if no other will do
    held = [(each, _relative(each), checkout) if each.project in projects else (each, each, None) for each in grants]
    return [next((grant for grant, terms, at in held if covers(terms, ask, at)), None) for ask in asks]


def _relative(grant: Grant) -> Grant:
    """Older ledgers, and `Grants.add`, spell out the paths in a project."""
    if grant.project and grant.effect is None and grant.surface in PATH_SURFACES and grant.pattern.startswith("/"):
        return grant.model_copy(update={"pattern": relative_pattern(grant.pattern, grant.project)})
    return grant
