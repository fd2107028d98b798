"""The contract between permission-system and its plugins. The hook specifications are in `hooks`."""

from permission_hookspecs.events import (
    ALLOWING,
    DecisionEvent,
    Forwarding,
    ReadyEvent,
    Resolution,
    Source,
    UiPromptEvent,
    WireModel,
)
from permission_hookspecs.participants import AuthorizationRequest, Ruling, ToolDescription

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
