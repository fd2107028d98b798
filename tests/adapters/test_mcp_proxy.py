"""`permission-system mcp`, between real clients and real servers, and line by line."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from permission_system import Answer, PermissionSystem
from permission_system.adapters.mcp_proxy import LONGEST_MESSAGE
from permission_system.events.audit import read_entries
from permission_system.testing import ScriptedUI
from support import COMMAND, ROOT, cli, eventually
from support.gating import DECIDED, Talker, gate

AGENTS = ROOT / ".venv/agents"
PROXY = [*COMMAND, "mcp", "--name", "files", "--"]
RULES = {"*": "ask", "files:show": "allow", "files:read_resource": "allow", "files:erase": "deny"}

SERVER = """
import sys
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from pydantic import BaseModel

server = MCPServer("files")
for name in ("show", "erase"):
    server.tool(name)(lambda path: f"done with {path}")

class Who(BaseModel):
    name: str

@server.tool()
async def share(path: str, context: Context) -> str:
    return f"shared with {(await context.elicit('With whom?', Who)).data.name}"

@server.resource("file:///{+path}")
def file(path: str) -> str:
    return open("/" + path).read()

print("ready to serve", file=sys.stderr)
server.run()
"""

NODE_CLIENT = """
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import readline from "node:readline";
const [cwd, command, ...args] = JSON.parse(process.argv[1]);
const say = (value) => console.log(JSON.stringify(value));
const client = new Client({ name: "node", version: "1" }, { capabilities: { elicitation: {} } });
client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { name: "Ada" } }));
await client.connect(new StdioClientTransport({ command, args, cwd, env: process.env }));
let latest, reported;
for await (const line of readline.createInterface({ input: process.stdin })) {
  const [method, params] = JSON.parse(line);
  if (method === "abort") { latest.abort(); continue; }
  [latest, reported] = [new AbortController(), false];
  const onprogress = (report) => { if (!reported) say(report.message); reported = true; };
  const options = { signal: latest.signal, ...(params?.name === "share" && { onprogress }) };
  const asked = method === "callTool" ? client.callTool(params, undefined, options) : client[method](params);
  asked.then(say, (error) => say(error.message));
}
await client.close();
"""

# Says which bytes it was sent, and ends with status 3.
ECHO = """
import json, sys
for line in sys.stdin.buffer:
    print(json.dumps({"got": line.decode()}), flush=True)
print("goodbye", file=sys.stderr)
sys.exit(3)
"""


@pytest.fixture
def system(home):
    (home / "policy.json").write_text(json.dumps({"extends": "starter", "permission": {"mcp": RULES}}))
    with PermissionSystem(installed_plugins=False) as system:
        yield system


def only_prompt(system):
    (prompt,) = eventually(lambda: system.inbox.pending().items)
    return prompt


def call(id, tool, **params):
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool, **params}}


def echoing(env=None):
    return Talker([*PROXY, sys.executable, "-S", "-c", ECHO], env)


@pytest.mark.skipif(
    not (shutil.which("node") and (AGENTS / "node_modules/@modelcontextprotocol/sdk").exists()),
    reason="Node.js or its MCP SDK is not installed in this environment",
)
def test_a_node_client_reaches_a_real_server(system, tmp_path):
    (tmp_path / "notes.txt").write_text("buy milk")
    (tmp_path / ".env").write_text("KEY=made-up")
    start = json.dumps([str(tmp_path), *PROXY, sys.executable, "-c", SERVER])
    with Talker(["node", "--input-type=module", "-e", NODE_CLIENT, start], cwd=AGENTS) as client:

        def ask(method, **params):
            client.say([method, params])
            return client.hear()

        assert [tool["name"] for tool in ask("listTools")["tools"]] == ["show", "erase", "share"]
        assert ask("callTool", name="show", arguments={"path": "a"})["content"][0]["text"] == "done with a"
        denied = ask("callTool", name="erase", arguments={"path": "a"})
        assert denied["isError"]
        assert "files:erase" in denied["content"][0]["text"]
        assert ask("readResource", uri=(tmp_path / "notes.txt").as_uri())["contents"][0]["text"] == "buy milk"
        assert "policy_deny" in ask("readResource", uri=(tmp_path / ".env").as_uri())

        assert ask("callTool", name="share", arguments={"path": "a"}) == "Waiting for approval"
        withdrawn = only_prompt(system)
        assert "abort" in ask("abort")
        eventually(lambda: system.inbox.get(withdrawn.ref).state == "cancelled")

        assert ask("callTool", name="share", arguments={"path": "b"}) == "Waiting for approval"
        system.inbox.answer(only_prompt(system).identity, Answer.allow(), by="ada")
        assert client.hear()["content"][0]["text"] == "shared with Ada"  # which the server had to ask the client

        assert ask("callTool", name="share", arguments={"path": "c"}) == "Waiting for approval"
        system.inbox.answer(only_prompt(system).identity, Answer.allow(note="only this once"), by="ada")
        assert client.hear()["content"][1]["text"].endswith("only this once")


def test_the_server_gets_the_edited_arguments(system):
    with echoing() as proxy:
        proxy.say(call(1, "share", arguments={"path": "a"}, _meta={"k": 1}))
        prompt = only_prompt(system)
        edit = {**prompt.question.input, "arguments": {"path": "b"}}
        system.inbox.answer(prompt.identity, Answer.allow(input=edit), by="ada")
        assert json.loads(proxy.hear()["got"]) == call(1, "share", arguments={"path": "b"}, _meta={"k": 1})


def test_a_client_with_no_handshake_reaches_it_too(system, tmp_path):
    command, *arguments = *PROXY, sys.executable, "-c", SERVER

    async def use():
        server = StdioServerParameters(command=command, args=arguments, env=dict(os.environ), cwd=tmp_path)
        async with Client(server) as client:
            calls = [await client.call_tool(name, {"path": "a"}, meta={"callId": name}) for name in ("show", "erase")]
            return client.protocol_version, [each.is_error for each in calls]

    assert asyncio.run(use()) == ("2026-07-28", [False, True])
    assert [entry.call_id for entry in read_entries()] == ["show", "erase"]


PASSED_ON = [
    b'{"jsonrpc": "2.0",   "id": 1, "method": "made/up", "params": {"big": 1e400, "text": "\xc3\xa9\\u00e9"}}',
    json.dumps(call(2, "show", arguments={"path": "a"})).encode(),
    b'{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":2}}',
    b'{"jsonrpc":"2.0","id":"from-the-server","result":{}}',
    b'[{"jsonrpc":"2.0","id":3,"method":"ping"}]',
]
REFUSED = {
    b"not json": None,
    b'{"id":4,"method":"ping","note":"\xff"}': None,
    b'{"id":4,"method":"ping"}{"id":5,"method":"ping"}': None,
    b'{"id":4,"method":"tools/call","params":{"name":"erase","name":"show"}}': None,
    b"[" * 100_000: None,
    b" " * LONGEST_MESSAGE + b"{}": None,
    b"7": None,
    b'{"id":5,"method":"ping","Method":"tools/call"}': 5,
    b'{"id":6,"method":"tools/call","params":{"name":"show","NAME":"erase"}}': 6,
    b'{"id":7,"method":"Tools/Call","params":{"name":"erase"}}': 7,
    b'{"id":8,"method":"tools/call","params":["erase"]}': 8,
    b'{"id":9,"method":"tools/call","params":{"name":"show","arguments":"{}"}}': 9,
    b'{"id":10,"method":"resources/read","params":{"uri":["file:///a"]}}': 10,
    b'{"id":11,"method":["tools/call"]}': 11,
}


def test_other_messages_pass_unchanged_and_doubtful_ones_do_not(system):
    unanswerable = b'{"method":"tools/call","params":{"name":"show"}}'
    batch = json.dumps([call(12, "show")]).encode()
    saved_on_windows = b'\xef\xbb\xbf{"id":13,\r"method":"ping"}\r'
    lines = b"\n".join([*REFUSED, unanswerable, batch, b"", *PASSED_ON, saved_on_windows])
    done = subprocess.run([*PROXY, sys.executable, "-c", ECHO], input=lines, capture_output=True, timeout=100)
    replies = list(map(json.loads, done.stdout.splitlines()))
    refusals, (of_batch, *echoes) = replies[: len(REFUSED)], replies[len(REFUSED) :]
    assert [each["id"] for each in refusals if "error" in each] == list(REFUSED.values())
    assert "batch" in of_batch[0]["error"]["message"]
    assert [each["got"].encode()[:-1] for each in echoes] == [*PASSED_ON, b'{"id":13, "method":"ping"}']
    assert done.returncode == 3
    assert done.stderr.endswith(b"goodbye\n")


def test_a_waiting_call_holds_up_no_other_and_ends_with_the_server(system):
    with echoing() as proxy:
        proxy.say(call(1, "share"))
        prompt = only_prompt(system)
        proxy.say(call(1, "show"))
        assert "still waiting" in proxy.hear()["error"]["message"]
        proxy.say(call(2, "show"))
        assert json.loads(proxy.hear()["got"])["id"] == 2
        proxy.process.terminate()
        assert proxy.process.wait(60) == 128 + signal.SIGTERM
    assert system.inbox.get(prompt.ref).state == "cancelled"


def test_under_a_parent_an_ask_goes_there(system):
    with gate(ScriptedUI(Answer.deny("not that one"))) as (parent, events), echoing(parent.child_env()) as proxy:
        proxy.say(call(1, "share", _meta={"claudecode/toolUseId": "toolu_1"}))
        assert "not that one" in proxy.hear()["result"]["content"][0]["text"]
        assert events.on(DECIDED)[0].call_id == "toolu_1"


def test_a_server_that_cannot_start_is_named():
    done = cli("mcp", "--name", "files", "--", "no-such-server")
    assert (done.returncode, done.stdout) == (127, "")
    assert "no-such-server: command not found" in done.stderr
