"""Guarded terminal sends: text is typed into a terminal only while an agent there is ready for it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from permission_system.terminals.sending import Terminals

__all__ = ["Terminals"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the hooks can import `hook_state` alone.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from permission_system.terminals.sending import Terminals

    return Terminals
