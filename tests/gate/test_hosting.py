"""What a program that hosts an agent can do with a session, beyond authorizing its calls."""

import json
import os

from permission_system import Answer, CancelToken, DialogObserver, GrantKeys, PermissionSystem
from permission_system.concurrency import in_background
from permission_system.testing import ScriptedUI
from support.gating import DECIDED, HeldUI, bash, gate, policy


class Declining(DialogObserver):
    """The person says no in the agent's own dialog, whatever the gate decided."""

    def __init__(self):
        self.prompts = []

    def opened(self, prompt):
        self.prompts.append(prompt)

    def confirm(self, decision):
        return decision.amended("user_denied", "the agent's dialog", "No.")


def test_a_cancel_token_ends_the_wait_with_its_first_reason():
    cancel = CancelToken()
    with gate(ui := HeldUI()) as (session, _):
        deciding = in_background(lambda: session.authorize(*bash("git push"), cancel=cancel))
        ui.next()
        cancel.cancel("Too slow.")
        cancel.cancel("Too late.")
        assert deciding.result(30).message == "Permission denied (cancelled): Too slow."


def test_what_an_observer_confirms_is_returned_and_announced():
    with gate(ScriptedUI(Answer.allow())) as (session, events):
        assert not session.authorize(*bash("git push"), observer=Declining())
        assert [event.resolution for event in events.on(DECIDED)] == ["user_denied"]


def test_an_observer_follows_a_childs_call_to_its_parents_prompt():
    observer = Declining()
    with gate(ScriptedUI(Answer.allow())) as (session, _):
        decision = session.child("helper").authorize(*bash("git push"), observer=observer)
        assert [each.prompt.request_id for each in observer.prompts] == [decision.request_id]


def test_checking_a_whole_call_asks_and_announces_nothing():
    with gate(ScriptedUI()) as (session, events):
        verdicts = [session.check_call(*bash(command)).action for command in ("ls a", "git push", "rm a")]
        assert verdicts == ["allow", "ask", "deny"]
        assert events.channels() == ["permissions:ready"]


def test_a_parallel_run_has_its_parents_grants_and_a_subagent_does_not():
    with gate(ScriptedUI(Answer.allow("session"))) as (session, _):
        session.authorize(*bash("git push"))
        assert session.parallel().authorize(*bash("git push")).resolution == "session_approved"
        assert session.child().authorize(*bash("git push")).resolution == "confirmation_unavailable"


def test_a_session_can_use_the_grants_of_another():
    with gate(ScriptedUI(Answer.allow("session")), id="first") as (first, _):
        first.authorize(*bash("git push"))
        second = first.system.session(grant_keys=GrantKeys("first"))
        assert second.authorize(*bash("git push")).resolution == "session_approved"


def test_a_sessions_own_policy_binds_its_children_and_no_other_session():
    with gate() as (other, _):
        strict = other.system.session(policy=policy({"*": "deny"}))
        assert strict.child().authorize(*bash("ls a")).resolution == "policy_deny"
        assert other.authorize(*bash("ls a"))


def test_the_policy_and_the_ledger_come_from_the_environment_that_is_passed_in(tmp_path):
    (tmp_path / "own.json").write_text(json.dumps({"permission": {"*": "deny"}}))
    named = {
        "PERMISSION_SYSTEM_POLICY": str(tmp_path / "own.json"),
        "PERMISSION_SYSTEM_LEDGER": f"sqlite:///{tmp_path}/own.db",
    }
    with PermissionSystem(environment=os.environ | named, installed_plugins=False) as system:
        assert system.session().check("bash", "ls").action == "deny"
        assert system.ledger.backend.where == str(tmp_path / "own.db")
