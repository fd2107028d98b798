"""The only place that builds `permissions:ui_prompt`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from permission_hookspecs import Forwarding, Source, UiPromptEvent
from permission_system.events.masking import MaskedCall, mask
from permission_system.text import visible, well_formed

LONGEST_PREVIEW = 1000


class Display(NamedTuple):
    """The words of a prompt: its `message`, where the request came from, and the tool (`surface`) and `value` in it.

    Secrets in them are not masked.
    """

    message: str
    source: Source
    surface: str | None
    value: str | None


class Preview(NamedTuple):
    """What a plugin says that a call will do, and the call's input, whose secrets the text may quote."""

    text: str
    input: Mapping[str, Any]


def direct_prompt(
    request_id: str, display: Display, agent: str | None, preview: Preview | None = None
) -> UiPromptEvent:
    return _build(request_id, display, agent, None, preview)


def rpc_prompt(request_id: str, display: Display, agent: str | None) -> UiPromptEvent:
    return _build(request_id, display._replace(source="rpc_prompt"), agent, None, None)


def forwarded_prompt(
    request_id: str, display: Display, forwarding: Forwarding, preview: Preview | None = None
) -> UiPromptEvent:
    return _build(request_id, display, forwarding.requester_agent_name, forwarding, preview)


def _build(
    request_id: str, display: Display, agent: str | None, forwarding: Forwarding | None, preview: Preview | None
) -> UiPromptEvent:
    masked = MaskedCall(None, display.value)
    message = masked.mask_message(display.message)
    if preview:
        message += "\n" + MaskedCall(preview.input).mask_preview(preview.text, LONGEST_PREVIEW)
    return UiPromptEvent(
        request_id=request_id,
        source=display.source,
        surface=display.surface and mask(display.surface),
        value=masked.value,
        agent_name=agent and well_formed(agent),
        message=visible(message),
        forwarding=forwarding,
    )
