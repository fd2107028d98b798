"""The manual's subagent in Node.js, against a real parent."""

import json
import shutil

import jsonschema
import pytest

from permission_system import Answer, PlanAnswer
from permission_system.config import forwarding_dir
from permission_system.testing import ScriptedUI
from support import ROOT, cli, eventually
from support.gating import DECIDED, HeldUI, Talker, bash, gate, policy

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="the example needs Node.js")

EXAMPLE = ROOT / "docs/examples/node/subagent.mjs"
DRIVER = f"""
import readline from "node:readline";
import * as subagent from {json.dumps(EXAMPLE.as_uri())};
for await (const line of readline.createInterface({{ input: process.stdin }})) {{
  const {{ tool, input, question, form }} = JSON.parse(line);
  const told = question ? subagent.ask(question) : form ? subagent.fillIn(form) : subagent.authorize(tool, input);
  console.log(JSON.stringify(await told.catch((error) => error.message)));
}}
"""


def node(session, agent="builder"):
    return Talker(["node", "--input-type=module", "-e", DRIVER], session.child_env(agent))


def resolutions(child, *commands):
    return [child.authorize(*bash(command))["resolution"] for command in commands]


def test_the_parents_rules_person_and_grants_settle_its_calls():
    with gate(ScriptedUI(Answer.allow("session"), Answer.deny()), id="a b/é") as (session, _), node(session) as child:
        assert resolutions(child, "ls", "rm x", "git push é", "git push b", "make") == [
            "policy_allow",
            "policy_deny",
            "user_approved_for_session",
            "session_approved",
            "user_denied",
        ]
    assert list((forwarding_dir() / "sessions").iterdir()) == []


def test_its_parents_own_agent_block_binds_it():
    given = policy({"*": "allow"}, agents={"reviewer": {"permission": {"write": "deny"}}})
    with gate(given=given, agent="reviewer") as (session, _), node(session) as child:
        assert child.authorize("write", {"path": "a"})["resolution"] == "policy_deny"


def test_stop_cancels_its_prompt_and_its_later_calls():
    ui = HeldUI()
    with gate(ui) as (session, _), session.turn() as turn, node(session) as child:
        child.begin(*bash("make"))
        assert ui.next().record.identity.turn_id == turn.id
        session.stop(turn_id=turn.id)
        assert [child.hear()["resolution"], *resolutions(child, "ls")] == ["cancelled", "cancelled"]


def test_its_request_fits_the_schema_and_is_withdrawn_when_it_is_killed():
    ui = HeldUI()
    with gate(ui) as (session, events), node(session) as child:
        child.begin(*bash("make"))
        ui.next()
        (request,) = forwarding_dir().glob("sessions/*/requests/*")
        schema = json.loads((ROOT / "docs/schemas/request.schema.json").read_text())
        jsonschema.validate(json.loads(request.read_text()), schema)
        child.kill()
        assert events.wait_for(DECIDED).resolution == "cancelled"


def test_it_is_refused_once_its_parent_has_ended():
    with gate() as (session, _), node(session) as child:
        session.close()
        assert resolutions(child, "ls") == ["confirmation_unavailable"]


def test_it_asks_a_question_and_shows_a_form():
    with gate(ScriptedUI(PlanAnswer(action="exit_plan"))) as (session, _), node(session) as child:
        child.say({"question": {"kind": "plan", "plan": "Rename it"}})
        assert child.hear() == {"kind": "plan", "action": "exit_plan"}
        child.say({"form": {"pluginId": "deployer", "surfaceId": "main", "fields": [{"key": "tag"}]}})
        (form,) = eventually(lambda: session.system.forms.pending().items)
        assert form.agent == "builder"
        session.system.submit_form(form.identity, {"tag": "v2"})
        assert child.hear() == {"tag": "v2"}


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"question": {"kind": "plan"}}, "plan: Field required"),
        ({"question": {"kind": "approval", "tool": "bash", "input": {}}}, "with call"),
        ({"form": {"pluginId": "p", "surfaceId": "s", "fields": [{"key": "a", "kind": "select"}]}}, "need options"),
    ],
)
def test_a_malformed_question_or_form_is_refused_with_its_cause(wrong, cause):
    with gate("inbox") as (session, _), node(session) as child:
        child.say(wrong)
        assert cause in child.hear()


def test_it_runs_as_the_manual_shows(home):
    (home / "policy.json").write_text('{"permission": {"bash": {"git status": "allow"}}}')
    printed = cli("run", "--", "node", EXAMPLE, "git status").stdout
    assert json.loads(printed) == {"command": "git status", "allowed": True, "resolution": "policy_allow"}
