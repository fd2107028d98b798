"""Work that waits for a person, written once for sync and async callers.

It is a generator that yields the futures it waits for, and goes on when the first of them is done. A sync caller runs
it on its own thread. As a `Job` it holds no thread while it waits, so thousands can.
"""

import contextvars
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager, suppress
from typing import Any, Generic

from permission_system.concurrency.background import T, in_background, on_own_thread
from permission_system.concurrency.interrupts import shielded

Steps = Generator[Sequence[Future[Any]], None, T]


class _Resumption(threading.local):
    start: Callable[[Callable[[], None]], object] = staticmethod(in_background)


_resumption = _Resumption()


@contextmanager
def then_resuming_here() -> Iterator[None]:
    """For a thread that has nothing else to do: jobs that the block wakes go on here after it, with no handover."""
    woken: list[Callable[[], None]] = []
    _resumption.start = woken.append
    try:
        yield
    finally:
        del _resumption.start
        for advance in woken:
            advance()


def finish(steps: Steps[T]) -> T:
    with closing(steps):
        try:
            while True:
                wait(next(steps), return_when=FIRST_COMPLETED)
        except StopIteration as end:
            result: T = end.value
            return result


def finish_interruptibly(steps: Steps[T], on_interrupt: Callable[[], object]) -> T:
    """`finish` for a caller that Ctrl-C may hit at any moment. `on_interrupt` must make the steps end soon."""
    running = threading.Lock()

    @shielded
    def run() -> T:
        with running:
            return finish(steps)

    @shielded
    def wind_up() -> None:
        on_interrupt()
        if running.acquire(timeout=1):
            running.release()

    try:
        return run()
    except BaseException:
        wind_up()
        raise


class Job(Generic[T]):
    """Call `advance` once. After each wait the job goes on by itself on a background thread."""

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
                _resumption.start(once.pop())

        for future in awaited:
            future.add_done_callback(resume)
        return None


async def finish_async(steps: Steps[T], on_cancel: Callable[[], object], *, begins_quickly: bool) -> T:
    """If the task is cancelled, `on_cancel` must make the steps end soon."""
    import asyncio

    job = Job(steps)
    result = asyncio.wrap_future(job.result)
    job.advance() if begins_quickly else in_background(job.advance)
    try:
        return await result
    except asyncio.CancelledError:
        on_cancel()
        await asyncio.wait([on_own_thread(wait, [job.result], 1)])
        raise
