"""The one fence: every entry is issued, compared, moved and announced here, inside a write transaction.

`states` has the theory and the tables.
"""

import hashlib
import json
import os
import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from permission_hookspecs import channels
from permission_hookspecs.events import FormClosed, MessageAdmission, PromptClosed, Why
from permission_hookspecs.tenants import Tenants, tenant_of
from permission_system.errors import Refusal
from permission_system.ledger import entries, journal
from permission_system.ledger.backend import Read
from permission_system.ledger.database import Reader, Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.states import DURABLE, ENDINGS, KINDS, TICKET, Kind

Closed = PromptClosed | FormClosed | MessageAdmission

# The owners in this process are told of a move inside its transaction; others are notified, and find it marked unread.
local_owners: dict[str, Callable[[Transaction, Entry, Closed | None], None]] = {}
os.register_at_fork(after_in_child=local_owners.clear)

_RENEWED = "SELECT renewed FROM hosts WHERE id = :id"


class OwnerGone(Refusal):
    """The target is still open, but its owner is dead."""


def new_id() -> str:
    """An id that is short enough to type, and is not used twice."""
    return secrets.token_hex(6)


def digest(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def issue(transaction: Transaction, entry: Entry) -> None:
    entry.tenant = tenant_of(entry.session_id)
    _write(transaction, entry, entries.INSERT)
    if entry.kind == TICKET.name and not entry.closed:
        queued = MessageAdmission.model_validate({**json.loads(entry.identity), "state": entry.state})
        journal.append(transaction, channels.MESSAGE_QUEUED, entry.session_id, queued.model_dump_json())


def move(transaction: Transaction, entry: Entry, state: str, **changes: Any) -> None:
    if state not in KINDS[entry.kind].moves.get(entry.state, ()):
        raise too_late(entry)
    vars(entry).update(changes, state=state)
    _write(transaction, entry, entries.UPDATE)


def end(transaction: Transaction, found: Iterable[Entry | None], why: Why) -> None:
    """Close those that are still open, without the action they waited for."""
    for entry in found:
        if entry and not entry.closed:
            state = KINDS[entry.kind].ending(why)
            move(transaction, entry, state, why=why, by=None, turn_id=None, result=None)


def find_exact(reader: Reader, kind: Kind, id: str, presented: Mapping[str, Any], tenants: Tenants = None) -> Entry:
    """The entry that was issued under exactly this identity. One of other tenants is as good as none."""
    entry = entries.get(reader, kind, id, tenants)
    if entry is None:
        raise Refusal(kind.missing, f"There is no such {kind.name}")
    issued = json.loads(entry.identity)
    for name, code in kind.identity.items():
        if issued[name] != presented[name]:
            raise Refusal(code, f"This is not the {kind.name} that was shown: its {name} differs")
    return entry


def require(transaction: Transaction, entry: Entry, state: str) -> None:
    """Refuse unless the entry is in this state, within its time, and has an owner to act on it."""
    if entry.state != state:
        raise too_late(entry)
    if entry.expires is not None and transaction.now >= entry.expires:
        raise too_late(entry, "timed_out")
    require_owner(transaction, entry.host_id)


def reads_to_act(id: str, owner_id: str) -> list[Read]:
    """What `find_exact` and `require` read."""
    return [entries.read_of(id), Read(_RENEWED, {"id": owner_id})] if (id + owner_id).isprintable() else []


def require_owner(transaction: Transaction, owner_id: str) -> None:
    if not is_alive(transaction, owner_id):
        raise OwnerGone("unavailable", "The program that owns this session is gone")


def recall(transaction: Transaction, kind: Kind, id: str, fingerprint: str) -> Entry | None:
    """What an earlier attempt at this operation recorded, if there was one."""
    entry = entries.get(transaction, kind, id)
    if entry and entry.fingerprint != fingerprint:
        raise Refusal("operation_conflict", f"This id was already used for a different {kind.name}")
    return entry


def too_late(entry: Entry, why: Why | None = None) -> Refusal:
    kind = KINDS[entry.kind]
    why = why or entry.why
    cause = ENDINGS[why] if why else f"it is already {entry.state}" + (f", by {entry.by}" if entry.by else "")
    return Refusal(kind.too_late.get(why or entry.state, kind.missing), f"Too late for this {kind.name}: {cause}")


def is_alive(transaction: Transaction, owner_id: str) -> bool:
    if owner_id in local_owners or owner_id == DURABLE:
        return True
    return any(transaction.ledger.is_alive(owner_id, row[0]) for row in transaction.rows(_RENEWED, id=owner_id))


def reread(reader: Reader, entry: Entry) -> Entry:
    return entries.get(reader, KINDS[entry.kind], entry.id) or entry


def closing_event(entry: Entry) -> Closed | None:
    event = KINDS[entry.kind].event
    if event is None or not entry.closed:
        return None
    outcome = {"state": entry.state, "why": entry.why, "by": entry.by}
    return event.model_validate({"turnId": entry.turn_id, **json.loads(entry.identity), **outcome})


def _write(transaction: Transaction, entry: Entry, statement: str) -> None:
    kind = KINDS[entry.kind]
    if kind.is_final(entry.state):
        transaction.erases_secret |= _says_more(entry.action, entry.result)
        entry.closed = transaction.now
        entry.action = None
        if entry.state not in kind.keeps_body:
            transaction.erases_secret |= _says_more(entry.body, entry.summary)
            entry.body = None
    on_change = local_owners.get(entry.host_id)
    entry.unread_by = None if on_change or entry.host_id == DURABLE else entry.host_id
    transaction.run(statement, **vars(entry))
    if event := closing_event(entry):
        journal.append(transaction, event.channel, entry.session_id, event.model_dump_json())
    if on_change:
        on_change(transaction, entry, event)
    elif entry.unread_by:
        transaction.to_notify.add(entry.host_id)


def _says_more(exact: str | None, kept: str | None) -> bool:
    """Whether exact JSON holds anything that its masked copy does not, besides a prompt's masked branch."""
    if exact is None or exact == kept:
        return False
    return kept is None or _without_branch(json.loads(exact)) != _without_branch(json.loads(kept))


def _without_branch(content: Any) -> Any:
    return content | {"branch": None} if isinstance(content, dict) and "question" in content else content
