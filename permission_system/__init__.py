"""A permission gate and event bus for AI agents.

Names load on first use, because the hook imports this package before every tool call.
"""

import sys

TYPE_CHECKING = False  # importing `typing` would cost the hook more than all the rest
if TYPE_CHECKING:
    from permission_hookspecs import AuthorizationRequest, DecisionEvent, Ruling, ToolDescription, UiPromptEvent
    from permission_hookspecs.hooks import hookimpl
    from permission_hookspecs.rpc import PERMISSIONS_PROTOCOL_VERSION
    from permission_system.adapters.functions import PermissionDenied, gated
    from permission_system.adapters.runs import TurnStopped
    from permission_system.console.dialog import TerminalDialog
    from permission_system.errors import GuardConflict, PermissionSystemError, Refusal, TerminalError
    from permission_system.gate.call import Decision
    from permission_system.gate.inquiries import Unanswered
    from permission_system.gate.ui import NobodyThere, UiPrompt
    from permission_system.inbox.form_models import FormField, FormSchema, Reply
    from permission_system.inbox.models import (
        Answer,
        AskAnswer,
        AskItem,
        AskQuestion,
        McpAnswer,
        McpQuestion,
        PlanAnswer,
        PlanQuestion,
        RecoveryAnswer,
        RecoveryQuestion,
    )
    from permission_system.plugin_manager import PluginError
    from permission_system.policy import Policy, PolicyError, Verdict
    from permission_system.rpc import RpcError
    from permission_system.session import Session
    from permission_system.system import PermissionSystem

_MODULES = {
    "permission_hookspecs": ("AuthorizationRequest", "DecisionEvent", "Ruling", "ToolDescription", "UiPromptEvent"),
    "permission_hookspecs.hooks": ("hookimpl",),
    "permission_hookspecs.rpc": ("PERMISSIONS_PROTOCOL_VERSION",),
    "permission_system.adapters.functions": ("PermissionDenied", "gated"),
    "permission_system.adapters.runs": ("TurnStopped",),
    "permission_system.gate.inquiries": ("Unanswered",),
    "permission_system.gate.ui": ("NobodyThere", "UiPrompt"),
    "permission_system.gate.call": ("Decision",),
    "permission_system.console.dialog": ("TerminalDialog",),
    "permission_system.errors": ("GuardConflict", "PermissionSystemError", "Refusal"),
    "permission_system.inbox.form_models": ("FormField", "FormSchema", "Reply"),
    "permission_system.policy": ("Policy", "PolicyError", "Verdict"),
    "permission_system.inbox.models": (
        "Answer",
        "AskAnswer",
        "AskItem",
        "AskQuestion",
        "McpAnswer",
        "McpQuestion",
        "PlanAnswer",
        "PlanQuestion",
        "RecoveryAnswer",
        "RecoveryQuestion",
    ),
    "permission_system.plugin_manager": ("PluginError",),
    "permission_system.rpc": ("RpcError",),
    "permission_system.session": ("Session",),
    "permission_system.system": ("PermissionSystem",),
    "permission_system.terminals.sending": ("TerminalError",),
}

__all__ = [
    "PERMISSIONS_PROTOCOL_VERSION",
    "Answer",
    "AskAnswer",
    "AskItem",
    "AskQuestion",
    "AuthorizationRequest",
    "Decision",
    "DecisionEvent",
    "FormField",
    "FormSchema",
    "GuardConflict",
    "McpAnswer",
    "McpQuestion",
    "NobodyThere",
    "PermissionDenied",
    "PermissionSystem",
    "PermissionSystemError",
    "PlanAnswer",
    "PlanQuestion",
    "PluginError",
    "Policy",
    "PolicyError",
    "RecoveryAnswer",
    "RecoveryQuestion",
    "Refusal",
    "Reply",
    "RpcError",
    "Ruling",
    "Session",
    "TerminalDialog",
    "TerminalError",
    "ToolDescription",
    "TurnStopped",
    "UiPrompt",
    "UiPromptEvent",
    "Unanswered",
    "Verdict",
    "gated",
    "hookimpl",
]

NEEDS_WSL = (
    "permission-system does not run on native Windows. Install it, and your agents, inside WSL (`wsl --install`)."
)


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            if sys.platform == "win32":
                raise ImportError(NEEDS_WSL)
            return globals().setdefault(name, getattr(__import__(module, fromlist=[name]), name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
