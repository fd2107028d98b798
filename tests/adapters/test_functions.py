import asyncio
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

from permission_system import Answer
from permission_system.adapters.functions import PermissionDenied, gated
from permission_system.testing import ScriptedUI


def test_an_allowed_call_runs_and_a_denied_one_raises_the_reason(session):
    @gated(session, "bash")
    def run(command: str, check=True):
        """Run it."""
        return f"ran {command}"

    assert run("echo hi") == "ran echo hi"
    with pytest.raises(PermissionDenied, match=r"policy_deny.*rm \*"):
        run(command="rm x")
    assert (run.__name__, run.__doc__, [*inspect.signature(run).parameters]) == ("run", "Run it.", ["command", "check"])


def test_a_gate_error_blocks(session, break_gate):
    break_gate()
    with pytest.raises(PermissionDenied, match="gate_error"):
        gated(session, "anything")(pytest.fail)("it ran")


@pytest.mark.parametrize(
    "path", ["prod.env", Path("prod.env"), b"prod.env", [Path("a"), Path("prod.env")], {"prod.env"}]
)
def test_a_path_is_judged_whatever_its_type(session_with, path):
    upload = gated(session_with({"*": "allow", "path": {"*.env": "deny"}}), "upload")(lambda **options: None)
    with pytest.raises(PermissionDenied, match="policy_deny"):
        upload(path=path)


def test_the_person_sees_every_argument_and_the_function_gets_the_originals(session_with):
    ui, lines = ScriptedUI(Answer.allow()), iter(["a", "b"])

    class Mailer:
        @gated(session_with({"*": "ask"}, ui=ui))
        def send(self, to, /, *more, lines, urgent=False, **headers):
            return list(lines)

    assert Mailer().send("ann", "bob", lines=lines, to="header") == ["a", "b"]
    shown = {
        "to": "ann",
        "more": ["bob"],
        "lines": repr(lines),
        "urgent": False,
        "headers.to": "header",
    }
    assert (ui.prompts[0].tool, ui.prompts[0].input) == ("send", shown)


def test_arguments_that_change_during_the_wait_do_not_run(session_with):
    names = ["a"]
    session = session_with({"*": "ask"}, ui=lambda _: names.append("b") or Answer.allow())
    with pytest.raises(PermissionDenied, match="changed"):
        gated(session, "remove")(lambda names: pytest.fail("it ran"))(names)


@pytest.mark.anyio
async def test_an_async_function_waits_for_another_process_and_can_be_cancelled(
    system, session, prompts, answer_elsewhere
):
    @gated(session)
    async def bash(command):
        return command

    assert inspect.iscoroutinefunction(bash)
    approved, cancelled = (asyncio.create_task(bash(command)) for command in ("make a", "make b"))
    first, second = sorted(await prompts(2), key=lambda prompt: prompt.question.value)
    answer_elsewhere(first)
    cancelled.cancel()
    await asyncio.wait([cancelled])
    assert (await approved, system.inbox.get(second.ref).state) == ("make a", "cancelled")


@pytest.mark.anyio
async def test_an_async_generator_is_gated_before_its_first_item(session):
    @gated(session)
    async def bash(command):
        yield command

    assert [line async for line in bash("echo hi")] == ["echo hi"]
    with pytest.raises(PermissionDenied):
        await anext(bash("rm x"))


def test_the_decorator_says_that_it_needs_a_session():
    with pytest.raises(TypeError, match="must be a session"):
        gated(print)


def test_a_missing_framework_names_its_extra():
    extras = {"pydantic_ai": "pydantic-ai", "openai_agents": "openai-agents", "claude_agent_sdk": "claude-agent-sdk"}
    extras |= {"langchain": "langchain", "fastmcp": "fastmcp"}
    program = f"""
import sys
sys.modules |= dict.fromkeys(["agents", "langchain_core", "langgraph", "mcp", "openai", *{[*extras]}])
import permission_system.adapters.functions
for module in {[*extras]}:
    try:
        __import__("permission_system.adapters." + module)
    except ImportError as error:
        print(error)
"""
    lines = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.splitlines()
    assert [line.partition("pip install ")[2] for line in lines] == [f"'.[{extra}]'" for extra in extras.values()]
