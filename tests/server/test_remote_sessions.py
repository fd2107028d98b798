"""Remote agents' turns, messages, Stop, questions and forms, through the shared server."""

import asyncio
import json
import os
import random
import subprocess
import sys
from contextlib import closing
from functools import partial

import pytest
from pydantic import BaseModel

from permission_system import PermissionSystem, Policy
from permission_system.concurrency import in_background
from permission_system.errors import GuardConflict, LedgerError, Refusal
from permission_system.gate.inquiries import Unanswered
from permission_system.inbox.form_models import Reply
from permission_system.inbox.forms import Forms
from permission_system.inbox.models import Answer, McpQuestion, PlanQuestion
from permission_system.inbox.prompts import Inbox
from permission_system.ledger import journal
from permission_system.steering.client import Steering
from permission_system.testing import EventRecorder
from support import eventually
from support.hooks import ScriptedHost, denial, end_residents
from support.http_proxy import Proxy, lose_reply, lose_request
from support.serving import PUSH, remote_environment

SYNC = "/api/agent/sync"
RULES = {"permission": {"*": "ask", "bash": {"*": "ask", "echo *": "allow"}}}
GO = {"title": "Go?", "fields": [{"key": "go", "kind": "confirm"}]}


def forward(exchange):
    exchange.forward()


class Site:
    """An agent's machine, with a home of its own and a proxy on the way to the server, and a person at the server."""

    def __init__(self, owner, proxy, system):
        self.owner, self.proxy, self.system = owner, proxy, system
        self.name, self.secret = owner.token("agent")
        self.inbox, self.forms, self.steering = Inbox(owner.ledger), Forms(owner.ledger), Steering(owner.ledger)
        self.id = f"{self.name}:s"

    def session(self, secret=None, **options):
        environment = remote_environment(self.proxy.url, secret or self.secret)
        return self.system.session(environment=environment, **{"id": "s", **options})

    def listed(self):
        return {each.session_id: each for each in self.steering.sessions() if self.name in each.session_id}

    def prompt(self, session_id=None):
        (prompt,) = eventually(lambda: self.inbox.pending(session_id=session_id or self.id).items)
        return prompt

    def steer(self, text, **options):
        return self.steering.steer(self.id, text, **options)

    def fate(self, ticket):
        return self.steering.ticket(self.id, ticket.message_id).state

    def go_down(self):
        self.proxy.blocked |= {SYNC, "/api/agent/wait"}

    def come_back(self):
        self.proxy.blocked.clear()


@pytest.fixture
def site(server, owner, tmp_path, monkeypatch):
    monkeypatch.setenv("PERMISSION_SYSTEM_HOME", str(home := tmp_path / "home"))
    with Proxy(server) as proxy, PermissionSystem(Policy.from_dict(RULES), installed_plugins=False) as system:
        yield Site(owner, proxy, system)
    assert not list(home.rglob("ledger*"))


def test_a_session_is_listed_with_its_turns_until_it_closes(site):
    cursor, session = journal.head(site.owner.ledger), site.session(agent="builder")
    with session.turn("first"):
        listed = site.listed()[site.id]
        assert (listed.agent, listed.turn_id, listed.turn_state) == ("builder", "first", "running")
        assert session.guard() == listed.guard
    assert site.listed()[site.id].turn_state == "idle"
    session.close()
    assert site.listed() == {}
    told = [each.channel for each in journal.read(site.owner.ledger, cursor).events if each.session_id == site.id]
    assert [each.rpartition("_")[2].rpartition(":")[2] for each in told if each != "sessions:changed"] == [
        *("started", "started", "ended", "ended")
    ]


def test_a_call_that_a_rule_settles_makes_no_request_even_in_a_turn(site):
    session = site.session()
    session.turn()
    before = site.proxy.seen.count(f"POST {SYNC}")
    assert session.authorize("bash", {"command": "echo hi"})
    assert site.proxy.seen.count(f"POST {SYNC}") == before
    assert "POST /api/asks" not in site.proxy.seen


def test_a_message_starts_a_turn_and_is_admitted_once(site):
    session, heard = site.session(), EventRecorder(site.system)
    session.register()
    assert not session.wait_for_input(0)
    ticket = site.steer("Use pnpm")
    assert session.wait_for_input(30)
    turn = session.turn()
    assert turn.id == ticket.started_turn_id
    guard = site.steering.guard(site.id)
    turn.nack(*turn.lease())
    (leased,) = turn.lease()
    assert (leased.text, turn.lease()) == ("Use pnpm", [])
    turn.ack(leased)
    assert site.steering.ticket(site.id, ticket.message_id).turn_id == turn.id
    assert heard.wait_for("steering:message_admission").state == "admitted"
    with pytest.raises(GuardConflict):
        site.steer("Too late", guard=guard)


@pytest.mark.parametrize("seed", range(2))
def test_whatever_is_lost_on_the_way_each_message_is_stored_and_admitted_once(site, seed):
    chance, session, tickets, stored = random.Random(seed), site.session(), [], []
    turn = session.turn()
    site.proxy.rules[SYNC] = chance.choices([lose_request, lose_reply, forward], [1, 1, 6], k=1000)

    def take():
        turn.ack(*(leased := turn.lease()))
        stored.extend(each.text for each in leased)

    for number in range(30):
        match chance.choice(["steer", "steer", "take", "take", "give back", "drop", "context", "turn"]):
            case "steer":
                tickets.append(site.steer(str(number), placement=chance.choice(["current_turn", "next_turn"])))
            case "take":
                take()
            case "give back":
                turn.nack(*turn.lease())
            case "context":
                turn.context_changed()
            case what:
                if what == "drop":
                    turn.lease()
                turn = session.turn()
    turn = session.turn()
    eventually(lambda: take() or {site.fate(each) for each in tickets} == {"admitted"})
    assert sorted(stored) == sorted(each.text for each in tickets)


def test_what_happens_while_the_server_is_out_of_reach_is_made_up_for(site):
    session = site.session()
    turn = session.turn()
    stored = site.steer("stored")
    leased = turn.lease()
    unseen = site.steer("unseen")
    site.proxy.rules[SYNC] = [lose_reply, *[lose_request] * 1000]
    assert turn.lease() == []
    turn.ack(*leased)
    for name in ("second", "third"):
        turn = session.turn(name)
    with pytest.raises(LedgerError, match="connection to the server failed"):
        session.publish_form("plugin", "surface", GO)
    site.proxy.rules[SYNC] = []
    eventually(lambda: site.listed()[site.id].turn_id == "third")
    assert [each.message_id for each in eventually(turn.lease)] == [unseen.message_id]
    assert site.fate(stored) == "admitted"
    assert site.forms.pending(session_id=site.id).items == ()


def test_a_repeated_batch_that_arrives_late_changes_nothing(site, server):
    bodies = []
    site.proxy.rules[SYNC] = [lambda exchange: (bodies.append(exchange.body), exchange.forward())] * 2
    session = site.session()
    session.turn("old").end()
    session.turn("new")
    with server.client(site.secret) as http:
        assert [http.post(SYNC, json=json.loads(body)).status_code for body in bodies] == [200, 200]
    assert site.listed()[site.id].turn_id == "new"


def test_stop_ends_the_turns_call_question_and_form_and_refuses_its_next_call(site):
    session = site.session()
    turn = session.turn()
    form = session.publish_form("plugin", "surface", GO)
    question = in_background(session.prompt, PlanQuestion(plan="Ship it"))
    calls = in_background(lambda: [session.authorize("bash", each) for each in (PUSH, {"command": "echo hi"})])
    eventually(lambda: site.inbox.pending(session_id=site.id).total == 2)
    site.steering.stop(site.id, turn_id=turn.id)
    assert site.inbox.pending(session_id=site.id).total == 0
    assert [each.reason for each in calls.result(30)] == ["The user stopped this turn."] * 2
    assert (question.exception(30).why, form.future.result(30).why) == ("stopped", "stopped")
    turn.end()
    with session.turn():
        assert session.authorize("bash", {"command": "echo hi"})


def test_a_stop_waits_for_an_agent_that_was_out_of_reach(site):
    turn = site.session().turn()
    site.go_down()
    site.steering.stop(site.id, turn_id=turn.id)
    site.come_back()
    eventually(lambda: turn.stopped)


def test_questions_are_answered_time_out_or_say_what_happened(site):
    session = site.session()
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    asked = in_background(session.prompt, McpQuestion(server="db", message="How many?", requested_schema=schema))
    site.inbox.answer(site.prompt().identity, {"action": "accept", "content": {"n": 3}}, by="ada")
    assert asked.result(30).content == {"n": 3}
    with pytest.raises(Unanswered, match="timed_out"):
        session.prompt(PlanQuestion(plan="Ship it"), timeout=0.05)
    asked = in_background(lambda: session.prompt(PlanQuestion(plan="Ship it"), timeout=float("inf")))
    site.prompt()
    eventually(lambda: site.proxy.cut_streams() or asked.done())
    assert asked.exception().why == "unavailable"
    assert "connection to the server" in str(asked.exception())


class Release(BaseModel):
    version: int


def test_a_forms_plugin_declines_and_accepts_on_the_agents_machine(site):
    session, got = site.session(), []

    def on_submit(release):
        got.append(release)
        return release.version > 1 or Reply(accepted=False, fields={"version": "is taken"})

    first, form = (session.publish_form("plugin", "surface", Release, on_submit=on_submit) for _ in range(2))
    assert first.future.result(30).why == "superseded"
    assert [each.identity for each in site.forms.pending(session_id=site.id).items] == [form.identity]
    assert site.forms.submit(form.identity, {"version": "1"}).fields == {"version": "is taken"}
    site.proxy.rules[SYNC] = [lose_reply, forward, lose_reply]
    assert site.forms.submit(form.identity, {"version": "2"}, by="ada").accepted
    assert (form.future.result(30).values, form.future.result().by) == (Release(version=2), "ada")
    assert got == [Release(version=1), Release(version=2)]


def test_a_form_is_dismissed_withdrawn_or_times_out(site):
    session = site.session()
    dismissed, withdrawn = (session.publish_form("plugin", name, GO) for name in "ab")
    late = session.publish_form("plugin", "c", GO, timeout=0.05)
    site.forms.dismiss(dismissed.identity)
    withdrawn.cancel()
    outcomes = [each.future.result(30) for each in (dismissed, withdrawn, late)]
    assert [each.why or each.state for each in outcomes] == ["dismissed", "cancelled", "timed_out"]
    assert site.forms.pending(session_id=site.id).items == ()


def test_a_resumed_run_has_the_grants_that_were_given_while_it_was_down(site):
    def refund(session, key):
        return session.authorize("refund", {"amount": 500}, key=key, wait=False).resolution

    with site.session() as first:
        refund(first, "a")
    site.inbox.answer(site.prompt().identity, Answer.allow("session", uses=2), by="ada")
    with site.session() as resumed:
        assert [refund(resumed, key) for key in "abc"] == ["user_approved_for_session", "session_approved", "pending"]


def test_a_key_that_the_server_logged_and_used_is_not_lost_to_the_agents_full_disk(site, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    session = site.session()
    session.authorize("refund", {"amount": 500}, key="k", wait=False)
    site.inbox.answer(site.prompt().identity, Answer.allow(), by="ada")
    monkeypatch.setattr("permission_system.events.audit.AuditLog.append", full_disk)
    assert session.authorize("refund", {"amount": 500}, key="k").resolution == "user_approved"
    assert session.authorize("bash", {"command": "echo hi"}).resolution == "gate_error"


def test_an_agent_stops_its_own_turn_and_steers_it_under_its_tokens_name(site):
    session = site.session()
    assert session.steer("Begin", by="ada").disposition == "turn_started"
    turn, guard = session.turn(), session.guard()
    regretted = session.steer("Regretted", guard=guard)
    assert session.stop(message_id=regretted.message_id).outcome == "retracted"
    (ticket,) = turn.lease()
    assert (ticket.text, ticket.by) == ("Begin", site.name)
    turn.ack(ticket)
    with pytest.raises(GuardConflict):
        session.steer("Too late", guard=guard)
    with pytest.raises(Refusal, match="cannot be sent"):
        session.steer("\ud800")
    assert session.stop(turn_id=turn.id).outcome == "interrupted"
    assert site.listed()[site.id].turn_state == "stopping"


def test_an_agents_own_message_is_recorded_once_after_an_outage(site):
    def go_down_at_the_message(exchange):  # any sooner, the session's thread might notice, and keep the message back
        if b"On its way" in exchange.body:
            return site.go_down()
        site.proxy.rules[SYNC].append(go_down_at_the_message)
        return exchange.forward()

    session = site.session()
    turn = session.turn()
    site.proxy.rules[SYNC] = [go_down_at_the_message]
    with pytest.raises(Refusal, match="outcome_unknown"):
        session.steer("On its way", message_id="m")
    with pytest.raises(Refusal, match="unavailable"):
        session.steer("Never sent")
    site.come_back()
    session.steer("On its way", message_id="m")
    assert [each.text for each in turn.lease()] == ["On its way"]


def test_another_token_touches_neither_the_session_nor_its_forms_and_messages(site, server):
    bodies = []
    site.proxy.rules[SYNC] = [lambda exchange: (bodies.append(json.loads(exchange.body)), exchange.forward())]
    session = site.session()
    turn = session.turn()
    form, ticket = session.publish_form("plugin", "surface", GO), site.steer("Private")
    changes = [
        {"kind": "withdraw_form", "formInstanceId": form.form_instance_id, "why": "cancelled"},
        {"kind": "publish_form", "form": form.form.to_wire()},
        *({"kind": kind} for kind in ("lease", "stop", "close")),
    ]
    with server.client(site.owner.token("agent")[1]) as http:
        for id in ("s", site.id):
            batch = bodies[0] | {"sessionId": id, "forms": [form.form_instance_id]}
            reply = http.post(SYNC, json=batch | {"changes": batch["changes"] + changes})
            assert (reply.status_code, "Private" in reply.text) == (200, False)
    assert site.forms.get(form.form_instance_id).state == "open"
    assert (site.fate(ticket), site.listed()[site.id].turn_state, turn.stopped) == ("queued", "running", False)


def test_a_token_cannot_take_a_local_session_that_has_its_name(site):
    site.owner.owner.open_session(site.id)
    with pytest.raises(Refusal, match="opened again"):
        site.session().turn()
    assert site.listed()[site.id].host_id == site.owner.owner.id


def test_a_session_that_is_opened_again_fences_the_first(site):
    with PermissionSystem(Policy.from_dict(RULES), installed_plugins=False) as other:
        first = other.session(id="s", environment=remote_environment(site.proxy.url, site.secret))
        turn, ticket = first.turn(), site.steer("For the first")
        site.session().turn("second")
        assert (turn.lease(), site.fate(ticket)) == ([], "abandoned")
        with pytest.raises(Refusal, match="opened again"):
            first.turn()
    assert site.listed()[site.id].turn_id == "second"


def test_revoking_the_token_closes_its_sessions_and_stops_their_turns(site):
    session = site.session()
    turn, form = session.turn(), session.publish_form("plugin", "surface", GO, on_submit=bool)
    site.owner.tokens.revoke(site.name)
    assert (site.listed(), site.forms.get(form.form_instance_id).state) == ({}, "unavailable")
    eventually(lambda: turn.stopped)
    assert form.future.result(30).state == "cancelled"


def test_a_long_poll_replies_like_any_other_endpoint_also_when_the_ledger_fails(site, server):
    with server.client(site.secret) as http:
        wait = partial(http.post, "/api/agent/wait", json={"sessionId": "s", "opening": "over"})
        reply = wait()
        with site.owner.ledger.write():  # so that the server cannot renew the lease
            failed = wait()
    assert reply.json() == {"changed": True}
    assert (reply.headers["content-type"], reply.headers["cache-control"]) == ("application/json", "no-store")
    assert (failed.status_code, failed.json()["code"]) == (503, "unavailable")


def test_a_tenants_session_prompt_and_form_are_that_tenants(site):
    session = site.session(tenant="acme")
    form, deciding = session.publish_form("plugin", "surface", GO), in_background(session.authorize, "bash", PUSH)
    prompt = site.prompt(id := f"tenant:acme/{site.id}")
    assert {site.listed()[id].tenant, prompt.tenant, site.forms.get(form.form_instance_id).tenant} == {"acme"}
    site.inbox.answer(prompt.identity, Answer.allow(), by="ada")
    assert deciding.result(30)


def test_a_keys_approval_survives_a_lost_response_and_is_used_once(site):
    session = site.session()
    assert session.authorize("bash", PUSH, key="k", wait=False).resolution == "pending"
    assert site.listed() == {}
    site.inbox.answer(site.prompt().identity, Answer.allow(), by="ada")
    site.proxy.rules["/api/asks"] = [lose_reply]
    decisions = [session.authorize("bash", PUSH, key="k", wait=False) for _ in range(2)]
    assert [each.resolution for each in decisions] == ["user_approved", "already_used"]


def test_an_edit_and_a_note_come_back_even_if_the_first_response_is_lost(site):
    def refund():
        return site.session().authorize("refund", {"amount": 500}, key="k", wait=False, can_edit=True, can_note=True)

    refund()
    site.inbox.answer(site.prompt().identity, Answer.allow(input={"amount": 50}, note="Only this much"), by="ada")
    site.proxy.rules["/api/asks"] = [lose_reply]
    decision = refund()
    assert (decision.allowed, decision.input, decision.note) == (True, {"amount": 50}, "Only this much")


def test_an_agent_of_the_first_release_still_gets_its_approval(site, server):
    call = {"tool": "deploy", "input": {}, "cwd": "/app", "agent": None}
    names = {"requesterSessionId": "s", "requesterAgentName": "unknown", "targetSessionId": "link"}
    asks = [{"surface": "deploy", "value": "deploy"}]
    request = {"id": "r-1", "createdAt": 1, "message": "deploy", "call": call, "asks": asks, **names}
    with server.client(site.secret) as http:
        body = {"request": request, "sessionId": "s", "project": "/app", "home": "/home/ada"}
        reply = in_background(lambda: http.post("/api/asks", json=body))
        prompt = eventually(lambda: site.inbox.find("r-1"))
        assert prompt.identity.session_id not in server.http.get("/api/sessions").text
        site.inbox.answer(prompt.identity, Answer.allow(), by="ada")
        assert '"resolution":"user_approved"' in reply.result(30).text


def test_stop_withdraws_a_keyed_call_though_its_agent_does_not_hear(site):
    session = site.session()
    turn = session.turn()
    session.authorize("bash", PUSH, key="k", wait=False)
    site.go_down()
    site.steering.stop(site.id, turn_id=turn.id)
    assert site.inbox.pending(session_id=site.id).items == ()


SUBAGENT = """
from permission_system import PermissionSystem
from permission_system.inbox.models import PlanQuestion
with PermissionSystem() as system, system.session() as session:
    print(session.prompt(PlanQuestion(plan="Ship it")).action, flush=True)
    form = session.publish_form("plugin", "surface", [{"key": "go", "kind": "confirm"}])
    print(form.future.result().values, flush=True)
    print(session.publish_form("plugin", "surface", [{"key": "go"}]).future.result().why, flush=True)
"""


def test_a_subagent_process_asks_and_publishes_through_its_remote_parent(site, tmp_path):
    session = site.session()
    turn = session.turn()
    environment = os.environ | session.child_env("reviewer") | {"PERMISSION_SYSTEM_HOME": str(tmp_path / "sub")}

    def form():
        (found,) = eventually(lambda: [each for each in site.forms.pending().items if each.agent == "reviewer"])
        return found

    with (
        subprocess.Popen([sys.executable, "-c", SUBAGENT], env=environment, stdout=subprocess.PIPE, text=True) as child,
        closing(session),
    ):
        site.inbox.answer(site.prompt().identity, {"action": "start_execution"}, by="ada")
        site.forms.submit(form().identity, {"go": True})
        assert [child.stdout.readline() for _ in range(2)] == ["start_execution\n", "{'go': True}\n"]
        form()
        site.steering.stop(site.id, turn_id=turn.id)
        assert child.stdout.readline() == "stopped\n"


def test_a_frameworks_run_is_steered_and_stopped(site):
    from support.frameworks import PydanticAI

    async def in_tool(command):
        if command == "echo one":
            site.steer("Use pnpm")
        else:
            site.steering.stop(site.id, turn_id=site.listed()[site.id].turn_id)
            await asyncio.Event().wait()

    agent = PydanticAI(site.session(), "echo one", "echo two", "echo three", in_tool=in_tool)
    with pytest.raises(agent.stopped):
        asyncio.run(agent.run())
    assert (agent.ran, agent.requests[-1].count("Use pnpm")) == (["echo one", "echo two"], 1)
    eventually(lambda: site.listed()[site.id].turn_state == "idle")


def test_a_hooks_session_is_steered_and_stopped(site, tmp_path):
    (tmp_path / "home").mkdir(exist_ok=True)
    (tmp_path / "home/policy.json").write_text(json.dumps(RULES))
    host = ScriptedHost("codex", tmp_path, "s", **remote_environment(site.proxy.url, site.secret))
    try:
        host.send("UserPromptSubmit", prompt="Go", turn_id="t")
        ticket = site.steer("Use pnpm")
        assert "Use pnpm" in str(host.send("PostToolUse", tool_name="Bash", tool_input={}, turn_id="t"))
        eventually(lambda: site.fate(ticket) == "admitted")
        hook = host.shell("git push", turn_id="t")
        site.prompt()
        site.steering.stop(site.id, turn_id="t")
        assert "stopped" in denial(hook.output())
        host.send("SessionEnd")
        eventually(lambda: not site.listed())
    finally:
        end_residents(tmp_path / "home")
