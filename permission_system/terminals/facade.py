"""The way in: providers by name, and the agents that count."""

import secrets
from collections.abc import Iterable
from functools import partial

from permission_hookspecs.terminals import SendResult, TerminalProvider
from permission_system.terminals import paste
from permission_system.terminals.agents import SHELLS, Agents, program_name
from permission_system.terminals.delivery import deliver
from permission_system.terminals.errors import TerminalError, UnknownTerminal
from permission_system.terminals.guard import SendGuard
from permission_system.terminals.held import HeldPty, OnOutput, PtyProvider
from permission_system.terminals.tmux import TmuxProvider

_REQUIRED = ("name", "bind", "holds", "observe", "foreground", "write")


class Terminals:
    """Safe to share between threads. A provider takes the place of an earlier one with its name."""

    def __init__(self, providers: Iterable[TerminalProvider] = (), agent_names: Iterable[str] = ()) -> None:
        self._ptys = PtyProvider()
        self._providers: dict[str, TerminalProvider] = {"tmux": TmuxProvider(), "pty": self._ptys}
        self._providers |= {provider.name: provider for provider in map(_checked_provider, providers)}
        self._agents = Agents(map(_checked_name, agent_names))

    def send(self, provider: str | TerminalProvider, target: str, text: str) -> SendResult:
        """Paste `text` and press Enter, if an agent there is taking messages. Blocks for at least half a second."""
        chunks = paste.chunks(text)
        guard = self.guard(provider, target)
        return deliver(guard, chunks) if chunks else SendResult(status="empty", reason="The text is blank.")

    def guard(self, provider: str | TerminalProvider, target: str) -> SendGuard:
        """Bind to the terminal that `target` stands for now."""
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
        """Take over reading a PTY's master. `on_output` gets the output on another thread, and b"" at its end."""
        name = name or secrets.token_hex(4)
        self._ptys.attach(name, master, on_output, replace=False)
        return HeldPty(name, self._ptys, partial(self.send, self._ptys, name), on_output)


def _checked_provider(provider: TerminalProvider) -> TerminalProvider:
    if missing := [member for member in _REQUIRED if not hasattr(provider, member)]:
        raise TerminalError(f"The terminal provider {type(provider).__name__} lacks: {', '.join(missing)}.")
    return provider


def _checked_name(name: str) -> str:
    if not isinstance(name, str) or program_name(name).strip("- ") in {"", *SHELLS}:
        raise TerminalError(f"{name!r} cannot be an agent's name: give the name of a program that is not a shell.")
    return name
