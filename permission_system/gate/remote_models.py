"""What passes between a remote agent and a server.

An ask lives as long as its connection. A session does not: its agent is an owner in the server's ledger like any
other, with a lease, and any server writes for it. The agent sends its changes in numbered batches, and repeats a batch
until it is confirmed. The ledger remembers the last number, so each is applied once and in order. Every reply has the
session's whole state, so a lost one loses nothing.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from permission_forwarding.models import ForwardedRequest
from permission_hookspecs.events import FormClosed, MessageAdmission, Why, WireModel
from permission_system.errors import Code
from permission_system.inbox.form_models import Form, Reply
from permission_system.ledger.models import MAX_NAME, SessionInfo, StrictModel
from permission_system.steering.models import MAX_QUEUE, Message, StopRequest, StopResult, Ticket

MAX_CHANGES = 256  # in one batch
MAX_FORMS = 64  # open in one session

_Folder = Annotated[str, Field(pattern=r"^/[^\x00]*$", max_length=4096)]
_Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
_MessageIds = Annotated[tuple[_Name, ...], Field(max_length=MAX_QUEUE)]


class RemoteAsk(StrictModel):
    """What a remote agent sends to have a call approved, or a question answered."""

    request: ForwardedRequest
    session_id: str = Field(max_length=MAX_NAME)  # the top-level agent's; the request may be a subagent's
    project: _Folder
    home: _Folder
    opening: _Name | None = None  # if the session is listed
    tenant: _Name | None = None  # that of `session_id`, so that a server which knows no tenants refuses the ask
    is_repeat: bool | None = None  # of a keyed call whose connection ended with no response


class Opening(StrictModel):
    """One opening of a session. `opening` is a random name for it, which a later one with the same id does not have."""

    session_id: _Name
    opening: _Name


class SessionAbout(StrictModel):
    """What the list of sessions says of a remote one."""

    agent: _Name | None = None
    cwd: _Folder
    project: _Folder
    starts_turns: bool = True


class BeginTurn(StrictModel):
    """Unless the program `named` the turn, one that a message has reserved keeps its own id."""

    kind: Literal["begin_turn"] = "begin_turn"
    turn_id: _Name
    named: bool


class ChangeTurn(StrictModel):
    """For the running turn. `admit` names the messages that it has stored, and `give_back` the leases that it keeps."""

    kind: Literal["lease", "admit", "give_back", "context_changed", "stop", "end_turn"]
    message_ids: _MessageIds = ()
    last_message: str | None = None  # with `end_turn`


class SteerSession(StrictModel):
    """A message from the agent's own program, or its retraction. Each has an id, so it can be applied again."""

    kind: Literal["steer"] = "steer"
    request: Message | StopRequest


class PublishForm(StrictModel):
    kind: Literal["publish_form"] = "publish_form"
    form: Form  # masked. The server sets its times, keeping their distance
    turn_id: _Name | None = None


class WithdrawForm(StrictModel):
    kind: Literal["withdraw_form"] = "withdraw_form"
    form_instance_id: _Name
    why: Why


class ReplyToSubmission(StrictModel):
    """With no `state`, no plugin was there to take it."""

    kind: Literal["reply"] = "reply"
    submission_id: _Name
    state: Literal["accepted", "declined", "failed"] | None = None
    reply: Reply | None = None


class CloseSession(StrictModel):
    kind: Literal["close"] = "close"


SessionChange = BeginTurn | ChangeTurn | SteerSession | PublishForm | WithdrawForm | ReplyToSubmission | CloseSession


class SessionBatch(Opening):
    """Changes to a session. Only the batch with the `number` 1 may take the session from an earlier opening."""

    about: SessionAbout
    number: int = Field(ge=1, lt=2**53)
    changes: tuple[Annotated[SessionChange, Field(discriminator="kind")], ...] = Field((), max_length=MAX_CHANGES)
    forms: tuple[_Name, ...] = Field((), max_length=2 * MAX_FORMS)  # those that the agent takes to be open


class OpenSubmission(WireModel):
    """Values that wait for a form's plugin."""

    id: str
    form_instance_id: str
    values: dict[str, Any]


class SessionState(WireModel):
    """A remote session after a batch."""

    session: SessionInfo
    refused: dict[int, tuple[Code, str]] = Field({})  # by a change's place in the batch
    results: dict[int, Ticket | StopResult] = Field({})  # of each `SteerSession`, by its place too
    waiting: int = 0  # messages, leased or not
    leased: tuple[Ticket, ...] = ()
    settled: tuple[MessageAdmission, ...] = ()  # since the last batch
    submissions: tuple[OpenSubmission, ...] = ()
    closed_forms: tuple[FormClosed, ...] = ()
    unknown_forms: tuple[str, ...] = ()


class SessionNews(WireModel):
    """Whether somebody has acted on the session since its last batch."""

    changed: bool
