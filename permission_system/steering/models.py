"""Tickets, Stops and snapshots as clients see them."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from permission_hookspecs.events import TicketState, Why, WireModel
from permission_hookspecs.tenants import tenant_field
from permission_system.errors import Refusal
from permission_system.ledger.models import Guard, SessionInfo, StrictModel

MAX_QUEUE = 64  # unsettled tickets of one session
MAX_TEXT = 64_000  # characters
MAX_ATTACHMENTS = 16
MAX_ATTACHMENT = 4096  # characters of one path or URL

Placement = Literal["current_turn", "next_turn"]
Disposition = Literal["turn_started", "steering", "followup"]


class Message(StrictModel):
    """A request to steer. Its fields are the arguments of `Steering.steer`."""

    message_id: str
    text: str = Field(max_length=MAX_TEXT)
    attachments: tuple[Annotated[str, Field(max_length=MAX_ATTACHMENT)], ...] = Field((), max_length=MAX_ATTACHMENTS)
    placement: Placement = "current_turn"
    guard: Guard | None = None
    origin_epoch: str | None = None

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if not (self.text.strip() or self.attachments):
            raise ValueError("it is empty")
        return self


class StopRequest(StrictModel):
    """A request to stop. Its fields are the arguments of `Steering.stop`."""

    operation_id: str
    turn_id: str | None = None
    message_id: str | None = None
    origin_epoch: str | None = None

    @property
    def target(self) -> tuple[str | None, str | None]:
        return self.turn_id, self.message_id

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if self.target.count(None) != 1:
            raise ValueError("it needs one target, a turn or a message")
        return self


class Ticket(WireModel):
    """The record of a message that was sent to a running agent. `state` says what has become of it.

    It is `queued` at first, and `in_flight` while a turn takes it. It ends as `admitted` (the agent has it),
    `retracted` (someone took it back) or `abandoned` (no turn will take it). Once it is admitted, secrets in its `text`
    are masked. The text of a retracted or abandoned message stays exact.
    """

    session_id: str
    runtime_epoch: str
    message_id: str
    text: str
    attachments: tuple[str, ...]  # paths or URLs, for the agent's program to read
    placement: Placement
    by: str | None
    created: float
    disposition: Disposition  # the first reply; a retry gets the same
    started_turn_id: str | None = None  # with `turn_started`
    state: TicketState = "queued"
    turn_id: str | None = None  # the turn that admitted it. A lease names none
    why: Why | None = None
    tenant: str | None = tenant_field()


class StopResult(WireModel):
    """What a request to stop did: it `retracted` the message `message_id`, or `interrupted` the turn `turn_id`."""

    outcome: Literal["retracted", "interrupted"]
    message_id: str | None = None
    turn_id: str | None = None


class Snapshot(WireModel):
    """A session and the messages sent to it (`tickets`), as they were at one moment.

    To learn of every later change, read the journal of events from `cursor` onwards.
    """

    session: SessionInfo
    tickets: tuple[Ticket, ...]
    cursor: int


def only_match(name: str, session_ids: Sequence[str]) -> str:
    """The one session that a name fits. Several are refused, and listed."""
    if len(session_ids) > 1:
        listed = ", ".join(session_ids[:10]) + ", ..." * (len(session_ids) > 10)
        raise Refusal("invalid_request", f"{len(session_ids)} sessions fit {name[:100]!r}. Name one: {listed}")
    return session_ids[0]
