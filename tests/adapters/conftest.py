import asyncio
import json
import subprocess
import sys
from contextlib import ExitStack

import pytest

from permission_system import PermissionSystem, Policy, hookimpl
from support import eventually
from support.frameworks import RULES

_OTHER_PROCESS = """
import json, sys
from permission_system import PermissionSystem, Policy
for line in sys.stdin:
    url, code = json.loads(line)
    with PermissionSystem(Policy.from_dict({}), ledger=url, installed_plugins=False) as system:
        exec(code)
    print("done", flush=True)
"""


@pytest.fixture
def system():
    with PermissionSystem(Policy.from_dict(RULES), installed_plugins=False) as system:
        yield system


@pytest.fixture
def session(system, tmp_path):
    return system.session(tmp_path, ui="inbox")


@pytest.fixture
def named(system, tmp_path):
    """A session whose runs can be resumed."""
    return system.session(tmp_path, id="order-7", ui="inbox")


@pytest.fixture
def prompts(system):
    """Await this many pending prompts. It returns only if the event loop keeps turning."""

    def look(count):
        found = system.inbox.pending().items
        return found if len(found) >= count else None

    return lambda count=1: asyncio.to_thread(eventually, lambda: look(count))


@pytest.fixture(scope="session")
def other_process():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _OTHER_PROCESS], text=True, **pipes) as process:
        yield process


@pytest.fixture
def elsewhere(other_process, system):
    """Run code in another process, where `system` shares this test's ledger."""

    def run(code):
        print(json.dumps([f"sqlite:///{system.ledger.backend.where}", code]), file=other_process.stdin, flush=True)
        assert other_process.stdout.readline() == "done\n"

    return run


@pytest.fixture
def answer_elsewhere(elsewhere):
    def answer(prompt, action="allow", **fields):
        fields["action"] = action
        elsewhere(f"system.inbox.answer(system.inbox.get({prompt.ref!r}).identity, {fields!r}, by='another')")

    return answer


@pytest.fixture
def break_gate(system):
    """From now on the gate fails on every call."""

    class Broken:
        @hookimpl
        def permissions_describe_tool(self, tool):
            raise RuntimeError("out of order")

    return lambda: system.plugins.add([Broken()])


@pytest.fixture
def session_with(tmp_path):
    """Open a session under other rules."""
    with ExitStack() as stack:

        def open_session(rules, **options):
            system = PermissionSystem(Policy.from_dict({"permission": rules}), installed_plugins=False)
            return stack.enter_context(system).session(tmp_path, **options)

        yield open_session
