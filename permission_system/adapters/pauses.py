"""Pausing a framework's run for an approval, and resuming it once.

A call that asks gets a random key, under which its prompt outlives the process. The adapter stores that key in what
the framework saves of the run, so the model's call ids, which may repeat or be missing, name nothing in the ledger.

A saved run goes on only when all of its keys have answers, and only in the process that reserves them, in order.
That is settled before the run begins a turn, which would take the session from a process that is already at work.
"""

import logging
import secrets
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from permission_system.adapters.common import ToolCall
from permission_system.concurrency import on_own_thread
from permission_system.errors import PermissionSystemError
from permission_system.gate.call import Decision
from permission_system.gate.keys import LONGEST_SECONDS
from permission_system.session import Session

Pause = bool | timedelta  # a duration is how long a prompt stays open
STORED_AS = "permission_system"  # the name under which keys are stored in a framework's own data

RESERVATION_SECONDS = 30  # how long a process that dies as it resumes a run keeps the others from it
_POLL_SECONDS = 0.02
_PASSING_FAULTS = ("gate_error", "confirmation_unavailable")  # these must not cost a saved run its answer
_CANNOT_PAUSE = (
    "This call needs a person's approval, and the run cannot pause for one here. "
    "Only a tool call of the outermost agent is sure to get one."
)

log = logging.getLogger("permission_system.adapters")


class AlreadyResumed(PermissionSystemError):
    """The saved run has been resumed before, or is being resumed now. Drop this copy, and do not save it."""

    def __init__(self, message: str = "This run was already resumed, perhaps by another process") -> None:
        super().__init__(message)


class Paused(BaseException):
    """Carries a waiting call's key to the adapter, past the framework's handlers for a tool's errors."""

    def __init__(self, key: str) -> None:
        self.key = key


@dataclass
class PausePoint:
    """One tool call of a run that may pause."""

    key: str | None = None  # if it has paused before, until that key is presented
    can_pause: bool = True
    asked: bool = False  # whether the rules asked about it


class Pauses:
    """How one run gets its decisions: by waiting for each, or, with `pause`, by raising `Paused`."""

    def __init__(self, session: Session, pause: Pause = False) -> None:
        self.enabled = checked_pause(session, pause) is not False
        self.is_early = False  # it was resumed while a prompt is still open, and is only to pause again
        self.has_had_calls = False
        self._session = session
        self._timeout = pause.total_seconds() if isinstance(pause, timedelta) else None
        self._saved: set[str] = set()
        self._given_up: list[str] = []
        self._unsaved: set[str] = set()  # keys with a prompt that no saved run holds yet
        self._reserved: set[str] = set()
        self._ending = threading.Lock()
        self._ended = False
        self._was_overtaken = False

    def resumes(self, keys: Iterable[str], *, given_up: Iterable[str] = ()) -> None:
        """Before it begins: the keys in the saved run, and those among them whose calls the program has rejected."""
        self._given_up = list(given_up)
        self._saved = set(keys).difference(self._given_up)
        if self._saved and not self.enabled:
            raise PermissionSystemError("This run paused for an approval: resume it with pause=True")

    def begin(self) -> None:
        """Become the one process that goes on with the saved run, or set `is_early`, or raise `AlreadyResumed`."""
        while self._saved and not self._ended:
            states = {self._session.key_state(key) for key in self._saved}
            if states & {"used", "denied"}:
                raise AlreadyResumed
            if None in states:
                raise PermissionSystemError(
                    f"The session {self._session.id!r} does not know the calls that this run paused for. "
                    "Resume it with the session id and the ledger that it began with"
                )
            self.is_early = "waiting" in states
            if self.is_early or not (key := min(self._saved - self._reserved, default=None)):
                break
            if self._session.reserve(key, RESERVATION_SECONDS):
                self._reserved.add(key)  # and look again: a process before this one may have used another key
            else:
                time.sleep(_POLL_SECONDS)
        self._withdraw(self._given_up)

    def keep(self, keys: Iterable[str]) -> None:
        """These keys are now in a run that can be saved."""
        self._unsaved.difference_update(keys)

    def end(self) -> None:
        """Close the prompts from which nothing could be resumed, as when the run failed after it opened them."""
        with self._ending:
            self._ended = True
            unsaved, self._unsaved = self._unsaved, set()
            self._withdraw(unsaved)
            reserved, self._reserved = self._reserved, set()
            for key in reserved:
                with suppress(PermissionSystemError):  # it lapses
                    self._session.reserve(key, 0)

    def raise_if_overtaken(self) -> None:
        """After the run: its reservation lapsed, and another process used an answer first."""
        if self._was_overtaken:
            raise AlreadyResumed

    def authorize(self, session: Session, call: ToolCall, point: PausePoint | None, **options: Any) -> Decision:
        """`Session.authorize` with these options. Without a `point`, the framework cannot pause for this call."""
        point = point or PausePoint(can_pause=False)
        keyed, keys = self._key_options(point)
        decision = session.authorize(*call, **(options | keyed))
        if keys and self._is_dead_end(point, keys[0], decision):
            self._withdraw(keys)
        return _refused_if_pending(call, decision)

    async def authorize_async(
        self, session: Session, call: ToolCall, point: PausePoint | None, **options: Any
    ) -> Decision:
        point = point or PausePoint(can_pause=False)
        keyed, keys = self._key_options(point)
        decision = await session.authorize_async(*call, **(options | keyed))
        if keys and self._is_dead_end(point, keys[0], decision):
            await on_own_thread(self._withdraw, keys)
        return _refused_if_pending(call, decision)

    def _key_options(self, point: PausePoint) -> tuple[dict[str, Any], list[str]]:
        """The options of `authorize`, and a list that gets the call's key. What a rule settles needs none."""
        taken: list[str] = []
        self.has_had_calls = True

        def take() -> str:
            # A call that is tried again in this run, as by a retry, is another call and gets another key.
            key, point.key, point.asked = point.key, None, True
            if key is None:
                self._unsaved.add(key := secrets.token_hex(12))
            taken.append(key)
            return key

        if not self.enabled:
            return {}, taken
        if point.key and self.is_early:
            raise Paused(point.key)
        return {"key": take() if point.key else take, "wait": False, "timeout": self._timeout}, taken

    def _is_dead_end(self, point: PausePoint, key: str, decision: Decision) -> bool:
        """Whether the key stays open though the run goes on without it. Raises if the run does not go on."""
        if decision.resolution == "already_used":
            self._was_overtaken = True  # a framework would wrap an error raised here, or give it to the model
            raise Paused(key)
        if decision.resolution == "pending" and point.can_pause:
            raise Paused(key)
        if decision.resolution in _PASSING_FAULTS and key in self._saved:
            log.warning("The run stays paused: %s", decision.reason)
            raise Paused(key)
        self._unsaved.discard(key)
        self._reserved.discard(key)
        return decision.resolution in ("pending", "key_conflict")

    def _withdraw(self, keys: Iterable[str]) -> None:
        for key in keys:
            with suppress(PermissionSystemError):  # its prompt times out
                self._session.withdraw(key)


def checked_pause(session: Session, pause: Pause) -> Pause:
    """An adapter's `pause` option, if a run of this session could be resumed."""
    if not isinstance(pause, Pause):
        raise TypeError(f"pause must be True, False or a timedelta, not {pause!r}")
    if isinstance(pause, timedelta) and not 0 < pause.total_seconds() <= LONGEST_SECONDS:
        raise ValueError("pause must be longer than no time, and at most a year")
    if pause and not top_session(session).is_named:
        raise ValueError(
            "A run that pauses is resumed under its session's id, and this session's is random. "
            "Open it with system.session(id=...)"
        )
    return pause


def top_session(session: Session) -> Session:
    """The session above all its subagents in this process. They share its keys."""
    return top_session(session.parent) if session.parent else session


def _refused_if_pending(call: ToolCall, decision: Decision) -> Decision:
    if decision.resolution != "pending":
        return decision
    log.warning("A call of %r was denied: it needs approval where its run cannot pause", call.tool)
    return decision.amended("confirmation_unavailable", "nobody", _CANNOT_PAUSE)
