"""A system's way into the ledger. Nothing is imported or opened until it is first needed."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from permission_system.ledger.patience import Turnstile

if TYPE_CHECKING:
    from permission_system.forms.desk import FormDesk
    from permission_system.ledger.binding import Binding
    from permission_system.ledger.database import Ledger
    from permission_system.ledger.host import Host
    from permission_system.prompts.grants import Grants
    from permission_system.prompts.inbox import Inbox
    from permission_system.steering.client import Steering
    from permission_system.steering.turns import Turn, Turns

_LONGEST_OPENING = 30.0  # seconds to wait for another thread, which may be importing or migrating


class Store:
    def __init__(self, url: str | None, announce: Callable[[str, Any, str], object]) -> None:
        self._url = url
        self._announce = announce
        self._lock = Turnstile("The ledger", most=_LONGEST_OPENING)
        self._ledger: Ledger | None = None
        self._host: Host | None = None

    @property
    def ledger(self) -> "Ledger":
        with self._lock:
            if self._ledger is None:
                from permission_system.ledger.database import Ledger

                self._ledger = Ledger(self._url)
            return self._ledger

    @property
    def host(self) -> "Host":
        ledger = self.ledger
        with self._lock:
            if self._host is None:
                from permission_system.ledger.host import Host

                self._host = Host(ledger, self._announce)
            return self._host

    @property
    def inbox(self) -> "Inbox":
        from permission_system.prompts.inbox import Inbox

        return Inbox(self.ledger)

    @property
    def grants(self) -> "Grants":
        from permission_system.prompts.grants import Grants

        return Grants(self.ledger)

    @property
    def forms(self) -> "FormDesk":
        from permission_system.forms.desk import FormDesk

        return FormDesk(self.ledger)

    @property
    def steering(self) -> "Steering":
        from permission_system.steering.client import Steering

        return Steering(self.ledger)

    def is_free(self) -> bool:
        """Whether the ledger is open and could be written now with no wait, as an event loop needs."""
        return self._host is not None and self._host.ledger.is_free()

    def close(self) -> None:
        if self._host:
            self._host.close()
        if self._ledger:
            self._ledger.close()


class Seat:
    """One session's place in the ledger, taken at its first prompt, form or turn."""

    def __init__(self, bind: Callable[[], "Binding"]) -> None:
        self._bind = bind
        self._lock = Turnstile("The ledger", most=_LONGEST_OPENING)
        self._taken: tuple[Binding, Turns] | None = None

    @property
    def binding(self) -> "Binding":
        return self._take()[0]

    @property
    def turns(self) -> "Turns":
        return self._take()[1]

    @property
    def current_turn(self) -> "Turn | None":
        return self._taken[1].current if self._taken else None

    def close(self) -> None:
        if self._taken:
            self._taken[0].close()

    def _take(self) -> "tuple[Binding, Turns]":
        with self._lock:
            if self._taken is None:
                from permission_system.steering.turns import Turns

                binding = self._bind()
                self._taken = binding, Turns(binding)
            return self._taken
