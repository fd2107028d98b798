"""`import`, `lint`, `suggest` and `replay`, from start to exit. Ten times the input may take ten times as long."""

import json
import os
import tempfile
import time
from pathlib import Path

from benchmarks.figures import Figure, elapsed_ms
from support import cli
from support.audit_logs import APPROVED, append, entry

RULES, CALLS = 100, 2000
COMMANDS = ["git status", "grep -rn handler_{} src | head", "pytest -q tests/test_{}.py", "npm install left-pad@{}"]
COMMANDS += ["cd src && python report.py --day {}", "git commit -m 'Fix {}'", "tool-{} build", "ls src/part_{}"]
KINDS = ["Bash(tool-{} build:*)", "Bash(npm run task-{})", "Read(docs/part-{}/**)", "Edit(src/part-{}/*.py)"]


def measure(scale):
    tenth, whole = (times(RULES * size // 10, CALLS * size // 10) for size in (scale, 10 * scale))
    for (name, took), baseline in zip(whole.items(), tenth.values(), strict=True):
        yield Figure(name, "command line", took, "ms", baseline, "a tenth of that", at_most=12)


def times(rules, calls):
    def run(*arguments, statuses=(0,)):
        done = cli(*arguments, cwd=folder, env=os.environ | variables)
        assert done.returncode in statuses, done.stderr
        assert arguments[0] not in ("suggest", "replay") or f"Prompts in {calls} calls" in done.stdout, done.stdout

    with tempfile.TemporaryDirectory() as folder:
        variables = {"CLAUDE_CONFIG_DIR": f"{folder}/claude", "PERMISSION_SYSTEM_HOME": f"{folder}/home"}
        write_inputs(Path(folder), rules, calls)
        policy, past = ("--policy", "policy.json"), ("--from-host", "claude-code")
        return {
            f"import, {rules:,} rules": elapsed_ms(run, "import", "settings.json", "--output", "policy.json"),
            f"lint, {rules:,} rules": elapsed_ms(run, "lint", "policy.json", statuses=(0, 1)),
            f"import --merge, {rules:,} rules": elapsed_ms(
                run, "import", "more.json", "--merge", "--output", "policy.json"
            ),
            f"suggest, {calls:,} logged calls": elapsed_ms(run, "suggest"),
            f"suggest, {calls:,} calls in transcripts": elapsed_ms(run, "suggest", *past),
            f"replay, {calls:,} logged calls": elapsed_ms(run, "replay", *policy),
        }


def write_inputs(folder, rules, calls):
    for name, first in (("settings.json", 0), ("more.json", rules)):
        listed = [KINDS[number % len(KINDS)].format(number) for number in range(first, first + rules)]
        (folder / name).write_text(
            json.dumps({"permissions": {"allow": listed[rules // 5 :], "deny": listed[: rules // 5]}})
        )
    commands = [COMMANDS[number % len(COMMANDS)].format(number) for number in range(calls)]
    os.environ["PERMISSION_SYSTEM_HOME"] = str(folder / "home")
    where, now = {"cwd": str(folder), "project": str(folder)}, time.time()
    append(entry(now - calls + number, each, **where, **APPROVED) for number, each in enumerate(commands))
    (folder / "claude/projects").mkdir(parents=True)
    with open(folder / "claude/projects/session.jsonl", "w") as transcript:
        for id, command in enumerate(commands):
            use = {"type": "tool_use", "id": id, "name": "Bash", "input": {"command": command}}
            for block in (use, {"type": "tool_result", "tool_use_id": id, "content": "a line of output\n" * 100}):
                record = {"timestamp": "2026-01-01T12:00:00Z", "cwd": str(folder), "message": {"content": [block]}}
                print(json.dumps(record), file=transcript)
