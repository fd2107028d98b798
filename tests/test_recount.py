"""The benchmark command counts the README's figures from a user's data files."""

import json
import subprocess
import sys

from support import ROOT
from support.peer import absence


def bench(*arguments):
    command = [sys.executable, ROOT / "tests/benchmarks/run.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=170)


def data_file(tmp_path, records):
    (file := tmp_path / "data.jsonl").write_text("\ufeff" + "".join(f"{json.dumps(each)}\r\n" for each in records))
    return file


def figures(output):
    rows = (line.split(" | ") for line in output.splitlines() if " | library | " in line)
    return {cells[0].removeprefix("| "): cells[2] for cells in rows}


def test_prompts_are_counted_for_each_preset_and_way_of_answering(tmp_path):
    calls = [
        ("Read", {"file_path": "/home/ada/shop/a.py"}),
        ("Bash", {"command": "git status"}),
        ("Edit", {"file_path": "/home/ada/shop/a.py"}),
        ("Edit", {"file_path": "/home/ada/shop/b/c.py"}),
    ]
    records = [{"session": "a", "cwd": "/home/ada/shop", "tool": tool, "input": input} for tool, input in calls]

    found = figures(bench("--sessions", data_file(tmp_path, records)).stdout)

    assert found["prompts in 4 recorded calls: starter, allowing once"] == "50 in 100"
    assert found["prompts in 4 recorded calls: starter, taking the broad grants"] == "25 in 100"
    assert found["prompts in 4 recorded calls: develop, allowing once"] == "0 in 100"


def test_a_line_that_gets_past_a_deny_is_counted_and_fails_the_run(tmp_path):
    records = [{"command": "ls | wc", "programs": ["ls", "wc"]}, {"command": "ls", "programs": ["tar", "zip"]}]

    done = bench("--commands", data_file(tmp_path, records))

    found = figures(done.stdout)
    assert found["of 2 recorded commands, allowed although they run a denied program"] == "1 lines"
    assert found["of 2 recorded commands, not allowed when everything is"] == "0 %"
    assert len(found) == (2 if absence() else 4)
    assert done.returncode == 1


def test_a_bad_line_is_named(tmp_path):
    done = bench("--commands", data_file(tmp_path, [{"command": "ls", "programs": []}, {"command": "ls"}]))

    assert done.returncode == 2
    assert done.stderr.endswith('data.jsonl, line 2: "programs" is missing or has the wrong type\n')
