"""A service's place in the event stream. It moves on when an event has been handled, in one commit with the state."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from functools import partial

from permission_system.concurrency import on_own_thread
from permission_system.errors import LedgerError, PermissionSystemError
from permission_system.events.records import GAP, StreamEvent
from permission_system.ledger.services import Lease, ServiceState
from permission_system.ledger.stream import Stream, StreamReader, chosen

MOST_TRIES = 5  # runs that may begin with the same event and not get past it
_RETRY_SECONDS = 0.5
_IDLE_SECONDS = 10.0  # how often a place that only passes over unwanted events is saved

log = logging.getLogger("permission_system.services")


class ServiceEvents:
    """Reads the stream for one run of a service, and hands out one event at a time."""

    def __init__(self, lease: Lease, state: ServiceState, stopping: threading.Event) -> None:
        self._lease = lease
        self._ledger = lease.ledger
        self._state = state
        self._stopping = stopping
        self._lock = threading.Lock()  # held to read; a cancelled `async for` leaves its read behind
        self._reader: object = None  # the latest to want the lock, to which an earlier one gives way
        self._stream: Stream | None = None
        self._channels: frozenset[str] = frozenset()
        self._read: deque[StreamEvent] = deque()
        self.in_hand: StreamEvent | None = None  # handed out, and not yet recorded as handled
        position, _, tries = (lease.position or StreamReader(self._ledger, None, ()).cursor).partition(" ")
        self._position = position
        self._tries = int(tries or 0)  # how many earlier runs began with the event after that
        self._has_begun = False
        if lease.position is None:
            state._commit(self._position)

    def wait_for_next(self, channels: frozenset[str]) -> bool:
        """False if the service is to stop."""
        self._reader = reader = object()
        if self._lock.locked() and (stream := self._stream):
            stream.interrupt()
        with self._lock:
            while not self._stopping.is_set() and self._reader is reader:
                if not (self._read and channels == self._channels):
                    self._through_outages(partial(self._read_page, channels))
                elif self._has_begun:
                    return True
                else:
                    self._through_outages(self._begin)
        if not self._stopping.is_set():
            raise PermissionSystemError("A service can have only one loop over its events at a time")
        return False

    def take(self) -> StreamEvent:
        self.in_hand = self._read.popleft()
        self._state._hold_writes(self.in_hand)
        return self.in_hand

    def leave(self, event: StreamEvent | None) -> None:
        """The loop has ended in this event's body. Whether that was a crash shows only later."""
        if event is self.in_hand:
            self._state._hold_writes(None)

    def finish(self, event: StreamEvent | None) -> None:
        if event is not None and event is self.in_hand:
            self._through_outages(partial(self._save, event.cursor))
            self.in_hand = None

    def close(self) -> None:
        """`stopping` is set."""
        if stream := self._stream:
            stream.interrupt()
        with self._lock:
            if self._stream:
                self._stream.close()

    def _read_page(self, channels: frozenset[str]) -> None:
        if self._stream is None or channels != self._channels:
            earlier, self._stream = self._stream, Stream(self._ledger, self._position, channels)
            self._channels = channels
            self._read.clear()
            if earlier:
                earlier.close()
            return  # to look at `stopping`, as `close` may have missed this stream
        page = self._stream.read(_IDLE_SECONDS)
        if page.gap:
            self._read.append(StreamEvent.gap(page.cursor))
        self._read.extend(page.events)
        if not self._read and page.cursor != self._position:  # or it would fall behind what is kept
            self._save(page.cursor)

    def _begin(self) -> None:
        """Counts the try at this run's first event beforehand, since that event may kill the whole server.

        One that has had its tries is replaced by a gap, and a gap that has had as many is left out.
        """
        event, tries = self._read[0], self._tries
        if tries >= MOST_TRIES and event.channel != GAP:
            problem = f"Skipped the event {event.cursor} on {event.channel}: {MOST_TRIES} runs did not get past it"
            self._lease.report(problem)
            log.warning("Service %s: %s", self._lease.name, problem)
            self._read[0] = StreamEvent.gap(event.cursor)
        elif tries >= 2 * MOST_TRIES:
            self._save(event.cursor)
            self._read.popleft()
        else:
            self._state._commit(f"{self._position} {tries + 1}")
            self._has_begun = True

    def _save(self, position: str) -> None:
        self._state._commit(position)
        self._position, self._tries = position, 0

    def _through_outages(self, work: Callable[[], None]) -> None:
        """Waits for the ledger to come back, since a crash would repeat the event in hand."""
        while True:
            try:
                return work()
            except LedgerError as error:
                log.info("%s", error)
                if self._stopping.wait(_RETRY_SECONDS):
                    raise


class EventIterable:
    """What `Service.events` returns, for `for` or `async for`. A service has one such loop at a time."""

    def __init__(self, events: ServiceEvents, channels: Collection[str]) -> None:
        self._events = events
        self._channels = chosen(channels or None)

    def __iter__(self) -> Iterator[StreamEvent]:
        events, event = self._events, self._events.in_hand
        try:
            while self._advance(event):
                yield (event := events.take())
        finally:
            events.leave(event)

    async def __aiter__(self) -> AsyncIterator[StreamEvent]:
        events, event = self._events, self._events.in_hand
        try:
            while await on_own_thread(self._advance, event):
                yield (event := events.take())
        finally:
            events.leave(event)
        await asyncio.Future()  # the service is about to be cancelled, which must not hit what follows the loop

    def _advance(self, handled: StreamEvent | None) -> bool:
        self._events.finish(handled)
        return self._events.wait_for_next(self._channels)
