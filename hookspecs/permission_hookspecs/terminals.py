"""What a plugin implements to make a kind of terminal reachable by guarded sends.

A provider reports and writes; the guard decides. A method that raises never leads to a send.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from permission_hookspecs.events import WireModel

AgentState = Literal["working", "done", "blocked", "waiting"]
SendStatus = Literal["sent", "empty", "permission", "no_agent", "not_writable", "partial_submit_failed"]


@dataclass(frozen=True)
class Binding:
    """The terminal that a target stood for when a send began."""

    target: str
    pty_id: str  # never shared with a terminal that takes this one's place
    tty: str | None = None  # the device, if it is on this machine
    windows: bool = False  # a Windows console takes a paste slowly, so Enter waits longer


@dataclass(frozen=True)
class HookReport:
    """An agent's own word on what it is doing. `blocked` and `waiting` mean that it asks for permission."""

    state: AgentState
    at: float  # seconds since the Unix epoch


@dataclass(frozen=True)
class Observation:
    """What a terminal shows now."""

    title: str
    screen: str  # plain text, a line for each row
    process_group: int | None = None  # the foreground group, if on this machine: finds what the hooks recorded
    hook: HookReport | None = None  # for a provider that hears from the agent by its own means


@dataclass(frozen=True)
class Process:
    """A process in the foreground of a terminal."""

    argv: Sequence[str]
    pid: int | None = None  # if it is on this machine


class TerminalProvider(Protocol):
    """Reports on one kind of terminal, and writes to it. Plugins register one in `terminal_providers`.

    To find an agent beneath a shell, add `confirm(binding) -> Sequence[Process] | None`: a scan of the foreground.
    """

    @property
    def name(self) -> str: ...

    def bind(self, target: str) -> Binding | None:
        """The terminal behind a name that a person gave, or None if there is none."""

    def holds(self, binding: Binding) -> bool:
        """Whether that terminal is still alive and still the target's. Asked after every read."""

    def observe(self, binding: Binding) -> Observation | None:
        """None if the terminal cannot take input now."""

    def foreground(self, binding: Binding) -> Process | None:
        """A cheap read, with no scan. It may show the shell that an agent runs beneath."""

    def write(self, binding: Binding, data: bytes) -> bool:
        """Compare the binding and write in one step. False: nothing was written. Raise if some may have been."""


class SendResult(WireModel):
    """What became of a message to a terminal: it was `sent`, or `status` and `reason` say why not."""

    status: SendStatus
    reason: str  # for people; it never quotes the text or a command line

    @property
    def sent(self) -> bool:
        return self.status == "sent"
