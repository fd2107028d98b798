"""What must be on the disk when a call returns, and what must not."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from sqlalchemy import make_url

from permission_system.inbox.grants import Grants
from permission_system.ledger.database import Ledger
from permission_system.server.tokens import Tokens
from support import eventually
from support.ledgers import Rig, postgres, refused

PROGRAM = """
import os, sys, threading
from permission_system import Answer, PermissionSystem, Policy

shown = threading.Event()
system = PermissionSystem(Policy.from_dict({}), installed_plugins=False)
ask = lambda ui: system.session(ui=ui).authorize("bash", {"command": "API_KEY=MadeUp make"})
"""
ENDINGS = {
    "returns": "ask(lambda _: Answer.allow())",
    "is killed": "ask(lambda _: Answer.allow()); os.kill(os.getpid(), 9)",
    "is killed after a denial that quotes it": "ask(lambda _: Answer.deny('not API_KEY=MadeUp')); os._exit(0)",
    "returns with the prompt open": "threading.Thread(target=ask, args=[lambda _: shown.set() or threading.Event()"
    ".wait()], daemon=True).start(); shown.wait()",
}


def holding(home):
    return [path.name for path in home.glob("state/ledger.db*") if path.is_file() and b"MadeUp" in path.read_bytes()]


@pytest.mark.parametrize("ending", ENDINGS)
def test_no_exact_input_is_left_by_a_program_that_never_closes(ending, home):
    done = subprocess.run([sys.executable, "-c", PROGRAM + ENDINGS[ending]], capture_output=True, text=True)
    assert done.stderr == ""
    assert (home / "state/ledger.db").exists()
    assert holding(home) == []


def test_log_that_a_reader_held_up_is_emptied_once_it_has_finished(tmp_path):
    log = tmp_path / "ledger.db-wal"
    with Rig(f"sqlite:///{tmp_path}/ledger.db") as rig:
        asked = rig.ask()
        with closing(sqlite3.connect(rig.ledger.backend.where, isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM entries").fetchall()
            asked.cancel()
            assert not rig.ledger.scrub()
        eventually(lambda: log.stat().st_size == 0)


def test_revocations_wait_for_the_disk_and_other_writes_do_not(url, monkeypatch):
    if url.startswith("sqlite"):
        query, waits, does_not = "PRAGMA synchronous", 2, 1
    else:
        postgres().execute(f"ALTER DATABASE {make_url(url).database} SET synchronous_commit = off", url)
        query, waits, does_not = "SHOW synchronous_commit", "on", "off"
    with Ledger(url) as ledger:
        commit, seen = ledger.backend.commit, []

        def look_and_commit(connection, to_notify):
            seen.append(connection.rows(query)[0][0])
            commit(connection, to_notify)

        monkeypatch.setattr(ledger.backend, "commit", look_and_commit)
        Tokens(ledger).create("ada", "approver")
        Tokens(ledger).revoke("ada")
        Grants(ledger).revoke(Grants(ledger).add("project", "bash", "*", project="/a").id)
    assert seen == [does_not, waits, does_not, waits]


def test_sqlite_older_than_the_floor_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    with refused("unavailable", "needs SQLite 3.15 or later"):
        Ledger()
