"""The events for the start and the end of a session, and of each of its turns."""

from typing import ClassVar

from pydantic import Field

from permission_hookspecs import channels
from permission_hookspecs.events import Why, WireModel
from permission_hookspecs.tenants import tenant_field


class SessionStarted(WireModel):
    """The event `sessions:started`: an agent has opened a session, which is one run of that agent."""

    channel: ClassVar[str] = channels.SESSION_STARTED

    session_id: str
    agent_name: str | None = None
    cwd: str | None = None
    project: str | None = None
    tenant: str | None = tenant_field()


class SessionEnded(WireModel):
    """The event `sessions:ended`: a session is over.

    `why` is `closed` if its program closed it, `replaced` if another session took its id, and `owner_gone` if its
    program died.
    """

    channel: ClassVar[str] = channels.SESSION_ENDED

    session_id: str
    why: Why = "closed"
    tenant: str | None = tenant_field()


class TurnStarted(WireModel):
    """The event `turns:started`: an agent has begun a turn, which is one stretch of its work."""

    channel: ClassVar[str] = channels.TURN_STARTED

    session_id: str
    turn_id: str
    tenant: str | None = tenant_field()


class TurnEnded(WireModel):
    """The event `turns:ended`: a turn is over.

    `why` is None if the turn finished, and `stopped` if someone stopped it. Otherwise it is the reason that its session
    ended.
    """

    channel: ClassVar[str] = channels.TURN_ENDED

    session_id: str
    turn_id: str
    why: Why | None = None
    last_message: str | None = Field(None, exclude_if=lambda said: said is None)  # the end of the agent's, masked
    tenant: str | None = tenant_field()
