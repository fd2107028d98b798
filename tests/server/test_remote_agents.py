import json
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest

from permission_system import PermissionSystem, Policy
from permission_system.concurrency import in_background
from permission_system.events.audit import read_entries
from support import eventually
from support.http_proxy import Proxy, self_signed
from support.serving import PUSH, answer, only_prompt, pending, remote_environment, remote_system

AGENT = """
import subprocess, sys, os
from permission_system import PermissionSystem, Policy
with PermissionSystem(Policy.from_dict({"permission": {"*": "ask"}})) as system, system.session() as session:
    if sys.argv[1:] == ["parent"]:
        subprocess.run([*sys.orig_argv[:-1]], env={**os.environ, **session.child_env("reviewer")})
    else:
        print(session.authorize("bash", {"command": "git push"}).resolution)
"""


@pytest.fixture
def token(owner):
    return owner.token("agent")


@pytest.fixture
def system(token, tmp_path, monkeypatch):
    """The agent's machine: it has a home of its own."""
    monkeypatch.setenv("PERMISSION_SYSTEM_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HOME", "/srv/elsewhere")
    with remote_system() as made:
        yield made


@pytest.fixture
def connect(server, system, token):
    def open_session(secret=token[1], url=server.url, cwd="/srv/elsewhere/app", **options):
        return system.session(cwd, environment=remote_environment(url, secret), **options)

    return open_session


def push(session):
    return in_background(session.authorize, "bash", PUSH)


def answered(server, session, **given):
    deciding = push(session)
    eventually(lambda: deciding.done() or (pending(server) and answer(server.http, only_prompt(server), **given)))
    return deciding.result().resolution


def test_a_remote_ask_is_answered_in_the_inbox_and_logged_on_both_machines(server, owner, connect, token, tmp_path):
    approver, secret = owner.token("approver")
    session = connect()
    deciding = in_background(lambda: session.authorize("bash", PUSH, call_id="call-1"))
    prompt = only_prompt(server)
    assert (prompt["agent"], prompt["project"], prompt["question"]["input"]) == (token[0], session.cwd, PUSH)
    with server.client(secret) as http:
        answer(http, prompt, action="deny", reason="Open a pull request")
    decision = deciding.result()
    assert (decision.resolution, decision.reason) == ("user_denied", "Open a pull request")
    (there,), (here,) = server.http.get("/api/decisions?limit=1").json(), read_entries()
    assert (there["sessionId"], there["decidedBy"]) == (f"{token[0]}:{session.id}", approver)
    assert (here.request_id, here.decided_by) == (there["requestId"], approver)
    assert (here.call_id, there["callId"]) == ("call-1", "call-1")
    assert not list((tmp_path / "home").rglob("ledger*"))


@pytest.mark.parametrize(
    ("tool", "input"),
    [
        ("bash", {"command": "cd infra && terraform destroy -auto-approve"}),
        ("read", {"path": "vault/key"}),
        ("read", {"path": "/srv/elsewhere/app/notes/diary"}),
        ("read", {"path": "/srv/elsewhere/other/file"}),
    ],
)
def test_the_servers_denies_bind_with_paths_relative_to_the_agents_project_and_home(connect, tool, input):
    assert connect().authorize(tool, input).resolution == "policy_deny"


@pytest.mark.parametrize("path", ["a.py", "/srv/elsewhere/app/a.py", "~/app/a.py"])
def test_a_file_in_the_agents_project_is_not_outside_it_for_the_server(server, connect, path):
    deciding = in_background(connect().authorize, "write", {"path": path, "content": "é\u2028"})
    prompt = only_prompt(server)
    assert [ask["surface"] for ask in prompt["question"]["asks"]] == ["write"]
    answer(server.http, prompt)
    assert deciding.result().resolution == "user_approved"


def test_a_project_file_on_the_servers_machine_is_not_the_agents(server, connect, tmp_path):
    (tmp_path / ".permission-system").mkdir()
    (tmp_path / ".permission-system/policy.json").write_text("not a policy")
    assert answered(server, connect(cwd=tmp_path)) == "user_approved"


def test_a_session_grant_serves_that_session_alone(server, owner, connect):
    session = connect(id="same")
    assert answered(server, session, action="allow", scope="session") == "user_approved_for_session"
    assert answered(server, session, action="deny") == "session_approved"
    assert answered(server, session.child("reviewer"), action="deny") == "user_denied"
    assert answered(server, connect(id="same"), action="deny") == "user_denied"
    assert answered(server, connect(owner.token("agent")[1], id="same"), action="deny") == "user_denied"


def test_a_project_grant_serves_that_token_in_that_project_until_it_is_revoked(server, owner, connect, token):
    assert answered(server, connect(), action="allow", scope="project") == "user_approved_for_project"
    assert answered(server, connect(), action="deny") == "project_approved"
    for other in (connect().child(), connect(cwd="/srv/other"), connect(owner.token("agent")[1])):
        assert answered(server, other, action="deny") == "user_denied"
    (grant,) = [each for each in server.http.get("/api/grants").json() if token[0] in each["project"]]
    assert grant["project"] == f"{token[0]}:/srv/elsewhere/app"
    server.http.delete(f"/api/grants/{grant['id']}")
    assert answered(server, connect(), action="deny") == "user_denied"


def start_agent(server, token, folder, *arguments):
    environment = os.environ | remote_environment(server.url, token[1]) | {"PERMISSION_SYSTEM_HOME": str(folder / "h")}
    command = [sys.executable, "-c", AGENT, *arguments]
    return subprocess.Popen(command, env=environment, cwd=folder, stdout=subprocess.PIPE, text=True)


def test_a_remote_agents_subagent_process_asks_through_it(server, token, tmp_path):
    with start_agent(server, token, tmp_path, "parent") as agent:
        prompt = only_prompt(server)
        answer(server.http, prompt)
        assert (prompt["agent"], agent.stdout.read()) == ("reviewer", "user_approved\n")


def test_a_dead_agents_prompt_is_withdrawn(server, token, tmp_path):
    with start_agent(server, token, tmp_path) as agent:
        prompt = only_prompt(server)
        agent.kill()
    eventually(lambda: not pending(server))
    assert answer(server.http, prompt).status_code == 409


def test_closing_the_session_withdraws_its_ask(server, connect):
    session = connect()
    deciding = push(session)
    only_prompt(server)
    session.close()
    assert deciding.result().resolution == "cancelled"
    eventually(lambda: not pending(server))


def test_revoking_the_token_ends_its_waiting_ask(server, owner, connect, token):
    session = connect()
    deciding = push(session)
    only_prompt(server)
    owner.tokens.revoke(token[0])
    assert (deciding.result().allowed, deciding.result().reason) == (False, "The token was revoked.")
    eventually(lambda: not pending(server))
    assert "revoked" in session.authorize("bash", PUSH).reason


def test_a_wrong_setting_denies_and_names_the_cause(server, connect):
    for session, cause in [
        (connect(""), "PERMISSION_SYSTEM_TOKEN"),
        (connect("two\nlines"), "PERMISSION_SYSTEM_TOKEN"),
        (connect("pst_wrong"), "unknown"),
        (connect(server.token), "agent's token"),
        (connect(url=server.url.removeprefix("http://")), "PERMISSION_SYSTEM_SERVER"),
    ]:
        decision = session.authorize("bash", PUSH)
        assert decision.resolution == "confirmation_unavailable" and cause in decision.reason


def test_only_asks_leave_the_agents_machine(server, token):
    with Proxy(server) as proxy, PermissionSystem(Policy.from_dict({"permission": {"*": "allow"}})) as system:
        assert system.session(environment=remote_environment(proxy.url, token[1])).authorize("bash", PUSH)
        assert proxy.seen == []


_FOR_ANOTHER_CALL = {"approved": True, "state": "approved", "responderSessionId": "s", "resolution": "user_approved"}


@pytest.mark.parametrize(
    ("status", "body"),
    [(200, "<html>"), (200, "data: {}\n\n"), (200, f"data: {json.dumps(_FOR_ANOTHER_CALL)}\n\n"), (502, "[]")],
)
def test_a_reply_that_is_not_the_answer_to_this_call_never_allows(server, connect, status, body):
    with Proxy(server) as proxy:
        proxy.rules["/api/asks"] = [lambda exchange: exchange.reply(status, body.encode())]
        assert connect(url=proxy.url).authorize("bash", PUSH).resolution in ("confirmation_unavailable", "gate_error")


def test_a_dropped_connection_denies_and_withdraws(server, connect):
    with Proxy(server) as proxy:
        deciding = push(connect(url=proxy.url))
        only_prompt(server)
        eventually(lambda: proxy.streams)
        proxy.cut_streams()
        assert deciding.result().resolution == "confirmation_unavailable"
    eventually(lambda: not pending(server))


def test_nobody_waits_past_their_deadline_for_a_silent_server(server, token):
    with Proxy(server) as proxy, remote_system(forwardingTimeoutMs=100) as system:
        proxy.rules["/api/asks"] = [lambda exchange: exchange.rfile.read()]
        session = system.session(environment=remote_environment(proxy.url, token[1]))
        assert session.authorize("bash", PUSH).resolution == "timed_out"


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_an_ask_passes_a_tls_proxy_only_if_its_certificate_is_trusted(server, connect, tmp_path, monkeypatch):
    with Proxy(server, self_signed(tmp_path)) as proxy:
        session = connect(url=proxy.url)
        assert "certificate" in session.authorize("bash", PUSH).reason
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert answered(server, session) == "user_approved"


def test_more_agents_than_any_pool_has_threads_wait_on_connections_that_are_never_idle(server, connect):
    with Proxy(server) as proxy:
        sessions = [connect(url=proxy.url), *(connect() for _ in range(99))]
        deciding = list(map(push, sessions))
        eventually(lambda: len(pending(server)) == 100)
        eventually(lambda: any(chunk.startswith(b": ping") for chunk in proxy.chunks))
        assert all(reply.is_success for reply in map(partial(answer, server.http), pending(server)))
        assert {each.result().resolution for each in deciding} == {"user_approved"}


def test_the_server_reads_none_of_its_own_files_for_a_remote_write(server, connect, tmp_path):
    (tmp_path / "notes.txt").write_text("the server's own")
    with connect(cwd=tmp_path) as session:
        in_background(session.authorize, "write", {"path": "notes.txt", "content": "new"})
        assert only_prompt(server)["question"]["changes"] == []


def test_two_tokens_approve_a_remote_agents_edited_call(server, owner, connect):
    (ada, hers), (bob, his) = owner.token("approver"), owner.token("approver")
    session = connect(policy=Policy.from_dict({"permission": {"bash": {"action": "ask", "approvers": 2}}}))
    deciding = in_background(lambda: session.authorize("bash", PUSH, can_edit=True, can_note=True))
    edit = {"command": "git push origin topic", "id": 2**70 + 1}
    with server.client(hers) as first, server.client(his) as second:
        answer(first, only_prompt(server), action="allow", input=edit)
        prompt = only_prompt(server)
        assert answer(first, prompt, action="allow").json()["state"] == "pending"
        assert answer(first, prompt, action="allow", by=bob).status_code == 422
        answer(second, prompt, action="allow", note="Go")
    decision = deciding.result(60)
    assert (decision.input, decision.note, decision.approvers) == (edit, "Go", (ada, bob))


def test_an_agent_that_shares_its_home_with_the_server_is_logged_once(server, token):
    with remote_system() as system:
        session = system.session(environment=remote_environment(server.url, token[1]))
        assert answered(server, session, action="allow") == "user_approved"
    assert len([entry for entry in read_entries() if entry.session_id.endswith(session.id)]) == 1
