"""What a person reads before deciding: diffs, plans and the agent's situation, and after: how it ended."""

from playwright.sync_api import expect

from permission_system import Answer
from permission_system.inbox import models
from permission_system.inbox.task_context import TaskContext
from permission_system.policy.grants import Asked
from support.browser import button, card_of, deafen, ready
from support.ledgers import PUSH

PLAN = """# Move **billing**
1. Run `rm *.tmp`, then delete *.py and *.js
   - keep _old_ rows in snake_case_names
2. See [the docs](https://example.com) ![x](https://example.com/x.png) <img src=x onerror=alert(1)>

| Step | Risk |
|---|---|
| a | low | extra |

```sh
# not a heading
```
[hidden]: <> (also drop the database)"""


def numbers(lines):
    return [int(line.get_attribute("data-line")) for line in lines.all()]


def test_one_changed_line_in_a_long_edit_is_one_hunk(page, agents, session):
    old = "\n".join(f"line {n}" for n in range(1, 511))
    edit = {"path": "a.py", "old_string": old, "new_string": old.replace("line 400", "changed")}
    card = card_of(page, agents.start(session.authorize, "edit", edit))
    expect(card.locator("del, ins")).to_have_text(["line 400", "changed"])
    expect(card).to_contain_text("1 line added, 1 removed")
    expect(card).to_contain_text("396 unchanged lines")
    assert numbers(card.locator("[data-line]")) == [397, 398, 399, 400, 400, 401, 402, 403]


def test_a_write_shows_what_it_removes(page, agents, session):
    (agents.cwd / "notes.txt").write_text("keep\nprecious\n")
    card = card_of(page, agents.start(session.authorize, "write", {"path": "notes.txt", "content": "keep\nnew"}))
    expect(card.locator("del, ins")).to_have_text(["precious", "new"])
    expect(card).to_contain_text("No newline at the end")
    (agents.cwd / "logo.png").write_bytes(b"\x89PNG\0")
    card = card_of(page, agents.start(session.authorize, "write", {"path": "logo.png", "content": "x"}))
    expect(card).to_contain_text("What it removes is not shown: it is not text")


def test_a_plan_is_rendered_with_nothing_live_and_nothing_hidden(page, agents, session):
    plan = card_of(page, agents.ask(session, models.PlanQuestion(plan=PLAN))).locator(".markdown")
    expect(plan.get_by_role("heading")).to_have_text(["Move billing"])
    expect(plan.locator("strong, code, ol ul em")).to_have_text(["billing", "rm *.tmp", "old"])
    expect(plan.locator("td")).to_have_text(["a", "low", "extra"])
    expect(plan.locator("a, img")).to_have_count(0)
    expect(plan).to_contain_text("delete *.py and *.js")
    assert [*filter(str.isalpha, plan.text_content())] == [*filter(str.isalpha, PLAN)]


def test_a_card_shows_the_task_and_warns_of_leaving_the_sandbox(page, agents, session):
    asks = (Asked(surface="bash", value="git push", pattern=models.HOST_SANDBOX),)
    context = TaskContext(task="Fix <b>totals</b>", last_message="I will push now.", branch="fix/totals")
    card = card_of(page, agents.ask(session, PUSH.model_copy(update={"asks": asks}), context=context))
    expect(card.get_by_role("note")).to_contain_text("outside the agent's sandbox")
    expect(card.locator("dd")).to_contain_text(["Fix <b>totals</b>", "I will push now.", "fix/totals"])


def test_a_failure_and_a_replaced_draft_stay_until_they_are_closed(page, session):
    page.clock.install()
    session.publish_form("deploy", "panel", [{"key": "name"}], on_submit=lambda values: 1 / 0)
    session.publish_form("notes", "panel", [{"key": "note"}], on_submit=print)
    page.get_by_label("note", exact=True).fill("half")
    session.publish_form("notes", "panel", [{"key": "note"}], on_submit=print)
    page.get_by_label("name", exact=True).fill("web")
    button(page.locator(".card").first, "Submit").click()
    kept = page.locator(".kept")
    expect(kept.locator(".status")).to_contain_text(["The plugin failed: ZeroDivisionError", "was not sent"])
    expect(page.locator(".card").last).to_contain_text("published this form anew")
    page.mouse.move(0, 0)
    page.clock.fast_forward(60_000)
    page.keyboard.press("c")
    assert [box.input_value() for box in kept.locator("input").all()] == ["web", "half"]
    button(kept.first, "Close").click()
    expect(page.locator(".card")).to_have_count(2)


def test_an_ending_from_elsewhere_says_what_the_answer_was(page, agents, session):
    plan = agents.ask(session, models.PlanQuestion(plan="Rewrite it"))
    card = ready(card_of(page, plan))
    card.focus()
    agents.system.inbox.answer(plan.prompt.identity, {"action": "revise_plan"}, by="ada")
    expect(card.locator(".status")).to_have_text("Plan sent back by ada")


def test_a_late_answer_is_told_what_won(tab, server, agents, session):
    call = agents.run(session, "git push")
    deafen(tab)
    tab.goto(server.link)
    ready(card_of(tab, call))
    agents.system.inbox.answer(call.prompt.identity, Answer.allow("session"), by="ada")
    assert call.result().allowed
    button(tab, "Deny").click()
    expect(tab.locator(".kept .status")).to_have_text("Your answer was not used. Allowed for the session by ada first.")
