import asyncio

import pytest
from fastmcp import Client, FastMCP
from fastmcp.client.group import ClientGroup
from langchain import agents
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelRetryMiddleware, wrap_tool_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

from permission_system.adapters.langchain import create_agent, gated_graph, steering_node
from permission_system.adapters.runs import TurnStopped
from support.frameworks import ChatModel, LangChain, ai_message

pytestmark = pytest.mark.anyio
GO, THREAD = {"messages": ["go"]}, {"configurable": {"thread_id": "one"}}


def calling(*calls):
    steps = list(calls)

    async def respond(_):
        return ai_message(steps.pop(0)) if steps else ai_message()

    return ChatModel(respond=respond)


async def test_arguments_are_judged_after_a_reviewers_edit(session):
    script = LangChain(session, "echo hi")
    agent = script.agent(middleware=[HumanInTheLoopMiddleware({"bash": True})], checkpointer=InMemorySaver())
    await agent.ainvoke(GO, THREAD)
    assert session.current_turn is None
    edit = {"type": "edit", "edited_action": {"name": "bash", "args": {"command": "rm x"}}}
    await agent.ainvoke(Command(resume={"decisions": [edit]}), THREAD)
    assert script.ran == [] and "policy_deny" in script.requests[-1][-1]


async def test_a_tool_that_middleware_supplies_is_gated(session):
    script = LangChain(session, "rm x", "echo hi")

    @wrap_tool_call
    async def supply(request, handler):
        return await handler(request.override(tool=script.tool()))

    await create_agent(session, ChatModel(respond=script.respond), middleware=[supply]).ainvoke(GO)
    assert script.ran == ["echo hi"]


@pytest.mark.filterwarnings("ignore:.*is in beta")
@pytest.mark.parametrize("prefix", ["", "db_"])
async def test_an_mcp_tool_is_judged_by_its_server_and_its_own_name(session_with, prefix):
    from langchain.mcp import MCPAdapter

    server = FastMCP("another name" if prefix else "db")
    for name in ("drop", "count"):
        server.tool(lambda: "it ran", name=name)
    session = session_with({"*": "ask", "mcp": {"db:*": "allow", "db:drop": "deny"}})
    tools = await MCPAdapter(ClientGroup({"db": Client(server)}) if prefix else Client(server)).list_tools()
    state = await create_agent(session, calling((f"{prefix}drop", {}), (f"{prefix}count", {})), tools).ainvoke(GO)
    _, dropped, counted, _ = LangChain.texts(state["messages"])
    assert "policy_deny" in dropped and counted == "it ran"


async def test_a_retried_request_holds_a_message_once_and_the_checkpoint_keeps_it(session):
    session.steer("use tabs")
    script = LangChain(session, in_model=lambda number: 1 / (number - 1))
    agent = script.agent(middleware=[ModelRetryMiddleware(initial_delay=0)], checkpointer=InMemorySaver())
    await agent.ainvoke(GO, THREAD)
    assert script.requests == [["go", "use tabs"]] * 2
    assert script.texts(agent.get_state(THREAD).values["messages"]) == ["go", "use tabs", "done"]


async def test_a_message_whose_request_failed_goes_to_the_next_run(system, session):
    session.steer("use tabs", message_id="m")
    with pytest.raises(ZeroDivisionError):
        await LangChain(session, in_model=lambda _: 1 / 0).run()
    assert system.steering.ticket(session.id, "m").state == "queued"
    assert await LangChain(session).run() == ["go", "use tabs", "done"]


async def test_a_stopped_tool_leaves_no_call_unanswered(session):
    async def stop(_):
        session.stop(turn_id=session.current_turn.id)
        await asyncio.Event().wait()

    agent = LangChain(session, "echo a", in_tool=stop).agent(checkpointer=InMemorySaver())
    with pytest.raises(TurnStopped):
        await agent.ainvoke(GO, THREAD)
    assert agent.get_state(THREAD).values["messages"][-1].text == "The user stopped this turn."


async def test_events_and_configured_copies_have_turns(session):
    turns = []
    agent = LangChain(session, in_model=lambda _: turns.append(session.current_turn)).agent().with_config(tags=["a"])
    assert [event async for event in agent.astream_events(GO)]
    assert turns[0] and session.current_turn is None


def test_a_stream_left_early_ends_its_turn(session):
    for _ in create_agent(session, ChatModel(respond=lambda _: ai_message())).stream(GO):
        assert session.current_turn
        break
    assert session.current_turn is None


async def test_a_graph_of_ones_own_is_gated_and_steered(session):
    script = LangChain(session, "rm x", "echo a", in_tool=lambda _: session.steer("use tabs"))

    async def model(state):
        return {"messages": [await script.respond(state["messages"])]}

    graph = StateGraph(MessagesState).add_sequence([("steering", steering_node), model])
    graph.add_node("tools", ToolNode([script.tool()])).add_conditional_edges("model", tools_condition)
    graph.add_edge(START, "steering").add_edge("tools", "steering")
    state = await gated_graph(session, graph.compile()).ainvoke(GO)
    assert script.ran == ["echo a"]
    assert script.texts(state["messages"])[-3:] == ["ran echo a", "use tabs", "done"]


async def test_agents_that_are_nodes_share_their_graphs_turn(system, session):
    first = LangChain(session, in_model=lambda _: session.steer("for the second"))
    second = LangChain(session, in_model=lambda _: sessions.extend(system.steering.sessions()))
    sessions = []
    graph = StateGraph(MessagesState).add_sequence([("a", first.agent()), ("b", second.agent())]).add_edge(START, "a")
    await gated_graph(session, graph.compile()).ainvoke(GO)
    assert second.requests == [["go", "done", "for the second"]] and len(sessions) == 1


@pytest.mark.parametrize("reached_by", ["tool", "node", "subgraph"])
async def test_a_plain_agent_is_gated_inside_a_gated_run_and_only_there(session, reached_by):
    script = LangChain(session, "rm x", "echo hi", [], "rm y")
    plain = agents.create_agent(ChatModel(respond=script.respond), [script.tool()])

    async def delegate(state: dict):
        """Ask another agent."""
        await plain.ainvoke(GO, THREAD)

    if reached_by == "tool":
        graph = create_agent(session, calling(("delegate", {"state": {}})), [delegate])
    else:
        builder = StateGraph(MessagesState).add_node("a", delegate if reached_by == "node" else plain)
        graph = gated_graph(session, builder.add_edge(START, "a").compile())
    await graph.ainvoke(GO)
    assert script.ran == ["echo hi"] and "policy_deny" in script.requests[1][-1]
    await plain.ainvoke(GO)
    assert script.ran == ["echo hi", "rm y"]


def test_what_is_no_graph_is_refused(session):
    with pytest.raises(TypeError, match="compiled StateGraph"):
        gated_graph(session, StateGraph(MessagesState))
