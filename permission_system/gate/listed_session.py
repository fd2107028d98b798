"""A session once it is listed, so that people can steer it and fill in its forms: in a ledger, or at a server."""

from typing import TYPE_CHECKING, Protocol

from permission_system.ledger.models import Guard
from permission_system.ledger.owner import OwnedSession
from permission_system.steering.client import Steering
from permission_system.steering.models import Message, StopRequest, StopResult, Ticket
from permission_system.steering.turns import TurnKeeper, Turns

if TYPE_CHECKING:
    from permission_system.inbox.form_models import Description
    from permission_system.inbox.forms import OnSubmit, Publication


class ListedSession(Protocol):
    """A `LedgerSession` or a `RemoteSession`. `Session` says what the methods do."""

    @property
    def owned(self) -> OwnedSession | None:
        """This process's hold on it in the ledger. None if a server lists it."""

    @property
    def turns(self) -> TurnKeeper: ...
    def guard(self) -> Guard: ...
    def steer(self, message: Message, by: str | None) -> Ticket: ...
    def stop(self, request: StopRequest, seconds: float, by: str | None) -> StopResult: ...
    def publish_form(
        self,
        plugin_id: str,
        surface_id: str,
        schema: "Description",
        on_submit: "OnSubmit | None",
        timeout: float | None,
    ) -> "Publication": ...
    def close(self) -> None: ...


class LedgerSession:
    """A session that is listed in the ledger of its own system."""

    def __init__(self, owned: OwnedSession, steering: Steering) -> None:
        self.owned = owned
        self.turns = Turns(owned)
        self._steering = steering

    def guard(self) -> Guard:
        return self._steering.guard(self.owned.session_id)

    def steer(self, message: Message, by: str | None) -> Ticket:
        return self._steering.steer(self.owned.session_id, **dict(message), by=by)

    def stop(self, request: StopRequest, seconds: float, by: str | None) -> StopResult:
        return self._steering.stop(self.owned.session_id, **dict(request), wait=seconds, by=by)

    def publish_form(
        self,
        plugin_id: str,
        surface_id: str,
        schema: "Description",
        on_submit: "OnSubmit | None",
        timeout: float | None,
    ) -> "Publication":
        from permission_system.inbox.forms import publish_form

        return publish_form(self.owned, plugin_id, surface_id, schema, on_submit=on_submit, timeout=timeout)

    def close(self) -> None:
        self.owned.close()
