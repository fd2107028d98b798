"""Closes what dead owners left open, and deletes what settled long ago."""

from contextlib import suppress

from sqlalchemy import Delete, Double, bindparam, exists, func, select

from permission_forwarding.folder import remove_abandoned
from permission_system import config
from permission_system.ledger import fence, journal, sessions, tables
from permission_system.ledger.database import Ledger, Transaction
from permission_system.ledger.states import KINDS

KEEP_SECONDS = 7 * 24 * 3600
KEEP_EVENTS = 100_000
BATCH = 2000  # rows deleted in one transaction, so that nobody waits long for the lock

_OWNERS = select(tables.owners)
_FORGET_OWNER = tables.owners.delete().where(tables.owners.c.id == bindparam("id"))


def sweep(ledger: Ledger) -> None:
    """Close the sessions of dead owners. It writes only if one looks dead."""
    suspects = [id for id, renewed in ledger.rows(_OWNERS) if not ledger.is_alive(id, renewed)]
    if suspects:
        with ledger.write() as transaction:
            close_dead_owners(transaction, {id for id in suspects if not fence.is_alive(transaction, id)})
        ledger.scrub()
        with suppress(OSError):  # a killed subagent's request file holds the same exact input
            remove_abandoned(config.forwarding_dir())


def close_dead_owners(transaction: Transaction, owner_ids: set[str]) -> None:
    for session in sessions.still_open(transaction):
        if session.host_id in owner_ids:
            sessions.close(transaction, session, "owner_gone")
    for id in owner_ids:
        transaction.run(_FORGET_OWNER, id=id)


def _deletions() -> list[Delete]:
    entry, event, session, grant = tables.entries.c, tables.journal.c, tables.sessions.c, tables.grants.c
    before = bindparam("before", type_=Double)
    newest = journal.HEAD.correlate(None).scalar_subquery()
    oldest = select(func.min(event.seq)).correlate(None).scalar_subquery()
    # The journal loses only its beginning, and never its newest event: that is how followers notice a gap.
    last_stale = select(func.max(event.seq)).where(
        event.seq < oldest + BATCH,
        event.seq < newest,
        (event.time < before) | (event.seq <= newest - bindparam("keep")),
    )
    has_session = exists().where(session.id == grant.target)
    stale = [
        *((entry.id, (entry.kind == kind) & (entry.closed > 0) & (entry.closed < before)) for kind in KINDS),
        (event.seq, event.seq <= last_stale.correlate(None).scalar_subquery()),
        (session.id, (session.closed > 0) & (session.closed < before)),
        (grant.id, grant.expires <= bindparam("now")),
        (grant.id, (grant.scope == "session") & (grant.created < before) & ~has_session),
    ]
    return [key.table.delete().where(key.in_(select(key).where(old).limit(BATCH))) for key, old in stale]


_DELETIONS = _deletions()


def prune(ledger: Ledger, keep_seconds: float = KEEP_SECONDS, keep_events: int = KEEP_EVENTS) -> bool:
    """Delete one batch. True if more may be left."""
    with ledger.write() as transaction:
        limits = {"now": transaction.now, "before": transaction.now - keep_seconds, "keep": keep_events}
        return BATCH in [transaction.run(deletion, **limits) for deletion in _DELETIONS]
