"""What one approval adds to a run: through an adapter, durable and audited, and by the framework's stop and resume.

The rows for a saved run compare like with like: both sides pause, save it to a file or SQLite, load it and resume.
"""

import asyncio
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path

import agents
import langchain.agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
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
WARM_UP = 10
ran = []


async def bash(command: str) -> str:
    """Run a command."""
    ran.append(command)
    return "ok"


async def allow_async(_prompt):
    return Answer.allow()


async def pydantic_ai_reply(messages, _):
    return ModelResponse([ToolCallPart("bash", ARGUMENTS, "id") if len(messages) == 1 else TextPart("done")])


def openai_agent(tool):
    steps = [[function_call("bash", ARGUMENTS, call_id="id")], [assistant_message("done")]]
    return agents.Agent("worker", model=ScriptedModel(steps), tools=[tool])


def langchain_reply(messages):
    return ai_message(("bash", ARGUMENTS)) if len(messages) == 1 else ai_message()


def langchain_tool():
    return StructuredTool.from_function(lambda command: ran.append(command), bash, "bash", "Run a command.")


def pydantic_ai_runs(session):
    model = FunctionModel(pydantic_ai_reply)
    plain = pydantic_ai.Agent(model, tools=[bash])
    gated = pydantic_ai.Agent(model, tools=[bash], capabilities=[Permissions(session)])
    pausing = pydantic_ai.Agent(
        model,
        tools=[pydantic_ai.Tool(bash, requires_approval=True)],
        output_type=[str, pydantic_ai.DeferredToolRequests],
    )

    async def native():
        history = (await pausing.run("go")).all_messages()
        approval = pydantic_ai.DeferredToolResults(approvals={"id": True})
        await pausing.run(message_history=history, deferred_tool_results=approval)

    return lambda: plain.run("go"), native, lambda: gated.run("go")


def openai_agents_runs(session):
    plain, pausing, gated = (agents.function_tool(bash, needs_approval=needs) for needs in (False, True, False))
    runner = GatedRunner(session)

    async def native():
        worker = openai_agent(pausing)
        result = await agents.Runner.run(worker, "go")
        state = result.to_state()
        state.approve(result.interruptions[0])
        await agents.Runner.run(worker, state)

    return lambda: agents.Runner.run(openai_agent(plain), "go"), native, lambda: runner.run(openai_agent(gated), "go")


def langchain_runs(session, is_async=True):
    async def respond_async(messages):
        return langchain_reply(messages)

    async def invoke(agent, *inputs):
        thread = {"configurable": {"thread_id": call_id()}}
        for input in ({"messages": ["go"]}, *inputs):
            await agent.ainvoke(input, thread) if is_async else agent.invoke(input, thread)

    parts = ChatModel(respond=respond_async if is_async else langchain_reply), [langchain_tool()]
    plain = langchain.agents.create_agent(*parts, checkpointer=InMemorySaver())
    review = HumanInTheLoopMiddleware({"bash": True})
    pausing = langchain.agents.create_agent(*parts, middleware=[review], checkpointer=InMemorySaver())
    gated = create_agent(session, *parts, checkpointer=InMemorySaver())
    approval = Command(resume={"decisions": [{"type": "approve"}]})
    return lambda: invoke(plain), lambda: invoke(pausing, approval), lambda: invoke(gated)


FRAMEWORKS = {
    "pydantic-ai": pydantic_ai_runs,
    "openai-agents": openai_agents_runs,
    "langchain, async": langchain_runs,
    "langchain, sync": lambda session: langchain_runs(session, is_async=False),
}


def allow_in_inbox(session):
    (prompt,) = session.system.inbox.pending().items
    session.system.inbox.answer(prompt.identity, Answer.allow(), by="ada")


def saved_and_loaded(folder, text):
    (file := folder / "run.json").write_text(text)
    return file.read_text()


def pydantic_ai_saved(session, folder):
    options = {"model": FunctionModel(pydantic_ai_reply), "output_type": [str, pydantic_ai.DeferredToolRequests]}
    native = pydantic_ai.Agent(tools=[pydantic_ai.Tool(bash, requires_approval=True)], **options)
    gated = pydantic_ai.Agent(tools=[bash], capabilities=[Permissions(session, pause=True)], **options)

    async def cycle(agent, approve):
        text = saved_and_loaded(folder, (await agent.run("go")).all_messages_json().decode())
        await agent.run(message_history=ModelMessagesTypeAdapter.validate_json(text), deferred_tool_results=approve())

    return (
        lambda: cycle(native, lambda: pydantic_ai.DeferredToolResults(approvals={"id": True})),
        lambda: cycle(gated, lambda: allow_in_inbox(session)),
    )


def openai_agents_saved(session, folder):
    native, gated = (agents.function_tool(bash, needs_approval=needs) for needs in (True, False))

    async def cycle(runner, tool, approve):
        agent = openai_agent(tool)
        text = saved_and_loaded(folder, (await runner.run(agent, "go")).to_state().to_string())
        approve(state := await agents.RunState.from_string(agent, text))
        await runner.run(agent, state)

    return (
        lambda: cycle(agents.Runner, native, lambda state: state.approve(*state.get_interruptions())),
        lambda: cycle(GatedRunner(session, pause=True), gated, lambda _: allow_in_inbox(session)),
    )


def langchain_saved(session, folder):
    parts = ChatModel(respond=langchain_reply), [langchain_tool()]
    saver = SqliteSaver(sqlite3.connect(folder / "threads.db", check_same_thread=False))
    review = HumanInTheLoopMiddleware({"bash": True})
    native = langchain.agents.create_agent(*parts, middleware=[review], checkpointer=saver)
    gated = create_agent(session, *parts, checkpointer=saver, pause=True)

    async def cycle(agent, approve):
        thread = {"configurable": {"thread_id": call_id()}}
        agent.invoke({"messages": ["go"]}, thread)
        agent.invoke(approve(), thread)

    return (
        lambda: cycle(native, lambda: Command(resume={"decisions": [{"type": "approve"}]})),
        lambda: cycle(gated, lambda: allow_in_inbox(session)),
    )


SAVED = {"pydantic-ai": pydantic_ai_saved, "openai-agents": openai_agents_saved, "langchain": langchain_saved}


async def added_ms(runs, samples):
    """The median of what each later run adds to the first."""
    rounds = await rounds_ms(runs, samples)
    return [statistics.median(times[at] - times[0] for times in rounds) for at in range(1, len(runs))]


async def rounds_ms(runs, samples):
    """The time of each run, taken in turns."""
    rounds = []
    for _ in range(WARM_UP + samples):
        ran.clear()
        rounds.append([])
        for run in runs:
            began = time.perf_counter()
            await run()
            rounds[-1].append((time.perf_counter() - began) * 1000)
        assert len(ran) == len(runs), "a tool did not run"
    return rounds[WARM_UP:]


def measure(scale):
    asking = PermissionSystem(Policy.from_dict(RULES), installed_plugins=False)
    allowing = PermissionSystem(Policy.from_dict({"permission": {"*": "allow"}}), installed_plugins=False)
    with asking, allowing:
        for name, runs in FRAMEWORKS.items():
            ui = (lambda _: Answer.allow()) if name.endswith(" sync") else allow_async
            with asking.session(ui=ui) as asked, allowing.session() as allowed:
                native, whole, unasked = asyncio.run(added_ms([*runs(asked), runs(allowed)[-1]], 100 + 30 * scale))
            for what, ours in (("an approval", whole - unasked), ("the adapter, its turn and an approval", whole)):
                yield Figure(f"{name}: added by {what}", "library", ours, "ms", native, "stop and resume", at_most=1)
        yield from saved_run_figures(asking, 30 + 10 * scale)


def saved_run_figures(system, samples):
    for name, runs in SAVED.items():
        with tempfile.TemporaryDirectory() as folder, system.session(id=name, ui="inbox") as session:
            rounds = asyncio.run(rounds_ms(runs(session, Path(folder)), samples))
        native, ours = map(statistics.median, zip(*rounds, strict=True))
        yield Figure(
            f"{name}: a saved run, paused, approved and resumed", "library", ours, "ms", native, "its own approval"
        )
