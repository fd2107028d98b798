"""What an agent is told when nobody answered, whichever part noticed."""

from permission_hookspecs.events import Why

STOPPED = "The user stopped this turn."
TURN_ENDED = "The turn ended before anyone answered."
SESSION_ENDED = "The session ended before anyone answered."
INTERRUPTED = "The call was interrupted."
TIMED_OUT = "Nobody answered in time. Ask the user before trying again."

_WHY: dict[str, Why] = {STOPPED: "stopped", TURN_ENDED: "turn_ended"}


def why(reason: str) -> Why:
    """The ledger's word for the reason with which a wait was withdrawn."""
    return _WHY.get(reason, "cancelled")
