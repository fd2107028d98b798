"""What a person sees in a terminal: prompts of every kind, forms, and the live inbox."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from permission_system.console.dialog import TerminalDialog

__all__ = ["TerminalDialog"]


def __getattr__(name: str) -> object:
    """It loads the whole gate, which the commands that only list or answer do without."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from permission_system.console.dialog import TerminalDialog

    return TerminalDialog
