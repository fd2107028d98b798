"""Forms: any process lists and submits them through `Forms`; their owner publishes them and calls the plugin."""

import json
import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel, TypeAdapter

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
from permission_system.ledger.states import FORM, SUBMISSION
from permission_system.text import well_formed_data

_VALUES = TypeAdapter(dict[str, form_models.FormValue])

log = logging.getLogger(__name__)

OnSubmit = Callable[[Any], object]


def _surface_name(plugin_id: str, surface_id: str) -> str:
    return f"{fence.digest(plugin_id)}:{surface_id}"


class Forms:
    """The forms that plugins have published on one ledger, to list, submit and dismiss. It is `system.forms`."""

    def __init__(self, ledger: Ledger, tenants: Tenants = None) -> None:
        self._ledger = ledger
        self._tenants = tenants

    def pending(
        self, *, session_id: str | None = None, limit: int = 100, after: str | None = None
    ) -> Page[form_models.Form]:
        """The live forms, oldest first."""
        upkeep.sweep(self._ledger)
        return entries.page(
            self._ledger, FORM, _form_of, session_id, limit, after, settled=False, tenants=self._tenants
        )

    def get(self, form_instance_id: str) -> form_models.Form | None:
        """The form with this instance id, live or closed."""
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
        """Submit to exactly this instance, or raise a `Refusal`, and wait up to `wait` seconds for the plugin.

        With the same `operation_id`, a retry calls nobody and gets the first attempt's result.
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
        """Close exactly this instance with no values. Repeating it changes nothing."""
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
        if not entries.any_named_like(transaction, FORM, _surface_name(identity.plugin_id, "%"), tenants):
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
    return Publication(owned, plugin_id, surface_id, schema, on_submit, timeout)


def _on_submission(owned: OwnedSession, transaction: Transaction, submission: Entry) -> None:
    if submission.closed:
        return
    publication = owned.pending.get(submission.name)
    form = entries.get(transaction, FORM, submission.name)
    if isinstance(publication, Publication) and form and not form.closed:
        transaction.afterwards.append(partial(publication._take, submission))
    else:
        fence.end(transaction, [submission], (form and form.why) or "cancelled")


class Publication(PendingEntry[form_models.FormOutcome]):
    """A form that this process has published. `identity` names it, `future` gives its outcome, `cancel` withdraws it.

    `accepted` is False if the session had been closed or opened again; the outcome is then `cancelled` at once.
    """

    kind = FORM

    def __init__(
        self,
        owned: OwnedSession,
        plugin_id: str,
        surface_id: str,
        description: form_models.Description,
        on_submit: OnSubmit | None,
        timeout: float | None,
    ) -> None:
        super().__init__(owned, None if on_submit else owned.turn_id)
        with refusing("invalid_request", "Not a valid form"):
            self._schema = form_models.read_schema(description)
        self._model: type[BaseModel] | None = description if isinstance(description, type) else None
        self._on_submit = on_submit
        self._taken: str | None = None
        self._values: Any = None
        self.form_instance_id = self.id
        self.identity = FormIdentity(
            plugin_id=checked_name(plugin_id, "A plugin id"),
            surface_id=checked_name(surface_id, "A surface id"),
            session_id=owned.session_id,
            generation=owned.generation,
            form_instance_id=self.id,
        )
        now = self._owner.ledger.backend.now()
        self.form = form_models.Form(
            identity=self.identity,
            title=mask(self._schema.title),
            message=mask(self._schema.message),
            fields=tuple(map(form_models.shown, self._schema.fields)),
            agent=owned.agent,
            project=owned.project,
            blocking=on_submit is None,
            created=now,
            expires=None if timeout is None else now + timeout,
        )
        event = FormPublished(**vars(self.identity))
        entry = self._entry(_surface_name(plugin_id, surface_id), "open", event, self.form.created, self.form.expires)
        entry.summary = self.form.model_dump_json()
        try:
            self._start(entry, event, timeout)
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
        forms = entries.still_open(transaction, FORM, entry.session_id)
        fence.end(transaction, [form for form in forms if form.name == entry.name], "superseded")

    def _submit(self, submission_id: str, submitted: Mapping[str, Any]) -> None:
        try:
            reply = self._ask_plugin(form_models.exact_values(self._schema.fields, submitted))
            state, message, fields = "accepted" if reply.accepted else "declined", reply.message, reply.fields
        except BaseException as error:  # even an exit must not leave the form submitting
            state, message, fields = "failed", f"{type(error).__name__}: {error}", {}
            log.error("Plugin %s failed on a submission: %s", self.identity.plugin_id, mask(message))
        said = {"message": message and mask(message), "fields": {key: mask(text) for key, text in fields.items()}}
        self._owner.write_or_retry(partial(self._record, submission_id, state, json.dumps(well_formed_data(said))))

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

    def _record(self, submission_id: str, state: str, result: str, transaction: Transaction) -> None:
        """Only this instance is touched, so a slow reply cannot close or reopen the one that replaced it."""
        submission, form = entries.get(transaction, SUBMISSION, submission_id), entries.get(transaction, FORM, self.id)
        if not submission or not form or submission.closed:
            return
        if self._on_submit is None and (why := form.why or self._ending):  # nobody waits for the values any more
            fence.end(transaction, [submission, form], why)
            return
        fence.move(transaction, submission, state, result=result)
        if form.closed:
            return
        if state == "declined":
            fence.move(transaction, form, "open", by=None)
            journal.append(transaction, channels.FORM_CHANGED, form.session_id, form.identity)
        else:
            fence.move(transaction, form, state)

    def _outcome(self, state: str, why: Why | None = None, by: str | None = None) -> form_models.FormOutcome:
        values = self._values if state == "accepted" else None
        return form_models.FormOutcome.model_validate({"state": state, "values": values, "by": by, "why": why})
