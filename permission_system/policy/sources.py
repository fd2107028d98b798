"""Where layers come from. A file is looked at on every call, so an edit applies from the next one."""

import os
import stat
import time
from typing import NamedTuple

from permission_system.policy import reading, repository
from permission_system.policy.layers import Layer, digest_of
from permission_system.policy.verdict import PolicyError

PROJECT_FILE = ".permission-system/policy.json"
STARTER = Layer({"extends": "starter"}, "builtin", None, "starter")
"""What stands in for the user's file when there is none."""

# File times advance in ticks, so a file this young may change again and keep its stamp.
_TICK_NS = 30_000_000
_COARSE_TICK_NS = 2_000_000_000


class _Seen(NamedTuple):
    stamp: tuple[int, ...] | None
    content: bytes | None
    outcome: Layer | str
    """The layer, or why there is none."""


class PolicyFile:
    """A policy file that is read again whenever it changes. Safe without a lock: what it has read is one value."""

    def __init__(self, path: str, origin: str, *, required: bool) -> None:
        self.path = path
        self.origin = origin
        self.required = required
        self._seen = _Seen(None, None, "")
        self._is_absent = False
        # Editors flag comments in a file named .json, so people rename it.
        is_usual = not required and path.endswith(".json")
        self._renamed = PolicyFile(f"{path}c", origin, required=False) if is_usual else None

    def current(self) -> Layer | None:
        layer, renamed = self._current(), self._renamed.current() if self._renamed else None
        if layer and renamed:
            raise PolicyError(f"{self.path}: {os.path.basename(self.path)}c is beside it. Keep only one of the two.")
        return layer or renamed

    def _current(self) -> Layer | None:
        status = self._status()
        if status is None:
            return None
        stamp = (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)
        seen = self._seen
        if stamp != seen.stamp:
            if not stat.S_ISREG(status.st_mode):
                raise PolicyError(f"{self.path}: not a regular file. Put a policy file in its place.")
            tick = _TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
            settled = abs(time.time_ns() - status.st_ctime_ns) > tick
            content = reading.read_bytes(self.path)
            outcome = seen.outcome if content == seen.content else self._parse(content)
            seen = self._seen = _Seen(stamp if settled else None, content, outcome)
        if isinstance(seen.outcome, str):
            raise PolicyError(seen.outcome)
        return seen.outcome

    def _status(self) -> os.stat_result | None:
        if self._is_absent and not os.access(self.path, os.F_OK, follow_symlinks=False):
            return None
        try:
            status = os.stat(self.path)
        except OSError as error:
            # A link to nothing is a broken file, not an absent one.
            gone = isinstance(error, FileNotFoundError | NotADirectoryError) and not os.path.islink(self.path)
            self._is_absent = gone and not self.required
            if self._is_absent:
                return None
            raise PolicyError(f"{self.path}: cannot be read: {error.strerror}.") from error
        self._is_absent = False
        return status

    def _parse(self, content: bytes) -> Layer | str:
        try:
            return Layer.parse(content, self.origin, self.path)
        except PolicyError as error:
            return str(error)


class ProjectPolicy:
    """A project's own file. A worktree shares its main checkout's trust, and its file when it has none."""

    def __init__(self, project: str, state_dir: str) -> None:
        self._project, self._state_dir = project, state_dir
        checkouts = dict.fromkeys([project, repository.main_checkout(project)])
        self._files = [PolicyFile(f"{each}/{PROJECT_FILE}", "project", required=False) for each in checkouts]
        self._record = trust_record(state_dir, project)

    def current(self) -> Layer | None:
        for file in self._files:
            if layer := file.current():
                return layer
        return None

    def is_trusted(self, layer: Layer) -> bool:
        if _holds_digest(self._record, layer):
            return True
        others = (each for each in repository.checkouts(self._project) if each != self._project)
        return any(_holds_digest(trust_record(self._state_dir, each), layer) for each in others)


def trust_record(state_dir: str, project: str) -> str:
    """The file that holds the digest of the project's policy as a person last trusted it."""
    return f"{state_dir}/trusted/{digest_of(os.fsencode(project))}"


def _holds_digest(record: str, layer: Layer) -> bool:
    try:
        with open(record, "rb", buffering=0) as file:
            return file.read() == layer.digest.encode()
    except OSError:
        return False
