"""The event bus of one process. An emit only queues, so no listener can change or delay a decision."""

import inspect
import logging
import threading
import time
from collections.abc import Callable, Container
from contextlib import ExitStack
from functools import partial
from queue import SimpleQueue
from typing import Any, Self

import blinker

from permission_hookspecs import channels
from permission_system.concurrency import as_coroutine, shielded
from permission_system.concurrency.forks import after_fork
from permission_system.errors import PermissionSystemError
from permission_system.events.masking import mask
from permission_system.events.records import StreamEvent
from permission_system.events.relay import Readable, StreamRelay

EventHandler = Callable[[Any, Any], Any]  # takes the event and its session

QUEUE_LIMIT = 10_000
LISTENER_TIMEOUT_SECONDS = 0.045
FLUSH_SECONDS = 2.0

log = logging.getLogger("permission_system.events")


class MisspeltChannel(PermissionSystemError, ValueError):
    """A channel's name is nearly that of a built-in channel, so that nothing would ever arrive on it."""


class EventBus:
    """Delivers events, such as `permissions:decision`, to the listeners in this process. It is `system.events`.

    Delivery is best effort: a listener that fails or lags is logged. Plugins may use channels of their own.
    """

    def __init__(self, open_stream: Callable[[Container[str]], Readable] | None = None) -> None:
        self._signals = blinker.Namespace()
        self._stream_signals = blinker.Namespace()  # for the events of every process
        self._open_stream = open_stream
        self._relay: StreamRelay | None = None
        self._relay_lock = threading.RLock()
        self._lock = threading.Lock()
        # By owner, so that one that listens on several channels gets their events in order.
        self._listeners: dict[object, tuple[ListenerQueue, set[object]]] = {}
        after_fork(self._start_afresh)

    def on(self, channel: str, function: Callable[[Any], Any], *, everywhere: bool = False) -> Callable[[], None]:
        """Call `function(event)`, sync or async, on a thread of its own. Returns the function that unsubscribes.

        With `everywhere` it hears every process on the ledger, this one included, and not only this system.
        That opens the ledger. A plugin's own channels and `permissions:ready` never leave their process.
        `permissions:resumable` is always heard everywhere.
        """
        name = getattr(function, "__qualname__", type(function).__qualname__)
        # Each `thing.method` is a new object, and `thing` may not be hashable.
        owner = (id(function.__self__), name) if hasattr(function, "__self__") else id(function)
        subscribe = partial(self._attach, owner, name, channel, lambda event, _session: function(event))
        check_channel(channel)
        everywhere = everywhere or channel == channels.RESUMABLE
        if everywhere and self._open_stream and channel in (*channels.EVERYWHERE, *channels.CHANGES):
            return self._follow(self._open_stream, subscribe)
        if everywhere:
            log.warning("Listener %s hears only this process: %s does not cross processes", name, channel)
        return subscribe(self._signals)

    def attach(self, owner: object, name: str, channel: str, handler: EventHandler) -> Callable[[], None]:
        """Like `on`, for a `handler(event, session)`. The handlers of one `owner` share a queue, and so an order."""
        check_channel(channel)
        return self._attach(owner, name, channel, handler, self._signals)

    def _attach(
        self, owner: object, name: str, channel: str, handler: EventHandler, signals: blinker.Namespace
    ) -> Callable[[], None]:
        with self._lock:
            listener, subscriptions = self._listeners.setdefault(owner, (ListenerQueue(name), set()))
            signal = signals.signal(channel)
            receiver = signal.connect(partial(listener.put, handler), weak=False)

            def unsubscribe() -> None:
                with self._lock:
                    if unsubscribe not in subscriptions:
                        return
                    subscriptions.remove(unsubscribe)
                    signal.disconnect(receiver)
                    if not signal.receivers:
                        del signals[channel]  # every RPC call has a reply channel of its own
                    if not subscriptions:
                        del self._listeners[owner]
                        listener.close()

            subscriptions.add(unsubscribe)
        return unsubscribe

    def _follow(
        self,
        open_stream: Callable[[Container[str]], Readable],
        subscribe: Callable[[blinker.Namespace], Callable[[], None]],
    ) -> Callable[[], None]:
        """One relay serves all the `everywhere` listeners, and runs for as long as there are any."""
        with self._relay_lock:
            if self._relay:
                self._relay.catch_up(time.monotonic() + FLUSH_SECONDS)  # what came before is not for this listener
                detach = subscribe(self._stream_signals)
            else:
                stream = open_stream(self._stream_signals)
                detach = subscribe(self._stream_signals)
                self._relay = StreamRelay(stream, self._send_from_stream)

        def unsubscribe() -> None:
            with self._relay_lock:
                detach()
                if not self._stream_signals:
                    self._stop_relay()

        return unsubscribe

    def has_listeners(self, channel: str) -> bool:
        """Whether anything in this system listens on the channel, apart from `everywhere` listeners."""
        return channel in self._signals

    def emit(self, channel: str, event: Any, session: Any = None) -> None:
        """Queue the event for the channel's listeners, and return at once."""
        if not self._send(channel, event, session):
            check_channel(channel)

    def emit_and_wait(self, channel: str, event: Any, session: Any) -> None:
        """Emit the event, and wait up to 45 ms for its listeners. One that is stuck since last time gets no wait."""
        deadline = time.monotonic() + LISTENER_TIMEOUT_SECONDS
        for listener in self._send(channel, event, session):
            if not listener.stalled:
                listener.catch_up(deadline)

    def flush(self, timeout: float = FLUSH_SECONDS) -> bool:
        """Wait until the listeners have had every event so far. False if that takes more than `timeout` seconds."""
        deadline = time.monotonic() + timeout
        is_read = relay.catch_up(deadline) if (relay := self._relay) else True
        late = [listener for listener in self.listeners() if not listener.catch_up(deadline)]
        for listener in late:
            log.warning("Listener %s is still busy after %g s", listener.name, timeout)
        return is_read and not late

    def listeners(self) -> "list[ListenerQueue]":
        """The queue of each listener, with its counts of failures and dropped events."""
        with self._lock:
            return [listener for listener, _ in self._listeners.values()]

    def close(self) -> None:
        """Deliver what is queued, for a bounded time, and end the listeners' threads. Closing the system calls it."""
        self.flush()
        self._stop_relay()
        for listener in self.listeners():
            listener.close()

    def _stop_relay(self) -> None:
        with self._relay_lock:
            relay, self._relay = self._relay, None
            if relay:
                relay.close(FLUSH_SECONDS)

    def _send_from_stream(self, event: StreamEvent) -> None:
        with self._lock:
            if signal := self._stream_signals.get(event.channel):
                signal.send(None, event=event.payload, session=None)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._relay_lock = threading.RLock()
        self._relay = None  # the parent goes on following, and each worker would only repeat it
        for listener, _ in self._listeners.values():
            listener.start_afresh()

    def _send(self, channel: str, event: Any, session: Any) -> "list[ListenerQueue]":
        with self._lock:
            signal = self._signals.get(channel)
            return [listener for _, listener in signal.send(None, event=event, session=session)] if signal else []


class ListenerQueue:
    """One listener's bounded queue, and the thread that empties it. It counts its `failures` and `dropped` events."""

    # Those who emit and wait use only what an interrupt cannot break: a `SimpleQueue` and bare locks.

    def __init__(self, name: str) -> None:
        self.name = name
        self.dropped = 0
        self.failures = 0
        self._closed = False
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget the thread and the queued events. The bus calls it after a fork, as those are the parent's."""
        self._queue: SimpleQueue[Callable[[], Any]] = SimpleQueue()
        self._lock = threading.Lock()
        self._delivered = 0
        self._stalled_at = -1
        self._thread: threading.Thread | None = None

    def put(self, handler: EventHandler, _sender: None, event: Any, session: Any) -> Self:
        """Queue one event for a handler, or count it as dropped if the queue is full. The bus calls it."""
        if self._queue.qsize() < QUEUE_LIMIT:
            self._enqueue(partial(handler, event, session))
        else:
            self.dropped += 1
            if self.dropped.bit_count() == 1:  # the 1st, 2nd, 4th...
                log.warning("Listener %s is not keeping up: %d events dropped", self.name, self.dropped)
        return self

    def catch_up(self, deadline: float) -> bool:
        """Wait until all that is queued now has been delivered, or `time.monotonic()` reaches the deadline."""
        if threading.current_thread() is self._thread or (self._queue.empty() and self._thread is None):
            return True
        reached = threading.Lock()
        reached.acquire()
        self._enqueue(reached.release)
        if reached.acquire(timeout=min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)):
            return True
        self._stalled_at = self._delivered
        return False

    @property
    def stalled(self) -> bool:
        """Whether the listener is still busy with the event that made an earlier wait run out."""
        return self._stalled_at == self._delivered

    def close(self) -> None:
        """Let the thread end once its queue is empty."""
        self._closed = True
        if self._thread:
            self._enqueue(lambda: None)

    def _enqueue(self, delivery: Callable[[], Any]) -> None:
        self._queue.put(delivery)
        if self._thread is None:
            self._start()

    @shielded
    def _start(self) -> None:
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name=f"listener {self.name}", daemon=True)
                self._thread.start()

    def _work(self) -> None:
        with ExitStack() as cleanup:
            runner = None
            while delivery := self._next():
                try:
                    if (result := delivery()) is not None and inspect.isawaitable(result):
                        import asyncio

                        runner = runner or cleanup.enter_context(asyncio.Runner())
                        runner.run(as_coroutine(result))
                except BaseException as error:
                    self.failures += 1
                    log.warning("Listener %s failed: %s", self.name, mask(repr(error)))
                self._delivered += 1

    def _next(self) -> Callable[[], Any] | None:
        if self._closed:
            with self._lock:
                thread, self._thread = self._thread, None  # before looking, so that a `put` is seen or starts another
                if self._queue.empty():
                    return None
                self._thread = thread
        return self._queue.get()


def check_channel(channel: str) -> None:
    """Raise MisspeltChannel, with the name that was meant, unless the channel is built in or clearly another."""
    if meant := channels.misspelling_of(channel):
        raise MisspeltChannel(f"There is no built-in channel {channel!r}. Did you mean {meant!r}?")
