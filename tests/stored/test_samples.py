"""What earlier versions stored still reads. `write_samples.py` made the data."""

import json
import math
import os
import re
import signal
import sqlite3
from contextlib import closing
from functools import partialmethod
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations

from permission_system import Answer, PermissionSystem
from permission_system.events import audit
from permission_system.events.audit_search import AuditQuery, search
from permission_system.ledger import journal, sql, tables
from permission_system.ledger.database import Ledger
from permission_system.server.tokens import Tokens
from stored.write_samples import KEYED_RULES
from support import cli
from support.gating import bash, policy
from support.ledgers import postgres

DATA = Path(__file__).with_name("data")


def load(sample, url, changes=""):
    script = sample.read_text() + changes + "UPDATE hosts SET renewed = 0;"  # whatever this machine's clock says
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
    else:
        postgres().execute(script.replace("DOUBLE", "DOUBLE PRECISION").replace("seq INTEGER", "seq BIGINT"), url)


@pytest.fixture(params=sorted(DATA.glob("ledger-*.sql")), ids=lambda path: path.stem)
def system(request, url):
    load(request.param, url)
    with PermissionSystem(policy(), installed_plugins=False, ledger=url) as opened:
        opened.ledger.backend.lease = opened.ledger.backend.lease and 0.001
        yield opened


def test_present_formats_have_samples_that_name_no_machine():
    present = {f"ledger-{sql.VERSION}.sql", f"keyed-{sql.VERSION}.sql", f"audit-{audit.VERSION}.jsonl"}
    assert present <= {path.name for path in DATA.iterdir()}
    roots = {root for path in DATA.iterdir() for root in re.findall(r'"(/\w+)', path.read_text())}
    assert roots == {"/project", "/config"}


def test_ledger_ends_up_as_the_tables_say(system):
    with tables.engine(system.ledger.backend).connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "none"})
        assert compare_metadata(context, tables.metadata) == []


def test_prompts_of_every_kind_keep_their_answers(system):
    pending = system.inbox.find("pending")
    assert (pending.state, pending.question.input, pending.agent) == ("pending", {"command": "pending"}, "main")
    assert system.inbox.pending().total == 0  # its owner is long gone
    prompts = sorted(system.inbox.history().items, key=lambda prompt: prompt.created)
    assert [(each.kind, each.state, each.outcome.why) for each in prompts] == [
        *[("approval", "answered", None)] * 3,
        ("approval", "rejected", None),
        ("ask", "answered", None),
        ("plan", "rejected", None),
        ("recovery", "answered", None),
        ("mcp", "rejected", None),
        ("approval", "cancelled", "cancelled"),
        ("approval", "unavailable", "owner_gone"),
    ]
    approvals = [Answer.allow(), Answer.allow("session"), Answer.allow("project"), Answer.deny("Not from here: café")]
    assert [each.outcome.answer.to_wire() for each in prompts[:4]] == [each.to_wire() for each in approvals]
    assert (prompts[4].outcome.answer.answers, prompts[5].outcome.answer.feedback) == (
        {"colour": ("red",)},
        "Test first",
    )


def test_retried_operations_get_their_recorded_results(system):
    first = min(system.inbox.history().items, key=lambda prompt: prompt.created)
    assert system.inbox.answer(first.identity, Answer.allow(), by="bob").by == "dialog"
    assert system.steering.steer("s", "first", message_id="admitted").turn_id == "A"
    assert system.steering.stop("s", message_id="retracted", operation_id="undo").outcome == "retracted"


def test_forms_and_the_whole_journal_read(system):
    events = journal.read(system.ledger, 0).events
    assert [event.cursor for event in events] == list(range(1, journal.head(system.ledger) + 1))
    forms = [system.forms.get(each.payload["formInstanceId"]) for each in events if each.channel == "forms:published"]
    assert [(form.identity.surface_id, form.state) for form in forms] == [("done", "accepted"), ("open", "open")]
    assert [(field.key, field.options) for field in forms[1].fields] == [("region", ("eu", "us")), ("sure", ())]
    assert system.forms.pending().total == 0


def test_every_ticket_gets_a_fate_and_keeps_its_text(system):
    assert system.steering.sessions() == []
    assert {each.message_id: (each.state, each.text, each.attachments) for each in system.steering.history().items} == {
        "admitted": ("admitted", "first", ()),
        "leased": ("abandoned", "second", ()),
        "retracted": ("retracted", "third", ()),
        "queued": ("abandoned", "fourth", ("/project/plan.md",)),
    }
    assert system.steering.snapshot("closed").session.project == "/project"


def test_grants_and_tokens_still_hold(system, request):
    tokens = [(token.name, token.role, token.tenants) for token in Tokens(system.ledger).all()]
    grants = [(grant.scope, grant.tenant) for grant in system.grants.all()]
    has_tenants = "0001" not in request.node.name
    assert tokens == [("ada", "approver", None), *[("gloria", "approver", ("acme",))] * has_tenants]
    assert grants == [("session", None), ("project", None), *[("project", "acme")] * has_tenants]
    assert bool(system.session("/project", tenant="acme").authorize(*bash("make test"))) == has_tenants
    with system.session("/project", id="s") as session:
        decisions = [session.authorize(*bash(each)) for each in ("npm install", "git push origin next", "make test")]
    assert [each.resolution for each in decisions] == [
        "session_approved",
        "project_approved",
        "confirmation_unavailable",
    ]


@pytest.mark.parametrize("sample", sorted(DATA.glob("audit-*.jsonl")), ids=lambda path: path.stem)
def test_audit_log_reads_whole(sample):
    written = [json.loads(line) for line in sample.read_text().splitlines()]
    audit.audit_dir().mkdir(parents=True)
    (audit.audit_dir() / f"{written[0]['time'][:10]}.jsonl").write_bytes(sample.read_bytes())
    printed = [json.loads(line) for line in cli("log", "--json").stdout.splitlines()]
    assert [entry["resolution"] for entry in printed] == [
        *("policy_allow", "policy_deny", "user_approved", "user_approved_for_session", "user_approved_for_project"),
        *("user_denied", "session_approved", "project_approved", "policy_allow"),
    ]
    for before, after in zip(written, printed, strict=True):
        assert before | {"time": after["time"]} == {name: after[name] for name in before}
    assert [entry.request_id for entry in search(AuditQuery()).items] == [each["requestId"] for each in written[::-1]]


@pytest.mark.parametrize("sample", sorted(DATA.glob("keyed-*.sql")), ids=lambda path: path.stem)
def test_keyed_calls_go_on_from_every_state(sample, url):
    def resume(key, command=None, session=None):
        input = {"command": command or f"make {key}"}
        return (session or ours).authorize("bash", input, key=key, wait=False, can_edit=True, can_note=True)

    load(sample, url, "UPDATE entries SET expires = 1e11 WHERE closed = 0;")
    with PermissionSystem(policy(KEYED_RULES), installed_plugins=False, ledger=url) as system:
        system.ledger.next_upkeep = math.inf  # however old the sample is
        ours, theirs = (system.session("/project", ui="inbox", id="order", tenant=each) for each in (None, "acme"))
        assert [each.key for each in system.inbox.resumable().items] == ["withdrawn", "edited", "refused", "approved"]
        waiting, half_approved, of_tenant = system.inbox.pending().items
        assert ([each.by for each in half_approved.approvals], of_tenant.tenant) == (["ada"], "acme")
        assert resume("waiting").request_id == waiting.request_id
        system.inbox.answer(waiting.identity, Answer.allow(), by="bob")
        assert {key: resume(key).resolution for key in ("waiting", "withdrawn", "approved", "used", "denied")} == {
            "waiting": "user_approved",
            "withdrawn": "cancelled",
            "approved": "user_approved_for_session",
            "used": "already_used",
            "denied": "user_denied",
        }
        assert resume("waiting", session=theirs).resolution == "pending"
        assert resume("by rule", "ls docs").resolution == "already_used"
        assert resume("refused").reason == "Not today"
        assert resume("again", "make approved").resolution == "session_approved"
        edited = resume("edited")
        assert (edited.input, edited.note) == ({"command": "make less"}, "Not all of it")
        assert system.services.state("chat").get("offset") == 7


def test_a_migrated_ledger_keeps_a_keyed_call(system):
    session = system.session("/project", ui="inbox", id="s")
    asked = session.authorize(*bash("make test"), key="k", wait=False)
    system.inbox.answer(system.inbox.find(asked.request_id).identity, Answer.allow(), by="ada")
    resumed = [session.authorize(*bash("make test"), key="k").resolution for _ in range(2)]
    assert resumed == ["user_approved", "already_used"]


def test_a_migration_that_is_killed_half_way_changes_nothing_and_a_whole_one_only_adds(url):
    load(DATA / "ledger-0001.sql", url)
    before = contents(url)
    for last_step in ("announcements_by_age", "grants_by_tenant", "calls_resumable"):
        if not (child := os.fork()):
            try:
                Operations.create_index = partialmethod(create_or_die, Operations.create_index, last_step)
                Ledger(url)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        assert contents(url) == before
    Ledger(url).close()
    # A process of the version before, which has the ledger open, finds its columns as it left them.
    after = contents(url)
    for table, rows in (before | {"ledger_version": [(sql.VERSION,)]}).items():
        assert [new[: len(old)] for new, old in zip(after[table], rows, strict=True)] == rows


def create_or_die(operations, create, fatal, name, *arguments, **options):
    create(operations, name, *arguments, **options)
    if name == fatal:
        os.kill(os.getpid(), signal.SIGKILL)


def contents(url):
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
    with engine.connect() as connection:
        names = sa.inspect(connection).get_table_names()
        return {name: list(map(tuple, connection.exec_driver_sql(f"SELECT * FROM {name}"))) for name in names}
