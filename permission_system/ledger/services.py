"""What the ledger keeps of services: who runs each, how it fares, its state and its place in the event stream.

A service's lease belongs to an owner for as long as that is alive. Each run of the service has an id, which every
write compares in its own transaction, so a run that was replaced can change nothing.
"""

import json
import os
import threading
from collections.abc import ItemsView, Iterator, MutableMapping, ValuesView
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Literal

from permission_hookspecs.events import WireModel
from permission_system.errors import Refusal
from permission_system.ledger import fence, sql
from permission_system.ledger.database import Ledger, Reader, Transaction, write_check
from permission_system.ledger.models import checked_name, refusing
from permission_system.ledger.owner import Owner

MAX_STATE = 1024 * 1024  # characters of one service's keys and JSON values

RunState = Literal["running", "restarting", "finished", "stopped"]

_NAMED = "name = :service"
_RUN = "run_id, state, since, crashes, problem"
_STATUSES = """
    SELECT name, state, process, since, crashes, problem, host_id, renewed
    FROM services LEFT JOIN hosts ON hosts.id = host_id ORDER BY name
"""
_ROW = f"SELECT host_id, run_id, position FROM services WHERE {_NAMED}"
_INSERT = sql.insert("services", f"name, host_id, process, {_RUN}")
_TAKE = sql.update("services", f"host_id, process, {_RUN}", _NAMED)
_END = sql.update("services", _RUN, _NAMED)
_RELEASE = f"UPDATE services SET host_id = '' WHERE {_NAMED} AND host_id = :owner"
_REPORT = sql.update("services", "problem", _NAMED)
_ADVANCE = sql.update("services", "position", _NAMED)
_ITEMS = "SELECT key, value FROM service_state WHERE service = :service"
_VALUE = "SELECT value FROM service_state WHERE service = :service AND key = :key"
_SIZE = "SELECT coalesce(sum(length(key) + length(value)), 0) FROM service_state WHERE service = :service"
_DELETE_ITEM = "DELETE FROM service_state WHERE service = :service AND key = :key"
_INSERT_ITEM = sql.insert("service_state", "service, key, value")

_handling: ContextVar[object] = ContextVar("handling", default=None)  # the event whose loop body this code is in


class ServiceStatus(WireModel):
    """How one service fares, as `permission-system plugins` shows it. `restarting` means that it has crashed."""

    name: str
    state: RunState
    process: str  # the server that runs it, or last ran it
    since: float  # when it last started, crashed or finished
    crashes: int  # since that server took it on
    problem: str | None  # the last of those, or what the service has reported; masked


class Services:
    """The status and the saved state of the services that `serve` runs, from any process. It is `system.services`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def statuses(self) -> list[ServiceStatus]:
        """Every service that has run on this ledger. One whose server is gone is `stopped`."""
        found = []
        for name, state, process, since, crashes, problem, host_id, renewed in self._ledger.rows(_STATUSES):
            state = state if _is_alive(self._ledger, host_id, renewed) else "stopped"
            found.append(
                ServiceStatus(name=name, state=state, process=process, since=since, crashes=crashes, problem=problem)
            )
        return found

    def state(self, name: str) -> "ServiceState":
        """The service's state, to read or change whether or not it runs. This is how its own commands reach it."""
        return ServiceState(self._ledger, checked_name(name, "A service's name"))


class Lease:
    """The right of one run of a service to write to the ledger. It ends when another run takes it."""

    def __init__(self, ledger: Ledger, name: str, position: str | None) -> None:
        self.ledger = ledger
        self.name = name
        self.position = position  # where the run before it stopped, as `ServiceEvents` wrote it
        self.run_id = fence.new_id()

    @classmethod
    def take(cls, owner: Owner, name: str, crashes: int, problem: str | None) -> "Lease | None":
        """None while another owner that is alive has it."""
        for other, *_, holder, renewed in owner.ledger.rows(_STATUSES):  # a server that only stands by writes nothing
            if other == name and holder != owner.id and _is_alive(owner.ledger, holder, renewed):
                return None
        with owner.write() as transaction:
            owner.renew(transaction)
            rows = transaction.rows(_ROW, service=name)
            holder, _, position = rows[0] if rows else (owner.id, None, None)
            if holder != owner.id and fence.is_alive(transaction, holder):
                return None
            lease = cls(owner.ledger, name, position)
            transaction.run(
                _TAKE if rows else _INSERT,
                service=name,
                name=name,
                host_id=owner.id,
                run_id=lease.run_id,
                process=f"process {os.getpid()} on {os.uname().nodename}",
                state="running",
                since=transaction.now,
                crashes=crashes,
                problem=problem,
            )
        return lease

    @staticmethod
    def release(owner: Owner, name: str) -> None:
        """Leave the service to other owners, if this one has it."""
        with owner.write() as transaction:
            transaction.run(_RELEASE, service=name, owner=owner.id)

    def is_held(self, reader: Reader) -> bool:
        return any(row[1] == self.run_id for row in reader.rows(_ROW, service=self.name))

    @contextmanager
    def required(self) -> Iterator[None]:
        """Every transaction in the block is refused as `stale_binding`, unless the lease is still held."""
        before = write_check.set(self._require)
        try:
            yield
        finally:
            write_check.reset(before)

    def report(self, problem: str | None) -> None:
        with self.required(), self.ledger.write() as transaction:
            transaction.run(_REPORT, service=self.name, problem=problem)

    def end_run(self, state: RunState, crashes: int, problem: str | None) -> None:
        """A thread that the run left behind can write no more. The owner still has the service."""
        with self.required(), self.ledger.write() as transaction:
            values = {"state": state, "since": transaction.now, "crashes": crashes, "problem": problem}
            transaction.run(_END, service=self.name, run_id="", **values)

    def _require(self, transaction: Transaction) -> None:
        if not self.is_held(transaction):
            raise Refusal("stale_binding", f"This run of the service {self.name} has ended, or another has taken over")


class ServiceState(MutableMapping[str, Any]):
    """A service's own JSON values, kept in the ledger: at most 1 MiB. A read gives a copy; assign it again to save it.

    A write is stored at once. In the body of the loop over `Service.events`, it is stored when that event is done, in
    one commit with the place in the stream.
    """

    def __init__(self, ledger: Ledger, name: str, lease: Lease | None = None) -> None:
        self._ledger = ledger
        self._name = name
        self._fenced = lease.required if lease else nullcontext
        self._lock = threading.RLock()
        self._event: object = None  # the one that is being handled
        self._unsaved: dict[str, str | None] = {}  # what its handling wrote; None deletes
        self._unsaved_growth = 0

    def __getitem__(self, key: str) -> Any:
        with self._lock:
            text = self._text(self._ledger, key)
        if text is None:
            raise KeyError(key)
        return json.loads(text)

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts())

    def __len__(self) -> int:
        return len(self._texts())

    def items(self) -> ItemsView[str, Any]:
        """As they all were at one moment."""
        return {key: json.loads(text) for key, text in self._texts().items()}.items()

    def values(self) -> ValuesView[Any]:
        return dict(self.items()).values()

    def __setitem__(self, key: str, value: Any) -> None:
        checked_name(key, "A key of a service's state")
        with refusing("invalid_request", f"The value of {key!r} is not JSON"):
            text = json.dumps(value, allow_nan=False, separators=(",", ":"), default=_not_json)
        self._put(key, text)

    def __delitem__(self, key: str) -> None:
        self._put(key, None)

    def _text(self, reader: Reader, key: str) -> str | None:
        if key in self._unsaved:
            return self._unsaved[key]
        rows = reader.rows(_VALUE, service=self._name, key=key) if isinstance(key, str) and key.isprintable() else []
        return rows[0][0] if rows else None

    def _texts(self) -> dict[str, str]:
        with self._lock:
            texts = dict(self._ledger.rows(_ITEMS, service=self._name)) | self._unsaved
        return {key: text for key, text in sorted(texts.items()) if text is not None}

    def _put(self, key: str, text: str | None) -> None:
        with self._lock:
            if self._event is not None and _handling.get() is self._event:
                self._unsaved_growth += self._checked_growth(self._ledger, key, text)
                self._unsaved[key] = text
                return
            with self._fenced(), self._ledger.write() as transaction:
                self._checked_growth(transaction, key, text)
                self._store(transaction, key, text)
            self._unsaved.pop(key, None)

    def _checked_growth(self, reader: Reader, key: str, text: str | None) -> int:
        before = self._text(reader, key)
        if before is None and text is None:
            raise KeyError(key)
        growth = _size(key, text) - _size(key, before)
        if growth > 0 and reader.rows(_SIZE, service=self._name)[0][0] + self._unsaved_growth + growth > MAX_STATE:
            raise Refusal("invalid_request", f"A service's state holds at most {MAX_STATE:,} characters of JSON")
        return growth

    def _store(self, transaction: Transaction, key: str, text: str | None) -> None:
        transaction.run(_DELETE_ITEM, service=self._name, key=key)
        if text is not None:
            transaction.run(_INSERT_ITEM, service=self._name, key=key, value=text)

    def _hold_writes(self, event: object) -> None:
        """Keep the writes of the calling code back until `_commit`. None stops that."""
        self._event = event
        _handling.set(event)

    def _commit(self, position: str) -> None:
        with self._lock:
            with self._fenced(), self._ledger.write() as transaction:
                for key, text in self._unsaved.items():
                    self._store(transaction, key, text)
                transaction.run(_ADVANCE, service=self._name, position=position)
            self._event, self._unsaved, self._unsaved_growth = None, {}, 0


def _is_alive(ledger: Ledger, owner_id: str, renewed: float | None) -> bool:
    return renewed is not None and ledger.is_alive(owner_id, renewed)


def _size(key: str, value: str | None) -> int:
    return 0 if value is None else len(key) + len(value)


def _not_json(value: object) -> object:
    raise ValueError(f"it holds a {type(value).__name__}")
