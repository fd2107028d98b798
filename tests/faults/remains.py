"""Reads what a fault run has left in the ledger and the audit log."""

from contextlib import contextmanager

from faults.actors import REVOKERS_PROJECT
from permission_system.events.audit import read_entries
from permission_system.inbox.grants import Grants
from permission_system.inbox.prompts import Inbox
from permission_system.ledger import journal
from permission_system.ledger.database import Ledger
from permission_system.steering.client import Steering

_COUNT = "SELECT count(*) FROM entries WHERE kind IN ('prompt', 'ticket')"
_ONCE_FOR_A_REQUEST = ("prompts:opened", "permissions:resumable", "permissions:decision")


@contextmanager
def counting():
    """Yields a function that counts the prompts and tickets so far."""
    with Ledger() as ledger:
        yield lambda: ledger.rows(_COUNT)[0][0]


def write_down(note):
    """Once every process has ended."""
    with Ledger() as ledger:
        if ledger.backend.lease:
            ledger.backend.lease = 0.001  # in place of waiting for the leases of killed owners to run out
        inbox, steering = Inbox(ledger), Steering(ledger)
        for prompt in [*_all(inbox.pending), *_all(inbox.history)]:
            answer = prompt.outcome and prompt.outcome.answer
            where = {"call": prompt.question.value.split()[1], "session": prompt.identity.session_id}
            times = {"created": prompt.created, "expires": prompt.expires, "closed": prompt.closed}
            note("prompt", **where, **times, state=prompt.state, answer=answer and answer.to_wire())
        unsettled = [each for session in steering.sessions() for each in steering.snapshot(session.session_id).tickets]
        for ticket in [*unsettled, *_all(steering.history)]:
            note("ticket", message=ticket.message_id, state=ticket.state, turn=ticket.turn_id, why=ticket.why)
        for grant in Grants(ledger).all():
            if grant.project != REVOKERS_PROJECT:
                note("grant", call=grant.pattern.split()[0].removeprefix("./job-"))
        for event in _events(ledger):
            if event.channel in ("prompts:closed", "steering:message_admission"):
                note("journalled", id=event.payload.get("promptId") or event.payload["messageId"])
            elif event.channel in _ONCE_FOR_A_REQUEST and event.session_id.startswith("keyed/"):
                note("journalled", id=f"{event.channel} {event.payload['requestId']}")
    for entry in read_entries():
        note("audited", request=entry.request_id, allowed=entry.result == "allow")


def _all(listing):
    page = listing(limit=1000)
    yield from page.items
    while page.next:
        page = listing(limit=1000, after=page.next)
        yield from page.items


def _events(ledger):
    page = journal.read(ledger, journal.beginning(ledger))
    while page.events:
        yield from page.events
        page = journal.read(ledger, page.cursor)
