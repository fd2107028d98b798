"""What one approval adds to a run: through an adapter, durable and audited, and by the framework's stop and resume."""

import asyncio
import statistics
import time

import agents
import langchain.agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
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


def pydantic_ai_runs(session):
    async def respond(messages, _):
        return ModelResponse([ToolCallPart("bash", ARGUMENTS, "id") if len(messages) == 1 else TextPart("done")])

    model = FunctionModel(respond)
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
    def agent(tool):
        steps = [[function_call("bash", ARGUMENTS, call_id="id")], [assistant_message("done")]]
        return agents.Agent("worker", model=ScriptedModel(steps), tools=[tool])

    plain, pausing, gated = (agents.function_tool(bash, needs_approval=needs) for needs in (False, True, False))
    runner = GatedRunner(session)

    async def native():
        worker = agent(pausing)
        result = await agents.Runner.run(worker, "go")
        state = result.to_state()
        state.approve(result.interruptions[0])
        await agents.Runner.run(worker, state)

    return lambda: agents.Runner.run(agent(plain), "go"), native, lambda: runner.run(agent(gated), "go")


def langchain_runs(session, is_async=True):
    def respond(messages):
        return ai_message(("bash", ARGUMENTS)) if len(messages) == 1 else ai_message()

    async def respond_async(messages):
        return respond(messages)

    async def invoke(agent, *inputs):
        thread = {"configurable": {"thread_id": call_id()}}
        for input in ({"messages": ["go"]}, *inputs):
            await agent.ainvoke(input, thread) if is_async else agent.invoke(input, thread)

    tool = StructuredTool.from_function(lambda command: ran.append(command), bash, "bash", "Run a command.")
    parts = ChatModel(respond=respond_async if is_async else respond), [tool]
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


async def added_ms(runs, samples):
    """The median of what each later run adds to the first, taken in turns."""
    rounds = []
    for _ in range(WARM_UP + samples):
        ran.clear()
        rounds.append([])
        for run in runs:
            began = time.perf_counter()
            await run()
            rounds[-1].append((time.perf_counter() - began) * 1000)
        assert len(ran) == len(runs), "a tool did not run"
    return [statistics.median(times[at] - times[0] for times in rounds[WARM_UP:]) for at in range(1, len(runs))]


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
