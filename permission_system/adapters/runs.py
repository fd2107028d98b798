"""One run of an agent as a turn of a session: its beginning and end, its steering messages and Stop.

Every method that touches the ledger blocks. Async adapters call it through `off_loop`.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar
from weakref import WeakKeyDictionary

from permission_system.concurrency import in_background, on_own_thread
from permission_system.errors import PermissionSystemError, Refusal
from permission_system.gate import reasons
from permission_system.session import Session

if TYPE_CHECKING:
    from permission_system.steering.models import Ticket
    from permission_system.steering.turns import Turn

T = TypeVar("T")


enclosing_run: ContextVar["Run | None"] = ContextVar("enclosing_run", default=None)


class TurnStopped(PermissionSystemError):
    """Somebody stopped the run's turn, or closed its session."""


class _Claim:
    """The run that began a session's turn."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.run: Run | None = None


_claims: WeakKeyDictionary[Session, _Claim] = WeakKeyDictionary()


class Run:
    """A session has one turn at a time, so a run takes the first of these that applies.

    - Started by a tool of another run of the session, it is part of that turn, and leaves steering to that run.
    - Beside another run, it has its own turn in a child session, which shares the grants.
    - Inside the program's own `session.turn()`, it joins that turn and leaves it open.
    - Otherwise it begins the session's turn.
    """

    def __init__(self, session: Session) -> None:
        self.given = session
        self.session = session  # where its calls are judged
        self.over = False
        self._outer = enclosing_run.get()
        self._turn: Turn | None = None
        self._owns_turn = False
        self._fresh = False  # nothing has entered the conversation since the turn began
        self._lock = threading.Lock()
        self._on_stop: set[Callable[[], object]] = set()
        self.stopped = False

    def __enter__(self) -> Self:
        self.begin()
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    async def __aenter__(self) -> Self:
        try:
            await self.off_loop(self.begin)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.over = True
        await self.off_loop(self.end)

    def begin(self) -> None:
        with self._lock:
            if self.over:
                return
            outer = self._outer if self._outer and not self._outer.over else None
            if outer and outer.given is self.given:
                self.session = outer.session
            else:
                self._turn = self._take_turn()
                self._turn.on_stop(self._stop)
            if outer:
                outer.on_stop(self._stop_with_outer)

    def end(self) -> None:
        with self._lock:
            self.over = True
            self._on_stop.clear()
            if self._outer:
                self._outer._on_stop.discard(self._stop_with_outer)
            if self._turn and self._owns_turn:
                self._turn.end()
                claim = _claims[self.given]
                with claim.lock:
                    claim.run = None if claim.run is self else claim.run
                if self.session is not self.given:
                    twin, self.session = self.session, self.given  # for work that outlives the run
                    twin.close()
                    self.given.parts.granted.twins.discard(twin.id)

    async def off_loop(self, work: Callable[..., T], *arguments: Any) -> T:
        """A locked or distant database must not hold up the event loop. Cancelling does not stop the work."""
        if self.given.parts.store.is_free():
            return work(*arguments)  # which is quicker than handing it to a thread
        return await on_own_thread(work, *arguments)

    @contextmanager
    def enclosing(self) -> Iterator[None]:
        """Runs and gated functions that start in this block are part of this run."""
        token = enclosing_run.set(self)
        try:
            yield
        finally:
            enclosing_run.reset(token)

    # Steering

    def lease(self) -> "list[Ticket]":
        return self._turn.lease() if self._turn else []

    def before_request(self) -> "list[Ticket]":
        """A prompt or tool results have entered the conversation. Returns the messages to add after them."""
        self.request_begins()
        return self.lease()

    def request_begins(self, *tickets: "Ticket") -> None:
        fresh, self._fresh = self._fresh, False
        if tickets or not fresh:
            self.advance(*tickets)

    def advance(self, *tickets: "Ticket") -> None:
        """The conversation has changed, and now holds these messages: admit them, and expire earlier guards."""
        with suppress(Refusal):  # the turn is over, and has settled its tickets
            if self._turn and tickets:
                self._turn.ack(*tickets)
            elif self._turn:
                self._turn.context_changed()

    def give_back(self, *tickets: "Ticket") -> None:
        with suppress(Refusal):
            if self._turn:
                self._turn.nack(*tickets)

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
            raise TurnStopped(reasons.STOPPED)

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
                raise TurnStopped(reasons.STOPPED) from None
            raise

    def _stop(self) -> None:
        self.stopped = True
        for callback in list(self._on_stop):
            callback()

    def _stop_with_outer(self) -> None:
        self._stop()
        if self._turn and self._owns_turn:  # which cancels its prompts
            in_background(partial(self.session.stop, turn_id=self._turn.id))

    def _take_turn(self) -> "Turn":
        claim = _claims.setdefault(self.given, _Claim())
        with claim.lock:
            turn, other = self.given.current_turn, claim.run
            if turn and not (other and other._turn is turn):
                return turn
            if turn and other and not other.over:
                self.session = self.given.child(self.given.agent)
                self.given.parts.granted.twins.add(self.session.id)
            else:
                claim.run = self
            self._turn = self.session.turn()
            self._owns_turn = self._fresh = True
            return self._turn


def checked(session: Session) -> Session:
    if not isinstance(session, Session):
        raise TypeError(f"The first argument must be a session, not {type(session).__name__}")
    return session


def text_of(ticket: "Ticket") -> str:
    return "\n".join([ticket.text, *(f"Attachment: {each}" for each in ticket.attachments)]).strip()
