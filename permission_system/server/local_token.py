"""The approver's token of the user who runs the server. It is a file that only that user can read."""

import secrets
from pathlib import Path

from permission_forwarding.files import private_dir, write_atomically
from permission_system import config

NAME = "local"


def new_secret() -> str:
    return f"pst_{secrets.token_urlsafe(32)}"


def path() -> Path:
    return config.state_dir() / "token"


def read() -> str | None:
    try:
        return path().read_text("utf-8-sig").strip() or None
    except FileNotFoundError:
        return None


def read_or_create() -> str:
    from filelock import FileLock

    with FileLock(private_dir(path().parent) / "token.lock", mode=0o600):  # servers may start together
        secret = read() or new_secret()
        write_atomically(path(), f"{secret}\n".encode())
    return secret
