"""Has the user's service manager keep `serve` running: systemd on Linux, launchd on macOS."""

import os
import plistlib
import re
import shlex
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from permission_forwarding.files import private_dir, write_atomically
from permission_system import config
from permission_system.errors import PermissionSystemError

MARK = "Written by `permission-system service install`, which replaces it when run again."
RESTART_SECONDS = 5

# A service manager does not pass the shell's variables on. These decide what `serve` finds and reaches.
_PATHS = (config.HOME_VARIABLE, config.POLICY_VARIABLE, config.FORWARDING_DIR_VARIABLE, "SSL_CERT_FILE", "TMUX_TMPDIR")
_OTHERS = ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "PATH", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy")
_MANAGER_SECONDS = 60
_UNLOAD_SECONDS = 30


class AutostartError(PermissionSystemError):
    """The service manager cannot be used, or has refused. The message has its words."""


class Autostart(ABC):
    """The one file that makes a service manager run `serve`, and the manager's commands for it."""

    file: Path
    log: str  # the command that shows what `serve` has logged

    def install(self, serve_options: Sequence[str]) -> None:
        """Start `serve` now, in place of one that was installed before, and at each login. A failure is undone."""
        before = self._ours()
        # With -I, no file or variable of the user's can stand in for our code.
        command = [sys.executable, "-I", "-m", "permission_system", "serve", *serve_options]
        if subprocess.run([*command[:4], "--version"], capture_output=True).returncode:
            raise AutostartError(
                "The service runs with `python -I`, which does not find this installation. "
                "Install permission-system in a virtual environment, or with pipx or uv."
            )
        content = self.content(command, _carried_variables())
        self.file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.file, content)  # owner-only, as a ledger's URL may hold a password
        try:
            self._start()
        except AutostartError:
            with suppress(AutostartError):
                if before is None:
                    self._stop()
                else:
                    write_atomically(self.file, before)
                    self._start()
            if before is None:
                self.file.unlink()
            raise

    def uninstall(self) -> bool:
        """False if it was not installed."""
        if self._ours() is None:
            return False
        self._stop()
        self.file.unlink()
        self._forget()
        return True

    def _ours(self) -> bytes | None:
        try:
            content = self.file.read_bytes()
        except FileNotFoundError:
            return None
        if MARK.encode() not in content:
            raise AutostartError(f"{self.file} was not written by this command, and is left alone. Move it away first.")
        return content

    @abstractmethod
    def content(self, command: Sequence[str], variables: Mapping[str, str]) -> bytes: ...

    @abstractmethod
    def state(self) -> str:
        """`running`, or else the manager's own words."""

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _stop(self) -> None: ...

    @abstractmethod
    def _forget(self) -> None:
        """The file is gone."""


class SystemdUnit(Autostart):
    def __init__(self) -> None:
        self.file = config.systemd_unit()
        self.log = f"journalctl --user -u {self.file.name}"

    def content(self, command: Sequence[str], variables: Mapping[str, str]) -> bytes:
        if re.search(r"""["'\\$]""", command[0]) or not command[0].isprintable():
            command = ["/bin/sh", "-c", 'exec "$@"', "sh", *command]  # systemd takes these only in an argument
        lines = [
            f"# {MARK}",
            "[Unit]",
            "Description=permission-system: the inbox and the plugins' services",
            "StartLimitIntervalSec=0",
            "",
            "[Service]",
            f"ExecStart={' '.join(_quoted(word.replace('$', '$$')) for word in command)}",
            *(f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items()),
            "# The address that it prints holds a token, which must stay out of the journal.",
            "StandardOutput=null",
            "StandardError=journal",
            f"SyslogIdentifier={config.APP}",
            "Restart=always",
            f"RestartSec={RESTART_SECONDS}",
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        return "".join(f"{line}\n" for line in lines).encode()

    def state(self) -> str:
        shown = _run("systemctl", "--user", "show", "--property=SubState", "--value", self.file.name).strip()
        return {"auto-restart": "restarting", "dead": "stopped"}.get(shown, shown)

    def _start(self) -> None:
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", self.file.name)
        _run("systemctl", "--user", "restart", self.file.name)

    def _stop(self) -> None:
        _run("systemctl", "--user", "disable", "--now", self.file.name)

    def _forget(self) -> None:
        _run("systemctl", "--user", "daemon-reload")


class LaunchdAgent(Autostart):
    def __init__(self) -> None:
        self.file = config.launchd_agent()
        self._log_file = config.state_dir() / "serve.log"
        self.log = f"tail {shlex.quote(str(self._log_file))}"
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{config.APP}"

    def content(self, command: Sequence[str], variables: Mapping[str, str]) -> bytes:
        """With no `StandardOutPath`, the address that holds a token is discarded."""
        job = {
            "Label": config.APP,
            "ProgramArguments": list(command),
            "EnvironmentVariables": dict(variables),
            "StandardErrorPath": str(self._log_file),
            "RunAtLoad": True,
            "KeepAlive": True,
            "ThrottleInterval": RESTART_SECONDS,
        }
        try:
            return plistlib.dumps(job).replace(b"<plist", f"<!-- {MARK} -->\n<plist".encode(), 1)
        except ValueError as error:
            raise AutostartError(f"A path, option or variable cannot be written to {self.file}: {error}") from None

    def state(self) -> str:
        found = re.search(r"^\s*state = (.+)", self._printed() or "", re.MULTILINE)
        return found[1] if found else "stopped"

    def _start(self) -> None:
        self._stop()
        private_dir(self._log_file.parent)
        _run("launchctl", "enable", self._target)
        _run("launchctl", "bootstrap", self._domain, str(self.file))

    def _stop(self) -> None:
        """`bootout` returns before the job is gone, and until then it cannot be loaded again."""
        with suppress(AutostartError):  # it is not loaded, or is on its way out
            _run("launchctl", "bootout", self._target)
        deadline = time.monotonic() + _UNLOAD_SECONDS
        while self._printed() is not None:
            if time.monotonic() > deadline:
                raise AutostartError(f"launchd has not unloaded {self._target} after {_UNLOAD_SECONDS} s")
            time.sleep(0.2)

    def _forget(self) -> None:
        """launchd keeps nothing of a job that is unloaded."""

    def _printed(self) -> str | None:
        with suppress(AutostartError):
            return _run("launchctl", "print", self._target)
        return None


def for_this_machine() -> Autostart:
    return LaunchdAgent() if sys.platform == "darwin" else SystemdUnit()


def _carried_variables() -> dict[str, str]:
    """With absolute paths, because the service has another working folder."""
    carried = {name: os.path.abspath(os.path.expanduser(path)) for name in _PATHS if (path := os.environ.get(name))}
    if url := os.environ.get(config.LEDGER_VARIABLE):
        carried[config.LEDGER_VARIABLE] = config.anchored_ledger_url(url, os.getcwd())
    return carried | {name: value for name in _OTHERS if (value := os.environ.get(name))}


def _quoted(word: str) -> str:
    """One word of a unit file, in which nothing is an escape, a specifier or the end of the line."""
    escaped = re.sub(
        r'["\\\x00-\x1f\x7f\udc80-\udcff]', lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", word.replace("%", "%%")
    )
    return escaped if re.fullmatch(r"[\w/.:=-]+", escaped, re.ASCII) else f'"{escaped}"'


def _run(*command: str) -> str:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_MANAGER_SECONDS,
        )
    except FileNotFoundError:
        raise AutostartError(
            f"{command[0]} is not installed. Have this machine's own service manager run: permission-system serve"
        ) from None
    except subprocess.TimeoutExpired:
        raise AutostartError(f"`{shlex.join(command)}` has not ended after {_MANAGER_SECONDS} s") from None
    if done.returncode:
        raise AutostartError(f"`{shlex.join(command)}` failed: {done.stderr.strip() or f'status {done.returncode}'}")
    return done.stdout
