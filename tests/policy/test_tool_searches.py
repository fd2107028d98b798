"""The search tools show no denied file that they do not name. tests/hook/test_tool_lists.py runs the real ones."""

import subprocess

import pytest

from permission_system.policy import Policy
from support.policies import allowing_all

LINES = {"pattern": "KEY", "output_mode": "content"}


@pytest.fixture
def check(tmp_path, monkeypatch):
    """In a repository that ignores `.env` and `tls/a.key`, but not `open/.b.key`."""
    monkeypatch.setenv("PERMISSION_SYSTEM_HOME", str(tmp_path / "own"))
    project = tmp_path / "app"
    for name in (".env", "tls/a.key", "open/.b.key", "src/a.py", "../own/state/token"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).touch()
    (project / ".gitignore").write_text(".env\ntls/a.key\n")
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)

    def check(tool, input, denied=("*.env", "*.key")):
        return Policy.from_dict(allowing_all(path=dict.fromkeys(denied, "deny"))).check(tool, input, cwd=project)

    return check


@pytest.mark.parametrize(
    ("tool", "input", "action"),
    [
        ("Grep", LINES, "deny"),
        ("Grep", {"pattern": "KEY"}, "allow"),
        ("Grep", LINES | {"output_mode": "count"}, "allow"),
        ("Grep", LINES | {"path": "tls"}, "allow"),
        ("Grep", LINES | {"path": "tls", "glob": "*"}, "deny"),
        ("Grep", LINES | {"glob": "*.py,tls/*"}, "deny"),
        ("Grep", LINES | {"glob": "*.{py,md}"}, "allow"),
        ("Grep", LINES | {"type": "py"}, "allow"),
        ("grep", {"pattern": "KEY"}, "deny"),
        ("grep", {"pattern": "KEY", "include": "*.py"}, "allow"),
        ("grep_files", {"pattern": "KEY"}, "allow"),
        ("grep_search", {"pattern": "KEY"}, "deny"),
        ("grep_search", {"pattern": "KEY", "names_only": True}, "allow"),
        ("grep_search", {"pattern": "KEY", "include_pattern": "*.py"}, "allow"),
        ("grep_search", {"pattern": "KEY", "include_pattern": "open"}, "deny"),  # to git, a whole folder
        ("grep_search", {"pattern": "KEY", "dir_path": "tls", "include_pattern": "*"}, "allow"),
        ("grep_search", {"pattern": "KEY", "dir_path": "tls", "no_ignore": True}, "deny"),
        ("grep_search", {"pattern": "KEY", "dir_path": "%6Fpen"}, "deny"),
        ("read_many_files", {"include": ["**/*"]}, "deny"),
        ("read_many_files", {"include": ["open/*.K?Y"]}, "deny"),
        ("read_many_files", {"include": ["**/*"], "exclude": ["**/.b.key"]}, "allow"),
        ("read_many_files", {"include": ["**/*.py", "*", "tls/*"]}, "allow"),
        ("read_many_files", {"include": ["tls/*"], "file_filtering_options": {"respect_git_ignore": False}}, "deny"),
        ("Glob", {"pattern": "**/*"}, "allow"),
    ],
)
def test_a_search_is_refused_only_if_it_could_show_a_denied_file(check, tool, input, action):
    assert check(tool, input).action == action


def test_the_refusal_says_how_to_search_again(check):
    assert "add '!.b.key' to glob" in check("Grep", LINES).reason
    assert check("Grep", LINES | {"glob": "!.b.key"}).action == "allow"


GEMINI_SEARCHES = [("grep_search", {"pattern": "KEY"}), ("read_many_files", {"include": ["**/*"]})]


@pytest.mark.parametrize(("tool", "input"), GEMINI_SEARCHES)
@pytest.mark.parametrize(("file", "action"), [(".gitignore", "allow"), (".ignore", "deny"), (".rgignore", "deny")])
def test_only_gits_ignore_files_hide_a_file_from_gemini(check, tmp_path, tool, input, file, action):
    (tmp_path / "app/open" / file).write_text(".b.key\n")
    assert check(tool, input).action == action


@pytest.mark.parametrize(("tool", "input"), GEMINI_SEARCHES)
@pytest.mark.parametrize("folder", ["app", "user"])
@pytest.mark.parametrize(("value", "action"), [("true", "allow"), ("false", "deny")])
def test_geminis_settings_may_switch_ignore_rules_off(check, tmp_path, monkeypatch, tool, input, folder, value, action):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    (settings := tmp_path / folder / ".gemini/settings.json").parent.mkdir(parents=True)
    settings.write_text('{"context": {"fileFiltering": {"respectGitIgnore": ' + value + "}}}")
    assert check(tool, input, denied=["*.env"]).action == action


def test_gemini_is_not_taken_to_heed_ripgreps_ignore_file(check, tmp_path):
    (tmp_path / "app/.ignore").write_text("open/\n")
    assert [check("Grep", LINES).action, check("grep_search", {"pattern": "KEY"}).action] == ["allow", "deny"]


@pytest.mark.parametrize(
    ("tool", "input", "action"),
    [
        ("Grep", LINES | {"path": ".."}, "deny"),
        ("grep_search", {"pattern": "KEY", "dir_path": ".."}, "deny"),
        ("Bash", {"command": "grep -r KEY .."}, "deny"),
        ("Grep", LINES | {"path": "..", "glob": "*.py"}, "allow"),
        ("Grep", LINES, "allow"),
    ],
)
def test_no_search_reaches_the_gates_state(check, tool, input, action):
    assert check(tool, input, denied=()).action == action


def test_looking_for_the_gates_state_reads_no_other_folder(check, tmp_path, monkeypatch):
    for number in range(50):
        (tmp_path / f"app/src/{number}.py").touch()
    monkeypatch.setattr("permission_system.policy.searches.MAX_SEARCHED", 20)
    assert check("Bash", {"command": "grep -r --include='*.py' KEY .."}, denied=()).action == "allow"


@pytest.mark.parametrize(("command", "action"), [("tar cf a.tar src", "allow"), ("tar chf a.tar src", "deny")])
def test_an_archive_holds_what_a_link_leads_to_only_if_told_to(check, tmp_path, command, action):
    (tmp_path / "app/src/link").symlink_to("../.env")
    assert check("Bash", {"command": command}).action == action
