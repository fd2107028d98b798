import asyncio

import pytest
from fastmcp import Client, FastMCP
from fastmcp.server import create_proxy

from permission_system.adapters.fastmcp import Permissions
from permission_system.testing import EventRecorder
from support import eventually

pytestmark = pytest.mark.anyio


@pytest.fixture
def system(session_with):
    rules = {
        "mcp": {"*": "ask", "files:show": "allow", "files:read_resource": "allow", "files:erase": "deny"},
        "path": {"*.env": "deny"},
    }
    return session_with(rules).system


@pytest.fixture
def ran():
    return []


@pytest.fixture(params=["auto", "legacy"])
def client(request, session, ran):
    upstream = FastMCP("upstream")
    for name in ("show", "erase", "share"):
        upstream.tool(lambda path: ran.append(path) or "ok", name=name)
    upstream.resource("file:///{path*}", name="file")(lambda path: ran.append(path) or "content")
    proxy = create_proxy(upstream)
    proxy.add_middleware(Permissions(session, "files"))
    return Client(proxy, mode=request.param)


async def call(client, tool, path):
    result = await client.call_tool(tool, {"path": path}, raise_on_error=False)
    assert result.is_error == (result.content[0].text != "ok")
    return result.content[0].text


async def test_only_allowed_calls_reach_the_server_and_a_denial_says_why(client, ran):
    async with client:
        assert await call(client, "show", "a") == "ok"
        assert "files:erase" in await call(client, "erase", "b")
        assert "*.env" in await call(client, "show", "prod.env")
    assert ran == ["a"]


async def test_a_resource_that_is_a_denied_file_is_not_read(client, ran, tmp_path):
    async with client:
        assert (await client.read_resource((tmp_path / "notes.txt").as_uri()))[0].text == "content"
        with pytest.raises(Exception, match=r"\*\.env"):
            await client.read_resource((tmp_path / "prod.env").as_uri())
    assert len(ran) == 1


async def test_the_decision_names_the_clients_call(client, system):
    events = EventRecorder(system)
    async with client:
        await client.call_tool("show", {"path": "a"}, meta={"claudecode/toolUseId": "toolu_1"})
    assert events.on("permissions:decision")[0].call_id == "toolu_1"


async def test_a_tools_hashed_address_is_judged_as_the_tool(client):
    async with client:
        assert "files:erase" in await call(client, "__0123456789ab_erase", "b")


async def test_an_ask_is_answered_from_another_process(client, prompts, answer_elsewhere):
    async with client:
        calling = asyncio.create_task(call(client, "share", "a"))
        (prompt,) = await prompts()
        assert (prompt.question.surface, prompt.question.value) == ("mcp", "files:share")
        answer_elsewhere(prompt)
        assert await calling == "ok"


async def test_a_gate_error_blocks(client, break_gate, ran):
    break_gate()
    async with client:
        assert "gate_error" in await call(client, "show", "a")
    assert ran == []


async def test_a_cancelled_call_cancels_its_prompt(client, system, prompts, ran):
    async with client:
        calling = asyncio.create_task(call(client, "share", "a"))
        (prompt,) = await prompts()
        calling.cancel()
        await asyncio.to_thread(eventually, lambda: system.inbox.get(prompt.ref).state == "cancelled")
    assert ran == []
