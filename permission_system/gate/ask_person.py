"""The route to a person: a prompt in the ledger, which the session's own UI and every inbox can answer."""

import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any

from permission_hookspecs import Resolution, UiPromptEvent
from permission_system.concurrency import Steps, in_background, on_own_thread, then_resuming_here
from permission_system.concurrency.forks import after_fork
from permission_system.errors import LedgerError, Refusal
from permission_system.events import ui_prompt
from permission_system.gate import reasons
from permission_system.gate.call import Outcome, unanswered
from permission_system.gate.granted import Granted
from permission_system.gate.hosted import HostedCall
from permission_system.gate.route import Ask
from permission_system.gate.ui import NobodyThere, Ui, UiPrompt
from permission_system.inbox import models
from permission_system.policy.offers import in_one_prompt
from permission_system.store import Store

# Shows a session's prompts in its own UI, one at a time, and hands the answers to the ledger like any client.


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


if TYPE_CHECKING:
    from permission_system.inbox.pending_prompts import PendingPrompt
    from permission_system.ledger.database import Transaction
    from permission_system.ledger.owner import OwnedSession

DENIED_WITHOUT_REASON = "The user denied this call. Do not try it again."

_APPROVALS: dict[str, Resolution] = {
    "once": "user_approved",
    "session": "user_approved_for_session",
    "project": "user_approved_for_project",
}
_ENDINGS = {
    "timed_out": unanswered("timed_out", reasons.TIMED_OUT),
    "turn_ended": unanswered("cancelled", reasons.TURN_ENDED),
    "stopped": unanswered("cancelled", reasons.STOPPED),
    "owner_gone": unanswered("confirmation_unavailable", "The session lost its connection to the inbox."),
}


class AskPerson:
    def __init__(
        self,
        dialogs: Dialogs,
        binding: Callable[[], "OwnedSession"],
        granted: Granted,
        revision: Callable[[], str],
        announce: Callable[[UiPromptEvent], None],
    ) -> None:
        self._dialogs = dialogs
        self._binding = binding
        self._granted = granted
        self._revision = revision
        self._announce = announce

    def ask(self, ask: Ask) -> Steps[Outcome | None]:
        waiter = ask.call.waiter = self._open(ask)
        if isinstance(ask.withdrawn, HostedCall):
            ask.withdrawn.opened(waiter)

        def before_showing(queued: bool) -> None:
            if queued and self._is_granted(ask):
                waiter.cancel("superseded")
            else:
                self._announce(_event(ask))

        try:
            settled = yield from self._dialogs.attend(waiter, ask.withdrawn, ask.call.loop, before_showing)
            return self._outcome(ask, settled)
        except NobodyThere as error:
            return unanswered("confirmation_unavailable", f"This call needs approval, but: {error}")

    def _open(self, ask: Ask) -> "PendingPrompt":
        from permission_system.inbox.pending_prompts import open_prompt

        call = ask.call
        question = models.ApprovalQuestion(
            tool=call.tool,
            input=call.input,
            preview=call.preview,
            cwd=None if call.description_only else call.cwd,
            asks=in_one_prompt(ask.asks),
            forwarding=call.forwarding,
            effect=call.effect,
            **ask.display._asdict(),
        )

        def grant(transaction: "Transaction", answer: models.AnyAnswer, by: str | None) -> None:
            if isinstance(answer, models.Answer):
                self._granted.give(call, ask.asks, answer, by or "user", transaction)

        is_granted = partial(self._is_granted, ask)
        if call.waiter:
            return call.waiter.supersede(question, ask.revision, grant, is_granted)
        binding = self._binding()
        hosted = ask.withdrawn if isinstance(ask.withdrawn, HostedCall) else None
        return open_prompt(
            binding,
            question,
            timeout=None if self._dialogs.wait_without_limit else ask.settings.prompt_timeout_ms / 1000,
            request_id=call.request_id,
            agent=call.agent,
            # A subagent with turns of its own may outlive its parent's.
            in_turn=call.turn_id is not None and call.turn_id == binding.turn_id,
            permission_revision=ask.revision,
            current_revision=self._revision,
            needs_confirmation=bool(hosted and hosted.has_dialog),
            dialog_only=bool(hosted and hosted.dialog_only),
            on_answer=grant,
            is_granted=is_granted,
        )

    def _is_granted(self, ask: Ask) -> bool:
        return ask.grants_count and self._granted.covering(ask.call, ask.asks) is not None

    def _outcome(self, ask: Ask, settled: models.Outcome) -> Outcome | None:
        answer, by = settled.answer, settled.by or "user"
        if ask.withdrawn.done():
            return unanswered("cancelled", ask.withdrawn.result())
        if settled.why == "superseded":
            return None
        if not isinstance(answer, models.Answer):
            return _ENDINGS.get(settled.why or "", unanswered("cancelled", reasons.SESSION_ENDED))
        if not answer.allowed:
            return Outcome("user_denied", by, answer.reason or DENIED_WITHOUT_REASON)
        offered = tuple(each.grant_pattern for each in ask.asks if each.grant_pattern is not None)
        as_offered = answer.scope != "once" and answer.patterns in (None, offered) and not answer.expires_in
        return Outcome(_APPROVALS[answer.scope], by, grant_as_offered=as_offered)


def _event(ask: Ask) -> UiPromptEvent:
    call = ask.call
    if call.forwarding:
        return ui_prompt.forwarded_prompt(call.request_id, ask.display, call.forwarding)
    build = ui_prompt.rpc_prompt if call.source == "rpc_prompt" else ui_prompt.direct_prompt
    return build(call.request_id, ask.display, call.agent)
