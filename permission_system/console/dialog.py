"""The terminal dialog as a session's `ui`, and for forms. Nothing that draws is imported until it is first needed."""

import atexit
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, Self

from permission_hookspecs.events import FormClosed, FormPublished
from permission_system.concurrency import in_background, set_result_once
from permission_system.console.terminal import Terminal
from permission_system.errors import LedgerError, Refusal
from permission_system.gate.ask_person import ANSWERER
from permission_system.gate.ui import NobodyThere, UiPrompt
from permission_system.system import PermissionSystem

if TYPE_CHECKING:
    from permission_system.inbox.models import AnyAnswer


class TerminalDialog:
    """Asks the person at this process's terminal. Use it as `system.session(ui=TerminalDialog())`.

    Several sessions and threads may share one. `around` returns a context manager that is entered for as long as a
    dialog is open, so that a program can hold back its own output.
    """

    waits_without_limit = True

    def __init__(self, around: Callable[[], AbstractContextManager[object]] = nullcontext) -> None:
        self.terminal = Terminal.find()
        self.around = around
        self._open: set[Future[str]] = set()
        self._changed = threading.Condition()
        self._closed = False
        atexit.register(self.close)  # dialogs run on daemon threads, which the exit would cut short

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __call__(self, prompt: UiPrompt) -> "AnyAnswer | None":
        from permission_system.console import cards, flows, wording
        from permission_system.console.view import View

        closed: Future[str] = Future()
        prompt.on_closed(lambda outcome: set_result_once(closed, wording.ending(outcome)))
        with self.screen(closed) as terminal:
            if not closed.done():
                card = cards.of_prompt(prompt.record)
                view = View(terminal, card, flows.for_prompt(prompt.record, card, prompt.check_edit))
                answered: Future[None] = Future()

                def show_approvals() -> None:
                    while not wait([answered], 1).done:
                        with suppress(LedgerError):
                            card.head = cards.of_prompt(prompt.current()).head
                            view.refresh()

                if wording.approvals(prompt.record):
                    in_background(show_approvals)
                try:
                    answer = view.run(closed)
                finally:
                    answered.set_result(None)
                if answer and not closed.done():
                    view.leave(wording.sent(prompt.record, answer), good=not answer.rejects)
                    return answer
                view.leave(closed.result())
        if self._closed:
            raise NobodyThere("the terminal dialog is closed")
        return None

    @contextmanager
    def screen(self, closed: Future[str]) -> Iterator[Terminal]:
        """Internal: the terminal, for one dialog. Closing this object completes `closed`."""
        with self._changed:
            if self.terminal is None or self._closed:
                raise NobodyThere("there is no terminal to ask on")
            self._open.add(closed)
        try:
            with self.terminal.turn(closed), nullcontext() if closed.done() else self.around():
                yield self.terminal
        finally:
            with self._changed:
                self._open.discard(closed)
                self._changed.notify_all()

    def close(self) -> None:
        """Take down any dialog, and leave the terminal as it was found."""
        atexit.unregister(self.close)
        with self._changed:
            self._closed = True
            for closed in self._open:
                set_result_once(closed, "Not answered")
            if self._changed.wait_for(lambda: not self._open, 3) and self.terminal:
                self.terminal.close()


class FormDialogs:
    """Opens each blocking form that is announced on the system's bus. Others would hold up a working agent."""

    def __init__(self, system: PermissionSystem, dialog: TerminalDialog) -> None:
        self._system = system
        self._dialog = dialog
        self._closed: dict[str, Future[str]] = {}  # by form instance
        for channel in (FormPublished.channel, FormClosed.channel):
            system.events.on(channel, self._on_event)

    def _on_event(self, event: FormPublished | FormClosed) -> None:
        id = event.form_instance_id
        if isinstance(event, FormPublished):
            self._closed[id] = Future()
            in_background(self._show, id, self._closed[id])
        elif closed := self._closed.pop(id, None):
            set_result_once(closed, "Closed elsewhere")

    def _show(self, id: str, closed: Future[str]) -> None:
        from permission_system.console import cards, flows
        from permission_system.console.view import View, send_form

        forms = self._system.forms
        fault = None
        values: dict[str, Any] = {}
        with suppress(NobodyThere):
            while not closed.done() and (form := forms.get(id)) and form.blocking and form.state == "open":
                with self._dialog.screen(closed) as terminal:
                    view = View(terminal, cards.of_form(form), flows.for_form(form, values, fault))
                    submits = None if closed.done() else view.run(closed)
                    if submits is None:
                        view.leave(closed.result())
                        return
                    try:
                        if not (result := send_form(view, forms, form, values if submits else None, ANSWERER)):
                            return
                        fault = result.message
                    except Refusal as refusal:
                        view.leave(f"Not sent: {refusal.message}")
