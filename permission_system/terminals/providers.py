"""Pseudo-terminals whose masters the calling program holds."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from permission_hookspecs.terminals import Binding, Observation, Process, SendResult
from permission_system.terminals import processes
from permission_system.terminals.errors import TerminalError

# What the providers of this machine's terminals share.


class LocalProvider(ABC):
    """Only the foreground process group counts: a suspended or background agent is on the terminal too."""

    @abstractmethod
    def foreground_group(self, binding: Binding) -> int | None: ...

    def foreground(self, binding: Binding) -> Process | None:
        group = self.foreground_group(binding)
        leader = processes.in_group(group, group) if group else None
        return Process(leader.argv, leader.pid) if leader else None

    def confirm(self, binding: Binding) -> list[Process]:
        return [Process(member.argv, member.pid) for member in processes.members(self.foreground_group(binding))]


if TYPE_CHECKING:
    from permission_system.terminals.master import Master

OnOutput = Callable[[bytes], object]


class PtyProvider(LocalProvider):
    """A target is the name of a handle."""

    name = "pty"

    def __init__(self) -> None:
        self._masters: dict[str, Master] = {}
        self._lock = threading.Lock()

    def attach(self, target: str, descriptor: int, on_output: OnOutput | None, *, replace: bool) -> None:
        from permission_system.terminals.master import Master  # a terminal emulator, which tmux does not need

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
    """A handle, from `Terminals.hold`. Others in this process reach it as the `pty` provider's target `name`."""

    def __init__(
        self, name: str, provider: PtyProvider, send: Callable[[str], SendResult], on_output: OnOutput | None
    ) -> None:
        self.name = name
        self._provider = provider
        self._send = send
        self._on_output = on_output

    def send(self, text: str) -> SendResult:
        return self._send(text)

    def rebind(self, master: int) -> None:
        """Move to another pseudo-terminal. A send under way stops, and does not follow."""
        self._provider.attach(self.name, master, self._on_output, replace=True)

    def close(self) -> None:
        """Stop reading. The caller's own descriptor stays open."""
        self._provider.detach(self.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
