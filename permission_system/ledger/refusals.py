"""The typed ways in which an action is turned down. A refusal changes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from pydantic import ValidationError

from permission_system.errors import PermissionSystemError
from permission_system.text import one_line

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


class Refusal(PermissionSystemError):
    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"


class GuardConflict(Refusal):
    """The turn that the guard describes has ended or moved on."""


class LedgerError(Refusal):
    """The database cannot be used. Its code is `unavailable`, and the same action may be tried again."""


def refusal(code: Code, message: str) -> Refusal:
    """A refusal of the class that goes with its code, also for one that crossed a network."""
    return (GuardConflict if code == "guard_conflict" else Refusal)(code, message)


@contextmanager
def refusing(code: Code, what: str) -> Iterator[None]:
    """Turn bad data into a refusal that names the fault but not the value, which may be a secret."""
    try:
        yield
    except ValidationError as error:
        faults = (": ".join([*map(str, each["loc"]), each["msg"]]) for each in error.errors()[:5])
        raise Refusal(code, one_line(f"{what}: {'; '.join(faults).replace('Value error, ', '')}")) from None
    except (ValueError, RecursionError) as error:
        raise Refusal(code, one_line(f"{what}: {error}")) from None
