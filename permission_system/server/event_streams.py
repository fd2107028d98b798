"""One follower of the journal for all of a server's streams. It also ends what a revoked token had begun."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from permission_hookspecs import channels
from permission_hookspecs.tenants import Tenants, reaches
from permission_system.concurrency import CancelToken
from permission_system.errors import LedgerError
from permission_system.events.records import StreamPage
from permission_system.ledger import journal
from permission_system.ledger.clients import Follower
from permission_system.ledger.database import Ledger
from permission_system.ledger.models import JournalEvent, JournalPage
from permission_system.ledger.stream import MARK_EVERY, StreamReader
from permission_system.server.tokens import Tokens

KEEP_ALIVE_SECONDS = 5  # between comments on a quiet stream: proxies cut silent connections

REVOKED = "The token was revoked."
STOPPING = "The server is shutting down."

_LOOK_EVERY = 0.25  # seconds; neither a revocation nor the spool notifies anybody
_EVENTS_KEPT = 2000  # a stream that is further behind reads the ledger

# `/api/events` has no text of a call, and says that a prompt or form has changed by announcing it again.
_LEFT_OUT = {
    *(channels.UI_PROMPT, channels.DECISION, channels.LEFT_TO_HOST, channels.MESSAGE_QUEUED),
    *(channels.SESSION_STARTED, channels.SESSION_ENDED, channels.TURN_STARTED, channels.TURN_ENDED),
}
_ANNOUNCED_AS = {channels.PROMPT_CHANGED: channels.PROMPT_OPENED, channels.FORM_CHANGED: channels.FORM_PUBLISHED}

log = logging.getLogger("permission_system.server")


class EventStreams:
    """A server's open streams, by their tokens. Use it on the event loop only."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._tokens = Tokens(ledger)
        self._follower = Follower(ledger)
        self._cursor = self._follower.cursor
        self._recent: deque[JournalEvent] = deque(maxlen=_EVENTS_KEPT)
        self._gaps = 0
        self._changed = asyncio.Event()
        self._open: dict[str | None, set[CancelToken]] = {}  # by the token's digest
        self._closed = threading.Event()

    def start(self) -> None:
        self._thread = threading.Thread(target=self._follow, args=(asyncio.get_running_loop(),), daemon=True)
        self._thread.start()

    async def close(self) -> None:
        self._closed.set()
        self._end(list(self._open), STOPPING)
        self._follower.interrupt()
        await asyncio.to_thread(self._thread.join, 1)
        if not self._thread.is_alive():
            self._follower.close()

    @contextmanager
    def cancel_token(self, digest: str | None) -> Iterator[CancelToken]:
        """It is cancelled when the token with this digest is revoked, the server stops or the block is left."""
        ended = CancelToken()
        self._open.setdefault(digest, set()).add(ended)
        if self._closed.is_set():
            ended.cancel(STOPPING)
        try:
            yield ended
        finally:
            ended.cancel("The connection to the agent ended.")
            self._open[digest].discard(ended)
            if not self._open[digest]:
                del self._open[digest]

    async def pages(self, cursor: int, ended: CancelToken, tenants: Tenants = None) -> AsyncIterator[JournalPage]:
        """Everything of those tenants after `cursor`, as it happens."""
        gaps = self._gaps
        while not ended.cancelled:
            changed = self._changed
            behind = self._cursor - cursor
            if gaps != self._gaps:  # in a ledger that was replaced, the same cursor means another event
                gaps = self._gaps
                page = JournalPage(events=(), cursor=self._cursor, gap=True)
            elif 0 <= behind <= len(self._recent):
                events = tuple(islice(reversed(self._recent), behind))[::-1]
                page = JournalPage(events=events, cursor=self._cursor)
            else:
                page = await asyncio.to_thread(journal.read, self._ledger, cursor)
            cursor = page.cursor
            theirs = (event for event in page.events if reaches(tenants, event.session_id))
            if events := tuple(filter(None, map(_as_in_journal_stream, theirs))):
                yield page.model_copy(update={"events": events})
            elif page.gap:
                yield page
            elif not page.events:
                await changed.wait()

    async def stream_pages(
        self, reader: StreamReader, digest: str | None, ended: CancelToken
    ) -> AsyncIterator[StreamPage]:
        """Everything that a reader of the stream across processes finds, as it happens."""

        def poll() -> StreamPage | None:
            page = reader.poll()
            # Looked up after the read, as in `_follow`.
            return None if page.events and digest and digest not in self._tokens.digests() else page

        while not ended.cancelled:
            changed = self._changed
            if (page := await asyncio.to_thread(poll)) is None:
                return
            if page.events or page.gap:
                yield page
            if not page.more:
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), MARK_EVERY)

    def _follow(self, loop: asyncio.AbstractEventLoop) -> None:
        page, failing = None, False
        seen = end = 0  # of the spool
        while not self._closed.is_set():
            try:
                page = page or self._follower.read(_LOOK_EVERY)
                # Looked up after the read, so that nothing that came after a revocation reaches that token.
                in_use = set(filter(None, list(self._open)))
                revoked = in_use and in_use - self._tokens.digests()
            except LedgerError as error:
                if not failing:
                    log.warning("%s", error.message)
                failing = True
                self._closed.wait(_LOOK_EVERY)
                continue
            with suppress(OSError):
                end = self._ledger.spool.end()
            if (page.events or page.gap or revoked or end != seen) and not self._closed.is_set():
                loop.call_soon_threadsafe(self._publish, page, revoked)
            page, failing, seen = None, False, end

    def _publish(self, page: JournalPage, revoked: Iterable[str]) -> None:
        if page.gap:
            self._recent.clear()
            self._gaps += 1
        self._recent += page.events
        self._cursor = page.cursor
        self._end(revoked, REVOKED)

    def _end(self, digests: Iterable[str | None], reason: str) -> None:
        for digest in digests:
            for ended in self._open.get(digest, ()):
                ended.cancel(reason)
        self._changed.set()
        self._changed = asyncio.Event()


def _as_in_journal_stream(event: JournalEvent) -> JournalEvent | None:
    if event.channel in _ANNOUNCED_AS:
        return event.model_copy(update={"channel": _ANNOUNCED_AS[event.channel]})
    return None if event.channel in _LEFT_OUT else event
