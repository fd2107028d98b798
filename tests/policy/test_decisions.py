"""The model-labelled cases, grouped so that one failure lists every wrong verdict of its group."""

import json
from collections import defaultdict

import pytest

from support.policies import CASES


def calls_by_policy():
    groups = defaultdict(list)
    for case in map(json.loads, (CASES / "decisions.jsonl").read_text().splitlines()):
        groups[case["policy"] if isinstance(case["policy"], str) else "inline"].append(case)
    return groups


def commands_by_verdict():
    groups = defaultdict(list)
    for group in (CASES / "commands.txt").read_text().split("\n== ")[1:]:
        heading, *lines = group.splitlines()
        groups[heading] += [line.replace("⏎", "\n") for line in lines if line]
    return groups


CALLS = calls_by_policy()
COMMANDS = commands_by_verdict()


@pytest.mark.parametrize("group", CALLS)
def test_calls_get_their_verdicts(world, group):
    verdicts = [(case, world.check(case["policy"], case["tool"], case["input"])) for case in CALLS[group]]
    assert [(case["id"], verdict.reason) for case, verdict in verdicts if verdict.action not in case["expect"]] == []


@pytest.mark.parametrize("group", COMMANDS)
def test_commands_get_their_verdicts(world, group):
    name, expected = group.split()
    policy = world.policy(name)
    verdicts = [policy.check("bash", {"command": world.fill(command)}, cwd=world.cwd) for command in COMMANDS[group]]
    wrong = [f"{verdict.value!r}: {verdict.reason}" for verdict in verdicts if verdict.action != expected]
    assert not wrong, "\n".join(wrong)
