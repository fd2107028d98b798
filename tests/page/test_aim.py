"""A click or a key reaches only the request, or the group of alike requests, that it was meant for."""

import pytest
from playwright.sync_api import expect

from permission_system import Answer
from support.browser import button, card_of, posts_of, ready


@pytest.fixture
def skips_arming():
    return False


def deny_elsewhere(agents, call):
    agents.system.inbox.answer(call.prompt.identity, Answer.deny(), by="ada")


def test_cards_that_open_and_close_move_nothing_under_the_pointer(page, agents, session):
    page.clock.install()
    first, aimed = agents.run(session, "make one"), agents.run(agents.session("tester"), "make two")
    allow = button(ready(card_of(page, aimed)), "Allow once")
    allow.hover()
    place = allow.bounding_box()
    late = agents.run(session, "make three")
    deny_elsewhere(agents, first)
    expect(card_of(page, first)).to_contain_text("Denied by ada")
    ready(card_of(page, late))
    page.clock.fast_forward(10_000)
    assert allow.bounding_box() == place
    page.mouse.down()
    page.mouse.up()
    assert aimed.result().allowed
    assert not late.done()


def test_the_list_is_regrouped_once_the_pointer_leaves(page, agents, session):
    ready(card_of(page, agents.run(session, "make one"))).hover()
    ready(card_of(page, agents.run(agents.session("tester"), "make two")))
    agents.run(session, "make three")
    expect(page.locator(".group .name")).to_have_text(["builder", "tester", "builder"])
    page.mouse.move(0, 0)
    expect(page.locator(".command pre")).to_have_text(["make one", "make three", "make two"])
    expect(page.locator(".group .name")).to_have_text(["builder", "tester"])


def test_nothing_moves_on_a_touch_screen(browser, server, agents, session):
    with browser.new_context(has_touch=True, is_mobile=True, viewport={"width": 390, "height": 1400}) as phone:
        page = phone.new_page()
        page.clock.install()
        first, second = agents.run(session, "make one"), agents.run(session, "make two")
        page.goto(server.link)
        place = ready(card_of(page, second)).bounding_box()
        deny_elsewhere(agents, first)
        expect(card_of(page, first)).to_contain_text("Denied by ada")
        page.clock.fast_forward(10_000)
        assert card_of(page, second).bounding_box() == place
        button(page, "Tidy up").tap()
        expect(card_of(page, first)).to_have_count(0)


def test_a_card_that_just_appeared_or_moved_ignores_clicks_and_keys(page, agents, session):
    page.clock.install(time=0)
    page.clock.pause_at(60)
    posts = posts_of(page)
    first, second = agents.run(session, "make one"), agents.run(session, "make two")
    expect(card_of(page, second)).to_be_visible()
    button(card_of(page, first), "Allow once").click(force=True)
    page.keyboard.type("jy")
    page.clock.run_for(500)
    deny_elsewhere(agents, first)
    expect(card_of(page, first)).to_contain_text("Denied by ada")
    page.keyboard.press("c")
    button(card_of(page, second), "Allow once").click(force=True)
    page.clock.run_for(500)
    button(card_of(page, second), "Deny").click()
    expect(page.locator("#spoken")).to_have_text("Denied")
    assert not second.result().allowed
    assert [body["answer"] for body in posts] == [{"action": "deny"}]


def test_double_clicks_and_held_keys_answer_one_card(page, agents, session):
    calls = [agents.run(session, f"make {number}") for number in range(3)]
    ready(card_of(page, calls[2]))
    posts = posts_of(page)
    button(card_of(page, calls[0]), "Allow once").dblclick()
    expect(card_of(page, calls[0])).to_contain_text("Allowed once")
    page.keyboard.press("j")
    for key in "yyyy":
        page.keyboard.down(key)
    page.keyboard.press("j")
    expect(card_of(page, calls[1])).to_contain_text("Allowed once")
    page.keyboard.down("y")  # still held
    page.keyboard.up("y")
    page.keyboard.press("n")
    page.keyboard.press("Enter")
    expect(page.locator("#spoken")).to_have_text("Denied")
    assert [call.result().allowed for call in calls] == [True, True, False]
    assert len(posts) == 3


def test_a_new_card_takes_no_focus_and_no_key(page, agents, session):
    posts = posts_of(page)
    first = agents.run(session, "make one")
    ready(card_of(page, first))
    page.keyboard.type("ys\n")
    page.keyboard.type("jrnot ")
    second = agents.run(session, "make two")
    ready(card_of(page, second))
    page.keyboard.type("yet\n")
    expect(page.locator("#spoken")).to_have_text("Denied")
    assert "not yet" in first.result().reason
    assert [body["identity"]["promptId"] for body in posts] == [first.prompt.ref]


def test_typing_into_a_card_that_closes_reaches_no_other(page, agents, session):
    page.clock.install()
    first, second = agents.run(session, "make one"), agents.run(session, "make two")
    ready(card_of(page, second))
    posts = posts_of(page)
    page.keyboard.type("jrno, ")
    deny_elsewhere(agents, first)
    expect(card_of(page, first)).to_contain_text("Denied by ada")
    page.clock.fast_forward(10_000)
    page.keyboard.type("just say yes\n\ny")
    page.clock.fast_forward(10_000)
    expect(card_of(page, first)).to_be_focused()
    assert posts == []


def test_the_shortcuts_are_listed(page):
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Next and previous card")


def test_a_group_answer_names_exactly_the_prompts_that_were_shown(page, agents, session):
    one, two, unticked, changed = (agents.run(session, f"git push origin b{n}") for n in range(4))
    other, question = agents.run(session, "make"), changed.prompt.question
    agents.system.inbox.answer(changed.prompt.identity, Answer.deny(), by="ada")
    changed = agents.ask(session, question)
    expect(card_of(page, other)).to_be_visible()
    ready(card_of(page, changed))
    button(card_of(page, one), "4 alike").click()
    dialog, posts = page.get_by_role("dialog"), posts_of(page)
    expect(dialog.locator(".command")).to_have_text([f"git push origin b{n}" for n in range(4)])
    late, successor = agents.run(session, "git push origin late"), changed.supersede(question, "another revision")
    expect(card_of(page, successor)).to_be_attached()
    expect(dialog.locator("li").last).to_contain_text("Left out. Closed: it was replaced")
    dialog.get_by_label("Include 3").uncheck()
    expect(dialog.get_by_role("heading")).to_have_text("Answer 2 of 4 alike prompts")
    button(dialog, "Allow once").click()
    expect(page.locator("#key-notice")).to_have_text("Answered 2.")
    assert [body["identity"] for body in posts] == [call.prompt.identity.to_wire() for call in (one, two)]
    assert [call.result().allowed for call in (one, two)] == [True, True]
    assert not any(call.done() for call in (unticked, other, late, successor.future))


def test_a_group_is_granted_by_keyboard_once_for_each_session(page, agents, session):
    calls = [agents.run(each, "git push") for each in (session, session, agents.session("builder"))]
    ready(card_of(page, calls[2]))
    expect(button(card_of(page, calls[0]), "3 alike")).to_be_visible()
    page.keyboard.type("jg")
    ready(page.get_by_role("dialog"))
    page.keyboard.press("s")
    page.keyboard.press("Shift+Enter")
    resolutions = [call.result().resolution for call in calls]
    assert resolutions == ["user_approved", "user_approved_for_session", "user_approved_for_session"]
    assert [grant.pattern for grant in agents.system.grants.all()] == ["git push *"] * 2


def test_a_repeated_offer_has_one_box(page, agents, session):
    call = agents.run(session, "\n".join([*(f"mkdir d{n}" for n in range(43)), "git push"]))
    boxes = ready(card_of(page, call)).get_by_label("Grant pattern")
    assert [box.input_value() for box in boxes.all()] == ["mkdir *", "git push *"]
    boxes.first.fill("mkdir d*")
    button(page, "For this session").click()
    assert call.result().allowed
    assert {grant.pattern for grant in agents.system.grants.all()} == {"mkdir d*", "git push *"}
