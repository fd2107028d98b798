"""A ledger from a newer version is refused, and keeps every byte."""

import subprocess
import sys
from pathlib import Path

import pytest

from support import cli
from support.gating import bash, gate

# With `killed`, its last changes, the new version number among them, are still in the write-ahead log.
NEWER = """
import os, sqlite3, sys
path, sample, ending = sys.argv[1:]
connection = sqlite3.connect(path, isolation_level=None)
connection.executescript(open(sample).read())
if ending != "without a log":
    connection.execute("PRAGMA journal_mode=WAL").fetchall()
connection.execute("UPDATE ledger_version SET version_num = '9001'")
if ending == "killed":
    os._exit(0)
connection.close()
"""


@pytest.fixture(params=["closed", "killed", "without a log"])
def newer(request, tmp_path, monkeypatch):
    def contents():
        # SQLite rebuilds the index in -shm from the log.
        return {path.name: path.read_bytes() for path in tmp_path.iterdir() if not path.name.endswith("-shm")}

    path, sample = tmp_path / "ledger.db", Path(__file__).with_name("data") / "ledger-0001.sql"
    subprocess.run([sys.executable, "-c", NEWER, path, sample, request.param], check=True)
    monkeypatch.setenv("PERMISSION_SYSTEM_LEDGER", f"sqlite:///{path}")
    before = contents()
    yield f"The ledger at {path} was written by a newer permission-system (schema 9001"
    assert contents() == before


def test_calls_that_need_it_are_denied_with_the_cause(newer):
    with gate("inbox") as (session, _):
        asked, by_rule = session.authorize(*bash("git push")), session.authorize(*bash("ls docs"))
    assert (asked.resolution, by_rule.allowed) == ("gate_error", True)
    assert newer in asked.reason


def test_commands_say_so_and_fail(newer):
    for command in (["tokens", "list"], ["serve", "--port", "0"]):
        done = cli(*command)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
        assert newer in done.stderr
        assert "Upgrade permission-system" in done.stderr
