import asyncio

import pytest

import permission_system as ps
from permission_system.testing import ScriptedUI
from support.gating import PROMPTED, gate

PLAN = ps.PlanQuestion(plan="1. Test")


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (ps.AskQuestion(questions=[ps.AskItem(id="a", text="Which?")]), ps.AskAnswer(answers={"a": "this"})),
        (PLAN, ps.PlanAnswer(action="revise_plan", feedback="shorter")),
        (ps.RecoveryQuestion(tool="t", diagnosis="d", next_action="n"), ps.RecoveryAnswer(action="continue")),
        (ps.McpQuestion(server="s", message="m", requested_schema={}), ps.McpAnswer(action="accept", content={"a": 1})),
    ],
)
def test_each_kind_of_question_gets_its_typed_answer(question, answer):
    with gate(ScriptedUI(answer, answer)) as (session, events):
        assert session.prompt(question) == answer
        assert asyncio.run(session.child("helper").prompt_async(question)) == answer
        assert len(events.on("prompts:closed")) == 2 and not events.on(PROMPTED)


@pytest.mark.parametrize(("ui", "why"), [(None, "unavailable"), (ScriptedUI(), "unavailable"), ("inbox", "timed_out")])
def test_a_question_with_no_answer_says_why(ui, why):
    with gate(ui) as (session, _), pytest.raises(ps.Unanswered, match=why):
        session.prompt(PLAN, timeout=0.05 if ui == "inbox" else None)


def test_a_form_is_submitted_to_exactly_the_publication_that_was_seen():
    fields, submitted = [{"key": "name", "label": "Name", "kind": "input"}], []
    with gate() as (session, _):
        old, new = (session.publish_form("plugin", "main", fields, on_submit=submitted.append) for _ in range(2))
        with pytest.raises(ps.Refusal, match="stale_form"):
            session.system.submit_form(old.identity, {"name": "old"})
        assert session.system.submit_form(new.identity, {"name": "new"}).accepted
    assert submitted == [{"name": "new"}]


def test_a_guard_holds_only_for_its_turn():
    with gate() as (session, _):
        with session.turn() as turn:
            guard = session.guard()
            session.steer("use tabs", message_id="m1", guard=guard)
            turn.ack(*turn.lease())
        with pytest.raises(ps.GuardConflict):
            session.steer("too late", message_id="m2", guard=guard)
        assert session.system.steering.ticket(session.id, "m1").turn_id == turn.id


def test_every_public_name_loads():
    assert [getattr(ps, name) for name in ps.__all__]
