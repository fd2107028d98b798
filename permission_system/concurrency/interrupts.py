"""Keeps Ctrl-C from leaving shared state half changed.

A signal handler can raise between almost any two steps of the main thread: after a lock is taken and before its
`try`, or at the top of an `__exit__`. That breaks `Future`, `Condition`, `Event` and `contextmanager`; only `with`
on a bare `Lock` or `RLock`, and `SimpleQueue`, are safe. No other thread is ever interrupted. So the main thread
hands such work to a helper thread and waits. An interrupt ends the wait at once, and the work goes on to its end.
"""

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from queue import SimpleQueue
from typing import Any, Generic, ParamSpec

from permission_system.concurrency.background import T, start

P = ParamSpec("P")

_Outcomes = SimpleQueue[tuple[Any, BaseException | None]]


def shielded(work: Callable[P, T]) -> Callable[P, T]:
    """Decorates a function that, once begun, must run to its end."""

    @wraps(work)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if not _may_be_interrupted():
            return work(*arguments, **options)
        outcomes = _Outcomes()
        if not _hand_over(partial(_report, outcomes, partial(work, *arguments, **options))):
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
        if _report(self._outcomes, self._context.__enter__):
            if (ending := self.endings.get()) is self.dropped:
                ending = KeyboardInterrupt, KeyboardInterrupt(), None
            _report(self._outcomes, partial(self._context.__exit__, *ending))


def _may_be_interrupted() -> bool:
    return threading.get_ident() == threading.main_thread().ident and not sys.is_finalizing()


def _hand_over(job: Callable[[], object]) -> bool:
    try:
        start(job)
    except RuntimeError:  # Python 3.12 starts no thread in an `atexit` function
        return False
    return True


def _report(outcomes: _Outcomes, work: Callable[[], object]) -> bool:
    try:
        outcomes.put((work(), None))
    except BaseException as error:
        outcomes.put((None, error))
        return False
    return True


def _receive(outcomes: _Outcomes) -> Any:
    result, error = outcomes.get()
    if error:
        raise error
    return result
