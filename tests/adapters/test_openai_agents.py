import asyncio
import sys
from contextlib import suppress

import agents
import pytest
from agents import Agent, RunConfig, RunInputQueue, Runner, RunState, function_tool
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseApplyPatchToolCall, ResponseCustomToolCall, ResponseFunctionShellToolCall
from openai.types.responses.response_output_item import LocalShellCall

from permission_system.adapters.openai_agents import GatedRunner, UngatedTool
from permission_system.testing import EventRecorder
from support.frameworks import OpenAI, call_id

pytestmark = pytest.mark.anyio


def calling(*calls):
    return ScriptedModel([*([call] for call in calls), [assistant_message("done")]])


def use(name, **arguments):
    return function_call(name, arguments, call_id=call_id())


def item(model, type, **fields):
    return model(type=type, id=call_id(), call_id=call_id(), status="completed", **fields)


def shell(*commands):
    return item(ResponseFunctionShellToolCall, "shell_call", action={"commands": commands})


def told(agent):
    return str(agent.model.last_call.input)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def worker(ran):
    """Tries a denied command, then an allowed one."""

    @function_tool
    def bash(command: str):
        ran.append(command)

    return Agent("worker", model=calling(use("bash", command="rm x"), use("bash", command="echo hi")), tools=[bash])


def test_a_sync_run_is_gated(session, worker, ran):
    assert GatedRunner(session).run_sync(worker, "go").final_output == "done"
    assert ran == ["echo hi"]


async def test_a_plain_run_of_the_same_tools_is_left_alone(session, worker, ran):
    await GatedRunner(session).run(worker, "go")
    await Runner.run(worker.clone(model=calling(use("bash", command="rm x"))), "go")
    assert ran == ["echo hi", "rm x"]


@pytest.mark.parametrize("reached_by", ["handoff", "as_tool", "plain runner", "subclass", "late tool"])
async def test_every_agent_that_a_run_reaches_is_gated(session, worker, ran, reached_by):
    @function_tool
    async def delegate():
        await Runner.run(worker, "go")

    @function_tool
    def install():
        late.tools.extend(worker.tools)

    class Listing(Agent):
        async def get_all_tools(self, run_context):
            return worker.tools

    steps = use("install"), use("bash", command="rm x"), use("bash", command="echo hi")
    late = Agent("boss", model=calling(*steps), tools=[install])
    boss = {
        "handoff": Agent("boss", model=calling(use("transfer_to_worker")), handoffs=[worker]),
        "as_tool": Agent("boss", model=calling(use("ask", input="go")), tools=[worker.as_tool("ask", "Ask")]),
        "plain runner": Agent("boss", model=calling(use("delegate")), tools=[delegate]),
        "subclass": Listing("boss", model=worker.model),
        "late tool": late,
    }[reached_by]
    await GatedRunner(session).run(boss, "go")
    assert ran == ["echo hi"]


async def test_a_shell_tool_is_gated_whatever_its_name(session, ran):
    tool = agents.ShellTool(lambda request: ran.extend(request.data.action.commands), name="terminal")
    agent = Agent("worker", model=calling(shell("echo a", "rm x"), shell("echo b")), tools=[tool])
    await GatedRunner(session).run(agent, "go")
    assert ran == ["echo b"] and "policy_deny" in told(agent)


async def test_a_local_shell_is_judged_with_its_environment(session_with, ran):
    def local(*command, **env):
        return item(LocalShellCall, "local_shell_call", action={"type": "exec", "command": command, "env": env})

    async def execute(request):
        ran.append(request.data.action.command)
        return "ok"

    model = calling(local("rm", "x"), local("echo", "a", LD_PRELOAD="other.so"), local("echo", "b"))
    agent = Agent("worker", model=model, tools=[agents.LocalShellTool(execute)])
    await GatedRunner(session_with({"bash": {"*": "ask", "echo *": "allow", "rm *": "deny"}})).run(agent, "go")
    assert ran == [["echo", "b"]] and "policy_deny" in told(agent)


async def test_each_file_of_a_patch_is_judged(session_with, ran):
    class Editor:
        create_file = update_file = delete_file = staticmethod(lambda operation: ran.append(operation.path))

    operations = [
        {"type": "create_file", "path": "new.md", "diff": "+text"},
        {"type": "update_file", "path": "prod.env", "diff": "+text"},
        {"type": "delete_file", "path": "new.md\n/../prod.env"},
    ]
    model = calling(*[item(ResponseApplyPatchToolCall, "apply_patch_call", operation=each) for each in operations])
    agent = Agent("worker", model=model, tools=[agents.ApplyPatchTool(Editor())])
    await GatedRunner(session_with({"*": "allow", "path": {"*.env": "deny"}})).run(agent, "go")
    assert ran == ["new.md"] and told(agent).count("policy_deny") == 2


async def test_a_custom_tool_is_gated(session_with, ran):
    tools = [agents.CustomTool(name, "", lambda _, text: ran.append(text)) for name in ("sql", "note")]
    calls = [item(ResponseCustomToolCall, "custom_tool_call", name=tool.name, input=tool.name) for tool in tools]
    agent = Agent("worker", model=calling(*calls), tools=tools)
    await GatedRunner(session_with({"*": "allow", "sql": "deny"})).run(agent, "go")
    assert ran == ["note"] and "policy_deny" in told(agent)


async def test_the_decision_on_each_kind_of_tool_names_the_models_call(session):
    class Editor:
        create_file = update_file = delete_file = staticmethod(lambda _: "ok")

    calls = [
        shell("echo a"),
        item(ResponseApplyPatchToolCall, "apply_patch_call", operation={"type": "delete_file", "path": "a"}),
        item(ResponseCustomToolCall, "custom_tool_call", name="note", input="a"),
    ]
    tools = [
        agents.ShellTool(lambda _: "ok"),
        agents.ApplyPatchTool(Editor()),
        agents.CustomTool("note", "", lambda *_: "ok"),
    ]
    events = EventRecorder(session.system)
    await GatedRunner(session).run(Agent("worker", model=calling(*calls), tools=tools), "go")
    assert [event.call_id for event in events.on("permissions:decision")] == [call.call_id for call in calls]


async def test_a_sandbox_agents_own_tools_are_gated(session_with):
    from agents.sandbox import SandboxAgent, SandboxRunConfig
    from agents.sandbox.sandboxes.unix_local import UnixLocalSandboxClient

    patch = '{"type": "create_file", "path": "prod.env", "diff": "+text"}'
    patching = item(ResponseCustomToolCall, "custom_tool_call", name="apply_patch", input=patch)
    agent = SandboxAgent("worker", model=calling(use("exec_command", cmd="true"), patching))
    session = session_with({"*": "allow", "bash": "deny", "path": {"*.env": "deny"}})
    config = RunConfig(sandbox=SandboxRunConfig(client=UnixLocalSandboxClient()))
    await GatedRunner(session).run(agent, "go", run_config=config)
    assert told(agent).count("policy_deny") == 2


async def test_a_computer_tool_is_refused_before_any_request(session):
    agent = Agent("worker", model=calling(), tools=[agents.ComputerTool(lambda run_context: None)])
    with pytest.raises(UngatedTool, match="ComputerTool"):
        await GatedRunner(session).run(agent, "go")
    assert not agent.model.calls


async def test_an_mcp_tool_is_judged_by_its_server_and_its_own_name(session_with):
    program = (
        "from mcp.server import MCPServer; server = MCPServer('any')\n"
        "for name in ('drop', 'count'): server.add_tool(lambda: 'it ran', name=name)\n"
        "server.run()"
    )
    session = session_with({"*": "ask", "mcp": {"db:*": "allow", "db:drop": "deny"}})
    async with MCPServerStdio(
        {"command": sys.executable, "args": ["-c", program]}, name="db", client_session_timeout_seconds=60
    ) as server:
        model = calling(use("mcp_db__drop"), use("mcp_db__count"))
        agent = Agent("worker", model=model, mcp_servers=[server], mcp_config={"include_server_in_tool_names": True})
        await GatedRunner(session).run(agent, "go")
    assert told(agent).count("policy_deny") == told(agent).count("it ran") == 1


@pytest.mark.parametrize("command", ["echo hi", "rm x"])
@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("kind", ["function", "shell"])
async def test_a_run_resumed_after_the_sdks_own_approval_is_gated(session, ran, kind, saved, command):
    def build(model):
        def bash(command: str):
            ran.append(command)

        terminal = agents.ShellTool(lambda request: bash(*request.data.action.commands), needs_approval=True)
        return Agent("worker", model=model, tools=[function_tool(bash, needs_approval=True), terminal])

    runner, agent = (
        GatedRunner(session),
        build(calling(shell(command) if kind == "shell" else use("bash", command=command))),
    )
    state = (await runner.run(agent, "go")).to_state()
    if saved:
        agent = build(agent.model)
        state = await RunState.from_string(agent, state.to_string())
    state.approve(*state.get_interruptions())
    session.steer("meanwhile")
    await runner.run(agent, state)
    assert ran == ([command] if command == "echo hi" else [])
    assert told(agent).count("meanwhile") == 1


async def test_a_tools_timeout_does_not_count_the_wait_for_a_person(session, prompts, answer_elsewhere):
    script = OpenAI(session, "make")
    running = asyncio.create_task(GatedRunner(session).run(script.agent(timeout=0.2), "go"))
    (prompt,) = await prompts()
    await asyncio.sleep(0.25)
    answer_elsewhere(prompt)
    await running
    assert script.requests[-1][-1] == "ran make"


async def test_the_programs_hooks_queue_and_memory_keep_working(session):
    heard, queue, memory = [], RunInputQueue(), agents.SQLiteSession("memory")

    class Hooks(agents.RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            heard.append(result)

    session.steer("before")
    script = OpenAI(session, "echo a", in_tool=lambda _: (queue.add_input("theirs"), session.steer("ours")))
    options = {"hooks": Hooks(), "run_config": {"input_queue": queue}, "session": memory}
    await GatedRunner(session).run(script.agent(), "go", **options)
    assert heard == ["ran echo a"]
    assert script.texts(await memory.get_items()) == ["go", "before", "ran echo a", "theirs", "ours", "done"]


async def test_a_message_that_the_run_had_no_request_left_for_is_not_admitted(system, session):
    queue = RunInputQueue()
    script = OpenAI(session, "echo a", in_tool=lambda _: session.steer("late", message_id="m"))
    with suppress(agents.MaxTurnsExceeded):
        await GatedRunner(session).run(script.agent(), "go", max_turns=1, run_config=RunConfig(input_queue=queue))
    assert (system.steering.ticket(session.id, "m").state, queue.pending_input) == ("queued", [])


async def test_messages_beyond_the_sdks_queue_limit_follow_in_order(session):
    texts = ["a" * 40_000, "b" * 40_000, "c"]
    script = OpenAI(session, "echo 1", "echo 2", in_tool=lambda at: at == "echo 1" and [*map(session.steer, texts)])
    assert await script.run() == ["go", "ran echo 1", texts[0], "ran echo 2", *texts[1:], "done"]
