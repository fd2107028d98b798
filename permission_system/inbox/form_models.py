"""Forms as plugins describe them and clients see them. A form is data, never markup."""

from typing import Any, Literal

from pydantic import StrictBool, StrictStr

from permission_hookspecs.events import FormIdentity, FormState, Why
from permission_hookspecs.wire import WireModel
from permission_system.ledger.models import StrictModel

MAX_FIELDS = 100
MAX_FORM = 256 * 1024  # characters of JSON, for a form and for a submission

Value = StrictBool | StrictStr | list[StrictStr]


class FormField(StrictModel):
    key: str
    label: str = ""
    kind: Literal["confirm", "input", "select", "multiselect"] = "input"
    options: tuple[str, ...] = ()
    default: Value | None = None
    required: bool = False


class FormSchema(StrictModel):
    title: str = ""
    message: str = ""
    fields: tuple[FormField, ...]


class Form(WireModel):
    """Secrets in its texts are masked."""

    identity: FormIdentity
    title: str
    message: str
    fields: tuple[FormField, ...]
    agent: str | None
    project: str | None
    blocking: bool  # its plugin waits for it
    created: float
    expires: float | None
    state: FormState = "open"


class Reply(WireModel):
    """What `on_submit` may return, if a plain True, None (accepted) or False (declined) does not say enough."""

    accepted: bool
    message: str | None = None


class Submission(WireModel):
    """What the submitter is told. After `declined` the form is open again; `submitting` means no reply yet."""

    state: Literal["submitting", "accepted", "declined", "failed"]
    accepted: bool
    message: str | None = None


class FormOutcome(WireModel):
    """How a form ended. Only an accepted one has values, so a dismissal differs from an empty submission."""

    state: FormState
    values: Any = None
    by: str | None = None
    why: Why | None = None
