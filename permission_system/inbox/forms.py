"""The client's side of forms: listing, submitting and dismissing, from any process that can open the ledger."""

import json
from collections.abc import Mapping
from dataclasses import replace

from pydantic import TypeAdapter

from permission_hookspecs.events import FormIdentity
from permission_system.errors import Refusal
from permission_system.inbox.form_models import MAX_FORM, Form, FormValue, Submission, check_values
from permission_system.ledger import entries, fence, upkeep
from permission_system.ledger.clients import acting, wait_for_owner
from permission_system.ledger.database import Ledger, Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.models import Page, checked_name, parse_json, refusing
from permission_system.ledger.states import FORM, SUBMISSION

_VALUES = TypeAdapter(dict[str, FormValue])


def surface_name(plugin_id: str, surface_id: str) -> str:
    return f"{fence.digest(plugin_id)}:{surface_id}"


class Forms:
    """The forms that plugins have published on one ledger, to list, submit and dismiss. It is `system.forms`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def pending(self, *, session_id: str | None = None, limit: int = 100, after: str | None = None) -> Page[Form]:
        """The live forms, oldest first."""
        upkeep.sweep(self._ledger)
        return entries.page(self._ledger, FORM, _form_of, session_id, limit, after, settled=False)

    def get(self, form_instance_id: str) -> Form | None:
        """The form with this instance id, live or closed."""
        entry = entries.get(self._ledger, FORM, form_instance_id)
        return _form_of(entry) if entry else None

    def submit(
        self,
        identity: FormIdentity | Mapping[str, object],
        values: Mapping[str, object] | str | bytes,
        *,
        by: str | None = None,
        operation_id: str | None = None,
        wait: float = 30.0,
    ) -> Submission:
        """Submit to exactly this instance, or raise a `Refusal`, and wait up to `wait` seconds for the plugin.

        With the same `operation_id`, a retry calls nobody and gets the first attempt's result.
        """
        identity = _whole(identity, by)
        with refusing("invalid_answer", "Not a form's values"):
            given = _VALUES.validate_python(parse_json(values) if isinstance(values, str | bytes) else values)
            body = _VALUES.dump_json(dict(sorted(given.items()))).decode()
            if len(body) > MAX_FORM:
                raise ValueError(f"they are longer than {MAX_FORM:,} characters")
        operation_id = operation_id or fence.new_id()
        id = fence.digest(SUBMISSION.name, identity.form_instance_id, operation_id)
        fingerprint = fence.digest(operation_id, body)  # the operation id is not kept, so values cannot be guessed
        with acting(self._ledger) as transaction:
            form = _find_exact(transaction, identity)
            receipt = fence.recall(transaction, SUBMISSION, id, fingerprint)
            if receipt is None:
                fence.require(transaction, form, "open")
                with refusing("invalid_answer", "The values do not fit the form"):
                    check_values(_form_of(form).fields, given)
                fence.move(transaction, form, "submitting", by=by)
                receipt = replace(form, id=id, kind=SUBMISSION.name, name=form.id, created=transaction.now)
                receipt = replace(receipt, fingerprint=fingerprint, body=body, summary=None)
                fence.issue(transaction, receipt)
        receipt = wait_for_owner(self._ledger, receipt, lambda seen: seen.closed, wait)
        if receipt.why:
            raise fence.too_late(receipt)
        message = json.loads(receipt.result or "null")
        return Submission.model_validate(
            {"state": receipt.state, "accepted": receipt.state == "accepted", "message": message}
        )

    def dismiss(self, identity: FormIdentity | Mapping[str, object], *, by: str | None = None) -> None:
        """Close exactly this instance with no values. Repeating it changes nothing."""
        identity = _whole(identity, by)
        with acting(self._ledger) as transaction:
            form = _find_exact(transaction, identity)
            if form.state != "dismissed":
                fence.require(transaction, form, "open")
                fence.move(transaction, form, "dismissed", by=by)


def _whole(identity: FormIdentity | Mapping[str, object], by: str | None) -> FormIdentity:
    if by is not None:
        checked_name(by, "The submitter's name")
    with refusing("stale_form", "Not a form's whole identity"):
        return FormIdentity.model_validate(identity)


def _find_exact(transaction: Transaction, identity: FormIdentity) -> Entry:
    try:
        return fence.find_exact(transaction, FORM, identity.form_instance_id, identity.to_wire())
    except Refusal:
        if not entries.any_named_like(transaction, FORM, surface_name(identity.plugin_id, "%")):
            raise Refusal("unavailable", f"No plugin {identity.plugin_id[:100]!r} has published a form") from None
        raise


def _form_of(entry: Entry) -> Form:
    return Form.model_validate_json(entry.content).model_copy(update={"state": entry.state})
