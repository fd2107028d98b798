"""Every route and stream of the server, walked with a token that is limited to another tenant."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from types import SimpleNamespace

import pytest
from fastapi.routing import iter_route_contexts
from starlette.testclient import TestClient

from permission_system import Answer, Refusal
from permission_system.ledger.stream import MODELS
from permission_system.server.contexts import InjectedContext, InjectedScope
from permission_system.server.event_streams import EventStreams
from permission_system.server.running import create_app
from permission_system.server.tokens import Tokens
from support import eventually
from support.gating import bash, gate
from support.keyed import shop
from support.ledgers import url
from support.server import Server
from support.serving import refusal_of, remote_environment, remote_system

__all__ = ["shop", "url"]

RULES = {"*": "ask", "ping": "allow"}
FIELDS = [{"key": "sure", "kind": "confirm"}]
ALLOW = {"action": "allow"}

# Each route of the application must be in exactly one of these.
WITHOUT_DATA = {"GET /api/capabilities", "GET /api/openapi.json", "HEAD /api/openapi.json", "MOUNT /"}
OF_THE_CALLER = {"GET /api/me", "POST /api/sign-in", "DELETE /api/sign-in"}
CLOSED = {"GET /api/away", "POST /api/away", "GET /api/decisions/causes", "POST /api/terminals/send"}
STREAMS = {"GET /api/events", "GET /api/stream"}
LISTS = {
    f"GET /api/{path}"
    for path in (
        *("prompts", "prompts/history", "forms", "grants", "decisions", "decisions/search", "decisions/overview"),
        *("sessions", "sessions/activity", "sessions/tickets"),
    )
}
AIMED = {  # at one thing of a customer's
    "GET /api/prompts/{ref}": lambda it: {"path": it.prompt.ref},
    "GET /api/forms/{instance}": lambda it: {"path": it.form.form_instance_id},
    "GET /api/sessions/snapshot": lambda it: {"params": {"sessionId": it.session.id}},
    "GET /api/sessions/ticket": lambda it: {"params": {"sessionId": it.session.id, "messageId": "waits"}},
    "DELETE /api/grants/{id}": lambda it: {"path": it.grant.id},
    "POST /api/prompts/answer": lambda it: {"json": {"identity": it.prompt.identity.to_wire(), "answer": ALLOW}},
    "POST /api/forms/submit": lambda it: {"json": {"identity": it.form.to_wire(), "values": {"sure": True}}},
    "POST /api/forms/dismiss": lambda it: {"json": {"identity": it.other_form.to_wire()}},
    "POST /api/sessions/steer": lambda it: {
        "params": {"sessionId": it.session.id},
        "json": {"messageId": "waits", "text": f"{it.mark} says"},  # a retry, which would get the ticket
    },
    "POST /api/sessions/stop": lambda it: {
        "params": {"sessionId": it.session.id},
        "json": {"operationId": "stop", "turnId": "turn"},
    },
}
OF_AGENTS = {
    "POST /api/asks": lambda id: {
        "sessionId": id,
        "project": "/app",
        "home": "/home",
        "request": {"id": "r", "createdAt": 0, "message": "", "keyed": {"key": "k", "action": "look"}}
        | {"requesterSessionId": id, "requesterAgentName": "a", "targetSessionId": "t"},
    },
    "POST /api/agent/sync": lambda id: {
        "sessionId": id,
        "opening": "o",
        "number": 1,
        "about": {"cwd": "/app", "project": "/app"},
    },
    "POST /api/agent/wait": lambda id: {"sessionId": id, "opening": "over"},
}


def routes_of(app):
    """Also those that the OpenAPI document leaves out, and those that are no HTTP endpoints."""
    return {
        f"{method} {route.path or '/'}"
        for route in iter_route_contexts(app.routes)
        for method in getattr(route, "methods", None) or ["MOUNT"]
    }


def customer(system, tenant, mark):
    """A session with something of every kind, open and settled. Every text has the mark."""
    session = system.session(f"/{mark}", id="order-7", tenant=tenant, agent=mark, ui="inbox")
    session.turn("turn")
    session.authorize("ping", {"from": mark})
    for key in ("settled", "waits"):
        asked = session.authorize(*bash(f"make {mark}-{key}"), key=key, wait=False)
        prompt = system.inbox.find(asked.request_id)
        session.steer(f"{mark} says", message_id=key)
        if key == "settled":
            system.inbox.answer(prompt.identity, Answer.allow("project", [f"make {mark}-{key}"]), by=mark)
            session.authorize(*bash(f"make {mark}-{key}"), key=key, wait=False)
            session.stop(message_id=key)
    form, other_form = (session.publish_form(mark, name, FIELDS).identity for name in ("one", "other"))
    (grant,) = (each for each in system.grants.all() if each.tenant == tenant)
    random = [prompt.ref, form.form_instance_id, other_form.form_instance_id, grant.id]
    return SimpleNamespace(**locals())


def send(http, route, path="", **options):
    method, template = route.split()
    return http.request(method, re.sub("{.*}", path, template), **options)


def listed(http, **params):
    def get(route):
        reply = send(http, route, params=params)
        assert reply.status_code == 200, (route, reply.text)
        return reply.text

    return {route: get(route) for route in LISTS}


def as_if_missing(http, route, victim):
    """The reply to the same request about things that do not exist, in the terms of the real ones."""
    names = {each: each[::-1] for each in victim.random} | {"order-7": "order-0", victim.mark: "nobodys-own"}

    def renamed(text, pairs):
        for old, new in pairs:
            text = text.replace(old, new)
        return text

    reply = send(http, route, **json.loads(renamed(json.dumps(AIMED[route](victim)), names.items())))
    return reply.status_code, renamed(reply.text, zip(names.values(), names, strict=True))


@contextmanager
def following(http, route, **options):
    params = {"channel": list(MODELS)} if route.endswith("stream") else {}
    with http.stream(*route.split(), params=params | options.pop("params", {}), **options) as reply:
        events = (json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:"))
        assert list(next(events)) == ["cursor"]
        yield events


def contents(ledger):
    return [sorted(map(tuple, ledger.rows(f"SELECT * FROM {each}")), key=repr) for each in ("entries", "grants")]


def test_every_route_says_how_it_is_scoped(shop):
    app = create_app(shop.person, EventStreams(shop.person.ledger), None, [])
    walked = [*WITHOUT_DATA, *OF_THE_CALLER, *CLOSED, *STREAMS, *LISTS, *AIMED, *OF_AGENTS]
    assert sorted(walked) == sorted(routes_of(app))


def test_a_new_route_is_closed_to_a_limited_token():
    with gate() as (session, _):
        system, tokens = session.system, Tokens(session.system.ledger)
        app = create_app(system, EventStreams(system.ledger), None, ["testserver"])
        app.router.routes.pop()  # the page, which takes every path
        app.get("/api/bare")(lambda: 1)

        @app.get("/api/both")
        def both(scope: InjectedScope, context: InjectedContext): ...

        @app.get("/api/scoped")
        def scoped(scope: InjectedScope): ...

        def statuses(secret):
            http = TestClient(app, headers={"Authorization": f"Bearer {secret}"})
            return [http.get(f"/api/{path}").status_code for path in ("bare", "both", "scoped")]

        assert statuses(tokens.create("limited", "approver", ["acme"])) == [403, 403, 200]
        assert statuses(tokens.create("unlimited", "approver")) == [200, 200, 200]
        with pytest.raises(Refusal, match="names no tenant"):
            tokens.create("empty", "approver", [])


@pytest.fixture
def server(url):
    with Server(environment={"PERMISSION_SYSTEM_LEDGER": url}) as made:
        yield made
        assert "Traceback" not in made.log


def test_a_limited_token_finds_nothing_of_others_on_any_route(shop, server):
    system = shop.system(RULES)
    tokens = Tokens(system.ledger)
    secret = tokens.create("gloria", "approver", ["globex", "ACME", "acm"])
    token = shop.enter_context(server.client(secret))
    signed_in = shop.enter_context(server.client(token.post("/api/sign-in", json={}).json()["secret"]))
    assert signed_in.get("/api/me").json()["tenants"] == ["ACME", "acm", "globex"]

    with ExitStack() as stack:
        live = [stack.enter_context(following(http, route)) for route in STREAMS for http in (token, signed_in)]
        own = customer(system, "globex", "own-mark")
        alone = listed(token)
        victims = [customer(system, "acme", "acme-mark"), customer(system, None, "plain-mark")]
        server.http.post("/api/away", json={"on": True})
        before = contents(system.ledger)

        for http in (token, signed_in):
            assert listed(http) == alone
            for route in CLOSED:
                assert refusal_of(send(http, route, json={})) == (403, "forbidden")
            for victim in victims:
                for route, aim in AIMED.items():
                    reply = send(http, route, **aim(victim))
                    assert reply.is_error, route
                    assert (reply.status_code, reply.text) == as_if_missing(http, route, victim), route
        for victim in victims:
            assert listed_by(token, "sessionId", victim.session.id) == listed_by(token, "sessionId", "none")
        assert token.get("/api/decisions/search", params={"tenant": "acme"}).json()["items"] == []
        assert contents(system.ledger) == before

        # The same requests do work within the tenant, so it is the limit that refused them.
        assert [route for route, text in alone.items() if own.mark not in text] == []
        assert [route for route, text in listed(server.http).items() if victims[0].mark not in text] == []
        assert [route for route, aim in AIMED.items() if send(signed_in, route, **aim(own)).is_error] == []

        system.session(id="last", tenant="globex").register()
        replayed = [
            stack.enter_context(following(token, "GET /api/events", headers={"Last-Event-ID": "0"})),
            stack.enter_context(following(token, "GET /api/stream", params={"after": "beginning"})),
        ]
        for events in (*live, *replayed):
            heard = list(takewhile(lambda event: event["sessionId"] != "tenant:globex/last", events))
            assert {event["tenant"] for event in heard} == {"globex"}
            assert {"grants:changed", "prompts:opened", "forms:published"} <= {event["channel"] for event in heard}
    assert signed_in.delete("/api/sign-in").status_code == 204
    walk_as_agent(shop, server, tokens)


def listed_by(http, name, value):
    routes = LISTS - {"GET /api/decisions", "GET /api/grants", "GET /api/sessions", "GET /api/sessions/activity"}
    return {route: send(http, route, params={name: value}).json() for route in routes}


def walk_as_agent(shop, server, tokens):
    http = shop.enter_context(server.client(tokens.create("bot", "agent", ["globex", "initech"])))
    for route, body in OF_AGENTS.items():
        for id in ("tenant:acme/order-7", "order-7"):
            assert refusal_of(send(http, route, json=body(id))) == (403, "forbidden"), route
        assert send(http, route, json=body("tenant:globex/order-7")).status_code == 200, route
    for route in (*CLOSED, *STREAMS, *LISTS, *AIMED):
        assert refusal_of(send(http, route, path="x", json={})) == (403, "forbidden"), route
    mixed = OF_AGENTS["POST /api/asks"]("tenant:globex/order-7") | {"sessionId": "tenant:initech/order-7"}
    assert refusal_of(http.post("/api/asks", json=mixed)) == (400, "invalid_request")


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_remote_agents_keep_to_their_tenants(shop, server):
    tokens = Tokens(shop.person.ledger)
    shared, single = (
        remote_environment(server.url, tokens.create(*each)) for each in (("web", "agent"), ("bot", "agent", ["acme"]))
    )
    with ThreadPoolExecutor() as pool, remote_system() as system:
        acme, globex = (system.session(id="order-7", tenant=each, environment=shared) for each in ("acme", "globex"))
        asked = pool.submit(acme.child("helper").authorize, *bash("make"))
        (prompt,) = eventually(lambda: shop.inbox.pending().items)
        assert prompt.tenant == "acme"
        shop.inbox.answer(prompt.identity, Answer.allow("project"), by="ada")
        assert asked.result(60)
        resolutions = [each.authorize(*bash("make"), key="k", wait=False).resolution for each in (acme, globex)]
        assert resolutions == ["project_approved", "pending"]

        unnamed = system.session(id="order-7", environment=single)
        unnamed.publish_form("deploy", "main", FIELDS)
        assert unnamed.authorize(*bash("make"), key="k", wait=False).resolution == "pending"
        assert [each.tenant for each in shop.inbox.pending().items] == ["globex", "acme"]
        assert [each.tenant for each in eventually(lambda: shop.person.forms.pending().items)] == ["acme"]
        refused = system.session(tenant="globex", environment=single).authorize(*bash("make"))
        assert "only for sessions with one of the tenants acme" in refused.reason
