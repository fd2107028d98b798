"""Which grants a session's calls may use, and how a person's answer becomes one."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from permission_hookspecs.tenants import full_id, tenant_of
from permission_system.gate.call import Call, Decision
from permission_system.gate.context import GateSession
from permission_system.policy.repository import main_checkout
from permission_system.text import well_formed

if TYPE_CHECKING:
    from permission_system.inbox.grantee import Grantee
    from permission_system.inbox.models import Answer
    from permission_system.ledger.database import Transaction


class GrantKeys(NamedTuple):
    """The names under which a session keeps its grants, when it acts for another session or for a remote agent."""

    session: str
    project: str | None = None  # for a project that is no folder of this machine
    top_agent: str | None = None  # the session id in the forwarded calls that a project's grants cover

    def within(self, tenant: str | None) -> "GrantKeys":
        """The same names, as they are stored for a tenant."""
        top_agent = self.top_agent and full_id(tenant, self.top_agent)
        return GrantKeys(full_id(tenant, self.session), self.project, top_agent)


class SessionGrants:
    """The grants of one session. Each is held by the agent that was asked about, unless it is for the whole session."""

    def __init__(self, session: GateSession, keys: GrantKeys | None, *, top_level: bool, asks_here: bool) -> None:
        self._system = session.system
        self._checkout = session.project
        self._keys = keys.within(tenant_of(session.id)) if keys else GrantKeys(session.id)
        self.key_space = self._keys.top_agent or session.id  # the session id under which its calls' keys are kept
        self._top_level = top_level
        # A subagent's grants are with its parent, so it need not open the ledger.
        self._may_have_any = top_level or asks_here
        self._gave_any = False
        self.parallel_runs: set[str] = set()  # children that are this same agent, and so hold what it holds

    def covering(self, call: Call) -> Decision | None:
        """The decision, if every access that asks has a grant."""
        from permission_system.inbox.grantee import oldest_covering

        if call.description_only or not (self._may_have_any or self._gave_any):
            return None
        projects = (self._project, self._keys.project or self._checkout)
        in_force = self._system.grants.in_force(self._keys.session, *(projects if self._is_top(call) else (None, None)))
        held = [grant for grant in in_force if grant.holder in (None, self._holder(call))]
        held = [*(call.deferral.spent if call.deferral else ()), *held]
        found = [grant for grant in oldest_covering(held, call.asks, self._checkout, projects) if grant]
        if not found or len(found) < len(call.asks):
            return None
        lasting = all(grant.scope == "project" for grant in found)
        decision = call.decide("project_approved" if lasting else "session_approved", f"grant {found[0].id}")
        return replace(decision, grants=tuple({grant.id: grant for grant in found}.values()))

    def use(self, call: Call) -> Decision | None:
        """Like `covering`, for a call that will now run: counted grants lose a use. A keyed call's do with its key."""
        while (decision := self.covering(call)) is not None and not call.keyed:
            spent = call.deferral.spent if call.deferral else []
            unspent = [grant for grant in decision.grants if grant.uses_left and grant not in spent]
            if self._system.grants.spend(unspent):
                spent += unspent
                break
        return decision

    def give(self, call: Call, answer: "Answer", by: str, within: "Transaction | None" = None) -> None:
        if answer.scope != "once":
            with nullcontext(within) if within else self._system.ledger.write() as transaction:
                self.grantee(call).give(transaction, call.asks, answer, by)

    def grantee(self, call: Call) -> "Grantee":
        from permission_system.inbox.grantee import Grantee

        self._gave_any = True
        return Grantee(
            session_id=self._keys.session,
            project=well_formed(self._project),
            checkout=well_formed(self._checkout),
            holder=self._holder(call),
            agent=call.agent and well_formed(call.agent),
            is_top=self._is_top(call),
        )

    def take_over(self, grantee: "Grantee", transaction: "Transaction") -> None:
        """For a keyed call that is resumed. A server keeps the grants of each opening of a remote session apart."""
        if grantee.session_id != self._keys.session and self._keys.top_agent:
            from permission_system.inbox.grants import move_session_grants

            move_session_grants(transaction, grantee.session_id, self._keys.session)

    def end_session(self, *, inherited: bool = False) -> None:
        """Drop its grants, with those `inherited` from an earlier session. A run that will be resumed keeps them."""
        if self._gave_any or inherited:
            from permission_system.ledger import keyed_calls

            if not keyed_calls.any_open(self._system.ledger, self.key_space):
                self._system.grants.drop_session(self._keys.session)

    @cached_property
    def _project(self) -> str:
        """What grants are kept under. All the worktrees of a repository share it."""
        return self._keys.project or main_checkout(self._checkout)

    def _is_own(self, call: Call) -> bool:
        return not call.forwarding or call.session_id in self.parallel_runs

    def _holder(self, call: Call) -> str:
        return self._keys.session if self._is_own(call) else call.session_id

    def _is_top(self, call: Call) -> bool:
        """Whether the agent that makes the call is nobody's subagent."""
        return self._top_level if self._is_own(call) else call.session_id == self._keys.top_agent
