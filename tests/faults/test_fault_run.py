import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.postgres import ABSENT, programs

OUTAGES = {
    "sqlite": {"short_lock", "long_lock"},
    "postgresql": {"restart", "crash", "dropped_connections", "lost_replies", "silence"},
}


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("database", "size"), [("sqlite", 1600), ("postgresql", 800)])
def test_promises_hold_through_kills_and_outages(database, size):
    if database == "postgresql" and not programs():
        pytest.skip(ABSENT)
    command = [sys.executable, Path(__file__).with_name("run.py"), database, f"--size={size}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        try:
            result = json.load(run.stdout)
        except BaseException:
            run.terminate()
            raise
    assert result["violations"] == []
    assert sum(result["prompts"].values()) + sum(result["tickets"].values()) > size
    assert min(result["prompts"]["answered"], result["prompts"]["rejected"], result["tickets"]["admitted"]) > size / 100
    assert result["untried"] == []
    assert len(result["killed"]) == 7
    assert OUTAGES[database] <= result["outages"].keys()
    if "full_disk" not in result["outages"]:
        pytest.skip("All held, but no file system can be mounted here, so no disk was filled")
