"""The only place that builds `permissions:ui_prompt`."""

from typing import NamedTuple

from permission_hookspecs import Forwarding, Source, UiPromptEvent
from permission_system.events.masking import MaskedCall
from permission_system.text import visible, well_formed


class Display(NamedTuple):
    """How an ask is put to a person, exact and unmasked."""

    message: str
    source: Source
    surface: str | None
    value: str | None


def direct_prompt(request_id: str, display: Display, agent: str | None) -> UiPromptEvent:
    return _build(request_id, display, agent, None)


def rpc_prompt(request_id: str, display: Display, agent: str | None) -> UiPromptEvent:
    return _build(request_id, display._replace(source="rpc_prompt"), agent, None)


def forwarded_prompt(request_id: str, display: Display, forwarding: Forwarding) -> UiPromptEvent:
    return _build(request_id, display, forwarding.requester_agent_name, forwarding)


def _build(request_id: str, display: Display, agent: str | None, forwarding: Forwarding | None) -> UiPromptEvent:
    masked = MaskedCall(None, display.value)
    return UiPromptEvent(
        request_id=request_id,
        source=display.source,
        surface=display.surface and well_formed(display.surface),
        value=masked.value,
        agent_name=agent and well_formed(agent),
        message=visible(masked.mask_message(display.message)),
        forwarding=forwarding,
    )
