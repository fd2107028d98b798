"""What a person sees in a terminal: prompts of every kind, forms, and the live inbox."""

from permission_system.dialog.ui import TerminalDialog

__all__ = ["TerminalDialog"]
