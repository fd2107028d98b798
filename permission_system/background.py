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
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
_Jobs = queue.SimpleQueue[Callable[[], object]]

_IDLE_SECONDS = 1.0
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
