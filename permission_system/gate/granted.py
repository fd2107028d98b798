"""Which grants a session's calls may use, and how a person's answer becomes one."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from secrets import token_hex
from typing import TYPE_CHECKING

from permission_system.gate.call import Call, Outcome
from permission_system.inbox.models import Answer, Grant
from permission_system.policy.grants import Asked, covers, relative_pattern
from permission_system.policy.offers import chosen, in_one_prompt
from permission_system.policy.repository import main_checkout
from permission_system.policy.ruleset import PATH_SURFACES
from permission_system.store import Store

if TYPE_CHECKING:
    from permission_system.ledger.database import Transaction


class Granted:
    def __init__(self, store: Store, session_id: str, project: str, *, top_level: bool, asks_here: bool) -> None:
        self._store = store
        self._session_id = session_id
        self._checkout = self._checkout_key = project
        self._top_level = top_level
        # A subagent's grants are with its parent, so it need not open the ledger.
        self._may_have_any = top_level or asks_here
        self._gave_any = False
        self._stands_for: str | None = None
        self.twins: set[str] = set()  # children that are this same agent, running beside itself

    def stand_in(self, agent_session_id: str, session_key: str, project_key: str) -> None:
        """Hold the grants of a top-level agent elsewhere, whose calls arrive forwarded, under these keys."""
        self._stands_for, self._session_id, self._checkout_key = agent_session_id, session_key, project_key
        if project_key != self._checkout:  # no folder of this machine
            self._project = project_key

    def covering(self, call: Call, asks: Sequence[Asked]) -> Outcome | None:
        """The outcome, if every access that asks has a grant."""
        if call.description_only or not (self._may_have_any or self._gave_any):
            return None
        used = self.grants_for(asks, self._holder(call), top_level=self._is_top_level(call))
        found = [grant for grant in used if grant]
        if not found or len(found) < len(used):
            return None
        lasting = all(grant.scope == "project" for grant in found)
        return Outcome("project_approved" if lasting else "session_approved", f"grant {found[0].id}")

    def grants_for(self, asks: Sequence[Asked], holder: str, *, top_level: bool) -> list[Grant | None]:
        """For each ask, the oldest grant that covers it."""
        projects = (self._project, self._checkout_key)
        held = [
            (grant, self._terms_of(grant), self._checkout if grant.project in projects else None)
            for grant in self._store.grants.in_force(self._session_id, *(projects if top_level else (None, None)))
            if grant.holder in (None, holder)
        ]
        return [next((grant for grant, terms, at in held if covers(terms, ask, at)), None) for ask in asks]

    def give(
        self, call: Call, asks: Sequence[Asked], answer: Answer, by: str, within: "Transaction | None" = None
    ) -> None:
        if answer.scope == "once":
            return
        self._gave_any = True
        answer_id, holder = token_hex(6), None if answer.whole_session else self._holder(call)
        with nullcontext(within) if within else self._store.ledger.write() as transaction:
            for terms in chosen(in_one_prompt(asks), self._checkout, answer.patterns, broad=answer.broad):
                add = partial(
                    self._store.grants.add,
                    **vars(terms),
                    session_id=self._session_id,
                    project=self._project,
                    by=by,
                    expires_in=answer.expires_in,
                    within=transaction,
                )
                lasting = add(scope="project", answer_id=answer_id) if answer.scope == "project" else None
                # A project's grant covers no subagent, so the one that is asking gets a copy, to be revoked with it.
                if not (lasting and self._is_top_level(call)):
                    add(scope="session", holder=holder, answer_id=lasting.answer_id if lasting else answer_id)

    def end_session(self) -> None:
        if self._gave_any:
            self._store.grants.drop_session(self._session_id)

    @cached_property
    def _project(self) -> str:
        """What grants are kept under. All the worktrees of a repository share it."""
        return main_checkout(self._checkout)

    def _terms_of(self, grant: Grant) -> Grant:
        """Older ledgers, and `Grants.add`, spell out the paths in a project."""
        is_spelt_out = grant.effect is None and grant.surface in PATH_SURFACES and grant.pattern.startswith("/")
        if not is_spelt_out or grant.project not in (self._project, self._checkout):
            return grant
        return grant.model_copy(update={"pattern": relative_pattern(grant.pattern, grant.project)})

    def _holder(self, call: Call) -> str:
        return self._session_id if call.session_id in self.twins else call.session_id

    def _is_top_level(self, call: Call) -> bool:
        is_own = not call.forwarding or call.session_id in self.twins
        return self._top_level if is_own else call.session_id == self._stands_for
