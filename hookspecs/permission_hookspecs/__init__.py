"""The contract between permission-system and its plugins. The hook specifications are in `hooks`."""

from permission_hookspecs.events import (
    ALLOWING,
    DecisionEvent,
    Forwarding,
    ReadyEvent,
    Resolution,
    Source,
    UiPromptEvent,
)
from permission_hookspecs.participants import AuthorizationRequest, Ruling, ToolDescription
from permission_hookspecs.wire import WireModel

__all__ = [
    "ALLOWING",
    "AuthorizationRequest",
    "DecisionEvent",
    "Forwarding",
    "ReadyEvent",
    "Resolution",
    "Ruling",
    "Source",
    "ToolDescription",
    "UiPromptEvent",
    "WireModel",
]
