"""One parent's folder: `ROOT/sessions/PARENT/{requests,responses}/ID.json`, its doorbell, policy and turn."""

import os
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from pydantic import ValidationError

from permission_forwarding.doorbell import has_listener
from permission_forwarding.files import private_dir, write_atomically
from permission_hookspecs import WireModel

LARGEST_FILE = 8 * 1024 * 1024
POLL_SECONDS = 0.25

Model = TypeVar("Model", bound=WireModel)
T = TypeVar("T")


class BadFile(ValueError):
    """A request or response that cannot be trusted, with the cause."""


class Folder:
    """The paths in one parent's folder, and the removal of what ended processes left there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.requests = path / "requests"
        self.responses = path / "responses"
        self.set_aside = path / "corrupt"
        self.doorbell = path / "doorbell"
        self.policy = path / "policy"
        self.turn = path / "turn"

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

    def remove_dead_requests(self) -> bool:
        """Remove all that killed subagents left, half-written requests too. False if there was nothing."""
        dead = [name.removesuffix(".bell") for name in self._bells() if not has_listener(self.responses / name)]
        for draft in names_in(self.requests, ".tmp") if dead else ():
            if draft.rpartition(".json")[0] in dead:
                (self.requests / draft).unlink(missing_ok=True)
        for request_id in dead:
            self.discard(request_id)
        return bool(dead)

    def remove_if_abandoned(self) -> None:
        """Remove a folder that had a doorbell, once neither its parent nor any subagent is left."""
        if not any(map(has_listener, [self.doorbell, *(self.responses / name for name in self._bells())])):
            shutil.rmtree(self.path, ignore_errors=True)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            for path in (self.requests, self.responses, self.path):
                with suppress(FileNotFoundError):
                    path.rmdir()

    def _bells(self) -> list[str]:
        return names_in(self.responses, ".bell")


def remove_abandoned(root: Path) -> None:
    """Clear up after parents and subagents that were killed."""
    for name in names_in(root / "sessions", ""):
        folder = Folder(root / "sessions" / name)
        with suppress(NotADirectoryError):
            found_dead = folder.remove_dead_requests()
            if folder.doorbell.exists():
                folder.remove_if_abandoned()
            elif found_dead:
                folder.remove_if_empty()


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


def read_bytes(path: Path) -> bytes:
    """Raises FileNotFoundError, or BadFile for whatever else is wrong."""
    try:
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode):
            raise BadFile("it is not a regular file")
        _check_size(status.st_size)
        return path.read_bytes()
    except PermissionError as error:
        raise BadFile(error.strerror) from None


def parse(data: bytes, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        raise BadFile(first_fault(error)) from None


def first_fault(error: ValidationError) -> str:
    """Where and what, without the input that the error's own text quotes."""
    first = error.errors()[0]
    return ": ".join([*map(str, first["loc"][:2]), first["msg"]])


def _check_size(size: int) -> None:
    if size > LARGEST_FILE:
        raise BadFile(f"it is over the limit of {LARGEST_FILE >> 20} MiB")
