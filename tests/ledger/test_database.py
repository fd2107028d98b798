import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from itertools import product
from pathlib import Path

import pytest

import permission_system
from permission_system.errors import LedgerError
from permission_system.inbox.grants import Grants
from permission_system.inbox.models import Answer
from permission_system.ledger import entries, sql, tables
from permission_system.ledger.database import Ledger
from permission_system.ledger.states import KEYED_CALL, KINDS
from permission_system.ledger.url import Url
from support import owners
from support.ledgers import PROCESSES, Rig, code_of, refused

MIGRATION = """
import sqlalchemy
from alembic import op

revision, down_revision = "9001", "{previous}"

def upgrade():
    op.add_column("tokens", sqlalchemy.Column("comment", sqlalchemy.Text))
    {then}
"""


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()


def test_default_ledger_is_an_owner_only_file_made_without_alembic(home):
    code = "from permission_system.ledger.database import Ledger\nimport os, sys\nledger = Ledger()"
    assert python(f"{code}\nprint('alembic' in sys.modules, flush=True)\nos._exit(0)") == "False"
    assert {"ledger.db", "ledger.db-wal"} <= {path.name for path in (home / "state").iterdir()}
    assert [path for path in home.rglob("*") if path.stat().st_mode & 0o077] == []


def test_models_load_no_database_code():
    names = "ledger.models ledger.states inbox.models inbox.checks inbox.form_models steering.models steering.view"
    imports = ", ".join(f"permission_system.{name}" for name in names.split())
    assert python(f"import sys, {imports}\nprint('sqlite3' in sys.modules)") == "False"


def test_a_current_ledger_is_used_without_sqlalchemy(url):
    Ledger(url).close()
    code = f"""
import sys
from permission_system import Answer, PermissionSystem, Policy
from permission_system.server import activity, remote_sessions, tokens

with PermissionSystem(Policy.from_dict({{}}), installed_plugins=False, ledger={url!r}) as system:
    assert system.session(ui=lambda _: Answer.allow("session")).authorize("bash", {{"command": "make"}})
    assert system.inbox.history().total == len(system.steering.sessions()) == len(system.grants.all()) == 1
print(sorted({{"sqlalchemy", "alembic"}} & sys.modules.keys()))
"""
    assert python(code) == "[]"


def statements():
    """Those of every module that has any, and each kind of page."""
    sources = Path(permission_system.__file__).parent
    users = [path for path in sources.rglob("*.py") if "ledger.database import" in path.read_text()]
    names = (".".join(path.relative_to(sources.parent).with_suffix("").parts) for path in users)
    values = [value for name in names for value in vars(import_module(name)).values()]
    values += [entries._paging(*choices) for choices in product([False, True], repeat=4)]
    texts = (each for value in values for each in (value if isinstance(value, list | tuple) else [value]))
    whole = re.compile(r"\s*(SELECT|INSERT|UPDATE|DELETE) .*(?<!WHERE)", re.DOTALL)
    return {text for text in texts if isinstance(text, str) and whole.fullmatch(text)}


def test_every_statement_fits_the_schema(url):
    found = statements()
    assert len(found) > 90
    with Ledger(url) as ledger:
        for statement in found:
            ledger.rows(f"EXPLAIN {statement}", **dict.fromkeys(re.findall(r":(\w+)", statement)))


@pytest.mark.parametrize(
    ("address", "shown", "options"),
    [
        ("postgres://db", "postgres://db", {"host": "db"}),
        (
            "postgresql+psycopg://a@b:p%40/?#@[::1]:54/my%20db?sslmode=require",
            "postgresql+psycopg://a@b:***@[::1]:54/my%20db",
            {
                "user": "a@b",
                "password": "p@/?#",
                "host": "::1",
                "port": "54",
                "dbname": "my db",
                "sslmode": "require",
            },
        ),
        ("postgresql:///db?host=a:1&host=b:2", "postgresql:///db", {"dbname": "db", "host": "a,b", "port": "1,2"}),
    ],
)
def test_forms_of_a_url(address, shown, options):
    assert Url(address).shown == shown
    assert Url(address).libpq_options() == options


def test_environment_names_the_ledger(url, monkeypatch):
    monkeypatch.setenv("PERMISSION_SYSTEM_LEDGER", url)
    with Ledger() as named, Ledger(url) as direct:
        assert [Grants(named).add("project", "bash", "*", project="/a")] == Grants(direct).all()


def test_processes_that_start_together_create_it_once(url):
    barrier = PROCESSES.Barrier(6)
    processes = [PROCESSES.Process(target=owners.open_ledger, args=(url, barrier)) for _ in range(6)]
    for process in processes:
        process.start()
    assert [process.join() or process.exitcode for process in processes] == [0] * 6


def test_unusable_ledger_is_a_typed_error_that_shows_no_password(tmp_path):
    (tmp_path / "notes.db").write_text("These are somebody's notes. " * 10)
    for url, cause in [
        (f"postgresql://ada:hunter2@/db?host={tmp_path}&password=hunter2", "cannot be used"),
        (f"postgresql://ada:x@hunter2@/db?host={tmp_path}", "%40"),
        ("mysql://ada:hunter2@/db", "must be sqlite"),
        ("hunter2", "must be sqlite"),
        ("sqlite://", "needs a file"),
        (f"sqlite:///{tmp_path}/notes.db", "not a database"),
        (f"sqlite:///{tmp_path}/notes.db/inside.db", "cannot be used"),
    ]:
        with pytest.raises(LedgerError, match=cause) as caught:
            Ledger(url)
        assert "hunter2" not in str(caught.value)
    assert (tmp_path / "notes.db").read_text().startswith("These are")


def test_ledger_from_a_newer_version_is_refused_and_left_untouched(rig):
    rig.ask()
    rig.owner.close()
    rig.execute("UPDATE ledger_version SET version_num = '9001'")
    before = rig.dump()
    with refused("unavailable", "newer permission-system .*9001"):
        Ledger(rig.url)
    assert (rig.dump(), rig.ledger.rows("SELECT * FROM ledger_version")) == (before, [("9001",)])


def test_older_ledger_is_migrated_wholly_or_not_at_all(url, tmp_path, monkeypatch):
    with Ledger(url) as ledger:
        grant = Grants(ledger).add("project", "bash", "*", project="/a")
    previous, folder = sql.VERSION, shutil.copytree(tables.MIGRATIONS, tmp_path / "migrations")
    monkeypatch.setattr(tables, "MIGRATIONS", folder)
    monkeypatch.setattr(sql, "VERSION", "9001")
    (folder / "versions/next.py").write_text(MIGRATION.format(previous=previous, then="op.execute('nonsense')"))
    with refused("unavailable", "nonsense"):
        Ledger(url)
    (folder / "versions/next.py").write_text(MIGRATION.format(previous=previous, then=""))
    with Ledger(url) as ledger:
        assert (Grants(ledger).all(), ledger.rows("SELECT * FROM ledger_version")) == ([grant], [("9001",)])


def test_locked_sqlite_file_refuses_within_its_timeout_and_works_again(tmp_path, monkeypatch):
    monkeypatch.setattr("permission_system.concurrency.timeouts.LOCK_TIMEOUT", 0.1)
    with Rig(f"sqlite:///{tmp_path}/ledger.db") as rig:
        asked = rig.ask()
        with rig.locked(), refused("unavailable", "locked"):
            rig.inbox.answer(asked.prompt.identity, Answer.allow(), by="ada")
        assert rig.inbox.answer(asked.prompt.identity, Answer.allow(), by="ada").state == "answered"


def test_full_disk_refuses_new_prompts_and_allows_nothing(tmp_path):
    with Rig(f"sqlite:///{tmp_path}/ledger.db") as rig:
        process, (identity, codes) = rig.spawn(owners.fill_disk)
        assert (codes, process.is_alive()) == (["unavailable", "unavailable"], True)
        assert rig.inbox.answer(identity, Answer.allow(), by="ada").state == "answered"


def test_forked_worker_cannot_use_or_close_its_parents_owner(rig):
    asked = rig.ask()
    child = os.fork()
    if not child:
        try:
            rig.owned.close()
            rig.owner.close()
            os._exit(code_of(rig.ask) != "unavailable")
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert rig.inbox.answer(asked.prompt.identity, Answer.allow(), by="ada").state == "answered"


def test_every_open_state_can_be_withdrawn_and_orphaned():
    for kind in (each for each in KINDS.values() if each is not KEYED_CALL):  # which has no owner to lose
        for followers in kind.moves.values():
            assert {kind.withdrawn, kind.orphaned} <= followers
        assert kind.is_final(kind.withdrawn)
        assert kind.is_final(kind.orphaned)
