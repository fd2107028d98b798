"""Prompts, and what comes of answering them: decisions and grants."""

from functools import partial

from fastapi import APIRouter

from permission_system.concurrency import on_own_thread
from permission_system.events.audit import AuditEntry, latest_entries
from permission_system.inbox.models import Grant, Outcome, Prompt
from permission_system.ledger.models import Page
from permission_system.server.context import InjectedContext, Limit, OfSession, found
from permission_system.server.wire import Answering

router = APIRouter(tags=["prompts"])


@router.post("/prompts/answer")
async def answer_prompt(context: InjectedContext, body: Answering) -> Outcome:
    """Answer exactly this prompt. The same answer given again gets the same result."""
    answer = partial(context.system.inbox.answer, by=context.caller.name, operation_id=body.operation_id)
    return await on_own_thread(partial(answer, body.identity, body.answer))


@router.get("/prompts")
def pending_prompts(
    context: InjectedContext, session_id: OfSession = None, limit: Limit = 100, after: str | None = None
) -> Page[Prompt]:
    """Oldest first, with their exact questions."""
    return context.system.inbox.pending(session_id=session_id, limit=limit, after=after)


@router.get("/prompts/history")
def settled_prompts(
    context: InjectedContext, session_id: OfSession = None, limit: Limit = 100, after: str | None = None
) -> Page[Prompt]:
    """Latest first, masked."""
    return context.system.inbox.history(session_id=session_id, limit=limit, after=after)


@router.get("/prompts/{ref}")
def get_prompt(context: InjectedContext, ref: str) -> Prompt:
    """Open or settled."""
    return found(context.system.inbox.get(ref), "prompt")


@router.get("/decisions")
def recent_decisions(limit: Limit = 100) -> list[AuditEntry]:
    """The end of the audit log on the server's machine, latest first, masked."""
    return latest_entries(limit)


@router.get("/grants")
def list_grants(context: InjectedContext) -> list[Grant]:
    return context.system.grants.all()


@router.delete("/grants/{id}")
def revoke_grant(context: InjectedContext, id: str) -> Grant:
    return context.system.grants.revoke(id)
