"""Decides from fresh evidence whether one bound terminal may be written to now."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from permission_hookspecs.terminals import (
    Binding,
    HookReport,
    Observation,
    Process,
    SendStatus,
    TerminalProvider,
)
from permission_system.terminals import hook_state, processes, screens
from permission_system.terminals.agents import Agents, is_one_shot, is_shell

HOOK_FRESH_SECONDS = 30 * 60

log = logging.getLogger(__name__)
Result = TypeVar("Result")


class SendRefusal(Exception):
    def __init__(self, status: SendStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason


class SendGuard:
    """Lives for one send. It keeps no evidence from one evaluation to the next."""

    def __init__(self, provider: TerminalProvider, binding: Binding, agents: Agents) -> None:
        self.provider = provider
        self.binding = binding
        self._agents = agents
        self._hook_folder = hook_state.state_folder()

    def evaluate(self) -> None:
        """Raise a Refusal unless an agent is taking messages. Cheap evidence comes first, and a scan only if needed."""
        _, hook = self._observe()
        front = self._read(lambda: self.provider.foreground(self.binding))
        if front and front.argv:
            if self._agents.is_interactive(front.argv):
                return
            if hook and not is_shell(front.argv) and not is_one_shot(front.argv):
                return
        self._confirm(hook)

    def _observe(self) -> tuple[Observation, HookReport | None]:
        """Apply what the terminal shows and what the agent reports, in order of precedence."""
        seen = self._read(lambda: self.provider.observe(self.binding))
        if seen is None:
            raise SendRefusal("not_writable", "The terminal cannot be read, or is not passing input to one program.")
        if screens.title_asks(seen.title, self._agents.names):
            raise SendRefusal("permission", "The terminal's title says that the agent is waiting for an answer.")
        taker = screens.what_takes_keys(seen.screen)
        if taker == "dialog":
            raise SendRefusal("permission", "The terminal shows a dialog. Answer it first.")
        if taker == "shell":
            raise SendRefusal("no_agent", "The agent is in shell mode, and would run the text as a command.")
        if screens.title_rules_out_agent(seen.title, self._agents.names):
            raise SendRefusal("no_agent", "The terminal's title is that of a shell or a management screen.")
        hook = self._fresh_hook(seen)
        if hook and hook.state not in ("working", "done"):
            raise SendRefusal("permission", "The agent reports that it is waiting for permission.")
        return seen, hook

    def _fresh_hook(self, seen: Observation) -> HookReport | None:
        hook = seen.hook
        if hook is None and seen.process_group:
            recorded = hook_state.recorded_state(self._hook_folder, seen.process_group)
            hook = HookReport(*recorded) if recorded else None
        return hook if hook and abs(time.time() - hook.at) <= HOOK_FRESH_SECONDS else None

    def _confirm(self, hook_before: HookReport | None) -> None:
        confirm: Callable[[Binding], Sequence[Process] | None] | None = getattr(self.provider, "confirm", None)
        found = self._read(lambda: confirm(self.binding)) if confirm else None
        agents = [process for process in found or () if self._agents.is_interactive(process.argv)]
        if not agents:
            raise SendRefusal("no_agent", "No known agent is running interactively in the terminal's foreground.")
        seen, hook = self._observe()  # a scan is slow enough for a dialog to open or the agent to leave
        remains = any(agent.pid is None or processes.in_group(agent.pid, seen.process_group) for agent in agents)
        if not remains or (hook_before and not hook):
            raise SendRefusal("no_agent", "The agent has left the terminal's foreground.")

    def _read(self, read: Callable[[], Result]) -> Result | None:
        """A failed read shows nothing, and no read counts unless the binding has outlasted it."""
        try:
            answer = read()
        except Exception as error:
            # The message stays out of the log: it may quote a command line.
            log.debug("Terminal provider %s raised %s", self.provider.name, type(error).__name__)
            answer = None
        if not self.provider.holds(self.binding):
            raise SendRefusal("not_writable", "The terminal has closed or been replaced.")
        return answer
