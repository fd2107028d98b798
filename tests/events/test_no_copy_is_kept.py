"""Generated commands with planted secrets go through the whole gate. No copy is left, and every program is named."""

import json
import queue
import re
import shlex
import string
import subprocess
from pathlib import Path
from random import Random

import pytest

from permission_system import Answer, PermissionSystem
from permission_system.concurrency import in_background
from permission_system.events.audit import read_entries
from permission_system.testing import EventRecorder
from support import eventually
from support.gating import DECIDED, PROMPTED, bash, policy, subagent

CASES = Path(__file__).parent / "cases"
TEMPLATES = [line.replace("¶", "\n") for line in (CASES / "secrets_in_commands.txt").read_text().splitlines()[1:]]
QUOTINGS = ["{}{}", "'{} {}'", '"{};{}"', "{}\\ {}", "{}'{}'", "$'{}|{}'"]
JOINS = ["{} && {}", "{}; {}", "{} || {}", "{}\n{}", "({}) | {}", "echo $({}); {}"]
RULES = {"*": "ask", "bash": {"*": "ask", "denied* *": "deny", "curl *": "deny"}}
ANSWERS = [Answer.allow(), Answer.deny("no")]


class Line:
    """`halves` are those of its secrets, which quoting may keep apart. `programs` follow the secrets."""

    def __init__(self, random):
        self.halves, self.programs = [], []
        self.text = "; ".join(self._part(random) for _ in range(random.randint(1, 2)))

    def _part(self, random):
        halves = ["Z7" + "".join(random.choices(string.ascii_letters + string.digits, k=9)) for _ in range(2)]
        program = f"{random.choice(['denied', *['asked'] * 5])}{random.randrange(1000)}"
        template = random.choice(TEMPLATES)
        self.halves += halves
        self.programs += [program, *re.findall(r"(?:^|[|&] )([a-z][\w-]+)(?= )", template)]
        command = template.replace("§", random.choice(QUOTINGS).format(*halves))
        part = random.choice(JOINS).format(command, f"{program} now")
        return f"sh -c {shlex.quote(part)}" if random.random() < 0.2 else part


@pytest.fixture
def notifications(home, monkeypatch):
    sent = queue.SimpleQueue()
    monkeypatch.setattr("apprise.Apprise.notify", lambda _, body, title, **__: sent.put(title + body) or True)
    (home / "settings.json").write_text('{"plugins": {"apprise": {"urls": ["json://127.0.0.1"]}}}')
    return sent


def decide(system, authorize, line, answer):
    deciding = in_background(authorize, *bash(line.text))
    eventually(lambda: deciding.done() or system.inbox.pending().items)
    for prompt in system.inbox.pending().items:
        system.inbox.answer(prompt.identity, answer, by="tester")
    deciding.result(60)


def leaks(lines, texts):
    found = {each for text in texts for each in re.findall(r"Z7\w{9}", text)}
    return [line.text for line in lines if found.intersection(line.halves)]


def stored(home):
    """Another process reads the files: closing the ledger's here would drop this process's locks on it."""
    command = ["find", home / "state", "-type", "f", "-exec", "cat", "{}", "+"]
    return [subprocess.run(command, capture_output=True, encoding="latin-1").stdout]


@pytest.mark.parametrize("asker", ["the session", "a subagent's process"])
def test_no_secret_is_kept_or_told_and_every_program_is_named(asker, home, notifications, tmp_path):
    random = Random(asker)
    lines = [Line(random) for _ in range(60)]
    with PermissionSystem(policy(RULES)) as system, system.session(tmp_path, ui="inbox") as session:
        events = EventRecorder(system)
        with subagent(session.child_env("helper"), {"*": "ask"}, cwd=tmp_path) as child:
            for line in lines:
                decide(system, (session if asker == "the session" else child).authorize, line, random.choice(ANSWERS))
        system.events.flush(60)
        told = [json.dumps(event.to_wire()) for channel in set(events.channels()) for event in events.on(channel)]
        sent = [notifications.get() for _ in range(notifications.qsize())]
        assert len(sent) == len(events.on(PROMPTED)) > 20
        assert leaks(lines, told + sent) == []
        assert leaks(lines, [prompt.model_dump_json() for prompt in system.inbox.history(limit=100).items]) == []
        assert leaks(lines, stored(home)) == []
    assert leaks(lines, stored(home)) == []
    logged = [entry.input["command"] for entry in read_entries()]
    assert [each for line, text in zip(lines, logged, strict=True) for each in line.programs if each not in text] == []
    assert {event.value for event in events.on(PROMPTED) + events.on(DECIDED)} <= set(logged)
