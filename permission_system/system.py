"""What a program opens first: one policy, its plugins, its bus, its ledger and its sessions."""

import os
from collections.abc import Container, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from permission_forwarding.models import ParentAddress, find_parent
from permission_hookspecs.tenants import Tenants, checked_tenant, checked_tenants, full_id, tenant_of
from permission_system import config
from permission_system.concurrency import shielded
from permission_system.concurrency.forks import before_fork
from permission_system.concurrency.timeouts import Lazy
from permission_system.config.settings import Settings, load_settings
from permission_system.errors import PermissionSystemError
from permission_system.events.audit import AuditLog
from permission_system.events.bus import EventBus
from permission_system.events.spool import Spool
from permission_system.events.tracing import valid_traceparent
from permission_system.gate.ask_parent import link_by_files
from permission_system.gate.ask_server import find_server
from permission_system.gate.gate import Setup
from permission_system.gate.session_grants import GrantKeys
from permission_system.gate.ui import Ui
from permission_system.ledger.models import checked_name, refusing
from permission_system.plugin_manager.registry import Registry
from permission_system.policy import Policy, find_project
from permission_system.rpc import Rpc
from permission_system.session import Session, Shared, new_session_id

if TYPE_CHECKING:
    from permission_hookspecs.events import FormIdentity
    from permission_system.inbox.form_models import Submission
    from permission_system.inbox.forms import Forms
    from permission_system.inbox.grants import Grants
    from permission_system.inbox.prompts import Inbox
    from permission_system.ledger.database import Ledger
    from permission_system.ledger.owner import Owner
    from permission_system.ledger.services import Services
    from permission_system.ledger.sessions import SessionRow
    from permission_system.ledger.stream import Stream
    from permission_system.steering.client import Steering
    from permission_system.terminals.sending import Terminals


class TenantView(NamedTuple):
    """A system's `inbox`, `forms`, `steering` and `grants`, limited to some tenants.

    `PermissionSystem.within` returns one. Through it, whatever belongs to other tenants seems not to exist.
    """

    tenants: Tenants
    inbox: "Inbox"
    forms: "Forms"
    steering: "Steering"
    grants: "Grants"


class PermissionSystem:
    """The permission gate of one program. Create one, and open a `session` on it for each run of an agent.

    Its sessions share its `policy`, its `plugins` and its event bus, `events`. It also gives access to the prompts,
    grants, forms and sessions of the user's other processes. Those are kept in a database, the ledger, which is opened
    only when it is first needed. Close the system when you are done, or use it in a `with` block.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        plugins: Iterable[object] = (),
        installed_plugins: bool = True,
        ledger: str | None = None,
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        """Creating one loads the settings and the plugins.

        Without a `policy`, it uses the file that `PERMISSION_SYSTEM_POLICY` names, or else the user's and the
        project's policy files. `plugins` are plugin objects to use as well as the installed ones; pass
        `installed_plugins=False` to leave those out. `ledger` is the URL of a database to use in place of the user's
        SQLite file. The variables that name the policy, the ledger and the folders to protect are read from
        `environment`.

        Raises `PluginError` if one of `plugins` cannot be registered, and `PermissionSystemError` if `settings.json`
        cannot be read.
        """
        if not isinstance(policy, Policy | None):
            raise TypeError("policy must be a Policy: use Policy.load(path) or Policy.from_dict(data)")
        named = environment.get(config.POLICY_VARIABLE)
        if policy is None:
            policy = Policy.load(named, environment=environment) if named else Policy.discover(environment=environment)
        self.settings: Settings = load_settings()
        self.events = EventBus(self._open_stream)
        self.plugins = Registry(self.events, self.settings)
        self.plugins.add(plugins)
        if installed_plugins:
            self.plugins.add_installed()
        self.policy: Policy = policy.with_plugins(self.plugins)
        self._ledger_url = ledger or environment.get(config.LEDGER_VARIABLE)
        self._ledger = Lazy(self._open_ledger, inherited=True)
        self._owner = Lazy(self._open_owner)
        for part in (self._ledger, self._owner):  # a forked process could never finish another thread's import
            before_fork(part.finish_opening)
        self._shared = Shared(AuditLog(self.settings.audit_days), Spool(), self._owner, sessions={}, forwarded={})
        self.rpc = Rpc(self.events, self._shared.sessions)
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @shielded
    def close(self) -> None:
        """Close every session, and give listeners and plugins a few seconds to finish. It is safe to call twice."""
        if self._closed:
            return
        self._closed = True
        for session in list(self._shared.sessions.values()):
            session.close()
        self.events.close()
        self.plugins.close()
        for part in (self._owner.opened, self._ledger.opened):
            if part:
                part.close()
        self._shared.audit.close()
        self._shared.spool.close()

    def session(
        self,
        cwd: str | os.PathLike[str] = ".",
        *,
        ui: Ui | Literal["inbox"] | None = None,
        agent: str | None = None,
        id: str | None = None,
        tenant: str | None = None,
        skills: Mapping[str, str | os.PathLike[str]] | None = None,
        environment: Mapping[str, str] = os.environ,
        starts_turns: bool = True,
        policy: Policy | None = None,
        grant_keys: GrantKeys | None = None,
        metadata: Mapping[str, object] | None = None,
    ) -> Session:
        """Open and return a `Session`, for one run of an agent that works in the folder `cwd`.

        `ui` says where calls go that need approval. It is a function that asks a person, or `"inbox"` to let them wait
        in the inbox. Without it, they go to the parent agent or the server that `environment` names. If there is none,
        they are denied.

        `agent` is the agent's name in rules, prompts and the log. `id` is the session's id, which is random by default.
        A `tenant` keeps the session's id, keys and grants apart from those of every other tenant; a subagent always has
        its parent's tenant. `metadata` is repeated in the event of each decision.

        `skills` maps the names of skills to their folders, so that reading in such a folder is also judged as using the
        skill. Pass `starts_turns=False` if the program cannot begin a turn when a steering message arrives. A session
        that acts for another agent can have its own `policy` in place of the system's, and keep its grants under
        `grant_keys`.

        Raises a `Refusal` if `id` or `tenant` is not valid, and `PermissionSystemError` if the system is closed.
        """
        if self._closed:
            raise PermissionSystemError("This PermissionSystem is closed")
        if not (ui is None or ui == "inbox" or callable(ui)):
            raise TypeError(f'ui must be a function, "inbox" or None, not {ui!r}')
        if not isinstance(metadata, Mapping | None):
            raise TypeError(f"metadata must be a mapping, not {type(metadata).__name__}")
        folder = os.path.realpath(cwd)
        address = find_parent(environment, config.forwarding_dir())
        local = checked_name(id, "A session id") if id else new_session_id()
        with refusing("invalid_request", "The session cannot be opened"):
            session_id = checked_name(full_id(_tenant_under(address, tenant), local), "A session id with its tenant")
        project = find_project(folder)
        setup = Setup(
            id=session_id,
            cwd=folder,
            project=project,
            agent=agent or (address.agent if address else None),
            policy=policy or self.policy,
            ui=ui,
            parent=link_by_files(address) if address else None,
            skills=skills or {},
            starts_turns=starts_turns,
            grant_keys=grant_keys,
            named=bool(id),
            metadata=metadata and dict(metadata),
            traceparent=valid_traceparent(environment.get("TRACEPARENT")),
            server=find_server(environment) if ui is None else None,
        )
        return Session(self, self._shared, setup, None)

    @property
    def inbox(self) -> "Inbox":
        """The prompts of all this user's agents, to list and to answer."""
        from permission_system.inbox.prompts import Inbox

        return Inbox(self.ledger)

    @property
    def grants(self) -> "Grants":
        """The standing permissions that people have given, to list and to revoke."""
        from permission_system.inbox.grants import Grants

        return Grants(self.ledger)

    @property
    def forms(self) -> "Forms":
        """The forms that plugins have published, to list, submit and dismiss."""
        from permission_system.inbox.forms import Forms

        return Forms(self.ledger)

    @property
    def steering(self) -> "Steering":
        """The sessions of all this user's agents, to list, send messages to and stop."""
        from permission_system.steering.client import Steering

        return Steering(self.ledger)

    def within(self, tenants: str | Iterable[str] | None) -> TenantView:
        """Return the inbox, forms, sessions and grants as someone who is limited to these tenants may use them.

        Give one tenant's name, several, or None for no limit. Raises a `Refusal` if a name is not valid.
        """
        from permission_system.inbox.forms import Forms
        from permission_system.inbox.grants import Grants
        from permission_system.inbox.prompts import Inbox
        from permission_system.steering.client import Steering

        with refusing("invalid_request", "Not a tenant"):
            limit, ledger = checked_tenants(tenants), self.ledger
        return TenantView(
            limit, Inbox(ledger, limit), Forms(ledger, limit), Steering(ledger, limit), Grants(ledger, limit)
        )

    @property
    def services(self) -> "Services":
        """The status and the saved state of the plugins' services, which `permission-system serve` runs."""
        from permission_system.ledger.services import Services

        return Services(self.ledger)

    def stream(self, after: str | None = None, *, channels: Iterable[str] | None = None) -> "Stream":
        """Return a `Stream` of the events of all this user's processes. Close it, or use it in a `with` block.

        It starts after the cursor `after`, or from now. `channels` limits it to some channels. By default it has every
        broadcast except `permissions:ready`. Calling this opens the ledger.
        """
        from permission_system.ledger.stream import chosen

        return self._open_stream(chosen(channels), after)

    @cached_property
    def terminals(self) -> "Terminals":
        """Types messages into the terminals of running agents, if they are ready for input."""
        from permission_system.terminals.sending import Terminals

        return Terminals(self.plugins.gather("terminal_providers"), self.plugins.gather("terminal_agent_names"))

    def submit_form(
        self,
        identity: "FormIdentity | Mapping[str, object]",
        values: Mapping[str, object],
        *,
        by: str | None = None,
        operation_id: str | None = None,
        wait: float = 30.0,
    ) -> "Submission":
        """Submit values to the form with this identity, and return the result. It is short for `forms.submit`.

        It waits up to `wait` seconds for the plugin's reply. Raises a `Refusal` if the form has closed or the values do
        not fit it.
        """
        return self.forms.submit(identity, values, by=by, operation_id=operation_id, wait=wait)

    @property
    def ledger(self) -> "Ledger":
        """The database that the user's processes share. It is opened on first use."""
        return self._ledger.get()

    def has_ledger(self) -> bool:
        """Return whether the ledger exists already, without opening it. One that a URL names is taken to exist."""
        if ledger := self._ledger.opened:
            return not ledger.is_replaced() or os.path.exists(ledger.backend.where)
        return bool(self._ledger_url) or config.has_ledger()

    def _open_ledger(self) -> "Ledger":
        from permission_system.ledger.database import Ledger

        return Ledger(self._ledger_url)

    def _open_stream(self, channels: Container[str], after: str | None = None) -> "Stream":
        from permission_system.ledger.stream import Stream

        if self._closed:
            raise PermissionSystemError("This PermissionSystem is closed")
        return Stream(self.ledger, after, channels)

    def _open_owner(self) -> "Owner":
        from permission_system.ledger.owner import Owner

        return Owner(self.ledger, self._announce)

    def _announce(self, channel: str, event: object, session_id: str) -> None:
        sessions = self._shared.sessions
        inherited = session_id.removesuffix(f".{os.getpid()}")  # which a forked worker adds when it registers
        self.events.emit(channel, event, sessions.get(session_id) or sessions.get(inherited))


def open_for_server(system: PermissionSystem, setup: Setup, listed: "SessionRow | None") -> Session:
    """A session in which a server settles a remote agent's asks. It joins the agent's own, if that is `listed`."""
    from permission_system.ledger.remote_owners import JoinedSession

    if system._closed:
        raise PermissionSystemError("This PermissionSystem is closed")
    joined = JoinedSession(system._owner.get(), listed) if listed else None
    return Session(system, system._shared, setup._replace(joined=joined), None)


def _tenant_under(parent: ParentAddress | None, named: str | None) -> str | None:
    tenant = None if named is None else checked_tenant(named)
    if parent is None:
        return tenant
    inherited = tenant_of(parent.session_id)
    if tenant not in (None, inherited):
        has = f"the tenant {inherited!r}" if inherited else "no tenant"
        raise ValueError(f"this process is a subagent of a session with {has}, and cannot change that")
    return inherited
