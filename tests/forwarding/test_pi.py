import pytest

from permission_system import Answer
from permission_system.testing import ScriptedUI
from support.gating import DECIDED, PROMPTED, HeldUI, bash, gate
from support.peer import absence, pi, pi_variables


@pytest.fixture(autouse=True)
def pi_home(tmp_path, monkeypatch):
    if absence():
        pytest.skip(absence())
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(tmp_path / ".pi/agent"))
    return tmp_path


def test_a_pi_subagent_asks_our_parent(pi_home):
    ui = ScriptedUI(Answer.deny("not now"), Answer.allow("session", ["git push a"]), Answer.allow("session"))
    with gate(ui) as (session, events), pi(pi_home, "child", session.id) as child:
        assert "not now" in child.authorize(*bash("git push a"))["reason"]
        # pi would keep its own pattern, not an edited one, so the second answer counts only once.
        assert [child.authorize(*bash("git push a"))["allowed"] for _ in range(3)] == [True] * 3
        assert [(event.source, event.surface, event.value) for event in events.on(PROMPTED)] == [
            ("tool_call", "bash", "git push a")
        ] * 3
    assert not list(pi_home.glob(".pi/agent/sessions/permission-forwarding/sessions/*"))


def test_a_killed_pi_subagents_prompt_is_withdrawn(pi_home):
    ui = HeldUI()
    with gate(ui) as (session, events), pi(pi_home, "child", session.id) as child:
        child.begin(*bash("make"))
        ui.next()
        child.kill()
        assert events.wait_for(DECIDED).resolution == "cancelled"


def test_our_subagent_asks_a_pi_parent(pi_home):
    with pi(pi_home, "parent", "p 1") as parent:
        assert parent.hear() == {"serving": "p 1"}
        with gate(agent="worker", environment=pi_variables(pi_home, "p 1")) as (child, events):
            assert child.authorize(*bash("git push")).resolution == "parent_approved"
            shown = parent.hear()
            assert (shown["surface"], shown["value"]) == ("bash", "git push")
            assert shown["forwarding"] == {"requesterAgentName": "worker", "requesterSessionId": child.id}
            assert not events.on(PROMPTED)
