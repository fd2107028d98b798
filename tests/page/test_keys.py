"""Typing answers nothing, and shortcuts at any pace land as they were meant."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from playwright.sync_api import expect

from permission_system import Answer
from permission_system.inbox import models
from permission_system.policy.grants import HOST_SANDBOX, Asked
from support import ROOT, eventually
from support.browser import button, card_of, posts_of, ready
from support.gating import policy
from support.ledgers import PUSH

REASONS = ["please use staging", "yes, but not now", "say why", "no", "ask Sam first", "just skip it"]
SENTENCES = ["please use it", "yes", "no", "sky", "by", "know", "ajar", "gn", "js\n", "2 yrs"]

# Each word begins afresh on the card, with no pause, and is left unfinished. Returns those that left an answer waiting.
TYPE_WORDS = """(card, words) => words.filter((word) => {
  const press = (key) => document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  card.focus();
  [...word].forEach(press);
  const waits = document.querySelector(".status:not(:empty)");
  press("Escape");
  document.querySelector(".together header button")?.click();
  return waits;
})"""


@pytest.fixture
def skips_arming():
    return False


@pytest.fixture
def paused(tab, server):
    """The page, with a clock that moves only when it is told to."""
    tab.clock.install(time=0)
    tab.clock.pause_at(60)
    tab.goto(server.link)
    expect(tab.locator("#connection")).to_have_text("Live")
    return tab


def press(page, keys, gap=lambda: 300):
    for key in keys:
        page.keyboard.press(key)
        page.clock.run_for(gap())


def settle(page, cards):
    expect(page.locator(".card")).to_have_count(cards)
    page.clock.run_for(500)


def test_sixty_prompts_are_cleared_as_meant_and_no_grant_appears(paused, agents, session):
    chance, inbox = random.Random(15), agents.system.inbox
    with ThreadPoolExecutor(60) as threads, session:
        calls = {f"make {n}": threads.submit(session.authorize, "bash", {"command": f"make {n}"}) for n in range(60)}
        eventually(lambda: inbox.pending().total == 60)
        paused.reload()
        settle(paused, 50)
        meant = {}
        for number, prompt in enumerate(inbox.pending().items):
            if number == 40:  # the server is real, and needs real time to send the second page
                eventually(
                    lambda: paused.clock.run_for(300) or paused.get_by_role("button", name="Show more").is_hidden()
                )
            key, reason = chance.choice("yyynr"), chance.choice(REASONS)
            press(paused, ["j", key], lambda: chance.randint(150, 400))
            if key == "r":
                paused.keyboard.type(reason)
                press(paused, ["Enter"], lambda: chance.randint(150, 400))
            meant[prompt.question.value] = {"y": Answer.allow(), "n": Answer.deny(), "r": Answer.deny(reason)}[key]
        press(paused, "j")
        allowed = {command: call.result(60).allowed for command, call in calls.items()}
        assert agents.system.grants.all() == []
    assert {each.question.value: each.outcome.answer for each in inbox.history(session_id=session.id).items} == meant
    assert allowed == {command: answer.allowed for command, answer in meant.items()}


def test_no_word_answers_any_kind_of_card(paused, agents, session):
    text = " ".join([*SENTENCES, *(page.read_text() for page in (ROOT / "docs").glob("*.md"))]).lower()
    words = sorted({word[:4] for word in re.findall(r"(?<= )[ynjkspabgcr][a-z']+(?= )", text)})
    agents.run(session.child("scout"), "pytest -q")
    agents.ask(session, models.PlanQuestion(plan="Rewrite it"))
    agents.ask(session, models.AskQuestion(questions=[models.AskItem(id="a", text="Which?", options=("One",))]))
    agents.ask(session, models.RecoveryQuestion(tool="pytest", diagnosis="It failed", next_action="Retry"))
    agents.ask(session, models.McpQuestion(server="cloud", message="Go on?"))
    session.publish_form("deploy", "panel", [], on_submit=print)
    two = agents.session("shop", tenant="acme", policy=policy({"refund": {"*": {"action": "ask", "approvers": 2}}}))
    agents.start(partial(two.authorize, can_edit=True, can_note=True), "refund", {"to": "ada"})
    agents.ask(session, PUSH.model_copy(update={"asks": (Asked(surface="bash", value="x", pattern=HOST_SANDBOX),)}))
    settle(paused, 8)
    posts = posts_of(paused)
    paused.get_by_text("Edit the call, add a note").press("Enter")
    expect(paused.locator(".editor textarea")).to_be_visible()
    paused.keyboard.type("yes\n")  # on the link, in the argument, in the note, and on the Allow button
    for _ in range(3):
        paused.keyboard.press("Tab")
        paused.keyboard.type(" yes please\n")
        paused.clock.run_for(1100)
    paused.keyboard.press("Escape")
    for card in paused.locator(".card").all():
        assert card.evaluate(TYPE_WORDS, words) == []
    paused.clock.run_for(5000)
    assert posts == []
    assert len(words) > 300


def test_a_sentence_answers_nothing_wherever_it_begins(paused, agents, session):
    calls = [agents.run(session, f"pytest {name}") for name in "abc"]
    settle(paused, 3)
    posts, card = posts_of(paused), card_of(paused, calls[1])
    grant = button(card, "For this project")
    for start, sentence in [(grant, " yes"), (grant, "so be it\n\n"), *((card, each) for each in SENTENCES)]:
        start.focus()
        press(paused, sentence[0], lambda: 900)
        paused.clock.run_for(2000 if sentence[0] in "yn" else 0)
        paused.keyboard.type(sentence[1:])
        paused.clock.run_for(1100)
        paused.keyboard.press("Escape")
    assert posts == []
    expect(paused.locator(".card input:checked, .together")).to_have_count(0)


def test_a_key_that_does_not_act_says_why(paused, agents, session):
    first = agents.run(session, "make one")
    expect(card_of(paused, first)).to_be_visible()
    posts, notice = posts_of(paused), paused.locator("#key-notice")
    for keys, why in [
        ("y", "No card has the focus"),
        ("jy", "only just appeared"),
        ("j", "no next card"),
        ("a", "not on offer"),
        ("ye", "The answer was not sent. That looks like typing"),
        ("s\n", "That takes Shift+Enter"),
    ]:
        paused.keyboard.type(keys)
        expect(notice).to_contain_text(why)
        paused.keyboard.press("Escape")
        paused.clock.run_for(0 if keys == "y" else 500)
    press(paused, ["y", "Escape"])
    expect(notice).to_have_text("Taken back.")
    press(paused, "y", lambda: 6000)
    expect(notice).to_have_text("The answer was not sent. Press Enter or j after its key.")
    paused.keyboard.press("y")
    agents.system.inbox.answer(first.prompt.identity, Answer.deny(), by="ada")
    expect(card_of(paused, first)).to_contain_text("Denied by ada")
    paused.keyboard.press("Enter")
    expect(notice).to_have_text("Nothing was sent. Denied by ada")
    assert posts == []


def test_a_grant_by_keyboard_is_confirmed(paused, agents, session):
    call = agents.run(session, "pytest -q")
    settle(paused, 1)
    ready(card_of(paused, call))
    press(paused, "jbs")
    expect(paused.locator("#key-notice")).to_have_text("For this session? Press Shift+Enter to confirm.")
    press(paused, ["Shift+Enter"])
    assert call.result().resolution == "user_approved_for_session"
    assert [grant.broad for grant in agents.system.grants.all()] == [True]


def test_the_order_stays_while_the_focus_is_in_the_list(paused, agents, session):
    agents.run(session, "make one")
    agents.run(agents.session("tester"), "make two")
    settle(paused, 2)
    press(paused, "j")
    agents.run(session, "make three")
    settle(paused, 3)
    expect(paused.locator(".command pre")).to_have_text(["make one", "make two", "make three"])
