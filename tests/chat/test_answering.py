"""Prompts and forms, answered through the real client libraries."""

from concurrent.futures import Future

import pytest

from permission_system import (
    Answer,
    AskItem,
    AskQuestion,
    McpQuestion,
    PlanQuestion,
    Policy,
    RecoveryQuestion,
    Reply,
)
from permission_system.errors import LedgerError
from permission_system.events.audit import read_entries
from permission_system.inbox.prompts import open_prompt
from permission_system.plugins.chat import actions, bot
from permission_system.plugins.chat.accounts import Pairings
from support import eventually
from support.chat_services import ANN, BOB, STRANGER

SECRET = "ghp_" + "a1B2" * 9


def test_a_double_tap_answers_once_and_the_log_names_who(on_both, desk, chat):
    decision = desk.ask("git push origin main")
    card = chat.find(ANN, "Permission required", "builder in shop", "$ git push origin main")

    chat.tap(ANN, card, "Allow once")
    chat.tap(ANN, card, "Allow once")
    chat.tap(ANN, card, "Deny")

    by = f"ann ({chat.name.title()})"
    assert decision.result(30).resolution == "user_approved"
    assert [entry.decided_by for entry in read_entries()] == [by]
    assert chat.edited(card, "Allowed once").buttons == {}
    eventually(lambda: chat.remarks == [f"Nothing more was done. Allowed once by {by}"] * 2)


def test_strangers_and_groups_see_and_do_nothing(on_both, desk, chat):
    decision = desk.ask("git push")
    card = chat.find(ANN, "git push")

    chat.tap(STRANGER, card, "Allow once")
    chat.tap(ANN, card, "Allow once", in_group=True)
    chat.say(STRANGER, "no", card)
    for user, in_group in ((STRANGER, False), (ANN, True)):
        chat.say(user, "agents", in_group=in_group)
        chat.say(user, "away on", in_group=in_group)
    desk.catch_up()

    assert not decision.done()
    assert not desk.system.inbox.away().on
    assert [each.title for each in chat.shown] == ["Paired as ann", "Permission required"]
    assert chat.remarks == []


def test_a_reply_denies_with_its_exact_words(on_both, desk, chat):
    decision = desk.ask("git push")
    chat.say(ANN, "Run a < b && c, see https://example.com/x?a=1", chat.find(ANN, "git push"))
    assert "Run a < b && c, see https://example.com/x?a=1" in decision.result(30).reason


def test_grant_buttons_say_what_they_grant(desk, chat):
    session = desk.session()
    for command, label in (("git push origin main", 2), ("pytest -q", 3)):
        decision = desk.ask(command, session)
        card = chat.find(ANN, "Permission required", command)
        chat.tap(ANN, card, words := list(card.buttons)[label])
        assert decision.result(30).resolution == "user_approved_for_session"
        grant = max(desk.system.grants.all(), key=lambda each: each.created)
        assert (grant.description if grant.broad else grant.pattern) in words
        assert grant.broad == (label == 3)


def test_everyones_message_is_edited_when_the_prompt_is_settled(desk, chat):
    desk.pair(BOB, desk.invite("bob"))
    desk.ask("git push")
    cards = [chat.find(user, "git push") for user in (ANN, BOB)]
    chat.tap(BOB, cards[0], "Allow once")
    eventually(lambda: chat.remarks)

    desk.system.inbox.answer(desk.pending()[0].identity, Answer.deny(), by="cy")

    assert "not meant for you" in chat.remarks[0]
    assert [chat.edited(card, "By: cy").title for card in cards] == ["Denied", "Denied"]


def test_questions_are_answered_one_by_one(on_both, desk, chat):
    items = (
        AskItem(id="db", text="Which database?", options=("SQLite", f"Hosted {SECRET}")),
        AskItem(id="os", text="Which systems?", options=("Linux", "macOS", "BSD"), multi=True),
        AskItem(id="name", text="What name?"),
    )
    answer = desk.later(desk.session().prompt, AskQuestion(questions=items))
    card = chat.find(ANN, "Which database?")
    for _ in range(2):
        chat.tap(ANN, card, list(card.buttons)[1])
    card = chat.edited(card, "Now 2 of 3")
    for label in ("☐ 3. BSD", "☐ 1. Linux", "☐ 1. Linux", "Done"):
        chat.tap(ANN, card, label)
    chat.say(ANN, "shop", chat.edited(card, "Now 3 of 3"))
    chat.tap(ANN, chat.edited(card, "Send"), "Send")

    assert answer.result(30).answers == {"db": (f"Hosted {SECRET}",), "os": ("Linux", "BSD"), "name": "shop"}
    assert SECRET not in repr(card)


def test_each_kind_takes_a_tap_or_a_reply(desk, chat):
    which = AskQuestion(questions=[AskItem(id="n", text="How many?", options=("One", "Two"))])
    plan = PlanQuestion(plan="# Ship it\n1. Test")
    failure = RecoveryQuestion(tool="make", diagnosis="No rule", next_action="Add one", offers_continue_task=True)
    visit = McpQuestion(server="docs", message="Sign in", url="https://example.com/login")
    session = desk.session()
    for question, how, what, expected in (
        (which, chat.tap, "2. Two", {"answers": {"n": ["Two"]}}),
        (which, chat.say, "1", {"answers": {"n": "1"}}),
        (plan, chat.tap, "Start", {"action": "start_execution"}),
        (plan, chat.say, "Lint first", {"action": "revise_plan", "feedback": "Lint first"}),
        (failure, chat.tap, "Continue for the task", {"action": "continue_task"}),
        (visit, chat.tap, "Accept", {"action": "accept"}),
    ):
        count = len(chat.shown)
        answer = desk.later(session.prompt, question)
        card = chat.now(eventually(lambda count=count: chat.shown[count:])[0])
        how(ANN, *((card, what) if how == chat.tap else (what, card)))
        assert answer.result(30).to_wire() == {"kind": question.kind, **expected}


def test_what_is_given_to_an_mcp_server_is_checked_and_not_stored(desk, chat):
    schema = {"type": "object", "properties": {"pin": {"type": "integer"}}, "required": ["pin"]}
    answer = desk.later(desk.session().prompt, McpQuestion(server="bank", message="Log in", requested_schema=schema))
    card = chat.find(ANN, "Log in")
    chat.say(ANN, "soon", card)
    wrong = chat.edited(card, "soon")
    chat.tap(ANN, wrong, "Send")
    chat.tap(ANN, wrong, "Start again")
    chat.say(ANN, "48151623", card)
    chat.tap(ANN, wrong, "Send")
    right = chat.edited(card, "48151623")
    desk.catch_up()
    stored = repr(dict(desk.system.services.state(chat.name)))
    chat.tap(ANN, right, "Send")

    assert answer.result(30).content == {"pin": 48151623}
    assert "pin must be" in chat.remarks[0]
    assert "no longer those" in chat.remarks[1]
    assert "48151623" not in stored


def test_a_tap_on_a_replaced_form_reaches_nobody(on_both, desk, chat):
    session, submitted = desk.session(), []

    def publish(title):
        fields = [{"key": "go", "kind": "confirm", "label": title, "required": True}]
        session.publish_form("deploy", "confirm", fields, on_submit=lambda values: submitted.append((title, values)))
        card = chat.find(ANN, title)
        chat.tap(ANN, card, "Yes")
        return chat.edited(card, "Send")

    old, new = publish("Deploy to staging?"), publish("Deploy to production?")
    chat.tap(ANN, old, "Send")
    eventually(lambda: chat.remarks)
    assert submitted == []
    assert "replaced" in chat.remarks[0]
    assert chat.now(old).buttons == {}

    chat.tap(ANN, new, "Send")
    chat.tap(ANN, new, "Send")
    chat.edited(new, "Submitted")
    desk.catch_up()
    assert submitted == [("Deploy to production?", {"go": True})]


def test_a_slow_form_plugin_holds_nothing_up_and_its_refusal_follows(desk, chat, monkeypatch):
    monkeypatch.setattr(actions, "REPLY_SECONDS", 0)
    reply = Future()
    fields = [{"key": "tag", "default": "v1"}]
    desk.session().publish_form("release", "tag", fields, on_submit=lambda _: reply.result(60))
    chat.tap(ANN, card := chat.find(ANN, "Form"), "Keep the default")
    chat.tap(ANN, chat.edited(card, "Send"), "Send")
    chat.edited(card, "has not replied yet")
    desk.catch_up()

    reply.set_result(Reply(accepted=False, message="That tag exists"))
    assert chat.find(ANN, "That did not work", "That tag exists")
    assert chat.edited(card, "Send")


def test_a_tap_waits_for_a_ledger_that_is_down(desk, chat, monkeypatch):
    decision = desk.ask("git push")
    card = chat.find(ANN, "git push")
    failures, sender_of = [LedgerError("unavailable", "It is down")], Pairings.sender_of

    def fails_once(*arguments):
        if failures:
            raise failures.pop()
        return sender_of(*arguments)

    monkeypatch.setattr(Pairings, "sender_of", fails_once)
    monkeypatch.setattr(bot, "_TICK", 0.05)
    chat.tap(ANN, card, "Allow once")
    assert decision.result(30).allowed


def test_a_declined_form_says_why_and_is_not_submitted_twice(desk, chat):
    calls = []
    fields = [{"key": "tag", "default": "v1"}]
    decline = Reply(accepted=False, message="That tag exists")
    desk.session().publish_form("release", "tag", fields, on_submit=lambda values: calls.append(values) or decline)
    card = chat.find(ANN, "Form")
    chat.tap(ANN, card, "Keep the default")
    card = chat.edited(card, "Send")
    for label in ("Send", "Send", "Dismiss"):
        chat.tap(ANN, card, label)

    chat.edited(card, "Dismissed")
    assert calls == [{"tag": "v1"}]
    assert "That tag exists" in chat.remarks[0]


def test_text_is_masked_and_stays_text(on_both, desk, chat):
    tricks = "😀 <!channel> @all /away https://evil.example *b* \u202etxt.exe \x1b[2J"
    desk.ask(f"GITHUB_TOKEN={SECRET} echo '{tricks}'", desk.session(agent="@all\nTool: ls"))
    card = chat.find(ANN, "Permission required")

    assert SECRET not in repr(card)
    assert r"😀 <!channel> @all /away https://evil.example *b* \u202etxt.exe \x1b[2J" in card.text
    assert r"@all\nTool: ls" in card.text
    assert "shown as ***" in card.text
    assert not set(card.active) & set("@/<")


@pytest.mark.parametrize("fault", [None, "refused"])
def test_a_long_call_is_attached_in_full_before_it_can_be_allowed(fault, on_both, desk, chat):
    chat.faults["attach"].append(fault)
    middle = "\n".join(f"echo 😀 line {number}" for number in range(400))
    desk.ask(f"export API_TOKEN={SECRET}\n{middle}\nrm -rf build")
    card = chat.find(ANN, "Too long to show whole")
    if fault:
        assert list(card.buttons) == ["Try to attach it again", "Deny"]
        chat.tap(ANN, card, "Try to attach it again")
        chat.edited(card, "Allow once")

    ((user, text),) = chat.files
    assert user == ANN
    assert f"$ export API_TOKEN=***\n{middle}\nrm -rf build" in text
    assert SECRET not in text


def test_a_burst_is_grouped_and_nothing_is_approved_from_the_list(desk, chat):
    decisions = [desk.ask(f"deploy service-{number}") for number in range(9)]
    group = chat.find(ANN, "5 waiting")
    cards = [chat.now(each) for each in chat.to(ANN) if "Deny" in each.buttons]
    assert len(cards) == 4
    assert list(group.buttons) == [f"Show {number}" for number in range(1, 6)]

    chat.tap(ANN, group, "Show 5")
    chat.tap(ANN, group, "Show 5")
    chat.edited(group, "4 waiting")
    desk.catch_up()
    assert len(chat.shown) == 7

    for _ in decisions:
        card = chat.now(eventually(lambda: [each for each in chat.shown if "Deny" in each.buttons])[0])
        chat.tap(ANN, card, "Deny")
        chat.edited(card, "Denied")
    chat.edited(group, "Nothing is left")
    assert [each.silent for each in chat.shown[1:]] == [False] * 5 + [True] * 5


def test_a_prompt_in_the_agents_own_dialog_is_sent_only_when_nobody_is_at_the_desk(desk, chat):
    question = PlanQuestion(plan="Rewrite it")
    hint = "Answer it in the terminal."
    open_prompt(desk.session().register(), question, timeout=None, dialog_only=True, hint=hint)
    desk.ask("git push")
    chat.find(ANN, "git push")
    assert len(chat.shown) == 2

    desk.system.inbox.set_away(True, by="ann")
    card = chat.find(ANN, "Rewrite it", hint)
    chat.say(ANN, "Go on", card)
    assert card.buttons == {}
    assert chat.find(ANN, "That did not work", hint)


def test_a_keyed_call_is_answered_while_no_session_holds_it(desk, chat):
    def run():
        with desk.session(id="order-7") as session:
            return session.authorize("bash", {"command": "git push"}, key="k", wait=False)

    run()
    card = chat.find(ANN, "Permission required", "git push")
    chat.tap(ANN, card, "Allow once")

    assert chat.edited(card, "Allowed once").buttons == {}
    assert run().resolution == "user_approved"


def test_replies_add_to_an_allow_that_only_its_button_sends(desk, chat):
    call = {"url": "https://example.com", "token": SECRET, "retries": 1, "header": f"Bearer {SECRET}"}
    decision = desk.later(desk.session().authorize, "send", call, can_edit=True, can_note=True)
    card = chat.find(ANN, "edit: NAME=VALUE")
    chat.say(ANN, "edit: header=Basic ***", card)
    chat.tap(ANN, chat.edited(card, "Your edit"), "Allow as edited")
    eventually(lambda: [each for each in chat.remarks if "stands for a secret" in each])
    chat.tap(ANN, chat.now(card), "Start again")
    chat.say(ANN, f"Edit: retries={2**70 + 1}", card)
    chat.say(ANN, "note: Slowly", card)
    shown = chat.edited(card, "Slowly")
    chat.tap(ANN, card, "Allow once")
    desk.catch_up()
    assert not decision.done()

    chat.tap(ANN, shown, "Allow as edited")
    assert (decision.result(30).input, decision.result().note) == (call | {"retries": 2**70 + 1}, "Slowly")


def test_two_paired_people_approve_and_see_each_other(desk, chat):
    desk.pair(BOB, desk.invite("bob"))
    rules = Policy.from_dict({"permission": {"refund": {"action": "ask", "approvers": 2}}})
    decision = desk.later(desk.session(policy=rules).authorize, "refund", {})
    hers, his = (chat.find(user, "So far: nobody") for user in (ANN, BOB))
    for _ in range(2):
        chat.tap(ANN, hers, "Allow once")
    eventually(lambda: "You have approved this already. It needs another person" in chat.remarks)
    chat.tap(BOB, chat.edited(his, "So far: ann (Telegram)"), "Allow once")
    assert decision.result(30).approvers == ("ann (Telegram)", "bob (Telegram)")
