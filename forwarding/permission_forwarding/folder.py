"""One parent's folder: `ROOT/sessions/PARENT/{requests,responses}/ID.json`, its doorbell and its policy."""

import os
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from pydantic import ValidationError

from permission_forwarding.doorbell import is_attended
from permission_forwarding.files import private_dir, write_atomically
from permission_hookspecs import WireModel

LARGEST_FILE = 8 * 1024 * 1024
POLL_SECONDS = 0.25

Model = TypeVar("Model", bound=WireModel)
T = TypeVar("T")


class Unreadable(ValueError):
    """A request or response that cannot be trusted, with the cause."""


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.requests = path / "requests"
        self.responses = path / "responses"
        self.set_aside = path / "corrupt"
        self.doorbell = path / "doorbell"
        self.policy = path / "policy"

    @classmethod
    def of(cls, root: Path, session_id: str) -> "Folder":
        if not session_id.strip("."):
            raise ValueError(f"{session_id!r} cannot be a session id")
        return cls(root / "sessions" / quote(session_id, safe="!*'()"))

    def request(self, request_id: str) -> Path:
        return self.requests / f"{request_id}.json"

    def response(self, request_id: str) -> Path:
        return self.responses / f"{request_id}.json"

    def requester_bell(self, request_id: str) -> Path:
        return self.responses / f"{request_id}.bell"

    def discard(self, request_id: str) -> None:
        for path in (self.request(request_id), self.response(request_id), self.requester_bell(request_id)):
            path.unlink(missing_ok=True)

    def remove_if_abandoned(self) -> None:
        """Remove a folder that had a doorbell, once neither its parent nor any subagent is left."""
        if not any(map(is_attended, [self.doorbell, *(self.responses / name for name in self._bells())])):
            shutil.rmtree(self.path, ignore_errors=True)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            for path in (self.requests, self.responses, self.path):
                with suppress(FileNotFoundError):
                    path.rmdir()

    def _bells(self) -> list[str]:
        return names_in(self.responses, ".bell")


def remove_abandoned(root: Path) -> None:
    """Clear up after parents that were killed."""
    for name in names_in(root / "sessions", ""):
        folder = Folder(root / "sessions" / name)
        if folder.doorbell.exists():
            folder.remove_if_abandoned()


def names_in(path: Path, suffix: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(path) if name.endswith(suffix))
    except FileNotFoundError:
        return []


def create(path: Path, make: Callable[[Path], T]) -> T:
    """Call `make(path)`, with the folder in place. A pi peer removes empty folders at any moment."""
    for _ in range(5):
        with suppress(FileNotFoundError):
            return make(path)
        with suppress(FileNotFoundError):
            private_dir(path.parent)
    return make(path)


def write(path: Path, model: WireModel) -> None:
    data = model.model_dump_json(exclude_none=True).encode()
    _check_size(len(data))
    create(path, lambda path: write_atomically(path, data))


def read(path: Path, model: type[Model]) -> Model:
    """Raises FileNotFoundError, or Unreadable for whatever else is wrong."""
    try:
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable("it is not a regular file")
        _check_size(status.st_size)
        return model.model_validate_json(path.read_bytes())
    except ValidationError as error:
        first = error.errors()[0]
        raise Unreadable(": ".join([*map(str, first["loc"][:2]), first["msg"]])) from None
    except PermissionError as error:
        raise Unreadable(error.strerror) from None


def _check_size(size: int) -> None:
    if size > LARGEST_FILE:
        raise Unreadable(f"it is over the limit of {LARGEST_FILE >> 20} MiB")
