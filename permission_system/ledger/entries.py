"""The row that every prompt, form, ticket and receipt is, and the ways to find one."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from time import monotonic
from typing import Any

from permission_hookspecs.events import Why
from permission_hookspecs.tenants import Tenants
from permission_system.errors import Refusal
from permission_system.ledger import sql
from permission_system.ledger.backend import Read
from permission_system.ledger.database import Ledger, Reader
from permission_system.ledger.models import MAX_PAGE, Page, T, checked_name, refusing
from permission_system.ledger.states import KEYED_CALL, Kind

EXACT_COUNT = 5000  # a longer list is counted at most once in `RECOUNT_SECONDS`
RECOUNT_SECONDS = 10


@dataclass
class Entry:
    """A prompt, form, ticket or receipt as it is stored. The fields are the table's columns, in order."""

    id: str
    kind: str
    name: str  # what its author calls it: a request id, a surface, a message id
    host_id: str  # its owner's id
    session_id: str
    epoch: str
    state: str
    identity: str  # JSON, as its events carry it
    created: float
    closed: float = 0
    expires: float | None = None
    turn_id: str | None = None
    why: Why | None = None
    note: str | None = None  # a mark with a meaning of its kind's own
    by: str | None = None
    fingerprint: str | None = None  # of the operation that claimed it; a retry has the same
    unread_by: str | None = None  # its owner, until that has seen the last move
    result: str | None = None  # JSON, masked: what a retry is told
    action: str | None = None  # JSON, exact: an answer on its way to the owner. Erased at the end
    body: str | None = None  # JSON, exact: the content. Erased at the end
    summary: str | None = None  # JSON, masked: the content as history keeps it
    tenant: str | None = None  # of its session. `fence.issue` sets it

    @property
    def content(self) -> str:
        return self.body or self.summary or "{}"


_COLUMNS = ", ".join(field.name for field in fields(Entry))
_MOVING = "state, closed, expires, turn_id, why, note, by, fingerprint, unread_by, result, action, body"
WHERE = f"SELECT {_COLUMNS} FROM entries WHERE"
INSERT = sql.insert("entries", _COLUMNS)
UPDATE = sql.update("entries", _MOVING)
EXTEND = sql.update("entries", "expires")
MARK_READ = "UPDATE entries SET unread_by = NULL WHERE id = :id"
MARK_ALL_READ = "UPDATE entries SET unread_by = NULL WHERE unread_by = :owner"
_BY_ID = f"{WHERE} id = :id"
_BY_NAME = f"{WHERE} name = :name ORDER BY created DESC"
_OPEN = f"{WHERE} kind = :kind AND session_id = :session_id AND closed = 0 ORDER BY created"
_OWNED = f"{WHERE} {sql.IS_OWNED} AND epoch = :epoch"
_OF_OWNER = f"{WHERE} {sql.IS_OWNED} AND host_id = :owner"
_NAME_LIKE = f"{WHERE} kind = :kind AND name LIKE :pattern LIMIT 1"
_TENANTS_NAME_LIKE = f"{WHERE} kind = :kind AND name LIKE :pattern AND tenant = :tenant LIMIT 1"
_UNREAD = f"{WHERE} unread_by = :owner"


def read_of(id: str) -> Read:
    """What `get` reads."""
    return Read(_BY_ID, {"id": id})


def read_of_unread(owner_id: str) -> Read:
    """What `unread` reads. A move that comes later brings its own notification."""
    return Read(_UNREAD, {"owner": owner_id}, may_grow=True)


def get(reader: Reader, kind: Kind, id: str, tenants: Tenants = None) -> Entry | None:
    rows = reader.rows(_BY_ID, id=id) if id.isprintable() else []
    return next(iter(_chosen(rows, kind, tenants)), None)


def exists(reader: Reader, id: str) -> bool:
    return bool(reader.rows(_BY_ID, id=id))


def named(reader: Reader, kind: Kind, name: str, tenants: Tenants = None) -> list[Entry]:
    """Newest first."""
    rows = reader.rows(_BY_NAME, name=name) if name.isprintable() else []
    return _chosen(rows, kind, tenants)


def _chosen(rows: Iterable[Sequence[Any]], kind: Kind, tenants: Tenants) -> list[Entry]:
    return [Entry(*row) for row in rows if row[1] == kind.name and (tenants is None or row[-1] in tenants)]


def any_named_like(reader: Reader, kind: Kind, pattern: str, tenants: Tenants = None) -> bool:
    statement = _NAME_LIKE if tenants is None else _TENANTS_NAME_LIKE
    return any(reader.rows(statement, kind=kind.name, pattern=pattern, tenant=each) for each in _each(tenants))


def still_open(reader: Reader, kind: Kind, session_id: str) -> list[Entry]:
    """Oldest first."""
    return [Entry(*row) for row in reader.rows(_OPEN, kind=kind.name, session_id=session_id)]


def owned(reader: Reader, epoch: str) -> list[Entry]:
    """The open entries of one hold on a session, oldest first. Keyed calls and their prompts are not among them."""
    return sorted((Entry(*row) for row in reader.rows(_OWNED, epoch=epoch)), key=lambda entry: entry.created)


def of_owner(reader: Reader, owner_id: str) -> list[Entry]:
    """The open ones, in any session."""
    return [Entry(*row) for row in reader.rows(_OF_OWNER, owner=owner_id)]


def unread(reader: Reader, owner_id: str) -> list[Entry]:
    return sorted((Entry(*row) for row in reader.rows(_UNREAD, owner=owner_id)), key=lambda entry: entry.created)


def page(
    ledger: Ledger,
    kind: Kind,
    view: Callable[[Entry], T],
    session_id: str | None,
    limit: int,
    after: str | None,
    *,
    settled: bool,
    tenants: Tenants = None,
) -> "Page[T]":
    """Open entries from the oldest, or settled ones from the last to settle. Of keyed calls, the resumable ones."""
    if not 1 <= limit <= MAX_PAGE:
        raise Refusal("invalid_request", f"A page holds 1 to {MAX_PAGE} items")
    if session_id is not None:
        checked_name(session_id, "A session id")
    time, _, id = checked_name(after, "A cursor").partition("_") if after else (math.inf if settled else 0, "", "")
    with refusing("invalid_request", "Not a page's cursor"):
        values = {"kind": kind.name, "session_id": session_id, "time": float(time), "id": id, "limit": limit + 1}
    listing, count = _paging(settled, session_id is not None, kind is KEYED_CALL, tenants is not None)
    # One query for each tenant, so that the index gives the order, however many rows the others have.
    found = [Entry(*row) for each in _each(tenants) for row in ledger.rows(listing, **values, tenant=each)]
    found.sort(key=lambda entry: (entry.closed or entry.created, entry.id), reverse=settled)
    last = found[limit - 1] if len(found) > limit else None
    is_whole = not (last or after)
    return Page(
        items=tuple(map(view, found[:limit])),
        total=len(found) if is_whole else sum(_count(ledger, count, kind, session_id, each) for each in _each(tenants)),
        next=f"{last.closed or last.created!r}_{last.id}" if last else None,
    )


def _count(ledger: Ledger, statement: str, kind: Kind, session_id: str | None, tenant: str | None) -> int:
    """Counting reads every row, which a page of a long list must not do each time."""
    key = statement, kind.name, session_id, tenant
    total, until = ledger.long_counts.get(key, (0, 0))
    if monotonic() >= until:
        ledger.long_counts.pop(key, None)
        total = ledger.rows(statement, kind=kind.name, session_id=session_id, tenant=tenant)[0][0]
        if total > EXACT_COUNT:
            ledger.long_counts[key] = total, monotonic() + RECOUNT_SECONDS
    return total


def _each(tenants: Tenants) -> Iterable[str | None]:
    return [None] if tenants is None else tenants


def _paging(settled: bool, of_session: bool, of_calls: bool, of_tenant: bool) -> tuple[str, str]:
    """The statements that list a page and count the whole."""
    of_kind = f"kind = :kind AND closed {'>' if settled else '='} 0"
    conditions = [sql.IS_RESUMABLE] if of_calls else []
    if of_tenant or not of_calls:
        conditions.append(of_kind)
    if of_session:
        conditions.append("session_id = :session_id")
    if of_tenant:
        conditions.append("tenant = :tenant")
    chosen = " AND ".join(conditions)
    if settled:
        following = "(closed, id) < (:time, :id) ORDER BY closed DESC, id DESC"
    else:
        following = "(created, id) > (:time, :id) ORDER BY created, id"
    return f"{WHERE} {chosen} AND {following} LIMIT :limit", f"SELECT count(*) FROM entries WHERE {chosen}"
