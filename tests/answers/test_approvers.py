"""A rule that wants two different people."""

import json

import pytest

from permission_hookspecs import Ruling
from permission_system import Answer, Policy, PolicyError, hookimpl
from permission_system.config import os_user
from support import eventually
from support.gating import DECIDED, bash, policy, subagent

LARGE = "refund", {"amount": 5000}
TWO = {"action": "ask", "approvers": 2}


def approved_by(prompt):
    return [each.by for each in prompt.approvals]


def test_two_people_allow_it_and_both_are_logged(desk):
    waiting = desk.begin(*LARGE)
    first = desk.answer(Answer.allow("project", note="Checked"))
    assert (first.state, first.approvers) == ("pending", ("ada",))
    assert approved_by(desk.prompt()) == ["ada"]
    desk.answer(Answer.allow(), by="bob")
    assert (waiting.result(60).approvers, waiting.result().note) == (("ada", "bob"), "Checked")
    assert (desk.logged().approvers, desk.logged().decided_by) == (("ada", "bob"), "ada, bob")
    assert desk.events.on(DECIDED)[0].approvers == ("ada", "bob")
    assert desk.system.grants.all() == []


@pytest.mark.parametrize(
    "names", [("ada", "ada", "Ada (Slack)", "ada (Telegram)"), ("dialog", "local", os_user())], ids="12"
)
def test_one_person_counts_once(desk, names):
    desk.begin(*LARGE)
    assert {desk.answer(Answer.allow(), by=name).state for name in names} == {"pending"}
    assert len(desk.prompt().approvals) == 1


def test_one_denial_ends_it(desk):
    waiting = desk.begin(*LARGE)
    desk.answer(Answer.allow())
    desk.answer(Answer.deny())
    assert waiting.result(60).resolution == "user_denied"


def test_an_edit_voids_the_other_approval(desk):
    waiting = desk.begin(*LARGE)
    desk.answer(Answer.allow())
    desk.answer(Answer.allow(input={"amount": 9000}), by="bob")
    assert approved_by(desk.prompt()) == ["bob"]
    desk.answer(Answer.allow())
    assert (waiting.result(60).input, waiting.result().approvers) == ({"amount": 9000}, ("bob", "ada"))


def test_a_changed_policy_voids_the_first_approval(desk_with, tmp_path):
    file = tmp_path / "policy.json"
    file.write_text(json.dumps({"permission": {"refund": TWO}}))
    desk = desk_with(Policy.load(file))
    desk.begin(*LARGE)
    desk.answer(Answer.allow())
    file.write_text(json.dumps({"permission": {"refund": TWO, "other": "deny"}}))
    assert eventually(lambda: not desk.prompt().approvals)


def test_no_grant_yolo_mode_or_authorizer_stands_in(desk_with):
    class Yes:
        name = "yes"

        @hookimpl
        def permissions_authorize(self):
            return Ruling(action="allow")

    desk = desk_with(policy({"refund": TWO}, yoloMode=True, authorizerChain=["yes"]), [Yes()])
    desk.system.grants.add("session", "refund", "*", session_id=desk.session.id)
    desk.begin(*LARGE)
    assert desk.prompt().question.approvers == 2


@pytest.mark.parametrize(
    "document",
    [
        {"permission": {"bash": {"git *": "ask"}}, "effects": {"publish": TWO}},
        {"permission": {"bash": [TWO, {"when": "input.missing > 1", "action": "ask"}]}},
        {"extends": "develop", "permission": {"bash": TWO}},
        {"permission": {"bash": {"*": "ask", "git push *": TWO}}},
    ],
)
def test_a_rule_that_wants_one_person_does_not_hide_it(document):
    assert Policy.from_dict(document).check(*bash("make && git push origin main")).deciding.approvers == 2


@pytest.mark.parametrize("rule", [{"action": "deny", "approvers": 2}, TWO | {"approvers": 0}, TWO | {"approvers": "2"}])
def test_a_mistaken_rule_is_named(rule):
    with pytest.raises(PolicyError, match="approvers"):
        policy({"refund": rule})


def test_a_subagents_own_rule_is_counted_and_outlasts_an_edit(desk):
    with subagent(desk.session.child_env("helper"), {"bash": TWO}) as child:
        child.say({"tool": "bash", "input": {"command": "git push a"}, "can_edit": True})
        desk.answer(Answer.allow(input={"command": "git push b"}))
        assert approved_by(desk.prompt()) == ["ada"]
        desk.answer(Answer.allow(), by="bob")
        assert child.hear()["allowed"]


def test_both_can_answer_while_no_agent_is_alive(on_each_database, refunds):
    shop = on_each_database
    shop.run(LARGE, refunds)
    shop.answer(Answer.allow())
    assert shop.run(LARGE, refunds).resolution == "pending"
    assert shop.answer(Answer.allow()).state == "pending"
    shop.inbox.answer(shop.prompt().identity, Answer.allow(), by="bob")
    assert shop.run(LARGE, refunds).approvers == ("ada", "bob")


def test_a_parked_approval_does_not_outlast_its_policy(shop, refunds):
    shop.run(LARGE, {"refund": "ask"})
    shop.answer(Answer.allow())
    assert shop.run(LARGE, refunds).resolution == "pending"
    shop.answer(Answer.allow())
    shop.inbox.answer(shop.prompt().identity, Answer.allow(), by="bob")
    assert shop.run(LARGE, refunds | {"other": "deny"}).resolution == "pending"
    assert shop.prompt().approvals == ()


def test_a_parked_edit_needs_a_second_person(shop, refunds):
    shop.run(LARGE, refunds, can_edit=True)
    shop.answer(Answer.allow(input={"amount": 2000}))
    assert shop.run(LARGE, refunds, can_edit=True).resolution == "pending"
    shop.inbox.answer(shop.prompt().identity, Answer.allow(), by="bob")
    assert shop.run(LARGE, refunds, can_edit=True).input == {"amount": 2000}


def test_a_subagents_keyed_call_is_edited_and_approved_by_two(desk):
    call = {"tool": "bash", "input": {"command": "git push a"}, "can_edit": True, "key": "k", "wait": False}
    with subagent(desk.session.child_env("helper"), {"bash": TWO}) as child:
        for by, answer in (("ada", Answer.allow(input={"command": "git push b"})), ("bob", Answer.allow())):
            child.say(call)
            assert child.hear()["resolution"] == "pending"
            desk.answer(answer, by=by)
        child.say(call)
        assert child.hear()["allowed"]
    assert (desk.logged().value, desk.logged().approvers) == ("git push b", ("ada", "bob"))
