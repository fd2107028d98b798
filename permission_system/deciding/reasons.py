"""What an agent is told when nobody answered, whichever part noticed."""

STOPPED = "The user stopped this turn."
TURN_ENDED = "The turn ended before anyone answered."
SESSION_ENDED = "The session ended before anyone answered."
TIMED_OUT = "Nobody answered in time. Ask the user before trying again."
