"""Requests that take their time: a token is revoked meanwhile, or the rest never comes."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvicorn

from permission_system.server import running
from support import eventually
from support.serving import answer


def head(path, secret, body):
    fields = f"Authorization: Bearer {secret}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nExpect: 100-continue\r\n{fields}\r\n\r\n".encode()


@pytest.mark.parametrize(
    ("path", "role"),
    [("/api/prompts/answer", "approver"), ("/api/terminals/send", "approver"), ("/api/asks", "agent")],
)
def test_token_revoked_between_headers_and_body_is_refused(server, owner, path, role):
    (name, secret), asked = owner.token(role), owner.ask()
    body = json.dumps({"identity": asked.prompt.identity.to_wire(), "answer": {"action": "allow"}}).encode()
    with socket.create_connection(("127.0.0.1", server.port), 30) as slow, slow.makefile("rb") as replies:
        slow.sendall(head(path, secret, body))
        assert b"100" in replies.readline() + replies.readline()  # the token was accepted
        owner.tokens.revoke(name)
        slow.sendall(body)
        assert b"401" in replies.readline()
    assert not asked.future.done()


def test_token_revoked_while_its_answer_waits_for_the_ledger_is_refused(server, owner):
    (name, secret), asked = owner.token("approver"), owner.ask()
    with server.client(secret) as ada, ThreadPoolExecutor() as thread:
        with owner.ledger.write() as transaction:  # until it commits, every read still finds the token
            transaction.run("DELETE FROM tokens WHERE name = :name", name=name)
            reply = thread.submit(answer, ada, asked.prompt.to_wire())
            for _ in range(20):  # each takes the path of the answer, so that by now it has been let in
                assert ada.get("/api/me").status_code == 200
        assert reply.result(30).status_code == 401
    assert not asked.future.done()


async def echo_length(scope, receive, send):
    length, message = 0, {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        length += len(message.get("body", b""))
    await asyncio.sleep(float(scope["path"][1:] or 0))
    await send({"type": "http.response.start", "status": 200, "headers": [(b"connection", b"close")]})
    await send({"type": "http.response.body", "body": b"%d bytes" % length})


@pytest.fixture
def impatient(monkeypatch):
    """The address of a server with our protocol, and a short limit."""
    monkeypatch.setattr(running, "STALL_SECONDS", 0.3)
    config = uvicorn.Config(echo_length, http=running.ClosesStalledRequests, lifespan="off", log_config=None)
    web_server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as thread:
        thread.submit(web_server.run, [listener])
        yield listener.getsockname()
        web_server.should_exit = True


POST = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n\r\n"


def rest_of(connection):
    try:
        return connection.makefile("rb").read()
    except ConnectionResetError:
        return b""


@pytest.mark.parametrize("sent", [b"", b"GET / HTTP/1.1\r\nHo", POST + b"{"])
def test_stalled_request_is_closed(impatient, sent):
    with socket.create_connection(impatient, 30) as stalled:
        stalled.sendall(sent)
        assert rest_of(stalled) == b""


def test_trickle_does_not_keep_a_request_open(impatient):
    with socket.create_connection(impatient, 30) as slow, pytest.raises(ConnectionError):
        slow.sendall(POST)
        eventually(lambda: slow.sendall(b" "))


def test_reply_may_take_longer_than_a_request_may(impatient):
    with socket.create_connection(impatient, 30) as patient:
        patient.sendall(b"GET /0.7 HTTP/1.1\r\nHost: a\r\n\r\n")
        assert b"0 bytes" in rest_of(patient)
