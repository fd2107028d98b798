"""Asks a person: a prompt in the ledger, which the session's own UI and every inbox can answer."""

import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from permission_hookspecs import Resolution, UiPromptEvent, channels
from permission_system.concurrency import CancelToken, Steps, in_background
from permission_system.concurrency.forks import after_fork
from permission_system.errors import EditDenied, LedgerError, Refusal
from permission_system.events.records import payload_json
from permission_system.gate import reasons
from permission_system.gate.call import Call, Decision
from permission_system.gate.context import Ask, GateSession, SystemServices
from permission_system.gate.publisher import expect_decision
from permission_system.gate.session_grants import SessionGrants
from permission_system.gate.ui import NobodyThere, Ui, UiPrompt
from permission_system.inbox.task_context import TaskContext, branch_of
from permission_system.policy.files import PolicySettings
from permission_system.policy.grants import rules_of
from permission_system.policy.offers import in_one_prompt

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from permission_system.inbox.models import AnyAnswer, ApprovalQuestion, Outcome
    from permission_system.inbox.prompt_watch import WatchedPrompt
    from permission_system.inbox.prompts import CheckEdit, PendingPrompt
    from permission_system.ledger.database import Transaction
    from permission_system.ledger.undecided import UndecidedCall

Attended = TypeVar("Attended", "PendingPrompt", "WatchedPrompt")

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
        wait, session, event = ask.wait, self._session, ask.call.prompt_event()
        undecided = expect_decision(session.owned(), wait)

        def open(queued: bool) -> "PendingPrompt":
            pending = wait.prompt = self._open(ask, undecided, None if queued else event)
            if wait.observer:
                wait.observer.opened(pending)
            return pending

        def before_showing(pending: "PendingPrompt", queued: bool) -> None:
            if queued and self._is_granted(ask):
                pending.cancel("superseded")
                return
            if queued:
                session.owned().publish(channels.UI_PROMPT, event)
            session.system.events.emit_and_wait(channels.UI_PROMPT, event, session)

        try:
            outcome = yield from self._dialogs.attend(open, wait.cancel, wait.loop, before_showing, ask.check_edit)
        except EditDenied as error:
            return ask.call.decide("policy_deny", "policy", f"The user edited this call. {error.message}.")
        except NobodyThere as error:
            return ask.call.unanswered("confirmation_unavailable", f"This call needs approval, but: {error}")
        if wait.cancel.cancelled:
            return ask.call.unanswered("cancelled", wait.cancel.reason)
        return None if outcome.why == "superseded" else decision_of(ask.call, outcome)

    def _open(self, ask: Ask, undecided: "UndecidedCall", shown: UiPromptEvent | None) -> "PendingPrompt":
        """One commit lists the prompt, provides for the call's decision and, if it is `shown` at once, says so."""
        from permission_system.inbox.models import Answer
        from permission_system.inbox.prompts import open_prompt
        from permission_system.ledger import journal

        call, observer, owned = ask.call, ask.wait.observer, self._session.owned()
        payload = shown and payload_json(shown.model_dump()).decode()

        def on_open(transaction: "Transaction") -> None:
            undecided.add(transaction)
            if payload:
                journal.append(transaction, channels.UI_PROMPT, owned.session_id, payload)

        def grant(transaction: "Transaction", answer: "AnyAnswer", by: str | None) -> None:
            if isinstance(answer, Answer):
                self._grants.give(call, answer, by or "user", transaction)

        is_granted = partial(self._is_granted, ask)
        has_dialog = bool(observer and observer.has_dialog) and call.approvers == 1  # one Yes there would run it
        context = observer.context() if observer else None
        if context is None and not call.forwarding:
            context = TaskContext(branch=branch_of(self._session.project))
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
            on_open=on_open,
            on_answer=grant,
            is_granted=is_granted,
            check_edit=ask.check_edit,
            approved_by=ask.approved_by,
            context=context,
            replaces=ask.wait.prompt,
        )

    def _is_granted(self, ask: Ask) -> bool:
        return ask.grants_count and self._grants.covering(ask.call) is not None


def question_of(ask: Ask) -> "ApprovalQuestion":
    from permission_system.gate.files_before import changes_in_file
    from permission_system.inbox.models import ApprovalQuestion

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


def decision_of(call: Call, outcome: "Outcome") -> Decision:
    from permission_system.inbox.models import Answer, Edit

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
        open: Callable[[bool], Attended],
        cancel: CancelToken,
        loop: "AbstractEventLoop | None",
        before_showing: Callable[[Attended, bool], object] = lambda pending, queued: None,
        check_edit: "CheckEdit | None" = None,
    ) -> "Steps[Outcome]":
        """Open a prompt, wait for its place in the queue, show it, and wait until it is settled here or elsewhere.

        Both callbacks are told whether it is queued behind another.
        """
        place = self._queue.join() if self._ui else None
        pending: Attended | None = None
        showing: Future[Any] | None = None
        try:
            queued = place is not None and not place.done()
            pending = open(queued)
            if queued and place:
                yield place, pending.future, cancel.future
            if not (queued and (cancel.cancelled or pending.future.done())):
                before_showing(pending, queued)
            if self._ui and not (cancel.cancelled or pending.future.done()):
                prompt = UiPrompt(pending.prompt, pending.future, check_edit, self._system.inbox.get)
                showing = _show(self._ui, prompt, loop)
                yield showing, pending.future, cancel.future
                if showing.done() and not pending.future.done():
                    self._hand_in(prompt, showing.result(), cancel)
            if not pending.future.done():
                yield pending.future, cancel.future
            if cancel.cancelled:
                pending.cancel(reasons.why(cancel.reason))
            return pending.future.result()
        except BaseException:
            if pending:
                pending.cancel()
            raise
        finally:
            # A dialog that is still open keeps its place: it would take the keys meant for the next.
            if place and showing:
                showing.add_done_callback(lambda _: self._queue.leave(place))
            elif place:
                self._queue.leave(place)

    def _hand_in(self, prompt: UiPrompt, answer: Any, cancel: CancelToken) -> None:
        from permission_system.inbox.prompts import answer_own

        for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
            try:
                answer_own(self._system.inbox, prompt.record, answer, ANSWERER)
                return
            except LedgerError:
                if cancel.cancelled or prompt.wait_closed(0.2):
                    return
                if not attempts_left:
                    raise
            except Refusal as refusal:
                if refusal.code == "invalid_answer":
                    raise
                return  # too late: the caller learns what came first


def _show(ui: Ui, prompt: UiPrompt, loop: "AbstractEventLoop | None") -> Future[Any]:
    """The UI's answer. A function gets a thread of its own, and a coroutine the caller's event loop if there is one."""
    if not (loop and inspect.iscoroutinefunction(ui)):
        return in_background(_show_on_thread, ui, prompt, loop)
    import asyncio

    async def show() -> Any:
        return await _until_closed(ui(prompt), prompt)

    return asyncio.run_coroutine_threadsafe(show(), loop)


def _show_on_thread(ui: Ui, prompt: UiPrompt, loop: "AbstractEventLoop | None") -> Any:
    if not inspect.isawaitable(answer := ui(prompt)):
        return answer
    import asyncio

    answering = _until_closed(answer, prompt)
    return asyncio.run_coroutine_threadsafe(answering, loop).result() if loop else asyncio.run(answering)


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
