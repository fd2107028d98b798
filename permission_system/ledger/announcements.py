"""Lets several processes offer to send the same notification, so that one does and another steps in if it fails."""

import time
from collections.abc import Callable
from contextlib import suppress

from permission_system.errors import LedgerError
from permission_system.ledger import sql
from permission_system.ledger.database import Ledger

CLAIM_SECONDS = 20.0  # after this, a process that took one on and said no more counts as dead

_SENT = "SELECT sent FROM announcements WHERE id = :id AND expires > :now"
_PRUNE = "DELETE FROM announcements WHERE expires <= :now"
_CLAIM = sql.insert("announcements", "id, sent, expires")
_RELEASE = "DELETE FROM announcements WHERE id = :id"
_CONFIRM = "UPDATE announcements SET sent = 1, expires = :expires WHERE id = :id"


def announce_once(ledger: Ledger, id: str, send: Callable[[], bool], remember_seconds: float) -> bool:
    """Call `send`, unless another process has done so with success. False if it was called and failed.

    If the ledger cannot be used it is sent anyway: twice is better than never.
    """
    try:
        if not _claim(ledger, id):
            return True
    except LedgerError:
        return send()
    is_sent = False
    try:
        is_sent = send()
    finally:
        with suppress(LedgerError), ledger.write() as transaction:
            transaction.run(_CONFIRM if is_sent else _RELEASE, id=id, expires=transaction.now + remember_seconds)
    return is_sent


def _claim(ledger: Ledger, id: str) -> bool:
    """Waits while another process is sending it. False if that has succeeded."""
    while True:
        if rows := ledger.rows(_SENT, id=id, now=ledger.backend.now()):
            if rows[0][0]:
                return False
            time.sleep(0.05)
            continue
        with ledger.write() as transaction:
            transaction.run(_PRUNE, now=transaction.now)
            if not transaction.rows(_SENT, id=id, now=transaction.now):
                transaction.run(_CLAIM, id=id, sent=0, expires=transaction.now + CLAIM_SECONDS)
                return True
