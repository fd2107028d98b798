import json
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from permission_system import Answer, hookimpl
from permission_system.events.audit import AuditLog, audit_dir, read_entries
from permission_system.testing import ScriptedUI
from support import COMMAND, cli
from support.gating import DECIDED, RULES, SUBAGENT, Talker, bash, gate, policy


def decide(*commands, **options):
    with gate(ScriptedUI(Answer.deny("no")), **options) as (session, _):
        return [session.authorize(*bash(command)) for command in commands]


def test_every_decision_is_logged_with_its_rule_its_decider_and_the_masked_input():
    decide("ls", "rm x", "API_KEY=hunter2 make")
    assert [(e.resolution, e.matched_pattern, e.decided_by, e.input["command"], e.masked) for e in read_entries()] == [
        ("policy_allow", "ls *", "policy", "ls", False),
        ("policy_deny", "rm *", "policy", "rm x", False),
        ("user_denied", "*", "dialog", "API_KEY=*** make", True),
    ]
    assert {path.stat().st_mode & 0o077 for path in (audit_dir(), *audit_dir().iterdir())} == {0}


def test_the_log_can_be_turned_off():
    decide("ls", given=policy(permissionReviewLog=False))
    assert list(read_entries()) == []


def test_an_entry_is_one_line_of_ascii_with_the_time_in_utc():
    before = datetime.now(UTC)
    decide("ls é", "ls \udc80")
    [file] = audit_dir().iterdir()
    assert [line.isascii() for line in file.read_bytes().splitlines()] == [True, True]
    assert [before <= entry.time <= datetime.now(UTC) for entry in read_entries()] == [True, True]


def test_a_secret_is_hidden_in_the_reason_of_a_rules_denial():
    decide("rm --token=Zq81xw7Kp0aB")
    [entry] = read_entries()
    assert entry.reason.startswith("bash 'rm --token=***' is denied by the rule 'rm *'.")


def test_a_call_that_cannot_be_logged_is_not_allowed():
    audit_dir().parent.mkdir()
    audit_dir().write_text("in the way")
    with gate() as (session, events):
        decision = session.authorize(*bash("ls"))
        assert decision.resolution == events.wait_for(DECIDED).resolution == "gate_error"
        assert "audit log" in decision.reason


def test_old_days_are_pruned_after_the_stated_time(home):
    (home / "settings.json").write_text('\ufeff{"auditDays": 7, // a week\r\n}')
    audit_dir().mkdir(parents=True)
    kept, old = (audit_dir() / f"{datetime.now(UTC) - timedelta(days):%Y-%m-%d}.jsonl" for days in (6, 9))
    kept.touch()
    old.touch()
    decide("ls")
    assert kept.exists() and not old.exists()


def test_a_torn_line_or_a_deleted_file_loses_no_later_entry():
    with gate() as (session, _):
        session.authorize(*bash("ls 1"))
        (file,) = audit_dir().iterdir()
        file.unlink()
        session.authorize(*bash("ls 2"))
        with file.open("a") as appending:
            appending.write('{"v":1,"time":"20')
        session.authorize(*bash("ls 3"))
    assert [entry.value for entry in read_entries()] == ["ls 2", "ls 3"]


def test_processes_that_log_at_once_never_mix_their_lines():
    calls = "".join(json.dumps({"tool": "bash", "input": {"command": "ls " + "x" * 9000}}) + "\n" for _ in range(50))
    command = [sys.executable, "-c", SUBAGENT, json.dumps({"permission": RULES})]
    writers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) for _ in range(3)]
    for line in calls.splitlines(keepends=True):
        for writer in writers:
            writer.stdin.write(line)
    for writer in writers:
        writer.communicate()
    assert len({entry.request_id for entry in read_entries()}) == 150


def test_the_log_command_filters_and_shows_text_as_text():
    assert "No decisions yet" in cli("log").stderr
    decide("ls", "rm '\x1b[2J\n'", "make", agent="main")
    assert "[main] bash: rm '\\x1b[2J\\n'  (policy_deny, rule 'rm *'" in cli("log").stdout
    chosen = cli("log", "--result", "deny", "--since", "1h", "--agent", "main", "-n", "1", "--json").stdout
    assert json.loads(chosen)["value"] == "make"
    assert cli("log", "--since", "2999-01-01").stdout == ""
    assert "neither a time" in cli("log", "--since", "soon").stderr


def test_the_log_command_follows():
    decide("ls 1")
    with Talker([*COMMAND, "log", "--follow", "--json"]) as follower:
        assert follower.hear()["value"] == "ls 1"
        decide("ls 2")
        assert follower.hear()["value"] == "ls 2"
        follower.kill()


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ({"effect": "read", "matchedPattern": "<effect>"}, "allow  bash: ls  (policy_allow; it only reads)"),
        (
            {"effect": "run", "result": "defer", "decidedBy": "host"},
            "defer  bash: ls  (the host decided; it runs code)",
        ),
        ({"effect": "of a later version"}, "allow  bash: ls  (policy_allow)"),
    ],
)
def test_the_log_command_says_what_a_call_does_and_that_the_host_decided(fields, shown):
    decide("ls")
    (entry,) = read_entries()
    written = entry.model_dump(by_alias=True, exclude={"v", "time", "matched_pattern"})
    with closing(AuditLog(30)) as log:
        log.append(written | fields)
    assert cli("log", "--last", "1").stdout.endswith(f"{shown}\n")


class Undecided:
    name = "reviewer"

    @hookimpl
    def permissions_authorize(self):
        return "defer"


@pytest.mark.parametrize("is_subagent", [False, True])
@pytest.mark.parametrize("chain", [[], ["reviewer"]])
def test_an_entry_keeps_each_grant_that_allowed_the_call(is_subagent, chain):
    with gate(ScriptedUI(Answer.allow("session")), policy(authorizerChain=chain), [Undecided()]) as (session, _):
        asker = session.child("helper") if is_subagent else session
        asker.authorize(*bash("git push a && make"))
        assert {grant.agent for grant in session.system.grants.all()} == {asker.agent}
        asker.authorize(*bash("git push b && make && git push c"))
    asked, granted = read_entries()
    assert asked.grants == ()
    assert [(grant.pattern, grant.by) for grant in granted.grants] == [("git push *", "dialog"), ("make", "dialog")]
