"""Puts together the parts behind one session."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from permission_hookspecs import UiPromptEvent, channels
from permission_system.events.bus import EventBus
from permission_system.gate.ask_parent import AskParent, Link
from permission_system.gate.ask_person import AskPerson, Dialogs
from permission_system.gate.gate import Gate
from permission_system.gate.granted import Granted
from permission_system.gate.inquiries import Inquiries
from permission_system.gate.policy_chain import PolicyChain, policies_for_child
from permission_system.gate.recorder import Recorder
from permission_system.gate.route import RefuseAsk, Route
from permission_system.gate.subagents import Subagents
from permission_system.gate.turn_chain import TurnChain
from permission_system.gate.ui import Ui
from permission_system.plugin_manager.registry import Registry
from permission_system.policy import Policy
from permission_system.store import Seat, Store

if TYPE_CHECKING:
    from permission_system.ledger.owner import OwnedSession


class Shared(NamedTuple):
    """What all the sessions of one system have in common."""

    policy: Policy
    bus: EventBus
    plugins: Registry
    recorder: Recorder
    store: Store
    sessions: dict[str, Any]  # the open ones, by id


class Setup(NamedTuple):
    """What a session was opened with."""

    id: str
    cwd: str
    project: str
    agent: str | None
    ui: Ui | Literal["inbox"] | None
    parent: Link | None
    skills: Mapping[str, str | os.PathLike[str]]
    starts_turns: bool
    named: bool = False  # the caller chose the id, so an earlier session may have kept grants under it


class Parts:
    def __init__(self, shared: Shared, setup: Setup, session: object, above: "Parts | None") -> None:
        """`above` belongs to a parent in the same process."""
        self._shared = shared
        self.store = shared.store
        store, parent, ui = shared.store, setup.parent, setup.ui
        self.judge = PolicyChain(
            shared.policy, setup.project, parent.inherit if parent else list, setup.skills, shared.plugins
        )
        self.granted = Granted(store, setup.id, setup.project, top_level=parent is None, asks_here=ui is not None)
        self.is_listed = False  # in the ledger

        def bind(suffix: str = "") -> "OwnedSession":
            self.is_listed = True
            return store.host.open_session(
                setup.id + suffix,
                agent=setup.agent,
                cwd=setup.cwd,
                project=setup.project,
                starts_turns=setup.starts_turns,
            )

        self.seat = Seat(bind)
        self.turns: TurnChain = TurnChain(
            lambda: self.seat.current_turn,
            above.turns if above else None,
            lambda: above is not None and setup.id in above.granted.twins,
            parent.folder if parent else None,
        )
        self.has_ui = ui is not None
        own_ui = ui if callable(ui) else None
        self.dialogs = Dialogs(own_ui, store, self.asks_without_waiting) if self.has_ui or parent else None

        def announce(event: UiPromptEvent) -> None:
            shared.bus.emit_and_wait(channels.UI_PROMPT, event, session)

        route: Route = RefuseAsk()
        if ui is not None and self.dialogs:
            route = AskPerson(self.dialogs, lambda: self.seat.binding, self.granted, self._revision_shown, announce)
        elif parent:
            route = AskParent(parent, self.granted, shared.recorder.forwarded)
        self.gate = Gate(self.judge, self.granted, route, self.turns, shared.plugins, shared.recorder, session)
        self.inquiries: Inquiries = Inquiries(
            session,
            self.dialogs,
            self.seat,
            store,
            above.inquiries if above else None,
            None if self.has_ui else parent,
            self.gate.waiting,
            lambda: shared.policy.settings(setup.project),
        )
        self.subagents = Subagents(
            setup.id,
            setup.agent,
            self.turns,
            lambda: policies_for_child(self.judge.rulers, setup.agent),
            self.gate.settle,
            self.inquiries,
            self.gate.running_loop,
        )

    def _revision_shown(self) -> str:
        """What an open prompt is checked against. A Stop in another process outdates it, as a new policy does."""
        return "refused" if self.turns.state(other_processes_only=True).refusal else self.judge.revision()

    def asks_without_waiting(self) -> bool:
        """Whether nothing on the way to a listed prompt can block: no parent, no plugin, no busy ledger."""
        _, bus, plugins, _, store, _ = self._shared
        takes_part = plugins.describers or plugins.implementations("permissions_authorize")
        return self.has_ui and not takes_part and not bus.has_listeners(channels.UI_PROMPT) and store.is_free()
