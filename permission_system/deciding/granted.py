"""Which grants a session's calls may use, and how a person's answer becomes one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from permission_system.deciding.call import Call, Outcome
from permission_system.policy.grants import Asked, covers
from permission_system.prompts.models import Answer, Grant
from permission_system.store import Store

if TYPE_CHECKING:
    from permission_system.ledger.database import Transaction


class Granted:
    def __init__(self, store: Store, session_id: str, project: str, *, top_level: bool, asks_here: bool) -> None:
        self._store = store
        self._session_id = session_id
        self._project = project
        self._top_level = top_level
        # A subagent's grants are with its parent, so it need not open the ledger.
        self._may_have_any = top_level or asks_here
        self._gave_any = False
        self._stands_for: str | None = None
        self.twins: set[str] = set()  # children that are this same agent, running beside itself

    def stand_in(self, agent_session_id: str, session_key: str, project_key: str) -> None:
        """Hold the grants of a top-level agent elsewhere, whose calls arrive forwarded, under these keys."""
        self._stands_for, self._session_id, self._project = agent_session_id, session_key, project_key

    def covering(self, call: Call, asks: Sequence[Asked]) -> Outcome | None:
        """The outcome, if every access that asks has a grant."""
        if call.hearsay or not (self._may_have_any or self._gave_any):
            return None
        project = self._project if self._is_top_level(call) else None
        held = [
            grant
            for grant in self._store.grants.in_force(self._session_id, project)
            if grant.holder in (None, self._holder(call))
        ]
        used: list[Grant] = []
        for ask in asks:
            found = next((g for g in held if covers(ask, surface=g.surface, pattern=g.pattern, rule=g.rule)), None)
            if found is None:
                return None
            used.append(found)
        lasting = all(grant.scope == "project" for grant in used)
        return Outcome("project_approved" if lasting else "session_approved", f"grant {used[0].id}")

    def give(
        self, call: Call, asks: Sequence[Asked], answer: Answer, by: str, within: "Transaction | None" = None
    ) -> None:
        if answer.scope == "once":
            return
        offered = [(ask, ask.grant_pattern) for ask in asks if ask.grant_pattern is not None]
        patterns = answer.patterns or [pattern for _, pattern in offered]
        given = {(ask.surface, pattern, ask.pattern): None for (ask, _), pattern in zip(offered, patterns, strict=True)}
        scopes: set[Literal["session", "project"]] = {answer.scope}
        if not self._is_top_level(call):
            scopes.add("session")  # a project's grant covers no subagent, so not the one that is asking
        self._gave_any = True
        for scope in scopes:
            for surface, pattern, rule in given:
                self._store.grants.add(
                    scope,
                    surface,
                    pattern,
                    session_id=self._session_id,
                    project=self._project,
                    holder=None if scope == "project" or answer.whole_session else self._holder(call),
                    rule=rule,
                    by=by,
                    expires_in=answer.expires_in,
                    within=within,
                )

    def end_session(self) -> None:
        if self._gave_any:
            self._store.grants.drop_session(self._session_id)

    def _holder(self, call: Call) -> str:
        return self._session_id if call.session_id in self.twins else call.session_id

    def _is_top_level(self, call: Call) -> bool:
        is_own = not call.forwarding or call.session_id in self.twins
        return self._top_level if is_own else call.session_id == self._stands_for
