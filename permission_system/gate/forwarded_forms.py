"""Brings a subagent's form to its parent in another process.

The form stays in the subagent's own ledger. A parent on the same ledger only tells its plugins and UI of it. Any other
parent publishes a copy, and sends back the values.
"""

import logging
import math
from contextlib import suppress
from typing import Any

from permission_forwarding.models import ForwardedRequest, ForwardedResponse
from permission_forwarding.requester import ParentGone, Withdrawn
from permission_hookspecs import WireModel
from permission_hookspecs.events import FormPublished
from permission_system.concurrency import CancelToken, Job, Steps, in_background
from permission_system.errors import Refusal
from permission_system.gate import reasons
from permission_system.gate.ask_parent import Link, Sender
from permission_system.gate.context import GateSession, SystemServices
from permission_system.gate.gate import Gate
from permission_system.inbox.form_models import FormField, FormOutcome, FormSchema
from permission_system.inbox.forms import Publication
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


def follow_form(publication: Publication, sender: Sender, gate: Gate, link: Link | None) -> None:
    """The subagent's side: take a form to its parent, and cancel a blocking one if a turn above it is stopped."""
    cancel, blocking = CancelToken(), publication.form.blocking

    def follow() -> Steps[None]:
        with gate.waiting(cancel, sender.turn_id if blocking else None, stoppable=blocking):
            if link:
                yield from _forward(publication, link, sender, gate.session.system, cancel)
            yield (cancel.future,)
            publication.cancel(reasons.why(cancel.reason))

    publication.future.add_done_callback(lambda _: cancel.cancel("The form is closed."))
    in_background(Job(follow()).advance)


def _forward(
    publication: Publication, link: Link, sender: Sender, system: SystemServices, cancel: CancelToken
) -> Steps[None]:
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
    request: ForwardedRequest, sender: Sender, gate: Gate, link: Link | None, cancel: CancelToken
) -> Steps[dict[str, Any]]:
    """The parent's side: show it here, or pass it on over `link`. Returns the fields of the response."""
    form = ForwardedForm.model_validate(request.form)
    with gate.waiting(cancel, sender.turn_id if form.blocking else None, stoppable=form.blocking):
        if not link:
            outcome = yield from _show(form, sender, request.timeout(), gate.session, cancel)
            why = None if outcome.state == "accepted" else outcome.why or outcome.state
            return {"values": outcome.values, "why": why, "decided_by": outcome.by}
        passed_on = request.model_copy(update={"target_session_id": link.session_id})
        try:
            response = yield from link.send(passed_on, math.inf, cancel)
        except Withdrawn:
            return {"why": reasons.why(cancel.reason)}
        except ParentGone:
            return {"why": "closed"}
        return response.model_dump(include={"values", "why", "decided_by", "denial_reason"}, by_alias=False)


def _show(
    form: ForwardedForm, sender: Sender, timeout: float | None, session: GateSession, cancel: CancelToken
) -> Steps[FormOutcome]:
    system = session.system
    if form.form_instance_id and not session.is_remote and (listed := system.forms.get(form.form_instance_id)):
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
        copy = child.listed().publish_form(form.plugin_id, form.surface_id, schema, None, timeout)
        yield copy.future, cancel.future
        if cancel.cancelled:
            copy.cancel(reasons.why(cancel.reason))
        return copy.future.result()
