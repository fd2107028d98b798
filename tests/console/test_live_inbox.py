import time

from permission_system import Answer, AskItem, AskQuestion, McpQuestion, PlanQuestion, Policy, RecoveryQuestion, Reply
from permission_system.cli.common import os_user
from permission_system.inbox.models import ApprovalQuestion
from permission_system.inbox.prompts import open_prompt
from permission_system.terminals.guard import what_takes_keys
from support.consoles import CHOICES, PS
from support.tmux import needs_tmux

pytestmark = needs_tmux


def press(pane, when, *keys):
    screen = pane.wait_for(when)
    assert what_takes_keys(screen) == "dialog", screen
    pane.keys(*keys)
    return screen


def test_approvals_are_answered_in_turn_and_hostile_text_stays_text(agent, terminal):
    pane = terminal(f"{PS} inbox", width=50, height=20)
    assert what_takes_keys(pane.wait_for("Nothing is waiting")) is None
    first = agent.calls("bash", command="git push '[bold]\x1b[2J\u202e\nRule    none'")
    second = agent.calls("bash", command="make test")
    pane.wait_for("1 more")
    screen = press(pane, CHOICES, "r", "not now", "Enter")
    assert "$ git push '[bold]\\x1b[2J\\u202e\n│ Rule    none'" in screen
    assert (first.result(10).reason, first.result().decided_by) == ("not now", os_user())
    pane.wait_for("$ make test")
    press(pane, CHOICES, "e", "C-u", "make *", "Enter")
    press(pane, "bash make *", "p")
    assert second.result(10).resolution == "user_approved_for_project"
    assert [grant.pattern for grant in agent.system.grants.all()] == ["make *"]
    pane.wait_for("Nothing is waiting")
    time.sleep(1)
    pane.keys("q")
    pane.wait_for("status 0")


def test_keys_meant_for_something_else_never_answer(agent, terminal):
    first, second, third = (agent.calls("bash", command=f"make {name}") for name in ("one", "two", "three"))
    pane = terminal(f"{PS} inbox")
    pane.type("yyy\ny")
    pane.wait_for(CHOICES)
    pane.tmux.run("set-buffer", "y")
    pane.tmux.run("paste-buffer", "-p", "-t", pane.id)
    assert what_takes_keys(pane.wait_for("stop typing")) == "dialog"
    pane.wait_for(CHOICES)
    assert not first.done()
    pane.keys("y")
    assert first.result(10).allowed
    for _ in range(15):  # the key is held down
        pane.keys("y")
        time.sleep(0.03)
    assert "$ make two" in pane.wait_for(CHOICES)
    agent.system.inbox.answer(second.prompt.identity, Answer.deny(), by="ana")
    pane.wait_for("Answered elsewhere by ana (denied)")
    pane.keys("y")
    assert "$ make three" in pane.wait_for(CHOICES)
    assert not third.done()


def test_every_other_kind_of_prompt_and_a_form(agent, terminal):
    items = [
        AskItem(id="db", text="Which store?", options=("sqlite", "pg")),
        AskItem(id="os", text="Where?", options=("a", "b"), multi=True),
    ]
    schema = {"type": "object", "properties": {"age": {"type": "integer", "minimum": 18}}, "required": ["age"]}
    ask = agent.asks(AskQuestion(questions=items))
    plan = agent.asks(PlanQuestion(plan="1. Rewrite it all"))
    recovery = agent.asks(RecoveryQuestion(tool="bash", diagnosis="No disk", next_action="Retry"))
    mcp = agent.asks(McpQuestion(server="shop", message="How old?", requested_schema=schema))
    form = agent.session.publish_form(
        "deployer",
        "main",
        [{"key": "tag", "required": True}, {"key": "sure", "kind": "confirm", "default": False}],
        on_submit=lambda values: Reply(accepted=values["tag"] == "v2", message="Try v2"),
    )
    pane = terminal(f"{PS} inbox", width=60)
    press(pane, "enter to select", "Enter", "2", "Enter", "Space", "Down", "Space", "Enter")
    press(pane, "[y] send", "y")
    assert ask.result(10).answers == {"db": ("pg",), "os": ("a", "b")}
    press(pane, "[n] drop the plan", "r", "less", "Enter")
    assert (plan.result(10).action, plan.result().feedback) == ("revise_plan", "less")
    assert "[t]" not in press(pane, "[y] continue", "y")
    assert recovery.result(10).action == "continue"
    press(pane, "[y] fill it in", "y")
    press(pane, "Answer:", "7", "Enter")
    press(pane, "must be at least 18", "0", "Enter")
    press(pane, "[y] send", "y")
    assert mcp.result(10).content == {"age": 70}
    for keys in ("v", "2"):  # declined at first, and the draft is kept
        press(pane, "[n] dismiss", "y")
        press(pane, "Answer:", keys, "Enter", "1", "Enter")
        press(pane, "[y] send", "y")
    assert form.future.result(10).values == {"tag": "v2", "sure": True}


def test_tab_moves_on_and_a_prompt_for_the_agents_own_dialog_blocks_nothing(agent, terminal):
    question = ApprovalQuestion(tool="bash", input={"command": "own"}, value="own", cwd="/")
    open_prompt(agent.session.register(), question, timeout=None, dialog_only=True)
    pane = terminal(f"{PS} inbox")
    assert CHOICES not in pane.wait_for("own dialog")
    first, second = (agent.calls("bash", command=f"make {name}") for name in ("one", "two"))
    assert "$ make one" in press(pane, "2 more", "Tab")
    pane.wait_for("$ make two")
    press(pane, CHOICES, "n")
    assert second.result(10).resolution == "user_denied" and not first.done()


def test_a_call_is_edited_counted_and_approved_by_two(agent, terminal):
    agent.options = {"can_edit": True, "can_note": True}
    pane = terminal(f"{PS} inbox", width=100)
    edited = agent.calls("bash", command="make all")
    press(pane, "[c] change the call", "c")
    press(pane, "Value:", "C-u", "rm all", "Enter")
    press(pane, "[y] allow as edited", "y")
    pane.wait_for("Not sent: The edit was not accepted")
    press(pane, "[t] note", "t", "Tests only", "Enter")
    press(pane, "Note    Tests only", "c")
    press(pane, "Value:", "C-w", "test", "Enter")
    press(pane, "[y] allow as edited", "y")
    assert (edited.result(30).input, edited.result().note) == ({"command": "make test"}, "Tests only")

    counted = agent.calls("deploy")
    pane.wait_for("Tool    deploy")
    press(pane, "[x] N times", "x")
    press(pane, "Times:", "3", "Enter")
    press(pane, "and 2 more like it?", "s")
    counted.result(30)
    assert [grant.uses_left for grant in agent.system.grants.all()] == [2]

    rules = Policy.from_dict({"permission": {"*": {"action": "ask", "approvers": 3}}})
    agent.session = agent.system.session(ui="inbox", policy=rules)
    grave = agent.calls("refund")
    agent.system.inbox.answer(grave.prompt.identity, Answer.allow(), by="ada")
    pane.wait_for("So far: ada")
    press(pane, CHOICES, "y")
    pane.wait_for("[n] deny it after all")
    pane.keys("n")
    assert grave.result(30).resolution == "user_denied"
