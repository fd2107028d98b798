"""The inbox in a terminal: the prompts and forms of every process, one card at a time, the oldest first."""

import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from permission_hookspecs.tenants import Tenants
from permission_system.concurrency import in_background, set_result_once
from permission_system.console import cards, flows, wording
from permission_system.console.cards import Card
from permission_system.console.dialog import TerminalDialog
from permission_system.console.lines import Line
from permission_system.console.steps import Flow, Keys
from permission_system.console.terminal import AFTER_A_KEY
from permission_system.console.view import View, send_form
from permission_system.console.waiting import Waiting, confirmed, everything, get, is_pending
from permission_system.errors import LedgerError, Refusal
from permission_system.inbox.approvals import has_approved
from permission_system.inbox.form_models import Form
from permission_system.inbox.forms import Forms
from permission_system.inbox.models import Answer, Outcome, Prompt
from permission_system.inbox.prompts import Inbox
from permission_system.ledger.clients import Follower
from permission_system.ledger.database import Ledger

T = TypeVar("T")

_MOVED_ON = ""  # closes a view and leaves no line behind
_IDLE = "Nothing is waiting. Prompts and forms of all your agents appear here."


class _Shown(NamedTuple):
    item: Waiting | None
    card: Card
    view: View[Any]
    closed: Future[str]


class LiveInbox:
    """Shows what waits in the ledger, follows its changes, and records the answers as given `by` someone."""

    def __init__(self, ledger: Ledger, dialog: TerminalDialog, by: str, tenants: Tenants = None) -> None:
        self._tenants = tenants
        self._ledger = ledger
        self._dialog = dialog
        self._by = by
        self._lock = threading.RLock()
        self._waiting: dict[str, Waiting] = {}
        self._drafts: dict[str, dict[str, Any]] = {}
        self._faults: dict[str, str] = {}
        self._shown: _Shown | None = None
        self._unreachable = False
        self._ended = threading.Event()

    def run(self) -> None:
        """Until the person quits."""
        with Follower(self._ledger) as follower:
            self._list()
            following = in_background(self._follow, follower)
            try:
                wait([following, in_background(self._serve)], return_when=FIRST_COMPLETED).done.pop().result()
            finally:
                self._ended.set()
                follower.interrupt()
                self._dialog.close()
                wait([following], 2)

    def _serve(self) -> None:
        while True:
            with self._lock:
                item = min(self._waiting.values(), key=self._is_only_shown, default=None)
            if isinstance(item, Form):
                self._fill(item)
            elif item:
                self._answer(item)
            elif self._show(None, Card("Inbox", body=lambda: [Line(("", ""), [("", _IDLE)])]), _idle())[1]:
                return

    def _answer(self, prompt: Prompt) -> None:
        card = cards.of_prompt(prompt)
        flow = _only_shown(prompt.hint) if prompt.hint else flows.for_prompt(prompt, card)
        view, answer = self._show(prompt, card, _approved() if has_approved(prompt, self._by) else flow)
        if answer:
            with self._reporting(view, prompt.ref):
                outcome = Inbox(self._ledger).answer(prompt.identity, answer, by=self._by)
                if confirmed(self._ledger, prompt, outcome, self._by).state == "resolving":
                    view.leave(wording.UNCONFIRMED)
                else:
                    view.leave(wording.sent(prompt, answer), good=not answer.rejects)

    def _fill(self, form: Form) -> None:
        ref = wording.ref_of(form)
        values = self._drafts.setdefault(ref, {})
        view, submits = self._show(form, cards.of_form(form), flows.for_form(form, values, self._faults.get(ref)))
        if submits is None:
            return
        with self._reporting(view, ref):
            result = send_form(view, Forms(self._ledger), form, values if submits else None, self._by)
            if result and result.state == "declined":
                self._faults[ref] = result.message or "The plugin declined these values."

    @contextmanager
    def _reporting(self, view: View[Any], ref: str) -> Iterator[None]:
        """A card whose answer was turned down comes back only if it is still open."""
        try:
            yield
        except Refusal as refusal:
            view.leave(f"Not sent: {refusal.message}")
        with suppress(LedgerError):
            self._fetch(ref)

    def _show(self, item: Waiting | None, card: Card, flow: Flow[T]) -> tuple[View[T], T | None]:
        closed: Future[str] = Future()
        with self._dialog.screen(closed) as terminal:
            view = View(terminal, card, flow)
            view.on_tab = self._skip
            with self._lock:
                self._shown = _Shown(item, card, view, closed)
                self._update_view()
            result = None if closed.done() else view.run(closed)
            with self._lock:
                self._shown = None
            if result is not None:
                terminal.ignore_keys(AFTER_A_KEY)
            elif closed.result() != _MOVED_ON and item:
                view.leave(closed.result())
        return view, result

    def _skip(self) -> None:
        with self._lock:
            if self._shown and self._shown.item and len(self._waiting) > 1:
                ref = wording.ref_of(self._shown.item)
                if ref in self._waiting:
                    self._waiting[ref] = self._waiting.pop(ref)
                set_result_once(self._shown.closed, _MOVED_ON)

    def _follow(self, follower: Follower) -> None:
        while not self._ended.is_set():
            try:
                if self._unreachable:
                    self._list()
                page = follower.read()
                if page.gap:
                    self._list()
                for event in page.events:
                    if ref := event.payload.get("promptId") or event.payload.get("formInstanceId"):
                        self._fetch(ref, event.payload)
            except LedgerError:
                self._unreachable = True
                self._update_view()
                self._ended.wait(1)

    def _list(self) -> None:
        with self._lock:
            self._waiting = {wording.ref_of(item): item for item in everything(self._ledger, self._tenants)}
            self._unreachable = False
            self._update_view()

    def _fetch(self, ref: str, event: dict[str, Any] | None = None) -> None:
        with self._lock:
            item = get(self._ledger, ref, self._tenants)
            if item and is_pending(item):
                self._waiting[ref] = item
            else:
                for known in (self._waiting, self._drafts, self._faults):
                    known.pop(ref, None)
                if self._shown and self._shown.item and wording.ref_of(self._shown.item) == ref:
                    set_result_once(self._shown.closed, _ending(item, event or {}))
            self._update_view()

    def _update_view(self) -> None:
        """A card never gives way to a newer one, unless it is one that cannot be answered here."""
        with self._lock:
            if self._shown is None:
                return
            item, card, view, closed = self._shown
            now = self._waiting.get(wording.ref_of(item)) if item else None
            if item and not now:
                set_result_once(closed, "Closed elsewhere")
            elif isinstance(item, Prompt) and isinstance(now, Prompt) and now.dialog_only != item.dialog_only:
                set_result_once(closed, "Moved to the agent's own dialog")
            elif (item and now and self._is_only_shown(now) != self._is_only_shown(item)) or any(
                not item or (self._is_only_shown(item) and not self._is_only_shown(each))
                for each in self._waiting.values()
            ):
                set_result_once(closed, _MOVED_ON)
            if isinstance(now, Prompt) and now.approvals:
                card.head = cards.of_prompt(now).head
            others = len(self._waiting) - 1
            view.aside = "ledger unreachable" if self._unreachable else f"{others:,} more · tab" if others > 0 else ""
            view.refresh()

    def _is_only_shown(self, item: Waiting) -> bool:
        """Whether it waits for an answer from somewhere else."""
        return isinstance(item, Prompt) and (item.dialog_only or has_approved(item, self._by))


def _ending(item: Waiting | None, event: dict[str, Any]) -> str:
    outcome = item.outcome if isinstance(item, Prompt) else None
    return wording.ending(outcome or Outcome(state="answered", by=event.get("by"), why=event.get("why")))


def _idle() -> Flow[bool]:
    while not (yield Keys({"q": "quit"})):
        pass
    return True


def _approved() -> Flow[Answer]:
    while not (yield Keys({"n": "deny it after all"}, "You have approved this. It waits for another person.")):
        pass
    return Answer.deny()


def _only_shown(hint: str) -> Flow[None]:
    while True:
        yield Keys({}, hint)
