"""What the MCP proxy adds to a call, beside the same server without it."""

import json
import os
import sys
from functools import partial
from pathlib import Path

from benchmarks.approver import approving
from benchmarks.figures import Figure, in_turns
from support import COMMAND
from support.gating import Talker

SERVER = """
import json, sys
for line in sys.stdin:
    call = json.loads(line)
    content = [{"type": "text", "text": "a line of text\\n" * call["params"]["arguments"]["lines"]}]
    print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": {"content": content}}), flush=True)
"""
CODE = "".join(f"    total_{number} = price(order, 'item {number}') * count  # in cents\n" for number in range(16))


def measure(scale):
    rules = {"mcp": {"notes:save": "allow", "notes:share": "ask"}}
    Path(os.environ["PERMISSION_SYSTEM_HOME"], "policy.json").write_text(
        json.dumps({"extends": "starter", "permission": rules})
    )
    server, kilobytes = [sys.executable, "-c", SERVER], 100 * scale
    with Talker(server) as direct, Talker([*COMMAND, "mcp", "--name", "notes", "--", *server]) as proxy, approving():
        for name, rounds, tool, text, lines, most in [
            ("a small call", 300, "save", "Buy milk", 1, 2),
            ("a small call, answered in the inbox", 50, "share", "Buy milk", 1, 20),
            (f"a result of {kilobytes:,} kB", 20, "save", "Buy milk", kilobytes * 1000 // 15, 2 * scale),
            (f"an argument of {kilobytes:,} kB", 10, "save", CODE * kilobytes, 1, 10 * scale),
        ]:
            without, through = in_turns(rounds, *(partial(call, each, tool, text, lines) for each in (direct, proxy)))
            yield Figure(f"the MCP proxy adds to {name}", "command line", through - without, "ms", at_most=most)


def call(server, tool, text, lines, number):
    params = {"name": tool, "arguments": {"text": f"{text}{number}", "lines": lines}}
    server.say({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params})
    assert "isError" not in server.hear()["result"]
