import json

import pytest
from click.testing import CliRunner

from permission_system import AskItem, AskQuestion, McpQuestion, PlanQuestion, RecoveryQuestion
from permission_system.cli import cli as commands
from permission_system.cli.common import os_user
from support import cli

ASK = AskQuestion(
    questions=[
        AskItem(id="a", text="A?", options=("x", "y")),
        AskItem(id="b", text="B?", options=("x", "y"), multi=True),
    ]
)
MCP = McpQuestion(
    server="s", message="m", requested_schema={"properties": {"n": {"type": "integer"}, "ok": {"type": "boolean"}}}
)
RECOVERY = RecoveryQuestion(tool="t", diagnosis="d", next_action="n", offers_continue_task=True)


def here(*arguments):
    return CliRunner().invoke(commands, arguments, catch_exceptions=False)


def test_a_listed_prompt_is_answered_once_from_another_process(agent):
    waiting = agent.calls("bash", command="git push")
    (listed,) = json.loads(cli("inbox", "--json").stdout)
    expected = {"kind": "approval", "agentName": "builder", "surface": "bash", "value": "git push"}
    assert listed.items() >= expected.items() and "git push" in listed["message"]
    assert cli("answer", listed["ref"], "--allow").returncode == 0
    assert (waiting.result(10).request_id, waiting.result().decided_by) == (listed["requestId"], os_user())
    again = here("answer", listed["ref"], "--allow", "--json")
    assert (again.exit_code, json.loads(again.stdout)["code"]) == (1, "already_resolved")


def test_listings_show_the_arguments_of_a_call_that_has_no_command_or_path(agent):
    waiting = agent.calls("refund", amount=500)
    assert 'refund: {"amount": 500}' in here("inbox").stdout
    here("answer", waiting.prompt.ref, "--deny")
    waiting.result(10)
    assert 'refund: {"amount": 500}' in here("log").stdout


def test_empty_states_say_what_fills_them(project):
    assert here("inbox", "--json").stdout == "[]\n"
    assert "Nothing is waiting" in here("inbox").stdout
    assert "no grants" in here("grants").stdout
    assert "No agent is running" in here("sessions").stdout
    assert "There is no prompt" in here("answer", "abc", "--deny").stderr


def test_listings_keep_an_agents_text_inert(agent):
    ref = agent.calls("bash", command="make '[red]\x1b[2J\nx'").prompt.ref
    assert "make '[red]\\x1b[2J\\nx'" in here("inbox").stdout
    assert "$ make '[red]\\x1b[2J\n│ x'" in here("inbox", ref).stdout


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--allow --deny",
        "--deny --session",
        "--allow --pattern x",
        "--accept",
        "--allow --session --project",
        "--allow --session --expires 0s",
    ],
)
def test_options_that_do_not_fit_change_nothing(agent, options):
    waiting = agent.calls("bash", command="git push")
    assert here("answer", waiting.prompt.ref, *options.split()).exit_code != 0
    assert agent.system.inbox.get(waiting.prompt.ref).state == "pending"


def test_a_grant_is_given_listed_and_revoked(agent):
    waiting = agent.calls("bash", command="make one")
    here("answer", waiting.prompt.ref, "--allow", "--project", "--pattern", "make *", "--expires", "2h")
    assert waiting.result(10).allowed
    assert agent.session.authorize("bash", {"command": "make two"}).resolution == "project_approved"
    (grant,) = json.loads(here("grants", "--json").stdout)
    assert grant["expires"] - grant["created"] == pytest.approx(7200) and "make *" in here("grants").stdout
    assert here("grants", "revoke", grant["id"], "unknown").exit_code == 1
    assert here("grants", "revoke", grant["id"]).exit_code == 0
    assert not agent.calls("bash", command="make two").done()


@pytest.mark.parametrize(
    ("question", "options", "expected"),
    [
        (ASK, "--set a=y --set b=x --set b=y", {"answers": {"a": ["y"], "b": ["x", "y"]}}),
        (ASK, '--values {"a":"other","b":[]}', {"answers": {"a": "other", "b": []}}),
        (PlanQuestion(plan="p"), "--revise --feedback less", {"action": "revise_plan", "feedback": "less"}),
        (RECOVERY, "--continue-task", {"action": "continue_task"}),
        (MCP, "--set n=3 --set ok=yes", {"action": "accept", "content": {"n": 3, "ok": True}}),
        (MCP, "--decline", {"action": "decline"}),
    ],
)
def test_other_kinds_are_answered(agent, question, options, expected):
    waiting = agent.asks(question)
    assert here("answer", waiting.prompt.ref, *options.split()).exit_code == 0
    assert waiting.result(10).to_wire() == {"kind": question.kind, **expected}


def test_only_the_form_that_was_listed_is_submitted_or_dismissed(agent):
    def publish():
        return agent.session.publish_form("deployer", "main", [{"key": "tag", "required": True}])

    old, new = publish(), publish()
    (listed,) = json.loads(here("inbox", "--forms", "--json").stdout)
    assert "tag (input, required)" in here("inbox", listed["ref"]).stdout
    assert "stale_form" in here("answer", old.form_instance_id, "--set", "tag=v1").stderr
    assert "tag is required" in here("answer", listed["ref"], "--accept").stderr
    assert here("answer", listed["ref"], "--set", "tag=v=2").exit_code == 0
    assert new.future.result(10).values == {"tag": "v=2"}
    last = publish().form_instance_id
    assert [here("answer", last, "--dismiss").exit_code for _ in range(2)] == [0, 1]


def test_a_message_reaches_the_turn_that_was_seen_and_no_other(agent):
    with agent.session.turn("t1") as turn:
        (seen,) = json.loads(here("sessions", "--json").stdout)
        guard = json.dumps(seen["guard"])
        sent = ("steer", "builder", "use pg", "--id", "m1", "--guard", guard, "--wait", "0")
        assert "queued for the running turn" in here(*sent).stdout
        turn.ack(*turn.lease())
        assert "admitted to turn t1" in here(*sent).stdout
    with agent.session.turn("t2") as turn:
        for pinned in (("--guard", guard), ("--turn", "t1")):
            assert "guard_conflict" in here("steer", seen["sessionId"], "late", *pinned).stderr
        assert not turn.lease()
    assert "admitted to turn t1" in here("sessions", "builder").stdout
    assert "no session 'nobody'" in here("steer", "nobody", "hi").stderr
    assert "64000" in here("steer", "builder", "x" * 64_001).stderr


def test_a_session_is_named_by_any_unique_prefix(agent):
    for id in ("abc-1", "abc-12", "abd%"):
        agent.session.system.session(id=id).register()

    def named(name):
        return json.loads(here("sessions", name, "--json").stdout).get("sessionId")

    assert [named("abc-1"), named("abd"), named("ABD"), named("a%"), named("")] == ["abc-1", "abd%", None, None, None]
    for command in (("sessions", "abc"), ("steer", "abc", "hi"), ("stop", "abc", "--turn", "t")):
        assert "2 sessions fit 'abc'. Name one: abc-1, abc-12" in here(*command).stderr


def test_away_is_switched_and_shown(project):
    assert [json.loads(here("away", *each, "--json").stdout)["on"] for each in (["on"], [], ["off"])] == [
        True,
        True,
        False,
    ]


def test_stop_takes_an_exact_turn_or_message(agent):
    with agent.session.turn("t1") as turn:
        here("steer", "builder", "oops", "--id", "m1", "--wait", "0")
        assert "retracted" in here("stop", "builder", "--message", "m1").stdout
        assert "The running turn is 't1'" in here("stop", "builder").stderr
        assert here("stop", "builder", "--turn", "t0").exit_code == 1 and not turn.stopped
        assert json.loads(here("stop", "builder", "--turn", "t1", "--json").stdout)["outcome"] == "interrupted"
        assert turn.stopped


def test_no_grant_is_claimed_for_a_call_that_asks_every_time(agent):
    waiting = agent.calls("bash", command="mysql --password=hunter2 shop")
    assert "asks every time" in here("answer", waiting.prompt.ref, "--allow", "--project").stdout
    assert waiting.result(10).allowed and agent.system.grants.all() == []


def test_a_session_that_closed_in_a_turn_is_called_closed(agent):
    agent.session.turn("t1").__enter__()
    agent.session.close()
    assert "is closed" in here("steer", agent.session.id, "hello").stderr
    assert "No turn is running" in here("stop", agent.session.id).stderr


@pytest.mark.parametrize(("wait", "status"), [("0", 0), (".01", 0), ("0.01s", 0), ("nan", 2), ("inf", 2), ("-1", 2)])
def test_a_wait_is_seconds_or_a_length_of_time(agent, wait, status):
    with agent.session.turn():
        assert here("steer", "builder", "hello", "--wait", wait).exit_code == status


def test_a_call_is_edited_with_exact_values_and_a_note(agent):
    agent.options = {"can_edit": True, "can_note": True}
    waiting = agent.calls("mcp", server="bank", tool="pay", arguments={"to": "007", "cents": 1})
    answer = ("answer", waiting.prompt.ref, "--allow")
    assert "one of: to, cents" in here(*answer, "--edit", "cent=2").stderr
    assert "cannot be sent exactly" in here(*answer, "--edit", "cents=0.12345678901234567890").stderr
    assert "only `arguments`" in here(*answer, "--input", '{"server": "x", "tool": "pay", "arguments": {}}').stderr
    assert here(*answer, "--edit", "to=008", "--edit", f"cents={2**70 + 1}", "--note", "Once").exit_code == 0
    assert (waiting.result(10).input["arguments"], waiting.result().note) == ({"to": "008", "cents": 2**70 + 1}, "Once")
    assert f"edited by {os_user()}" in here("log").stdout


def test_a_counted_grant_is_listed_with_what_is_left(agent):
    waiting = agent.calls("deploy")
    assert here("answer", waiting.prompt.ref, "--allow", "--uses", "3").stdout == "Allowed 3 times in the session.\n"
    assert "after 2 more" in here("grants").stdout
