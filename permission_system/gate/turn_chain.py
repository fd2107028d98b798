"""The turns that a session's calls belong to: its own, and those of the agents above it, in any process."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from permission_forwarding.folder import Folder
from permission_forwarding.models import TurnFile
from permission_forwarding.requester import ParentGone, ancestors_turns
from permission_system.gate import reasons
from permission_system.gate.context import GateSession
from permission_system.gate.reasons import PARENT_GONE, NoAnswer

if TYPE_CHECKING:
    from permission_system.steering.turns import Turn

STOPPED = NoAnswer("cancelled", reasons.STOPPED)


class TurnStatus(NamedTuple):
    """The nearest turn, and why every call is refused if any turn is stopped or an agent above has ended."""

    turn_id: str | None = None
    refusal: NoAnswer | None = None


_NO_TURN = TurnStatus()


class TurnChain:
    """A session's view of those turns. A Stop of its parent's turn does not reach a `parallel` session."""

    def __init__(
        self, session: GateSession, parent: "TurnChain | None", folder: Folder | None, *, parallel: bool
    ) -> None:
        """`parent` is in this process; `folder` belongs to the nearest agent above in another."""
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
            refusal = PARENT_GONE
        except (OSError, ValueError) as error:
            refusal = NoAnswer("gate_error", f"The parent's turn cannot be read: {error}")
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
            if not skipped and (turn := chain._session.current_turn):
                yield turn
            skipped = chain._parallel
            chain = chain._parent
