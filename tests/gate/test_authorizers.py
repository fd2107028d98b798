"""An authorizer's deny holds against grants and yoloMode, for an agent and its subagents."""

import asyncio

import pytest

from permission_system import Answer, hookimpl
from permission_system.testing import ScriptedUI
from support.gating import PROMPTED, gate, policy


class Limit:
    name = "limit"

    @hookimpl
    def permissions_authorize(self, request):
        return "deny" if request.input["amount"] > 1000 else "defer"


def limited(ui=None, **settings):
    return gate(ui, policy({"*": "ask"}, authorizerChain=["limit"], **settings), [Limit()])


def refund(session, amount):
    return session.authorize("refund", {"amount": amount}).resolution


@pytest.mark.parametrize("scope", ["session", "project"])
def test_a_deny_holds_against_a_grant(scope):
    with limited(ScriptedUI(Answer.allow(scope))) as (session, _):
        refund(session, 5)
        assert [refund(session, 6), refund(session, 5000)] == [f"{scope}_approved", "authorizer_denied"]


def test_a_deny_holds_against_yolo_mode():
    with limited(yoloMode=True) as (session, _):
        assert [refund(session, 5), refund(session, 5000)] == ["auto_approved", "authorizer_denied"]
        assert asyncio.run(session.authorize_async("refund", {"amount": 5000})).resolution == "authorizer_denied"


@pytest.mark.parametrize("settings", [{}, {"authorizerChain": ["limit"]}], ids=["own policy", "same policy"])
def test_a_parents_authorizer_sees_what_yolo_mode_allows_a_subagent_that_lacks_the_plugin(settings):
    with limited("inbox", yoloMode=True) as (session, events):
        with gate(given=policy({"*": "ask"}, yoloMode=True, **settings), environment=session.child_env()) as (far, _):
            for child in (far, far.child("below"), session.child("near")):
                assert [refund(child, 5), refund(child, 5000)] == ["auto_approved", "authorizer_denied"]
        assert events.on(PROMPTED) == []


@pytest.mark.parametrize("yolo", [False, True])
@pytest.mark.parametrize("asker", [lambda session: session, lambda session: session.child("helper")], ids=range(2))
def test_when_the_authorizer_fails_only_a_person_can_allow(yolo, asker):
    ui = ScriptedUI(*([] if yolo else [Answer.allow("session")]), Answer.deny())
    with limited(ui, yoloMode=yolo) as (session, _):
        agent = asker(session)
        refund(agent, 5)
        assert refund(agent, "not a number") == "user_denied"
