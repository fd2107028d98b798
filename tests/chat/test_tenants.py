"""A person who is limited to a tenant."""

from permission_system import Answer
from support import eventually
from support.chat_services import ANN, BOB


def limit(desk, user, name):
    desk.pair(user, desk.command("setup", desk.chat.name, "--name", name, "--tenant", "acme").output.split("\n")[2])


def test_they_hear_of_no_other_agent_and_cannot_switch_away_mode(desk, chat):
    limit(desk, BOB, "bob")
    assert "bob (only acme)" in desk.command("list").output
    desk.system.inbox.set_away(True, by="ann")
    others = [desk.session(tenant=each, id="order-7", agent="foreign") for each in ("globex", None)]
    for session in others:
        session.turn().end()
        session.publish_form("foreign", "main", [{"key": "sure", "kind": "confirm"}])
        session.authorize("bash", {"command": "make foreign"}, key="k", wait=False)
    chat.find(ANN, "globex: foreign", "make foreign")
    decision = desk.ask("make ours", desk.session(tenant="acme", id="order-7"))
    card = chat.find(BOB, "acme: builder in shop (order-7)", "make ours")
    for words, reply in (("inbox", "1."), ("agents", "Agents"), ("away off", "Nothing was done")):
        chat.say(BOB, words)
        chat.find(BOB, reply)
    chat.tap(BOB, card, "Allow once")
    assert decision.result(60).decided_by == "bob (Telegram)"
    assert [each.text for each in chat.to(BOB) if "foreign" in each.text or "away" in each.text] == []
    assert len(chat.to(BOB)) == 5
    assert desk.system.inbox.away().on


def test_a_message_from_before_they_were_limited_no_longer_works(desk, chat):
    decision = desk.ask("make foreign", desk.session(tenant="globex"))
    card = chat.find(ANN, "make foreign")
    chat.shown[:] = [each for each in chat.shown if "Paired" not in each.title]
    limit(desk, ANN, "ann")
    chat.tap(ANN, card, "Allow once")
    assert "too old" in eventually(lambda: chat.remarks)[0]
    desk.system.inbox.answer(desk.pending()[0].identity, Answer.deny(), by="ada")
    assert decision.result(60).decided_by == "ada"
