import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from permission_system.cli import cli as commands


def here(*arguments):
    return CliRunner().invoke(commands, arguments, catch_exceptions=False)


@pytest.fixture
def starter(project, home):
    rules = {"bash": {"git tag *": "ask", "deploy *": {"action": "ask", "always": True}, "halt *": "deny"}}
    Path(home, "policy.json").write_text(json.dumps({"extends": "starter", "permission": rules}))


@pytest.mark.parametrize(
    ("added", "covered", "not_covered"),
    [
        (["git push *"], ["git push origin a"], ["git push --force"]),
        (["git tag *", "--effect", "edit"], ["git tag v1"], ["git commit"]),
        (["git reset --hard"], ["git reset --hard"], ["git reset --hard HEAD~9"]),
        (["--broad", "check"], ["uv run pytest"], ["pytest && python x.py"]),
        (["--tool", "edit", "src/*"], ["--tool", "write", "src/a.py"], ["--tool", "write", "src/.envrc"]),
        (["--tool", "novel", "*"], ["--tool", "novel", "a"], ["--tool", "other", "a"]),
    ],
)
def test_check_counts_a_grant_that_was_added(starter, added, covered, not_covered):
    assert here("check", *covered).exit_code == 3
    id = json.loads(here("grants", "add", *added, "--json").stdout)["id"]
    assert here("check", *covered).exit_code == 0
    assert f"grant {id}" in here("check", *covered).stdout
    assert json.loads(here("check", *covered, "--json").stdout)["deciding"]["grant"] == id
    assert here("check", *not_covered).exit_code == 3


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("git reset --hard *", "exact command"),
        ("deploy *", "no grant lifts"),
        ("halt *", "no grant lifts"),
        ("pytest && mypy *", "one command"),
        ("novel --password hunter2", "secret"),
        (" ", "empty"),
    ],
)
def test_a_grant_that_could_not_work_is_refused(starter, pattern, cause):
    assert cause in here("grants", "add", pattern).stderr
    assert here("grants", "--json").stdout == "[]\n"


def test_an_agent_cannot_add_a_grant(starter):
    assert here("check", "permission-system grants add '*'").exit_code == 4


def test_check_says_the_effect_and_defer_in_plain_words(starter):
    deferred, destroying = here("check", "pytest").stdout, here("check", "git reset --hard").stdout
    assert "It runs the project's checks." in deferred
    assert "The policy has no opinion" in deferred
    assert "can lose work or data" in destroying
    assert "<effect>" not in destroying


def test_check_creates_no_ledger(starter, home):
    before = set(Path(home).rglob("*"))
    here("check", "pytest")
    assert set(Path(home).rglob("*")) == before


def test_answer_takes_the_broad_offer_that_the_inbox_showed(agent):
    waiting = agent.calls("bash", command="pytest -q")
    assert "runs the project's checks" in here("inbox").stdout
    assert "Broad   run this project's checks" in here("inbox", waiting.prompt.ref).stdout
    said = here("answer", waiting.prompt.ref, "--allow", "--session", "--broad").stdout
    assert said == "Allowed for the session: run this project's checks.\n"
    assert agent.session.authorize("bash", {"command": "mypy ."}).resolution == "session_approved"
    assert "run this project's checks" in here("grants").stdout
