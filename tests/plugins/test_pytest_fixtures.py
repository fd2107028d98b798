"""The pytest plugin, as an author's own test run finds it."""

import re

from support import ROOT

pytest_plugins = ["pytester"]

AUTHORS_TESTS = """
import os, sys, pytest

def test_a_run_that_uses_no_fixture_imports_nothing():
    ours = {name for name in sys.at_start if name.startswith("permission_")}
    assert ours == {"permission_system", "permission_system.plugins", "permission_system.plugins.pytest_fixtures"}
    assert os.environ["PERMISSION_SYSTEM_PARENT"] == "the-authors-agent"

@pytest.mark.parametrize("again", range(2))
def test_each_test_has_its_own_state(again, permission_session, permission_system, permission_ui, permission_home):
    from permission_system import Answer
    assert not permission_system.inbox.history().items
    permission_ui.add(Answer.allow("project"))
    assert permission_session.authorize("deploy", {}).resolution == "user_approved_for_project"
    assert (permission_home / "state/ledger.db").exists()
    assert os.listdir(os.path.expanduser("~")) == []
    assert permission_system.plugins.statuses() == []

def test_a_listener_that_fails_is_pointed_out(permission_system, permission_session):
    permission_system.events.on("permissions:decision", lambda event: 1 / 0)
    permission_session.authorize("deploy", {})
"""


def test_an_authors_tests_and_the_manuals_are_isolated(pytester, monkeypatch, home):
    monkeypatch.setenv("PERMISSION_SYSTEM_PARENT", "the-authors-agent")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # the others are slow, and `-p` takes an entry point
    manual = re.search(r"```python\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.DOTALL)[1]
    # Collecting the manual's tests imports the package, so the author's look at what was imported before that.
    pytester.makeconftest("import sys\nsys.at_start = set(sys.modules)")
    pytester.makepyfile(test_author=AUTHORS_TESTS, test_manual=manual)
    result = pytester.runpytest_subprocess("-p", "permission_system")
    result.assert_outcomes(passed=6, warnings=1)
    result.stdout.fnmatch_lines(["*The listener *<lambda> raised an exception"])
    assert list(home.iterdir()) == []
