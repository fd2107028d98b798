"""The errors that several parts of the product share, and the root of all that it raises on purpose."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal

Code = Literal[
    "stale_binding",
    "stale_runtime",
    "stale_turn",
    "not_pending",
    "already_resolved",
    "invalid_answer",
    "unavailable",
    "unsupported",
    "stale_form",
    "in_progress",
    "guard_conflict",
    "operation_conflict",
    "session_busy",
    "not_found",
    "outcome_unknown",
    "invalid_request",
]


class PermissionSystemError(Exception):
    """The base of every error that permission-system raises. Its message names the cause, and is fit to show."""


class Refusal(PermissionSystemError):
    """Raised when an answer, a form submission, a message or a request to stop is turned down.

    `code` is a fixed word for programs, such as `not_pending`, and `message` gives the reason in words. If a form was
    filled in wrongly, `fields` maps the key of each wrong field to a sentence about it.
    """

    def __init__(self, code: Code, message: str, fields: Mapping[str, str] | None = None) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.fields = dict(fields or {})

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"


class EditDenied(Refusal):
    """Raised when a person allows a call with an edited input, but the policy denies the edited call.

    Its `code` is `invalid_answer`. The prompt stays open, so it can be answered again.
    """


class GuardConflict(Refusal):
    """Raised when a message is not sent, because the turn that its `Guard` describes has ended or changed."""


class LedgerError(Refusal):
    """Raised when the ledger cannot be used. The ledger is the database of prompts, grants and sessions.

    Its `code` is `unavailable`. It is safe to try the same action again.
    """


class TerminalError(PermissionSystemError):
    """Raised when a request to type into a terminal is not valid. Nothing was typed."""


class UnknownTerminal(TerminalError):
    """Raised when there is no terminal provider of that name, or the provider has no such terminal."""


class UnsendableText(TerminalError):
    """Raised when text for a terminal is too long, is not valid Unicode, or would run as a command."""


class MissingExtra(PermissionSystemError, ImportError):
    """Raised when a feature needs an optional extra that is not installed. The message says how to install it."""


def how_to_install(extra: str) -> str:
    """Return the advice for getting an optional extra, in words that fit pip, pipx and uv."""
    return (
        f"In your clone of permission-system, install '.[{extra}]' in the way that you installed it before, and list "
        f"your other extras too. Use `pipx install --force`, `uv tool install --force`, or: pip install '.[{extra}]'"
    )


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional library, so that its absence says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(f"{error.name} is not installed. {how_to_install(extra)}") from error
