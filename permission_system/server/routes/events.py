"""The journal as server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header
from sse_starlette import EventSourceResponse

from permission_system.errors import LedgerError
from permission_system.ledger import journal
from permission_system.server.context import KEEP_ALIVE_SECONDS, InjectedContext

router = APIRouter(tags=["events"])

_STALLED_SECONDS = 30


@router.get("/events", response_class=EventSourceResponse, status_code=200)
async def events(
    context: InjectedContext, last_event_id: Annotated[int | None, Header()] = None
) -> EventSourceResponse:
    """`ready`, then each event after `Last-Event-ID` or from now on. `gap` says that some were missed."""
    cursor = await asyncio.to_thread(journal.head, context.system.ledger) if last_event_id is None else last_event_id

    async def frames() -> AsyncIterator[bytes]:
        with context.hub.ending(context.digest) as ended, suppress(LedgerError):  # the client reconnects
            yield _signal("ready", cursor)
            async for page in context.hub.pages(cursor, ended):
                events = (_frame(event.channel, event.cursor, event.model_dump_json()) for event in page.events)
                yield _signal("gap", page.cursor) if page.gap else b"".join(events)

    return EventSourceResponse(frames(), ping=KEEP_ALIVE_SECONDS, sep="\n", send_timeout=_STALLED_SECONDS)


def _signal(name: str, cursor: int) -> bytes:
    return _frame(name, cursor, f'{{"cursor":{cursor}}}')


def _frame(name: str, cursor: int, data: str) -> bytes:
    return f"id: {cursor}\nevent: {name}\ndata: {data}\n\n".encode()
