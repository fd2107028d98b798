"""Alike prompts are answered together, and a grant is offered once."""

from playwright.sync_api import expect

from permission_system import Answer
from support.browser import button, card_of, posts_of, ready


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
