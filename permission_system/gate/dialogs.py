"""Shows a session's prompts in its own UI, one at a time, and hands the answers to the ledger like any client."""

import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from permission_system.concurrency.background import in_background, on_own_thread
from permission_system.concurrency.forks import after_fork
from permission_system.concurrency.steps import Steps, then_resuming_here
from permission_system.errors import LedgerError, Refusal
from permission_system.gate import reasons
from permission_system.gate.ui import Ui, UiPrompt
from permission_system.inbox import models
from permission_system.store import Store

# First come, first shown: one dialog at a time.


class DialogQueue:
    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._places: dict[Future[None], None] = {}

    def join(self) -> Future[None]:
        """A place, which is done once it is at the front."""
        place: Future[None] = Future()
        with self._lock:
            self._places[place] = None
            self._call_next()
        return place

    def leave(self, place: Future[None]) -> None:
        with self._lock:
            self._places.pop(place, None)
            self._call_next()

    def _call_next(self) -> None:
        front = next(iter(self._places), None)
        if front is not None and not front.done():
            front.set_result(None)


if TYPE_CHECKING:
    import asyncio

    from permission_system.inbox.pending_prompts import PendingPrompt

ANSWERER = "dialog"
_WRITE_ATTEMPTS = 5


class Dialogs:
    def __init__(self, ui: Ui | None, store: Store, is_quick: Callable[[], bool]) -> None:
        """With no `ui`, prompts wait in the inbox alone. `is_quick` says that an event loop may do the asking."""
        self._is_quick = is_quick
        self._ui = ui
        self._store = store
        self._line = DialogQueue()
        self.wait_without_limit = bool(getattr(ui, "waits_without_limit", False))

    def hold_until(self, free: Future[Any]) -> None:
        """Prompts are listed, but not shown, until `free` is done."""
        place = self._line.join()
        free.add_done_callback(lambda _: self._line.leave(place))

    def attend(
        self,
        waiter: "PendingPrompt",
        withdrawn: Future[str],
        loop: "asyncio.AbstractEventLoop | None",
        before_showing: Callable[[bool], object] = lambda queued: None,
    ) -> Steps[models.Outcome]:
        place = self._line.join() if self._ui else None
        showing: Future[None] | None = None
        try:
            queued = place is not None and not place.done()
            if queued and place:
                yield place, waiter.future, withdrawn
            if not withdrawn.done() and not (queued and waiter.future.done()):
                before_showing(queued)
            if self._ui and not (withdrawn.done() or waiter.future.done()):
                showing = self._open(self._ui, UiPrompt(waiter.prompt, waiter.future), loop)
                yield showing, waiter.future, withdrawn
                if showing.done() and not waiter.future.done():
                    showing.result()
            if not waiter.future.done():
                yield waiter.future, withdrawn
            if withdrawn.done():
                waiter.cancel(reasons.why(withdrawn.result()))
            return waiter.future.result()
        except BaseException:
            waiter.cancel()
            raise
        finally:
            # A dialog that is still open keeps its place: it would take the keys meant for the next.
            if place and showing:
                showing.add_done_callback(lambda _: self._line.leave(place))
            elif place:
                self._line.leave(place)

    def _open(self, ui: Ui, prompt: UiPrompt, loop: "asyncio.AbstractEventLoop | None") -> Future[None]:
        if not (loop and inspect.iscoroutinefunction(ui)):
            return in_background(self._show, ui, prompt, loop)
        import asyncio

        async def show() -> None:
            answer = await _until_closed(ui(prompt), prompt)
            if self._is_quick():
                self._hand_in(prompt, answer)
            else:
                await on_own_thread(self._hand_in, prompt, answer)

        return asyncio.run_coroutine_threadsafe(show(), loop)

    def _show(self, ui: Ui, prompt: UiPrompt, loop: "asyncio.AbstractEventLoop | None") -> None:
        answer = ui(prompt)
        if inspect.isawaitable(answer):
            import asyncio

            answering = _until_closed(answer, prompt)
            answer = asyncio.run_coroutine_threadsafe(answering, loop).result() if loop else asyncio.run(answering)
        self._hand_in(prompt, answer)

    def _hand_in(self, prompt: UiPrompt, answer: Any) -> None:
        for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
            try:
                if not prompt.wait_closed(0):
                    with then_resuming_here():
                        self._store.inbox.answer(prompt.record.identity, answer, by=ANSWERER)
                return
            except LedgerError:
                if not attempts_left:
                    raise
                prompt.wait_closed(0.2)
            except Refusal as refusal:
                if refusal.code == "invalid_answer":
                    raise
                return  # too late: the waiter learns what came first


async def _until_closed(answer: Awaitable[Any], prompt: UiPrompt) -> Any:
    """Cancels the UI's coroutine if the prompt is settled elsewhere first."""
    import asyncio

    task, loop, waiting = asyncio.current_task(), asyncio.get_running_loop(), True

    def cancel() -> None:
        if waiting and task:
            task.cancel()

    prompt.on_closed(lambda _: waiting and loop.call_soon_threadsafe(cancel))
    try:
        return await answer
    finally:
        waiting = False
