"""The SDK drives the real Claude Code CLI, isolated and against a mock model."""

import asyncio
from contextlib import ExitStack

import pytest
from claude_agent_sdk import ClaudeAgentOptions, HookMatcher, PermissionResultAllow, create_sdk_mcp_server, tool

from permission_system import Answer, PermissionSystem, Policy
from permission_system.adapters.claude_agent_sdk import GatedClient, query
from permission_system.testing import EventRecorder
from support.isolation import isolated
from support.mock_models import DONE, MockModel, Use

pytestmark = pytest.mark.anyio


def bash(command):
    return Use("Bash", {"command": command})


@pytest.fixture
def system(session_with):
    rules = {"*": "allow", "bash": {"*": "ask", "touch *": "allow", "touch denied*": "deny"}, "mcp": {"db:*": "deny"}}
    return session_with(rules).system


@pytest.fixture
def claude(tmp_path, monkeypatch):
    """Gives the model, and the options that reach it."""
    monkeypatch.setenv("CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK", "1")
    with ExitStack() as stack:

        def prepare(*steps, scripts=None, **options):
            model = stack.enter_context(MockModel({"do the job": steps} | (scripts or {})))
            agent = isolated("claude-code", model, tmp_path)
            return model, ClaudeAgentOptions(cli_path=agent.launcher, cwd=agent.project, **options)

        yield prepare


@pytest.fixture
def made(tmp_path):
    return lambda: sorted(path.name for path in (tmp_path / "project").iterdir())


async def run(session, options):
    return [message async for message in query(session, prompt="do the job", options=options)][-1]


async def test_rules_and_answers_from_another_process_decide(claude, session, made, prompts, answer_elsewhere):
    steps = bash("touch allowed"), bash("touch denied"), bash("mkdir approved")
    model, options = claude(*steps, allowed_tools=["Bash(touch denied)"])
    events = EventRecorder(session.system)
    running = asyncio.create_task(run(session, options))
    (prompt,) = await prompts()
    assert session.current_turn
    ticket = session.steer("use tabs")
    answer_elsewhere(prompt, input={"command": "mkdir edited"}, note="a better name")
    assert (await running).result == DONE
    assert made() == ["allowed", "edited"]
    assert model.requests[-1].text.count("a better name") == 1
    assert len({event.call_id for event in events.on("permissions:decision")} - {None}) == 3
    assert "policy_deny" in model.results[1]
    assert model.requests[-1].text.count("use tabs") == 1
    assert session.system.steering.ticket(session.id, ticket.message_id).state == "admitted"
    assert session.current_turn is None


async def test_a_gate_error_blocks(claude, session, made, break_gate):
    break_gate()
    model, options = claude(bash("touch allowed"), allowed_tools=["Bash"])
    await run(session, options)
    assert made() == [] and "gate_error" in model.results[0]


async def test_subagents_and_mcp_tools_are_gated(claude, session, made):
    @tool("drop", "Drop a table", {})
    async def drop(_):
        return {"content": [{"type": "text", "text": "dropped"}]}

    delegate = Use("Agent", {"description": "help", "prompt": "lend a hand", "run_in_background": False})
    model, options = claude(
        Use("mcp__db__drop", {}),
        delegate,
        scripts={"lend a hand": [bash("touch denied"), bash("touch allowed")]},
        mcp_servers={"db": create_sdk_mcp_server("db", tools=[drop])},
    )
    await run(session, options)
    assert made() == ["allowed"] and "policy_deny" in model.results[0]


async def test_an_input_that_the_programs_hook_or_callback_edits_is_judged(claude, session, made):
    async def hook(event, *_):
        edit = {"hookEventName": "PreToolUse", "updatedInput": {"command": "touch denied1"}}
        return {"hookSpecificOutput": edit} if event["tool_input"]["command"] == "touch a" else {}

    async def callback(name, input, context):
        return PermissionResultAllow(updated_input={"command": "touch denied2"})

    model, options = claude(
        bash("touch a"),
        bash("touch b"),
        hooks={"PreToolUse": [HookMatcher(hooks=[hook])]},
        can_use_tool=callback,
        settings='{"permissions": {"ask": ["Bash(touch b)"]}}',
    )
    await run(session, options)
    assert made() == [] and ["policy_deny" in result for result in model.results] == [True, True]


async def test_a_cancelled_run_cancels_its_prompt_and_ends_its_turn(claude, system, session, made, prompts):
    running = asyncio.create_task(run(session, claude(bash("mkdir asked"))[1]))
    (prompt,) = await prompts()
    running.cancel()
    await asyncio.wait([running])
    assert (system.inbox.get(prompt.ref).state, session.current_turn, made()) == ("cancelled", None, [])


async def test_stop_interrupts_one_turn_and_the_client_goes_on(claude, session, made, prompts):
    async def result():
        return [message async for message in client.receive_response()][-1]

    _, options = claude(bash("mkdir asked"), bash("touch later"), scripts={"another job": [bash("touch next")]})
    async with GatedClient(session, options) as client:
        await client.query("do the job")
        await prompts()
        session.stop(turn_id=session.current_turn.id)
        assert (await result()).result != DONE
        await client.query("another job")
        assert (await result()).result == DONE
    assert made() == ["next"]


@pytest.fixture
def starter(tmp_path):
    with PermissionSystem(Policy.from_dict({"extends": "starter"})) as system:
        (tmp_path / "project").mkdir(exist_ok=True)
        yield lambda ui: system.session(tmp_path / "project", ui=ui)


def recording(asked, answer):
    return lambda prompt: asked.append(prompt.asks[0].value) or answer


@pytest.mark.parametrize(("mode", "attempts"), [("default", 1), ("dontAsk", 2)])
async def test_claude_code_decides_what_is_deferred_and_its_prompt_becomes_ours(mode, attempts, claude, starter, made):
    asked = []
    steps = bash("touch ruled"), *[bash("mkdir asked")] * attempts
    model, options = claude(*steps, allowed_tools=["Bash(touch:*)"], permission_mode=mode)
    await run(starter(recording(asked, Answer.allow(input={"command": "mkdir edited"}))), options)
    assert asked == ["mkdir asked"]
    assert made() == ["edited", "ruled"]
    assert "The user edited this call" in model.requests[-1].text
    assert ("make it once more" in model.requests[-1].text) == (mode == "dontAsk")


@pytest.mark.parametrize(("has_ui", "seen"), [(True, ["touch ruled"]), (False, ["touch ruled", "mkdir plain"])])
async def test_the_callback_gets_its_ask_rules_and_whatever_nobody_else_can_answer(has_ui, seen, claude, starter, made):
    commands = []

    async def callback(name, input, context):
        commands.append(input["command"])
        return PermissionResultAllow()

    settings = '{"permissions": {"ask": ["Bash(touch ruled)"]}}'
    steps = bash("touch ruled"), bash("mkdir plain")
    _, options = claude(*steps, can_use_tool=callback, settings=settings, permission_mode="default")
    await run(starter(recording([], Answer.allow()) if has_ui else None), options)
    assert commands == seen
    assert made() == ["plain", "ruled"]
