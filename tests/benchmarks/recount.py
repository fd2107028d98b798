"""The figures that rest on other people's data, counted from JSON Lines files. No command in them is ever run.

docs/performance.md gives the formats, and says where the data comes from.
"""

import json
import os
import re
import subprocess
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from benchmarks.bench_policy import recorded_commands
from benchmarks.figures import Figure
from permission_system import Answer, PermissionSystem, Policy
from support import PEER
from support.peer import absence

ANSWERS = {
    "allowing once": Answer.allow(),
    "taking the narrow grants": Answer.allow("session"),
    "taking the broad grants": Answer.allow("session", broad=True),
}
MOST_PROMPTS = {
    ("starter", "taking the broad grants"): 13,
    ("develop", "allowing once"): 7,
    ("develop", "taking the broad grants"): 3,
}


class BadData(Exception):
    pass


def read_records(file, **fields):
    """Each line's object. `fields` are the keys that it must have, with their types."""
    records = []
    for number, line in enumerate(Path(file).read_bytes().splitlines(), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError as error:
            raise BadData(f"{file}, line {number}: not JSON: {error}") from None
        for name, kind in fields.items():
            if not (isinstance(record, dict) and isinstance(record.get(name), kind)):
                raise BadData(f'{file}, line {number}: "{name}" is missing or has the wrong type')
        records.append(record)
    if not records:
        raise BadData(f"{file} is empty")
    return records


def sessions(file):
    calls = read_records(file, session=int | str, cwd=str, tool=str, input=dict)
    if not absence():
        yield from recorded_commands(calls)
    runs = defaultdict(list)
    for call in calls:
        runs[call["session"]].append(call)
    for preset in ("starter", "develop"):
        for habit, answer in ANSWERS.items():
            share = 100 * sum(prompts_of(run, preset, answer) for run in runs.values()) / len(calls)
            name = f"prompts in {len(calls):,} recorded calls: {preset}, {habit}"
            yield Figure(name, "library", share, "in 100", at_most=MOST_PROMPTS.get((preset, habit)))


def prompts_of(run, preset, answer):
    """A call that is denied counts as a prompt too, since it interrupts the work as much."""
    prompts = []

    def person(prompt):
        prompts.append(prompt)
        return answer if any(ask.grant_pattern for ask in prompt.asks) else Answer.allow()

    with (
        moved_to_a_new_home(run) as (project, calls),
        PermissionSystem(Policy.from_dict({"extends": preset}), installed_plugins=False) as system,
        system.session(project, ui=person) as session,
    ):
        denied = sum(not session.authorize(call["tool"], call["input"], cwd=call["cwd"]).allowed for call in calls)
    return len(prompts) + denied


@contextmanager
def moved_to_a_new_home(run):
    """The run's first folder becomes an empty repository. It is not under /tmp, where the presets allow more."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        home = Path(folder).resolve()
        project = home / "project"
        subprocess.run(["git", "init", "--quiet", project], check=True)
        os.environ.update(HOME=str(home), PERMISSION_SYSTEM_HOME=str(home / ".permission-system"))
        recorded = re.compile(rf"({re.escape(json.dumps(run[0]['cwd'])[1:-1])})|/(?:home|Users)/[\w.-]+")
        yield project, json.loads(recorded.sub(lambda found: str(project if found[1] else home), json.dumps(run)))


def commands(file):
    lines = read_records(file, command=str, programs=list)
    name = f"of {len(lines):,} recorded commands"
    with tempfile.TemporaryDirectory() as project:
        hidden, needless = faults(lines, lambda cases: our_actions(cases, project))
        yield Figure(f"{name}, allowed although they run a denied program", "library", hidden, "lines", at_most=0)
        yield Figure(f"{name}, not allowed when everything is", "library", needless, "%", at_most=5)
        if not absence():
            hidden, needless = faults(lines, lambda cases: peers_actions(cases, project))
            yield Figure("the same for pi: allowed although they run a denied program", "library", hidden, "lines")
            yield Figure("the same for pi: not allowed when everything is", "library", needless, "%")


def faults(lines, judge):
    """How many lines get past a deny of one of their programs, and the percentage that allow-all does not allow."""
    denials = [(number, program) for number, line in enumerate(lines) for program in line["programs"]]
    actions = judge([(program, lines[number]["command"]) for number, program in denials])
    hidden = {number for (number, _), action in zip(denials, actions, strict=True) if action == "allow"}
    unrestricted = judge([("a-program-that-no-line-runs", line["command"]) for line in lines])
    return len(hidden), 100 * sum(action != "allow" for action in unrestricted) / len(lines)


def rules_denying(program):
    return {"permission": {"*": "allow", "bash": {"*": "allow", f"{program} *": "deny"}}}


def our_actions(cases, project):
    policy = cache(lambda program: Policy.from_dict(rules_denying(program)))
    return [policy(program).check("bash", {"command": command}, cwd=project).action for program, command in cases]


def peers_actions(cases, project):
    calls = "".join(
        json.dumps({"policy": rules_denying(program), "cwd": project, "tool": "bash", "input": {"command": command}})
        + "\n"
        for program, command in cases
    )
    output = subprocess.run([PEER, "decide"], input=calls, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [json.loads(line)["action"] for line in output.splitlines()]
