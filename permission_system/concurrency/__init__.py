"""How this package waits, runs other people's code and survives Ctrl-C. Three ideas cover it.

Background work. Plugins, UIs and database calls can hang, so they run on daemon threads, where that holds up neither
the caller nor the exit.

Shielding. A signal handler can raise between almost any two steps of the main thread: after a lock is taken and before
its `try`, or at the top of an `__exit__`. That breaks `Future`, `Condition`, `Event` and `contextmanager`; only `with`
on a bare `Lock` or `RLock`, and `SimpleQueue`, are safe. No other thread is ever interrupted. So the main thread hands
such work to a helper thread and waits. An interrupt ends the wait at once, and the work goes on to its end.

Steps. Work that waits for a person is written once for sync and async callers, as a generator that yields the futures
it waits for and goes on when the first is done. One of those is its `CancelToken`'s. `finish` runs steps on the
caller's thread. As a `Job` they hold no thread while they wait, so thousands can.

`forks` prepares objects for `os.fork`. `timeouts` has deadlines, the fair lock and timers.
"""

import _thread
import contextvars
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Awaitable, Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial, wraps
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

if TYPE_CHECKING:
    import asyncio

P = ParamSpec("P")
T = TypeVar("T")

Steps = Generator[Sequence[Future[Any]], None, T]
_Jobs = SimpleQueue[Callable[[], object]]
_Outcome = tuple[Any, BaseException | None]
_Outcomes = SimpleQueue[_Outcome]

INTERRUPTED = "The call was interrupted."
_IDLE_SECONDS = 1.0
_SLICE_SECONDS = 0.05
_SIGNAL_SECONDS = 0.5
_idle: dict[_Jobs, None] = {}  # starting a thread costs more than a small job
os.register_at_fork(after_in_child=_idle.clear)


# Background work


def in_background(work: Callable[..., T], *arguments: Any) -> Future[T]:
    """Start `work` on a daemon thread, with the caller's context variables."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    _start(run)
    return future


def _start(job: Callable[[], object]) -> None:
    """`in_background` for a job that reports by itself, and never raises. An interrupt here breaks nothing."""
    try:
        jobs, _ = _idle.popitem()
    except KeyError:
        jobs = _Jobs()
        _thread.start_new_thread(_start_worker, (jobs,))  # one step, whereas `Thread.start` waits on an `Event`
    jobs.put(partial(contextvars.copy_context().run, job))


class TimedWork(Generic[T]):
    """Work in the background, with a time limit that does not depend on the machine's load."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._thread: int | None = None
        self._running = threading.Lock()
        self._running.acquire()
        self._is_done = False
        self.error: BaseException | None = None  # once it is done, there is this or `result`
        _start(partial(self._run, work))

    def wait(self, seconds: float) -> bool:
        """True once it is done. Time in which the machine did not let it run is not counted.

        Linux tells how long a thread has queued for a CPU. Counting slices leaves out time spent suspended.
        """
        queued = None
        while not self._is_done and seconds > 0:
            if self._running.acquire(timeout=min(seconds, _SLICE_SECONDS)):
                self._running.release()
            elif self._thread:
                before, queued = queued, _seconds_queued(self._thread)
                seconds -= _SLICE_SECONDS - (0 if before is None else queued - before)
        return self._is_done

    def _run(self, work: Callable[[], T]) -> None:
        self._thread = threading.get_native_id()
        try:
            self.result = work()
        except BaseException as error:
            self.error = error
        self._is_done = True
        self._running.release()


def _seconds_queued(thread: int) -> float:
    try:
        with open(f"/proc/self/task/{thread}/schedstat") as statistics:
            return int(statistics.read().split()[1]) / 1e9
    except OSError:
        return 0


def on_own_thread(work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    """`in_background` for an event loop. It takes no place in the loop's pool, and cancelling does not stop it."""
    import asyncio

    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def settle(result: Any, error: BaseException | None) -> None:
        if future.cancelled():
            return
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)

    def report(outcome: _Outcome) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(settle, *outcome)

    _start(partial(_report, report, partial(work, *arguments)))
    return future


def set_result_once(future: Future[T], result: T) -> bool:
    """Give a future its result, unless something else came first."""
    try:
        future.set_result(result)
    except InvalidStateError:
        return False
    return True


def _start_worker(jobs: _Jobs) -> None:
    try:
        threading.Thread(target=_work_off, args=(jobs,), name="permission-system", daemon=True).start()
    except RuntimeError:  # at the limit of threads
        _work_off(jobs)


def _work_off(jobs: _Jobs) -> None:
    while True:
        try:
            job = jobs.get(timeout=_IDLE_SECONDS)
        except Empty:
            if _idle.pop(jobs, "taken") is None:
                return
            continue
        job()
        del job
        _idle[jobs] = None


def running_loop() -> "asyncio.AbstractEventLoop | None":
    """Without importing asyncio into a program that has no use for it."""
    try:
        loop: asyncio.AbstractEventLoop = sys.modules["asyncio"].get_running_loop()
    except (KeyError, AttributeError, RuntimeError):
        return None
    return loop


def awaited(result: Any) -> Any:
    """The result of a function that may have been async. It runs on an event loop of its own."""
    if not inspect.isawaitable(result):
        return result
    if running_loop():
        return in_background(awaited, result).result()
    import asyncio

    return asyncio.run(as_coroutine(result))


async def as_coroutine(awaitable: Awaitable[T]) -> T:
    return await awaitable


# Shielding


def shielded(work: Callable[P, T]) -> Callable[P, T]:
    """Decorates a function that, once begun, must run to its end."""

    @wraps(work)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if not _may_be_interrupted():
            return work(*arguments, **options)
        outcomes = _Outcomes()
        if not _hand_over(partial(_report, outcomes.put, partial(work, *arguments, **options))):
            return work(*arguments, **options)
        result: T = _receive(outcomes)
        return result

    return call


def shielded_context(generator: Callable[P, Iterator[T]]) -> Callable[P, AbstractContextManager[T]]:
    """Like `contextmanager`, but however the `with` statement ends, the generator runs to its end.

    The block itself runs on the caller's thread, and can be interrupted.
    """
    plain = contextmanager(generator)

    @wraps(generator)
    def make(*arguments: P.args, **options: P.kwargs) -> AbstractContextManager[T]:
        context = plain(*arguments, **options)
        return _HeldByHelper(context) if _may_be_interrupted() else context

    return make


class _Exit:
    """An `__exit__` that only the `with` statement holds. If that drops it uncalled, the helper hears at once.

    A plain method would not do: the traceback of the interrupt keeps `self` alive, and a REPL keeps the traceback.
    """

    def __get__(self, held: "_HeldByHelper[Any] | None", owner: "type[_HeldByHelper[Any]]") -> Callable[..., Any]:
        if held is None:  # as ExitStack looks it up
            return owner.leave
        leave = partial(held.leave)
        held.dropped = weakref.ref(leave, held.endings.put)
        return leave


class _HeldByHelper(Generic[T]):
    """A context that a helper thread enters and leaves on behalf of the main thread."""

    __exit__ = _Exit()

    def __init__(self, context: AbstractContextManager[T]) -> None:
        self.endings: SimpleQueue[Any] = SimpleQueue()
        self.dropped: object = None
        self._context = context
        self._outcomes = _Outcomes()
        self._has_helper = True

    def __enter__(self) -> T:
        self._has_helper = _hand_over(self._hold)
        return _receive(self._outcomes) if self._has_helper else self._context.__enter__()

    def leave(self, *ending: Any) -> Any:
        if not self._has_helper:
            return self._context.__exit__(*ending)
        self.endings.put(ending)
        return _receive(self._outcomes)

    def _hold(self) -> None:
        if _report(self._outcomes.put, self._context.__enter__):
            if (ending := self.endings.get()) is self.dropped:
                ending = KeyboardInterrupt, KeyboardInterrupt(), None
            _report(self._outcomes.put, partial(self._context.__exit__, *ending))


def _may_be_interrupted() -> bool:
    return threading.get_ident() == threading.main_thread().ident and not sys.is_finalizing()


def _hand_over(job: Callable[[], object]) -> bool:
    try:
        _start(job)
    except RuntimeError:  # Python 3.12 starts no thread in an `atexit` function
        return False
    return True


def _report(put: Callable[[_Outcome], object], work: Callable[[], object]) -> bool:
    try:
        put((work(), None))
    except BaseException as error:
        put((None, error))
        return False
    return True


def _receive(outcomes: _Outcomes) -> Any:
    """A signal that comes just before the wait does not end it, and its handler runs only once this thread wakes."""
    while True:
        try:
            result, error = outcomes.get(timeout=_SIGNAL_SECONDS)
        except Empty:
            continue
        if error:
            raise error
        return result


# Steps


class CancelToken:
    """Lets another thread end a wait. Pass it as `cancel` to `Session.authorize`, and call its `cancel` method.

    The call is then denied as `cancelled`, with the reason that was given.
    """

    def __init__(self, future: Future[str] | None = None) -> None:
        self.future: Future[str] = future or Future()  # done, with the reason, once the token is cancelled

    def cancel(self, reason: str) -> bool:
        """End the wait for this reason. False if the token was cancelled already; then the first reason stands."""
        return set_result_once(self.future, reason)

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` has been called."""
        return self.future.done()

    @property
    def reason(self) -> str:
        """Why it was cancelled. Raises TimeoutError if it was not."""
        return self.future.result(0)


def finish(steps: Steps[T]) -> T:
    with closing(steps):
        try:
            while True:
                wait(next(steps), return_when=FIRST_COMPLETED)
        except StopIteration as end:
            result: T = end.value
            return result


def finish_interruptibly(steps: Steps[T], cancel: CancelToken) -> T:
    """`finish` for a caller that Ctrl-C may hit at any moment. An interrupt cancels the token."""
    running = threading.Lock()

    @shielded
    def run() -> T:
        with running:
            return finish(steps)

    @shielded
    def wind_up() -> None:
        cancel.cancel(INTERRUPTED)
        if running.acquire(timeout=1):
            running.release()

    try:
        return run()
    except BaseException:
        wind_up()
        raise


class Job(Generic[T]):
    """Steps that hold no thread while they wait. Call `advance` once; after each wait they go on in the background."""

    def __init__(self, steps: Steps[T]) -> None:
        self.result: Future[T] = Future()
        self.result.set_running_or_notify_cancel()
        self._steps = steps
        self._context = contextvars.copy_context()

    def advance(self) -> None:
        try:
            awaited = self._context.run(next, self._steps)
            while any(future.done() for future in awaited):
                awaited = self._context.run(next, self._steps)
        except StopIteration as end:
            return self.result.set_result(end.value)
        except BaseException as error:
            return self.result.set_exception(error)
        once = [self.advance]

        def resume(_: object) -> None:
            with suppress(IndexError):
                _start(once.pop())

        for future in awaited:
            future.add_done_callback(resume)
        return None


async def finish_async(steps: Steps[T], cancel: CancelToken) -> T:
    """`finish` for an event loop, which it never blocks. Cancelling the task cancels the token."""
    import asyncio

    job = Job(steps)
    result = asyncio.wrap_future(job.result)
    _start(job.advance)
    try:
        return await result
    except asyncio.CancelledError:
        cancel.cancel("The call was cancelled.")
        await asyncio.wait([on_own_thread(wait, [job.result], 1)])
        raise
