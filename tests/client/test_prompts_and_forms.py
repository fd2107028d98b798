import json

import pytest

from permission_system import Answer
from permission_system.client import Cards, Client, Gap, TurnedAway, Unreachable
from permission_system.concurrency import in_background
from permission_system.errors import LedgerError, PermissionSystemError
from permission_system.inbox.forms import publish_form
from permission_system.inbox.grants import Grants
from permission_system.inbox.models import PlanAnswer, PlanQuestion
from support import eventually
from support.gating import bash, gate
from support.http_proxy import lose_reply
from support.ledgers import refused


def advertise(proxy, *capabilities):
    body = json.dumps({"capabilities": capabilities}).encode()
    proxy.rules["/api/capabilities"] = [lambda exchange: exchange.reply(200, body)] * 9


def posts(proxy):
    return [request for request in proxy.seen if request.startswith("POST")]


def test_a_prompt_is_listed_answered_and_found_in_history(client, owner, monkeypatch):
    monkeypatch.setattr("permission_system.client.client.MAX_PAGE", 2)
    all_asked = [owner.ask(PlanQuestion(plan=f"Plan {n}")) for n in range(3)]
    prompts = list(client.pending(session_id=owner.id))
    assert prompts == [asked.prompt for asked in all_asked]
    answer = PlanAnswer(action="revise_plan", feedback="Shorter")
    assert client.answer(prompts[2].identity, answer).answer == answer == all_asked[2].future.result().answer
    assert list(client.history(session_id=owner.id)) == [client.prompt(prompts[2].ref)]


def test_an_answer_whose_reply_was_lost_can_be_given_again(client, proxy, owner):
    identity = owner.ask().prompt.identity
    proxy.rules["/api/prompts/answer"] = [lose_reply]
    with pytest.raises(Unreachable):
        client.answer(identity, Answer.allow())
    assert client.answer(identity, Answer.allow()).state == "answered"


def test_forms_are_submitted_and_dismissed_and_grants_revoked(client, owner):
    first, second = (publish_form(owner.owned, "deploy", name, [{"key": "tag"}]) for name in "ab")
    assert list(client.forms(session_id=owner.id)) == [first.form, second.form]
    assert client.submit(first.identity, {"tag": "v1"}).accepted
    client.dismiss(second.identity)
    assert (first.future.result().values, second.future.result().state) == ({"tag": "v1"}, "dismissed")
    grant = Grants(owner.ledger).add("session", "bash", "ls *", session_id=owner.id)
    assert grant in client.grants() and client.revoke_grant(grant.id) == grant
    with refused("not_found"):
        client.revoke_grant(grant.id)


def test_a_stale_card_is_dropped_with_its_draft_and_its_session_is_listed_once(client, proxy, owner):
    old, untouched = owner.ask(), owner.ask()
    cards = Cards(client)
    cards.drafts = {old.prompt.identity: "Half a reason", untouched.prompt.identity: "Kept"}
    new = old.supersede(old.prompt.question, "changed")
    client.capabilities()
    proxy.seen.clear()
    with refused("stale_runtime"):
        cards.answer(old.prompt.identity, Answer.allow())
    assert [request.partition("=")[0] for request in proxy.seen] == [
        "POST /api/prompts/answer",
        "GET /api/prompts?sessionId",
    ]
    assert set(cards.prompts) == {new.prompt.identity, untouched.prompt.identity}
    assert cards.drafts == {untouched.prompt.identity: "Kept"}
    assert not new.future.done()


@pytest.mark.parametrize(("status", "code", "kept"), [(409, "stale_turn", False), (503, "unavailable", True)])
def test_a_refused_identity_is_not_reopened_but_a_database_failure_keeps_the_card(
    client, proxy, owner, status, code, kept
):
    identity = owner.ask().prompt.identity
    cards = Cards(client)
    body = json.dumps({"code": code, "message": "No"}).encode()
    proxy.rules["/api/prompts/answer"] = [lambda exchange: exchange.reply(status, body)]
    with pytest.raises(PermissionSystemError) as caught:
        cards.answer(identity, Answer.allow())
    cards.apply(Gap(0))
    assert (identity in cards.prompts) == isinstance(caught.value, LedgerError) == kept


def test_a_server_without_prompt_targets_is_readable_but_gets_no_answer(client, proxy, owner):
    advertise(proxy, "extension-form-instance-v1")
    owner.ask()
    (prompt,) = client.pending(session_id=owner.id)
    with refused("unsupported", "Upgrade"):
        client.answer(prompt.identity, Answer.allow())
    assert posts(proxy) == []
    assert client.submit(publish_form(owner.owned, "deploy", "a", [{"key": "tag"}]).identity, {}).accepted


def test_a_server_without_form_instances_is_readable_but_gets_no_submission(client, proxy, owner):
    advertise(proxy, "interaction-target-v1")
    publish_form(owner.owned, "deploy", "a", [{"key": "tag"}])
    (form,) = client.forms(session_id=owner.id)
    with refused("unsupported", "Upgrade"):
        client.submit(form.identity, {})
    with refused("unsupported", "Upgrade"):
        client.dismiss(form.identity)
    assert posts(proxy) == []
    assert client.answer(owner.ask().prompt.identity, Answer.allow()).state == "answered"


def test_events_continue_across_a_dropped_connection_with_no_hole_or_repeat(client, proxy, owner):
    with client.events() as events:
        cards, start = Cards(client), events.cursor
        first = owner.ask()
        cards.apply(next(events))
        assert list(cards.prompts) == [first.prompt.identity]
        proxy.block_events()
        first.cancel()
        second = owner.ask()
        proxy.blocked.clear()
        later = [next(events), next(events)]
    for event in later:
        cards.apply(event)
    assert [event.cursor for event in later] == [start + 2, start + 3]
    assert list(cards.prompts) == [second.prompt.identity]
    assert list(events) == []


def test_a_revoked_token_ends_the_events_with_an_error(server, owner):
    name, secret = owner.token("approver")
    with Client(server.url, secret) as client, client.events() as events:
        assert client.me().name == name
        owner.tokens.revoke(name)
        with pytest.raises(TurnedAway, match="revoked"):
            list(events)


def test_the_client_finds_its_server_and_keeps_the_local_token_from_others(server, proxy, monkeypatch):
    monkeypatch.setenv("PERMISSION_SYSTEM_SERVER", server.url + "/")
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    with Client() as client:
        assert (client.me().name, proxy.seen) == ("local", [])
    with pytest.raises(TurnedAway, match="no token"):
        Client("https://other.example")
    with pytest.raises(PermissionSystemError, match="no token or password") as caught:
        Client(server.link)
    assert server.token not in str(caught.value)


def test_a_broad_offer_is_listed_and_taken(client, tmp_path):
    with gate("inbox", cwd=tmp_path) as (session, _):
        waiting = in_background(session.authorize, *bash("pytest -q"))
        (prompt,) = eventually(lambda: list(client.pending(session_id=session.id)))
        assert prompt.question.asks[0].broad_offer == "run this project's checks"
        client.answer(prompt.identity, Answer.allow("session", broad=True))
        assert waiting.result(10).allowed
        assert [(each.effect, each.broad) for each in client.grants() if each.session_id == session.id] == [
            ("check", True)
        ]
