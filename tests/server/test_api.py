import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from permission_system import PermissionSystem, Policy
from permission_system.concurrency import in_background
from permission_system.events import audit
from permission_system.events.audit_search import AuditQuery, search
from permission_system.inbox.forms import publish_form
from permission_system.inbox.models import McpQuestion
from permission_system.ledger import journal
from support.serving import ASK_EVERYTHING, answer, only_prompt, refusal_of


def test_an_approvers_answer_wakes_the_agent_and_is_logged_under_their_name(server, owner, tmp_path):
    name, secret = owner.token("approver")
    command = "API_TOKEN=hunter2hunter2 git push"
    with PermissionSystem(Policy.from_dict(ASK_EVERYTHING)) as system, server.client(secret) as http:
        deciding = in_background(system.session(tmp_path, ui="inbox").authorize, "bash", {"command": command})
        prompt = only_prompt(server)
        assert prompt["question"]["input"] == {"command": command}
        assert answer(http, prompt).json()["state"] == "answered"
        assert (deciding.result().resolution, deciding.result().decided_by) == ("user_approved", name)
    decisions, history = server.http.get("/api/decisions?limit=1"), server.http.get("/api/prompts/history?limit=1")
    assert [each["decidedBy"] for each in decisions.json()] == [name]
    assert history.json()["items"] == [server.http.get(f"/api/prompts/{prompt['ref']}").json()]
    assert "hunter2" not in decisions.text + history.text


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"sessionGeneration": 99}, "stale_binding"),
        ({"runtimeEpoch": "old"}, "stale_runtime"),
        ({"turnId": "other"}, "stale_turn"),
        ({"inputDigest": None}, "not_pending"),
        ({"promptId": "unknown"}, "not_pending"),
    ],
)
def test_an_answer_with_another_identity_is_a_conflict(server, owner, change, code):
    asked = owner.ask()
    assert refusal_of(answer(server.http, {"identity": asked.prompt.identity.to_wire() | change})) == (409, code)
    assert not asked.future.done()


def test_racing_answers_have_one_winner_and_a_repeat_shares_its_result(server, owner):
    asked = owner.ask()
    prompt = asked.prompt.to_wire()
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: answer(server.http, prompt, action="deny", reason=str(n)), range(8)))
    (won,) = [reply.json() for reply in replies if reply.is_success]
    assert {refusal_of(reply) for reply in replies if reply.is_error} == {(409, "already_resolved")}
    assert asked.future.result().answer.reason == won["answer"]["reason"]
    assert answer(server.http, prompt, **won["answer"]).json() == won


def test_mcp_content_reaches_the_caller_and_is_not_sent_back(server, owner):
    schema = {"type": "object", "properties": {"pin": {"type": "integer"}}}
    asked = owner.ask(McpQuestion(server="bank", message="PIN?", requested_schema=schema))
    wrong = answer(server.http, asked.prompt.to_wire(), action="accept", content={"pin": "hunter2"})
    right = answer(server.http, asked.prompt.to_wire(), action="accept", content={"pin": 471199})
    assert refusal_of(wrong) == (422, "invalid_answer")
    assert asked.future.result().answer.content == {"pin": 471199}
    assert "hunter2" not in wrong.text and "471199" not in right.text


def test_pending_prompts_come_in_pages(server, owner):
    refs = [owner.ask().prompt.ref for _ in range(3)]
    first = server.http.get("/api/prompts", params={"sessionId": owner.id, "limit": 2}).json()
    second = server.http.get("/api/prompts", params={"sessionId": owner.id, "after": first["next"]}).json()
    assert [each["ref"] for each in first["items"] + second["items"]] == refs
    assert (first["total"], second["next"]) == (3, None)
    assert refusal_of(server.http.get("/api/prompts?limit=1001")) == (400, "invalid_request")


def test_a_republished_form_refuses_the_old_instance(server, owner):
    old, new = (publish_form(owner.owned, "deploy", "main", [{"key": "tag"}]) for _ in range(2))

    def submit(form):
        return server.http.post("/api/forms/submit", json={"identity": form.identity.to_wire(), "values": {"tag": "1"}})

    assert refusal_of(submit(old)) == (409, "stale_form")
    assert submit(new).json()["accepted"] is True
    assert (new.future.result().values, new.future.result().by) == ({"tag": "1"}, "local")


def test_steering_refusals_have_their_own_statuses(server, owner):
    def steer(session_id=owner.id, **message):
        body = {"messageId": "m", "text": "Use the staging bucket"} | message
        return server.http.post("/api/sessions/steer", params={"sessionId": session_id}, json=body)

    with owner.turns.begin():
        (listed,) = [each for each in server.http.get("/api/sessions").json() if each["sessionId"] == owner.id]
    owner.turns.begin()
    assert refusal_of(steer(guard=listed["guard"])) == (409, "guard_conflict")
    assert refusal_of(steer("unknown")) == (404, "not_found")
    assert "64000" in steer(text="x" * 64_001).json()["message"]
    assert all(steer(messageId=str(n)).is_success for n in range(64))
    assert refusal_of(steer()) == (429, "session_busy")


def test_recent_decisions_read_only_the_end_of_the_log(monkeypatch):
    fields = {"v": 1, "time": 0, "sessionId": "s", "cwd": "/", "project": "/", "source": "tool_call", "tool": "t"}
    fields |= {"input": {}, "masked": False, "result": "allow", "resolution": "policy_allow", "decidedBy": "policy"}
    lines = [json.dumps(fields | {"requestId": str(n)}) + "\n" for n in range(6)]
    audit.audit_dir().mkdir(parents=True)
    (audit.audit_dir() / "2030-01-01.jsonl").write_text("".join(lines[:4]))
    (audit.audit_dir() / "2030-01-02.jsonl").write_text("".join(lines[4:]) + '{"v":')
    assert [entry.request_id for entry in search(AuditQuery(), 3).items] == ["5", "4", "3"]
    monkeypatch.setattr("permission_system.events.audit_search._PAGE_BYTES", len(lines[0]) * 4)
    assert [entry.request_id for entry in search(AuditQuery(), 100).items] == ["5", "4", "3", "2"]


def frames(reply):
    for text in reply.iter_text():
        for frame in filter(None, text.split("\n\n")):
            yield dict(line.split(": ", 1) for line in frame.split("\n"))


def test_the_stream_resumes_after_the_last_event_id(server, owner):
    with server.http.stream("GET", "/api/events") as reply:
        stream = frames(reply)
        assert next(stream)["event"] == "ready"
        first = owner.ask()
        opened = next(stream)
    assert (opened["event"], json.loads(opened["data"])["payload"]["promptId"]) == ("prompts:opened", first.prompt.ref)
    assert "git push" not in opened["data"]
    first.cancel()
    with server.http.stream("GET", "/api/events", headers={"Last-Event-ID": opened["id"]}) as reply:
        stream = frames(reply)
        assert [next(stream)["event"] for _ in range(2)] == ["ready", "prompts:closed"]


@pytest.mark.parametrize("cursor", ["-5", "9" * 30])
def test_a_cursor_that_leads_nowhere_gets_a_gap(server, owner, cursor):
    with server.http.stream("GET", "/api/events", headers={"Last-Event-ID": cursor}) as reply:
        stream = frames(reply)
        next(stream)
        gap = next(stream)
        assert (gap["event"], gap["id"]) == ("gap", str(journal.head(owner.ledger)))
        owner.ask()
        assert next(stream)["event"] == "prompts:opened"


def test_a_revoked_token_is_refused_at_once_and_its_stream_tells_nothing_more(server, owner):
    name, secret = owner.token("approver")
    with server.client(secret) as http, http.stream("GET", "/api/events") as reply:
        stream = frames(reply)
        next(stream)
        owner.tokens.revoke(name)
        asked = owner.ask()
        assert refusal_of(answer(http, asked.prompt.to_wire())) == (401, "unauthorized")
        assert [frame for frame in stream if "event" in frame] == []
