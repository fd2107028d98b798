"""The stream across processes: the ledger's journal and this machine's spool, merged into one order.

The journal has what needed the ledger anyway, and the spool has the rest. An event of the journal goes before the
commit mark that its transaction left in the spool, so the events of one machine come in the order of their causes.
"""

import logging
import math
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Container, Iterable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from pydantic import ConfigDict, ValidationError

from permission_hookspecs import channels as names
from permission_hookspecs import events, lifecycle
from permission_hookspecs.tenants import Tenants, reaches
from permission_system.errors import LedgerError, Refusal
from permission_system.events.records import StreamEvent, StreamPage
from permission_system.events.spool import SEGMENT_BYTES, SpoolLine
from permission_system.ledger import journal, upkeep
from permission_system.ledger.backend import OBSERVERS
from permission_system.ledger.clients import SWEEP_EVERY
from permission_system.ledger.database import Ledger
from permission_system.ledger.models import MAX_PAGE, JournalEvent, SessionChanged

T = TypeVar("T")

BEGINNING = "beginning"  # in place of a cursor: from the oldest event that is kept
POLL_SECONDS = 0.05  # the spool wakes nobody, so that its writers do the same work for any number of readers


class ChangeNotice(events.WireModel):
    """The payload of an event that says that something is to be read again. It keeps whatever fields it was given."""

    model_config = ConfigDict(extra="allow")


MODELS: dict[str, type[events.WireModel]] = {
    names.UI_PROMPT: events.UiPromptEvent,
    names.DECISION: events.DecisionEvent,
    names.LEFT_TO_HOST: events.LeftToHostEvent,
    names.RESUMABLE: events.ResumableEvent,
    names.PROMPT_OPENED: events.PromptOpened,
    names.PROMPT_CLOSED: events.PromptClosed,
    names.FORM_PUBLISHED: events.FormPublished,
    names.FORM_CLOSED: events.FormClosed,
    names.MESSAGE_ADMISSION: events.MessageAdmission,
    names.SESSION_STARTED: lifecycle.SessionStarted,
    names.SESSION_ENDED: lifecycle.SessionEnded,
    names.TURN_STARTED: lifecycle.TurnStarted,
    names.TURN_ENDED: lifecycle.TurnEnded,
    names.PROMPT_CHANGED: events.PromptOpened,
    names.FORM_CHANGED: events.FormPublished,
    names.SESSION_CHANGED: SessionChanged,
    names.GRANTS_CHANGED: ChangeNotice,
    names.AWAY_CHANGED: ChangeNotice,
    names.MESSAGE_QUEUED: events.MessageAdmission,
}

_SPOOLED = (names.DECISION, names.LEFT_TO_HOST, names.SESSION_STARTED, names.SESSION_ENDED)
_CURSOR = re.compile(r"(\d{1,18})-([0-9a-f]{8})-(\d{1,18})")  # the journal's number, the spool's id, a position there
MARK_EVERY = 60.0  # seconds between a reader's signs of life in the spool

log = logging.getLogger("permission_system.events")


def chosen(channels: Iterable[str] | str | None) -> frozenset[str]:
    """The channels that a caller names, or by default the broadcasts. Refuses one that the stream does not have."""
    if channels is None:
        return frozenset(names.EVERYWHERE)
    wanted = frozenset([channels] if isinstance(channels, str) else channels)
    for channel in sorted(wanted - MODELS.keys()):
        meant = names.misspelling_of(channel)
        hint = f"Did you mean {meant!r}?" if meant in MODELS else f"It has {', '.join(MODELS)}"
        raise Refusal("invalid_request", f"The stream has no channel {channel[:100]!r}. {hint}")
    return wanted


class StreamReader:
    """A place in the stream, from which `poll` takes the next events. It waits for nothing, and holds nothing open."""

    def __init__(self, ledger: Ledger, after: str | None, channels: Container[str], tenants: Tenants = None) -> None:
        self._ledger = ledger
        self._tenants = tenants
        self._spool = ledger.spool
        self._channels = channels
        # A bus's channels can grow at any moment, and the spool must have their events from then on.
        self._needs_spool = not isinstance(channels, frozenset) or not channels.isdisjoint(_SPOOLED)
        self._next_mark = 0.0
        self._spool_id, self._end = _reading_spool(self._look_at_spool)
        self._position = self._end
        self._has_gap = False
        if after is None:
            self._number = journal.head(ledger)
        elif after == BEGINNING:
            self._number, self._position = journal.beginning(ledger), _reading_spool(self._spool.first_kept)
        elif isinstance(after, str) and (parts := _CURSOR.fullmatch(after)):
            self._number = int(parts[1])
            if parts[2] == self._spool_id:
                self._position = int(parts[3])
            else:  # it was taken on another machine, whose spool cannot be read here
                self._has_gap = True
        else:
            raise Refusal("invalid_request", "Not a cursor of the stream. Use one that came with an event")
        self._replacements = ledger.replacements

    @property
    def cursor(self) -> str:
        """Where it stands. The text means nothing, except to a stream that is opened after it."""
        return f"{self._number}-{self._spool_id}-{self._position}"

    def poll(self) -> StreamPage:
        """The events that are there now, up to a few thousand. It can go on after a `LedgerError`."""
        return _reading_spool(self._poll)

    def _poll(self) -> StreamPage:
        spool_id, self._end = self._look_at_spool()
        is_wanted = any(channel in self._channels for channel in _SPOOLED)
        if spool_id != self._spool_id:  # it was deleted
            self._spool_id, self._position, self._has_gap = spool_id, 0, True
        page = journal.read(self._ledger, self._number)
        if page.gap or self._ledger.replacements != self._replacements:
            self._number, self._has_gap = journal.head(self._ledger), True
            self._replacements = self._ledger.replacements
        lines: list[SpoolLine] = []
        reached = self._end
        if is_wanted:
            # After the journal, so that every line which was written before one of its events is seen.
            lines, reached = self._spool.read(self._position)
            if reached == self._position != self._end and (kept := self._spool.first_kept(reached)) != reached:
                self._position, self._has_gap = kept, True
        if self._has_gap:
            self._has_gap = False
            return StreamPage((), self.cursor, gap=True, more=True)
        has_more_lines = is_wanted and reached != self._position and reached % SEGMENT_BYTES == 0
        return self._merge(deque(page.events), lines, reached, has_more_lines)

    def _merge(self, waiting: deque[JournalEvent], lines: list[SpoolLine], reached: int, more: bool) -> StreamPage:
        found: list[StreamEvent] = []
        has_more_rows = len(waiting) >= MAX_PAGE
        for line in lines:
            if not line.channel:
                while waiting and waiting[0].time <= line.time:
                    self._take_row(waiting.popleft(), found)
                if not waiting and (has_more_rows or line.end > self._end):  # its commit may be among the unread
                    return StreamPage(tuple(found), self.cursor, more=True)
            self._position = line.end
            if line.channel in self._channels:
                self._take(line.channel, line.session_id.decode(errors="replace"), line.time, line.payload, found)
        self._position = reached
        while waiting and not more:
            self._take_row(waiting.popleft(), found)
        return StreamPage(tuple(found), self.cursor, more=more or has_more_rows)

    def _take_row(self, row: JournalEvent, found: list[StreamEvent]) -> None:
        self._number = row.cursor
        if row.channel in self._channels and row.payload.get("spool") != self._spool_id:  # else the spool had it
            self._take(row.channel, row.session_id, row.time, row.payload, found)

    def _take(self, channel: str, session_id: str, when: float, data: Any, found: list[StreamEvent]) -> None:
        if not reaches(self._tenants, session_id):
            return
        model = MODELS[channel]
        try:
            payload = model.model_validate_json(data) if isinstance(data, bytes) else model.model_validate(data)
        except ValidationError:
            log.warning("Skipped an event on %s that this version cannot read", channel)
        else:
            found.append(StreamEvent(self.cursor, channel, session_id, when, payload))

    def _look_at_spool(self) -> tuple[str, int]:
        if self._needs_spool and (time.monotonic() >= self._next_mark or not self._spool.is_followed()):
            self._spool.mark_followed()
            self._next_mark = time.monotonic() + MARK_EVERY
        return self._spool.id(), self._spool.end()


class Stream(StreamReader, AbstractContextManager["Stream"]):
    """The events of every process on a ledger, each once and in order. `system.stream()` opens one.

    One thread reads it, and any may `interrupt` it. Reading also closes what dead agents left open.
    """

    def __init__(self, ledger: Ledger, after: str | None, channels: Container[str], tenants: Tenants = None) -> None:
        super().__init__(ledger, after, channels, tenants)
        self._listener = ledger.listen(OBSERVERS)
        self._closing = threading.Lock()
        self._closed = False
        self._interrupted = False
        self._next_sweep = self._next_poll = 0.0

    def __exit__(self, *_: object) -> None:
        self.close()

    def read(self, timeout: float | None = None) -> StreamPage:
        """The next events or a gap; an empty page on timeout or interruption. It can go on after a `LedgerError`."""
        if self._closed:
            raise ValueError("This stream is closed")
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        if (pause := min(deadline, self._next_poll) - time.monotonic()) > 0:
            self._listener.wait(pause)  # a busy spool is read in batches, or its reader would never rest
        while True:
            if time.monotonic() >= self._next_sweep:
                self._next_sweep = time.monotonic() + SWEEP_EVERY
                upkeep.sweep(self._ledger)
                self._listener.restore()
            page = self.poll()
            is_over = not page.more and time.monotonic() >= deadline
            if page.events or page.gap or is_over or self._interrupted:
                self._interrupted = False
                self._next_poll = time.monotonic() + POLL_SECONDS if page.events and not page.more else 0
                return page
            if not page.more:
                self._wait(min(deadline, self._next_sweep))

    def interrupt(self) -> None:
        """Make the `read` that waits, or else the next one, return."""
        self._interrupted = True
        with self._closing:
            if not self._closed:
                self._listener.wake()

    def close(self) -> None:
        """Stop listening. Its cursor can still open another stream."""
        with self._closing:
            if not self._closed:
                self._closed = True
                self._listener.close()

    def _wait(self, until: float) -> None:
        while (left := until - time.monotonic()) > 0:
            if self._listener.wait(min(left, POLL_SECONDS)) or _reading_spool(self._spool.end) != self._end:
                return


def _reading_spool(work: Callable[[], T]) -> T:
    """A spool that cannot be read is reported like a ledger that is down, which readers wait out."""
    try:
        return work()
    except OSError as error:
        raise LedgerError("unavailable", f"This machine's events cannot be read: {error}") from None
