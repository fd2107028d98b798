"""Runs other people's functions, sync or async, where a hang cannot hold up the caller or the exit."""

import _thread
import contextvars
import inspect
import os
import queue
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
_Jobs = queue.SimpleQueue[Callable[[], object]]

_IDLE_SECONDS = 1.0
_SLICE_SECONDS = 0.05
_idle: dict[_Jobs, None] = {}  # starting a thread costs more than a small job
os.register_at_fork(after_in_child=_idle.clear)


def in_background(work: Callable[..., T], *arguments: Any) -> Future[T]:
    """Start `work` on a daemon thread, with the caller's context variables."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    start(run)
    return future


def start(job: Callable[[], object]) -> None:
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
        start(partial(self._run, work))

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

    return asyncio.wrap_future(in_background(work, *arguments))


def offer(future: Future[T], result: T) -> bool:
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
        except queue.Empty:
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
