"""A session's tenant: where it shows, who inherits it, and that two tenants never meet."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from permission_forwarding.models import ForwardedRequest
from permission_hookspecs.tenants import full_id, local_id, tenant_of
from permission_system import Answer, Refusal
from permission_system.concurrency import CancelToken, finish
from permission_system.events.audit import read_entries
from permission_system.testing import EventRecorder
from support import eventually
from support.gating import bash, gate, policy, subagent
from support.keyed import REFUND, shop
from support.ledgers import url

__all__ = ["shop", "url"]

NOT_FOR_ACME = {"*": "ask", "ping": [{"action": "allow"}, {"when": "tenant == 'acme'", "action": "deny"}]}


def test_an_id_holds_its_tenant():
    id = full_id("acme", "a/b")
    assert (id, tenant_of(id), local_id(id), full_id("acme", id)) == ("tenant:acme/a/b", "acme", "a/b", id)


@pytest.mark.parametrize(
    "options",
    [
        *({"tenant": name} for name in ("", "a/b", "a b", "acme\n", "x" * 65, 7)),
        {"id": "tenant:acme/order-7"},
        {"id": "tenant:acme/order-7", "tenant": "globex"},
    ],
)
def test_a_bad_name_or_another_tenants_id_is_refused(options):
    with pytest.raises(Refusal, match="tenant"), gate(**options):
        pass


def test_the_tenant_reaches_conditions_events_and_the_log():
    with gate(given=policy(NOT_FOR_ACME)) as (plain, _):
        decisions, started = [], []
        plain.system.events.on("permissions:decision", decisions.append)
        plain.system.events.on("sessions:started", started.append)
        session = plain.system.session(id="order-7", tenant="acme")
        callers = plain, session, session.child("helper", id="c"), session.parallel()
        assert [bool(each.authorize("ping", {})) for each in callers] == [True, False, False, False]
        assert session.check("ping").action == "deny"
    assert [event.tenant for event in decisions] == [None, "acme", "acme", "acme"]
    assert [event.tenant for event in started][-3:] == ["acme"] * 3
    assert [entry.tenant for entry in read_entries()] == [None, "acme", "acme", "acme"]


def test_a_subagent_in_another_process_inherits_it():
    with gate(lambda _: Answer.allow(), policy(NOT_FOR_ACME), tenant="acme") as (session, _):
        with subagent(session.child_env(), {"*": "ask", "ping": "allow"}) as child:
            assert child.authorize("ping", {})["resolution"] == "policy_deny"
            assert tenant_of(child.authorize(*bash("make"))["session"]) == "acme"
        assert {entry.tenant for entry in read_entries()} == {"acme"}


@pytest.mark.parametrize("parents", ["acme", None])
def test_a_subagent_cannot_change_it(parents):
    with gate(lambda _: Answer.allow(), tenant=parents) as (session, _):
        with pytest.raises(Refusal, match="cannot change"):
            session.system.session(tenant="globex", environment=session.child_env())
        with pytest.raises(ValueError, match="globex"):
            session.child(id="tenant:globex/c")
        request = ForwardedRequest(
            id="r",
            created_at=0,
            requester_session_id="tenant:globex/c",
            requester_agent_name="a",
            target_session_id=session.id,
            message="May I?",
        )
        assert finish(session.answer_forwarded(request, CancelToken())).resolution == "gate_error"


@pytest.mark.parametrize("scope", ["session", "project"])
def test_a_grant_covers_only_its_tenant(tmp_path, scope):
    with gate() as (first, _):
        system, tenants = first.system, ("acme", "Acme", "globex", None)
        for giver in tenants:
            answers = {each: Answer.allow(scope) if each == giver else Answer.deny() for each in tenants}
            sessions = {
                each: system.session(tmp_path, id="order-7", tenant=each, ui=lambda _, it=answers[each]: it)
                for each in tenants
            }
            sessions[giver].authorize(*bash("make"))
            resolutions = {each: session.authorize(*bash("make")).resolution for each, session in sessions.items()}
            assert resolutions == dict.fromkeys(tenants, "user_denied") | {giver: f"{scope}_approved"}
            (grant,) = system.grants.all()
            assert grant.tenant == giver
            system.grants.revoke(grant.id)


def test_a_new_grant_settles_only_its_tenants_waiting_prompts(tmp_path):
    with ThreadPoolExecutor() as pool, gate() as (first, _):
        system = first.system
        sessions = [system.session(tmp_path, tenant=each, ui="inbox") for each in ("globex", None, "acme")]
        *_, ours = (pool.submit(session.authorize, *bash("make")) for session in sessions)
        eventually(lambda: system.inbox.pending().total == 3)
        system.grants.add("project", "bash", "make", project=sessions[0].project, tenant="acme")
        assert ours.result(60).resolution == "project_approved"
        assert {prompt.tenant for prompt in system.inbox.pending().items} == {"globex", None}


def test_two_tenants_use_one_id_and_one_key(shop):
    system = shop.system()
    events = EventRecorder(system)
    acme, globex, plain = (system.session(id="order-7", tenant=each, ui="inbox") for each in ("acme", "globex", None))
    calls = {acme: REFUND, globex: REFUND, plain: ("refund", {"amount": 1})}

    def resolutions():
        return [session.authorize(*call, key="k", wait=False).resolution for session, call in calls.items()]

    for session in calls:
        session.register()
    assert resolutions() == ["pending"] * 3
    assert [(each.tenant, each.generation) for each in system.steering.sessions()] == [
        ("acme", 1),
        ("globex", 1),
        (None, 1),
    ]
    assert "sessions:ended" not in events.channels()
    prompts = {prompt.tenant: prompt for prompt in shop.inbox.pending().items}
    shop.inbox.answer(prompts["acme"].identity, Answer.allow("project"), by="ada")
    (ready,) = shop.inbox.resumable().items
    assert shop.system().session(id=ready.session_id, tenant=ready.tenant, ui="inbox").key_state("k") == "approved"
    assert resolutions() == ["user_approved_for_project", "pending", "pending"]
    assert [grant.tenant for grant in system.grants.all()] == ["acme"]
    assert globex.withdraw("k")
    assert resolutions() == ["already_used", "cancelled", "pending"]


def test_a_person_may_leave_the_tenant_out_of_an_id_that_only_one_has(shop):
    system = shop.system()
    for tenant, id in (("acme", "order-7"), ("globex", "order-7"), ("acme", "order-8"), ("acme", "order-80")):
        system.session(id=id, tenant=tenant).register()
    assert system.steering.resolve("order-8") == "tenant:acme/order-8"
    with pytest.raises(Refusal, match="tenant:acme/order-7, tenant:globex/order-7"):
        system.steering.resolve("order-7")
