"""Shows on the terminal the forms that agents wait for, as `run` does for its subagents."""

from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from permission_hookspecs.events import FormClosed, FormPublished
from permission_system.concurrency import in_background, set_result_once
from permission_system.console.dialog import TerminalDialog
from permission_system.errors import Refusal
from permission_system.gate.ask_person import ANSWERER
from permission_system.gate.ui import NobodyThere
from permission_system.system import PermissionSystem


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
        from permission_system.console import cards, flows, wording
        from permission_system.console.view import View

        forms, fault = self._system.forms, None
        values: dict[str, Any] = {}
        while not closed.done() and (form := forms.get(id)) and form.blocking and form.state == "open":
            with suppress(NobodyThere), self._dialog.screen(closed) as terminal:
                view = View(terminal, cards.of_form(form), flows.for_form(form, values, fault))
                submits = None if closed.done() else view.run(closed)
                try:
                    if submits is None:
                        view.leave(closed.result())
                    elif not submits:
                        forms.dismiss(form.identity, by=ANSWERER)
                        view.leave("Dismissed", good=False)
                    else:
                        result = forms.submit(form.identity, values, by=ANSWERER)
                        view.leave(wording.submitted(result), good=result.accepted)
                        fault = result.message
                        continue
                except Refusal as refusal:
                    view.leave(f"Not sent: {refusal.message}")
                    continue
            return
