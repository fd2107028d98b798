"""What one durable approval adds to a run: through our gate, and by the framework's own means.

Ours is durable while the run waits in place, as the prompt and its answer are in the ledger and the decision is in the
audit log. The framework's own is durable once the run is stopped, saved to a file or SQLite, loaded and resumed. Each
run has one tool call, a scripted model and an approval that comes at once.

Both sides are equally durable: they survive the end of the process, and neither waits for the disk. So LangGraph's
SQLite is set not to flush, as the ledger is, and each saved run gets a new file, since ext4 flushes one that is
written over. Only our paused run flushes, once, so that a power loss cannot bring back an approval that was used.

The sides differ in two ways. A run through the adapter is also a turn that can be steered and stopped, and a rule
judges and logs its call, for which the frameworks have no counterpart. That fixed cost has a row of its own, and is
part of the total. In our favour, a run that waits in place is lost with its process, while a saved one can go on. The
last row compares runs that are both saved.
"""

import asyncio
import random
import sqlite3
import statistics
import tempfile
import time
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path

import agents
import langchain.agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from benchmarks.figures import Figure
from permission_system import Answer, PermissionSystem, Policy
from permission_system.adapters.langchain import create_agent
from permission_system.adapters.openai_agents import GatedRunner
from permission_system.adapters.pydantic_ai import Permissions
from support.frameworks import RULES, ChatModel, ai_message, call_id

ARGUMENTS = {"command": "make"}
ALLOWING_RULES = {"permission": {"*": "allow", "bash": {"*": "ask", "make": "allow", "rm *": "deny"}}}
NO_FLUSH = "PRAGMA synchronous=NORMAL"
WARM_UP = 10
ran = []


async def bash(command: str) -> str:
    """Run a command."""
    ran.append(command)
    return "ok"


def allow(_prompt):
    return Answer.allow()


async def allow_async(_prompt):
    return Answer.allow()


def allow_in_inbox(session):
    (prompt,) = session.system.inbox.pending().items
    session.system.inbox.answer(prompt.identity, Answer.allow(), by="ada")


def saved_and_loaded(folder, text):
    (file := folder / f"{call_id()}.json").write_text(text)
    return file.read_text()


# Each framework gives its runs by name. Of the sessions, `allowing` has a rule that allows the call, `waiting` a UI
# that approves it, and `pausing` the inbox.


@asynccontextmanager
async def pydantic_ai_runs(allowing, waiting, pausing, folder):
    async def reply(messages, _):
        return ModelResponse([ToolCallPart("bash", ARGUMENTS, "id") if len(messages) == 1 else TextPart("done")])

    agent = partial(pydantic_ai.Agent, FunctionModel(reply))
    deferring = partial(agent, output_type=[str, pydantic_ai.DeferredToolRequests])
    own = deferring(tools=[pydantic_ai.Tool(bash, requires_approval=True)])
    paused = deferring(tools=[bash], capabilities=[Permissions(pausing, pause=True)])

    def approve_own():
        return pydantic_ai.DeferredToolResults(approvals={"id": True})

    async def cycle(agent, approve, saves=True):
        stopped = await agent.run("go")
        if saves:
            text = saved_and_loaded(folder, stopped.all_messages_json().decode())
            history = ModelMessagesTypeAdapter.validate_json(text)
        else:
            history = stopped.all_messages()
        await agent.run(message_history=history, deferred_tool_results=approve())

    yield {
        "ungated": partial(agent(tools=[bash]).run, "go"),
        "ours, allowed": partial(agent(tools=[bash], capabilities=[Permissions(allowing)]).run, "go"),
        "ours": partial(agent(tools=[bash], capabilities=[Permissions(waiting)]).run, "go"),
        "own, saved": partial(cycle, own, approve_own),
        "own, in memory": partial(cycle, own, approve_own, saves=False),
        "ours, paused": partial(cycle, paused, partial(allow_in_inbox, pausing)),
    }


@asynccontextmanager
async def openai_agents_runs(allowing, waiting, pausing, folder):
    plain, own, gated = (agents.function_tool(bash, needs_approval=needs) for needs in (False, True, False))

    def agent_with(tool):
        steps = [[function_call("bash", ARGUMENTS, call_id="id")], [assistant_message("done")]]
        return agents.Agent("worker", model=ScriptedModel(steps), tools=[tool])

    def approve_own(state):
        state.approve(*state.get_interruptions())

    async def run(runner, tool):
        await runner.run(agent_with(tool), "go")

    async def cycle(runner, tool, approve, saves=True):
        agent = agent_with(tool)
        state = (await runner.run(agent, "go")).to_state()
        if saves:
            state = await agents.RunState.from_string(agent, saved_and_loaded(folder, state.to_string()))
        approve(state)
        await runner.run(agent, state)

    yield {
        "ungated": partial(run, agents.Runner, plain),
        "ours, allowed": partial(run, GatedRunner(allowing), gated),
        "ours": partial(run, GatedRunner(waiting), gated),
        "own, saved": partial(cycle, agents.Runner, own, approve_own),
        "own, in memory": partial(cycle, agents.Runner, own, approve_own, saves=False),
        "ours, paused": partial(cycle, GatedRunner(pausing, pause=True), gated, lambda _: allow_in_inbox(pausing)),
    }


@asynccontextmanager
async def sqlite_saver(file, is_async):
    if is_async:
        async with AsyncSqliteSaver.from_conn_string(str(file)) as saver:
            await saver.conn.execute(NO_FLUSH)
            yield saver
    else:
        with closing(sqlite3.connect(file, check_same_thread=False)) as connection:
            connection.execute(NO_FLUSH)
            yield SqliteSaver(connection)


@asynccontextmanager
async def langchain_runs(allowing, waiting, pausing, folder, is_async):
    """Runs that are compared have the same checkpointer, though ours needs none unless it pauses."""

    def reply(messages):
        return ai_message(("bash", ARGUMENTS)) if len(messages) == 1 else ai_message()

    async def reply_async(messages):
        return reply(messages)

    def approve_own():
        return Command(resume={"decisions": [{"type": "approve"}]})

    async def run(agent, approve=None):
        thread = {"configurable": {"thread_id": call_id()}}
        for input in filter(None, (lambda: {"messages": ["go"]}, approve)):
            await agent.ainvoke(input(), thread) if is_async else agent.invoke(input(), thread)

    tool = StructuredTool.from_function(lambda command: ran.append(command), bash, "bash", "Run a command.")
    parts = ChatModel(respond=reply_async if is_async else reply), [tool]
    plain = partial(langchain.agents.create_agent, *parts)
    own = partial(plain, middleware=[HumanInTheLoopMiddleware({"bash": True})])
    async with sqlite_saver(folder / "threads.db", is_async) as saver:
        paused = create_agent(pausing, *parts, checkpointer=saver, pause=True)
        yield {
            "ungated": partial(run, plain(checkpointer=saver)),
            "ours, allowed": partial(run, create_agent(allowing, *parts, checkpointer=saver)),
            "ours": partial(run, create_agent(waiting, *parts, checkpointer=saver)),
            "own, saved": partial(run, own(checkpointer=saver), approve_own),
            "ungated, in memory": partial(run, plain(checkpointer=InMemorySaver())),
            "own, in memory": partial(run, own(checkpointer=InMemorySaver()), approve_own),
            "ours, paused": partial(run, paused, partial(allow_in_inbox, pausing)),
        }


FRAMEWORKS = {
    "pydantic-ai": (pydantic_ai_runs, allow_async),
    "openai-agents": (openai_agents_runs, allow_async),
    "langchain, async": (partial(langchain_runs, is_async=True), allow_async),
    "langchain, sync": (partial(langchain_runs, is_async=False), allow),
}


def measure(scale):
    with PermissionSystem(Policy.from_dict(RULES), installed_plugins=False) as system:
        for name, (runs, ui) in FRAMEWORKS.items():
            with (
                tempfile.TemporaryDirectory() as folder,
                system.session(ui=ui, policy=Policy.from_dict(ALLOWING_RULES)) as allowing,
                system.session(ui=ui) as waiting,
                system.session(id=name, ui="inbox") as pausing,
            ):
                rounds = asyncio.run(rounds_ms(runs(allowing, waiting, pausing, Path(folder)), 80 + 20 * scale))
            yield from figures(name, rounds)


async def rounds_ms(opening, samples):
    """The times of the runs, which take turns. Their order changes, as one run may leave work behind for the next."""
    rounds, shuffled = [], random.Random(0).sample
    async with opening as runs:
        for _ in range(WARM_UP + samples):
            ran.clear()
            rounds.append({})
            for name in shuffled(list(runs), len(runs)):
                began = time.perf_counter()
                await runs[name]()
                rounds[-1][name] = (time.perf_counter() - began) * 1000
            assert len(ran) == len(runs), "a tool did not run"
    return rounds[WARM_UP:]


def figures(framework, rounds):
    def whole(run):
        return statistics.median(times[run] for times in rounds)

    def added(run, to="ungated"):
        return statistics.median(times[run] - times[to] for times in rounds)

    def figure(name, *beside, **target):
        return Figure(f"{framework}: {name}", "library", beside[0], "ms", *beside[1:], **target)

    in_memory = added("own, in memory", "ungated, in memory" if "ungated, in memory" in rounds[0] else "ungated")
    ours, own = added("ours"), (added("own, saved"), "its own, saved")
    yield figure("added by an approval", added("ours", "ours, allowed"), *own, at_most=0.5)
    yield figure("added by the adapter and its turn, when a rule allows", added("ours, allowed"))
    yield figure("added by the adapter, its turn and an approval", ours, *own, at_most=0.5)
    yield figure("the same, beside an approval that is not durable", ours, in_memory, "its own, in memory")
    yield figure("the whole run with no gate", whole("ungated"))
    yield figure("the whole run with an approval", whole("ours"), whole("own, saved"), "its own, saved")
    yield figure(
        "the whole run, paused, saved and resumed", whole("ours, paused"), whole("own, saved"), "its own, saved"
    )
