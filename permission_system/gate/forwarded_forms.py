"""Brings a subagent's form to its parent in another process.

The form stays in the subagent's own ledger. A parent on the same ledger only tells its plugins and UI of it. Any other
parent publishes a copy, and sends back the values.
"""

import logging
import math
from contextlib import suppress

from permission_forwarding.models import ForwardedResponse
from permission_forwarding.requester import ParentGone, Withdrawn
from permission_hookspecs import WireModel
from permission_hookspecs.events import FormPublished
from permission_system.concurrency import CancelToken, Steps
from permission_system.errors import Refusal
from permission_system.gate import reasons
from permission_system.gate.ask_parent import Link, Sender
from permission_system.gate.context import GateSession, SystemServices
from permission_system.inbox.form_models import FormField, FormOutcome, FormSchema
from permission_system.inbox.forms import Publication, publish_form
from permission_system.ledger import entries, fence
from permission_system.ledger.states import ENDINGS, FORM

log = logging.getLogger("permission_system.forwarding")


class ForwardedForm(WireModel):
    """A form for the parent to show. Stop cancels one that is `blocking`."""

    plugin_id: str
    surface_id: str
    title: str = ""
    message: str = ""
    fields: tuple[FormField, ...]
    blocking: bool = True
    form_instance_id: str | None = None  # if the subagent has it in a ledger


def forward_form(
    publication: Publication, link: Link, sender: Sender, system: SystemServices, cancel: CancelToken
) -> Steps[None]:
    """The subagent's side. It ends when the form is closed, or else the token is cancelled."""
    form = publication.form
    forwarded = ForwardedForm.model_validate(form.identity.to_wire() | form.to_wire())
    while not cancel.cancelled:
        request = link.request(sender, message="A subagent has a form", form=forwarded.to_wire())
        try:
            response = yield from link.send(request, math.inf, cancel)
            if (declined := _hand_in(response, publication, system)) is None:
                return
            forwarded = forwarded.model_copy(update={"message": f"{form.message}\n{declined}".strip()})
        except Withdrawn:
            return
        except ParentGone:
            return publication.cancel("closed")
        except (OSError, ValueError, Refusal) as error:
            return log.warning("The form %r stays in the inbox alone: %s", form.title, error)


def _hand_in(response: ForwardedResponse, publication: Publication, system: SystemServices) -> str | None:
    """Returns the plugin's message if it declined the values."""
    if publication.future.done():
        return None
    if response.values is not None:
        submission = system.forms.submit(publication.identity, response.values, by=response.decided_by)
        return (submission.message or "The values were declined.") if submission.state == "declined" else None
    if response.why == "dismissed":
        system.forms.dismiss(publication.identity, by=response.decided_by)
    else:
        publication.cancel(next((why for why in ENDINGS if why == response.why), "cancelled"))
    return None


def show_form(
    form: ForwardedForm, sender: Sender, timeout: float | None, session: GateSession, cancel: CancelToken
) -> Steps[FormOutcome]:
    """The parent's side."""
    system = session.system
    if form.form_instance_id and (listed := system.forms.get(form.form_instance_id)):
        system.events.emit(FormPublished.channel, FormPublished(**vars(listed.identity)), session)
        yield (cancel.future,)
        why = reasons.why(cancel.reason)
        with suppress(Refusal), system.ledger.write() as transaction:
            entry = entries.get(transaction, FORM, form.form_instance_id)
            fence.end(transaction, [entry], why)
            if closed := entry and fence.closing_event(entry):
                transaction.afterwards.append(lambda: system.events.emit(closed.channel, closed, session))
        return FormOutcome(state="cancelled", why=why)
    schema = FormSchema(title=form.title, message=form.message, fields=form.fields)
    # A session of its own names the agent, and keeps one subagent's form from replacing another's.
    with session.child(sender.agent) as child:
        copy = publish_form(child.register(), form.plugin_id, form.surface_id, schema, timeout=timeout)
        yield copy.future, cancel.future
        if cancel.cancelled:
            copy.cancel(reasons.why(cancel.reason))
        return copy.future.result()
