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
    """One page of a long list. `items` has this page's items, and `total` counts those of the whole list.

    To get the following page, pass `next` as `after`. It is None on the last page. A `total` above 5,000 may be up to
    10 seconds old.
    """

    items: tuple[T, ...]
    total: int
    next: str | None = None


def every_item(list_page: Callable[..., "Page[T]"]) -> Iterator[T]:
    """The items of all the pages of a listing."""
    page = list_page(limit=MAX_PAGE)
    yield from page.items
    while page.next:
        page = list_page(limit=MAX_PAGE, after=page.next)
        yield from page.items


class Guard(WireModel):
    """A record of a session's turn at one moment. Send it with a message so that the message cannot arrive late.

    The message is refused with `GuardConflict` if that turn has since ended, been stopped or changed its context. The
    guard of an idle session holds until a turn starts.
    """

    session_id: str
    runtime_epoch: str
    turn_id: str | None
    run: int
    context_revision: int


class SessionInfo(WireModel):
    """An agent's session as other processes see it: its name, its folder, and the turn that it is in."""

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
    """The event `sessions:changed`: a session has opened or closed, or its turn has changed.

    It has no hook. Read it from `PermissionSystem.stream`.
    """

    channel: ClassVar[str] = "sessions:changed"

    session: SessionInfo


class JournalEvent(WireModel):
    """One event in the journal, the ordered list of events in the ledger. `cursor` is its position there."""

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
