"""What passes between the core and a chat service: messages with buttons, and people's taps and texts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

from permission_system.errors import PermissionSystemError
from permission_system.text import one_line, visible

LONGEST_MESSAGE = 3500  # UTF-16 units, which leaves each service room for its own framing
LONGEST_BUTTON = 60


class MessagePart(NamedTuple):
    """One line of a message, or a `block` of lines.

    Only `label` is the product's own wording. `text` may be anyone's, so a service shows it where nothing in it
    becomes markup, a link, a mention or a command.
    """

    label: str = ""
    text: str = ""
    block: bool = False


class Button(NamedTuple):
    label: str
    action: str  # comes back in a tap; the outbox puts the key of its post in front


@dataclass(frozen=True)
class ChatMessage:
    """A message as any chat service can show it. `whole` makes the text to attach, if `parts` had to be cut."""

    title: str
    parts: Sequence[MessagePart] = ()
    buttons: Sequence[Sequence[Button]] = ()
    wants_reply: bool = False
    final: bool = field(default=False, repr=False)  # it will never need an edit
    whole: Callable[[], str] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Incoming:
    """A tap on a button, which has its `action`, or else a `text`. `message_id` is the message tapped or replied to."""

    id: str  # the same if the service delivers it again
    user: str
    conversation: str
    private: bool
    message_id: str | None = None
    action: str | None = None
    text: str = field(default="", repr=False)


class ChatError(PermissionSystemError):
    """A request to a chat service failed. The message holds no token.

    After `not_done` it is safe to try again, in `retry_after` seconds if the service said so. After `unknown` the
    request may have taken effect. After `refused` the same request would fail again.
    """

    def __init__(
        self, message: str, outcome: Literal["not_done", "unknown", "refused"], retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.outcome = outcome
        self.retry_after = retry_after


class Messenger(ABC):
    """One bot on one chat service. Its methods block, and raise `ChatError`. `receive` has a thread of its own."""

    title: ClassVar[str]
    how_to_reply: ClassVar[str]
    api_url: ClassVar[str]  # the service's own
    tokens: ClassVar[Mapping[str, str]]  # what each is called, and the pattern that it matches

    @abstractmethod
    def __init__(self, tokens: Sequence[str], api_url: str) -> None: ...

    @abstractmethod
    def identify(self) -> tuple[str, str]:
        """Check the tokens. Returns the bot's id, and the name by which people find it."""

    @abstractmethod
    def receive(self) -> list[Incoming]:
        """Wait a while for taps and texts. The next call tells the service that these have been handled."""

    @abstractmethod
    def send(self, conversation: str, message: ChatMessage, *, silent: bool) -> str:
        """Returns the message's id."""

    @abstractmethod
    def edit(self, conversation: str, message_id: str, message: ChatMessage) -> None: ...

    @abstractmethod
    def attach(self, conversation: str, filename: str, text: str) -> None: ...

    @abstractmethod
    def acknowledge(self, tap: Incoming, remark: str | None) -> None:
        """End a tap, with a passing remark that only its sender sees."""

    @abstractmethod
    def close(self) -> None: ...


def size(text: str) -> int:
    """Its length as chat services count it."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def cut(text: str, longest: int) -> str:
    """With control and bidirectional characters spelt out, and an ellipsis if there was more."""
    shown = visible(text[: longest + 1])
    if size(shown) <= longest:
        return shown
    return shown.encode("utf-16-le")[: 2 * (longest - 1)].decode("utf-16-le", "ignore") + "…"


def cut_start(text: str, longest: int) -> str:
    """Like `cut`, for a text whose end says most."""
    if size(shown := visible(text)) <= longest:
        return shown
    return "…" + shown.encode("utf-16-le")[2 * (1 - longest) :].decode("utf-16-le", "ignore")


def cut_line(text: str, longest: int) -> str:
    """Like `cut`, where a newline could pass for the next label."""
    return cut(one_line(text[: longest + 1]), longest)
