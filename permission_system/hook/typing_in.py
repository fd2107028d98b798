"""Delivers a message to an idle agent. It runs no hook that could carry one, so the message is typed into its terminal.

A message is taken out of the queue before the first key, and goes back only if none was written: it is never typed
twice. It is admitted when the agent reports it as the person's message.
"""

import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from permission_hookspecs.terminals import Observation, SendStatus
from permission_system.adapters.runs import as_context, text_of
from permission_system.concurrency import in_background
from permission_system.errors import PermissionSystemError
from permission_system.hook.agent_host import HookEvent
from permission_system.hook.request import HookRequest
from permission_system.ledger import entries, fence
from permission_system.ledger.database import Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.states import TICKET
from permission_system.session import Session
from permission_system.steering import turns
from permission_system.steering.models import Ticket
from permission_system.terminals import agents, processes, sending
from permission_system.terminals.guard import SendGuard, SendRefusal
from permission_system.terminals.providers import TmuxProvider

_REPORT_SECONDS = 10  # for the agent to report a message that was typed
_RETRY_SECONDS = (1, 30)  # after a refusal: at first, and at most
_COMMAND_MARKS = tuple("!/#$&?")  # at the start of its input line, an agent takes these for a command to itself

log = logging.getLogger("permission_system.hook")


class _Pane(NamedTuple):
    tmux: TmuxProvider
    id: str
    pid: int  # the agent's
    group: int  # its process group


class _Typed(NamedTuple):
    entry_id: str
    text: str
    was_submitted: bool
    when: float


class Typist:
    """Types the messages that wait for one host session, whenever its agent `is_idle`."""

    def __init__(self, session: Session, is_idle: Callable[[], bool]) -> None:
        self._session = session
        self._is_idle = is_idle
        self._host_pid = 0
        self._pane: _Pane | None = None
        self._typing = threading.Lock()
        self._interruptions: set[object] = set()
        self._typed: _Typed | None = None
        self._is_watching = False
        self._may_have_messages = False
        self._pause: float = _RETRY_SECONDS[0]
        self._next_try = 0.0

    @property
    def has_terminal(self) -> bool:
        return self._pane is not None

    def locate(self, request: HookRequest) -> None:
        """A hook inherits the agent's variables, which name its tmux pane. Each send checks that it is still there."""
        if request.host_pid == self._host_pid:
            return
        self._host_pid, self._pane = request.host_pid, None
        socket, pane = request.variables.get("TMUX", "").rsplit(",", 2)[0], request.variables.get("TMUX_PANE")
        agent = processes.running(request.host_pid) if socket and pane else None
        if not (pane and agent and processes.in_group(agent.pid, agent.group)) or agents.is_one_shot(agent.argv):
            return
        if program := shutil.which("tmux", path=request.variables.get("PATH")):
            self._pane = _Pane(TmuxProvider(socket, program=program), pane, agent.pid, agent.group)

    def tick(self) -> None:
        if self._pane and not self._is_watching:
            self._watch_queue()
        is_due = self._may_have_messages and self._is_idle() and time.monotonic() >= self._next_try
        if self._pane and (is_due or self._typed) and not self._typing.locked():
            in_background(self._attend, self._pane)

    @contextmanager
    def interrupted_by(self, message: HookEvent) -> Iterator[None]:
        """Nothing is typed while the block begins the turn for a message, which may be the one that was typed."""
        self._interruptions.add(token := object())
        with self._typing:
            try:
                yield
            finally:
                self._interruptions.discard(token)
                if self._typed and not message.agent_id:
                    turn = self._session.current_turn
                    self._settle(self._typed, turn.id if turn else None, str(message.prompt))

    def _watch_queue(self) -> None:
        handlers = self._session.owned().handlers
        for_turns = handlers[TICKET.name]

        def on_ticket(transaction: Transaction, entry: Entry) -> None:
            for_turns(transaction, entry)
            transaction.afterwards.append(partial(setattr, self, "_may_have_messages", True))

        handlers[TICKET.name] = on_ticket
        self._is_watching = self._may_have_messages = True

    def _attend(self, pane: _Pane) -> None:
        with self._typing:
            if self._typed:
                if time.monotonic() - self._typed.when > _REPORT_SECONDS:
                    self._settle(self._typed, None, "")
            elif self._is_idle() and time.monotonic() >= self._next_try:
                try:
                    self._type_next(pane)
                    self._pause = _RETRY_SECONDS[0]
                except (SendRefusal, PermissionSystemError, OSError) as error:
                    log.info("A message was not typed: %s", error)
                    self._may_have_messages, self._next_try = True, time.monotonic() + self._pause
                    self._pause = min(self._pause * 2, _RETRY_SECONDS[1])

    def _type_next(self, pane: _Pane) -> None:
        owned = self._session.owned()
        self._may_have_messages = False
        if not turns.waiting(owned.owner.ledger, owned.session_id):
            return
        guard = sending.Terminals().guard(pane.tmux, pane.id)
        guard.also_check, guard.agent_pid = partial(self._check, pane), pane.pid
        guard.evaluate()  # so that the message stays in the queue, and can be retracted, while a dialog is open
        with owned.owner.write() as transaction:
            held = turns.held_note(owned.row(transaction)) if owned.turn_id else ""
            queued = (each for each in turns.waiting(transaction, owned.session_id) if each.state == "queued")
            if (entry := next((each for each in queued if each.note != held), None)) is None:
                raise SendRefusal("empty", "The messages wait for the end of the turn, which subagents keep open.")
            fence.move(transaction, entry, "in_flight")
        text = _as_typed(turns.ticket_of(entry))
        status = _send(guard, text)
        if status in ("sent", "partial_submit_failed"):
            self._typed = _Typed(entry.id, text, status == "sent", time.monotonic())
        else:
            self._record(entry.id, lambda transaction, entry: fence.move(transaction, entry, "queued"))
            raise SendRefusal(status, "The terminal changed just before the first key.")

    def _check(self, pane: _Pane, seen: Observation) -> None:
        if seen.process_group != pane.group or self._interruptions or not self._is_idle():
            raise SendRefusal("no_agent", "The agent is at work again, or is not in its terminal's foreground.")

    def _settle(self, typed: _Typed, turn_id: str | None, reported: str) -> None:
        """Text that was left in the input line counts if the person has submitted it."""

        def settle(transaction: Transaction, entry: Entry) -> None:
            if not (typed.was_submitted or typed.text in reported):
                fence.end(transaction, [entry], "cancelled")
                return
            if entry.state == "queued":  # the end of the turn before has put it back
                fence.move(transaction, entry, "in_flight")
            fence.move(transaction, entry, "admitted", turn_id=turn_id)

        self._typed = None
        self._record(typed.entry_id, settle)

    def _record(self, entry_id: str, change: Callable[[Transaction, Entry], object]) -> None:
        def record(transaction: Transaction) -> None:
            if (entry := entries.get(transaction, TICKET, entry_id)) and not entry.closed:
                with suppress(PermissionSystemError):
                    change(transaction, entry)

        self._session.owned().owner.write_or_retry(record)


def _as_typed(ticket: Ticket) -> str:
    text = text_of(ticket)
    return as_context([ticket]) if text.startswith(_COMMAND_MARKS) else text


def _send(guard: SendGuard, text: str) -> SendStatus:
    try:
        return sending.deliver(guard, sending.chunks(text)).status
    except (PermissionSystemError, OSError):  # before the first key
        return "not_writable"
