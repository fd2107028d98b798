"""The policies that bind a session: its own, and those of the agents above it."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from permission_system.policy import Policy, PolicyError


class Ruler(NamedTuple):
    """A policy as it applies in one project. Whatever it denies one of `elders` it denies their subagents too."""

    policy: Policy
    project: str
    elders: tuple[str | None, ...] = ()


def handed_down(rulers: Iterable[Ruler], agent: str | None) -> list[Ruler]:
    """What binds a subagent of `agent`."""
    return [ruler._replace(elders=tuple(dict.fromkeys((*ruler.elders, agent)))) for ruler in rulers]


def to_json(rulers: Iterable[Ruler]) -> bytes:
    return json.dumps([[ruler.policy.snapshot(), ruler.project, ruler.elders] for ruler in rulers]).encode()


def from_json(data: bytes | str) -> Iterator[Ruler]:
    for snapshot, project, elders in json.loads(data):
        yield Ruler(Policy.from_snapshot(snapshot), project, tuple(elders))


def read(path: Path) -> list[Ruler]:
    try:
        if rulers := list(from_json(path.read_bytes())):
            return rulers
        raise ValueError("it is empty")
    except (OSError, ValueError, TypeError) as error:
        raise PolicyError(f"The parent's policy cannot be read: {error}") from error
