"""Every state and transition of the ledger, as tables free of I/O.

A prompt, a form and a steering ticket are the same thing: an *entry* that an owner issues under an identity that
never changes. An action presents that identity and an operation id. One transaction compares the identity and moves
the entry along its kind's table. A state with no way out is final, so the first final state sticks, and a retried
operation is given what was recorded. Submissions and Stops are entries too: each is the receipt of one operation.

An *owner* is the process that holds a session and runs its agent; a *client* is whoever acts on an entry. Only the
owner can tell whether the agent still waits and its policy still stands. So a client takes a prompt no further than
`resolving`, and a form no further than `submitting`; the owner makes the last move. In stored and sent data an
owner's id is `host_id`.

A call with a key, and its prompt, outlive any process: their owner is the ledger itself, `DURABLE`. Whoever answers
such a prompt makes its last move, and the policy is checked when the agent comes back to fetch the answer.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from permission_hookspecs.events import FormClosed, MessageAdmission, PromptClosed, Why
from permission_system.errors import Code

REMOTE = "remote-"  # the start of the id of an owner that is a remote agent
REMOTE_LEASE = 30.0  # seconds for which that is alive after a request
DURABLE = "durable"  # in place of an owner's id, and of its epoch

ENDINGS: Mapping[Why, str] = {
    "timed_out": "it timed out",
    "cancelled": "it was withdrawn",
    "superseded": "it was replaced, or the rules or grants changed",
    "turn_ended": "its turn ended",
    "stopped": "its turn was stopped",
    "closed": "its session was closed",
    "replaced": "its session was opened again",
    "owner_gone": "the program that waited for it is gone",
}


@dataclass(frozen=True)
class Kind:
    """One kind of entry: the moves between its states, and how a late or misdirected action on it is refused."""

    name: str
    moves: Mapping[str, set[str]]  # state -> the states that may follow
    withdrawn: str = "cancelled"  # the final state when its owner gives it up
    orphaned: str = "unavailable"  # and when its owner is gone
    event: type[PromptClosed | FormClosed | MessageAdmission] | None = None  # announces a final state
    keeps_body: tuple[str, ...] = ()  # the final states that do not erase the exact content
    identity: Mapping[str, Code] = field(default_factory=dict)  # field -> refusal if it differs; the first wins
    too_late: Mapping[str, Code] = field(default_factory=dict)  # why it ended, else its state -> refusal
    missing: Code = "not_found"  # the refusal that the two tables above do not give

    def is_final(self, state: str) -> bool:
        return state not in self.moves

    def ending(self, why: Why) -> str:
        return self.orphaned if why in ("owner_gone", "replaced") else self.withdrawn


PROMPT = Kind(
    "prompt",
    moves={
        "pending": {"pending", "resolving", "answered", "rejected", "cancelled", "unavailable"},
        # It goes back to `pending` if the rules deny the edit in its answer.
        "resolving": {"pending", "resolving", "answered", "rejected", "cancelled", "unavailable"},
    },
    event=PromptClosed,
    identity={
        "hostId": "stale_binding",
        "sessionId": "stale_binding",
        "sessionGeneration": "stale_binding",
        "runtimeEpoch": "stale_runtime",
        "turnId": "stale_turn",
        "promptKind": "stale_turn",
        "approvalGeneration": "stale_runtime",
        "permissionRevision": "stale_runtime",
        "inputDigest": "stale_runtime",
    },
    too_late={
        "resolving": "already_resolved",
        "answered": "already_resolved",
        "rejected": "already_resolved",
        "superseded": "stale_runtime",
        "turn_ended": "stale_turn",
        "stopped": "stale_turn",
        "replaced": "stale_binding",
        "owner_gone": "unavailable",
    },
    missing="not_pending",
)

FORM = Kind(
    "form",
    moves={
        "open": {"submitting", "dismissed", "cancelled", "unavailable"},
        "submitting": {"open", "accepted", "failed", "cancelled", "unavailable"},
    },
    event=FormClosed,
    identity=dict.fromkeys(("pluginId", "surfaceId", "sessionId", "generation"), "stale_form"),
    too_late={"submitting": "in_progress", "owner_gone": "unavailable"},
    missing="stale_form",
)

SUBMISSION = Kind(
    "submission",
    moves={"submitting": {"accepted", "declined", "failed", "unavailable"}},
    withdrawn="unavailable",
    too_late=dict.fromkeys(("superseded", "cancelled", "timed_out", "turn_ended", "stopped"), "stale_form"),
    missing="unavailable",
)

TICKET = Kind(
    "ticket",
    moves={
        "queued": {"in_flight", "retracted", "abandoned"},
        "in_flight": {"queued", "admitted", "retracted", "abandoned"},
    },
    withdrawn="abandoned",
    orphaned="abandoned",
    event=MessageAdmission,
    keeps_body=("retracted", "abandoned"),
)

STOP = Kind("stop", moves={})  # born `retracted` or `interrupted`
ALLOWED_REPLY = Kind("allowed_reply", moves={})  # born `sent`: what a server told a remote agent's keyed call

# Only the move to `used` lets the call run. One that a rule or a grant allows at once is born there.
KEYED_CALL = Kind(
    "call",
    moves={
        "waiting": {"waiting", "approved", "refused", "used", "denied"},  # its prompt is open
        "approved": {"approved", "waiting", "refused", "used", "denied"},  # `waiting` if it asks more than was shown
        "refused": {"refused", "denied"},  # by a person, its deadline or a Stop; its agent has yet to hear
    },
)

KINDS = {kind.name: kind for kind in (PROMPT, FORM, SUBMISSION, TICKET, STOP, ALLOWED_REPLY, KEYED_CALL)}

# A session's turn is no entry but a part of the session's row, and has no final state.
TurnState = Literal["idle", "starting", "running", "stopping"]

TURN_MOVES: Mapping[TurnState, set[TurnState]] = {
    "idle": {"starting"},
    "starting": {"starting", "running", "stopping", "idle"},  # reserved; the owner begins it, or one of its own
    "running": {"stopping", "idle"},
    "stopping": {"idle"},  # a Stop was recorded, and the owner has yet to end the turn
}
