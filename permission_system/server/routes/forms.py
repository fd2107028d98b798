"""The forms that plugins publish."""

from functools import partial

from fastapi import APIRouter

from permission_system.concurrency import on_own_thread
from permission_system.inbox.form_models import Form, Submission
from permission_system.ledger.models import Page
from permission_system.server.context import InjectedContext, Limit, OfSession, found
from permission_system.server.wire import Dismissing, Submitting

router = APIRouter(tags=["forms"])


@router.get("/forms")
def live_forms(
    context: InjectedContext, session_id: OfSession = None, limit: Limit = 100, after: str | None = None
) -> Page[Form]:
    """Oldest first."""
    return context.system.forms.pending(session_id=session_id, limit=limit, after=after)


@router.get("/forms/{instance}")
def get_form(context: InjectedContext, instance: str) -> Form:
    """Live or closed, by its `formInstanceId`."""
    return found(context.system.forms.get(instance), "form")


@router.post("/forms/submit")
async def submit_form(context: InjectedContext, body: Submitting) -> Submission:
    """Submit to exactly this instance, and wait up to 30 seconds for its plugin."""
    submit = partial(context.system.forms.submit, by=context.caller.name, operation_id=body.operation_id)
    return await on_own_thread(partial(submit, body.identity, body.values))


@router.post("/forms/dismiss", status_code=204)
def dismiss_form(context: InjectedContext, body: Dismissing) -> None:
    context.system.forms.dismiss(body.identity, by=context.caller.name)
