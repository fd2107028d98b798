"""Sessions and the journal as clients see them, and the checks of what clients send. It loads no database code."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import ConfigDict, ValidationError

from permission_hookspecs.events import WireModel
from permission_hookspecs.tenants import tenant_field
from permission_system.errors import Code, Refusal
from permission_system.ledger.states import TurnState
from permission_system.text import one_line

MAX_NAME = 500
MAX_PAGE = 1000

T = TypeVar("T")


class StrictModel(WireModel):
    """What a client sends: a key that is not understood is an error."""

    model_config = ConfigDict(extra="forbid")


class Page(WireModel, Generic[T]):
    """One part of a long list. `total` counts the whole list; pass `next` as `after` to get the following part.

    A `total` above 5,000 may be 10 seconds old.
    """

    items: tuple[T, ...]
    total: int
    next: str | None = None


def every_item(list_page: Callable[..., Page[T]]) -> Iterator[T]:
    """The items of all the pages of a listing."""
    page = list_page(limit=MAX_PAGE)
    yield from page.items
    while page.next:
        page = list_page(limit=MAX_PAGE, after=page.next)
        yield from page.items


class Guard(WireModel):
    """A session's turn at one moment. A message sent with it is refused if that turn has since moved on.

    It holds until the turn ends, is stopped or changes its context. An idle session's holds until a turn starts.
    """

    session_id: str
    runtime_epoch: str
    turn_id: str | None
    run: int
    context_revision: int


class SessionInfo(WireModel):
    """An agent's session as other processes see it: where it works, and the turn that it is in."""

    session_id: str
    host_id: str  # names the process that owns it
    generation: int  # counts the times that this id was opened
    runtime_epoch: str  # names this opening
    agent: str | None
    cwd: str | None
    project: str | None
    opened: float
    closed: float | None
    turn_id: str | None
    turn_state: TurnState
    guard: Guard
    tenant: str | None = tenant_field()


class SessionChanged(WireModel):
    """A session opened or closed, or its turn changed. Only the journal carries it."""

    channel: ClassVar[str] = "sessions:changed"

    session: SessionInfo


class JournalEvent(WireModel):
    """One event in the ledger's journal, which every process shares. `cursor` is its position there."""

    cursor: int
    channel: str
    session_id: str
    time: float
    payload: dict[str, Any]
    tenant: str | None = tenant_field()


class JournalPage(WireModel):
    """The events that follow a cursor, and the cursor to go on from."""

    events: tuple[JournalEvent, ...]
    cursor: int
    gap: bool = False  # events were missed: read the current state again, then go on from `cursor`


def checked_name(text: str, what: str) -> str:
    """Names and ids go into indexed columns and onto people's screens."""
    if not (isinstance(text, str) and 0 < len(text) <= MAX_NAME and text.isprintable()):
        raise Refusal("invalid_request", f"{what} must be 1 to {MAX_NAME} printable characters")
    return text


def parse_json(text: str | bytes) -> Any:
    """Like `json.loads`, but a repeated key, which two readers could resolve differently, is a ValueError."""
    return json.loads(text, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is repeated")
    return members


@contextmanager
def refusing(code: Code, what: str) -> Iterator[None]:
    """Turn bad data into a refusal that names the fault but not the value, which may be a secret."""
    try:
        yield
    except ValidationError as error:
        faults = (": ".join([*map(str, each["loc"]), each["msg"]]) for each in error.errors()[:5])
        raise Refusal(code, one_line(f"{what}: {'; '.join(faults).replace('Value error, ', '')}")) from None
    except (ValueError, RecursionError) as error:
        raise Refusal(code, one_line(f"{what}: {error}")) from None
