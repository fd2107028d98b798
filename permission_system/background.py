"""Runs other people's functions, sync or async, where a hang cannot hold up the caller or the exit."""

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

_IDLE_SECONDS = 1.0
_idle: dict["queue.SimpleQueue[Callable[[], None]]", None] = {}  # starting a thread costs more than a small job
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

    try:
        jobs, _ = _idle.popitem()
    except KeyError:
        jobs = queue.SimpleQueue()
        threading.Thread(target=_work_off, args=(jobs,), name="permission-system", daemon=True).start()
    jobs.put(partial(contextvars.copy_context().run, run))
    return future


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


def _work_off(jobs: "queue.SimpleQueue[Callable[[], None]]") -> None:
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
    """The result of a function that may have been async. Call it where no event loop runs."""
    if not inspect.isawaitable(result):
        return result
    import asyncio

    return asyncio.run(as_coroutine(result))


async def as_coroutine(awaitable: Awaitable[T]) -> T:
    return await awaitable
