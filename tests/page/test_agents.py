"""Steering and stopping running agents."""

from playwright.sync_api import expect

from support.browser import button, deafen, lose_next_reply, posts_of


def box_of(page):
    return page.get_by_label("Message to builder")


def test_a_message_is_queued_and_then_delivered(page, session):
    turn = session.turn()
    expect(page.locator(".turn")).to_have_text("Working")
    box_of(page).fill("Use <b>staging</b>")
    box_of(page).press("Enter")
    expect(page.locator(".fate")).to_have_text("Queued for this turn")
    expect(box_of(page)).to_be_empty()
    turn.ack(*turn.lease())
    expect(page.locator(".fate")).to_have_text("Delivered")
    page.reload()
    expect(page.locator(".messages li")).to_have_text("Use <b>staging</b>Delivered")


def test_a_message_begun_in_one_turn_is_refused_in_the_next_and_kept(page, session):
    turn = session.turn("first")
    expect(page.locator(".turn")).to_have_text("Working")
    box_of(page).fill("Do not")
    turn.end()
    expect(page.locator(".turn")).to_have_text("Idle")
    turn = session.turn("second")
    expect(page.locator(".turn")).to_have_text("Working")
    page.keyboard.type(" push")
    button(page, "Send").click()
    expect(page.locator(".note")).to_contain_text("Not sent: the turn has changed")
    expect(box_of(page)).to_have_value("Do not push")
    assert not turn.lease()
    button(page, "Send").click()
    expect(page.locator(".fate")).to_be_visible()
    assert [ticket.text for ticket in turn.lease()] == ["Do not push"]


def test_a_message_whose_reply_was_lost_is_recorded_once(page, session):
    turn = session.turn()
    expect(page.locator(".turn")).to_have_text("Working")
    lose_next_reply(page, "sessions/steer")
    box_of(page).fill("Slow down")
    box_of(page).press("Enter")
    expect(page.locator(".note")).to_contain_text("did not reply")
    box_of(page).press("Enter")
    expect(page.locator(".fate")).to_be_visible()
    assert len(turn.lease()) == 1


def test_withdrawing_a_message_spares_the_turn_and_stop_ends_it(page, session):
    turn = session.turn()
    expect(page.locator(".turn")).to_have_text("Working")
    box_of(page).fill("Never mind")
    box_of(page).press("Enter")
    button(page, "Withdraw").click()
    expect(page.locator(".fate")).to_have_text("Withdrawn, never delivered")
    assert not turn.lease()
    assert not turn.stopped
    button(page, "Stop").click()
    expect(page.locator(".turn")).to_have_text("Stopping")
    turn.lease()
    assert turn.stopped


def test_stop_names_the_turn_on_the_screen_and_spares_its_successor(tab, server, session):
    session.turn("seen")
    deafen(tab)
    tab.goto(server.link)
    expect(tab.locator(".turn")).to_have_text("Working")
    successor, posts = session.turn("unseen"), posts_of(tab)
    button(tab, "Stop").click()
    expect(tab.locator(".note")).to_contain_text("Nothing was stopped")
    successor.lease()
    assert not successor.stopped
    assert [body["turnId"] for body in posts] == ["seen"]


def test_a_message_that_its_agent_never_took_can_be_recovered(page, session):
    session.turn()
    expect(page.locator(".turn")).to_have_text("Working")
    box_of(page).fill("Keep the logs")
    box_of(page).press("Enter")
    expect(page.locator(".fate")).to_be_visible()
    session.close()
    expect(page.locator(".fate")).to_have_text("Never delivered: its session was closed")
    button(page, "Edit again").click()
    expect(box_of(page)).to_have_value("Keep the logs")
    expect(button(page, "Send")).to_be_disabled()


def test_undelivered_text_outlasts_a_reload_and_its_agent(page, session):
    session.turn()
    expect(page.locator(".turn")).to_have_text("Working")
    box_of(page).fill("Keep the logs")
    box_of(page).press("Enter")
    expect(box_of(page)).to_be_empty()
    box_of(page).fill("And the cache")
    session.close()
    page.reload()
    expect(page.locator(".messages li")).to_contain_text("Keep the logsNever delivered")
    expect(box_of(page)).to_have_value("And the cache")
    button(page, "Discard").click()
    box_of(page).fill("")
    page.reload()
    expect(page.get_by_text("No agent is running")).to_be_visible()


def test_a_message_from_elsewhere_is_followed_into_the_next_turn(page, agents, session):
    turn = session.turn()
    expect(page.locator(".turn")).to_have_text("Working")
    agents.system.steering.steer(session.id, "Slow down", by="ada")
    expect(page.locator(".messages li")).to_contain_text("Slow downQueued for this turn · from ada")
    turn.end()
    expect(page.locator(".fate")).to_contain_text("Moved to the next turn")
    turn = session.turn()
    turn.ack(*turn.lease())
    expect(page.locator(".fate")).to_have_text("Delivered in a later turn")

    button(page, "Stop").click()
    expect(page.locator(".note")).to_have_text("The turn was told to stop.")
    turn.end()
    expect(page.locator(".note")).to_be_empty()


def test_namesakes_are_told_apart_and_each_says_what_it_is_doing(page, agents):
    first, second = (agents.session("builder", id=f"2027-01-04-nightly-{name}-run") for name in ("api", "web"))
    first.turn()
    asked = agents.run(second, "git push")
    expect(page.locator(".agent h2")).to_have_text(["builder 2027-01-04-nightly-a", "builder 2027-01-04-nightly-w"])
    expect(page.locator(".doing")).to_contain_text(["No calls", "Waiting for youbash git push"])
    button(page, "Deny").click()
    asked.result()
    expect(page.locator(".doing")).to_contain_text(["No calls", "Deniedbash git push"])
