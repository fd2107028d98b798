"""Notices of turns, corrections, Stop and away mode."""

from permission_system import Answer
from permission_system.plugins.chat import bot
from support import eventually
from support.chat_services import ANN


def open_notice(chat, title="Working"):
    count = len(chat.shown)
    chat.say(ANN, "/agents")
    chat.tap(ANN, eventually(lambda: chat.shown[count:])[0], "Open 1")
    notice = chat.now(eventually(lambda: chat.shown[count + 1 :])[0])
    assert notice.title == title
    return notice


def test_corrections_and_stop_reach_the_turn_that_was_shown_once(on_both, desk, chat):
    with desk.session().turn() as turn:
        notice = open_notice(chat)
        chat.tap(ANN, notice, "Steer")
        chat.tap(ANN, notice, "Steer")
        said = chat.say(ANN, "Use pytest", chat.find(ANN, "Reply to this"))
        chat.deliver(said)
        receipt = chat.find(ANN, "is queued")
        desk.catch_up()
        (ticket,) = turn.lease()
        turn.ack(ticket)
        turn.context_changed()
        chat.edited(receipt, "The agent has your message")
        assert (ticket.text, ticket.by) == ("Use pytest", f"ann ({chat.name.title()})")
        assert len(chat.shown) == 5

        chat.say(ANN, "And ruff", notice)
        receipt = chat.find(ANN, "is queued")
        chat.tap(ANN, notice, "Stop")
        chat.tap(ANN, notice, "Stop")
        eventually(lambda: turn.stopped)
        assert "And ruff" in chat.edited(receipt, "never ran: its turn was stopped").text
    assert chat.edited(notice, "Stopped").buttons == {}


def test_a_late_correction_or_stop_is_refused_and_the_text_is_kept(desk, chat):
    session = desk.session()
    with session.turn("same-id"):
        notice = open_notice(chat)
    with session.turn("same-id") as successor:
        chat.tap(ANN, notice, "Stop")
        chat.say(ANN, "Use pytest", notice)
        refusal = chat.find(ANN, "Not sent", "Use pytest")
        assert not successor.stopped
        assert successor.lease() == []
        assert "moved on" in chat.remarks[0]

        chat.tap(ANN, refusal, "Send it to the new turn")
        chat.tap(ANN, refusal, "Send it to the new turn")
        desk.catch_up()
        tickets = successor.lease()
        successor.ack(*tickets)
    assert [each.text for each in tickets] == ["Use pytest"]
    assert chat.find(ANN, "Finished its turn")


def test_a_turn_that_ends_just_after_the_bot_saw_it_working_is_announced(desk, chat, monkeypatch):
    desk.system.inbox.set_away(True, by="ann")
    turns, read_ledger = [desk.session().turn()], bot.ChatBot._read_ledger

    def read_and_end_the_turn(self):
        read_ledger(self)
        if turns:
            turns.pop().end("All done")
            eventually(lambda: self._news.endings)

    monkeypatch.setattr(bot.ChatBot, "_read_ledger", read_and_end_the_turn)
    desk.catch_up()
    assert chat.find(ANN, "Finished its turn", "All done")


def test_at_the_desk_turns_cause_no_message_and_away_they_share_few(new_desk, chat, monkeypatch):
    desk = new_desk
    monkeypatch.setattr(bot, "ENDINGS_EVERY", 3600)
    desk.configure(workingAfterSeconds=3600)
    code = desk.invite("ann")
    desk.start()
    desk.pair(ANN, code)
    sessions = [desk.session(agent=f"agent-{number}") for number in range(5)]

    def work(*sessions):
        for session in sessions:
            session.turn().end(f"{session.agent} is done")
        desk.ask("mark", sessions[0])  # its events come after those of the turns
        card = chat.find(ANN, "Permission required")
        desk.system.inbox.answer(desk.pending()[0].identity, Answer.deny(), by="cy")
        chat.edited(card, "Denied")
        desk.catch_up()
        return [each.title for each in chat.shown if not each.title.startswith(("Denied", "Paired", "Permission"))]

    assert work(*sessions) == []

    chat.say(ANN, "away on")
    chat.find(ANN, "Away is on")
    assert desk.system.inbox.away().by == "ann (Telegram)"
    assert work(sessions[0]) == ["Finished its turn"]
    assert work(*sessions * 3) == ["Finished its turn"]

    monkeypatch.setattr(bot, "ENDINGS_EVERY", 0)
    chat.say(ANN, "away off")
    assert len(chat.find(ANN, "5 agents have ended", "Said: agent-4 is done").buttons) == 5
    assert not desk.system.inbox.away().on


def test_a_long_turn_gets_a_silent_notice_and_its_end_takes_the_next_task(new_desk, chat):
    desk = new_desk
    desk.configure(notices="always", workingAfterSeconds=0)
    code = desk.invite("ann")
    desk.start()
    desk.pair(ANN, code)
    session = desk.session()
    with session.turn() as turn:
        working = chat.find(ANN, "Working")
        turn.end("\u202e" * 2000 + " I set API_KEY=hunter2\nShall I tell @all?")
    finished = chat.find(ANN, "Finished its turn")
    assert finished.text.endswith("\\u202e I set API_KEY=***\nShall I tell @all?")
    assert "@" not in finished.active
    chat.say(ANN, "Now the docs", finished)

    assert session.wait_for_input(30)
    assert (working.silent, finished.silent) == (True, False)
    assert chat.edited(working, "has ended").buttons == {}
