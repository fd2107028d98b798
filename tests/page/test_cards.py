"""What each kind of card shows, what it sends, and how it says that it ended."""

from playwright.sync_api import expect

from permission_hookspecs import Forwarding
from permission_system import Answer
from permission_system.inbox import models
from permission_system.inbox.task_context import TaskContext
from permission_system.policy.effects import EFFECTS, in_plain_words
from permission_system.policy.grants import HOST_SANDBOX, Asked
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


def approval(tool, input, **fields):
    return models.ApprovalQuestion(tool=tool, input=input, **{"cwd": "/srv/app", **fields})


def test_an_approval_marks_the_part_that_asks_and_allows_once(page, agents, session):
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    call = agents.run(session, "ls 😀😀 && git push origin main; ls")
    card = card_of(page, call)
    expect(card.locator("mark")).to_have_text("git push origin main")
    expect(card.locator(".command pre")).to_have_text("ls 😀😀 && git push origin main; ls")
    expect(card).to_contain_text(session.cwd)
    expect(card.locator("time")).to_contain_text("left")
    expect(page).to_have_title("(1) Inbox · permission-system")
    button(card, "Allow once").click()
    assert call.result().resolution == "user_approved"
    expect(page).to_have_title("Inbox · permission-system")


def test_a_denial_tells_the_agent_the_reason_and_enters_the_history(page, agents, session):
    call = agents.run(session, "git push --force")
    card_of(page, call).get_by_label("Reason for denying").fill("Open a pull request")
    button(page, "Deny").click()
    assert not call.result().allowed
    assert "Open a pull request" in call.result().reason
    page.get_by_role("link", name="History").click()
    row = page.locator("details", has_text="git push --force")
    row.get_by_text("Denied").click()
    expect(row).to_contain_text("Open a pull request")
    button(page, "All decisions").click()
    expect(row).not_to_have_attribute("open", "")
    row.get_by_text("Denied").click()
    expect(row).to_contain_text("user denied")


def test_an_edited_pattern_is_granted_and_can_be_revoked(page, agents, session):
    call = agents.run(session, "git push origin main")
    page.get_by_label("Grant pattern for bash").fill("git push origin *")
    button(page, "For this project").click()
    assert call.result().resolution == "user_approved_for_project"
    assert [grant.pattern for grant in agents.system.grants.all()] == ["git push origin *"]
    page.get_by_role("link", name="Grants").click()
    button(page, "Revoke git push origin *").click()
    expect(button(page, "Revoked")).to_be_visible()
    assert not agents.system.grants.all()


def test_a_card_says_the_effect_and_gives_the_broad_grant(page, agents, session):
    call = agents.run(session, "pytest -q")
    card = card_of(page, call)
    expect(card).to_contain_text("It runs the project's checks")
    card.get_by_label("Broad: run this project's checks").check()
    button(card, "For this project").click()
    assert call.result().resolution == "user_approved_for_project"
    page.get_by_role("link", name="Grants").click()
    expect(button(page, "Revoke run this project's checks")).to_be_visible()


def test_revoking_marks_every_grant_of_that_answer(page, agents, session):
    call = agents.run(session, "git push && mkdir a")
    button(card_of(page, call), "For this project").click()
    assert call.result().allowed
    page.get_by_role("link", name="Grants").click()
    button(page, "Revoke mkdir *").click()
    expect(button(page, "Revoked")).to_have_count(2)


def test_the_page_words_the_effects_as_the_engine_does(page):
    worded = page.evaluate(
        "import(new URL('wording.js', document.querySelector('script').src)).then(m => Object.entries(m.EFFECTS))"
    )
    assert worded == [[effect, in_plain_words(effect)] for effect in EFFECTS]


def test_a_subagent_is_granted_alone_or_with_its_whole_session(page, agents, session):
    child = session.child("reviewer")
    alone, whole = agents.run(child, "make lint"), agents.run(child, "cargo test")
    button(card_of(page, alone), "For this subagent").click()
    button(card_of(page, whole), "For the whole session").click()
    assert alone.result().allowed
    assert whole.result().allowed
    assert {grant.holder for grant in agents.system.grants.all()} == {child.id, None}


def test_a_described_call_has_no_editable_pattern(page, agents, session):
    origin = Forwarding(requester_agent_name="scout", requester_session_id="pi")
    asks = [Asked(surface="bash", value="make", grant_pattern="make *")]
    agents.ask(session, approval("bash", {}, cwd=None, message="Run make?", asks=asks, forwarding=origin))
    expect(page.locator(".card")).to_contain_text("The exact call is not known")
    expect(page.locator(".card").get_by_role("button")).to_have_text(["Allow oncey", "For this subagents", "Denyn"])
    expect(page.get_by_label("Grant pattern for bash")).to_have_count(0)


def test_markup_and_invisible_characters_are_shown_as_text(page, agents):
    markup = "<img src=x onerror=alert(1)><script>alert(2)</script>"
    session = agents.session(markup)
    agents.run(session, f"echo '{markup}' \u202egnp.exe\x1b[2K\u200b\r\U000e0041")
    shown = rf"echo '{markup}' \u202egnp.exe\x1b[2K\u200b\r\U000e0041"
    expect(page.locator(".command pre")).to_have_text(shown)
    expect(page.locator(".group .name")).to_have_text(markup)
    expect(page.locator(".steady :is(img, script)")).to_have_count(0)
    assert not set(page.content()) & set("\u202e\x1b\u200b\U000e0041")


def test_edits_writes_and_patches_are_diffs_and_other_fields_stay_visible(page, agents, session):
    patch = "*** Begin Patch\n*** Update File: a.py\n@@\n-old\n+new\n*** End Patch"
    shapes = [
        ("Edit", {"old_string": "a\nold\nz", "new_string": "a\nnew\nz"}, ["old"], ["new"]),
        ("edit", {"oldString": "old", "newString": ""}, ["old"], []),
        ("MultiEdit", {"edits": [{"oldText": "1", "newText": "2"}, {"oldText": "3", "newText": "4"}]}, "13", "24"),
        ("Write", {"content": "one\ntwo\n"}, [], ["one", "two"]),
        ("apply_patch", {"command": patch}, ["-old"], ["+new"]),
    ]
    for tool, input, removed, added in shapes:
        card = card_of(page, agents.ask(session, approval(tool, {**input, "path": "a.py", "id": 2**63 + 1})))
        expect(card.locator("dd")).to_have_text(["a.py", str(2**63 + 1), "/srv/app"])
        expect(card.locator("del")).to_have_text(list(removed))
        expect(card.locator("ins")).to_have_text(list(added))


def test_the_end_of_a_long_command_is_announced_and_reachable(page, agents, session):
    agents.run(session, "ls\n" * 200 + "git push")
    page.get_by_role("button", name="not shown, with a part that asks").click()
    expect(page.locator("mark")).to_have_text("git push")


def test_megabytes_of_input_make_a_small_card(page, agents, session):
    for input in ({"content": "x" * 4_000_000}, {"content": "\u202e\n" * 300_000}, {"list": list(range(200_000))}):
        card = card_of(page, agents.ask(session, approval("write", input)))
        expect(card.get_by_role("button", name="characters are not shown")).to_be_visible()
        assert len(card.text_content()) < 4000


def test_questions_plans_and_recoveries_get_their_answers(page, agents, session):
    items = [
        models.AskItem(id="db", text="Database?", options=("SQLite", "PostgreSQL")),
        models.AskItem(id="os", text="Systems?", options=("Linux", "macOS"), multi=True),
        models.AskItem(id="name", text="Name?"),
    ]
    ask = agents.start(session.prompt, models.AskQuestion(questions=items))
    plan = agents.start(session.prompt, models.PlanQuestion(plan="# Plan\n1. Rewrite it all"))
    failed = models.RecoveryQuestion(tool="pytest", diagnosis="No database", next_action="Start it")
    recovery = agents.start(session.prompt, failed)
    button(card_of(page, recovery), "Continue").click()
    assert recovery.result().action == "continue"
    expect(button(page, "Continue the task")).to_have_count(0)
    card_of(page, plan).get_by_label("Feedback").fill("Smaller steps")
    page.keyboard.press("Enter")
    assert plan.result() == models.PlanAnswer(action="revise_plan", feedback="Smaller steps")
    for option in ("SQLite", "Linux", "macOS"):
        page.get_by_label(option, exact=True).check()
    button(page, "Send answer").click()
    expect(page.get_by_text("Not answered yet: Name?")).to_be_visible()
    page.get_by_label("Your answer", exact=True).fill("ledger")
    button(page, "Send answer").click()
    assert ask.result().answers == {"db": ("SQLite",), "os": ("Linux", "macOS"), "name": "ledger"}


def test_mcp_content_is_typed_by_its_schema(page, agents, session):
    properties = {
        "count": {"type": "integer", "maximum": 5},
        "tier": {"oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]},
        "public": {"type": "boolean", "default": True},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
        "zones": {"type": "array", "items": {"$ref": "#/$defs/Zone"}},
        "anything": True,
    }
    schema = {"type": "object", "properties": properties, "required": ["count"], "$defs": {"Zone": {"enum": ["north"]}}}
    asked = agents.start(session.prompt, models.McpQuestion(server="cloud", message="Size?", requested_schema=schema))
    page.get_by_label("Large").check()
    page.get_by_label("north").check()
    page.get_by_label("note").fill("7")
    page.locator(".card").get_by_label("count").fill("9")
    button(page, "Accept").click()
    expect(page.locator(".card")).to_contain_text("count must be at most 5")
    page.locator(".card").get_by_label("count").fill("3")
    button(page, "Accept").click()
    assert asked.result().content == {"count": 3, "tier": "l", "public": True, "note": "7", "zones": ["north"]}


def test_a_request_that_cannot_be_laid_out_spares_the_others(page, agents, session):
    schema = {"$schema": "http://json-schema.org/draft-03/schema#", "properties": {"a": {"oneOf": 1}}}
    odd = agents.ask(session, models.McpQuestion(server="cloud", message="Odd", requested_schema=schema))
    ready(card_of(page, agents.run(session, "make")))
    expect(card_of(page, odd)).to_contain_text("cannot be shown here")


def test_only_web_addresses_are_links(page, agents, session):
    for url in ("javascript:alert(1)", "file:///etc/hosts", "nonsense", "https://example.com/login"):
        agents.ask(session, models.McpQuestion(server="cloud", message="Sign in", url=url))
    expect(page.locator(".card")).to_have_count(4)
    expect(page.locator(".card a")).to_have_text(["https://example.com/login"])


def test_an_unconfirmed_answer_is_not_shown_as_success(page, agents, session):
    asked = agents.ask(session, approval("deploy", {}), needs_confirmation=True)
    button(page, "Allow once").click()
    expect(page.locator(".status")).to_contain_text("has not confirmed it yet")
    expect(page).to_have_title("(1) Inbox · permission-system")
    asked.settle(Answer.deny(), by="its dialog")
    expect(page.locator(".status")).to_have_text("Denied by its dialog")
    expect(page.locator(".kept")).to_contain_text("Your answer was not used")


def test_a_dialog_only_prompt_says_where_to_answer(page, agents, session):
    asked = agents.ask(session, approval("deploy", {}), agent="codex")
    card = ready(card_of(page, asked))
    asked.mark_dialog_only()
    expect(card).to_contain_text("only in the agent's own dialog")
    expect(button(card, "Allow once")).to_be_disabled()


def test_a_declined_form_keeps_its_values_and_can_be_sent_again(page, session):
    fields = [
        {"key": "name", "required": True},
        {"key": "sure", "kind": "confirm"},
        {"key": "zone", "kind": "select", "options": ["eu", "us"], "default": "us"},
        {"key": "tags", "kind": "multiselect", "options": ["red", "blue"]},
    ]
    form = session.publish_form("deploy", "panel", fields, on_submit=lambda values: values["sure"])
    page.get_by_label("name").fill("web")
    page.get_by_label("blue").check()
    button(page, "Submit").click()
    expect(page.get_by_text("The plugin declined it")).to_be_visible()
    page.get_by_label("sure").check()
    button(page, "Submit").click()
    assert form.future.result().values == {"name": "web", "sure": True, "zone": "us", "tags": ["blue"]}


def test_nothing_overflows_a_phone_and_the_colours_follow_the_system(page, agents, session):
    page.set_viewport_size({"width": 340, "height": 700})
    ready(card_of(page, agents.run(session, "curl " + "x" * 500)))
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light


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
    asks = (Asked(surface="bash", value="git push", pattern=HOST_SANDBOX),)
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


def test_a_card_says_in_plain_words_why_it_asks(page, agents, session):
    for fields, words in [
        ({}, "No rule covers this, and the default is to ask"),
        ({"pattern": "git *"}, "bash: git *in the built-in rules"),
        ({"pattern": "git *", "origin": "global", "file": "/etc/policy.json"}, "bash: git *in /etc/policy.json"),
        ({"pattern": HOST_SANDBOX, "reason": "It needs the network"}, "It needs the network"),
    ]:
        asks = [Asked(**{"surface": "bash", "value": "git push", "origin": "builtin", **fields})]
        asked = agents.ask(session, approval("bash", {"command": "git push"}, value="git push", asks=asks))
        expect(card_of(page, asked).locator("dt:text-is('Rule') + dd")).to_have_text(words)
    asks = [Asked(surface=surface, value=surface, origin="builtin") for surface in ("bash", "edit")]
    expect(card_of(page, agents.ask(session, approval("bash", {}, asks=asks))).get_by_text("No rule")).to_have_count(1)
