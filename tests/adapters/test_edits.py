"""A person edits a call, or adds a note: the adapter runs exactly that, and the model hears of it."""

from decimal import Decimal
from pathlib import Path

import agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from fastmcp import Client, FastMCP
from langchain.agents.middleware import ShellToolMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langgraph.types import Command
from openai.types.responses import ResponseCustomToolCall, ResponseFunctionShellToolCall
from pydantic import BaseModel, SecretStr
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from permission_system import Answer, PermissionDenied, gated
from permission_system.adapters import fastmcp
from permission_system.adapters.common import mcp_call
from permission_system.adapters.edits import UnfitEdit, edited_arguments
from permission_system.adapters.langchain import create_agent
from permission_system.adapters.openai_agents import GatedRunner
from permission_system.adapters.pydantic_ai import Permissions
from support.frameworks import ALL, ChatModel, ai_message

pytestmark = pytest.mark.anyio
EDITED, NOT_RUN = "The user edited this call before allowing it", "The user edited this call, and it did not run"


@pytest.fixture
def editing(session_with):
    """A session whose person answers every prompt with this input."""

    def open_session(input, rules=None, **more):
        return session_with(rules or {"*": "ask"}, ui=lambda _: Answer.allow(input=input, **more))

    return open_session


@pytest.mark.parametrize("framework", ALL)
async def test_the_edited_call_runs_and_the_model_is_told(framework, editing):
    agent = framework(editing({"command": "make test"}, note="mind the cache"), "make")
    await agent.run()
    assert agent.ran == ["make test"]
    assert EDITED in str(agent.requests[-1])
    assert "mind the cache" in str(agent.requests[-1])


@pytest.mark.parametrize("edit", [{"server": "other"}, {"tool": "drop"}, {"arguments": []}, {"more": 1}])
def test_only_the_arguments_of_an_mcp_call_can_be_edited(edit):
    call = mcp_call("db", "query", {"sql": "select 1"})
    with pytest.raises(UnfitEdit, match="only the arguments"):
        edited_arguments(call, {**call.input, **edit})


# Functions


def test_a_function_gets_the_edit_in_its_own_types(editing):
    edit = {"path": "b", "amount": 1.5, "tags": [2], "log": "log", "extra": "new"}

    @gated(editing(edit, note="thanks"))
    def pay(path: Path, /, amount: Decimal, *tags: int, log: Path, force: bool = False, **more: str) -> str:
        got.extend([path, amount, tags, log, force, more])
        return "paid"

    got, log = [], Path("log")
    result = pay(Path("a"), Decimal(500), 1, log=log, force=True, old="x")
    assert got == [Path("b"), Decimal("1.5"), (2,), log, False, {"extra": "new"}]
    assert got[3] is log
    assert result.startswith(f"paid\n\n{EDITED}")
    assert result.endswith("thanks")


async def test_a_function_that_gives_no_text_has_its_remark_told(editing):
    told = []

    @gated(editing({"amount": 5}, note="thanks"), tell=told.append)
    async def pay(amount: int) -> int:
        return amount

    assert await pay(500) == 5
    assert "thanks" in told[0]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"amount": "many"}, "amount: Input should be a valid integer"),
        ({"amount": "5"}, "as it stands"),  # the rules saw text, and the function would get a number
        ({"path": "a"}, "amount is missing"),
        ({"amount": 5, "path": "a", "other": 1}, "no parameter other"),
        ({"amount": 5}, "as it stands"),  # the default is denied
    ],
)
def test_an_edit_that_does_not_fit_a_function_does_not_run(editing, edit, cause):
    @gated(editing(edit, {"*": "ask", "path": {"*.env": "deny"}}))
    def pay(amount: int, path: str = "prod.env"):
        raise AssertionError

    with pytest.raises(PermissionDenied, match=cause):
        pay(500, "a")


# Pydantic AI


class Payment(BaseModel):
    amount: int
    pin: SecretStr


@pytest.mark.parametrize(("amount", "ran"), [(5, [(5, "1234")]), (0, []), ("many", [])])
async def test_pydantic_ai_validates_the_edit_and_keeps_what_it_left_alone(session_with, amount, ran):
    def pay(payment: Payment):
        got.append((payment.amount, payment.pin.get_secret_value()))

    def positive(ctx, payment):
        if payment.amount <= 0:
            raise pydantic_ai.ModelRetry("too little")

    def respond(messages, _):
        call = ToolCallPart("pay", {"amount": 500, "pin": "1234"})
        return ModelResponse([call if len(messages) == 1 else TextPart(str(messages[-1].parts))])

    got, session = [], session_with({"*": "ask"}, ui=lambda it: Answer.allow(input={**it.input, "amount": amount}))
    tools = [pydantic_ai.Tool(pay, args_validator=positive)]
    result = await pydantic_ai.Agent(FunctionModel(respond), tools=tools, capabilities=[Permissions(session)]).run("go")
    assert got == ran
    assert (EDITED if ran else NOT_RUN) in result.output


# The OpenAI Agents SDK


async def told_after(session, tool, call):
    model = ScriptedModel([[call], [assistant_message("done")]])
    await GatedRunner(session).run(agents.Agent("worker", model=model, tools=[tool]), "go")
    return str(model.last_call.input[-1])


async def test_a_functions_own_guardrails_see_the_edit(editing):
    @agents.tool_input_guardrail
    def no_zero(data):
        output = agents.ToolGuardrailFunctionOutput
        return output.reject_content("too little") if data.context.tool_arguments == '{"amount": 0}' else output.allow()

    @agents.function_tool(tool_input_guardrails=[no_zero], needs_approval=lambda *_: False)
    def pay(amount: int):
        return agents.ToolOutputText(text=f"paid {amount}")

    call = function_call("pay", {"amount": 500}, call_id="1")
    assert f"{NOT_RUN}: too little" in await told_after(editing({"amount": 0}), pay, call)
    told = await told_after(editing({"amount": 5}), pay, call)
    assert "'paid 5'" in told
    assert EDITED in told


async def test_shell_and_custom_tools_run_the_edit(editing):
    ids = {"id": "1", "call_id": "1", "status": "completed"}
    shell = agents.ShellTool(lambda request: f"ran {request.data.action.commands}")
    call = ResponseFunctionShellToolCall(type="shell_call", action={"commands": ["make"]}, **ids)
    assert "ran [\\'ls\\']" in await told_after(editing({"commands": ["ls"]}), shell, call)
    assert NOT_RUN in await told_after(editing({"commands": ["ls"], "workdir": "sub"}), shell, call)

    custom = agents.CustomTool("sql", "Query", lambda _, text: f"ran {text}")
    call = ResponseCustomToolCall(type="custom_tool_call", name="sql", input="select 1", **ids)
    assert f"ran select 2\\n\\n{EDITED}" in await told_after(editing({"input": "select 2"}), custom, call)


# LangChain


def results(session, call, *tools, **options):
    model = ChatModel(respond=lambda messages: ai_message(*[call] * (len(messages) == 1)))
    return create_agent(session, model, tools, **options).invoke({"messages": ["go"]})["messages"][2].text


def test_the_remark_reaches_the_message_inside_a_command(editing):
    def pay(amount: int, runtime: ToolRuntime):
        """Pay."""
        return Command(update={"messages": [ToolMessage(f"paid {amount}", tool_call_id=runtime.tool_call_id)]})

    assert results(editing({"amount": 5}), ("pay", {"amount": 500}), pay).startswith(f"paid 5\n\n{EDITED}")


@pytest.mark.parametrize(("more", "told"), [({}, "two\n"), ({"workdir": "sub"}, NOT_RUN)])
def test_the_shell_runs_an_edit_only_in_the_folder_where_it_was_judged(editing, tmp_path, more, told):
    session, middleware = editing({"command": "echo two", **more}), [ShellToolMiddleware(tmp_path)]
    assert results(session, ("shell", {"command": "echo one"}), middleware=middleware).startswith(told)


# FastMCP


@pytest.mark.parametrize("amount", [5, 0])
async def test_fastmcp_runs_the_edit_and_tells_of_it_even_if_the_tool_fails(editing, amount):
    server = FastMCP("shop")
    server.tool(lambda amount: f"each pays {10 // amount}", name="share")
    session = editing(mcp_call("shop", "share", {"amount": amount}).input)
    server.add_middleware(fastmcp.Permissions(session, "shop"))
    async with Client(server) as client:
        result = await client.call_tool("share", {"amount": 500}, raise_on_error=False)
    assert result.content[0].text.startswith("each pays 2" if amount else "Error calling tool")
    assert EDITED in result.content[-1].text
