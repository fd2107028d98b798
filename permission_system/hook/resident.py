"""The resident process. A hook starts it, and it leaves when it is idle or out of date."""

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
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from permission_system import config
from permission_system.concurrency import in_background
from permission_system.config.settings import Settings, SettingsError, load_settings
from permission_system.errors import PermissionSystemError
from permission_system.hook.connection import HookConnection
from permission_system.hook.open_sessions import HostSessions

_TICK = 0.5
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
    def __init__(self, listener: socket.socket, path: Path) -> None:
        self._listener = listener
        self._folder = path.parent
        self._socket_file = Stamps([path])
        # Installing or removing any package, ours or a plugin, changes the folder that holds them.
        self._setup = Stamps([config.config_dir() / "settings.json", sysconfig.get_path("purelib"), __file__])
        own = [module for name, module in list(sys.modules.items()) if name.startswith(_OWN_PACKAGES)]
        self._code = Stamps(module.__file__ for module in own if module.__file__)
        self._idle_seconds = _settings().hook_idle_ms / 1000
        self._conversations = HostSessions()
        self._callers: set[socket.socket] = set()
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
            self._conversations.close()

    def _should_leave(self, called: bool) -> bool:
        quiet = time.monotonic() - self._last_call
        if called:
            # An editable install changes file by file, which is too many to look at in a burst of calls.
            due = self._setup.changed() or (quiet > _TICK and self._code.changed())
        elif self._socket_file.changed():
            return not self._callers
        else:
            due = quiet > self._idle_seconds
        if not due or self._conversations.hold_something():
            return False
        deadline = time.monotonic() + _TICK
        while self._callers and time.monotonic() < deadline:
            time.sleep(0.005)
        return not (self._callers or self._conversations.hold_something())

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError as error:
            log.error("A hook could not be accepted: %s", error)
            time.sleep(_TICK)
            return
        self._last_call = time.monotonic()
        self._callers.add(connection)
        in_background(self._attend, connection)

    def _attend(self, connection: socket.socket) -> None:
        with connection:
            try:
                caller = HookConnection(connection)
                in_background(caller.watch)
                self._handle(caller)
                caller.ended.result()
            finally:
                self._last_call = time.monotonic()
                self._callers.discard(connection)

    def _handle(self, caller: HookConnection) -> None:
        try:
            self._conversations.handle(caller)
        except (PermissionSystemError, OSError) as error:
            caller.fail(str(error))
        except Exception as error:
            log.exception("An event could not be handled")
            caller.fail(f"{type(error).__name__} in its resident process (see the log in {self._folder})")

    def _keep_house(self) -> None:
        while True:
            time.sleep(_TICK)
            try:
                self._conversations.tick()
            except Exception:
                log.exception("Housekeeping failed")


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
