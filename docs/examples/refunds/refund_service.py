"""A support desk. A large refund waits for a person, for days if need be, and across restarts."""

import logging
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated
from uuid import UUID, uuid4

from fastapi import Body, FastAPI, HTTPException
from fastapi import Path as InPath
from pydantic import BaseModel
from pydantic_ai.messages import ModelMessage
from refund_agent import agent

from permission_hookspecs.tenants import local_id
from permission_system import AlreadyResumed, PermissionSystem, Policy
from permission_system.adapters.pydantic_ai import Permissions

system = PermissionSystem(Policy.load(Path(__file__).with_name("policy.json")))
worker = ThreadPoolExecutor(1)  # so that this process never opens one session twice at a time


class Case(BaseModel):
    """One run of the agent. A real service keeps these in its database."""

    id: str
    customer: str
    messages: list[ModelMessage] = []
    reply: str | None = None  # None while it is paused


def load(id: str) -> Case | None:
    file = Path(f"case-{id}.json")
    return Case.model_validate_json(file.read_bytes()) if file.exists() else None


def run(case: Case, text: str | None = None) -> None:
    """Start or resume the agent, and save the case when it ends or pauses."""
    with system.session(id=case.id, tenant=case.customer, ui="inbox") as session:
        result = agent.run_sync(text, message_history=case.messages, capabilities=[Permissions(session, pause=True)])
    if result.new_messages():  # there are none if it was resumed too early
        case.messages, case.reply = result.all_messages(), result.output if isinstance(result.output, str) else None
        (draft := Path(f"{uuid4()}.tmp")).write_text(case.model_dump_json())
        draft.replace(f"case-{case.id}.json")
        catch_up(session.id)  # an answer may have come before the case was saved


def resume(session_id: str) -> None:
    try:
        if (case := load(local_id(session_id))) and case.reply is None:
            run(case)
    except AlreadyResumed:
        pass  # by another instance of the service: each one hears every event
    except Exception:
        logging.exception("Could not resume %s", session_id)


def catch_up(session_id: str | None = None, after: str | None = None) -> None:
    page = system.inbox.resumable(session_id=session_id, after=after)
    for event in page.items:
        worker.submit(resume, event.session_id)
    if page.next:
        catch_up(session_id, page.next)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    with system, worker:
        stop_listening = system.events.on("permissions:resumable", lambda it: worker.submit(resume, it.session_id))
        catch_up()  # with what was answered while the service was down
        yield
        stop_listening()


app = FastAPI(lifespan=lifespan)
Customer = Annotated[str, InPath(pattern=r"^[a-z0-9]{1,40}$")]  # a real service takes it from the login


@app.post("/{customer}/cases")
def open_case(customer: Customer, text: Annotated[str, Body(embed=True)]) -> dict[str, str | None]:
    case = Case(id=str(uuid4()), customer=customer)
    run(case, text)
    return {"id": case.id, "reply": case.reply}


@app.get("/{customer}/cases/{id}")
def read_case(customer: Customer, id: UUID) -> dict[str, str | None]:
    if not (case := load(str(id))) or case.customer != customer:
        raise HTTPException(404)
    return {"id": case.id, "reply": case.reply}
