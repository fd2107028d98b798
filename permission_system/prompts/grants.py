"""Stores what people have allowed beyond one call. Matching a call against grants is the gate's work."""

from contextlib import nullcontext
from typing import Literal

from sqlalchemy import bindparam, or_, select

from permission_system.ledger import fence
from permission_system.ledger.database import Ledger, Transaction
from permission_system.ledger.refusals import Refusal, refusing
from permission_system.ledger.tables import grants
from permission_system.prompts.models import Grant

_c = grants.c
_OF_SESSION = (_c.scope == "session") & (_c.target == bindparam("session_id"))
_OF_PROJECT = (_c.scope == "project") & (_c.target == bindparam("project"))
_LIVE = select(_c.record).where(or_(_c.expires.is_(None), _c.expires > bindparam("now"))).order_by(_c.created)
_IN_FORCE = _LIVE.where(_OF_SESSION | _OF_PROJECT)
_INSERT = grants.insert().inline()
_REVOKE = grants.delete().where(_c.id == bindparam("id")).returning(_c.record)
_DROP_SESSION = grants.delete().where(_OF_SESSION)


class Grants:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def add(
        self,
        scope: Literal["session", "project"],
        surface: str,
        pattern: str,
        *,
        session_id: str | None = None,
        project: str | None = None,
        holder: str | None = None,
        rule: str | None = None,
        by: str | None = None,
        expires_in: float | None = None,
        within: Transaction | None = None,
    ) -> Grant:
        """`within` makes it part of a transaction that is under way."""
        target = session_id if scope == "session" else project
        if not target:
            raise Refusal("invalid_request", f"A grant for a {scope} must name it")
        writing = nullcontext(within) if within else self._ledger.write()
        with writing as transaction, refusing("invalid_request", "The grant cannot be stored"):
            grant = Grant(
                id=fence.mint(),
                scope=scope,
                project=project,
                session_id=session_id,
                holder=holder,
                surface=surface,
                pattern=pattern,
                rule=rule,
                created=transaction.now,
                expires=None if expires_in is None else transaction.now + expires_in,
                by=by,
            )
            transaction.run(_INSERT, **vars(grant), target=target, record=grant.model_dump_json())
        return grant

    def in_force(self, session_id: str | None, project: str | None) -> list[Grant]:
        """The unexpired grants of this session and of this project, oldest first."""
        rows = self._ledger.rows(_IN_FORCE, now=self._ledger.backend.now(), session_id=session_id, project=project)
        return [Grant.model_validate_json(record) for (record,) in rows]

    def all(self) -> list[Grant]:
        """Every unexpired grant, oldest first."""
        rows = self._ledger.rows(_LIVE, now=self._ledger.backend.now())
        return [Grant.model_validate_json(record) for (record,) in rows]

    def revoke(self, id: str) -> Grant:
        with self._ledger.write() as transaction:
            rows = transaction.rows(_REVOKE, id=id) if id.isprintable() else []
        if not rows:
            raise Refusal("not_found", f"There is no grant {id!r}")
        return Grant.model_validate_json(rows[0][0])

    def drop_session(self, session_id: str) -> None:
        with self._ledger.write() as transaction:
            transaction.run(_DROP_SESSION, session_id=session_id)
