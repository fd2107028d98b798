"""What the ledger and the audit log say of sessions beyond their turns: what each is doing, and which have ended."""

from functools import cache

from permission_hookspecs import WireModel
from permission_system.events import audit_search
from permission_system.events.audit import AuditEntry
from permission_system.inbox.grant_model import Grant
from permission_system.ledger import entries, sessions, upkeep
from permission_system.ledger.database import Ledger
from permission_system.ledger.models import MAX_PAGE
from permission_system.ledger.states import PROMPT, TICKET
from permission_system.steering import turns
from permission_system.steering.models import Ticket
from permission_system.system import TenantView

_RECENT_CALLS = 200

# Keyed calls leave prompts, perhaps very many, in sessions that are closed.
_WAITING = f"""
    SELECT created, session_id, id FROM entries
    WHERE session_id IN (SELECT id FROM sessions WHERE closed = 0) AND kind = '{PROMPT.name}' AND closed = 0
"""


class Waiting(WireModel):
    """The number of a session's open prompts, and the id of the oldest."""

    count: int
    prompt_id: str


class Activity(WireModel):
    """What the open sessions are doing, by their ids."""

    waiting: dict[str, Waiting]
    last_calls: dict[str, AuditEntry]  # without their input, and only those among the log's latest 200
    tickets: tuple[Ticket, ...]  # the oldest 1,000 that are not settled


class ListedGrant(Grant):
    """A grant in force. If `session_closed`, it covers nothing unless a session with that id is opened again."""

    session_closed: bool = False


def activity(ledger: Ledger, view: TenantView) -> Activity:
    are_open = {each.session_id for each in view.steering.sessions()}
    prompts: dict[str, list[str]] = {}
    tenants = view.tenants
    for _, session_id, id in sorted(ledger.rows(_WAITING)):
        if session_id in are_open:
            prompts.setdefault(session_id, []).append(id)
    recent = audit_search.search(audit_search.AuditQuery(tenant=tenants), _RECENT_CALLS).items if are_open else ()
    last_calls = {each.session_id: each for each in reversed(recent) if each.session_id in are_open}
    return Activity(
        waiting={session_id: Waiting(count=len(ids), prompt_id=ids[0]) for session_id, ids in prompts.items()},
        last_calls={session_id: each.model_copy(update={"input": {}}) for session_id, each in last_calls.items()},
        tickets=entries.page(
            ledger, TICKET, turns.ticket_of, None, MAX_PAGE, None, settled=False, tenants=tenants
        ).items,
    )


def listed_grants(ledger: Ledger, view: TenantView) -> list[ListedGrant]:
    upkeep.sweep(ledger)

    @cache
    def is_closed(session_id: str) -> bool:
        session = sessions.get(ledger, session_id)
        return bool(session and session.closed)

    return [
        ListedGrant(**vars(each), session_closed=each.scope == "session" and is_closed(each.session_id or ""))
        for each in view.grants.all()
    ]
