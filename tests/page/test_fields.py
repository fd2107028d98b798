"""What is entered in a card arrives exactly, and is not lost on the way."""

from decimal import Decimal
from functools import partial
from typing import Literal

from playwright.sync_api import expect
from pydantic import BaseModel, Field

from permission_system import Answer
from permission_system.config import os_user
from permission_system.inbox import models
from support.browser import button, card_of, ready
from support.gating import policy

BIG = 1234567890123456789


def elicit(agents, session, **properties):
    schema = {"type": "object", "properties": properties}
    return agents.ask(session, models.McpQuestion(server="tables", message="Book", requested_schema=schema))


def fill(page, **texts):
    for label, text in texts.items():
        page.get_by_label(label, exact=True).fill(text)


def test_values_arrive_exactly_and_untouched_fields_are_left_out(page, agents, session):
    asked = elicit(
        agents,
        session,
        id={"type": "integer"},
        preset={"type": "integer", "default": BIG + 1},
        pick={"enum": [BIG + 2, BIG + 3]},
        half={"type": "number", "multipleOf": 0.1},
        month={"type": "integer"},
        data={"type": "object"},
        flag={"type": "boolean"},
        regret={"type": "boolean"},
        note={"type": "string"},
        nick={"type": "string", "default": "Ada"},
        size={"anyOf": [{"enum": ["s", "l"]}, {"type": "null"}], "default": "s"},
    )
    expect(page.get_by_label("preset")).to_have_value(str(BIG + 1))
    fill(page, id=str(BIG), half=".3", month="04", data=f'{{"n": [{BIG}]}}', nick="")
    page.get_by_label(str(BIG + 3)).check()
    page.get_by_role("group", name="size").get_by_label("No choice").check()
    page.get_by_label("regret").check()
    button(page, "Clear").click()
    button(page, "Accept").click()
    typed = {"id": BIG, "pick": BIG + 3, "half": 0.3, "month": 4, "data": {"n": [BIG]}}
    assert asked.future.result().answer.content == typed | {"preset": BIG + 1, "nick": "", "size": None}


def test_limits_are_shown_and_errors_stand_beside_their_fields(page, agents, session):
    elicit(
        agents,
        session,
        party_size={"type": "integer", "title": "Guests", "minimum": 1, "maximum": 12},
        mail={"type": "string", "format": "email"},
        day={"type": "string", "format": "date"},
        price={"type": "number"},
    )
    guests = page.get_by_label("Guests")
    expect(guests).to_have_accessible_description("A whole number, 1 to 12")
    fill(page, Guests="40", mail="ada@", day="2027-02-30", price="0.12345678901234567890123")
    button(page, "Accept").click()
    expect(page.locator(".field .fault")).to_have_text(
        [
            "Guests must be at most 12",
            "mail must be an email address, such as ada@example.com",
            "day must be a date, such as 2030-12-31",
            "price has too many digits to arrive exactly",
        ]
    )
    expect(guests).to_be_focused()


def test_a_form_from_a_model_has_its_limits_and_can_be_cleared(page, session):
    class Order(BaseModel):
        copies: int = Field(le=12)
        price: Decimal
        boxes: int = 1
        zone: Literal["eu", "us"] | None = "us"

    form = session.publish_form("shop", "panel", Order, on_submit=lambda order: True)
    copies = page.get_by_label("Copies")
    copies.fill("40")
    page.get_by_label("Price").fill("0.12345678901234567890123")
    page.get_by_label("No choice").check()
    button(page, "Submit").click()
    expect(copies).to_have_accessible_description("A whole number, at most 12 Copies must be at most 12")
    expect(copies).to_be_focused()
    copies.fill("04")
    button(page, "Submit").click()
    assert form.future.result().values == Order(copies=4, price=Decimal("0.12345678901234567890123"), zone=None)


def test_typed_text_outlasts_a_new_line_and_a_ticked_option(page, agents, session):
    items = [
        models.AskItem(id="db", text="Database?", options=("SQLite",)),
        models.AskItem(id="os", text="Systems?", options=("Linux",), multi=True),
    ]
    ask = agents.ask(session, models.AskQuestion(questions=items))
    plan = agents.ask(session, models.PlanQuestion(plan="Rewrite it"))
    ready(card_of(page, plan)).get_by_label("Feedback").fill("Smaller")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("steps\n")
    assert plan.future.result().answer.feedback == "Smaller\nsteps"
    fill(page, **{"Or write your own answer": "DuckDB", "Add your own answer": "BSD"})
    page.get_by_label("SQLite").check()
    page.get_by_label("Linux").check()
    expect(page.get_by_label("Or write your own answer")).to_have_value("DuckDB")
    expect(page.get_by_text("The ticked option is sent")).to_be_visible()
    button(page, "Send answer").click()
    assert ask.future.result().answer.answers == {"db": ("SQLite",), "os": "Linux, BSD"}


def test_drafts_survive_a_reload_but_not_signing_out_and_hold_no_secret(page, agents, session):
    text = {"type": "string"}
    elicit(agents, session, city=text, apiKey=text, word=text | {"format": "password"}, sure={"type": "boolean"})
    fill(page, city="Oslo", apiKey="hunter2", word="hunter2")
    page.get_by_label("sure").check()
    stored = "JSON.stringify([{...sessionStorage}, {...localStorage}])"
    assert "hunter2" not in page.evaluate(stored)
    page.reload()
    expect(page.get_by_label("city")).to_have_value("Oslo")
    expect(page.get_by_label("sure")).to_be_checked()
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert "Oslo" not in page.evaluate(stored)


def test_a_call_is_edited_and_two_people_allow_it(page, agents):
    rule = [{"action": "ask", "approvers": 2}, {"when": "input.cents < 0", "action": "deny"}]
    session = agents.session("shop", policy=policy({"refund": rule}))
    call = {"order": BIG, "cents": 500, "memo": "a\r\nb", "to": "ada"}
    asked = agents.start(partial(session.authorize, can_edit=True, can_note=True), "refund", call)
    card = ready(card_of(page, asked))
    agents.system.inbox.answer(asked.prompt.identity, Answer.allow(), by="ada")
    expect(card).to_contain_text("So far: ada")
    card.get_by_text("Edit the call, add a note").click()
    card.get_by_label("cents as JSON").fill("-1")
    button(card, "Allow as edited").click()
    expect(card).to_contain_text("The edit was not accepted")
    card.get_by_label("cents as JSON").fill(str(BIG + 2))
    card.get_by_label("Note for the agent").press_sequentially("y")
    page.keyboard.press("Enter")
    assert not asked.done()
    button(card, "Allow as edited").click()

    again = page.locator("article", has_text=f"Edited by {os_user()}")
    button(ready(again), "Allow once").click()
    expect(page.locator("#key-notice")).to_contain_text("counts once")
    agents.system.inbox.answer(
        agents.system.inbox.get(again.get_attribute("data-ref")).identity, Answer.allow(), by="ada"
    )
    assert (asked.result(30).input, asked.result().note) == (call | {"cents": BIG + 2}, "y")


def test_a_grant_is_limited_to_a_number_of_calls(page, agents, session):
    card = ready(card_of(page, asked := agents.run(session, "make")))
    card.get_by_text("Limit the grant").click()
    card.get_by_label("Calls to allow").fill("3")
    button(card, "For this session").click()
    asked.result(30)
    page.get_by_role("link", name="Grants").click()
    expect(page.locator("#granted")).to_contain_text("2 left")


def editable(agents, session, command, **more):
    asking = partial(session.authorize, can_edit=True, can_note=True)
    return agents.start(asking, "bash", {"command": command, **more})


def test_an_edit_survives_a_reload_but_not_signing_out_and_stores_no_secret(page, agents, session):
    edited, lost = editable(agents, session, "deploy hunter2 main"), editable(agents, session, "login", password="x")
    for asked, label, text in [(edited, "command", "deploy hunter2 staging"), (lost, "password", "hunter2")]:
        card_of(page, asked).get_by_text("Edit the call").click()
        card_of(page, asked).locator(".editor").get_by_label(label).fill(text)
    stored = "JSON.stringify({...sessionStorage})"
    assert "hunter2" not in page.evaluate(stored)
    page.reload()
    button(card_of(page, edited), "Allow as edited").click()
    assert edited.result(30).input == {"command": "deploy hunter2 staging"}
    button(card_of(page, lost), "Allow as edited").click()
    expect(card_of(page, lost).locator(".error")).to_contain_text("Your edit of password was not kept")
    card_of(page, lost).locator(".editor").get_by_label("command").fill("login Oslo")
    card_of(page, lost).get_by_label("Note for the agent").fill("Oslo")
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate(stored) == "{}"


def test_a_note_is_lost_neither_in_a_group_nor_by_a_denial(page, agents, session):
    noted, plain, _ = (editable(agents, session, f"git push origin b{n}") for n in range(3))
    expect(button(card_of(page, plain), "3 alike")).to_be_visible()
    card_of(page, noted).get_by_text("add a note").click()
    card_of(page, noted).get_by_label("Note for the agent").fill("Use staging")
    expect(button(card_of(page, plain), "2 alike")).to_be_visible()
    button(card_of(page, noted), "Deny").click()
    assert "Use staging" in noted.result(30).reason


def test_calls_that_need_two_people_form_no_group(page, agents):
    session = agents.session("shop", policy=policy({"refund": [{"action": "ask", "approvers": 2}]}))
    for cents in (1, 2):
        ready(card_of(page, agents.start(session.authorize, "refund", {"cents": cents})))
    expect(page.get_by_role("button", name="alike")).to_have_count(0)
    expect(page.locator(".doing code")).to_have_text('refund {"cents":1}')
