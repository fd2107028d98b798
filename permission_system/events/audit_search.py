"""Searches and counts the audit log, for the page, the API and `permission-system log`."""

import math
import re
import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, ConfigDict, Field

from permission_hookspecs import WireModel
from permission_hookspecs.tenants import Tenants, checked_tenants, local_id
from permission_system.errors import Refusal
from permission_system.events import audit
from permission_system.events.audit import AuditEntry
from permission_system.events.audit_index import BLOCK_BYTES, FIELDS, DayIndex, with_index
from permission_system.text import well_formed

INDEXING_SECONDS = 1.0  # after which a request replies with what it has, and says where to go on
SLOT_SECONDS = 900  # prompts are counted by quarters of an hour, which add up to hours and days in every time zone

_PAGE_BYTES = 4 * 1024 * 1024
_BATCH = 1000
_END = 2**62
_CURSOR = re.compile(r"(\d{4}-\d\d-\d\d)_(\d{1,18})", re.ASCII)


class AuditQuery(WireModel):
    """Which decisions are wanted: those that meet every condition that is given. Upper and lower case are alike.

    `contains` is text in the command, path or target. Each word of `search` must be there, or in the reason, the tool,
    the agent, the project, the session, the rule, the grant or who decided. `prompted` keeps the calls for which a
    person was asked. `project` is a path, or the name of its last folder. `since` is included, and `until` is not.
    `tenant` is one name or several, and there case counts.
    """

    model_config = ConfigDict(extra="forbid")

    agent_name: str | None = None
    project: str | None = None
    session_id: str | None = None
    tenant: Annotated[frozenset[str] | None, BeforeValidator(checked_tenants)] = None
    tool: str | None = None
    result: Literal["allow", "deny", "defer"] | None = None
    resolution: str | None = None
    effect: str | None = None
    prompted: bool = False
    since: datetime | None = None
    until: datetime | None = None
    contains: str = ""
    search: str = Field("", max_length=500)

    def within(self, tenants: Tenants) -> Self:
        """The same query, for someone who is limited to these tenants."""
        if tenants is None:
            return self
        return self.model_copy(update={"tenant": tenants if self.tenant is None else tenants & self.tenant})


class DecisionPage(WireModel):
    """Decisions, the latest first. Pass `next` as `after` to go on: while there is one, a short page is not the end."""

    items: tuple[AuditEntry, ...]
    next: str | None = None


class Overview(WireModel):
    """What the decisions that a query finds add up to. Unless it is `complete`, ask again: the log is being indexed."""

    decisions: int
    prompts: dict[int, int]  # by the start of each quarter of an hour that had any, in seconds since the epoch
    agents: tuple[str, ...]
    projects: tuple[str, ...]
    complete: bool


class _LogPosition(NamedTuple):
    """A place between two lines of the log."""

    day: str
    offset: int

    @classmethod
    def parse(cls, text: str) -> "_LogPosition":
        if found := _CURSOR.fullmatch(text):
            return cls(found[1], int(found[2]))
        raise Refusal("invalid_request", "Not a page's cursor")

    def __str__(self) -> str:
        return f"{self.day}_{self.offset}"


def search(query: AuditQuery, limit: int = 100, after: str | None = None) -> DecisionPage:
    """One page. It is short if entries are very long, or if much of the log had to be indexed first."""
    entries, cursor, is_end = _walk(query, limit, _LogPosition.parse(after) if after else None, backwards=True)
    return DecisionPage(items=tuple(entries), next=None if is_end else str(cursor))


def latest(query: AuditQuery, count: int, after: str | None = None) -> Iterator[AuditEntry]:
    """That many, the latest first, however long it takes."""
    while count:
        page = search(query, min(count, _BATCH), after)
        yield from page.items
        count, after = count - len(page.items) if page.next else 0, page.next


class AuditFollower:
    """Each `read` yields the decisions that a query finds and that were added since the last one, oldest first."""

    def __init__(self, query: AuditQuery) -> None:
        self._query = query
        self._cursor: _LogPosition | None = None

    def read(self) -> Iterator[AuditEntry]:
        is_end = False
        while not is_end:
            entries, self._cursor, is_end = _walk(self._query, _BATCH, self._cursor, backwards=False)
            yield from entries

    def read_last(self, count: int) -> list[AuditEntry]:
        """Only the latest, oldest first. `read` then goes on from the present."""
        files = _files(AuditQuery())
        if not files:
            return []
        self._cursor = _LogPosition(files[-1].stem, audit.whole_size(files[-1]))
        return list(latest(self._query, count, str(self._cursor)))[::-1]


def overview(query: AuditQuery) -> Overview:
    deadline = time.monotonic() + INDEXING_SECONDS
    decisions, prompts, names, complete = 0, Counter[int](), set[tuple[str, str]](), True

    def count(day: DayIndex) -> tuple[int, list[Any], list[Any], bool]:
        lowest = min((low for low, _ in day.ranges(0, _END, deadline, backwards=True)), default=0)
        where, values = _conditions(query, day)
        slots = f"SELECT CAST(time / {SLOT_SECONDS} AS INTEGER), count(*) FROM entries WHERE prompted AND {where}"
        found = "entries" if where == "1" else f"entries WHERE {where}"  # with no condition, SQLite counts at once
        kinds = "kinds" if where == "1" else f"kinds WHERE id IN (SELECT kind FROM {found})"
        return (
            day.rows(f"SELECT count(*) FROM {found}", values)[0][0],
            day.rows(f"{slots} GROUP BY 1", values),
            day.rows(f"SELECT DISTINCT agent_name, project FROM {kinds}", values),
            lowest == 0,
        )

    for path in reversed(_files(query)):
        total, slots, pairs, complete = with_index(path, count) or (0, [], [], True)
        decisions += total
        prompts.update({slot * SLOT_SECONDS: number for slot, number in slots})
        names.update(pairs)
        if not complete:
            break
    agents, projects = (tuple(sorted({pair[at] for pair in names} - {""})) for at in (0, 1))
    return Overview(decisions=decisions, prompts=prompts, agents=agents, projects=projects, complete=complete)


def sessions_starting_with(prefix: str) -> list[str]:
    """The ids that begin so, with or without their tenant."""

    def find(day: DayIndex) -> list[Any]:
        list(day.ranges(0, _END, math.inf, backwards=True))
        return day.rows("SELECT DISTINCT session_id FROM kinds WHERE instr(session_id, ?)", [well_formed(prefix)])

    ids = {id for path in _files(AuditQuery()) for (id,) in with_index(path, find) or ()}
    return sorted(id for id in ids if id.startswith(prefix) or local_id(id).startswith(prefix))


def _walk(
    query: AuditQuery, limit: int, cursor: _LogPosition | None, *, backwards: bool
) -> tuple[list[AuditEntry], _LogPosition | None, bool]:
    """The next entries in one direction, the place after them, and whether the log ends there."""
    deadline = time.monotonic() + INDEXING_SECONDS
    entries: list[AuditEntry] = []
    room = _PAGE_BYTES

    def read(low: int, high: int, day: DayIndex) -> tuple[list[AuditEntry], int, int, bool]:
        found: list[AuditEntry] = []
        size, reached = 0, high if backwards else low
        for first, last in day.ranges(low, high, deadline, backwards=backwards):
            where, values = _conditions(query, day, first, last)
            order = f"ORDER BY start {'DESC' if backwards else 'ASC'} LIMIT {limit + 1}"
            statement = f"SELECT start FROM entries WHERE {where} AND start >= ? AND start < ? {order}"
            for (start,) in day.rows(statement, (*values, first, last)):
                if len(entries) + len(found) == limit or size >= room:
                    return found, size, start + 1 if backwards else start, False
                entry, length = day.entry(start)
                found.append(entry)
                size += length
            reached = first if backwards else last
            if len(entries) + len(found) == limit:
                break
        return found, size, reached, not day.size or (reached == 0 if backwards else reached >= day.size)

    files = [path for path in _files(query) if not cursor or _is_ahead(path.stem, cursor.day, backwards=backwards)]
    for path in reversed(files) if backwards else files:
        if len(entries) == limit:
            return entries, cursor, False
        low, high = 0, _END
        if cursor and cursor.day == path.stem:
            low, high = (0, cursor.offset) if backwards else (cursor.offset, _END)
        found, size, reached, is_done = with_index(path, partial(read, low, high)) or ([], 0, 0, True)
        entries += found
        room -= size
        cursor = _LogPosition(path.stem, reached)
        if not is_done:
            return entries, cursor, False
    return entries, cursor, True


def _is_ahead(day: str, of: str, *, backwards: bool) -> bool:
    return day <= of if backwards else day >= of


def _files(query: AuditQuery) -> list[Path]:
    audit.remove_stray_indexes()
    since, until = _seconds(query)
    return [path for path in audit.day_files() if since - audit.DAY_SECONDS < audit.start_of_day(path) < until]


def _seconds(query: AuditQuery) -> tuple[float, float]:
    since, until = query.since, query.until
    try:
        return since.timestamp() if since else -math.inf, until.timestamp() if until else math.inf
    except (ValueError, OverflowError):
        raise Refusal("invalid_request", "That time is out of range") from None


def _conditions(query: AuditQuery, day: DayIndex, low: int = 0, high: int = _END) -> tuple[str, list[object]]:
    """SQL that picks the query's rows of `entries` between two offsets, and its values."""
    conditions: list[str] = []
    values: list[object] = []
    # While the log is being indexed a block at a time, going through all the kinds for each would take quadratic time.
    nearby = f" AND id IN (SELECT kind FROM entries WHERE start >= {low} AND start < {high})"

    def of_kind(condition: str, *given: object) -> str:
        """Where no kind fits, no entry needs to be looked at."""
        kinds = f"SELECT id FROM kinds WHERE {condition}{nearby if high - low <= BLOCK_BYTES else ''}"
        if not day.rows(f"{kinds} LIMIT 1", given):
            return "0"
        values.extend(given)
        return f"kind IN ({kinds})"

    if wanted := {name: _folded(value) for name in FIELDS if (value := getattr(query, name)) is not None}:
        conditions.append(of_kind(" AND ".join(starmap(_equal, wanted.items())), *wanted.values()))
    if query.tenant is not None:
        conditions.append(f"tenant IN ({', '.join('?' * len(query.tenant))})" if query.tenant else "0")
        values.extend(query.tenant)
    if query.prompted:
        conditions.append("prompted")
    if query.since or query.until:
        conditions.append("time >= ? AND time < ?")
        values.extend(_seconds(query))
    if query.contains:
        conditions.append("instr(value, ?)")
        values.append(_folded(query.contains))
    for word in dict.fromkeys(_folded(query.search).split()):
        shared = of_kind("instr(words, ?)", word)
        conditions.append(f"({shared} OR instr(value, ?) OR (words != '' AND instr(words, ?)))")
        values.extend((word, word))
    return ("0", []) if "0" in conditions else (" AND ".join(conditions) or "1", values)


def _equal(field: str, value: str) -> str:
    column = "basename(project)" if field == "project" and "/" not in value else field
    return f"{column} = ? COLLATE NOCASE" if value.isascii() else f"folded({column}) = ?"


def _folded(text: str) -> str:
    return well_formed(text).lower()
