"""Sends text to a terminal as one bracketed paste and an Enter, asking the guard before every write."""

import secrets
import time
import zlib
from collections.abc import Iterable
from functools import partial

from filelock import FileLock, Timeout

from permission_forwarding.files import private_dir
from permission_hookspecs.terminals import Observation, SendResult, TerminalProvider
from permission_system import config
from permission_system.errors import TerminalError, UnknownTerminal, UnsendableText
from permission_system.terminals import input_line, processes
from permission_system.terminals.agents import SHELLS, Agents, program_name
from permission_system.terminals.guard import SendGuard, SendRefusal
from permission_system.terminals.providers import HeldPty, OnOutput, PtyProvider, TmuxProvider

MAX_TEXT_BYTES = 1024 * 1024
CHUNK_BYTES = 16 * 1024
LOCK_SECONDS = 60.0  # how long a send waits for those ahead of it
READ_SECONDS = 3.0  # how long the agent may take to read what it was given, and to show it
SUBMIT_SECONDS = 10.0  # how long the text may stay on the input line after Enter
START, END, ENTER = b"\x1b[200~", b"\x1b[201~", b"\r"

# Brackets alone protect nothing: if the agent exits, a shell reads what is left of the paste, perhaps without its
# start. So no line ending is ever written inside one, and no control character but the tab.
_SYMBOLS = {code: chr(0x2400 + code) for code in range(0x20) if chr(code) != "\t"}
_SYMBOLS |= {code: f"\\x{code:x}" for code in range(0x80, 0xA0)}
_SYMBOLS |= {0x7F: "\N{SYMBOL FOR DELETE}", ord("\n"): "↵", ord("\r"): "↵"}

_REQUIRED = ("name", "bind", "holds", "observe", "foreground", "write")


class Terminals:
    """Types messages into terminals in which agents run, but never into a dialog or a shell. It is `system.terminals`.

    Threads may share it. A provider takes the place of an earlier one with its name.
    """

    def __init__(self, providers: Iterable[TerminalProvider] = (), agent_names: Iterable[str] = ()) -> None:
        self._ptys = PtyProvider()
        self._providers: dict[str, TerminalProvider] = {"tmux": TmuxProvider(), "pty": self._ptys}
        for provider in providers:
            if missing := [member for member in _REQUIRED if not hasattr(provider, member)]:
                raise TerminalError(f"The terminal provider {type(provider).__name__} lacks: {', '.join(missing)}.")
            self._providers[provider.name] = provider
        self._agents = Agents(map(_checked_name, agent_names))

    def send(self, provider: str | TerminalProvider, target: str, text: str) -> SendResult:
        """Paste `text` and press Enter, if an agent there is taking messages. Blocks for at least half a second."""
        pieces = chunks(text)
        guard = self.guard(provider, target)
        return deliver(guard, pieces) if pieces else SendResult(status="empty", reason="The text is blank.")

    def guard(self, provider: str | TerminalProvider, target: str) -> SendGuard:
        """Internal: bind to the terminal that `target` stands for now."""
        if isinstance(provider, str):
            if provider not in self._providers:
                known = ", ".join(sorted(self._providers))
                raise UnknownTerminal(f"There is no terminal provider {provider!r}. There are: {known}.")
            provider = self._providers[provider]
        try:
            binding = provider.bind(target)
        except TerminalError:
            raise
        except Exception as error:
            raise TerminalError(f"The {provider.name} provider could not look up {target!r}: {error!r}") from error
        if binding is None:
            raise UnknownTerminal(f"There is no {provider.name} terminal {target!r}.")
        return SendGuard(provider, binding, self._agents)

    def hold(self, master: int, *, on_output: OnOutput | None = None, name: str | None = None) -> HeldPty:
        """Take over reading a PTY's master. `on_output` gets the output on another thread, and b"" at its end.

        It needs the extra `pty`.
        """
        name = name or secrets.token_hex(4)
        self._ptys.attach(name, master, on_output, replace=False)
        return HeldPty(name, self._ptys, partial(self.send, self._ptys, name), on_output)


def _checked_name(name: str) -> str:
    if not isinstance(name, str) or program_name(name).strip("- ") in {"", *SHELLS}:
        raise TerminalError(f"{name!r} cannot be an agent's name: give the name of a program that is not a shell.")
    return name


def check_size(size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise UnsendableText(f"The text is over the limit of {MAX_TEXT_BYTES:,} bytes. Send a file's path instead.")


def chunks(text: str) -> list[bytes]:
    """The paste, cut between characters and never inside a bracket. Blank text has no chunks."""
    check_size(len(text))
    try:
        check_size(len(text.encode()))
    except UnicodeEncodeError as error:
        raise UnsendableText(f"The text is not valid UTF-8 at character {error.start + 1}.") from None
    if not text.strip():
        return []
    if text.lstrip().startswith("!"):
        raise UnsendableText("The text starts with '!', so an agent would run it as a shell command. Reword it.")
    body = START + text.replace("\r\n", "\n").strip("\r\n").translate(_SYMBOLS).encode()
    pieces, start = [], 0
    while len(body) - start + len(END) > CHUNK_BYTES:
        end = min(start + CHUNK_BYTES, len(body) - 1)
        while body[end] & 0xC0 == 0x80:
            end -= 1
        pieces.append(body[start:end])
        start = end
    return [*pieces, body[start:] + END]


def pause(size: int, windows: bool) -> float:
    """Seconds before Enter. An agent takes an Enter that comes sooner for part of the paste."""
    return 0.5 + size / (64 if windows else 4096) / 1000


def deliver(guard: SendGuard, pieces: list[bytes]) -> SendResult:
    """Sends to one terminal take turns. Terminals hash into a fixed set of lock files, so none needs removing."""
    terminal = guard.binding.tty or f"{guard.provider.name} {guard.binding.pty_id}"
    path = private_dir(config.state_dir() / "terminals/locks") / str(zlib.crc32(terminal.encode()) % 4096)
    try:
        with FileLock(path, timeout=LOCK_SECONDS, mode=0o600):
            return _paste_and_submit(guard, pieces)
    except Timeout:
        return SendResult(status="not_writable", reason="Other sends are keeping the terminal busy.")


def _paste_and_submit(guard: SendGuard, pieces: list[bytes]) -> SendResult:
    written = b""
    try:
        for data in pieces:
            seen = _wait_until_read(guard, _text_of(written))
            _write(guard, data)
            written += data
        pasted = _text_of(written)
        is_drawn = input_line.is_drawn_by_agent(seen)
        lag = _wait_until_shown(guard, pasted) if is_drawn else 0
        time.sleep(pause(len(written), guard.binding.windows) + lag)
        _wait_until_read(guard, pasted)
        _write(guard, ENTER)
    except SendRefusal as refusal:
        if written or refusal.status == "partial_submit_failed":
            reason = f"{refusal.reason} Text may have been pasted, but was not submitted: look before sending again."
            return SendResult(status="partial_submit_failed", reason=reason)
        return SendResult(status=refusal.status, reason=refusal.reason)
    if is_drawn and guard.stays(lambda seen: input_line.shows(seen, pasted), SUBMIT_SECONDS):
        reason = "The text is still on the agent's input line after Enter: look before sending again."
        return SendResult(status="partial_submit_failed", reason=reason)
    return SendResult(status="sent", reason="The text was pasted and submitted.")


def _text_of(written: bytes) -> str:
    return written.removeprefix(START).removesuffix(END).decode()


def _wait_until_shown(guard: SendGuard, pasted: str) -> float:
    """The seconds that the agent took to show the paste. A busy one needs as long again before it takes Enter."""
    started = time.monotonic()
    guard.stays(lambda seen: not input_line.shows(seen, pasted), READ_SECONDS)
    return time.monotonic() - started


def _wait_until_read(guard: SendGuard, pasted: str) -> Observation:
    """Unread input goes to whichever program or dialog reads next, so nothing is ever written behind it."""
    deadline = time.monotonic() + READ_SECONDS
    tty = guard.binding.tty
    try:
        # Unread input is looked for first: once read, it may open a dialog.
        while tty and processes.has_unread_input(tty):
            guard.evaluate(pasted)
            if time.monotonic() > deadline:
                raise SendRefusal("not_writable", "The agent is not reading its input.")
            time.sleep(0.02)
        return guard.evaluate(pasted)
    except SendRefusal:
        raise
    except Exception as error:
        raise SendRefusal("not_writable", f"The terminal could not be checked ({type(error).__name__}).") from None


def _write(guard: SendGuard, data: bytes) -> None:
    try:
        done = guard.provider.write(guard.binding, data)
    except Exception as error:
        reason = f"A write to the terminal failed ({type(error).__name__})."
        raise SendRefusal("partial_submit_failed", reason) from None
    if not done:
        raise SendRefusal("not_writable", "The terminal changed just before the write.")
