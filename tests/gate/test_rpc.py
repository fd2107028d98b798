import queue

import pytest

from permission_system import PERMISSIONS_PROTOCOL_VERSION, Answer, RpcError
from permission_system.concurrency import in_background
from permission_system.testing import ScriptedUI
from support.gating import DECIDED, PROMPTED, HeldUI, bash, gate


def exchange(session, channel, **request):
    replies = queue.Queue()
    session.system.events.on(f"permissions:rpc:{channel}:reply:r1", replies.put)
    session.system.events.emit(f"permissions:rpc:{channel}", {"requestId": "r1", **request})
    return replies.get(timeout=30).to_wire()


def test_a_check_replies_in_the_versioned_envelope_and_leaves_no_trace(home):
    with gate() as (session, events):
        assert exchange(session, "check", surface="bash", value="rm x") == {
            "success": True,
            "protocolVersion": PERMISSIONS_PROTOCOL_VERSION,
            "data": {"result": "deny", "matchedPattern": "rm *", "origin": "global"},
        }
        assert events.channels() == ["permissions:ready"] and not list(home.rglob("*.jsonl"))


def test_a_check_counts_grants():
    with gate(ScriptedUI(Answer.allow("session"))) as (session, _):
        assert session.system.rpc.check("bash", "git push x").result == "ask"
        session.authorize(*bash("git push"))
        result = session.system.rpc.check("bash", "git push x")
        assert (result.result, result.origin) == ("allow", "session")


@pytest.mark.parametrize(
    ("answer", "data"),
    [
        (Answer.allow(), {"approved": True, "state": "approved"}),
        (Answer.allow("session"), {"approved": True, "state": "approved_for_session"}),
        (Answer.deny(), {"approved": False, "state": "denied"}),
        (Answer.deny("no"), {"approved": False, "state": "denied_with_reason", "denialReason": "no"}),
    ],
)
def test_a_prompt_asks_the_person_whatever_the_policy_says(answer, data):
    with gate(ScriptedUI(answer)) as (session, events):
        assert exchange(session, "prompt", surface="bash", value="ls", message="May I?")["data"] == data
        (prompt,) = events.on(PROMPTED)
        assert (prompt.request_id, prompt.source, prompt.value, prompt.message) == ("r1", "rpc_prompt", "ls", "May I?")
        assert [event.request_id for event in events.on(DECIDED)] == ["r1"]
        assert session.system.grants.all() == []


@pytest.mark.parametrize(
    ("ui", "channel", "fields", "error"),
    [
        (None, "check", {}, "surface is required"),
        (None, "check", {"surface": 5}, "surface must be a string"),
        (None, "prompt", {}, "no_ui"),
        ("inbox", "prompt", {}, "message is required"),
    ],
)
def test_a_bad_request_gets_an_error(ui, channel, fields, error):
    with gate(ui) as (session, _):
        assert exchange(session, channel, **fields) == {"success": False, "protocolVersion": 1, "error": error}


def test_checks_are_answered_while_a_prompt_waits():
    ui = HeldUI()
    with gate(ui) as (session, _):
        asking = in_background(session.system.rpc.prompt, "May I?")
        prompt = ui.next()
        assert session.system.rpc.check("bash", "ls").result == "allow"
        prompt.answer(Answer.allow())
        assert asking.result().approved


def test_among_several_sessions_the_request_must_name_one():
    with gate() as (session, _), session.system.session():
        with pytest.raises(RpcError, match="sessionId is required"):
            session.system.rpc.check("bash", "ls")
        assert session.system.rpc.check("bash", "ls", session_id=session.id).result == "allow"
