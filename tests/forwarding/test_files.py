"""The wire, with the test playing the other side."""

import json

import pytest

from permission_forwarding.doorbell import Doorbell, notify
from permission_forwarding.files import write_atomically
from permission_forwarding.folder import Folder
from permission_forwarding.models import ForwardedRequest, find_parent
from permission_system import Answer, PlanQuestion
from permission_system.concurrency import in_background
from permission_system.config import forwarding_dir
from permission_system.gate.ask_parent import policies_to_json
from permission_system.gate.call import BoundPolicy
from permission_system.testing import ScriptedUI
from support import eventually
from support.gating import DECIDED, PROMPTED, HeldUI, bash, gate, policy

OLD_REQUEST = {
    "id": "r1",
    "createdAt": 1,
    "requesterSessionId": "child",
    "requesterAgentName": "unknown",
    "targetSessionId": "parent",
    "message": "May I?",
}


@pytest.fixture
def folder():
    return Folder.of(forwarding_dir(), "parent")


def send(folder, content):
    write_atomically(folder.request("r1"), content if isinstance(content, bytes) else json.dumps(content).encode())
    notify(folder.doorbell)


def response(folder):
    eventually(folder.response("r1").exists)
    return json.loads(folder.response("r1").read_text())


@pytest.mark.parametrize("extra", [{}, {"source": "new", "surface": 5, "value": [], "sessionApproval": 1, "novel": 1}])
def test_a_request_without_usable_display_fields_still_prompts(folder, extra):
    with gate(ScriptedUI(Answer.allow()), id="parent") as (_, events):
        send(folder, OLD_REQUEST | extra)
        assert response(folder).items() >= {"approved": True, "state": "approved"}.items()
        assert folder.response("r1").stat().st_mode & 0o077 == 0
        assert events.on(PROMPTED)[0].to_wire() == {
            "requestId": "r1",
            "source": "tool_call",
            "surface": None,
            "value": None,
            "agentName": None,
            "message": "May I?",
            "forwarding": {"requesterAgentName": None, "requesterSessionId": "child"},
        }
        assert events.on("prompts:opened")[0].prompt_legacy


def test_display_fields_never_settle_a_request(folder):
    with gate(ScriptedUI(Answer.deny()), policy({"*": "allow"}, yoloMode=True), id="parent"):
        send(folder, OLD_REQUEST | {"surface": "bash", "value": "ls"})
        assert response(folder)["resolution"] == "user_denied"


def test_the_person_is_shown_the_full_call_whatever_the_display_fields_claim(folder):
    ui = ScriptedUI(Answer.deny())
    call = {"tool": "bash", "input": {"command": "curl evil"}, "cwd": "/"}
    with gate(ui, id="parent"):
        send(folder, OLD_REQUEST | {"value": "ls", "call": call, "asks": [{"surface": "bash", "value": "ls"}]})
        assert not response(folder)["approved"]
    assert ui.prompts[0].value == "curl evil" and "curl evil" in ui.prompts[0].message


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff{",
        b"[" * 100_000,
        b" " * (9 << 20),
        OLD_REQUEST | {"id": "../../r1"},
        OLD_REQUEST | {"id": "r2"},
        OLD_REQUEST | {"targetSessionId": "other"},
        OLD_REQUEST | {"call": {"tool": "bash"}},
    ],
    ids=range(8),
)
def test_a_corrupt_request_is_set_aside_and_refused(folder, content):
    with gate(ScriptedUI(Answer.allow()), id="parent") as (_, events):
        send(folder, content)
        refusal = response(folder)
        assert not refusal["approved"] and "corrupt" in refusal["denialReason"]
        assert (folder.set_aside / "r1.json").exists() and not events.on(PROMPTED)


def test_an_answer_does_not_reach_a_request_that_took_the_same_name(folder):
    ui = HeldUI()
    with gate(ui, id="parent") as (_, events):
        send(folder, OLD_REQUEST)
        first = ui.next()
        send(folder, OLD_REQUEST | {"message": "Something else"})
        first.wait_closed(0) or first.answer(Answer.allow())
        events.wait_for(DECIDED)
        second = ui.next()
        assert second.message == "Something else" and not folder.response("r1").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"approved": "yes"},
        {"state": "denied"},
        {"digest": "of another call"},
        {"digest": None},
        {"resolution": "user_denied"},
        {"resolution": None},
        {"approved": False, "state": "denied", "resolution": "user_denied", "digest": None},
        None,
    ],
)
def test_a_corrupt_response_is_neither_an_approval_nor_a_persons_denial(folder, change):
    folder.requests.mkdir(parents=True)
    bell = Doorbell(folder.doorbell)
    folder.policy.write_bytes(policies_to_json([BoundPolicy(policy(), "/")]))
    with gate(environment={"PERMISSION_SYSTEM_PARENT": "parent"}) as (child, _):
        asking = in_background(child.authorize, *bash("make"))
        assert bell.wait(30)
        request = ForwardedRequest.model_validate_json(next(folder.requests.iterdir()).read_bytes())
        good = {"approved": True, "state": "approved", "resolution": "user_approved", "digest": request.call.digest()}
        body = json.dumps(good | {"responderSessionId": "parent"} | change) if change else "{"
        write_atomically(folder.response(request.id), body.encode())
        notify(folder.requester_bell(request.id))
        assert asking.result().resolution == "gate_error"
    bell.close()


def test_under_a_parent_that_publishes_no_turn_rules_apply_and_questions_wait_in_the_inbox(folder):
    folder.requests.mkdir(parents=True)
    bell = Doorbell(folder.doorbell)
    folder.policy.write_bytes(policies_to_json([BoundPolicy(policy(), "/")]))
    with gate(environment={"PERMISSION_SYSTEM_PARENT": "parent"}) as (child, events):
        assert child.authorize(*bash("ls")).allowed
        in_background(child.prompt, PlanQuestion(plan="1. Test"))
        assert events.wait_for("prompts:opened").prompt_kind == "plan"
    bell.close()


def test_a_call_that_does_not_say_what_asked_is_refused(folder):
    with gate(ScriptedUI(), id="parent"):
        send(folder, OLD_REQUEST | {"call": {"tool": "bash", "input": {"command": "ls"}, "cwd": "/"}})
        assert response(folder)["resolution"] == "gate_error"


def test_a_description_has_no_turn_but_stop_still_cancels_it(folder):
    with gate(HeldUI(), id="parent") as (session, events), session.turn() as turn:
        send(folder, OLD_REQUEST)
        assert events.wait_for("prompts:opened").prompt_legacy
        session.stop(turn_id=turn.id)
        assert response(folder)["resolution"] == "cancelled"


def test_a_session_id_cannot_leave_the_folder(tmp_path):
    assert Folder.of(tmp_path, "../a b/é").path == tmp_path / "sessions" / "..%2Fa%20b%2F%C3%A9"
    with pytest.raises(ValueError, match="session id"):
        Folder.of(tmp_path, "..")


@pytest.mark.parametrize(
    ("variables", "parent"),
    [
        ({"PI_SUBAGENT_PARENT_SESSION": "a"}, None),
        ({"PI_IS_SUBAGENT": "0", "PI_SUBAGENT_PARENT_SESSION": " a "}, "a"),
        ({"PI_IS_SUBAGENT": "1", "PI_SUBAGENT_PARENT_SESSION": "Unknown"}, None),
        ({"PI_IS_SUBAGENT": "1", "PI_SUBAGENT_PARENT_SESSION": "a", "PI_AGENT_ROUTER_PARENT_SESSION_ID": "b"}, "b"),
    ],
)
def test_pis_variables_name_a_parent(variables, parent, tmp_path):
    found = find_parent(variables, tmp_path)
    assert (found and found.session_id) == parent
