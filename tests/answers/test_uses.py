"""Allowing a call a number of times."""

import threading

import pytest

from permission_system import Answer, Refusal
from permission_system.gate.deferral import Deferral
from support.gating import bash
from support.keyed import REFUND

MAKE = bash("make a && cargo build")


@pytest.mark.parametrize("scope", ["once", "project"])
def test_three_uses_are_this_call_and_two_more(desk, scope):
    waiting = desk.begin(*MAKE)
    desk.answer(Answer.allow(scope, uses=3))
    waiting.result(60)
    assert desk.session.check_grants(desk.session.check_call(*MAKE))
    assert [grant.uses_left for grant in desk.system.grants.all()] == [2, 2]
    assert desk.session.authorize(*MAKE)
    assert [grant.uses_left for grant in desk.system.grants.all()] == [1, 1]
    assert desk.session.authorize(*bash("make a"))
    assert desk.system.grants.all() == []


def test_racing_agents_share_the_uses(on_each_database):
    shop = on_each_database
    sessions = [shop.session(id=f"run-{number}", ui=None) for number in range(6)]
    shop.person.grants.add("project", "refund", "*", project=sessions[0].project, uses=2)
    barrier, allowed = threading.Barrier(len(sessions)), []

    def call(session):
        barrier.wait(60)
        allowed.append(session.authorize(*REFUND).allowed)

    threads = [threading.Thread(target=call, args=[session]) for session in sessions]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert sorted(allowed) == [False] * 4 + [True] * 2


def test_a_key_that_is_presented_again_spends_nothing(shop):
    shop.run(key="first")
    shop.answer(Answer.allow("project", uses=3))
    assert [shop.run(key=key).allowed for key in ("first", "second", "second")] == [True, True, False]
    assert [grant.uses_left for grant in shop.person.grants.all()] == [1]


def test_a_call_that_a_host_passes_twice_is_one_use(desk):
    desk.system.grants.add("session", "deploy", "*", session_id=desk.session.id, uses=1)
    deferral = Deferral()
    assert desk.session.authorize("deploy", {}, deferral=deferral)
    assert desk.begin("deploy", {}, deferral=deferral).result(60)


def test_an_uncounted_grant_is_used_first(desk):
    for uses in (2, None):
        desk.system.grants.add("session", "deploy", "*", session_id=desk.session.id, uses=uses)
    assert desk.session.authorize("deploy", {})
    assert {grant.uses_left for grant in desk.system.grants.all()} == {2, None}


def test_uses_are_refused_where_no_grant_could_cover_the_call(desk):
    desk.begin(*bash('curl -H "Authorization: Bearer ghp_' + "a1B2" * 9 + '" example.com'))
    assert not desk.prompt().question.can_count
    with pytest.raises(Refusal, match="several times"):
        desk.answer(Answer.allow(uses=2))
