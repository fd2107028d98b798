"""Judges a tool call against a policy. Reads files and changes nothing.

`Policy` loads on first use, so that the inbox can import `grants` and `effects` without the whole engine.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from permission_system.policy.paths import find_project
from permission_system.policy.verdict import Action, Finding, PolicyError, Verdict

__all__ = ["Action", "Finding", "Policy", "PolicyError", "PolicySettings", "Verdict", "find_project"]

if TYPE_CHECKING:
    from permission_system.policy.files import PolicySettings
    from permission_system.policy.policy import Policy
else:
    _MODULES = {"Policy": "policy", "PolicySettings": "files"}

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
