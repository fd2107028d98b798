"""Real agents and real servers. Only the servers' environment has the plugins, one of which is the example."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from permission_system import Answer, PermissionSystem
from support import ROOT, eventually
from support.distributions import add_plugin, environment_with
from support.gating import policy
from support.ledgers import postgres

EXAMPLE = ROOT / "docs/examples/timekeeper"

# It asks once on each ledger, whenever it reads a line.
AGENT = """
import sys
from concurrent.futures import ThreadPoolExecutor
from permission_system import PermissionSystem, Policy

systems = [PermissionSystem(Policy.from_dict({}), ledger=url) for url in sys.argv[1:]]
sessions = [system.session(ui="inbox") for system in systems]
for line in sys.stdin:
    list(ThreadPoolExecutor().map(lambda each: each.authorize("bash", {"command": line.strip()}), sessions))
"""

# The first server is killed while it handles a certain event, with the write to its state already made.
LISTENER = """
import os, signal
from permission_system import hookimpl

def listen(service):
    for event in service.events("prompts:opened", "prompts:closed"):
        command = service.prompt(event.payload.prompt_id).question.value
        service.state["heard"] = [*service.state.get("heard", []), [command, getattr(event.payload, "state", "opened")]]
        if command == os.environ["FATAL"]:
            os.kill(os.getpid(), signal.SIGKILL)

@hookimpl
def register_services(register):
    register("listener", listen)
"""


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """The Python of another virtual environment."""
    python = environment_with(EXAMPLE, tmp_path_factory.mktemp("venv"))
    add_plugin(python, "listener", LISTENER)
    return python


def test_the_example_passes_its_own_test(other, tmp_path):
    test = shutil.copy(EXAMPLE / "test_timekeeper.py", tmp_path)
    command = [other, "-m", "pytest", "-p", "permission_system.plugins.pytest_fixtures", test]
    variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # the frameworks' plugins take seconds to load
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def test_one_service_hears_each_prompt_of_five_agents_open_and_close_once(other, tmp_path):
    urls = [f"sqlite:///{tmp_path}/ledger.db", postgres().new_database()]
    command = [other, "-m", "permission_system"]
    with ExitStack() as stack:

        def start(*words, **variables):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
            process = stack.enter_context(subprocess.Popen(words, env=os.environ | variables, cwd=tmp_path, **pipes))
            stack.callback(process.kill)
            return process

        def serve(fatal):
            words = [*command, "serve", "--services-only"]
            servers = [start(*words, PERMISSION_SYSTEM_LEDGER=url, FATAL=fatal) for url in urls]
            assert [each.stdout.readline() for each in servers] == ["Services: listener, timekeeper\n"] * 2
            return servers

        def waiting(system, count):
            return eventually(lambda: len(found := system.inbox.pending().items) == count and found, 120)

        systems = [stack.enter_context(PermissionSystem(policy(), installed_plugins=False, ledger=url)) for url in urls]
        agents = [start(python, "-c", AGENT, *urls) for python in (sys.executable, other) * 2 + (sys.executable,)]
        first = serve(fatal="make 4")
        for number, agent in enumerate(agents):
            print(f"make {number}", file=agent.stdin)
        assert [each.wait(120) for each in first] == [-9, -9]

        # With no server running, one agent is killed in mid-prompt, and two get their answers.
        prompts = [{each.question.value: each for each in waiting(system, 5)} for system in systems]
        agents[0].kill()
        agents[0].wait()
        dead = f"id = '{prompts[1]['make 0'].identity.host_id}' OR id IN (SELECT host_id FROM services)"
        postgres().execute(f"UPDATE hosts SET renewed = 0 WHERE {dead}", urls[1])  # rather than wait out their leases
        for system, found in zip(systems, prompts, strict=True):
            for name in ("make 1", "make 2"):
                system.inbox.answer(found[name].identity, Answer.allow(), by="ada")
        second = serve(fatal="")
        for system, found in zip(systems, prompts, strict=True):
            for name in ("make 3", "make 4"):
                system.inbox.answer(found[name].identity, Answer.deny(), by="ada")

        endings = ["unavailable", "answered", "answered", "rejected", "rejected"]
        for system in systems:
            sums, state = system.services.state("timekeeper"), system.services.state("listener")
            eventually(lambda: sum(count for count, _ in sums.values()) >= 5, 120)  # noqa: B023
            eventually(lambda: len(state.get("heard", ())) >= 10, 120)  # noqa: B023
        for server in second:
            server.terminate()
            server.wait(60)
        for system in systems:
            heard = system.services.state("listener")["heard"]
            by_agent = [[what for name, what in heard if name == f"make {number}"] for number in range(5)]
            assert by_agent == [["opened", ending] for ending in endings]
        assert start(*command, "waited", PERMISSION_SYSTEM_LEDGER=urls[1]).stdout.read().split()[:2] == ["5", "prompts"]
