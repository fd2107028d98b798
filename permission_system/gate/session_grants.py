"""Which grants a session's calls may use."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from permission_system.gate.granted import Granted
from permission_system.inbox.models import Grant
from permission_system.policy.grants import Asked
from permission_system.store import Store


class GrantKeys(NamedTuple):
    """The names under which a session keeps its grants, when they are not its own id and project."""

    session: str
    project: str | None = None
    top_agent: str | None = None


def project_grants(asks: Sequence[Asked], project: str) -> list[Grant | None]:
    """For each ask, the oldest of the project's grants in the user's ledger that covers it."""
    with closing(Store(None, announce=lambda *_: None)) as store:
        return Granted(store, "", project, top_level=True, asks_here=False).grants_for(asks, "", top_level=True)
