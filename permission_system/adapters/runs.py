"""Keeps a session's turn in step with an agent: its beginning and end, its steering messages, subagents and Stop.

`TurnFollower` does that for the hook and the adapters alike, and `Run` adds what one run of a framework needs. Every
method that touches the ledger blocks, so async adapters call it through `on_own_thread`.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Self
from weakref import WeakKeyDictionary

from permission_system.adapters.common import set_to
from permission_system.adapters.pauses import Pauses
from permission_system.concurrency import in_background, on_own_thread, shielded
from permission_system.errors import PermissionSystemError, Refusal
from permission_system.gate import reasons
from permission_system.session import Session

if TYPE_CHECKING:
    from permission_system.steering.models import Ticket
    from permission_system.steering.turns import Turn


enclosing_run: ContextVar["Run | None"] = ContextVar("enclosing_run", default=None)


class TurnStopped(PermissionSystemError):
    """Somebody stopped the run's turn, or closed its session."""


class TurnFollower:
    """The turns of one agent, and its subagents. What the agent reports of a turn that is over is ignored."""

    def __init__(self, session: Session) -> None:
        self.session = session  # where its calls are judged
        self.turn: Turn | None = None  # the latest, even once it has ended
        self.subagents: dict[str, TurnFollower] = {}

    @property
    def stopped(self) -> bool:
        """It stays true until the next turn, as calls that were under way still arrive."""
        return bool(self.turn and self.turn.stopped)

    def begin_turn(self, id: str | None = None, *, stopped: bool = False) -> None:
        turn = self.session.turn(id)
        if stopped:
            self._stop(turn)
        self.turn = turn
        turn.on_stop(self._on_turn_stopped)

    def end_turn(self, last_message: str | None = None) -> None:
        if self.turn:
            self.turn.end(last_message)

    def stop(self) -> None:
        if self.turn and self.turn is self.session.current_turn:
            self._stop(self.turn)

    def subagent(self, id: str, type: str | None, *, session_id: str = "") -> "TurnFollower":
        """The one that the agent knows by that id. It gets a child session when it is first heard of."""
        if id not in self.subagents:
            self.subagents[id] = TurnFollower(self.session.child(type, id=session_id))
        return self.subagents[id]

    def end_subagents(self, *ids: str) -> None:
        for id in ids:
            if subagent := self.subagents.pop(id, None):
                subagent.session.close()

    def lease(self) -> "list[Ticket]":
        """Take the steering messages that wait. Follow it with `advance` or `give_back`."""
        with suppress(Refusal):  # another process has taken the session over
            if self.turn and self.turn is self.session.current_turn:
                return self.turn.lease()
        return []

    def advance(self, *tickets: "Ticket") -> None:
        """The model's context has changed, and now holds these messages: admit them, and expire earlier guards."""
        with suppress(Refusal):  # the turn is over, and has settled its tickets
            if self.turn and tickets:
                self.turn.ack(*tickets)
            elif self.turn:
                self.turn.context_changed()

    def give_back(self, *tickets: "Ticket") -> None:
        with suppress(Refusal):
            if self.turn:
                self.turn.nack(*tickets)

    def _stop(self, turn: "Turn") -> None:
        if not turn.stopped:
            with suppress(Refusal):  # it has just ended
                self.session.stop(turn_id=turn.id)
            turn.lease()  # which brings `stopped` up to date

    def _on_turn_stopped(self) -> None:
        for subagent in list(self.subagents.values()):
            in_background(subagent.stop)


class _Claim:
    """The run that began a session's turn."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.run: Run | None = None


_claims: WeakKeyDictionary[Session, _Claim] = WeakKeyDictionary()


class Run(TurnFollower):
    """One run of a framework's agent. A session has one turn at a time, so the first of these applies.

    - Started by a tool of another run of the session, it is part of that turn, and leaves steering to that run.
    - Beside another run, it has its own turn in a child session, which shares the grants.
    - Inside the program's own `session.turn()`, it joins that turn and leaves it open.
    - Otherwise it begins the session's turn.

    A saved run that is resumed too early has no turn. A run inside another may be given that one's `pauses`.
    """

    def __init__(self, session: Session, pauses: Pauses | None = None) -> None:
        super().__init__(session)
        self.given = session
        self.pauses = pauses or Pauses(session)
        self.over = False
        self._outer = enclosing_run.get()
        self._owns_pauses = not (self._outer and self._outer.pauses is self.pauses)
        self._owns_turn = False
        self._fresh = False  # nothing has entered the context since the turn began
        self._lock = threading.Lock()
        self._on_stop: set[Callable[[], object]] = set()
        self._was_stopped = False

    @property
    def stopped(self) -> bool:
        """With its own turn, or with the run around it."""
        return self._was_stopped or super().stopped

    def __enter__(self) -> Self:
        try:
            self.begin()
        except BaseException:
            self.end()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.end()
        self.raise_if_overtaken()

    async def __aenter__(self) -> Self:
        try:
            await on_own_thread(self.begin)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.over = True
        await on_own_thread(self.end)
        self.raise_if_overtaken()

    def begin(self) -> None:
        if self._owns_pauses:
            self.pauses.begin()
        with self._lock:
            if self.over or self.pauses.is_early:
                return
            outer = self._outer if self._outer and not self._outer.over else None
            if outer and outer.given is self.given:
                self.session = outer.session
            else:
                self._take_turn()
            if outer:
                outer.on_stop(self._stop_with_outer)

    def end(self) -> None:
        with self._lock:
            self.over = True
            self._on_stop.clear()
            if self._outer:
                self._outer._on_stop.discard(self._stop_with_outer)
            if self._owns_turn:
                self.end_turn()
                claim = _claims[self.given]
                with claim.lock:
                    claim.run = None if claim.run is self else claim.run
                if self.session is not self.given:
                    parallel, self.session = self.session, self.given  # for work that outlives the run
                    parallel.close()
        if self._owns_pauses:
            self.pauses.end()

    def raise_if_overtaken(self) -> None:
        if self._owns_pauses:
            self.pauses.raise_if_overtaken()

    def enclosing(self) -> AbstractContextManager[None]:
        """Runs and gated functions that start in this block are part of this run."""
        return set_to(enclosing_run, self)

    # Steering

    @shielded  # as a whole, so that the main thread hands over once
    def before_request(self) -> "list[Ticket]":
        """A prompt or tool results have entered the context. Returns the messages to add after them."""
        if not self.is_first_request():
            self.advance()
        return self.lease()

    def is_first_request(self) -> bool:
        """True once, if nothing has entered the context since the turn began. Then no guard can be out of date."""
        fresh, self._fresh = self._fresh, False
        return fresh and not self.pauses.has_had_calls  # a resumed run begins with its tools

    # Stop

    def on_stop(self, callback: Callable[[], object]) -> None:
        """Called from any thread, perhaps twice, or at once if the run is stopped already."""
        self._on_stop.add(callback)
        if self.stopped:
            callback()

    def on_stop_in_loop(self, callback: Callable[[], object]) -> Callable[[], None]:
        """The same, on the running event loop. Returns a function that takes the request back."""
        loop = asyncio.get_running_loop()

        def deliver() -> None:
            if relay in self._on_stop:
                callback()

        def relay() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(deliver)

        self.on_stop(relay)
        return lambda: self._on_stop.discard(relay)

    def raise_if_stopped(self) -> None:
        if self.stopped:
            raise self._stopped_error()

    @asynccontextmanager
    async def interruptible(self) -> AsyncIterator[None]:
        """A Stop cancels what the block awaits, and raises `TurnStopped` from it."""
        self.raise_if_stopped()
        scope = asyncio.timeout(None)
        try:
            async with scope:
                take_back = self.on_stop_in_loop(lambda: None if scope.expired() else scope.reschedule(0))
                try:
                    yield
                finally:
                    take_back()
        except TimeoutError:
            if scope.expired():
                raise self._stopped_error() from None
            raise

    def _stopped_error(self) -> TurnStopped:
        if not self.turn and self._outer:
            return self._outer._stopped_error()
        return TurnStopped(reasons.SESSION_CLOSED if self.turn and self.turn.session_closed else reasons.STOPPED)

    def _on_turn_stopped(self) -> None:
        super()._on_turn_stopped()
        self._notify_stop()

    def _notify_stop(self) -> None:
        self._was_stopped = True
        for callback in list(self._on_stop):
            callback()

    def _stop_with_outer(self) -> None:
        self._notify_stop()
        if self._owns_turn:  # which cancels its prompts
            in_background(self.stop)

    def _take_turn(self) -> None:
        claim = _claims.setdefault(self.given, _Claim())
        with claim.lock:
            turn, other = self.given.current_turn, claim.run
            if turn and not (other and other.turn is turn):
                self.turn = turn
                turn.on_stop(self._notify_stop)
                return
            if turn and other and not other.over:
                self.session = self.given.parallel()
            else:
                claim.run = self
            self.begin_turn()
            self._owns_turn = self._fresh = True


def text_of(ticket: "Ticket") -> str:
    return "\n".join([ticket.text, *(f"Attachment: {each}" for each in ticket.attachments)]).strip()


def as_context(tickets: "list[Ticket]") -> str:
    """Steering messages, for a host that takes them only as text added to a hook's output."""
    return "\n\n".join(f"The user sent this message: {text_of(ticket)}" for ticket in tickets)
