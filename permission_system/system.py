"""The host: one policy, its plugins, its bus and its sessions."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

from permission_forwarding.models import find_parent
from permission_system import config
from permission_system.config.settings import load_settings
from permission_system.errors import PermissionSystemError
from permission_system.events.audit import AuditLog
from permission_system.events.bus import EventBus
from permission_system.gate.ask_parent import link_by_files
from permission_system.gate.ask_server import link_by_http
from permission_system.gate.recorder import Recorder
from permission_system.gate.session_grants import GrantKeys
from permission_system.gate.ui import Ui
from permission_system.gate.wiring import Setup, Shared
from permission_system.ledger.models import checked_name
from permission_system.plugin_manager.registry import Registry
from permission_system.policy import Policy, find_project
from permission_system.rpc import Rpc
from permission_system.session import Session, new_session_id
from permission_system.store import Store

if TYPE_CHECKING:
    from permission_hookspecs.events import FormIdentity
    from permission_system.inbox.form_models import Submission
    from permission_system.inbox.forms import Forms
    from permission_system.inbox.grants import Grants
    from permission_system.inbox.prompts import Inbox
    from permission_system.ledger.database import Ledger
    from permission_system.steering.client import Steering
    from permission_system.terminals.sending import Terminals

POLICY_VARIABLE = config.POLICY_VARIABLE


class PermissionSystem:
    def __init__(
        self,
        policy: Policy | None = None,
        *,
        plugins: Iterable[object] = (),
        installed_plugins: bool = True,
        ledger: str | None = None,
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        """With no policy: the PERMISSION_SYSTEM_POLICY file, else the user's and project's. `ledger` is a URL."""
        if not isinstance(policy, Policy | None):
            raise TypeError("policy must be a Policy: use Policy.load(path) or Policy.from_dict(data)")
        named = environment.get(POLICY_VARIABLE)
        if policy is None:
            policy = Policy.load(named, environment=environment) if named else Policy.discover(environment=environment)
        self.settings = load_settings()
        self.events = EventBus()
        self.plugins = Registry(self.events, self.settings)
        self.plugins.add(plugins)
        if installed_plugins:
            self.plugins.add_installed()
        self.policy = policy.with_plugins(self.plugins)
        self._sessions: dict[str, Session] = {}
        self._audit = AuditLog(self.settings.audit_days)
        self._store = Store(ledger or environment.get(config.LEDGER_VARIABLE), self._announce)
        recorder = Recorder(self._audit, self.events)
        self._shared = Shared(self.policy, self.events, self.plugins, recorder, self._store, self._sessions)
        self.rpc = Rpc(self.events, self._sessions)
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close every session, and give listeners a bounded time to hear of it."""
        if self._closed:
            return
        self._closed = True
        for session in list(self._sessions.values()):
            session.close()
        self.events.close()
        self._store.close()
        self._audit.close()

    def session(
        self,
        cwd: str | os.PathLike[str] = ".",
        *,
        ui: Ui | Literal["inbox"] | None = None,
        agent: str | None = None,
        id: str | None = None,
        skills: Mapping[str, str | os.PathLike[str]] | None = None,
        environment: Mapping[str, str] = os.environ,
        starts_turns: bool = True,
        policy: Policy | None = None,
        grant_keys: GrantKeys | None = None,
    ) -> Session:
        """Open a session. Its asks go to `ui`, else to the parent or server that `environment` names, else nowhere.

        `skills` maps names to folders, so that reading there is also judged as using the skill. Pass
        `starts_turns=False` if the program cannot begin a turn when a steering message arrives.
        """
        if self._closed:
            raise PermissionSystemError("This PermissionSystem is closed")
        if not (ui is None or ui == "inbox" or callable(ui)):
            raise TypeError(f'ui must be a function, "inbox" or None, not {ui!r}')
        folder = os.path.realpath(cwd)
        address = find_parent(environment, config.forwarding_dir())
        named = bool(id)
        id, project = checked_name(id, "A session id") if id else new_session_id(), find_project(folder)
        server = link_by_http(environment, id, project) if ui is None else None
        setup = Setup(
            id=id,
            cwd=folder,
            project=project,
            agent=agent or (address.agent if address else None),
            ui=ui,
            parent=link_by_files(address) if address else server,
            skills=skills or {},
            starts_turns=starts_turns,
            named=named,
        )
        session = Session(self, self._shared._replace(policy=policy or self.policy), setup, None)
        if grant_keys:
            session.parts.granted.stand_in(
                grant_keys.top_agent or id, grant_keys.session, grant_keys.project or project
            )
            session.parts.granted.twins.add(id)
        return session

    @property
    def ledger(self) -> "Ledger":
        return self._store.ledger

    def has_ledger(self) -> bool:
        return self._store.exists()

    @property
    def inbox(self) -> "Inbox":
        """The prompts of all this user's processes: `pending`, `history`, `get`, `answer`."""
        return self._store.inbox

    @property
    def grants(self) -> "Grants":
        return self._store.grants

    @property
    def forms(self) -> "Forms":
        return self._store.forms

    @property
    def steering(self) -> "Steering":
        """The sessions of all this user's processes: `sessions`, `guard`, `steer`, `stop`, `ticket`."""
        return self._store.steering

    @cached_property
    def terminals(self) -> "Terminals":
        from permission_system.terminals.sending import Terminals

        return Terminals(self.plugins.gather("terminal_providers"), self.plugins.gather("terminal_agent_names"))

    def submit_form(
        self, identity: "FormIdentity | Mapping[str, Any]", values: Mapping[str, Any], **options: Any
    ) -> "Submission":
        """Submit to exactly that publication, or raise a `Refusal`."""
        return self.forms.submit(identity, values, **options)

    def _announce(self, channel: str, event: Any, session_id: str) -> None:
        inherited = session_id.removesuffix(f".{os.getpid()}")  # see `Seat`
        self.events.emit(channel, event, self._sessions.get(session_id) or self._sessions.get(inherited))
