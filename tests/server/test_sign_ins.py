"""Browsers' sign-ins."""

from permission_system.server.tokens import MOST_SIGN_INS, digest_of
from support.serving import refusal_of


def sign_in(server, token, **body):
    with server.client(token) as http:
        return http.post("/api/sign-in", json=body).json()["secret"]


def holder(server, secret):
    with server.client(secret) as http:
        return http.get("/api/me").json().get("name")


def test_signing_out_ends_that_sign_in_and_its_stream_alone(server):
    ours, theirs = sign_in(server, server.token), sign_in(server, server.token)
    with server.client(ours) as http, http.stream("GET", "/api/stream") as stream:
        lines = stream.iter_lines()
        next(lines)
        assert http.delete("/api/sign-in").status_code == 204
        list(lines)
    assert [holder(server, each) for each in (ours, theirs, server.token)] == [None, "local", "local"]


def test_a_browser_keeps_its_sign_in_for_the_same_token_and_loses_it_for_another(server, owner):
    (name, token), first = owner.token("approver"), sign_in(server, server.token)
    assert sign_in(server, server.token, previous=first) == first
    second = sign_in(server, token, previous=first)
    assert [holder(server, each) for each in (first, second)] == [None, name]
    owner.tokens.revoke(name)
    owner.tokens.create(name, "approver")
    assert holder(server, second) is None


def test_only_an_approvers_token_signs_in_and_only_a_sign_in_signs_out(server, owner):
    with server.client(sign_in(server, server.token)) as http, server.client(owner.token("agent")[1]) as agent:
        assert refusal_of(http.post("/api/sign-in", json={})) == (400, "invalid_request")
        assert refusal_of(agent.post("/api/sign-in", json={})) == (403, "forbidden")
    assert refusal_of(server.http.delete("/api/sign-in")) == (400, "invalid_request")


def test_a_sign_in_of_a_replaced_local_token_is_refused(server, owner):
    assert holder(server, owner.tokens.sign_in(digest_of("pst_the_local_token_of_yesterday"))) is None


def test_the_oldest_sign_in_makes_room(server, owner):
    name, token = owner.token("approver")
    first, second, *_ = (owner.tokens.sign_in(digest_of(token)) for _ in range(MOST_SIGN_INS + 1))
    assert [holder(server, each) for each in (first, second)] == [None, name]
