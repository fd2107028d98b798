"""A system's way into the ledger. Nothing is imported or opened until it is first needed."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from permission_system import config
from permission_system.concurrency import shielded
from permission_system.concurrency.forks import after_fork, before_fork
from permission_system.concurrency.timeouts import OPEN_TIMEOUT, FairLock

if TYPE_CHECKING:
    from permission_system.inbox.forms import Forms
    from permission_system.inbox.grants import Grants
    from permission_system.inbox.prompts import Inbox
    from permission_system.ledger.database import Ledger
    from permission_system.ledger.owner import OwnedSession, Owner
    from permission_system.steering.client import Steering
    from permission_system.steering.turns import Turn, Turns


class Store:
    def __init__(self, url: str | None, announce: Callable[[str, Any, str], object]) -> None:
        self._url = url
        self._announce = announce
        self._ledger: Ledger | None = None
        self._host: Owner | None = None
        self._start_afresh()
        before_fork(self._finish_opening)
        after_fork(self._start_afresh)

    @property
    def ledger(self) -> "Ledger":
        return self._ledger or self._open_ledger()

    @property
    def host(self) -> "Owner":
        """This process's own. A forked child gets a new one."""
        return self._host or self._open_host()

    @property
    def inbox(self) -> "Inbox":
        from permission_system.inbox.prompts import Inbox

        return Inbox(self.ledger)

    @property
    def grants(self) -> "Grants":
        from permission_system.inbox.grants import Grants

        return Grants(self.ledger)

    @property
    def forms(self) -> "Forms":
        from permission_system.inbox.forms import Forms

        return Forms(self.ledger)

    @property
    def steering(self) -> "Steering":
        from permission_system.steering.client import Steering

        return Steering(self.ledger)

    def is_free(self) -> bool:
        """Whether the ledger is open and could be written now with no wait, as an event loop needs."""
        return self._host is not None and self._host.ledger.is_free()

    def exists(self) -> bool:
        """False if using the ledger would create it, as far as that can be told without opening it."""
        if self._ledger:
            return not self._ledger.is_replaced() or os.path.exists(self._ledger.backend.where)
        return bool(self._url or os.environ.get(config.LEDGER_VARIABLE)) or config.ledger_file().exists()

    @shielded
    def close(self) -> None:
        if self._host:
            self._host.close()
        if self._ledger:
            self._ledger.close()

    @shielded
    def _open_ledger(self) -> "Ledger":
        with self._lock:
            if self._ledger is None:
                from permission_system.ledger.database import Ledger

                self._ledger = Ledger(self._url)
            return self._ledger

    @shielded
    def _open_host(self) -> "Owner":
        ledger = self.ledger
        with self._lock:
            if self._host is None:
                from permission_system.ledger.owner import Owner

                self._host = Owner(ledger, self._announce)
            return self._host

    @shielded
    def _finish_opening(self) -> None:
        """A child could never finish an import that another thread was in."""
        with self._lock:
            pass

    def _start_afresh(self) -> None:
        self._lock = FairLock("The ledger", most=OPEN_TIMEOUT)
        self._host = None


class Seat:
    """One session's place in the ledger, taken at its first prompt, form or turn.

    A forked child takes a place of its own. While the process that opened the session lives, the child adds its pid to
    the session's id, so that workers do not take the session from their parent or from each other.
    """

    def __init__(self, bind: Callable[..., "OwnedSession"]) -> None:
        """`bind` takes what to add to the session's id."""
        self._bind = bind
        self._opener = os.getpid()
        self._start_afresh()
        after_fork(self._start_afresh)

    @property
    def binding(self) -> "OwnedSession":
        return (self._taken or self._take())[0]

    @property
    def turns(self) -> "Turns":
        return (self._taken or self._take())[1]

    @property
    def current_turn(self) -> "Turn | None":
        return self._taken[1].current if self._taken else None

    def close(self) -> None:
        if self._taken:
            self._taken[0].close()

    def _start_afresh(self) -> None:
        self._lock = FairLock("The ledger", most=OPEN_TIMEOUT)
        self._taken: tuple[OwnedSession, Turns] | None = None

    @shielded
    def _take(self) -> "tuple[OwnedSession, Turns]":
        with self._lock:
            if self._taken is None:
                from permission_system.steering.turns import Turns

                is_borrowed = os.getpid() != self._opener and _is_running(self._opener)
                binding = self._bind(f".{os.getpid()}") if is_borrowed else self._bind()
                self._taken = binding, Turns(binding)
            return self._taken


def _is_running(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
