"""With only a server running, a parked call is announced, answered over HTTP, and timed out."""

import json
from concurrent.futures import Future

from support import eventually
from support.http_proxy import Proxy
from support.server import Server


def test_a_server_alone_looks_after_parked_calls(local, home):
    received = Future()

    def receive(exchange):
        received.done() or received.set_result(exchange.body.decode())
        exchange.reply(200)

    with Proxy(None) as receiver:
        receiver.rules["/hook"] = [receive]
        address = receiver.url.replace("http", "json") + "/hook"
        (home / "settings.json").write_text(json.dumps({"plugins": {"apprise": {"urls": [address]}}}))
        with Server() as server:
            eventually(lambda: any(each.state == "running" for each in local.person.services.statuses()))
            local.run()
            (prompt,) = server.http.get("/api/prompts").json()["items"]
            assert f"#prompt={prompt['ref']}" in received.result(60)
            answer = {"identity": prompt["identity"], "answer": {"action": "allow"}}
            assert server.http.post("/api/prompts/answer", json=answer).json()["state"] == "answered"
            local.run(key="late", timeout=0.1)
            eventually(lambda: local.published() == ["timed_out"])
    assert local.run().resolution == "user_approved"
