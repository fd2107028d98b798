"""What the parts of the gate know of their session and its system, and of a caller that waits. It holds no logic."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from permission_system.concurrency import CancelToken
from permission_system.config.settings import Settings
from permission_system.events.bus import EventBus
from permission_system.gate.call import Call
from permission_system.gate.ui import DialogObserver
from permission_system.plugin_manager.registry import Registry
from permission_system.policy import Policy
from permission_system.policy.files import PolicySettings

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from permission_system.inbox.forms import Forms
    from permission_system.inbox.grants import Grants
    from permission_system.inbox.pending_prompts import PendingPrompt
    from permission_system.inbox.prompts import Inbox
    from permission_system.ledger.database import Ledger
    from permission_system.ledger.owner import OwnedSession
    from permission_system.steering.client import Steering
    from permission_system.steering.turns import Turn


class SystemServices(Protocol):
    """The part of a `PermissionSystem` that its sessions share, and the type of `session.system`."""

    policy: Policy
    settings: Settings
    events: EventBus
    plugins: Registry

    @property
    def ledger(self) -> "Ledger": ...
    @property
    def inbox(self) -> "Inbox": ...
    @property
    def grants(self) -> "Grants": ...
    @property
    def forms(self) -> "Forms": ...
    @property
    def steering(self) -> "Steering": ...
    def has_ledger(self) -> bool: ...


class GateSession(Protocol):
    """The part of a `Session` that its gate uses."""

    system: SystemServices
    id: str
    project: str
    agent: str | None

    @property
    def current_turn(self) -> "Turn | None": ...
    def register(self) -> "OwnedSession": ...
    def child(self, agent: str | None) -> "AbstractContextManager[GateSession]": ...


@dataclass(slots=True)
class Wait:
    """A caller's wait for a decision. The call may be judged, and asked about, several times during it."""

    call: Call  # as it was last judged
    cancel: CancelToken
    loop: "AbstractEventLoop | None" = None  # of an async caller; an async UI runs there
    observer: DialogObserver | None = None
    prompt: "PendingPrompt | None" = None  # the latest, which the next one supersedes


class Ask(NamedTuple):
    """One request for approval, as the gate hands it to a person or a parent."""

    call: Call
    wait: Wait
    revision: str  # of the policies that asked
    settings: PolicySettings
    grants_count: bool = True  # False after an authorizer failed
