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
    """An answer, a submission, a message or a Stop was turned down. `code` says why, and `message` says it in words.

    If fields were filled in wrongly, `fields` has a sentence for the key of each.
    """

    def __init__(self, code: Code, message: str, fields: Mapping[str, str] | None = None) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.fields = dict(fields or {})

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"


class EditDenied(Refusal):
    """The rules deny the call as a person edited it. The code is `invalid_answer`, and the prompt stays open."""


class GuardConflict(Refusal):
    """A message was not sent, because the turn that its `Guard` describes has ended or moved on."""


class LedgerError(Refusal):
    """The ledger's database cannot be used. The code is `unavailable`, and the same action may be tried again."""


class TerminalError(PermissionSystemError):
    """A request to type into a terminal names something unusable. Nothing was written."""


class UnknownTerminal(TerminalError):
    """There is no such terminal provider, or it has no such terminal."""


class UnsendableText(TerminalError):
    """Text for a terminal is too long, is not valid Unicode, or would run as a command."""


class MissingExtra(PermissionSystemError, ImportError):
    """An optional part of the product is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional library, so that its absence says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{error.name} is not installed. In your clone of permission-system, run: pip install '.[{extra}]'"
        ) from error
