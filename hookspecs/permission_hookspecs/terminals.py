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
    """The exact terminal that a target, such as a tmux pane's name, stood for when a send began.

    A provider returns one from `bind`, and gets it back in each later call. So a message never goes to a terminal that
    has since taken over the name.
    """

    target: str
    pty_id: str  # never shared with a terminal that takes this one's place
    tty: str | None = None  # the device, if it is on this machine
    windows: bool = False  # a Windows console takes a paste slowly, so Enter waits longer


@dataclass(frozen=True)
class HookReport:
    """What an agent last reported about itself. `blocked` and `waiting` mean that it is asking for permission."""

    state: AgentState
    at: float  # seconds since the Unix epoch


@dataclass(frozen=True)
class Cursor:
    """A terminal's screen, cut in two at the cursor. It is used to tell whether the agent's input line is empty."""

    before: str  # plain text, a line for each row
    after: str  # starts with the character under the cursor
    at_faint_text: bool = False  # the next character to the cursor's right, spaces aside, is dim or grey, as a hint is


@dataclass(frozen=True)
class Observation:
    """What a terminal shows at one moment. It is used to tell whether the agent there is ready for a message."""

    title: str
    screen: str  # plain text, a line for each row
    process_group: int | None = None  # the foreground group, if on this machine: finds what the hooks recorded
    hook: HookReport | None = None  # for a provider that hears from the agent by its own means
    cursor: Cursor | None = None  # without it, a hint on the input line is taken for a person's draft


@dataclass(frozen=True)
class Process:
    """A process in the foreground of a terminal."""

    argv: Sequence[str]
    pid: int | None = None  # if it is on this machine


class TerminalProvider(Protocol):
    """Reads and writes one kind of terminal, so that messages can be typed to agents that run in it.

    A plugin registers one in the `terminal_providers` hook. The provider only reports and writes; permission-system
    decides whether it is safe to type. If a method raises, nothing more is sent.

    To find an agent that runs beneath a shell, also define `confirm(binding) -> Sequence[Process] | None`, which
    returns all the processes in the foreground.
    """

    @property
    def name(self) -> str:
        """The name by which callers choose this provider, as in `send --to NAME TARGET`."""

    def bind(self, target: str) -> Binding | None:
        """Return the terminal that a person means by `target`, or None if there is none."""

    def holds(self, binding: Binding) -> bool:
        """Return whether that terminal is still alive and is still the target's. It is called after every read."""

    def observe(self, binding: Binding) -> Observation | None:
        """Return what the terminal shows now, or None if it cannot take input."""

    def foreground(self, binding: Binding) -> Process | None:
        """Return the terminal's foreground process, or None if that is not known.

        It should be quick, and need not scan processes. It may return the shell that an agent runs beneath.
        """

    def write(self, binding: Binding, data: bytes) -> bool:
        """Write the bytes, checking in the same step that the binding still holds.

        Return True if they were written, and False if nothing was. Raise an exception if only some may have been.
        """


class SendResult(WireModel):
    """The result of typing a message into a terminal. If it was not sent, `status` and `reason` say why."""

    status: SendStatus
    reason: str  # for people; it never quotes the text or a command line

    @property
    def sent(self) -> bool:
        """Whether the whole message was typed and submitted."""
        return self.status == "sent"
