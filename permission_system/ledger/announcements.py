"""Lets several processes offer to send the same notification, so that one does and another steps in if it fails."""

import time
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import bindparam, select

from permission_system.errors import LedgerError
from permission_system.ledger.database import Ledger
from permission_system.ledger.tables import announcements

CLAIM_SECONDS = 20.0  # after this, a process that took one on and said no more counts as dead

_c = announcements.c
_THIS = _c.id == bindparam("key")
_SENT = select(_c.sent).where(_THIS, _c.expires > bindparam("now"))
_PRUNE = announcements.delete().where(_c.expires <= bindparam("now"))
_CLAIM = announcements.insert().inline()
_RELEASE = announcements.delete().where(_THIS)
_CONFIRM = announcements.update().where(_THIS).values(sent=1, expires=bindparam("expires"))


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
            transaction.run(_CONFIRM if is_sent else _RELEASE, key=id, expires=transaction.now + remember_seconds)
    return is_sent


def _claim(ledger: Ledger, id: str) -> bool:
    """Waits while another process is sending it. False if that has succeeded."""
    while True:
        if rows := ledger.rows(_SENT, key=id, now=ledger.backend.now()):
            if rows[0][0]:
                return False
            time.sleep(0.05)
            continue
        with ledger.write() as transaction:
            transaction.run(_PRUNE, now=transaction.now)
            if not transaction.rows(_SENT, key=id, now=transaction.now):
                transaction.run(_CLAIM, id=id, sent=0, expires=transaction.now + CLAIM_SECONDS)
                return True
