import json
import subprocess

import pytest

from permission_system.inbox.models import (
    Answer,
    ApprovalQuestion,
    AskItem,
    AskQuestion,
    McpAnswer,
    McpQuestion,
    PlanQuestion,
    RecoveryQuestion,
    parse_answer,
)
from permission_system.inbox.prompts import Inbox
from permission_system.policy.grants import Asked
from support import eventually, owners
from support.ledgers import PUSH, Rig, refused

APPROVAL = PUSH.model_copy(update={"asks": (Asked(surface="bash", value="git push", grant_pattern="git push *"),)})
ASK = AskQuestion(
    questions=(
        AskItem(id="one", text="?", options=("a", "b")),
        AskItem(id="many", text="?", options=("c",), multi=True),
    )
)
PLAN = PlanQuestion(plan="1. Test")
RECOVERY = RecoveryQuestion(tool="bash", diagnosis="No network", next_action="Retry")
MCP = McpQuestion(
    server="bank",
    message="Your code?",
    requested_schema={"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
)


def test_every_kind_takes_its_own_answers(rig):
    for question, answer, state in [
        (APPROVAL, {"action": "allow", "scope": "project", "patterns": ["git *"], "expiresIn": 60}, "answered"),
        (APPROVAL, {"action": "deny", "reason": "Not yet"}, "rejected"),
        (ASK, {"answers": {"one": ["a"], "many": []}}, "answered"),
        (ASK, {"answers": {"one": "neither", "many": ["c"]}}, "answered"),
        (PLAN, {"action": "start_execution"}, "answered"),
        (PLAN, {"action": "revise_plan", "feedback": "Shorter"}, "rejected"),
        (PLAN, {"action": "exit_plan"}, "rejected"),
        (RECOVERY, {"action": "continue"}, "answered"),
        (RECOVERY.model_copy(update={"offers_continue_task": True}), {"action": "continue_task"}, "answered"),
        (RECOVERY, {"action": "revise"}, "rejected"),
        (MCP, {"action": "accept", "content": {"code": "1"}}, "answered"),
        (MCP, {"action": "decline"}, "rejected"),
        (McpQuestion(server="bank", message="Sign in", url="https://bank.example"), {"action": "cancel"}, "rejected"),
    ]:
        asked = rig.ask(question)
        assert rig.inbox.get(asked.prompt.ref).question == question
        assert rig.inbox.answer(asked.prompt.identity, json.dumps(answer), by="ada").state == state
        given = asked.future.result(0).answer
        assert answer.items() <= given.to_wire().items()
        assert parse_answer(question.kind, given.to_wire()) == given
        assert rig.inbox.get(asked.prompt.ref).question == question


def test_invalid_answers_are_refused_with_their_cause(rig):
    for question, answer, cause in [
        (APPROVAL, '{"action": "allow", "force": true}', "force"),
        (APPROVAL, '{"action": "deny", "action": "allow"}', "'action' is repeated"),
        (APPROVAL, '{"action": "allow", "scope": "session", "wholeSession": true, "whole_session": false}', "whole"),
        (APPROVAL, '{"action": "deny", "reason": null}', "'reason' is null"),
        (APPROVAL, '{"action": "deny", "scope": "session"}', "no scope"),
        (APPROVAL, '{"action": "deny", "scope": "project"}', "no scope"),
        (APPROVAL, '{"action": "allow", "patterns": ["*"]}', "need the scope"),
        (APPROVAL, '{"action": "allow", "scope": "session", "patterns": ["a", "b"]}', "takes 1 pattern"),
        (APPROVAL, '{"action": "allow", "scope": "session", "patterns": [" "]}', "patterns"),
        (APPROVAL, '{"action": "allow", "scope": "session", "expiresIn": NaN}', "expiresIn"),
        (APPROVAL, '{"action": "deny", "reason": "\\ud800"}', "surrogate|unicode"),
        (APPROVAL, {"action": "deny", "reason": "x" * 300_000}, "longer than"),
        (APPROVAL, "[" * 100_000, "recursion|overflow"),
        (APPROVAL, "{}", "action"),
        (APPROVAL, "yes", "Expecting value"),
        (PLAN, Answer.allow(), "kind plan"),
        (ASK, {"answers": {"one": ["a"]}}, "exactly these"),
        (ASK, {"answers": {"one": ["z"], "many": []}}, "not offered"),
        (ASK, {"answers": {"one": ["a", "b"], "many": []}}, "select one"),
        (ASK, {"answers": {"one": None, "many": []}}, "one"),
        (RECOVERY, {"action": "continue_task"}, "not offered"),
        (MCP, {"action": "accept", "content": {"code": 5}}, "code must be text"),
        (MCP, {"action": "accept"}, "required"),
        (MCP, {"action": "decline", "content": {}}, "only accept"),
        (MCP.model_copy(update={"requested_schema": {"$ref": "other.json"}}), {"action": "accept"}, "does not hold"),
    ]:
        asked = rig.ask(question)
        with refused("invalid_answer", cause):
            rig.inbox.answer(asked.prompt.identity, answer, by="ada")
        assert rig.inbox.get(asked.prompt.ref).state == "pending"


def test_question_that_could_not_be_shown_is_refused_and_spoils_no_inbox(rig):
    deep = []
    for _ in range(100_000):
        deep = [deep]
    for question in [
        *(ApprovalQuestion(tool="t", input=each) for each in (object(), deep, "x" * 9_000_000)),
        AskQuestion(questions=ASK.questions * 2),
        MCP.model_copy(update={"requested_schema": {"type": "nonsense"}}),
    ]:
        with refused("invalid_request"):
            rig.ask(question)
    odd = rig.ask(ApprovalQuestion(tool="t", input={"text": "nul \0, 'quote', %s, :name, é"}))
    assert rig.inbox.pending().items == (odd.prompt,)
    infinite = rig.ask(ApprovalQuestion(tool="t", input=[float("inf")]))
    assert rig.inbox.get(infinite.prompt.ref).question.input == ["Infinity"]
    infinite.cancel()
    assert rig.inbox.history().to_wire()["total"] == 1


def test_input_digest_follows_the_exact_input(rig):
    other = ApprovalQuestion(tool="bash", input={"command": "git push --force"})
    first, same, different = (rig.ask(each).prompt.identity.input_digest for each in (PUSH, PUSH, other))
    assert first == same != different


def test_exact_input_is_shown_while_pending_and_only_masked_afterwards(rig):
    command = "API_TOKEN=hunter2hunter2 deploy"
    asks = (Asked(surface="bash", value=command, span=(25, 31)),)
    asked = rig.ask(ApprovalQuestion(tool="bash", input={"command": command}, value=command, asks=asks))
    assert rig.inbox.pending().items[0].question.input == {"command": command}
    rig.inbox.answer(asked.prompt.identity, Answer.deny("use password=hunter2"), by="ada")
    assert asked.future.result(0).answer.reason == "use password=hunter2"
    kept = rig.inbox.history().items[0].question
    assert (kept.input, kept.asks[0].span) == ({"command": "API_TOKEN=*** deploy"}, None)
    assert "hunter2" not in repr([rig.dump(), rig.announced])


def test_mcp_content_reaches_its_caller_and_is_kept_nowhere(rig):
    asked, inbox = rig.ask(MCP), rig.elsewhere(Inbox)
    answer = McpAnswer(action="accept", content={"code": "plain-words"})
    first = inbox.answer(asked.prompt.identity, answer, by="ada", operation_id="op")
    assert asked.future.result(10).answer.content == {"code": "plain-words"}
    assert inbox.answer(asked.prompt.identity, answer, by="ada", operation_id="op") == first
    assert "plain-words" not in repr([rig.dump(), rig.announced, first, asked.future.result()])


@pytest.mark.parametrize("ending", ["answered", "owner killed"])
def test_settled_secret_leaves_the_files_of_a_running_sqlite_ledger(tmp_path, ending):
    def on_disk():
        # Read in another process: closing the file here would drop SQLite's locks on it.
        return subprocess.run(["grep", "-rq", "--devices=skip", "hunter2", tmp_path]).returncode == 0

    command = "x " * 20_000 + "API_TOKEN=hunter2hunter2 deploy"
    with Rig(f"sqlite:///{tmp_path}/ledger.db") as rig:
        process, identity = rig.spawn(owners.ask, command)
        assert on_disk()
        if ending == "answered":
            rig.inbox.answer(identity, Answer.allow(), by="ada")
        else:
            rig.kill(process)
        assert rig.inbox.pending().total == 0
        eventually(lambda: not on_disk())
