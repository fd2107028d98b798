"""The built-in kinds of terminal: panes of a tmux server, and pseudo-terminals that the calling program holds."""

import os
import re
import secrets
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from permission_hookspecs.terminals import Binding, Observation, Process, SendResult
from permission_system.errors import TerminalError, UnknownTerminal
from permission_system.terminals import processes
from permission_system.terminals.input_line import cursor_in

if TYPE_CHECKING:
    from permission_system.terminals.master import Master

Send = Callable[[str], SendResult]
OnOutput = Callable[[bytes], object]

# Pane ids and tty names are reused. These four together are not.
_IDENTITY = "#{pid}/#{start_time}/#{pane_id}/#{pane_pid}"
# A paste into a dead pane can crash the server; the other states lose it or copy it to other panes.
_HINDRANCES = "#{pane_dead}#{?pane_in_mode,1,0}#{pane_input_off}#{pane_synchronized}"
_STATE = f"{_IDENTITY}/{_HINDRANCES}"
_TITLE = "#{?#{==:#{pane_title},#{host}},,#{pane_title}}"  # the host's name stands in until a program sets one
_PLACE = "#{pane_height} #{cursor_y} #{cursor_x}"
_LINK = re.compile(r"\x1b\]8;[^\x1b]*\x1b\\|[\x0e\x0f]")  # with colours come hyperlinks and shifts of character set

_TARGET = re.compile(r"(?P<id>[%@]\d+)|(?P<session>[^:;\0]+)(:(?P<window>[^:;.\0]*)(?P<pane>\.\d+)?)?")


class LocalProvider(ABC):
    """A terminal on this machine. Only its foreground counts, for suspended and background agents are on it too."""

    @abstractmethod
    def foreground_group(self, binding: Binding) -> int | None: ...

    def foreground(self, binding: Binding) -> Process | None:
        group = self.foreground_group(binding)
        leader = processes.in_group(group, group) if group else None
        return Process(leader.argv, leader.pid) if leader else None

    def confirm(self, binding: Binding) -> list[Process]:
        return [Process(member.argv, member.pid) for member in processes.members(self.foreground_group(binding))]


class TmuxProvider(LocalProvider):
    """Reaches tmux panes. With no socket, the server is the one that `tmux` itself would use."""

    name = "tmux"

    def __init__(self, socket: str | os.PathLike[str] | None = None, *, program: str = "tmux") -> None:
        self._command = [program, "-u", *(["-S", os.fspath(socket)] if socket is not None else [])]
        self._paste = "paste-buffer -dr"

    def bind(self, target: str) -> Binding | None:
        exact = ["-t", _exact(target)]
        try:
            # display-message falls back to some other pane when its target is missing; list-panes fails first.
            found = self._run(
                ["list-panes", *exact, "-F", ""],
                ["display-message", "-p", *exact, f"{_IDENTITY} #{{pane_id}} #{{pane_tty}} #{{version}}"],
            )
        except FileNotFoundError:
            raise TerminalError("tmux is not installed, or is not on the PATH.") from None
        except subprocess.TimeoutExpired:
            raise TerminalError("The tmux server does not answer.") from None
        except subprocess.CalledProcessError as error:
            complaint = error.stderr.decode(errors="replace").strip()
            raise UnknownTerminal(f"There is no tmux pane {target!r}: {complaint}") from None
        identity, pane, tty, version = found.strip("\n").split(" ", 3)
        # From 3.7, tmux spells out the ESC of our brackets unless given -S, which older servers reject.
        older = [int(part) for part in re.findall(r"\d+", version)] < [3, 7]
        self._paste = "paste-buffer -dr" if older else "paste-buffer -drS"
        return Binding(pane, identity, tty)

    def holds(self, binding: Binding) -> bool:
        # A pane's process loses its terminal when the pane goes, so this needs no call to the server.
        return self.foreground_group(binding) is not None

    def foreground_group(self, binding: Binding) -> int | None:
        return processes.foreground_group(int(binding.pty_id.rpartition("/")[2]))

    def observe(self, binding: Binding) -> Observation | None:
        state, title, place, screens = self._run(
            ["display-message", "-p", "-t", binding.target, f"{_STATE}\n{_TITLE}\n{_PLACE}"],
            ["capture-pane", "-p", "-e", "-t", binding.target],
            ["capture-pane", "-p", "-J", "-t", binding.target],
        ).split("\n", 3)
        if state != _writable(binding):
            return None
        height, row, column = map(int, place.split())
        *coloured, screen = screens.split("\n", height)
        cursor = cursor_in(_LINK.sub("", "\n".join(coloured)), row, column)
        return Observation(title, screen, self.foreground_group(binding), cursor=cursor)

    def write(self, binding: Binding, data: bytes) -> bool:
        """The server runs the comparison and the paste with nothing in between. The text travels on stdin."""
        buffer = f"permission-system-{secrets.token_hex(8)}"
        unchanged = f"#{{==:{_STATE},{_writable(binding)}}}"
        paste = f"{self._paste} -b {buffer} -t {binding.target} ; display-message -p pasted"
        reply = self._run(
            ["load-buffer", "-b", buffer, "-"],
            ["if-shell", "-F", "-t", binding.target, unchanged, paste, f"delete-buffer -b {buffer}"],
            data=data,
        )
        return reply == "pasted\n"

    def _run(self, *commands: list[str], data: bytes = b"") -> str:
        words = [word for command in commands for word in (*command, ";")]
        done = subprocess.run([*self._command, *words[:-1]], input=data, capture_output=True, check=True, timeout=10)
        return done.stdout.decode(errors="replace")


def _writable(binding: Binding) -> str:
    return f"{binding.pty_id}/0000"


def _exact(target: str) -> str:
    """Left to itself, tmux takes `work` to mean `workshop` once `work` has gone."""
    parts = _TARGET.fullmatch(target)
    if parts is None:
        raise UnknownTerminal(f"{target!r} names no tmux pane. Give a pane id, such as %3, or SESSION:WINDOW.PANE.")
    if parts["id"]:
        return target
    window = f"={parts['window']}" if parts["window"] else ""
    return f"={parts['session'].removeprefix('=')}:{window}{parts['pane'] or ''}"


class PtyProvider(LocalProvider):
    """Reaches the pseudo-terminals that `Terminals.hold` was given, by their names."""

    name = "pty"

    def __init__(self) -> None:
        self._masters: dict[str, Master] = {}
        self._lock = threading.Lock()

    def attach(self, target: str, descriptor: int, on_output: OnOutput | None, *, replace: bool) -> None:
        from permission_system.terminals.master import Master  # it needs an extra, which tmux does not

        with self._lock:
            old = self._masters.get(target)
            if (old is not None) != replace:
                raise TerminalError(f"The terminal {target!r} is {'closed' if replace else 'held already'}.")
            self._masters[target] = Master(descriptor, on_output)
        if old:
            old.close()

    def detach(self, target: str) -> None:
        with self._lock:
            master = self._masters.pop(target, None)
        if master:
            master.close()

    def bind(self, target: str) -> Binding | None:
        master = self._masters.get(target)
        return Binding(target, master.id, master.tty) if master else None

    def holds(self, binding: Binding) -> bool:
        return self._master(binding) is not None

    def foreground_group(self, binding: Binding) -> int | None:
        return master.foreground_group() if (master := self._master(binding)) else None

    def observe(self, binding: Binding) -> Observation | None:
        return master.observe() if (master := self._master(binding)) else None

    def write(self, binding: Binding, data: bytes) -> bool:
        return master.write(data) if (master := self._master(binding)) else False

    def _master(self, binding: Binding) -> "Master | None":
        master = self._masters.get(binding.target)
        return master if master and master.id == binding.pty_id and master.is_open else None


class HeldPty:
    """A pseudo-terminal that `Terminals.hold` reads. Plugins reach it as the target `name` of the provider `pty`."""

    def __init__(self, name: str, ptys: PtyProvider, send: Send, on_output: OnOutput | None) -> None:
        self.name = name
        self._ptys = ptys
        self._send = send
        self._on_output = on_output

    def send(self, text: str) -> SendResult:
        """Paste `text` and press Enter, if an agent here is taking messages."""
        return self._send(text)

    def rebind(self, master: int) -> None:
        """Move to another pseudo-terminal. A send under way stops, and does not follow."""
        self._ptys.attach(self.name, master, self._on_output, replace=True)

    def close(self) -> None:
        """Stop reading. The caller's own descriptor stays open."""
        self._ptys.detach(self.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
