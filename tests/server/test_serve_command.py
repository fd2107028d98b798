import json
import os
import shutil
import signal
from concurrent.futures import Future

import pytest

from permission_system.client import Client
from permission_system.concurrency import in_background
from permission_system.inbox.forms import publish_form
from support import cli, eventually
from support.http_proxy import Proxy
from support.ledgers import postgres
from support.server import Server
from support.serving import (
    PUSH,
    OwningAgent,
    answer,
    only_prompt,
    pending,
    refusal_of,
    remote_environment,
    remote_system,
)
from support.stand_in import StandIn, pasted
from support.tmux import Tmux


def test_stopping_or_killing_the_server_denies_what_waits_and_the_token_survives(home):
    with Server() as server, OwningAgent() as owner, remote_system() as system:
        token, session = (
            server.token,
            system.session(environment=remote_environment(server.url, owner.token("agent")[1])),
        )
        assert server.link == f"http://127.0.0.1:{server.port}/#token={token}"
        assert (home / "state/token").stat().st_mode & 0o777 == 0o600

        deciding = in_background(session.authorize, "bash", PUSH)
        only_prompt(server)
        server.kill()
        assert deciding.result().resolution == "confirmation_unavailable"
        assert session.authorize("bash", PUSH).resolution == "confirmation_unavailable"

        server.start()
        assert (server.token, pending(server)) == (token, [])
        deciding = in_background(session.authorize, "bash", PUSH)
        only_prompt(server)
        with Client(server.url) as client, client.events():
            form = publish_form(owner.owned, "stuck", "main", [{"key": "a"}], on_submit=lambda _: deciding.result())
            in_background(client.submit, form.identity, {})
            eventually(lambda: client.form(form.form_instance_id).state == "submitting")
            server.process.send_signal(signal.SIGINT)
            assert server.process.wait(20) == 0
        assert (deciding.result().allowed, server.log) == (False, "")


def test_a_port_in_use_is_reported(server):
    done = cli("serve", "--port", server.port)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"port {server.port}: Address already in use" in done.stderr


def test_tokens_are_created_listed_and_revoked_and_only_digests_are_kept(server):
    secret = cli("tokens", "create", "zoë@example.com", "--role", "approver").stdout.strip()
    with server.client(secret) as http:
        assert http.get("/api/me").json() == {"name": "zoë@example.com", "role": "approver"}
        assert "zoë@example.com" in [token["name"] for token in json.loads(cli("tokens", "list", "--json").stdout)]
        assert not any(secret.encode() in file.read_bytes() for file in server.home.rglob("*") if file.is_file())
        assert cli("tokens", "revoke", "zoë@example.com").returncode == 0
        assert http.get("/api/me").status_code == 401


def test_a_token_name_must_be_plain_and_new(owner):
    taken, _ = owner.token("agent")
    for name, cause in [(taken, "already"), ("a:b", "letters"), ("", "letters"), ("Policy", "reserved")]:
        with pytest.raises(Exception, match=cause):
            owner.tokens.create(name, "agent")
    with pytest.raises(Exception, match="no token"):
        owner.tokens.revoke("never-made")


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
def test_a_terminal_send_reaches_an_agent_and_never_its_dialog(tmp_path):
    agent = StandIn(tmp_path)
    with Tmux() as tmux:
        pane = tmux.start(*agent.argv)
        with Server(environment={"TMUX": f"{tmux.socket},1,0"}) as server, Client(server.url) as client:
            assert agent.pid
            assert client.send_to_terminal("tmux", pane.id, "Run the tests").sent
            agent.show("\nPermission required\n[y] allow once")
            pane.wait_for("allow once")
            assert client.send_to_terminal("tmux", pane.id, "y").status == "permission"
            assert agent.received() == pasted("Run the tests")
            for body, refused in [
                ({"target": "%999", "text": "Hello"}, (404, "not_found")),
                ({"target": pane.id, "text": "x" * 2_000_000}, (400, "invalid_request")),
            ]:
                assert refusal_of(server.http.post("/api/terminals/send", json=body)) == refused


def test_servers_on_one_postgresql_ledger_share_tokens_prompts_events_and_grants(tmp_path):
    url = postgres().new_database()

    def on_machine(name):
        environment = {"PERMISSION_SYSTEM_LEDGER": url, "PERMISSION_SYSTEM_HOME": str(tmp_path / name)}
        return Server("--named-tokens-only", environment=environment)

    with OwningAgent(url) as owner, on_machine("a") as one, on_machine("b") as other, remote_system() as system:
        (approver, secret), (_, agents) = owner.token("approver"), owner.token("agent")
        assert one.token is None and not os.path.exists(tmp_path / "a/state/token")
        sessions = [system.session(environment=remote_environment(each.url, agents)) for each in (one, other)]
        with Client(other.url, secret) as client, client.events() as events, other.client(secret) as http:
            deciding = in_background(sessions[0].authorize, "bash", PUSH)
            opened = next(event for event in events if event.channel == "prompts:opened")
            answer(http, client.prompt(opened.payload["promptId"]).to_wire(), action="allow", scope="project")
            assert (deciding.result().allowed, deciding.result().decided_by) == (True, approver)
            assert sessions[1].authorize("bash", PUSH).resolution == "project_approved"
            for odd in ("prompts/%00", "forms/%00", "sessions/snapshot?sessionId=%00", "prompts?after=1_%00"):
                assert http.get(f"/api/{odd}").status_code in (400, 404)

            postgres().stop()
            try:
                assert refusal_of(http.get("/api/prompts")) == (503, "unavailable")
                assert sessions[0].authorize("bash", PUSH).resolution == "confirmation_unavailable"
            finally:
                postgres().start()
            ref = owner.ask().prompt.ref
            assert next(event for event in events if event.payload.get("promptId") == ref).channel == "prompts:opened"


def test_the_servers_notification_plugins_tell_of_a_remote_ask(home):
    received = Future()

    def receive(exchange):
        received.set_result(exchange.body.decode())
        exchange.reply(200)

    with Proxy(None) as receiver:
        receiver.rules["/hook"] = [receive]
        address = receiver.url.replace("http", "json") + "/hook"
        (home / "settings.json").write_text(json.dumps({"plugins": {"apprise": {"urls": [address]}}}))
        with Server() as server, OwningAgent() as owner, remote_system() as system:
            session = system.session(environment=remote_environment(server.url, owner.token("agent")[1]))
            in_background(session.authorize, "bash", PUSH)
            text = received.result(30)
            assert "git push" in text and f"#prompt={only_prompt(server)['ref']}" in text
            assert server.token not in text
