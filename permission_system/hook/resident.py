"""The resident process, which holds the hosts' sessions. A hook starts it, and it leaves when idle or out of date."""

import logging
import os
import resource
import select
import signal
import socket
import sys
import sysconfig
import threading
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from permission_forwarding.models import find_parent
from permission_hookspecs.tenants import full_id, tenant_of
from permission_system import config
from permission_system.concurrency import in_background
from permission_system.config.settings import Settings, SettingsError, load_settings
from permission_system.errors import PermissionSystemError
from permission_system.hook.agent_host import HookReply
from permission_system.hook.handling import HookHandler
from permission_system.hook.request import HookConnection, HookRequest
from permission_system.hook.sessions import HostSession
from permission_system.policy import find_project
from permission_system.policy.hosts import HOSTS
from permission_system.system import PermissionSystem

MOST_SESSIONS = 256

_TICK = 0.5
_SPARE_SYSTEMS = 8
_OWN_PACKAGES = ("permission_system", "permission_hookspecs", "permission_forwarding")

log = logging.getLogger("permission_system.hook")


class Stamps:
    """Tells whether any of some files has been written, replaced, made or removed since."""

    def __init__(self, paths: Iterable[str | Path]) -> None:
        self._stamps = {path: self._stamp(path) for path in paths}

    def changed(self) -> bool:
        return any(self._stamp(path) != stamp for path, stamp in self._stamps.items())

    @staticmethod
    def _stamp(path: str | Path) -> tuple[int, ...]:
        try:
            status = os.stat(path)
        except OSError:
            return ()
        return status.st_ino, status.st_mtime_ns, status.st_size


class Resident:
    """Accepts the hooks' connections, each on a thread of its own, and decides when to leave."""

    def __init__(self, listener: socket.socket, path: Path) -> None:
        self._listener = listener
        self._folder = path.parent
        self._socket_file = Stamps([path])
        # Installing or removing any package, ours or a plugin, changes the folder that holds them.
        self._setup = Stamps([config.settings_file(), sysconfig.get_path("purelib"), __file__])
        _ = HOSTS.built_in  # loaded now, so that their files are watched too
        own = [module for name, module in list(sys.modules.items()) if name.startswith(_OWN_PACKAGES)]
        self._code = Stamps(module.__file__ for module in own if module.__file__)
        self._idle_seconds = _settings().hook_idle_ms / 1000
        self._sessions = HostSessions()
        self._clients: set[socket.socket] = set()
        self._last_call = time.monotonic()

    def serve(self) -> None:
        threading.Thread(target=self._keep_house, daemon=True).start()
        try:
            while True:
                called = bool(select.select([self._listener], [], [], _TICK)[0])
                if self._should_leave(called):
                    return
                if called:
                    self._accept()
        finally:
            self._listener.close()  # the hooks that queue on it start the next one, once the lock is free
            self._sessions.close()

    def _should_leave(self, called: bool) -> bool:
        quiet = time.monotonic() - self._last_call
        if called:
            # An editable install changes file by file, which is too many to look at in a burst of calls.
            due = self._setup.changed() or (quiet > _TICK and self._code.changed())
        elif self._socket_file.changed():
            return not self._clients
        else:
            due = quiet > self._idle_seconds and not self._sessions.can_be_woken()
        if not due or self._sessions.hold_something():
            return False
        deadline = time.monotonic() + _TICK
        while self._clients and time.monotonic() < deadline:
            time.sleep(0.005)
        return not (self._clients or self._sessions.hold_something())

    def _accept(self) -> None:
        try:
            client, _ = self._listener.accept()
        except OSError as error:
            log.error("A hook could not be accepted: %s", error)
            time.sleep(_TICK)
            return
        self._last_call = time.monotonic()
        self._clients.add(client)
        in_background(self._attend, client)

    def _attend(self, client: socket.socket) -> None:
        with client:
            try:
                connection = HookConnection(client)
                in_background(connection.watch)
                self._handle(connection)
                connection.ended.result()
            finally:
                self._last_call = time.monotonic()
                self._clients.discard(client)

    def _handle(self, connection: HookConnection) -> None:
        try:
            self._sessions.handle(connection)
        except (PermissionSystemError, OSError) as error:
            connection.fail(str(error))
        except Exception as error:
            log.exception("An event could not be handled")
            connection.fail(f"{type(error).__name__} in its resident process (see the log in {self._folder})")

    def _keep_house(self) -> None:
        while True:
            time.sleep(_TICK)
            try:
                self._sessions.tick()
            except Exception:
                log.exception("Housekeeping failed")


class HostSessions:
    """All the hosts' sessions that the resident process serves."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._systems = Systems()
        self._open: dict[str, tuple[object, HostSession]] = {}  # with what it was opened for; latest used last

    def handle(self, connection: HookConnection) -> None:
        request = HookRequest(connection)
        if request.kind == "end" and not request.event.agent_id:
            self._end(request)
            request.reply(HookReply())
            return
        host_session = self._enter(request)
        try:
            HookHandler(host_session, request).run()
        finally:
            host_session.requests.discard(request)

    def hold_something(self) -> bool:
        return any(each.holds_something() for each in self._all())

    def can_be_woken(self) -> bool:
        """Whether some agent's terminal is known, so that a message could reach it however long it has been idle."""
        return any(each.typist.has_terminal for each in self._all())

    def tick(self) -> None:
        for host_session in self._all():
            if host_session.process.has_ended():
                with self._lock:
                    if host_session.process.has_ended() and not host_session.closed:
                        self._close(host_session.main.session.id)
            else:
                host_session.tick()

    def close(self) -> None:
        with self._lock:
            for session_id in list(self._open):
                self._close(session_id)
            self._systems.close()

    def _all(self) -> list[HostSession]:
        return [host_session for _, host_session in list(self._open.values())]

    def _end(self, request: HookRequest) -> None:
        with self._lock:
            self._close(id := _session_id(request))
            # Also those given before this process started.
            if (system := self._systems.get(request.variables, request.connection.folder)).has_ledger():
                system.grants.drop_session(id)

    def _enter(self, request: HookRequest) -> HostSession:
        """The session that the event belongs to. One that was opened for other surroundings is opened afresh."""
        variables = request.variables
        id = _session_id(request)
        parent = find_parent(variables, config.forwarding_dir())
        server = variables.get(config.SERVER_VARIABLE, "").strip()
        with self._lock:
            system = self._systems.get(variables, request.connection.folder)
            surroundings = (request.host, system, parent, server, variables.get(config.TOKEN_VARIABLE))
            opened_for, host_session = self._open.get(id, (None, None))
            if host_session and opened_for == surroundings and _is_same_project(host_session, request.root):
                del self._open[id]
            else:
                self._close(id)
                self._make_room()
                session = system.session(
                    request.root,
                    ui=None if parent or server else "inbox",
                    agent=(parent and parent.agent) or request.host.name,
                    id=id,
                    environment={name: value for name, value in variables.items() if name != "TRACEPARENT"},
                    starts_turns=False,
                )
                host_session = HostSession(request, session)
                self._systems.prune({system, *(each.main.session.system for each in self._all())})
            self._open[id] = surroundings, host_session
            host_session.receive(request)
            return host_session

    def _make_room(self) -> None:
        if len(self._open) >= MOST_SESSIONS:
            spare = next((each for each in self._all() if not (each.requests or each.holds_something())), None)
            if spare is None:
                raise PermissionSystemError(f"the limit of {MOST_SESSIONS} sessions with something waiting is reached")
            self._close(spare.main.session.id)

    def _close(self, session_id: str) -> None:
        if found := self._open.pop(session_id, None):
            found[1].close()


def _session_id(request: HookRequest) -> str:
    """A host that runs as a subagent has its parent's tenant."""
    parent = find_parent(request.variables, config.forwarding_dir())
    return full_id(tenant_of(parent.session_id if parent else None), request.session_id)


def _is_same_project(host_session: HostSession, root: str) -> bool:
    return root == host_session.root or find_project(root) == host_session.main.session.project


class Systems:
    """A `PermissionSystem` for each policy, ledger and set of protected folders that hooks name. Not thread-safe."""

    def __init__(self) -> None:
        self._built: dict[tuple[tuple[str, str], ...], PermissionSystem] = {}

    def get(self, variables: Mapping[str, str], folder: str) -> PermissionSystem:
        moving = [host.folder_variable for host in (HOSTS.built_in | HOSTS.added().items).values()]
        paths = [name for name in (config.POLICY_VARIABLE, config.FORWARDING_DIR_VARIABLE, *moving) if name]
        named = {
            name: os.path.join(folder, os.path.expanduser(variables[name])) for name in paths if variables.get(name)
        }
        if url := variables.get(config.LEDGER_VARIABLE):
            named[config.LEDGER_VARIABLE] = config.anchored_ledger_url(url, folder)
        key = tuple(named.items())
        if key not in self._built:
            self._built[key] = PermissionSystem(environment=os.environ | named)
        return self._built[key]

    def prune(self, in_use: Collection[object]) -> None:
        spare = [key for key, system in self._built.items() if system not in in_use]
        for key in spare[:-_SPARE_SYSTEMS]:
            self._built.pop(key).close()

    def close(self) -> None:
        for system in self._built.values():
            system.close()


def _settings() -> Settings:
    try:
        return load_settings()
    except SettingsError:
        return Settings()  # each call is refused with the cause until the file changes


def main() -> None:
    stem, listener, lock = sys.argv[1], *map(int, sys.argv[2:])
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with suppress(ValueError, OSError):  # each waiting hook takes a descriptor
        resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    for descriptor in (listener, lock):
        os.set_inheritable(int(descriptor), False)
    Path(f"{stem}.lock").write_text(f"{os.getpid()}\n")
    Resident(socket.socket(fileno=int(listener)), Path(f"{stem}.sock").absolute()).serve()


if __name__ == "__main__":
    main()
