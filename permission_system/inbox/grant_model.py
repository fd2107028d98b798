"""A stored grant. It is apart from `models`, so that reading grants does not build the models of prompts."""

import operator
from functools import partial
from typing import Literal

from pydantic import Field

from permission_system.policy.grants import Terms

MOST_USES = 1_000_000


class Grant(Terms):
    """A standing permission that a person gave: it allows the calls that match a pattern, without asking again.

    It holds in one session or in one project, as `scope` says. `created` and `expires` are seconds since the Unix
    epoch.
    """

    id: str
    scope: Literal["session", "project"]
    project: str | None
    session_id: str | None
    holder: str | None  # the agent that got it; None for the whole session
    created: float
    expires: float | None
    by: str | None
    answer_id: str | None = None  # shared by the grants that one answer created
    agent: str | None = None  # the name of the agent whose call was answered
    uses_left: int | None = None  # the calls that it and the other grants of its answer may still allow, if counted
    # It covers only the calls of this tenant's sessions, or of those with none.
    tenant: str | None = Field(default=None, exclude_if=partial(operator.is_, None))
