"""What ends when a session is closed, or opened again."""

import pytest

from permission_system import Answer, PermissionSystem, Refusal
from permission_system.concurrency import in_background
from permission_system.testing import ScriptedUI
from support.gating import HeldUI, bash, gate, policy


def granting():
    return ScriptedUI(Answer.allow("session"))


def test_an_ordinary_close_ends_the_grants_that_an_earlier_session_kept():
    with gate(granting(), id="s") as (session, _):
        session.authorize(*bash("git push"))
        session.close(keep_grants=True)
    with gate(id="s"):
        pass
    with gate(id="s") as (session, _):
        assert session.authorize(*bash("git push")).resolution == "confirmation_unavailable"


def test_closing_a_named_session_creates_no_ledger(home):
    with gate(id="s") as (session, _):
        session.authorize(*bash("ls"))
    assert list(home.rglob("*.db")) == []


def test_opening_a_live_id_closes_the_first_session_with_its_subagents_and_grants():
    with gate(granting(), id="s") as (first, _):
        first.authorize(*bash("git push"))
        child, second = first.child("helper"), first.system.session(id="s")
        told = [each.authorize(*bash("ls")).resolution for each in (first, child, second)]
        assert told == ["cancelled", "cancelled", "policy_allow"]
        assert first.system.grants.all() == []


def test_a_late_answer_to_the_first_session_is_told_that_it_was_opened_again():
    ui = HeldUI()
    with gate(ui, id="s") as (first, _):
        asking = in_background(first.authorize, *bash("make"))
        prompt = ui.next()
        first.system.session(id="s")
        assert asking.result(30).resolution == "cancelled"
        with pytest.raises(Refusal, match="stale_binding"):
            first.system.inbox.answer(prompt.record.identity, Answer.allow(), by="ana")


@pytest.mark.parametrize("same_system", [True, False])
def test_closing_the_first_session_late_leaves_its_successors_grants(same_system):
    with gate(granting(), id="s") as (first, _), PermissionSystem(policy()) as other:
        first.authorize(*bash("git pull"))
        second = (first.system if same_system else other).session(ui=granting(), id="s")
        second.authorize(*bash("git push"))
        first.close()
        assert second.authorize(*bash("git push")).resolution == "session_approved"


def test_a_closed_session_has_no_working_subagent():
    with gate() as (session, _):
        session.close()
        assert session.child("late").authorize(*bash("ls")).resolution == "cancelled"
