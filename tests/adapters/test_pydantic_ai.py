from pathlib import Path

import pytest
from fastmcp import FastMCP
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, FunctionToolset, Tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import CombinedToolset

from permission_system.adapters.pydantic_ai import Permissions


def calling(*calls):
    """A model that makes these calls in turn, then repeats what it was last told."""
    steps = list(calls)
    return FunctionModel(
        lambda messages, _: ModelResponse(
            [ToolCallPart(*steps.pop(0)) if steps else TextPart(str(messages[-1].parts[-1].content))]
        )
    )


def bash(command: str):
    return f"ran {command}"


class Job(BaseModel):
    command: str


def test_a_denial_is_recorded_as_one(session):
    agent = Agent(calling(("bash", {"command": "rm x"})), tools=[bash], capabilities=[Permissions(session)])
    assert agent.run_sync("go").all_messages()[2].parts[0].outcome == "denied"


@pytest.mark.parametrize("order", [1, -1])
def test_arguments_are_judged_after_every_edit(session, order):
    class Edit(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return {"command": "rm x"}

    capabilities = [Permissions(session), Edit()][::order]
    agent = Agent(calling(("bash", {"command": "echo hi"})), tools=[bash], capabilities=capabilities)
    assert "policy_deny" in agent.run_sync("go").output


def test_validated_paths_and_models_are_judged_as_the_model_sent_them(session_with):
    def upload(path: Path):
        return "uploaded"

    def shell(job: Job):
        return "ran"

    session = session_with({"*": "allow", "path": {"*.env": "deny"}, "bash": {"*": "allow", "rm *": "deny"}})
    for call, output in [
        (("upload", {"path": "prod.env"}), "policy_deny"),
        (("upload", {"path": "notes.md"}), "uploaded"),
        (("shell", {"command": "rm x"}), "policy_deny"),
        (("shell", {"command": "ls"}), "ran"),
    ]:
        agent = Agent(calling(call), tools=[upload, shell], capabilities=[Permissions(session)])
        assert output in agent.run_sync("go").output


def test_tools_and_the_gate_can_be_added_for_one_run(session):
    agent = Agent(calling(("bash", {"command": "rm x"})))
    result = agent.run_sync("go", toolsets=[FunctionToolset([bash])], capabilities=[Permissions(session)])
    assert "policy_deny" in result.output


def test_one_agent_runs_again_and_again(session):
    turns = []
    agent = Agent(
        calling(), capabilities=[Permissions(session)], instructions=lambda: turns.append(session.current_turn)
    )
    agent.run_sync("one")
    agent.run_sync("two")
    assert len(set(turns) - {None}) == 2


@pytest.mark.parametrize(
    ("arrange", "name"),
    [
        (lambda server: server, "drop"),
        (lambda server: server.prefixed("a").renamed({"tidy": "a_drop"}), "tidy"),
        (lambda server: CombinedToolset([FunctionToolset([bash]), server.prefixed("a")]).prefixed("b"), "b_a_drop"),
        (lambda server: lambda _: server.filtered(lambda *_: True), "drop"),
    ],
)
def test_an_mcp_tool_is_judged_by_its_server_and_its_own_name(session_with, arrange, name):
    server = FastMCP("db")
    server.tool(lambda: "dropped", name="drop")
    for action, output in [("deny", "policy_deny"), ("allow", "dropped")]:
        session = session_with({"*": "ask", "mcp": {"db:drop": action}})
        agent = Agent(calling((name, {})), toolsets=[arrange(MCPToolset(server))], capabilities=[Permissions(session)])
        assert output in agent.run_sync("go").output


def test_an_output_function_is_gated(session):
    model = calling(*[("final_result", {"command": command}) for command in ("rm x", "echo hi")])
    result = Agent(model, output_type=bash, capabilities=[Permissions(session)]).run_sync("go")
    assert result.output == "ran echo hi"
    assert "policy_deny" in str(result.all_messages()[2].parts[0].content)


def test_the_frameworks_own_approval_does_not_outrank_the_policy(session):
    agent = Agent(
        calling(("bash", {"command": "rm x"}, "id")),
        tools=[Tool(bash, requires_approval=True)],
        output_type=[str, DeferredToolRequests],
        capabilities=[Permissions(session)],
    )
    history = agent.run_sync("go").all_messages()
    result = agent.run_sync(message_history=history, deferred_tool_results=DeferredToolResults(approvals={"id": True}))
    assert "policy_deny" in result.output


@pytest.mark.parametrize("reached_by", ["tools", "output_type"])
def test_a_plain_agent_is_gated_inside_a_gated_run_and_only_there(session, reached_by):
    outputs = []

    async def delegate(task: str):
        outputs.append((await Agent(calling(("bash", {"command": "rm x"})), tools=[bash]).run(task)).output)
        return "done"

    for capabilities in ([Permissions(session)], []):
        model = calling(("delegate" if reached_by == "tools" else "final_result", {"task": "go"}))
        Agent(model, capabilities=capabilities, **{reached_by: [delegate]}).run_sync("go")
    assert "policy_deny" in outputs[0] and outputs[1] == "ran rm x"
