"""Stop, turns, questions and forms work alike for subagents in this process and behind the file protocol."""

import asyncio
import threading
from contextlib import ExitStack

import pytest

import permission_system as ps
from permission_system import Answer
from permission_system.concurrency import in_background
from permission_system.config import forwarding_dir
from permission_system.testing import ScriptedUI
from support import cli, eventually
from support.gating import PROMPTED, HeldUI, bash, gate, policy, subagent

PLAN = ps.PlanQuestion(plan="1. Test")
FIELDS = [{"key": "tag"}]


@pytest.fixture
def below():
    """`below(session, "files", "here")` is a grandchild: a subagent by files, and one of that in its process."""
    with ExitStack() as stack:

        def descend(session, *links, **options):
            for link in links:
                if link == "here":
                    session = session.child("worker")
                else:
                    session, _ = stack.enter_context(gate(environment=session.child_env("worker"), **options))
            return session

        yield descend


@pytest.fixture(params=["here", "files", "files files", "here files", "files here"])
def descendant(request, below):
    return lambda session: below(session, *request.param.split())


def test_stop_cancels_a_prompt_and_refuses_calls_until_the_turn_ends(descendant):
    ui = HeldUI()
    with gate(ui) as (session, _):
        child = descendant(session)
        with session.turn() as turn:
            asking = in_background(child.authorize, *bash("make"))
            assert ui.next().record.identity.turn_id == turn.id
            session.stop(turn_id=turn.id)
            assert child.authorize(*bash("ls")).reason == "The user stopped this turn."
            assert asking.result(30).reason == "The user stopped this turn."
        assert child.authorize(*bash("ls")).allowed


def test_stop_reaches_a_subagent_that_has_turns_of_its_own(descendant):
    with gate("inbox") as (session, events), session.turn() as turn:
        child = descendant(session)
        with child.turn():
            asking = in_background(child.authorize, *bash("make"))
            events.wait_for(PROMPTED)
            session.stop(turn_id=turn.id)
            assert asking.result(30).resolution == "cancelled"
            assert child.authorize(*bash("ls")).resolution == "cancelled"


def test_a_subagents_own_stop_leaves_its_parent_and_siblings_alone(descendant):
    with gate() as (session, _), session.turn():
        child, sibling = descendant(session), descendant(session)
        child.stop(turn_id=child.turn().id)
        assert [each.authorize(*bash("ls")).allowed for each in (child, sibling, session)] == [False, True, True]


def test_stop_closes_the_prompt_of_a_subagent_with_its_own_ui(below):
    ui = HeldUI()
    with gate() as (session, _), session.turn() as turn:
        asking = in_background(below(session, "files", ui=ui).authorize, *bash("make"))
        ui.next()
        session.stop(turn_id=turn.id)
        assert asking.result(30).resolution == "cancelled"


def test_a_stop_from_the_command_line_reaches_a_grandchild_in_a_third_process():
    with gate("inbox") as (session, events), session.turn() as turn, subagent(session.child_env()) as child:
        child.say("env")
        with subagent(child.hear()) as grandchild:
            grandchild.begin(*bash("make"))
            events.wait_for(PROMPTED)
            cli("stop", session.id, "--turn", turn.id)
            assert grandchild.hear()["resolution"] == "cancelled"
            assert grandchild.authorize(*bash("ls"))["resolution"] == "cancelled"


def test_the_end_of_the_turn_cancels_a_prompt(descendant):
    with gate("inbox") as (session, events):
        with session.turn():
            asking = in_background(descendant(session).authorize, *bash("make"))
            events.wait_for(PROMPTED)
        assert asking.result(30).reason == "The turn ended before anyone answered."


def test_nothing_is_allowed_once_the_top_session_has_closed(descendant):
    with gate() as (session, _):
        child = descendant(session)
        assert child.authorize(*bash("ls")).allowed
        session.close()
        assert not child.authorize(*bash("ls")).allowed


@pytest.mark.parametrize("links", ["", "here", "files"])
@pytest.mark.parametrize("by_files", [False, True])
def test_a_subagents_grants_end_when_it_closes_unless_it_keeps_them(below, links, by_files):
    with gate(ScriptedUI(Answer.allow("session"), Answer.deny())) as (session, _), ps.PermissionSystem(policy()) as far:
        parent, told = below(session, *links.split()), []
        for keep_grants in (True, False, False):
            child = far.session(id="w", environment=parent.child_env()) if by_files else parent.child(id="w")
            told.append(child.authorize(*bash("git push")).resolution)
            child.close(keep_grants=keep_grants)
    assert told == ["user_approved_for_session", "session_approved", "user_denied"]


def test_a_turn_file_that_cannot_be_read_denies(below):
    with gate() as (session, _):
        child = below(session, "files")
        (forwarding_dir() / "sessions" / session.id / "turn").write_text("")
        assert child.authorize(*bash("ls")).resolution == "gate_error"


def test_waiting_asks_hold_no_threads(descendant):
    async def main():
        tasks = []
        for number in range(1, 41):
            tasks.append(asyncio.create_task(child.authorize_async(*bash(f"make {number}"))))
            await asyncio.to_thread(events.wait_for, PROMPTED, number)
        assert threading.active_count() < threads + 25
        for prompt in session.system.inbox.pending().items:
            session.system.inbox.answer(prompt.identity, Answer.deny(prompt.question.value), by="ana")
        return await asyncio.gather(*tasks)

    with gate("inbox") as (session, events):
        child, threads = descendant(session), threading.active_count()
        assert [decision.reason for decision in asyncio.run(main())] == [f"make {n}" for n in range(1, 41)]


def test_every_kind_of_question_reaches_the_ui_under_the_subagents_name(descendant):
    exchanges = [
        (ps.AskQuestion(questions=[ps.AskItem(id="a", text="?", options=("x",))]), ps.AskAnswer(answers={"a": ("x",)})),
        (PLAN, ps.PlanAnswer(action="revise_plan", feedback="shorter")),
        (ps.RecoveryQuestion(tool="t", diagnosis="d", next_action="n"), ps.RecoveryAnswer(action="continue")),
        (ps.McpQuestion(server="s", message="m", requested_schema={}), ps.McpAnswer(action="accept", content={"a": 1})),
    ]
    questions, answers = map(list, zip(*exchanges, strict=True))
    ui = ScriptedUI(*answers)
    with gate(ui) as (session, _), session.turn() as turn:
        assert list(map(descendant(session).prompt, questions)) == answers
    assert [prompt.question for prompt in ui.prompts] == questions
    assert {(prompt.agent, prompt.record.identity.turn_id) for prompt in ui.prompts} == {("worker", turn.id)}


@pytest.mark.parametrize(("ui", "why"), [(None, "unavailable"), ("inbox", "timed_out")])
def test_a_question_with_no_answer_says_why(descendant, ui, why):
    with gate(ui) as (session, _), pytest.raises(ps.Unanswered, match=why):
        descendant(session).prompt(PLAN, timeout=0.05)


def test_stop_cancels_a_question_and_refuses_the_next(descendant):
    ui = HeldUI()
    with gate(ui) as (session, _), session.turn() as turn:
        child = descendant(session)
        asking = in_background(child.prompt, PLAN)
        ui.next()
        session.stop(turn_id=turn.id)
        assert asking.exception(30).why == "stopped"
        with pytest.raises(ps.Unanswered, match="stopped"):
            child.prompt(PLAN)


def test_a_form_is_announced_to_the_parent_and_listed_once(descendant):
    with gate("inbox") as (session, events):
        publication = descendant(session).publish_form("deployer", "main", FIELDS)
        assert events.wait_for("forms:published").form_instance_id == publication.form_instance_id
        (form,) = session.system.forms.pending().items
        session.system.submit_form(form.identity, {"tag": "v2"})
        assert publication.future.result(30).values == {"tag": "v2"}
        assert events.wait_for("forms:closed").state == "accepted"


def test_stop_cancels_only_the_form_that_a_subagent_waits_for(descendant):
    with gate("inbox") as (session, events), session.turn() as turn:
        child = descendant(session)
        standing = child.publish_form("deployer", "side", FIELDS, on_submit=lambda _: True)
        blocking = child.publish_form("deployer", "main", FIELDS)
        events.wait_for("forms:published", 2)
        session.stop(turn_id=turn.id)
        assert blocking.future.result(30).why == "stopped"
        assert session.system.submit_form(standing.identity, {}).accepted


def test_a_parent_on_another_ledger_shows_a_copy_until_the_plugin_accepts(tmp_path, below):
    def copy_saying(message):
        return eventually(lambda: [form for form in system.forms.pending().items if message in form.message])[0]

    def on_submit(values):
        return {"accepted": values["tag"] == "v2", "message": "Try v2"}

    with ps.PermissionSystem(policy(), ledger=f"sqlite:///{tmp_path}/other.db") as system:
        publication = below(system.session(ui="inbox"), "files").publish_form("p", "s", FIELDS, on_submit=on_submit)
        system.submit_form(copy_saying("").identity, {"tag": "v1"})
        system.submit_form(copy_saying("Try v2").identity, {"tag": "v2"}, by="ana")
        outcome = publication.future.result(30)
    assert (outcome.values, outcome.by) == ({"tag": "v2"}, "ana")
