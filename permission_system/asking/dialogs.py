"""Shows a session's prompts in its own UI, one at a time, and hands the answers to the ledger like any client."""

import inspect
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from permission_system.asking.line import Line
from permission_system.asking.ui import Ui, UiPrompt
from permission_system.background import as_coroutine, awaited, in_background
from permission_system.ledger.refusals import LedgerError, Refusal
from permission_system.prompts.models import Outcome
from permission_system.steps import Steps, then_resuming_here
from permission_system.store import Store

if TYPE_CHECKING:
    import asyncio

    from permission_system.prompts.owner import Waiter

ANSWERER = "dialog"
_WRITE_ATTEMPTS = 5


class Dialogs:
    def __init__(self, ui: Ui | None, store: Store) -> None:
        """With no `ui`, prompts wait in the inbox alone."""
        self._ui = ui
        self._store = store
        self._line = Line()
        self.wait_without_limit = bool(getattr(ui, "waits_without_limit", False))

    def attend(
        self,
        waiter: "Waiter",
        withdrawn: Future[str],
        loop: "asyncio.AbstractEventLoop | None",
        before_showing: Callable[[bool], object] = lambda queued: None,
    ) -> Steps[Outcome]:
        place = self._line.join() if self._ui else None
        showing: Future[None] | None = None
        try:
            queued = place is not None and not place.done()
            if queued and place:
                yield place, waiter.future, withdrawn
            if not withdrawn.done() and not (queued and waiter.future.done()):
                before_showing(queued)
            if self._ui and not (withdrawn.done() or waiter.future.done()):
                showing = in_background(self._show, self._ui, waiter, loop)
                yield showing, waiter.future, withdrawn
                if showing.done() and not waiter.future.done():
                    showing.result()
            if not waiter.future.done():
                yield waiter.future, withdrawn
            if withdrawn.done():
                waiter.cancel()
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

    def _show(self, ui: Ui, waiter: "Waiter", loop: "asyncio.AbstractEventLoop | None") -> None:
        prompt = UiPrompt(waiter.prompt, waiter.future)
        answer = ui(prompt)
        if inspect.isawaitable(answer):
            answer = _await_until_closed(answer, prompt, loop)
        for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
            try:
                if not waiter.future.done():
                    with then_resuming_here():
                        self._store.inbox.answer(prompt.record.identity, answer, by=ANSWERER)  # type: ignore[arg-type]
                return
            except LedgerError:
                if not attempts_left:
                    raise
                prompt.wait_closed(0.2)
            except Refusal as refusal:
                if refusal.code == "invalid_answer":
                    raise
                return  # too late: the waiter learns what came first


def _await_until_closed(answer: Any, prompt: UiPrompt, loop: "asyncio.AbstractEventLoop | None") -> Any:
    import asyncio

    async def until_closed() -> Any:
        task, here = asyncio.ensure_future(as_coroutine(answer)), asyncio.get_running_loop()
        prompt.on_closed(lambda _: task.done() or here.call_soon_threadsafe(task.cancel))
        return await task

    return asyncio.run_coroutine_threadsafe(until_closed(), loop).result() if loop else awaited(until_closed())
