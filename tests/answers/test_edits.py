"""A person edits a call, or adds a note, before allowing it."""

import json
from decimal import Decimal
from functools import partial
from pathlib import Path

import pytest

from permission_hookspecs import Ruling
from permission_system import Answer, Refusal, hookimpl
from permission_system.errors import EditDenied
from support.gating import DECIDED, bash, gate, policy, subagent
from support.keyed import REFUND

SECRET = "ghp_" + "a1B2" * 9


def test_the_edited_input_is_what_runs_and_is_logged(desk):
    waiting = desk.begin(*REFUND)
    desk.answer(Answer.allow(input={"amount": 200, "order": 2**70 + 1}, note="Half only"))
    decision, entry = waiting.result(60), desk.logged()
    assert decision.input == {"amount": 200, "order": 2**70 + 1}
    assert '"amount": 200' in decision.remark
    assert "Half only" in decision.remark
    assert (entry.input, entry.original_input) == (decision.input, {"amount": 500})
    assert (entry.edited_by, entry.note) == ("ada", "Half only")
    (event,) = desk.events.on(DECIDED)
    assert (event.edited_by, event.edited_input) == ("ada", decision.input)


@pytest.mark.parametrize("answer", [Answer.allow(input={"amount": 1}), Answer.allow(note="Go")])
def test_a_caller_that_has_not_said_it_can_gets_neither(desk, answer):
    desk.begin(*REFUND, can_edit=False, can_note=False)
    with pytest.raises(Refusal, match="this agent cannot"):
        desk.answer(answer)
    assert desk.prompt().state == "pending"


def test_a_denied_edit_is_refused_and_the_prompt_stays_open(desk):
    waiting = desk.begin(*bash("git push origin main"))
    shown = desk.prompt()
    with pytest.raises(EditDenied, match=r"rm \*"):
        desk.answer(Answer.allow(input={"command": "rm -r src"}))
    desk.inbox.answer(shown.identity, Answer.allow(), by="ada")
    assert waiting.result(60).allowed
    assert waiting.result().input is None


def test_an_edit_that_asks_under_another_rule_is_asked_about(desk):
    waiting = desk.begin(*bash("make"))
    desk.answer(Answer.allow(input={"command": "git push origin main"}, note="Then stop"))
    again = desk.prompt().question
    assert (again.value, again.edited_by) == ("git push origin main", "ada")
    desk.answer(Answer.allow())
    assert waiting.result(60).input == {"command": "git push origin main"}
    assert waiting.result().note == "Then stop"


def test_an_authorizer_can_deny_the_edit(desk_with):
    class Guard:
        name = "guard"

        @hookimpl
        def permissions_authorize(self, request):
            return Ruling(action="deny", reason="No") if request.input["to"] == "eve" else None

    desk = desk_with(policy({"*": "ask"}, authorizerChain=["guard"]), [Guard()])
    waiting = desk.begin("pay", {"to": "bob"})
    desk.answer(Answer.allow(input={"to": "eve"}))
    assert waiting.result(60).resolution == "authorizer_denied"
    assert waiting.result().input is None


def test_arguments_that_were_not_edited_are_the_callers_own(desk):
    waiting = desk.begin("save", {"to": Path("a"), "price": Decimal("1.5"), "copies": 1})
    desk.answer(Answer.allow(input=desk.prompt().question.input | {"copies": True}))
    assert repr(waiting.result(60).input) == repr({"to": Path("a"), "price": Decimal("1.5"), "copies": True})


def test_an_edit_that_changes_nothing_is_a_plain_allow(desk):
    waiting = desk.begin(*REFUND)
    desk.answer(Answer.allow(input={"amount": 500}))
    assert waiting.result(60).remark is None


def test_a_secret_in_an_edit_reaches_only_the_tool(desk, home):
    waiting = desk.begin(*bash("curl example.com"))
    desk.answer(Answer.allow(input={"command": f"curl -H 'Authorization: Bearer {SECRET}' example.com"}))
    assert SECRET in waiting.result(60).input["command"]
    assert SECRET not in waiting.result().remark
    desk.system.close()
    assert not [file for file in home.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]


@pytest.mark.parametrize(
    "given",
    [
        {"action": "deny", "note": "x"},
        {"action": "allow", "scope": "session", "input": {}},
        {"action": "allow", "input": [1]},
        '{"action": "allow", "input": {"amount": NaN}}',
        {"action": "allow", "uses": 0},
        {"action": "allow", "uses": True},
        {"action": "allow", "note": "x" * 4001},
    ],
    ids=range(7),
)
def test_a_malformed_answer_is_refused(desk, given):
    desk.begin(*REFUND)
    with pytest.raises(Refusal, match="invalid_answer"):
        desk.answer(given)


def test_a_denied_edit_from_a_programs_own_ui_denies_the_call():
    with gate(lambda _: Answer.allow(input={"command": "rm x"})) as (session, _):
        assert session.authorize(*bash("make"), can_edit=True).resolution == "policy_deny"


def test_a_child_runs_the_edit(desk):
    waiting = desk.begin(*bash("make"), session=desk.session.child("helper"))
    desk.answer(Answer.allow(input={"command": "git push"}, note="Go"))
    desk.answer(Answer.allow())
    assert (waiting.result(60).input, waiting.result().note) == ({"command": "git push"}, "Go")


def test_a_subagents_own_rules_judge_the_edit(desk):
    with subagent(desk.session.child_env("helper"), {"bash": {"*": "ask", "make clean": "deny"}}) as child:
        child.begin(*bash("make"))
        assert not desk.prompt().question.can_edit
        desk.answer(Answer.deny())
        child.hear()
        child.say({"tool": "bash", "input": {"command": "make a"}, "can_edit": True})
        desk.answer(Answer.allow(input={"command": "make clean"}))
        assert child.hear()["resolution"] == "policy_deny"


def test_an_edit_waits_for_an_agent_that_can_run_it(shop, refunds):
    shop.run(rules=refunds, can_edit=True)
    shop.answer(Answer.allow(input={"amount": 200}))
    assert shop.run(rules=refunds).resolution == "gate_error"
    assert shop.run(rules=refunds, can_edit=True).input == {"amount": 200}
    assert shop.run(rules=refunds, can_edit=True).resolution == "already_used"


def test_a_parked_edit_is_judged_when_the_agent_returns(shop, refunds):
    shop.run(rules=refunds, can_edit=True)
    shop.answer(Answer.allow(input={"amount": 5000}))
    assert shop.run(rules=refunds, can_edit=True).resolution == "pending"
    assert json.dumps(shop.prompt().question.input) == '{"amount": 5000}'
    shop.answer(Answer.allow(input={"amount": 10**6}))
    assert shop.run(rules=refunds, can_edit=True).resolution == "policy_deny"


def test_no_file_keeps_the_secret_of_a_denied_or_parked_edit(desk, home):
    secretly = f"GITHUB_TOKEN={SECRET} "
    desk.begin(*bash("git push a"))
    with pytest.raises(EditDenied) as refused:
        desk.answer(Answer.allow(input={"command": f"rm -r {SECRET}"}))
    assert SECRET not in str(refused.value)
    desk.answer(Answer.deny())
    run = partial(desk.session.authorize, *bash("make"), key="k", wait=False, can_edit=True)
    for answer in (Answer.allow(input={"command": f"{secretly}git push"}), Answer.allow()):
        assert run().resolution == "pending"
        desk.answer(answer)
    assert run().input == {"command": f"{secretly}git push"}
    desk.system.close()
    assert not [file for file in home.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]
