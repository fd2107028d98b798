"""Stores what people have allowed beyond one call. Matching a call against grants is the gate's work."""

from collections.abc import Sequence
from contextlib import nullcontext
from secrets import token_hex
from typing import Literal

from permission_hookspecs.tenants import Tenants, checked_tenant, full_id, reaches, tenant_of
from permission_system.errors import Refusal
from permission_system.events.masking import mask
from permission_system.inbox.grant_model import MOST_USES, Grant
from permission_system.ledger import journal, sql
from permission_system.ledger.database import Ledger, Reader, Transaction
from permission_system.ledger.models import refusing
from permission_system.policy.effects import Effect
from permission_system.policy.grants import Terms
from permission_system.text import well_formed

CHANGED = "grants:changed"  # the journal's channel; its event says only that the grants must be listed again

_OF_SESSION = "scope = 'session' AND target = :session_id"
_OF_PROJECT = "scope = 'project' AND target IN (:project, :checkout)"
_UNEXPIRED = "SELECT record FROM grants WHERE (expires IS NULL OR expires > :now)"
_LIVE = f"{_UNEXPIRED} ORDER BY created"
_IN_FORCE = f"{_UNEXPIRED} AND ({_OF_SESSION} OR {_OF_PROJECT}) ORDER BY created"
_OF_TARGET = f"{_UNEXPIRED} AND scope = :scope AND target = :target ORDER BY created"
_OF_TENANT = f"{_UNEXPIRED} AND tenant = :tenant ORDER BY created"
_PROMPT_OWNERS = f"SELECT DISTINCT host_id FROM entries WHERE {sql.IS_OWNED} AND kind = 'prompt'"
_INSERT = sql.insert("grants", "id, scope, target, created, expires, record, tenant")
_DELETE = "DELETE FROM grants WHERE id = :id"
_REWRITE = sql.update("grants", "record")
_MOVE = sql.update("grants", "record, target")
_DROP_SESSION = f"DELETE FROM grants WHERE {_OF_SESSION}"


class Grants:
    """The grants stored in one ledger, to list, add and revoke. It is `system.grants`.

    A grant belongs to one tenant, or to none, and covers no other's calls.
    """

    def __init__(self, ledger: Ledger, tenants: Tenants = None) -> None:
        self._ledger = ledger
        self._tenants = tenants

    def add(
        self,
        scope: Literal["session", "project"],
        surface: str,
        pattern: str,
        *,
        session_id: str | None = None,
        project: str | None = None,
        tenant: str | None = None,
        holder: str | None = None,
        rule: str | None = None,
        effect: Effect | None = None,
        line: str | None = None,
        broad: bool = False,
        by: str | None = None,
        agent: str | None = None,
        expires_in: float | None = None,
        uses: int | None = None,
        answer_id: str | None = None,
        within: Transaction | None = None,
    ) -> Grant:
        """Store a grant. One that is stored already is kept, with the later of the two ends.

        Grants with one `answer_id` are revoked together. `within` makes it part of a transaction that is under way.
        Without a `tenant` it has that of its session. With `uses` it allows that many calls.
        """
        with refusing("invalid_request", "The grant cannot be stored"):
            tenant = tenant_of(session_id) if tenant is None else checked_tenant(tenant)
            session_id, holder = (id and full_id(tenant, id) for id in (session_id, holder))
        if not reaches(self._tenants, full_id(tenant, "")):
            raise Refusal("invalid_request", "The grant must name one of your tenants")
        project = project and well_formed(project)
        target = session_id if scope == "session" else _project_key(tenant, project)
        if not target:
            raise Refusal("invalid_request", f"A grant for a {scope} must name it")
        if uses is not None and not (type(uses) is int and 0 < uses <= MOST_USES):
            raise Refusal("invalid_request", f"A grant has 1 to {MOST_USES:,} uses")
        if any(mask(text) != text for text in (pattern, line or "")):
            raise Refusal("invalid_request", "A grant is stored, so it cannot hold a secret")
        writing = nullcontext(within) if within else self._ledger.write()
        with writing as transaction, refusing("invalid_request", "The grant cannot be stored"):
            grant = Grant(
                id=token_hex(6),
                scope=scope,
                project=project,
                session_id=session_id,
                holder=holder,
                surface=surface,
                pattern=pattern,
                rule=rule,
                effect=effect,
                line=line,
                broad=broad,
                created=transaction.now,
                expires=None if expires_in is None else transaction.now + expires_in,
                by=by,
                agent=agent and well_formed(agent),
                answer_id=answer_id or token_hex(6),
                tenant=tenant,
                uses_left=uses,
            )
            stored = _read(transaction.rows(_OF_TARGET, now=transaction.now, scope=scope, target=target))
            if same := next((each for each in stored if _meaning(each) == _meaning(grant)), None):
                expires = same.expires and grant.expires and max(same.expires, grant.expires)
                grant = same.model_copy(update={"expires": expires})
                transaction.run(_DELETE, id=grant.id)
            transaction.run(_INSERT, **vars(grant), target=target, record=grant.model_dump_json())
            _announce(transaction, session_id or full_id(tenant, ""))
            transaction.to_notify.update(owner for (owner,) in transaction.rows(_PROMPT_OWNERS))
        return grant

    def in_force(self, session_id: str | None, project: str | None, checkout: str | None = None) -> list[Grant]:
        """The unexpired grants of this session, and of this project within the session's tenant. Oldest first.

        Older ledgers keep a worktree's grants under its own folder, the `checkout`.
        """
        now = self._ledger.backend.now()
        tenant = tenant_of(session_id)
        project, checkout = (_project_key(tenant, each and well_formed(each)) for each in (project, checkout))
        rows = self._ledger.rows(_IN_FORCE, now=now, session_id=session_id, project=project, checkout=checkout)
        return [grant for grant in _read(rows) if grant.tenant == tenant and reaches(self._tenants, session_id or "")]

    def spend(self, used: Sequence[Grant], within: Transaction | None = None) -> bool:
        """Take one use from each answer whose counted grants allow a call. False, taking none, if one has none left."""
        counted = {grant.answer_id: grant for grant in used if grant.uses_left is not None}
        if not counted:
            return True
        with nullcontext(within) if within else self._ledger.write(durable=True) as transaction:
            stored: list[Grant] = []
            for answer_id, grant in counted.items():
                targets = {"session_id": grant.session_id, "project": _project_key(grant.tenant, grant.project)}
                near = _read(transaction.rows(_IN_FORCE, now=transaction.now, checkout=None, **targets))
                stored += [each for each in near if each.answer_id == answer_id and each.uses_left]
            if not {grant.id for grant in counted.values()} <= {grant.id for grant in stored}:
                return False
            for grant in stored:
                if left := (grant.uses_left or 0) - 1:
                    record = grant.model_copy(update={"uses_left": left}).model_dump_json()
                    transaction.run(_REWRITE, id=grant.id, record=record)
                else:
                    transaction.run(_DELETE, id=grant.id)
                _announce(transaction, grant.session_id or full_id(grant.tenant, ""))
        return True

    def all(self) -> list[Grant]:
        """Every unexpired grant, oldest first."""
        return self._live(self._ledger, self._ledger.backend.now())

    def revoke(self, id: str) -> Grant:
        """Revoke this grant, and with it those that the same answer created."""
        return next(grant for grant in self.revoke_all([id]) if grant.id == id)

    def revoke_all(self, ids: Sequence[str]) -> list[Grant]:
        """Revokes all of them or none. Returns them, with the grants that the same answers created."""
        with self._ledger.write(durable=True) as transaction:
            stored = {grant.id: grant for grant in self._live(transaction, transaction.now)}
            if unknown := [id for id in ids if id not in stored]:
                raise Refusal("not_found", f"There is no grant {unknown[0]!r}. Nothing was revoked")
            answers = {_answer_of(stored[id]) for id in ids}
            revoked = [grant for grant in stored.values() if _answer_of(grant) in answers]
            for grant in revoked:
                transaction.run(_DELETE, id=grant.id)
                _announce(transaction, grant.session_id or full_id(grant.tenant, ""))
        return revoked

    def drop_session(self, session_id: str) -> None:
        """End all the grants for one session."""
        with self._ledger.write() as transaction:
            if reaches(self._tenants, session_id) and transaction.count(_DROP_SESSION, session_id=session_id):
                _announce(transaction, session_id)

    def drop_holder(self, session_id: str, holder: str) -> None:
        """End one subagent's grants in a session."""
        if held := [grant for grant in self.in_force(session_id, None) if grant.holder == holder]:
            with self._ledger.write() as transaction:
                for grant in held:
                    transaction.run(_DELETE, id=grant.id)
                _announce(transaction, session_id)

    def _live(self, reader: Reader, now: float) -> list[Grant]:
        if self._tenants is None:
            return _read(reader.rows(_LIVE, now=now))
        rows = [row for tenant in self._tenants for row in reader.rows(_OF_TENANT, now=now, tenant=tenant)]
        return sorted(_read(rows), key=lambda grant: grant.created)


def _project_key(tenant: str | None, project: str | None) -> str | None:
    return project and full_id(tenant, "") + project


def _announce(transaction: Transaction, session_id: str) -> None:
    journal.append(transaction, CHANGED, session_id, "{}")


def _read(rows: Sequence[Sequence[str]]) -> list[Grant]:
    return [Grant.model_validate_json(record) for (record,) in rows]


def _meaning(grant: Grant) -> list[object]:
    """A counted grant is never the same as another answer's."""
    terms = [getattr(grant, name) for name in ("tenant", "project", "holder", *Terms.model_fields)]
    return [*terms, grant.uses_left and grant.answer_id]


def move_session_grants(transaction: Transaction, old: str, new: str) -> None:
    """Give a session's grants to the one that goes on with its run under another name."""
    for grant in _read(transaction.rows(_OF_TARGET, scope="session", target=old, now=transaction.now)):
        record = grant.model_copy(update={"session_id": new}).model_dump_json()
        transaction.run(_MOVE, id=grant.id, target=new, record=record)
        _announce(transaction, new)


def _answer_of(grant: Grant) -> object:
    """Older ledgers have no ids of answers, but what one answer created has one time."""
    return grant.tenant, grant.answer_id or (grant.created, grant.session_id)
