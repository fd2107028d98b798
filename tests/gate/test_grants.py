import subprocess

import pytest

from permission_system import Answer, Refusal
from permission_system.concurrency import in_background
from permission_system.testing import ScriptedUI
from support import cli, eventually
from support.gating import PROMPTED, bash, gate, policy, subagent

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
        session.authorize(*bash("git commit"))
        assert resolutions(session, "git fetch", "git push", "git reset") == [
            "session_approved",
            UNASKED,
            "policy_deny",
        ]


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


def waiting(session, command):
    """The future decision, and its prompt."""
    decision = in_background(session.authorize, *bash(command))
    listed = eventually(lambda: [p for p in session.system.inbox.pending().items if p.question.value == command])
    return decision, listed[0]


@pytest.mark.parametrize(("command", "pattern"), [("git push", "make *"), ("git reset --hard", "git reset *")])
def test_a_pattern_that_does_not_cover_the_call_is_refused_and_the_prompt_stays(command, pattern):
    with gate("inbox") as (session, _):
        _, prompt = waiting(session, command)
        with pytest.raises(Refusal, match="does not cover this call"):
            session.system.inbox.answer(prompt.identity, Answer.allow("session", [pattern]), by="ada")
        assert session.system.inbox.get(prompt.ref).state == "pending"


def test_a_broad_answer_takes_the_narrow_offer_where_there_is_no_broad_one():
    with gate(ScriptedUI(Answer.allow("session", broad=True))) as (session, _):
        session.authorize(*bash("pytest && git push"))
        assert {(each.effect, each.pattern) for each in session.system.grants.all()} == {
            ("check", "*"),
            ("publish", "git push *"),
        }
        assert resolutions(session, "mypy . && git push a", "npm publish") == ["session_approved", UNASKED]


def test_a_subagent_in_another_process_gets_the_broad_grant():
    with gate(ScriptedUI(Answer.allow("session", broad=True))) as (session, _), subagent(session.child_env()) as child:
        told = [child.authorize(*bash(each))["resolution"] for each in ("pytest", "mypy .", "python x.py")]
        assert told == ["user_approved_for_session", "session_approved", UNASKED]


def test_the_same_grant_is_stored_once():
    with gate(ScriptedUI(Answer.allow("project", expires_in=600), Answer.allow("project"))) as (session, _):
        resolutions(session, "git push a; git push b", "git push c; mkdir d")
        stored = sorted((each.pattern, each.expires) for each in session.system.grants.all())
        assert stored == [("git push *", None), ("mkdir *", None)]


def test_revoking_leaves_nothing_that_the_same_answer_created():
    with gate(ScriptedUI(Answer.allow("project"), Answer.allow("project"))) as (session, _):
        grants, child = session.system.grants, session.child("helper")
        resolutions(session, "pytest")
        kept = grants.all()
        resolutions(child, "git push && mkdir a")
        assert len(grants.all()) == 5
        grants.revoke(next(each.id for each in grants.all() if (each.scope, each.pattern) == ("project", "mkdir *")))
        assert grants.all() == kept


def test_a_project_grant_outlives_the_subagent_that_asked():
    with gate(ScriptedUI(Answer.allow("project"))) as (session, _):
        with session.child("helper", id="h") as child:
            resolutions(child, "git push")
        assert [each.scope for each in session.system.grants.all()] == ["project"]


def test_a_grant_from_another_process_settles_the_waiting_prompts_that_it_covers(tmp_path, monkeypatch):
    monkeypatch.setattr("permission_system.ledger.owner.TICK", 600)  # so that only a notification can settle it
    with gate("inbox", cwd=tmp_path) as (session, _):
        (covered, _), (_, worse) = waiting(session, "git push a"), waiting(session, "git push --force")
        assert cli("grants", "add", "git push *", "--cwd", str(tmp_path)).returncode == 0
        assert covered.result(20).resolution == "project_approved"
        assert [each.ref for each in session.system.inbox.pending().items] == [worse.ref]


def test_a_prompt_of_an_always_rule_offers_no_grant_and_a_wider_answer_counts_once():
    rules = {"bash": {"*": "ask", "git push *": {"action": "ask", "always": True}}}
    ui = ScriptedUI(Answer.allow("project", broad=True), Answer.allow("session", ["*"]))
    with gate(ui, policy(rules)) as (session, _):
        assert resolutions(session, "pytest && git push", "git push") == ["user_approved", "user_approved"]
        assert {(ask.grant_pattern, ask.broad_offer) for ask in ui.prompts[0].asks} == {(None, None)}
        assert session.system.grants.all() == []
        session.system.grants.add("session", "bash", "git push *", session_id=session.id, rule="git push *")
        assert resolutions(session, "git push") == [UNASKED]


@pytest.fixture
def checkouts(tmp_path):
    """A main checkout, a worktree beside it, and one inside it."""
    (main := tmp_path / "app").mkdir()
    commit = "-c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a"
    for step in ("init -q", commit, "worktree add -q ../beside", "worktree add -q .claude/worktrees/inside"):
        subprocess.run(["git", *step.split()], cwd=main, check=True)
    return main, tmp_path / "beside", main / ".claude/worktrees/inside"


@pytest.mark.parametrize("giver", range(3))
def test_worktrees_share_grants_and_a_path_is_relative_to_the_checkout(checkouts, giver):
    with gate(ScriptedUI(Answer.allow("project")), cwd=checkouts[giver]) as (session, _):
        session.authorize("edit", {"path": "src/a.py"})
    for checkout in checkouts:
        with gate(cwd=checkout) as (session, _):
            told = [session.authorize("write", {"path": path}).resolution for path in ("src/b.py", "tests/b.py")]
            assert told == ["project_approved", UNASKED]


def test_grants_that_older_ledgers_keep_by_folder_hold_in_a_worktree(checkouts):
    main, beside, _ = map(str, checkouts)
    with gate(cwd=beside) as (session, _):
        session.system.grants.add("project", "bash", "git push *", project=beside)
        session.system.grants.add("project", "edit", f"{main}/src/*", project=main)
        assert session.authorize(*bash("git push"))
        assert session.authorize("edit", {"path": "src/a.py"})


def test_a_session_that_moves_to_another_project_leaves_its_broad_and_path_grants_behind(tmp_path):
    (other := tmp_path / "b").mkdir()
    (first := tmp_path / "a").mkdir()
    with gate(ScriptedUI(Answer.allow("session"), Answer.allow("session", broad=True)), cwd=first, id="s") as (
        session,
        _,
    ):
        assert session.authorize("edit", {"path": "a.py"})
        assert session.authorize(*bash("pytest"))
        session.close(keep_grants=True)
    with gate(cwd=other, id="s") as (session, _):
        assert not session.authorize("edit", {"path": "a.py"})
        assert not session.authorize(*bash("pytest"))
