"""Closes what dead owners left open, ends overdue keyed calls, and deletes what settled long ago."""

import time
from contextlib import suppress

from permission_forwarding.folder import remove_abandoned
from permission_system import config
from permission_system.ledger import entries, fence, keyed_calls, sessions, undecided
from permission_system.ledger.database import Ledger, Transaction
from permission_system.ledger.states import KEYED_CALL, KINDS, PROMPT, REMOTE

KEEP_SECONDS = 7 * 24 * 3600
KEEP_EVENTS = 100_000
BATCH = 2000  # rows deleted in one transaction, so that nobody waits long for the lock
EXPIRY_BATCH = 200
PRUNE_EVERY = 60.0

_FIRST_SETTLED = "SELECT min(closed) FROM entries WHERE kind = :kind AND closed > 0"
_OWNERS = "SELECT id, renewed FROM hosts"
_FORGET_OWNER = "DELETE FROM hosts WHERE id = :id"

# The journal loses only its beginning, and never its newest event: that is how followers notice a gap.
_OLD_EVENT = f"""seq <= (
    SELECT max(seq) FROM journal
    WHERE seq < (SELECT min(seq) FROM journal) + {BATCH} AND seq < (SELECT max(seq) FROM journal)
    AND (time < :before OR seq <= (SELECT max(seq) FROM journal) - :keep)
)"""
_ORPHANED_GRANT = f"""
    scope = 'session' AND created < :before AND NOT EXISTS (SELECT 1 FROM sessions WHERE id = target)
    AND NOT EXISTS (SELECT 1 FROM entries WHERE session_id = target AND kind = '{KEYED_CALL.name}' AND closed = 0)
"""
_KEPT_UNTIL = dict.fromkeys(KINDS, ":before") | {KEYED_CALL.name: ":keys_before"}
_DELETIONS = [
    f"DELETE FROM {table} WHERE {key} IN (SELECT {key} FROM {table} WHERE {is_old} LIMIT {BATCH})"
    for table, key, is_old in (
        *(("entries", "id", f"kind = '{kind}' AND closed > 0 AND closed < {end}") for kind, end in _KEPT_UNTIL.items()),
        ("journal", "seq", _OLD_EVENT),
        ("sessions", "id", "closed > 0 AND closed < :before"),
        ("grants", "id", "expires <= :now"),
        ("grants", "id", _ORPHANED_GRANT),
    )
]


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


def prune(ledger: Ledger, keep_seconds: float = KEEP_SECONDS, keep_events: int = KEEP_EVENTS) -> bool:
    """Delete one batch. True if more may be left."""
    with ledger.write() as transaction:
        limits = {"now": transaction.now, "before": transaction.now - keep_seconds, "keep": keep_events}
        limits["keys_before"] = transaction.now - keyed_calls.REMEMBER_SECONDS
        return BATCH in [transaction.count(deletion, **limits) for deletion in _DELETIONS]
