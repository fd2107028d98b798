"""A service's place in the event stream. It moves on when an event has been handled, in one commit with the state."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from typing import TypeVar

from permission_system.concurrency import on_own_thread
from permission_system.errors import LedgerError
from permission_system.events.bus import check_channel
from permission_system.ledger.clients import Follower
from permission_system.ledger.models import JournalEvent
from permission_system.ledger.services import Lease, ServiceState
from permission_system.system import PermissionSystem

T = TypeVar("T")

GAP = "stream:gap"
_RETRY_SECONDS = 0.5
_SKIPPED_SECONDS = 10.0  # how often a place that only passes over unwanted events is saved

log = logging.getLogger("permission_system.services")


class ServiceEvents:
    """Reads the stream for one run of a service, and hands out one event at a time."""

    def __init__(self, system: PermissionSystem, lease: Lease, state: ServiceState, stopping: threading.Event) -> None:
        self._state = state
        self._stopping = stopping
        self._lock = threading.Lock()  # held to read; a cancelled `async for` leaves its read behind
        self._follower = Follower(system.ledger, None if lease.position is None else int(lease.position))
        self._closed = False
        self._read: deque[JournalEvent] = deque()
        self._saved = time.monotonic()
        self.in_hand: JournalEvent | None = None  # handed out, and not yet recorded as handled
        if lease.position is None:
            state._commit(str(self._follower.cursor))

    def wait_for_next(self, channels: Collection[str]) -> bool:
        """False if the service is to stop."""
        with self._lock:
            while not self._stopping.is_set():
                while self._read and channels and self._read[0].channel not in (GAP, *channels):
                    skipped = self._read.popleft()
                    if time.monotonic() - self._saved > _SKIPPED_SECONDS:
                        self._save(skipped)
                if self._read:
                    return True
                if page := self._through_outages(self._follower.read):
                    gap = JournalEvent(cursor=page.cursor, channel=GAP, session_id="", time=time.time(), payload={})
                    self._read.extend([gap] if page.gap else page.events)
        return False

    def take(self) -> JournalEvent:
        self.in_hand = self._read.popleft()
        self._state._hold_writes(self.in_hand)
        return self.in_hand

    def leave(self, event: JournalEvent | None) -> None:
        """The loop has ended in this event's body. Whether that was a crash shows only later."""
        if event is self.in_hand:
            self._state._event = None

    def finish(self, event: JournalEvent | None) -> None:
        if event is not None and event is self.in_hand:
            self._save(event)
            self.in_hand = None

    def interrupt(self) -> None:
        self._follower.interrupt()

    def close(self) -> None:
        """`stopping` is set."""
        self.interrupt()
        with self._lock:
            self._follower.close()

    def _save(self, event: JournalEvent) -> None:
        self._through_outages(lambda: self._state._commit(str(event.cursor)))
        self._saved = time.monotonic()

    def _through_outages(self, work: Callable[[], T]) -> T:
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
        for channel in channels:
            check_channel(channel)
        self._events = events
        self._channels = channels

    def __iter__(self) -> Iterator[JournalEvent]:
        events, event = self._events, self._events.in_hand
        try:
            while self._advance(event):
                yield (event := events.take())
        finally:
            events.leave(event)

    async def __aiter__(self) -> AsyncIterator[JournalEvent]:
        events, event = self._events, self._events.in_hand
        try:
            while await on_own_thread(self._advance, event):
                yield (event := events.take())
        finally:
            events.leave(event)
        await asyncio.Future()  # the service is about to be cancelled, which must not hit what follows the loop

    def _advance(self, handled: JournalEvent | None) -> bool:
        self._events.finish(handled)
        return self._events.wait_for_next(self._channels)
