"""All the hosts' sessions that one resident process serves."""

import threading
from typing import TYPE_CHECKING

from permission_forwarding.models import find_parent
from permission_system import config
from permission_system.errors import PermissionSystemError
from permission_system.gate.ask_server import SERVER_VARIABLE, TOKEN_VARIABLE
from permission_system.hook.connection import HookConnection
from permission_system.hook.events import HookReply
from permission_system.hook.handling import handle
from permission_system.hook.request import HookRequest
from permission_system.hook.sessions import HostSession
from permission_system.hook.systems import Systems
from permission_system.policy import find_project

if TYPE_CHECKING:
    pass

MOST_SUBAGENTS = 64
MOST_CALLS = 256

_RESTATE_SECONDS = 60


MOST_SESSIONS = 256


class HostSessions:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._systems = Systems()
        self._open: dict[str, tuple[object, HostSession]] = {}  # with what it was opened for; latest used last

    def handle(self, caller: HookConnection) -> None:
        visit = HookRequest(caller)
        if visit.kind == "end" and not visit.event.agent_id:
            self._end(visit)
            visit.reply(HookReply())
            return
        conversation = self._enter(visit)
        try:
            handle(conversation, visit)
        finally:
            conversation.visits.discard(visit)

    def hold_something(self) -> bool:
        return any(conversation.holds_something() for conversation in self._all())

    def tick(self) -> None:
        for conversation in self._all():
            if conversation.process.has_ended():
                with self._lock:
                    if conversation.process.has_ended() and not conversation.closed:
                        self._close(conversation.session.id)
            else:
                conversation.tick()

    def close(self) -> None:
        with self._lock:
            for session_id in list(self._open):
                self._close(session_id)
            self._systems.close()

    def _all(self) -> list[HostSession]:
        return [conversation for _, conversation in list(self._open.values())]

    def _end(self, visit: HookRequest) -> None:
        with self._lock:
            self._close(visit.session_id)
            # Also those given before this process started.
            self._systems.get(visit.variables, visit.caller.folder).grants.drop_session(visit.session_id)

    def _enter(self, visit: HookRequest) -> HostSession:
        """The session that the event belongs to. One that was opened for other surroundings is opened afresh."""
        variables, id = visit.variables, visit.session_id
        parent = find_parent(variables, config.forwarding_dir())
        server = variables.get(SERVER_VARIABLE, "").strip()
        with self._lock:
            system = self._systems.get(variables, visit.caller.folder)
            surroundings = (visit.host, system, parent, server, variables.get(TOKEN_VARIABLE))
            opened_for, conversation = self._open.get(id, (None, None))
            if conversation and opened_for == surroundings and _is_same_project(conversation, visit.root):
                del self._open[id]
            else:
                self._close(id)
                self._make_room()
                session = system.session(
                    visit.root,
                    ui=None if parent or server else "inbox",
                    agent=(parent and parent.agent) or visit.host.name,
                    id=id,
                    environment=variables,
                    starts_turns=False,
                )
                conversation = HostSession(visit, session)
                self._systems.prune({system, *(each.session.system for each in self._all())})
            self._open[id] = surroundings, conversation
            conversation.receive(visit)
            return conversation

    def _make_room(self) -> None:
        if len(self._open) >= MOST_SESSIONS:
            spare = next((each for each in self._all() if not (each.visits or each.holds_something())), None)
            if spare is None:
                raise PermissionSystemError(f"the limit of {MOST_SESSIONS} sessions with something waiting is reached")
            self._close(spare.session.id)

    def _close(self, session_id: str) -> None:
        if found := self._open.pop(session_id, None):
            found[1].close()


def _is_same_project(conversation: HostSession, root: str) -> bool:
    return root == conversation.root or find_project(root) == conversation.session.project
