"""What an agent is told when nobody answered, whichever part noticed."""

from typing import NamedTuple

from permission_hookspecs import Resolution
from permission_hookspecs.events import Why

STOPPED = "The user stopped this turn."
TURN_ENDED = "The turn ended before anyone answered."
SESSION_ENDED = "The session ended before anyone answered."
SESSION_CLOSED = "The session is closed."
TIMED_OUT = "Nobody answered in time. Ask the user before trying again."
NOT_LOGGED = "The decision could not be written to the audit log"

# These end one attempt at a keyed call, and say nothing of whether it may run.
UNDECIDED = ("pending", "cancelled", "gate_error", "confirmation_unavailable")

_WHY: dict[str, Why] = {STOPPED: "stopped", TURN_ENDED: "turn_ended"}


class NoAnswer(NamedTuple):
    """Why a call is refused although nobody denied it."""

    resolution: Resolution
    reason: str


PARENT_GONE = NoAnswer(
    "confirmation_unavailable", "The parent agent has ended, so there is nobody to ask. Stop and report this."
)


def why(reason: str) -> Why:
    """The ledger's word for the reason with which a wait was cancelled."""
    return _WHY.get(reason, "cancelled")
