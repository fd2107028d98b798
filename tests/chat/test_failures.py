"""Rate limits, conflicts, broken connections, restarts and kills."""

import logging
import subprocess
import threading

import pytest

from permission_system import Answer
from permission_system.plugins.chat import bot, outbox
from support import COMMAND, eventually
from support.chat_services import ANN, SlackStandIn


@pytest.fixture(autouse=True)
def quick_back_off(monkeypatch):
    monkeypatch.setattr(outbox, "FIRST_BACK_OFF", 0.05)
    monkeypatch.setattr(bot, "FIRST_BACK_OFF", 0.05)


@pytest.mark.filterwarnings("ignore:Deprecated since version")
def test_a_rate_limit_is_waited_out_and_a_broken_connection_is_made_again(on_both, desk, chat):
    chat.faults["send"].append(429)
    chat.disconnect()
    decision = desk.ask("git push")
    chat.tap(ANN, chat.find(ANN, "git push"), "Allow once")

    assert decision.result(30).allowed
    assert len(chat.shown) == 2


@pytest.mark.parametrize("kind", [SlackStandIn])
def test_slack_can_ask_for_a_new_connection(desk, chat):
    chat.ask_to_reconnect()
    chat.say(ANN, "inbox")
    assert chat.find(ANN, "Nothing is waiting")


def test_another_poller_is_reported_and_no_log_holds_the_token(new_desk, chat, caplog):
    caplog.set_level(logging.DEBUG)
    code, go_on = new_desk.invite("ann"), threading.Event()
    chat.faults["receive"].extend([409, lambda: go_on.wait(30)])
    new_desk.start()
    eventually(lambda: "Another program polls this bot" in new_desk.command("list").output)
    go_on.set()
    new_desk.pair(ANN, code)

    eventually(lambda: "gate_bot, running\n" in new_desk.command("list").output)
    assert "/bot***/getUpdates" in caplog.text
    assert chat.tokens[0].partition(":")[2] not in caplog.text


def test_a_message_that_may_have_arrived_is_listed_and_not_sent_again(on_both, desk, chat):
    chat.faults["send"].append("lost")
    decision = desk.ask("git push")
    listed = chat.find(ANN, "1 waiting", "git push")
    chat.tap(ANN, card := chat.find(ANN, "Permission required"), "Allow once")

    assert decision.result(30).allowed
    chat.edited(card, "Allowed once")
    chat.edited(listed, "Nothing is left")
    assert len(chat.shown) == 3


def test_a_grouped_prompt_whose_own_message_fails_is_listed_again(desk, chat, monkeypatch):
    monkeypatch.setattr(bot, "BURST", 1)
    desk.ask("deploy first")
    first = chat.find(ANN, "deploy first")
    desk.ask("deploy second")
    group = chat.find(ANN, "1 waiting")
    chat.faults["send"].append("refused")
    chat.tap(ANN, first, "Deny")

    chat.edited(group, "Nothing is left")
    assert chat.find(ANN, "1 waiting", "deploy second").id != group.id


def test_after_a_kill_taps_work_settled_messages_are_edited_and_none_is_sent_twice(on_both, new_desk, chat):
    desk = new_desk
    code = desk.invite("ann")
    server = subprocess.Popen([*COMMAND, "serve", "--services-only"], stdout=subprocess.DEVNULL)
    desk.callback(server.wait)
    desk.callback(server.kill)
    desk.pair(ANN, code)
    decisions, cards = {}, {}
    for name in ("tapped", "settled", "in-flight"):
        if name == "in-flight":
            chat.faults["send"].append(server.kill)
        decisions[name], cards[name] = desk.ask(f"deploy {name}"), chat.find(ANN, f"deploy {name}")
    server.wait(30)
    chat.disconnect()
    desk.system.inbox.answer(desk.pending()[1].identity, Answer.deny(), by="cy")
    desk.ask("deploy new")
    desk.start()

    for name in ("tapped", "tapped", "settled", "in-flight"):
        chat.tap(ANN, cards[name], "Allow once")
    assert [each.result(30).allowed for each in decisions.values()] == [True, False, True]
    assert "By: cy" in chat.edited(cards["settled"], "Denied").text
    chat.find(ANN, "deploy new")
    desk.catch_up()
    sent = [each.text for each in chat.shown if "Agent:" in each.text]
    assert [sum(f"deploy {name}" in text for text in sent) for name in (*cards, "new")] == [1, 1, 1, 1]


def test_old_posts_are_forgotten_but_never_one_that_waits(desk, chat, monkeypatch):
    desk.ask("deploy old")
    chat.tap(ANN, old := chat.find(ANN, "deploy old"), "Deny")
    chat.edited(old, "Denied")
    decision = desk.ask("deploy waiting")
    waiting = chat.find(ANN, "deploy waiting")
    monkeypatch.setattr(outbox, "MOST_STORED", 0)
    desk.catch_up()
    state = desk.system.services.state(chat.name)
    chat.tap(ANN, old, "Allow once")
    eventually(lambda: sum(key.startswith("post:") for key in state) == 1)
    chat.tap(ANN, old, "Allow once")
    chat.tap(ANN, waiting, "Allow once")

    assert decision.result(30).allowed
    assert "too old" in chat.remarks[-1]


def test_requests_keep_to_the_rate_after_a_few(monkeypatch):
    class Person:
        user = ANN

    now = 100.0
    monkeypatch.setattr(outbox.time, "monotonic", lambda: now)
    box = outbox.Outbox({}, None, per_second=1)
    assert [box._reserve_request(Person) for _ in range(7)] == [0, 0, 0, 0, 0, 1, 1]
    now += 1
    assert [box._reserve_request(Person) for _ in range(2)] == [0, 1]
