"""Searching the audit log through its index."""

import random
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from permission_system import PermissionSystem, Policy
from permission_system.errors import Refusal
from permission_system.events import audit_index, audit_search
from permission_system.events.audit import audit_dir, read_entries
from permission_system.events.audit_search import AuditFollower, AuditQuery, latest, overview, search
from permission_system.policy.prompt_causes import prompt_causes
from support import cli
from support.audit_logs import APPROVED, DENIED, append, entry

NOON = 1_900_000_800 // 86_400 * 86_400 + 43_200


@pytest.fixture
def small_blocks(monkeypatch):
    """A few lines in each, and one block indexed for each request."""
    monkeypatch.setattr(audit_index, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(audit_search, "INDEXING_SECONDS", 0)


def found(**conditions):
    return [each.value for each in latest(AuditQuery(**conditions), 1000)]


def the_log():
    (path,) = audit_dir().glob("*.jsonl")
    return path


@pytest.mark.parametrize("seed", range(3))
def test_pages_and_followers_find_what_reading_the_whole_log_finds(small_blocks, seed):
    chance, clock = random.Random(seed), iter(range(NOON, 2**40, 2000))
    follower, followed = AuditFollower(AuditQuery(agent_name="ÉVA")), []
    for _ in range(8):
        append(
            entry(
                next(clock),
                chance.choice(["ls", "git Push", "echo 100% " + "x" * chance.randrange(5000)]),
                agentName=chance.choice(["éva", "builder", None]),
                **chance.choice([{}, APPROVED, DENIED]),
            )
            for _ in range(chance.randrange(1, 20))
        )
        everything = list(read_entries())
        since = chance.choice(everything).time
        query, wanted = chance.choice(
            [
                (AuditQuery(), lambda each: True),
                (AuditQuery(search="PUSH ada"), lambda each: (each.value, each.decided_by) == ("git Push", "ada")),
                (AuditQuery(contains="0%", result="deny"), lambda each: "%" in each.value and each.result == "deny"),
                (AuditQuery(since=since), lambda each, since=since: each.time >= since),
                (AuditQuery(until=since), lambda each, since=since: each.time < since),
            ]
        )
        pages = [search(query, limit := chance.randrange(1, 9))]
        while pages[-1].next:
            pages.append(search(query, limit, pages[-1].next))
        assert [each for page in pages for each in page.items] == list(filter(wanted, everything))[::-1]
        followed += follower.read()
        assert followed == [each for each in everything if each.agent_name == "éva"]


def test_the_latest_entries_are_found_without_indexing_the_rest(small_blocks):
    append(entry(NOON + number, f"ls {number}") for number in range(100))
    assert [each.value for each in latest(AuditQuery(), 2)] == ["ls 99", "ls 98"]
    with closing(sqlite3.connect(the_log().with_suffix(".index"))) as index:
        assert index.execute("SELECT count(*) < 15 FROM entries").fetchone() == (1,)


def test_a_search_looks_in_reasons_and_past_the_end_of_a_value():
    append([entry(NOON, "rm x", reason="Use Staging"), entry(NOON + 1, "true; " * 200 + "deploy", value="true; …")])
    assert found(search="staging") == ["rm x"]
    assert found(search="deploy") == ["true; …"]
    assert found(contains="staging") == []
    assert found(search="' OR 1 -- \0") == []


def test_a_line_that_is_being_written_is_found_once_it_is_whole():
    append([entry(NOON, "first"), entry(NOON + 1, "second")])
    whole = the_log().read_bytes()
    the_log().write_bytes(whole[:-20])
    assert found() == ["first"]
    with the_log().open("ab") as file:
        file.write(whole[-20:])
    assert found() == ["second", "first"]


@pytest.mark.parametrize("replacement", [b"x", b"hunterXX", b"a much longer text"])
def test_what_is_edited_out_of_the_log_leaves_the_index(replacement):
    append([entry(NOON, "login hunter22"), entry(NOON + 1, "ls")])
    assert found(search="hunter22") == ["login hunter22"]
    time.sleep(0.02)  # file times advance in ticks
    the_log().write_bytes(the_log().read_bytes().replace(b"hunter22", replacement))
    assert found(search="hunter22") == []
    assert b"hunter22" not in the_log().with_suffix(".index").read_bytes()


@pytest.mark.parametrize("spoil", [lambda path: path.write_bytes(b"junk" * 5000), lambda path: path.mkdir()])
def test_an_index_that_is_damaged_or_cannot_be_written_changes_no_result(small_blocks, spoil):
    append(entry(NOON + number, f"ls {number}") for number in range(20))
    spoil(the_log().with_suffix(".index"))
    assert found(contains="ls 0") == ["ls 0"]
    assert overview(AuditQuery()).decisions == 20


def test_an_index_is_owner_only_and_expires_with_its_day():
    append([entry(time.time() - 40 * 86_400, "ls")])
    found()
    index = the_log().with_suffix(".index")
    assert index.stat().st_mode & 0o777 == 0o600
    with PermissionSystem(Policy.from_dict({"permission": {"*": "allow"}})) as system:
        system.session().authorize("deploy", {})
    assert list(audit_dir().glob("*.index*")) == []


def test_a_log_that_is_deleted_is_empty():
    append([entry(NOON, "ls")])
    cursor = search(AuditQuery(), 1).next
    shutil.rmtree(audit_dir())
    assert search(AuditQuery(), 1, cursor).items == ()


def test_a_bad_cursor_is_refused():
    with pytest.raises(Refusal, match="cursor"):
        search(AuditQuery(), 1, "../../x_1")


def test_the_overview_counts_prompts_once_the_log_is_indexed(small_blocks):
    append(entry(NOON + 300 * number, "ls", **APPROVED if number % 2 else {}) for number in range(12))
    query = AuditQuery(since=datetime.fromtimestamp(NOON + 900, UTC))
    assert not overview(query).complete
    counted = [overview(query) for _ in range(3)][-1]
    assert (counted.decisions, counted.agents, counted.projects) == (9, ("builder",), ("/code/shop",))
    assert counted.prompts == {NOON + 900: 2, NOON + 1800: 1, NOON + 2700: 2}


def test_each_cause_of_prompts_has_a_rule_or_the_reason_for_none():
    commands = ["pytest -q"] * 7 + ["git push origin a"] * 6 + ["git reset --hard"] * 5 + ["npm publish"] * 4
    append([entry(NOON - 1, "npm publish", agentName="other", **DENIED)])
    append(entry(NOON + number, command, **APPROVED) for number, command in enumerate(commands))
    answer = prompt_causes(AuditQuery(agent_name="builder"), Policy.discover())
    assert [(each.pattern, each.prompts, each.rule) for each in answer.causes] == [
        ("pytest *", 7, {"effects": {"check": "allow"}}),
        ("git push *", 6, {"permission": {"bash": {"git push *": "allow"}}}),
        ("git reset --hard", 5, None),
        ("npm publish *", 4, None),
    ]
    assert [each.why_not for each in answer.causes[2:]] == ["It can lose work or data.", "A call like it was refused."]
    assert (answer.judged, answer.before, answer.after) == (22, 22, 9)


def test_the_command_takes_a_project_and_the_beginning_of_a_session(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "src").mkdir()
    append([entry(NOON, "here", project=str(tmp_path), sessionId="abc1"), entry(NOON + 1, "there", sessionId="abd2")])
    assert cli("log", "--project", ".", cwd=tmp_path / "src").stdout.split()[2::4][:2] == [tmp_path.name, "here"]
    assert "there" in cli("log", "--project", "shop", "--session", "abd").stdout
    assert "2 sessions begin with 'ab'" in cli("log", "--session", "ab").stderr
