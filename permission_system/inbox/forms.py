"""Forms: any process lists and submits them through `Forms`; their owner publishes them and calls the plugin."""

import json
import logging
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, TypeAdapter

from permission_hookspecs import channels
from permission_hookspecs.events import FormIdentity, FormPublished, Why
from permission_hookspecs.tenants import Tenants
from permission_system.concurrency import awaited
from permission_system.errors import Refusal
from permission_system.events.masking import mask
from permission_system.inbox import form_models
from permission_system.inbox.pending_entry import PendingEntry
from permission_system.ledger import entries, fence, journal, upkeep
from permission_system.ledger.clients import acting, wait_for_owner
from permission_system.ledger.database import Ledger, Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.models import Page, checked_name, parse_json, refusing
from permission_system.ledger.owner import OwnedSession
from permission_system.ledger.sessions import SessionRow
from permission_system.ledger.states import FORM, SUBMISSION
from permission_system.text import well_formed_data

_VALUES = TypeAdapter(dict[str, form_models.FormValue], config=ConfigDict(defer_build=True))

log = logging.getLogger(__name__)

OnSubmit = Callable[[Any], object]
Replied = Literal["accepted", "declined", "failed"]


def surface_name(plugin_id: str, surface_id: str) -> str:
    return f"{fence.digest(plugin_id)}:{surface_id}"


class Forms:
    """Lists, submits and dismisses the forms that plugins have published. Get it as `system.forms`."""

    def __init__(self, ledger: Ledger, tenants: Tenants = None) -> None:
        self._ledger = ledger
        self._tenants = tenants

    def pending(
        self, *, session_id: str | None = None, limit: int = 100, after: str | None = None
    ) -> "Page[form_models.Form]":
        """Return a `Page` of the forms that have not closed, oldest first.

        `session_id` limits it to one session. To get the following page, pass this one's `next` as `after`.
        """
        upkeep.sweep(self._ledger)
        return entries.page(
            self._ledger, FORM, _form_of, session_id, limit, after, settled=False, tenants=self._tenants
        )

    def get(self, form_instance_id: str) -> form_models.Form | None:
        """Return the form with this instance id, whether it is open or closed, or None if there is none."""
        entry = entries.get(self._ledger, FORM, form_instance_id, self._tenants)
        return _form_of(entry) if entry else None

    def submit(
        self,
        identity: FormIdentity | Mapping[str, object],
        values: Mapping[str, object] | str | bytes,
        *,
        by: str | None = None,
        operation_id: str | None = None,
        wait: float = 30.0,
    ) -> form_models.Submission:
        """Submit values to the form with this identity, and return the result.

        It waits up to `wait` seconds for the plugin's reply. `by` names who submits. A retry with the same
        `operation_id` gets the first attempt's result, and does not call the plugin again.

        Raises a `Refusal` if the form has closed or been replaced, or if the values do not fit it.
        """
        identity = _whole(identity, by)
        with refusing("invalid_answer", "Not a form's values"):
            given = _VALUES.validate_python(parse_json(values) if isinstance(values, str | bytes) else values)
            body = _VALUES.dump_json(dict(sorted(given.items()))).decode()
            if len(body) > form_models.MAX_FORM:
                raise ValueError(f"they are longer than {form_models.MAX_FORM:,} characters")
        operation_id = operation_id or fence.new_id()
        id = fence.digest(SUBMISSION.name, identity.form_instance_id, operation_id)
        fingerprint = fence.digest(operation_id, body)  # the operation id is not kept, so values cannot be guessed
        with acting(self._ledger) as transaction:
            form = _find_exact(transaction, identity, self._tenants)
            receipt = fence.recall(transaction, SUBMISSION, id, fingerprint)
            if receipt is None:
                fence.require(transaction, form, "open")
                with refusing("invalid_answer", "The values do not fit the form"):
                    form_models.check_values(_form_of(form).fields, given)
                fence.move(transaction, form, "submitting", by=by)
                receipt = replace(form, id=id, kind=SUBMISSION.name, name=form.id, created=transaction.now)
                receipt = replace(receipt, fingerprint=fingerprint, body=body, summary=None)
                fence.issue(transaction, receipt)
        receipt = wait_for_owner(self._ledger, receipt, lambda seen: seen.closed, wait)
        if receipt.why:
            raise fence.too_late(receipt)
        said = json.loads(receipt.result or "null")
        said = said if isinstance(said, dict) else {"message": said}
        return form_models.Submission.model_validate(
            {"state": receipt.state, "accepted": receipt.state == "accepted", **said}
        )

    def dismiss(self, identity: FormIdentity | Mapping[str, object], *, by: str | None = None) -> None:
        """Close the form with this identity, without submitting values. Repeating it changes nothing.

        Raises a `Refusal` if the form has already ended in another way, or is being submitted.
        """
        identity = _whole(identity, by)
        with acting(self._ledger) as transaction:
            form = _find_exact(transaction, identity, self._tenants)
            if form.state != "dismissed":
                fence.require(transaction, form, "open")
                fence.move(transaction, form, "dismissed", by=by)


def _whole(identity: FormIdentity | Mapping[str, object], by: str | None) -> FormIdentity:
    if by is not None:
        checked_name(by, "The submitter's name")
    with refusing("stale_form", "Not a form's whole identity"):
        return FormIdentity.model_validate(identity)


def _find_exact(transaction: Transaction, identity: FormIdentity, tenants: Tenants) -> Entry:
    try:
        return fence.find_exact(transaction, FORM, identity.form_instance_id, identity.to_wire(), tenants)
    except Refusal:
        if not entries.any_named_like(transaction, FORM, surface_name(identity.plugin_id, "%"), tenants):
            raise Refusal("unavailable", f"No plugin {identity.plugin_id[:100]!r} has published a form") from None
        raise


def _form_of(entry: Entry) -> form_models.Form:
    return form_models.Form.model_validate_json(entry.content).model_copy(update={"state": entry.state})


def publish_form(
    owned: OwnedSession,
    plugin_id: str,
    surface_id: str,
    schema: form_models.Description,
    *,
    on_submit: OnSubmit | None = None,
    timeout: float | None = None,
) -> "Publication":
    """Put a new instance on the plugin's surface, in place of the one that is there.

    `on_submit(values)` runs on a thread of its own, and may be async. It gets a dict, or an instance of the pydantic
    model. It declines by returning False or a `Reply`; if it raises, the form closes as `failed`. Without it the form
    is a blocking request, which belongs to the running turn: wait on the publication's `future`.
    """
    owned.handlers[SUBMISSION.name] = partial(_on_submission, owned)
    return OwnedPublication(owned, FormHandler(plugin_id, surface_id, schema, on_submit, timeout))


def _on_submission(owned: OwnedSession, transaction: Transaction, submission: Entry) -> None:
    if submission.closed:
        return
    publication = owned.pending.get(submission.name)
    form = entries.get(transaction, FORM, submission.name)
    if isinstance(publication, OwnedPublication) and form and not form.closed:
        transaction.afterwards.append(partial(publication._take, submission))
    else:
        record_reply(transaction, submission.id, None, None)


def issue_form(transaction: Transaction, session: SessionRow, form: form_models.Form, turn_id: str | None) -> None:
    """List a form for an owner in another process. A blocking one belongs to the turn with that id."""
    identity = form.identity
    name, published = surface_name(identity.plugin_id, identity.surface_id), identity.model_dump_json()
    holder = session.host_id, session.id, session.epoch
    entry = Entry(identity.form_instance_id, FORM.name, name, *holder, "open", published, form.created, 0, form.expires)
    entry.turn_id, entry.summary = turn_id, form.model_dump_json()
    _supersede(transaction, entry)
    journal.append(transaction, FormPublished.channel, session.id, published)
    fence.issue(transaction, entry)
    if turn_id and (turn_id, "running") != (session.turn_id, session.turn_state):
        fence.end(transaction, [entry], "stopped" if turn_id == session.turn_id else "turn_ended")


def _supersede(transaction: Transaction, entry: Entry) -> None:
    forms = entries.still_open(transaction, FORM, entry.session_id)
    fence.end(transaction, [form for form in forms if form.name == entry.name], "superseded")


def record_reply(
    transaction: Transaction,
    submission_id: str,
    state: Replied | None,
    reply: form_models.Reply | None,
    ending: Why | None = None,
) -> None:
    """With no `state`, no plugin took it. `ending` says why the form is being withdrawn, if it is.

    Only that instance is touched, so a slow reply cannot close or reopen the one that replaced it.
    """
    submission = entries.get(transaction, SUBMISSION, submission_id)
    form = submission and entries.get(transaction, FORM, submission.name)
    if not submission or submission.closed:
        return
    why = (form and form.why) or ending
    if not (form and state and reply) or (why and _form_of(form).blocking):  # nobody waits for the values any more
        fence.end(transaction, [submission, form], why or "cancelled")
        return
    fence.move(transaction, submission, state, result=reply.model_dump_json(exclude={"accepted"}))
    if form.closed:
        return
    if state == "declined":
        fence.move(transaction, form, "open", by=None)
        journal.append(transaction, channels.FORM_CHANGED, form.session_id, form.identity)
    else:
        fence.move(transaction, form, state)


class FormHandler:
    """The plugin's side of one form, wherever that is listed: its exact schema, its `on_submit` and the values."""

    def __init__(
        self,
        plugin_id: str,
        surface_id: str,
        description: form_models.Description,
        on_submit: OnSubmit | None,
        timeout: float | None,
    ) -> None:
        with refusing("invalid_request", "Not a valid form"):
            self._schema = form_models.read_schema(description)
        if timeout is not None and math.isnan(timeout):
            raise Refusal("invalid_request", "A timeout must be a number of seconds, or None")
        self.blocking = on_submit is None
        self.timeout = timeout
        self._plugin_id = checked_name(plugin_id, "A plugin id")
        self._surface_id = checked_name(surface_id, "A surface id")
        self._model: type[BaseModel] | None = description if isinstance(description, type) else None
        self._on_submit = on_submit
        self._values: Any = None

    def identity(self, session_id: str, generation: int, form_instance_id: str) -> FormIdentity:
        return FormIdentity(
            plugin_id=self._plugin_id,
            surface_id=self._surface_id,
            session_id=session_id,
            generation=generation,
            form_instance_id=form_instance_id,
        )

    def form(self, identity: FormIdentity, agent: str | None, project: str | None, now: float) -> form_models.Form:
        """What people are shown."""
        return form_models.Form(
            identity=identity,
            title=mask(self._schema.title),
            message=mask(self._schema.message),
            fields=tuple(map(form_models.shown, self._schema.fields)),
            agent=agent,
            project=project,
            blocking=self.blocking,
            created=now,
            expires=None if self.timeout is None else now + self.timeout,
        )

    def reply_to(self, submitted: Mapping[str, Any]) -> tuple[Replied, form_models.Reply]:
        """Call the plugin. Its reply comes back masked."""
        state: Replied
        try:
            reply = self._ask_plugin(form_models.exact_values(self._schema.fields, submitted))
            state, message, fields = "accepted" if reply.accepted else "declined", reply.message, reply.fields
        except BaseException as error:  # even an exit must not leave the form submitting
            state, message, fields = "failed", f"{type(error).__name__}: {error}", {}
            log.error("Plugin %s failed on a submission: %s", self._plugin_id, mask(message))
        said = {"message": message and mask(message), "fields": {key: mask(text) for key, text in fields.items()}}
        return state, form_models.Reply(accepted=state == "accepted", **well_formed_data(said))

    def outcome(self, state: str, why: Why | None, by: str | None) -> form_models.FormOutcome:
        values = self._values if state == "accepted" else None
        return form_models.FormOutcome.model_validate({"state": state, "values": values, "by": by, "why": why})

    def _ask_plugin(self, values: Any) -> form_models.Reply:
        try:
            values = form_models.within_limits(self._schema.fields, values, self._model)
        except Refusal as refused:
            return form_models.Reply(accepted=False, message=refused.message, fields=refused.fields)
        self._values = values
        reply = awaited(self._on_submit(values)) if self._on_submit else None
        if isinstance(reply, form_models.Reply | Mapping):
            return form_models.Reply.model_validate(reply)
        return form_models.Reply(accepted=reply is None or bool(reply))


class Publication(ABC):
    """A form that this process has published, as `Session.publish_form` returns it.

    `identity` names the form, and `future` gives its `FormOutcome` when it ends. `accepted` is False if it could not be
    published, because the session had been closed or replaced. The outcome is then `cancelled` at once.
    """

    form_instance_id: str
    identity: FormIdentity
    form: form_models.Form
    accepted: bool
    future: Future[form_models.FormOutcome]

    @abstractmethod
    def cancel(self, why: Why = "cancelled") -> None:
        """Withdraw the form. This never raises. If the form has already ended, that outcome stands."""


class OwnedPublication(PendingEntry[form_models.FormOutcome], Publication):
    """A form in this process's own ledger."""

    kind = FORM

    def __init__(self, owned: OwnedSession, handler: FormHandler) -> None:
        super().__init__(owned, owned.turn_id if handler.blocking else None)
        self._handler = handler
        self._taken: str | None = None
        self.form_instance_id = self.id
        self.identity = handler.identity(owned.session_id, owned.generation, self.id)
        self.form = handler.form(self.identity, owned.agent, owned.project, self._owner.ledger.backend.now())
        event = FormPublished(**vars(self.identity))
        name = surface_name(self.identity.plugin_id, self.identity.surface_id)
        entry = self._entry(name, "open", event, self.form.created, self.form.expires)
        entry.summary = self.form.model_dump_json()
        try:
            self._start(entry, event, handler.timeout)
            self.accepted = True
        except Refusal as refused:
            if refused.code != "stale_binding":
                raise
            self.accepted = False
            self._finish(form_models.FormOutcome(state="cancelled", why="closed" if owned.closed else "replaced"))

    def _take(self, submission: Entry) -> None:
        if self._taken != submission.id:
            self._taken = submission.id
            arguments = submission.id, json.loads(submission.content)
            threading.Thread(target=self._submit, args=arguments, name="permission-system form", daemon=True).start()

    def _close_replaced(self, transaction: Transaction, entry: Entry) -> None:
        _supersede(transaction, entry)

    def _submit(self, submission_id: str, submitted: Mapping[str, Any]) -> None:
        state, reply = self._handler.reply_to(submitted)
        self._owner.write_or_retry(lambda writing: record_reply(writing, submission_id, state, reply, self._ending))

    def _outcome(self, state: str, why: Why | None = None, entry: Entry | None = None) -> form_models.FormOutcome:
        return self._handler.outcome(state, why, entry.by if entry else None)
