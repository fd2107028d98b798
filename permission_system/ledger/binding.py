"""A host's hold on one session, for one generation. The owners of prompts, forms and turns are built on it."""

import json
import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from permission_hookspecs.lifecycle import Why
from permission_system.interrupts import shielded
from permission_system.ledger import entries, sessions
from permission_system.ledger.database import Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.models import TurnState, checked_name
from permission_system.ledger.refusals import Refusal, refusing
from permission_system.ledger.sessions import SessionRow
from permission_system.ledger.states import Kind
from permission_system.text import well_formed_data

if TYPE_CHECKING:
    from permission_system.ledger.host import Host
    from permission_system.ledger.watch import Watch


class Binding:
    def __init__(
        self, host: "Host", session_id: str, agent: str | None, cwd: str | None, project: str | None, starts_turns: bool
    ) -> None:
        self.host = host
        self.session_id = checked_name(session_id, "A session id")
        self.epoch = secrets.token_hex(8)
        self.agent, self.cwd, self.project = agent, cwd, project
        self.turn_id: str | None = None  # of the turn that this process is running
        self.closed = False
        self.watches: dict[str, Watch[Any]] = {}  # by entry id
        self.hearers: dict[str, Callable[[Transaction, Entry], None]] = {}  # by kind, for entries that clients issue
        self.on_release: list[Callable[[], object]] = []
        about = json.dumps(well_formed_data({"agent": agent, "cwd": cwd, "project": project}))
        with host.write() as transaction:
            host.renew(transaction)  # a host that was taken for dead and died again would leave this open for ever
            transaction.on_doubt.append(partial(host.later, self.record_close))
            previous = sessions.get(transaction, session_id)
            if previous:
                sessions.close(transaction, previous, "replaced")
            self.generation: int = previous.generation + 1 if previous else 1
            row = SessionRow(
                session_id, host.id, self.generation, self.epoch, about, int(starts_turns), transaction.now
            )
            with refusing("invalid_request", "The session cannot be recorded"):
                sessions.save(transaction, row)
        self._last_row = row  # as it was last read or written here, in case the ledger is deleted
        host.bindings[self.epoch] = self

    @shielded
    def close(self) -> None:
        """Cancel the session's prompts and forms, and abandon its tickets."""
        if not self.closed:
            if not self.host.ledger.is_replaced():  # closing must not make a deleted folder again
                self.host.insist(self.record_close)
            self.release()

    def row(self, transaction: Transaction) -> SessionRow:
        """Every write of the owner starts here, so that a superseded host can change nothing."""
        row = sessions.get(transaction, self.session_id) or self.revive(transaction)
        if row is None or row.epoch != self.epoch:
            raise Refusal("stale_binding", f"Session {self.session_id} was opened again elsewhere")
        if self.closed:
            raise Refusal("stale_binding", f"Session {self.session_id} is closed")
        if row.closed:
            self.host.renew(transaction)
            row = sessions.get(transaction, self.session_id) or row
        self._last_row = row
        return row

    def entry(self, kind: Kind, id: str, name: str, state: str, identity: str, created: float) -> Entry:
        return Entry(id, kind.name, name, self.host.id, self.session_id, self.epoch, state, identity, created)

    def hear(self, transaction: Transaction, entry: Entry) -> None:
        if watch := self.watches.get(entry.id):
            watch.hear(transaction, entry)
        elif hearer := self.hearers.get(entry.kind):
            hearer(transaction, entry)

    def is_busy(self) -> bool:
        return bool(self.watches or self.turn_id)

    def tick(self) -> None:
        for watch in list(self.watches.values()):
            watch.tick()

    def give_up(self, why: Why, turn_id: str | None = None) -> None:
        """Wake the waiters of one turn, or all, whether or not the ledger could be told."""
        for watch in list(self.watches.values()):
            if turn_id is None or watch.turn_id == turn_id:
                watch.give_up(why)

    def record_close(self, transaction: Transaction) -> None:
        row = sessions.get(transaction, self.session_id)
        if row and row.epoch == self.epoch:
            sessions.close(transaction, row, "closed")
        transaction.in_order.append(partial(setattr, self, "closed", True))

    def release(self) -> None:
        self.closed = True
        self.host.bindings.pop(self.epoch, None)
        self.give_up("closed")
        for callback in self.on_release:
            callback()

    def revive(self, transaction: Transaction) -> SessionRow | None:
        """Open the session again if its host was taken for dead, or its ledger was deleted."""
        row = sessions.get(transaction, self.session_id)
        if self.closed:
            return row
        if row is None:
            last = self._last_row
            state: TurnState = "idle" if self.turn_id is None else "running"
            row = replace(last, closed=0, turn_id=self.turn_id, turn_state=state, revision=last.revision + 1)
            if self.turn_id and last.turn_state == "stopping":
                row.turn_state = "stopping"
            sessions.save(transaction, row)
        elif row.epoch == self.epoch and row.closed:
            row.closed = 0
            sessions.save(transaction, row)
        return row

    def end_lost_watches(self, transaction: Transaction) -> None:
        """Nobody can answer what a deleted ledger listed, so its waiters must not wait on."""
        for watch in list(self.watches.values()):
            if entries.get(transaction, watch.kind, watch.id) is None:
                transaction.afterwards.append(partial(watch.give_up, "owner_gone"))
