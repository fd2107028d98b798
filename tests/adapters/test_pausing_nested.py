"""Pausing in nested agents, and beside each framework's own ways to pause."""

import contextvars

import agents
import langchain.agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from openai.types.responses import ResponseApplyPatchToolCall, ResponseCustomToolCall, ResponseFunctionShellToolCall
from openai.types.responses.response_output_item import LocalShellCall
from pydantic_ai.models.test import TestModel

from permission_system import Answer, PermissionSystemError
from permission_system.adapters.langchain import create_agent, gated_graph
from permission_system.adapters.openai_agents import GatedRunner
from permission_system.adapters.pauses import AlreadyResumed
from permission_system.adapters.pydantic_ai import Permissions
from support.frameworks import RULES, ChatModel, ai_message
from support.paused_runs import LangChain, LangGraph, OpenAI, PydanticAI

THREAD = {"configurable": {"thread_id": "1"}}
CANNOT_PAUSE = "cannot pause for one here"
DEFERRING = [str, pydantic_ai.DeferredToolRequests]


def allow(session):
    (prompt,) = session.system.inbox.pending().items
    session.system.inbox.answer(prompt.identity, Answer.allow(), by="ada")


# Pydantic AI


def test_an_agent_that_could_not_end_with_a_pause_is_refused_at_once(named):
    agent = pydantic_ai.Agent(TestModel(), capabilities=[Permissions(named, pause=True)])
    with pytest.raises(pydantic_ai.UserError, match="needs DeferredToolRequests"):
        agent.run_sync("go")


def test_a_paused_run_is_not_resumed_without_the_option(named, tmp_path):
    saved = PydanticAI(named, tmp_path, "make").run().saved
    with pytest.raises(PermissionSystemError, match="resume it with pause=True"):
        PydanticAI(named, tmp_path, "make", pause=False).run(saved)


def test_an_agent_inside_a_pydantic_ai_tool_is_told_that_it_cannot_pause(system, named):
    def bash(command: str):
        raise AssertionError

    async def delegate():
        return (await pydantic_ai.Agent(TestModel(), tools=[bash]).run("go")).output

    gate = Permissions(named, pause=True)
    boss = pydantic_ai.Agent(TestModel(), tools=[delegate], output_type=DEFERRING, capabilities=[gate])
    assert CANNOT_PAUSE in boss.run_sync("go").output
    assert system.inbox.pending().items == ()


def test_a_tool_that_defers_itself_after_its_approval_can_be_resumed(named):
    def bash(ctx: pydantic_ai.RunContext, command: str):
        if not ctx.tool_call_approved:
            raise pydantic_ai.ApprovalRequired

    gate = Permissions(named, pause=True)
    agent = pydantic_ai.Agent(TestModel(), tools=[bash], output_type=DEFERRING, capabilities=[gate])
    ours = agent.run_sync("go").all_messages()
    allow(named)
    own = agent.run_sync(message_history=ours)
    approval = own.output.build_results(approve_all=True)
    again = agent.run_sync(message_history=own.all_messages(), deferred_tool_results=approval)
    allow(named)
    assert "bash" in agent.run_sync(message_history=again.all_messages(), deferred_tool_results=approval).output
    with pytest.raises(AlreadyResumed):
        agent.run_sync(message_history=ours)


def test_other_arguments_do_not_get_the_approval(named, tmp_path):
    driver = PydanticAI(named, tmp_path, "make")
    history = driver.agent().run_sync("go").all_messages()
    allow(named)
    swapped = pydantic_ai.ToolApproved(override_args={"command": "deploy"})
    results = pydantic_ai.DeferredToolResults(approvals={"call-0": swapped})
    driver.agent().run_sync(message_history=history, deferred_tool_results=results)
    assert driver.ran == []
    assert "key_conflict" in driver.told[-1][0]


# The OpenAI Agents SDK


def calling(call):
    return ScriptedModel([[call], [assistant_message("done")]])


async def restored(agent, result):
    return await agents.RunState.from_string(agent, result.to_state().to_string())


@pytest.mark.anyio
async def test_an_agent_as_a_tool_pauses_the_outer_run(session_with, tmp_path):
    session = session_with({"*": "ask"}, id="order-7", ui="inbox")
    worker, runner = OpenAI(session, tmp_path, "make"), GatedRunner(session, pause=True)
    ask = function_call("ask", {"input": "go"}, call_id="1")
    boss = agents.Agent("boss", model=calling(ask), tools=[worker.agent().as_tool("ask", "Ask")])
    outer = await runner.run(boss, "go")
    allow(session)
    inner = await runner.run(boss, await restored(boss, outer))
    early = await runner.run(boss, await restored(boss, inner))
    assert [item.name for item in early.interruptions] == ["bash"]
    allow(session)
    assert (await runner.run(boss, await restored(boss, early))).final_output == "done"
    assert worker.ran == ["make"]
    with pytest.raises(AlreadyResumed):
        await runner.run(boss, await restored(boss, inner))


@pytest.mark.anyio
async def test_a_plain_runner_inside_a_tool_is_told_that_it_cannot_pause(named, tmp_path):
    @agents.function_tool
    async def delegate():
        await agents.Runner.run(worker.agent(), "go")

    worker = OpenAI(named, tmp_path, "make")
    boss = agents.Agent("boss", model=calling(function_call("delegate", {}, call_id="1")), tools=[delegate])
    await GatedRunner(named, pause=True).run(boss, "go")
    assert CANNOT_PAUSE in worker.told[-1][0]


@pytest.mark.anyio
@pytest.mark.parametrize("kind", ["shell", "patch", "custom", "namespaced", "needs approval"])
async def test_each_kind_of_tool_pauses(session_with, kind):
    def run(*_):
        ran.append(kind)
        return "ok"

    def deploy():
        return run()

    class Editor:
        create_file = update_file = delete_file = run

    ran, ids = [], {"id": "1", "call_id": "1", "status": "completed"}
    tool, call = {
        "shell": (
            agents.ShellTool(run),
            ResponseFunctionShellToolCall(type="shell_call", action={"commands": ["make"]}, **ids),
        ),
        "patch": (
            agents.ApplyPatchTool(Editor()),
            ResponseApplyPatchToolCall(type="apply_patch_call", operation={"type": "delete_file", "path": "a"}, **ids),
        ),
        "custom": (
            agents.CustomTool("sql", "Query", run),
            ResponseCustomToolCall(type="custom_tool_call", name="sql", input="select 1", **ids),
        ),
        "namespaced": (
            *agents.tool_namespace(name="ops", description="Ops", tools=[agents.function_tool(deploy)]),
            function_call("deploy", {}, call_id="1", namespace="ops"),
        ),
        "needs approval": (agents.function_tool(deploy, needs_approval=True), function_call("deploy", {}, call_id="1")),
    }[kind]
    session = session_with({"*": "ask"}, id="order-7", ui="inbox")
    agent, runner = agents.Agent("worker", model=calling(call), tools=[tool]), GatedRunner(session, pause=True)
    config = {"run_config": {"tool_execution": agents.ToolExecutionConfig(pre_approval_tool_input_guardrails=True)}}
    state = await restored(agent, await runner.run(agent, "go", **config))
    if kind == "needs approval":
        state.approve(*state.get_interruptions())
    early = await runner.run(agent, state, **config)
    assert ran == []
    allow(session)
    assert (await runner.run(agent, await restored(agent, early), **config)).final_output == "done"
    assert ran == [kind]
    assert "permission_system" not in str(agent.model.last_call.input)


@pytest.mark.anyio
async def test_a_local_shell_is_told_that_it_cannot_pause(named):
    action = {"type": "exec", "command": ["make"], "env": {}}
    call = LocalShellCall(type="local_shell_call", id="1", call_id="1", status="completed", action=action)
    agent = agents.Agent("worker", model=calling(call), tools=[agents.LocalShellTool(pytest.fail)])
    await GatedRunner(named, pause=True).run(agent, "go")
    assert CANNOT_PAUSE in str(agent.model.last_call.input)


@pytest.mark.anyio
async def test_a_state_that_was_resumed_early_holds_no_approval(named, tmp_path):
    driver, runner = OpenAI(named, tmp_path, "make"), GatedRunner(named, pause=True)
    agent = driver.agent()
    early = await runner.run(agent, (await runner.run(agent, "go")).to_state())
    assert (await agents.Runner.run(agent, await restored(agent, early))).interruptions


# LangGraph


def supervisor(session, worker):
    def delegate() -> str:
        """Hand the work on."""
        return worker.invoke({"messages": ["go"]})["messages"][-1].text

    model = ChatModel(respond=lambda messages: ai_message(*[("delegate", {})] * (len(messages) == 1)))
    return create_agent(session, model, [delegate], checkpointer=InMemorySaver(), pause=True)


@pytest.mark.parametrize("nested_as", ["plain tool", "gated tool", "subagent tool", "node"])
def test_a_nested_graph_pauses_the_outer_one(named, tmp_path, nested_as):
    driver = LangChain(named.child("helper") if nested_as == "subagent tool" else named, tmp_path, "make")
    plain = langchain.agents.create_agent(ChatModel(respond=driver.respond), [driver.bash])
    if nested_as == "node":
        builder = StateGraph(MessagesState).add_node("worker", plain).add_edge(START, "worker")
        graph = gated_graph(named, builder.compile(InMemorySaver()), pause=True)
    else:
        graph = supervisor(named, plain if nested_as == "plain tool" else driver.agent(None))
    graph.invoke({"messages": ["go"]}, THREAD)
    assert "__interrupt__" in graph.invoke(None, THREAD)
    allow(named)
    assert graph.invoke(None, THREAD)["messages"][-1].text == "done"
    assert driver.ran == ["make"]


@pytest.mark.parametrize("outer_asks", [True, False])
def test_a_nested_graph_that_could_not_be_resumed_is_told_so(session_with, tmp_path, outer_asks):
    session = session_with({"*": "ask"} if outer_asks else RULES["permission"], id="order-7", ui="inbox")
    driver, saver = LangChain(session, tmp_path, "make"), None if outer_asks else False
    graph = supervisor(
        session, langchain.agents.create_agent(ChatModel(respond=driver.respond), [driver.bash], checkpointer=saver)
    )
    graph.invoke({"messages": ["go"]}, THREAD)
    if outer_asks:
        allow(session)
        graph.invoke(None, THREAD)
    assert CANNOT_PAUSE in driver.told[-1][0]


def test_a_graph_that_could_not_be_resumed_is_refused_at_once(named, tmp_path):
    driver = LangChain(named, tmp_path, "make")
    for saver, config in ((None, THREAD), (InMemorySaver(), None)):
        with pytest.raises(ValueError, match="needs a checkpointer, and a thread_id"):
            driver.agent(saver).invoke({"messages": ["go"]}, config)
    builder = StateGraph(MessagesState).add_node("worker", driver.agent(None)).add_edge(START, "worker")
    with pytest.raises(ValueError, match="Only the outermost"):
        builder.compile(InMemorySaver()).invoke({"messages": ["go"]}, THREAD)


def test_a_new_message_on_a_paused_thread_closes_its_prompt(system, named, tmp_path):
    graph = LangChain(named, tmp_path, "make").agent(InMemorySaver())
    graph.invoke({"messages": ["go"]}, THREAD)
    (first,) = system.inbox.pending().items
    graph.invoke({"messages": ["start again"]}, THREAD)
    assert named.key_state(first.key) == "refused"


def test_a_resume_value_for_our_interrupt_does_not_answer_the_tools_own(named):
    @tool
    def bash(command: str) -> str:
        """Run a command."""
        return interrupt("Which branch?")

    model = ChatModel(respond=lambda messages: ai_message(*[("bash", {"command": "make"})] * (len(messages) == 1)))
    graph = create_agent(named, model, [bash], checkpointer=InMemorySaver(), pause=True)
    (ours,) = graph.invoke({"messages": ["go"]}, THREAD)["__interrupt__"]
    allow(named)
    (its_own,) = graph.invoke(Command(resume={ours.id: "yes"}), THREAD)["__interrupt__"]
    assert its_own.value == "Which branch?"


def test_a_thread_goes_on_after_its_model_failed(named, tmp_path):
    def failing(_):
        raise ConnectionError

    driver, saver = LangChain(named, tmp_path, "make"), InMemorySaver()
    driver.agent(saver).invoke({"messages": ["go"]}, THREAD)
    allow(named)
    with pytest.raises(ConnectionError):
        driver.agent(saver, failing).invoke(None, THREAD)
    assert driver.agent(saver).invoke(None, THREAD)["messages"][-1].text == "done"
    assert driver.ran == ["make"]


def test_a_review_by_middleware_comes_first_and_is_not_repeated(named, tmp_path):
    driver, review = (
        LangChain(named, tmp_path, "make"),
        HumanInTheLoopMiddleware({"bash": True}, interrupt_mode="per_call"),
    )
    model = ChatModel(respond=driver.respond)
    graph = create_agent(named, model, [driver.bash], middleware=[review], checkpointer=InMemorySaver(), pause=True)
    graph.invoke({"messages": ["go"]}, THREAD)
    graph.invoke(Command(resume={"type": "approve"}), THREAD)
    allow(named)
    assert graph.invoke(None, THREAD)["messages"][-1].text == "done"
    assert driver.ran == ["make"]


def test_equal_calls_in_one_node_each_need_an_approval(system, named, tmp_path):
    class Repeating(LangGraph):
        def respond(self, messages):
            calls = [{"name": "bash", "args": {"command": "make"}, "id": ""}] * 2
            return AIMessage("", tool_calls=calls if len(messages) == 1 else [])

    driver = Repeating(named, tmp_path)
    saved = driver.run().saved
    for prompt, answer in zip(system.inbox.pending().items, (Answer.allow(), Answer.deny()), strict=True):
        system.inbox.answer(prompt.identity, answer, by="ada")
    assert not driver.run(saved).is_paused
    assert driver.ran == ["make"]


def test_a_thread_whose_model_is_at_work_elsewhere_is_not_resumed(named, session_with, tmp_path):
    def respond(messages):
        if len(messages) > 1:
            other = LangChain(session_with(RULES["permission"], id=named.id, ui="inbox"), tmp_path, "make")
            with pytest.MonkeyPatch.context() as patch, pytest.raises(AlreadyResumed, match="at work"):
                patch.setattr("permission_system.adapters.langchain_pauses._running", {})  # as in another process
                contextvars.Context().run(other.agent(saver).invoke, None, THREAD)
        return driver.respond(messages)

    driver, saver = LangChain(named, tmp_path, "make"), InMemorySaver()
    graph = driver.agent(saver, respond)
    graph.invoke({"messages": ["go"]}, THREAD)
    allow(named)
    assert graph.invoke(None, THREAD, durability="sync")["messages"][-1].text == "done"
