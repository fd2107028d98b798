"""What the gate hands to whoever can answer."""

from concurrent.futures import Future
from typing import NamedTuple, Protocol

from permission_system.concurrency import Steps
from permission_system.events.ui_prompt import Display
from permission_system.gate.call import Call, Outcome, unanswered
from permission_system.policy.files import PolicySettings
from permission_system.policy.grants import Asked


class Ask(NamedTuple):
    call: Call
    display: Display
    asks: tuple[Asked, ...]
    revision: str  # of the policies that asked
    settings: PolicySettings
    withdrawn: Future[str]
    grants_count: bool = True  # False after an authorizer failed


class Route(Protocol):
    def ask(self, ask: Ask) -> Steps[Outcome | None]:
        """None means that rules or grants changed: judge the call again."""


class RefuseAsk:
    def ask(self, ask: Ask) -> Steps[Outcome]:
        yield from ()
        return unanswered(
            "confirmation_unavailable",
            f"This call needs approval ({_needs(ask)}), and there is nobody to ask. "
            "Do without it, or tell the user which rule to add.",
        )


def display_of(call: Call) -> Display:
    if call.description_only:
        return call.description_only
    who = f"Agent '{call.agent}'" if call.agent else "The agent"
    subject = "" if (call.value or "").lower() == call.tool.lower() else f": {call.value}"
    return Display(f"{who} wants to use {call.surface}{subject}", call.source, call.surface, call.value)


def _needs(ask: Ask) -> str:
    return ", ".join(f"{each.surface} '{each.value[:100]}'" for each in ask.asks[:3]) or ask.display.message[:100]
