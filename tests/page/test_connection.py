"""Signing in, stale cards, lost events and lost replies."""

import pytest
from playwright.sync_api import expect

from permission_system import Answer
from permission_system.server.tokens import Tokens
from support.browser import button, card_of, deafen, lose_next_reply, posts_of, ready
from support.ledgers import PUSH


def test_the_token_leaves_the_address_and_a_notification_link_finds_its_card(page, server, agents, session):
    assert page.url == f"{server.url}/"
    all_asked = [agents.ask(session, PUSH) for _ in range(60)]
    linked = page.context.new_page()
    linked.goto(f"{server.url}/#prompt={all_asked[-1].prompt.ref}")
    expect(card_of(linked, all_asked[-1])).to_be_focused()
    expect(card_of(linked, all_asked[-1])).to_be_in_viewport()
    linked.goto(f"{server.url}/#prompt=unknown")
    expect(linked.get_by_text("That request is not in this inbox")).to_be_visible()


def test_without_a_token_the_page_asks_for_one_and_keeps_the_link(tab, server, agents, session):
    asked = agents.ask(session, PUSH)
    asked.cancel()
    tab.goto(f"{server.url}/#prompt={asked.prompt.ref}")
    tab.get_by_label("Token").fill("wröng")
    button(tab, "Sign in").click()
    expect(tab.get_by_text("That token is not valid")).to_be_visible()
    tab.get_by_label("Token").fill(server.link)
    button(tab, "Sign in").click()
    expect(card_of(tab, asked)).to_contain_text("Closed: it was withdrawn")
    button(tab, "Sign out").click()
    expect(tab.get_by_label("Token")).to_be_visible()


def assert_holds_nothing(tab):
    expect(tab.get_by_label("Token")).to_be_visible()
    assert "git push" not in tab.content()
    assert tab.evaluate("JSON.stringify([localStorage, sessionStorage])") == "[{},{}]"


def test_signing_out_ends_the_sign_in_and_clears_every_tab(page, server, agents, session):
    agents.ask(session, PUSH)
    other = page.context.new_page()
    other.goto(server.link)
    other.get_by_label("Reason for denying").fill("a draft")
    other.get_by_label("Message to builder").fill("another")
    (secret,) = other.evaluate("Object.values(localStorage)")
    button(page, "Sign out").click()
    assert_holds_nothing(page)
    assert_holds_nothing(other)
    with server.client(secret) as http:
        assert http.get("/api/prompts").status_code == 401
    page.goto(server.link)
    expect(other.get_by_label("Reason for denying")).to_be_empty()
    expect(other.get_by_label("Message to builder")).to_be_empty()


def test_a_token_that_the_browser_had_stored_is_exchanged_and_not_kept(tab, server):
    tab.goto(f"{server.url}/icon.svg")
    tab.evaluate("(token) => localStorage.setItem('permission-system-token', token)", server.token)
    tab.goto(server.url)
    expect(tab.locator("#connection")).to_have_text("Live")
    assert server.token not in tab.evaluate("JSON.stringify([localStorage, sessionStorage])")


def test_a_revoked_token_signs_out_and_a_wrong_one_brings_nothing_back(tab, server, agents, session):
    tokens = Tokens(agents.system.ledger)
    asked = agents.ask(session, PUSH)
    tab.goto(f"{server.url}/#token={tokens.create('ada', 'approver')}")
    card_of(tab, asked).get_by_label("Reason for denying").fill("a draft")
    tokens.revoke("ada")
    expect(tab.get_by_text("That token is not valid, or was revoked")).to_be_visible()
    tab.get_by_label("Token").fill("wrong")
    button(tab, "Sign in").click()
    expect(tab.get_by_label("Token")).to_be_empty()
    assert_holds_nothing(tab)


def test_a_stale_card_is_dropped_and_its_successor_has_no_draft(tab, server, agents, session):
    old = agents.ask(session, PUSH)
    deafen(tab)
    tab.goto(server.link)
    tab.get_by_label("Reason for denying").fill("a draft")
    new = old.supersede(PUSH, "another revision")
    posts, listings = posts_of(tab), []
    tab.on("request", lambda sent: "api/prompts?" in sent.url and listings.append(sent.url))
    button(tab, "Allow once").click()
    expect(card_of(tab, old)).to_contain_text("Your answer was not used")
    expect(ready(card_of(tab, new)).get_by_label("Reason for denying")).to_be_empty()
    assert not new.future.done()
    assert [body["identity"] for body in posts] == [old.prompt.identity.to_wire()]
    assert len(listings) == 1
    assert f"sessionId={session.id}" in listings[0]


def test_a_stale_identity_that_is_listed_again_is_not_reopened(page, agents, session):
    asked = agents.ask(session, PUSH)
    refusal = {"code": "stale_runtime", "message": "The policy changed"}
    page.route("**/api/prompts/answer", lambda route: route.fulfill(status=409, json=refusal))
    with page.expect_response("**/api/prompts?sessionId=*"):
        button(page, "Allow once").click()
    ready(card_of(page, agents.ask(session, PUSH)))
    expect(page).to_have_title("(1) Inbox · permission-system")
    expect(button(card_of(page, asked), "Allow once")).to_be_disabled()


@pytest.mark.parametrize("is_told", [True, False])
def test_a_republished_form_is_a_new_card(tab, server, session, is_told):
    received = []
    session.publish_form("deploy", "panel", [{"key": "name"}], on_submit=received.append)
    if not is_told:
        deafen(tab)
    tab.goto(server.link)
    tab.get_by_label("name").fill("old")
    form = session.publish_form("deploy", "panel", [{"key": "name"}], on_submit=received.append)
    if not is_told:
        button(tab, "Submit").click()
    expect(tab.locator(".finished")).to_contain_text("it was replaced, or the rules or grants changed")
    card = tab.locator(f'[data-ref="{form.form_instance_id}"]')
    expect(card.get_by_label("name")).to_be_empty()
    card.get_by_label("name").fill("new")
    button(card, "Submit").click()
    expect(tab.locator("#spoken")).to_have_text("Submitted")
    assert received == [{"name": "new"}]


@pytest.mark.parametrize("skips_arming", [False])
@pytest.mark.parametrize("offered", ["interaction-target-v1", "extension-form-instance-v1"])
def test_without_its_capability_a_card_is_readable_and_sends_nothing(tab, server, agents, session, offered):
    agents.ask(session, PUSH.model_copy(update={"cwd": "/srv"}))
    session.publish_form("deploy", "panel", {"title": "Release", "fields": []})
    tab.route("**/api/capabilities", lambda route: route.fulfill(json={"capabilities": [offered]}))
    tab.goto(server.link)
    prompt, form = tab.locator(".card", has_text="git push"), tab.locator(".card", has_text="Release")
    usable, unusable = (prompt, form) if offered == "interaction-target-v1" else (form, prompt)
    posts = posts_of(tab)
    ready(usable)
    expect(unusable).to_contain_text("Upgrade permission-system")
    unusable.press("y")
    unusable.locator("button").first.press("Enter")
    usable.press("n")
    usable.press("Enter")
    expect(tab.locator(".finished")).to_have_count(1)
    assert len(posts) == 1


def test_a_reconnect_shows_what_happened_meanwhile_and_keeps_drafts(page, server, agents, session):
    kept, settled = agents.ask(session, PUSH), agents.ask(session, PUSH)
    ready(card_of(page, settled))
    card_of(page, kept).get_by_label("Reason for denying").fill("later")
    server.kill()
    expect(page.locator("#offline")).to_contain_text("Reconnecting")
    agents.system.inbox.answer(settled.prompt.identity, Answer.allow(), by="ada")
    fresh = agents.ask(session, PUSH)
    server.start()
    expect(card_of(page, settled)).to_contain_text("Allowed once by ada")
    expect(card_of(page, fresh)).to_be_visible()
    expect(page.locator("#offline")).to_be_hidden()
    button(card_of(page, kept), "Deny").click()
    assert kept.future.result().answer.reason == "later"


def test_a_gap_lists_again_and_a_retry_is_the_same_operation(tab, server, session):
    received = []
    deafen(tab)
    tab.goto(server.link)
    expect(tab.get_by_text("Nothing is waiting")).to_be_visible()
    session.publish_form("deploy", "panel", [], on_submit=received.append)
    tab.evaluate("tell('gap')")
    posts = posts_of(tab)
    lose_next_reply(tab, "forms/submit")
    button(tab, "Submit").click()
    expect(tab.get_by_text("trying again is safe")).to_be_visible()
    button(tab, "Submit").click()
    expect(tab.locator("#spoken")).to_have_text("Submitted")
    assert posts[0] == posts[1]
    assert received == [{}]


def test_a_crowd_is_counted_and_shown_a_page_at_a_time(page, agents, session):
    all_asked = [agents.ask(session, PUSH) for _ in range(120)]
    open_cards = page.locator(".card:not(.finished)")
    expect(page).to_have_title("(120) Inbox · permission-system")
    expect(open_cards).to_have_count(50)
    all_asked[0].cancel()
    expect(card_of(page, all_asked[50])).to_be_attached()
    button(page, "Show more (69 not shown)").click()
    expect(open_cards).to_have_count(100)
