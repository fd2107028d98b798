"""Asks a person: a prompt in the ledger, which the session's own UI and every inbox can answer."""

import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from permission_hookspecs import Resolution, channels
from permission_system.concurrency import CancelToken, Steps, in_background, on_own_thread
from permission_system.concurrency.forks import after_fork
from permission_system.errors import EditDenied, LedgerError, Refusal
from permission_system.gate import reasons
from permission_system.gate.call import Call, Decision
from permission_system.gate.context import Ask, GateSession, SystemServices
from permission_system.gate.files_before import changes_in_file
from permission_system.gate.session_grants import SessionGrants
from permission_system.gate.ui import NobodyThere, Ui, UiPrompt
from permission_system.inbox.models import Answer, AnyAnswer, ApprovalQuestion, Edit, Outcome
from permission_system.inbox.task_context import TaskContext, branch_of
from permission_system.policy.files import PolicySettings
from permission_system.policy.grants import rules_of
from permission_system.policy.offers import in_one_prompt

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from permission_system.inbox.prompt_watch import WatchedPrompt
    from permission_system.inbox.prompts import CheckEdit, PendingPrompt
    from permission_system.ledger.database import Transaction

ANSWERER = "dialog"  # the name under which a session's own UI answers
DENIED_WITHOUT_REASON = "The user denied this call. Do not try it again."

_WRITE_ATTEMPTS = 5
_APPROVALS: dict[str, Resolution] = {
    "once": "user_approved",
    "session": "user_approved_for_session",
    "project": "user_approved_for_project",
}
_ENDINGS: dict[str | None, tuple[Resolution, str]] = {
    "timed_out": ("timed_out", reasons.TIMED_OUT),
    "turn_ended": ("cancelled", reasons.TURN_ENDED),
    "stopped": ("cancelled", reasons.STOPPED),
    "owner_gone": ("confirmation_unavailable", "The session lost its connection to the inbox."),
}


class AskPerson:
    """Lists a call in the inbox, tells the plugins, and turns the answer into a decision and its grants."""

    def __init__(
        self, session: GateSession, dialogs: "Dialogs", grants: SessionGrants, current_revision: Callable[[], str]
    ) -> None:
        self._session = session
        self._dialogs = dialogs
        self._grants = grants
        self._current_revision = current_revision

    def ask(self, ask: Ask) -> Steps[Decision | None]:
        """None if the prompt was superseded, because rules or grants changed."""
        wait = ask.wait
        pending = wait.prompt = self._open(ask)
        if wait.observer:
            wait.observer.opened(pending)

        def before_showing(queued: bool) -> None:
            if queued and self._is_granted(ask):
                pending.cancel("superseded")
            else:
                event = ask.call.prompt_event()
                self._session.owned().publish(channels.UI_PROMPT, event)
                self._session.system.events.emit_and_wait(channels.UI_PROMPT, event, self._session)

        try:
            outcome = yield from self._dialogs.attend(pending, wait.cancel, wait.loop, before_showing, ask.check_edit)
        except EditDenied as error:
            return ask.call.decide("policy_deny", "policy", f"The user edited this call. {error.message}.")
        except NobodyThere as error:
            return ask.call.unanswered("confirmation_unavailable", f"This call needs approval, but: {error}")
        if wait.cancel.cancelled:
            return ask.call.unanswered("cancelled", wait.cancel.reason)
        return None if outcome.why == "superseded" else decision_of(ask.call, outcome)

    def _open(self, ask: Ask) -> "PendingPrompt":
        from permission_system.inbox.prompts import open_prompt

        call, observer = ask.call, ask.wait.observer

        def grant(transaction: "Transaction", answer: AnyAnswer, by: str | None) -> None:
            if isinstance(answer, Answer):
                self._grants.give(call, answer, by or "user", transaction)

        is_granted = partial(self._is_granted, ask)
        has_dialog = bool(observer and observer.has_dialog) and call.approvers == 1  # one Yes there would run it
        context = observer.context() if observer else None
        if context is None and not call.forwarding:
            context = TaskContext(branch=branch_of(self._session.project))
        owned = self._session.owned()
        return open_prompt(
            owned,
            question_of(ask),
            timeout=None if self._dialogs.wait_without_limit else timeout_of(ask.settings, has_dialog=has_dialog),
            waits_while_away=True,
            request_id=call.request_id,
            agent=call.agent,
            # A subagent with turns of its own may outlive its parent's.
            in_turn=call.turn_id is not None and call.turn_id == owned.turn_id,
            permission_revision=ask.revision,
            current_revision=self._current_revision,
            needs_confirmation=has_dialog,
            dialog_only=has_dialog and bool(observer and observer.dialog_only),
            hint=observer.hint if observer else None,
            on_answer=grant,
            is_granted=is_granted,
            check_edit=ask.check_edit,
            approved_by=ask.approved_by,
            context=context,
            replaces=ask.wait.prompt,
        )

    def _is_granted(self, ask: Ask) -> bool:
        return ask.grants_count and self._grants.covering(ask.call) is not None


def question_of(ask: Ask) -> ApprovalQuestion:
    call = ask.call
    return ApprovalQuestion(
        tool=call.tool,
        input=call.input,
        preview=call.preview,
        cwd=None if call.description_only else call.cwd,
        asks=in_one_prompt(call.asks),
        forwarding=call.forwarding,
        effect=call.first_verdict.effect if call.first_verdict else None,
        changes=changes_in_file(call, ask.wait.policies),
        can_edit=call.can_edit,
        can_note=call.can_note,
        edited_by=call.edit.by if call.edit else None,
        **call.display._asdict(),
    )


def timeout_of(settings: PolicySettings, *, has_dialog: bool) -> float | None:
    """In seconds. A host's dialog waits without limit, and so does its prompt unless the policy sets its own limit."""
    return None if has_dialog and not settings.states_prompt_timeout else settings.prompt_timeout_ms / 1000


def decision_of(call: Call, outcome: Outcome) -> Decision:
    answer, by = outcome.answer, outcome.by or "user"
    if not isinstance(answer, Answer):
        return call.unanswered(*_ENDINGS.get(outcome.why, ("cancelled", reasons.SESSION_ENDED)))
    if not answer.allowed:
        return call.decide("user_denied", by, answer.reason or DENIED_WITHOUT_REASON)
    offered = tuple(each.grant_pattern for each in call.asks if each.grant_pattern is not None)
    as_offered = (
        answer.scope != "once" and answer.patterns in (None, offered) and not (answer.expires_in or answer.uses)
    )
    decision = call.decide(_APPROVALS[answer.scope], by, grant_as_offered=as_offered)
    decision = replace(decision, note=answer.note, approvers=outcome.approvers)
    if answer.input is None:
        return decision
    return replace(decision, edit=Edit(input=answer.input, by=by, note=answer.note), edited_under=rules_of(call.asks))


class Dialogs:
    """Shows a session's prompts in its own UI, one at a time, and hands the answers to the ledger like any client."""

    def __init__(self, ui: Ui | None, system: SystemServices) -> None:
        """With no `ui`, prompts wait in the inbox alone."""
        self._ui = ui
        self._system = system
        self._queue = DialogQueue()
        self.wait_without_limit = bool(getattr(ui, "waits_without_limit", False))

    def hold_until(self, free: Future[Any]) -> None:
        place = self._queue.join()
        free.add_done_callback(lambda _: self._queue.leave(place))

    def attend(
        self,
        pending: "PendingPrompt | WatchedPrompt",
        cancel: CancelToken,
        loop: "AbstractEventLoop | None",
        before_showing: Callable[[bool], object] = lambda queued: None,
        check_edit: "CheckEdit | None" = None,
    ) -> Steps[Outcome]:
        """Wait for the prompt's place in the queue, show it, and wait until it is settled here or elsewhere."""
        place = self._queue.join() if self._ui else None
        showing: Future[None] | None = None
        try:
            queued = place is not None and not place.done()
            if queued and place:
                yield place, pending.future, cancel.future
            if not cancel.cancelled and not (queued and pending.future.done()):
                before_showing(queued)
            if self._ui and not (cancel.cancelled or pending.future.done()):
                showing = self._open(
                    self._ui, UiPrompt(pending.prompt, pending.future, check_edit, self._system.inbox.get), loop
                )
                yield showing, pending.future, cancel.future
                if showing.done() and not pending.future.done():
                    showing.result()
            if not pending.future.done():
                yield pending.future, cancel.future
            if cancel.cancelled:
                pending.cancel(reasons.why(cancel.reason))
            return pending.future.result()
        except BaseException:
            pending.cancel()
            raise
        finally:
            # A dialog that is still open keeps its place: it would take the keys meant for the next.
            if place and showing:
                showing.add_done_callback(lambda _: self._queue.leave(place))
            elif place:
                self._queue.leave(place)

    def _open(self, ui: Ui, prompt: UiPrompt, loop: "AbstractEventLoop | None") -> Future[None]:
        if not (loop and inspect.iscoroutinefunction(ui)):
            return in_background(self._show, ui, prompt, loop)
        import asyncio

        async def show() -> None:
            await on_own_thread(self._hand_in, prompt, await _until_closed(ui(prompt), prompt))

        return asyncio.run_coroutine_threadsafe(show(), loop)

    def _show(self, ui: Ui, prompt: UiPrompt, loop: "AbstractEventLoop | None") -> None:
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
                    self._system.inbox.answer(prompt.record.identity, answer, by=ANSWERER)
                return
            except LedgerError:
                if not attempts_left:
                    raise
                prompt.wait_closed(0.2)
            except Refusal as refusal:
                if refusal.code == "invalid_answer":
                    raise
                return  # too late: the caller learns what came first


async def _until_closed(answer: Awaitable[Any], prompt: UiPrompt) -> Any:
    """Cancels the UI's coroutine if the prompt is settled elsewhere first."""
    import asyncio

    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    waiting = True

    def cancel() -> None:
        if waiting and task:
            task.cancel()

    prompt.on_closed(lambda _: waiting and loop.call_soon_threadsafe(cancel))
    try:
        return await answer
    finally:
        waiting = False


class DialogQueue:
    """The order in which prompts are shown: first come, first shown."""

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
