"""What the server and its Python client share: the bodies that only HTTP has, and the local token."""

import operator
import secrets
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import Field, SkipValidation, StrictBool

from permission_forwarding.files import private_dir, write_atomically
from permission_hookspecs import WireModel
from permission_hookspecs.events import FormIdentity, PromptIdentity
from permission_system import config
from permission_system.errors import PermissionSystemError
from permission_system.events.audit_search import AuditQuery
from permission_system.inbox.form_models import FormValue
from permission_system.inbox.models import AnyAnswer
from permission_system.ledger.models import MAX_PAGE, StrictModel

LOOPBACK = ("127.0.0.1", "localhost", "::1")
LOCAL_NAME = "local"  # of the local token

PROMPT_TARGETS = "interaction-target-v1"
FORM_INSTANCES = "extension-form-instance-v1"
CAPABILITIES = (PROMPT_TARGETS, FORM_INSTANCES, "steering-v1", "terminal-send-v1", "remote-ask-v1")

Role = Literal["agent", "approver"]
AuthCode = Literal["unauthorized", "forbidden", "too_large"]


class TurnedAway(PermissionSystemError):
    """The server refused the request's token, address or size, so nothing was looked at or changed."""

    def __init__(self, code: AuthCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class Capabilities(WireModel):
    version: str = ""
    capabilities: tuple[str, ...] = ()


class Caller(WireModel):
    """Whose token a request carries. An `agent` can only ask; an `approver` can do everything else.

    With `tenants` that holds only for their sessions, and nothing else can be seen.
    """

    name: str
    role: Role
    tenants: tuple[str, ...] | None = Field(None, exclude_if=partial(operator.is_, None))


class Problem(WireModel):
    """The body of every reply that is not a success."""

    code: str
    message: str
    fields: dict[str, str] = Field(
        default_factory=dict
    )  # only for a form's values: what is wrong with each, by its key


# The ledger validates identities, answers and values, so that each fault has the same code as in the library.


class Answering(StrictModel):
    identity: SkipValidation[PromptIdentity]
    answer: SkipValidation[AnyAnswer]
    operation_id: str | None = None


class Dismissing(StrictModel):
    identity: SkipValidation[FormIdentity]


class Submitting(Dismissing):
    values: SkipValidation[dict[str, FormValue]]
    operation_id: str | None = None


class TerminalSend(StrictModel):
    provider: str = "tmux"
    target: str
    text: str


class AwaySwitch(StrictModel):
    on: StrictBool


class DecisionSearch(AuditQuery):
    limit: int = Field(100, ge=1, le=MAX_PAGE)
    after: str | None = None


class SigningIn(StrictModel):
    previous: str | None = Field(None, max_length=200)


class SignIn(WireModel):
    """What a browser keeps, and sends in place of its token."""

    secret: str


def new_secret(prefix: str = "pst_") -> str:
    return prefix + secrets.token_urlsafe(32)


def _local_token_file() -> Path:
    """Holds the approver's token of the user who runs the server. Only that user can read it."""
    return config.state_dir() / "token"


def read_local_token() -> str | None:
    try:
        return _local_token_file().read_text("utf-8-sig").strip() or None
    except FileNotFoundError:
        return None


def ensure_local_token() -> str:
    from filelock import FileLock

    with FileLock(private_dir(_local_token_file().parent) / "token.lock", mode=0o600):  # servers may start together
        secret = read_local_token() or new_secret()
        write_atomically(_local_token_file(), f"{secret}\n".encode())
    return secret
