from permission_system import Answer
from permission_system.testing import ScriptedUI
from support import eventually
from support.gating import PROMPTED, bash, gate, policy

UNASKED = "confirmation_unavailable"


def resolutions(session, *commands):
    return [session.authorize(*bash(command)).resolution for command in commands]


def test_a_session_grant_covers_the_offered_pattern_and_ends_with_the_session():
    with gate(ScriptedUI(Answer.allow("session")), id="s") as (session, events):
        assert resolutions(session, "git push a", "git push b") == ["user_approved_for_session", "session_approved"]
        assert len(events.on(PROMPTED)) == 1
        assert resolutions(session, "git pull", "git push && make") == [UNASKED, UNASKED]
    with gate(id="s") as (session, _):
        assert resolutions(session, "git push a") == [UNASKED]


def test_a_session_that_keeps_its_grants_has_them_when_it_is_opened_again():
    with gate(ScriptedUI(Answer.allow("session")), id="s") as (session, _):
        session.authorize(*bash("git push"))
        session.close(keep_grants=True)
    with gate(id="s") as (session, _):
        assert resolutions(session, "git push") == ["session_approved"]


def test_a_project_grant_outlives_the_system_for_top_level_agents_of_that_project(tmp_path):
    with gate(ScriptedUI(Answer.allow("project")), cwd=tmp_path) as (session, _):
        assert resolutions(session, "git push") == ["user_approved_for_project"]
    with gate() as (elsewhere, _):
        assert resolutions(elsewhere, "git push") == [UNASKED]
    with gate(cwd=tmp_path, agent="another") as (session, _):
        assert resolutions(session, "git push") == ["project_approved"]
        assert resolutions(session.child("helper"), "git push") == [UNASKED]
        session.system.grants.revoke(session.system.grants.all()[0].id)
        assert resolutions(session, "git push") == [UNASKED]


def test_an_edited_pattern_lifts_neither_a_deny_nor_a_more_specific_ask():
    rules = {"bash": {"*": "ask", "git push *": "ask", "git reset *": "deny"}}
    with gate(ScriptedUI(Answer.allow("session", ["git *"])), policy(rules)) as (session, _):
        session.authorize(*bash("git fetch"))
        assert resolutions(session, "git pull", "git push", "git reset") == ["session_approved", UNASKED, "policy_deny"]


def test_a_pattern_with_a_secret_is_refused_not_dropped():
    with gate(ScriptedUI(Answer.allow("session", ["deploy --password hunter2"]))) as (session, _):
        refused = session.authorize(*bash("deploy"))
        assert not refused and "cannot hold a secret" in refused.reason and session.system.grants.all() == []


def test_an_access_that_both_policies_ask_about_is_offered_once():
    ui = ScriptedUI(Answer.allow("session", ["git push *"]))
    with gate(ui) as (session, _):
        with gate(given=policy({"bash": {"git push *": "ask"}}), environment=session.child_env()) as (child, _):
            assert resolutions(child, "git push a", "git push b") == ["user_approved_for_session", "session_approved"]
        assert [ask.pattern for ask in ui.prompts[0].asks] == ["git push *"]


def test_a_grant_expires():
    with gate(ScriptedUI(Answer.allow("session", expires_in=0.05))) as (session, _):
        assert session.authorize(*bash("make"))
        eventually(lambda: resolutions(session, "make") == [UNASKED])


def test_a_grant_belongs_to_the_agent_that_got_it_unless_the_person_picks_the_whole_session():
    ui = ScriptedUI(Answer.allow("session"), Answer.allow("session"), Answer.allow("session", whole_session=True))
    with gate(ui) as (session, _):
        first, namesake = session.child("helper"), session.child("helper")
        assert session.authorize(*bash("git pull")) and first.authorize(*bash("git push"))
        assert first.authorize(*bash("git fetch"))
        commands = ("git pull", "git push", "git fetch")
        assert resolutions(first, *commands) == [UNASKED, "session_approved", "session_approved"]
        assert resolutions(namesake, *commands) == [UNASKED, UNASKED, "session_approved"]
        assert resolutions(session, *commands) == ["session_approved", UNASKED, "session_approved"]
