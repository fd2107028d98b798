"""A small policy, a UI that a test drives by hand, and subagents in real processes."""

import json
import os
import queue
import subprocess
import sys
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from permission_system import PermissionSystem, Policy
from permission_system.testing import EventRecorder

PROMPTED = "permissions:ui_prompt"
DECIDED = "permissions:decision"
RULES = {"*": "ask", "read": "allow", "bash": {"*": "ask", "ls *": "allow", "rm *": "deny"}}

# Authorizes each JSON line of its input, and prints the decision and the channels that its own bus carried.
SUBAGENT = """
import json, sys
from permission_system import PermissionSystem, Policy
from permission_system.testing import EventRecorder

with PermissionSystem(Policy.from_dict(json.loads(sys.argv[1])), installed_plugins=False) as system:
    events = EventRecorder(system)
    with system.session() as session:
        for line in sys.stdin:
            call = json.loads(line)
            if call == "env":
                print(json.dumps(session.child_env(agent="grandchild")), flush=True)
                continue
            decision = session.authorize(**call)
            told = {"resolution": decision.resolution, "reason": decision.reason, "allowed": decision.allowed}
            print(json.dumps(told | {"channels": events.channels(), "session": session.id}), flush=True)
"""


def policy(rules=RULES, **settings):
    return Policy.from_dict({"permission": rules, **settings})


def bash(command):
    return "bash", {"command": command}


@contextmanager
def gate(ui=None, given=None, plugins=(), **options):
    """Yields a session and the record of its system's events."""
    with PermissionSystem(given or policy(), plugins=plugins, installed_plugins=False) as system:
        events = EventRecorder(system)
        with system.session(ui=ui, **options) as session:
            yield session, events


class HeldUI:
    """Each dialog stays open until the test answers it, or its prompt closes."""

    def __init__(self):
        self.opened = queue.Queue()

    def __call__(self, prompt):
        answer = Future()
        prompt.answer = answer.set_result
        prompt.on_closed(lambda _: answer.done() or answer.set_result(None))
        self.opened.put(prompt)
        return answer.result()

    def next(self):
        return self.opened.get(timeout=60)


class Talker:
    """A process that takes and gives JSON lines."""

    def __init__(self, command, env=None, cwd=None):
        self.process = subprocess.Popen(
            command, env=os.environ | (env or {}), cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.kill()
        self.process.stdout.close()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def say(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def hear(self):
        return json.loads(self.process.stdout.readline())

    def begin(self, tool, input):
        self.say({"tool": tool, "input": input})

    def authorize(self, tool, input):
        self.begin(tool, input)
        return self.hear()


def subagent(env, rules=RULES, cwd=None, **settings):
    return Talker([sys.executable, "-c", SUBAGENT, json.dumps({"permission": rules, **settings})], env, cwd)
