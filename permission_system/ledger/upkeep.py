"""Closes what dead owners left open, ends overdue keyed calls, and deletes what settled long ago."""

import time
from contextlib import suppress

from sqlalchemy import Delete, Double, bindparam, exists, func, select

from permission_forwarding.folder import remove_abandoned
from permission_system import config
from permission_system.ledger import entries, fence, journal, keyed_calls, sessions, tables, undecided
from permission_system.ledger.database import Ledger, Transaction
from permission_system.ledger.states import KEYED_CALL, KINDS, PROMPT, REMOTE

KEEP_SECONDS = 7 * 24 * 3600
KEEP_EVENTS = 100_000
BATCH = 2000  # rows deleted in one transaction, so that nobody waits long for the lock
EXPIRY_BATCH = 200
PRUNE_EVERY = 60.0

_c = tables.entries.c
_FIRST_SETTLED = select(func.min(_c.closed)).where(_c.kind == bindparam("kind"), _c.closed > 0)
_OWNERS = select(tables.owners)
_FORGET_OWNER = tables.owners.delete().where(tables.owners.c.id == bindparam("id"))


def sweep(ledger: Ledger) -> None:
    """Do what no owner is there to do. It writes only if it finds such work."""
    _close_the_dead(ledger)
    _expire_keyed_calls(ledger)
    finish_scrub(ledger)
    if time.monotonic() >= ledger.next_upkeep:
        ledger.next_upkeep = time.monotonic() + PRUNE_EVERY
        if _is_left_unpruned(ledger) and prune(ledger):
            ledger.next_upkeep = 0


def finish_scrub(ledger: Ledger, attempts: int = 1) -> None:
    """What a keyed call erases has no owner to do this."""
    for _ in range(attempts):
        if ledger.owes_scrub and ledger.scrub():
            ledger.owes_scrub = False


def sweep_now_and_then(ledger: Ledger) -> None:
    if time.monotonic() >= ledger.next_upkeep:
        sweep(ledger)


def _expire_keyed_calls(ledger: Ledger) -> None:
    """After a long pause there may be many. What one sweep leaves can no longer be answered, and goes with the next."""
    until = time.monotonic() + 1
    while time.monotonic() < until and keyed_calls.due(ledger, ledger.backend.now(), 1):
        with ledger.write() as transaction:
            found = keyed_calls.due(transaction, transaction.now, EXPIRY_BATCH)
            for call in found:
                keyed_calls.expire(transaction, call)
        if len(found) < EXPIRY_BATCH:
            return


def _is_left_unpruned(ledger: Ledger) -> bool:
    """Owners prune, but keyed calls need none. So this looks only if the ledger has had such calls."""
    call, prompt = (ledger.rows(_FIRST_SETTLED, kind=kind.name)[0][0] for kind in (KEYED_CALL, PROMPT))
    now = ledger.backend.now()
    return bool(call and (call < now - keyed_calls.REMEMBER_SECONDS or (prompt and prompt < now - KEEP_SECONDS)))


def _close_the_dead(ledger: Ledger) -> None:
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
        if id.startswith(REMOTE):
            transaction.run(entries.MARK_ALL_READ, owner=id)
        else:  # a server has prompts in the sessions of remote agents, which go on
            fence.end(transaction, entries.of_owner(transaction, id), "owner_gone")
            undecided.deny_all(transaction, None, id, "owner_gone")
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
    has_call = exists().where(entry.session_id == grant.target, entry.kind == KEYED_CALL.name, entry.closed == 0)
    limit = dict.fromkeys(KINDS, before) | {KEYED_CALL.name: bindparam("keys_before", type_=Double)}
    stale = [
        *((entry.id, (entry.kind == kind) & (entry.closed > 0) & (entry.closed < limit[kind])) for kind in KINDS),
        (event.seq, event.seq <= last_stale.correlate(None).scalar_subquery()),
        (session.id, (session.closed > 0) & (session.closed < before)),
        (grant.id, grant.expires <= bindparam("now")),
        (grant.id, (grant.scope == "session") & (grant.created < before) & ~has_session & ~has_call),
    ]
    return [key.table.delete().where(key.in_(select(key).where(old).limit(BATCH))) for key, old in stale]


_DELETIONS = _deletions()


def prune(ledger: Ledger, keep_seconds: float = KEEP_SECONDS, keep_events: int = KEEP_EVENTS) -> bool:
    """Delete one batch. True if more may be left."""
    with ledger.write() as transaction:
        limits = {"now": transaction.now, "before": transaction.now - keep_seconds, "keep": keep_events}
        limits["keys_before"] = transaction.now - keyed_calls.REMEMBER_SECONDS
        return BATCH in [transaction.run(deletion, **limits) for deletion in _DELETIONS]
