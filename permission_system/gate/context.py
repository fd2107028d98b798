"""What the parts of the gate know about a call's surroundings: its system, its session, its caller and its turn."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from permission_forwarding.folder import Folder
from permission_forwarding.models import TurnFile
from permission_forwarding.requester import ParentGone, ancestors_turns
from permission_system.concurrency import CancelToken, Steps
from permission_system.config.settings import Settings
from permission_system.events.bus import EventBus
from permission_system.events.masking import MaskedCall
from permission_system.gate import reasons
from permission_system.gate.call import Call, Decision, PolicyChain
from permission_system.gate.ui import DialogObserver
from permission_system.plugin_manager.registry import Registry
from permission_system.policy import Policy
from permission_system.policy.files import PolicySettings

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from permission_system.gate.listed_session import ListedSession
    from permission_system.inbox.forms import Forms
    from permission_system.inbox.grant_model import Grant
    from permission_system.inbox.grants import Grants
    from permission_system.inbox.models import Edit
    from permission_system.inbox.prompts import Inbox, PendingPrompt
    from permission_system.ledger.database import Ledger
    from permission_system.ledger.owner import OwnedSession
    from permission_system.ledger.undecided import UndecidedCall
    from permission_system.steering.client import Steering
    from permission_system.steering.turns import Turn

STOPPED = reasons.NoAnswer("cancelled", reasons.STOPPED)


class SystemServices(Protocol):
    """The part of a `PermissionSystem` that its sessions share, and the type of `session.system`."""

    policy: Policy
    settings: Settings
    events: EventBus
    plugins: Registry

    @property
    def ledger(self) -> "Ledger":
        """The database that the user's processes share. It is opened on first use."""

    @property
    def inbox(self) -> "Inbox":
        """The prompts of every agent on the ledger, to list and to answer."""

    @property
    def grants(self) -> "Grants":
        """The standing permissions that people have given, to list and to revoke."""

    @property
    def forms(self) -> "Forms":
        """The forms that plugins have published, to list and to submit."""

    @property
    def steering(self) -> "Steering":
        """The sessions of every agent on the ledger, to list, send messages to and stop."""

    def has_ledger(self) -> bool:
        """Whether the ledger exists already, so that using it would not create it."""


class GateSession(Protocol):
    """The part of a `Session` that its gate uses."""

    system: SystemServices
    id: str
    cwd: str
    project: str
    agent: str | None

    @property
    def parent(self) -> "GateSession | None": ...
    @property
    def current_turn(self) -> "Turn | None": ...
    @property
    def is_remote(self) -> bool: ...
    def listed(self) -> "ListedSession": ...
    def owned(self) -> "OwnedSession": ...
    def child(self, agent: str | None) -> "AbstractContextManager[GateSession]": ...


@dataclass(slots=True)
class Wait:
    """A caller's wait for a decision. The call may be judged, and asked about, several times during it."""

    call: Call  # as it was last judged
    cancel: CancelToken
    loop: "AbstractEventLoop | None" = None  # of an async caller; an async UI runs there
    observer: DialogObserver | None = None
    prompt: "PendingPrompt | None" = None  # the latest, which the next one supersedes
    policies: PolicyChain | None = None  # of the session that made the call, if that is in this process
    # How the decision reaches other processes: by the ledger once a person is asked, with its key, or by the parent.
    undecided: "UndecidedCall | None" = None
    is_published: bool = False
    parent_took_it: bool = False
    key: "PresentedKey | None" = None
    grants: "tuple[Grant, ...]" = ()  # of a parent in this system, if they allowed the call
    _masked: tuple[Call, MaskedCall] | None = None

    def masked(self) -> MaskedCall:
        """The call as it may be kept. It is masked once, however often it is judged."""
        call, known = self.call, self._masked
        if not (known and known[0].input is call.input and known[0].value == call.value):
            known = self._masked = call, MaskedCall(call.input, call.value)
        return known[1]


class Ask(NamedTuple):
    """One request for approval, as the gate hands it to a person or a parent."""

    call: Call
    wait: Wait
    revision: str  # of the policies that asked
    settings: PolicySettings
    grants_count: bool = True  # False after an authorizer failed
    approved_by: tuple[str, ...] = ()  # whoever edited the call, if it needs several people
    check_edit: Callable[[Mapping[str, Any]], str | None] | None = None  # why the rules deny an edited input


class PresentedKey(Protocol):
    """A call's key, for the length of one wait. `keys` says where it is kept."""

    def answer_for(self, call: Call) -> Decision | None:
        """What is kept for the call: a reason why it may not run, or an approval of all that it asks."""

    def edit(self) -> "Edit | None":
        """The input that is kept in place of the call's own, as `answer_for` last found it."""

    def ask(self, ask: Ask) -> Steps[Decision | None]:
        """Make sure that a prompt shows the call, and wait if the caller wants to. None means: judge it again."""

    def conclude(self, decision: Decision) -> Steps[Decision | None]:
        """Record what the gate has decided. Returns the decision that stands, or None if the gate must start again."""


class TurnStatus(NamedTuple):
    """The nearest turn, and why every call is refused if any turn is stopped or an agent above has ended."""

    turn_id: str | None = None
    refusal: reasons.NoAnswer | None = None


_NO_TURN = TurnStatus()


class TurnChain:
    """The turns that a session's calls belong to: its own, and those of the agents above it, in any process."""

    def __init__(
        self, session: GateSession, parent: "TurnChain | None", folder: Folder | None, *, parallel: bool
    ) -> None:
        """`parent` is in this process; `folder` belongs to the nearest agent above in another.

        A `parallel` session is not in its parent's turn.
        """
        self._session = session
        self._parallel = parallel
        self._parent = parent
        self._folder: Folder | None = parent._folder if parent else folder
        self.has_parent = bool(parent or folder)

    def state(self, *, other_processes_only: bool = False) -> TurnStatus:
        if not (self.has_parent or self._session.current_turn):
            return _NO_TURN
        here = () if other_processes_only else self._here()
        found: list[tuple[str | None, bool]] = [(turn.id, turn.stopped) for turn in here]
        refusal = None
        try:
            for above in ancestors_turns(self._folder) if self._folder else ():
                found.append((above.turn_id, above.stopped))
        except ParentGone:
            refusal = reasons.PARENT_GONE
        except (OSError, ValueError) as error:
            refusal = reasons.NoAnswer("gate_error", f"The parent's turn cannot be read: {error}")
        turn_id = next((id for id, _ in found if id), None)
        return TurnStatus(turn_id, STOPPED if any(stopped for _, stopped in found) else refusal)

    def to_file(self) -> TurnFile:
        """What subagents in other processes are told. They read the other processes' turns for themselves."""
        turns = list(self._here())
        return TurnFile(
            turn_id=turns[0].id if turns else None,
            stopped=any(turn.stopped for turn in turns),
            parent=str(self._folder.path.absolute()) if self._folder else None,
        )

    def _here(self) -> Iterator["Turn"]:
        chain: TurnChain | None = self
        skipped = False
        while chain:
            if not skipped and (turn := chain._session.current_turn) and not turn.session_closed:
                yield turn
            skipped = chain._parallel
            chain = chain._parent
