import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from permission_system.server.auth import MAX_BODY_BYTES, MAX_NESTING
from support.serving import PUBLIC_URL, refusal_of

JSON = {"Content-Type": "application/json"}


def endpoints(server):
    paths = server.http.get("/api/openapi.json").json()["paths"]
    return [(method, re.sub("{.*}", "x", path)) for path, methods in paths.items() for method in methods]


@pytest.mark.parametrize("token", [None, "pst_wrong"])
def test_every_endpoint_but_capabilities_needs_a_token(server, token):
    with server.client(token) as http:
        replies = {path: http.request(method, path) for method, path in endpoints(server)}
    assert "interaction-target-v1" in replies.pop("/api/capabilities").json()["capabilities"]
    assert len(replies) > 15
    assert {refusal_of(reply) for reply in replies.values()} == {(401, "unauthorized")}


def test_a_token_counts_only_as_a_bearer_header(server):
    with server.client(None) as http:
        assert http.get("/api/me", params={"token": server.token}).status_code == 401
        assert http.get("/api/me", headers={"Cookie": f"token={server.token}"}).status_code == 401
        assert http.get("/api/me", headers={"Authorization": f"Basic {server.token}"}).status_code == 401
    assert server.token not in server.log


def test_an_agent_token_can_only_ask(server, owner):
    name, secret = owner.token("agent")
    with server.client(secret) as http:
        let_in = {path for method, path in endpoints(server) if http.request(method, path).status_code != 403}
        assert http.get("/api/me").json() == {"name": name, "role": "agent"}
    assert let_in == {"/api/asks", "/api/agent/sync", "/api/agent/wait", "/api/me", "/api/capabilities"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9"}, 200),
        ({"Host": "[::1]:9"}, 200),
        ({"Host": "Inbox.Example.com", "Origin": PUBLIC_URL}, 200),
        ({"Origin": PUBLIC_URL}, 200),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "localhost:9", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_foreign_owner_or_origin_is_refused(server, headers, status):
    assert server.http.get("/api/me", headers=headers).status_code == status
    assert (server.http.get("/", headers=headers).status_code == 403) == (status == 403)


def test_replies_forbid_outside_content_framing_and_caching(server):
    for path in ("/", "/api/prompts", "/api/nothing"):
        policy = server.http.get(path).headers["content-security-policy"]
        assert "default-src 'self'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert server.http.get("/api/prompts").headers["cache-control"] == "no-store"
    assert [server.http.get(path).status_code for path in ("/docs", "/redoc", "/%2e%2e/app.py")] == [404] * 3


def test_bad_bodies_get_a_clear_refusal_and_change_nothing(server, owner):
    asked = owner.ask()
    start = b'{"identity": %s, "answer": ' % asked.prompt.identity.model_dump_json().encode()
    allow = start + b'{"action": "allow"}'
    for body, expected, cause in [
        (allow, (422, "invalid_answer"), "JSON"),
        (b"\xff\xfe\xfd", (422, "invalid_answer"), "JSON"),
        (start + b'{"action": "deny", "action": "allow"}}', (422, "invalid_answer"), "repeated"),
        (start + b'{"action": "allow", "scope": null}}', (422, "invalid_answer"), "null"),
        (start + b'{"action": "allow", "extra": "hunter2"}}', (422, "invalid_answer"), "extra"),
        (start + b'{"action": "deny", "reason": "\\ud800"}}', (422, "invalid_answer"), "answer"),
        (start + b"[" * MAX_NESTING + b"]" * MAX_NESTING + b"}", (422, "invalid_answer"), "nested"),
        (b"[" * 500_000, (422, "invalid_answer"), "nested"),
        (allow + b', "operationId": ["hunter2"]}', (400, "invalid_request"), "operationId"),
        (allow + b', "by": "hunter2"}', (400, "invalid_request"), "by"),
        (b'"hunter2"', (400, "invalid_request"), "body"),
        (allow + b" " * MAX_BODY_BYTES + b"}", (413, "too_large"), "2 MiB"),
        (iter([allow, b" " * MAX_BODY_BYTES, b"}"]), (413, "too_large"), "2 MiB"),
    ]:
        reply = server.http.post("/api/prompts/answer", content=body, headers=JSON)
        assert refusal_of(reply) == expected
        assert cause in reply.text and "hunter2" not in reply.text
    assert "Content-Type" in server.http.post("/api/prompts/answer", content=allow + b"}").text
    assert not asked.future.done()
    saved_with_a_mark = b"\xef\xbb\xbf" + allow + b"}\r\n"
    assert server.http.post("/api/prompts/answer", content=saved_with_a_mark, headers=JSON).status_code == 200


_TEXT = st.text(max_size=4) | st.sampled_from(["\x00", "\ud800", "nan_x", "9" * 30, "-1", "allow", "tmux "])
_VALUE = st.recursive(st.none() | st.integers() | st.floats() | _TEXT, st.lists, max_leaves=3)
_BODIES = {
    "/api/prompts/answer": ["identity", "answer", "operationId"],
    "/api/forms/submit": ["identity", "values", "operationId"],
    "/api/sessions/steer": ["messageId", "text"],
    "/api/sessions/stop": ["operationId", "messageId"],
}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(sorted(_BODIES)), st.lists(_TEXT | _VALUE, min_size=3, max_size=3), _TEXT)
def test_no_odd_value_makes_the_server_fail(server, owner, path, values, text):
    body = json.dumps(dict(zip(_BODIES[path], values, strict=False)))
    text = text.encode(errors="replace").decode()
    replies = [
        server.http.post(path, content=body, headers=JSON, params={"sessionId": owner.id}),
        server.http.get("/api/prompts", params={"after": text}),
        server.http.get("/api/sessions/snapshot", params={"sessionId": text, "messageId": text}),
    ]
    assert all(reply.status_code < 500 for reply in replies)
