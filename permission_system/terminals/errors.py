"""Mistakes in a request to send. A terminal that refuses is a result, not an error."""

from permission_system.errors import PermissionSystemError


class TerminalError(PermissionSystemError):
    """The request names something unusable. Nothing was written."""


class UnknownTerminal(TerminalError):
    """There is no such provider, or it has no such terminal."""


class UnsendableText(TerminalError):
    """The text is too long, is not valid Unicode, or would run as a command."""
