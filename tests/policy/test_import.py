import json

import pytest

from permission_system.policy.importing import claude, opencode
from support import cli

CLAUDE = {
    "deny": [
        "Bash(git push --force:*)",
        "Read(.env)",
        "Read(~/.ssh/**)",
        "Edit(/docs/locked/**)",
        "mcp__github__delete",
    ],
    "ask": ["Bash(git push:*)", "Edit(**/*.lock)", "Agent(Plan)"],
    "allow": [
        *["Bash(git:*)", "Bash(git push --force-with-lease)", "Bash(cat *)", "Bash(ls a?)", "Bash(CI=1 make *)"],
        *["Edit(/docs/**)", "Edit(src/*.py)", "Edit(**/test_*.py)", "Read(//opt/**)", "Read(~/notes/*)"],
        *["mcp__github", "WebFetch(domain:example.com)", "Skill(review *)", "*"],
    ],
}
OPENCODE = {
    "tools": {"jira_*": False},
    "permission": {
        "edit": {"*": "ask", "src/*": "allow"},
        "bash": {"*": "ask", "git *": "allow", " make *": "allow"},
        "glob": "deny",
        "grep": {"*secret*": "deny"},
        "doom_loop": "ask",
    },
    "agent": {"review": {"permission": {"*": "deny", "read": "allow"}}},
}


def action(world, policy, surface, value, agent=None):
    return world.policy(policy).lookup(surface, value, cwd=world.cwd, agent=agent).action


@pytest.mark.parametrize(
    ("surface", "value", "expected"),
    [
        ("bash", "git", "allow"),
        ("bash", "gitk", "ask"),
        ("bash", "git push --force-with-lease", "ask"),
        ("bash", "git push --force x", "deny"),
        ("bash", "ls ab", "ask"),
        ("bash", "make", "ask"),
        ("bash", "cat web/.env", "deny"),
        ("Read", "README.md", "allow"),
        ("Read", ".env", "deny"),
        ("Grep", "~/.ssh", "deny"),
        ("Read", "/opt/a/b", "allow"),
        ("Read", "~/notes/todo.md", "allow"),
        ("Read", "~/notes/old/todo.md", "ask"),
        ("Write", "/opt/a", "ask"),
        ("Write", "docs/a/b.md", "allow"),
        ("Edit", "docs/locked/a.md", "deny"),
        ("Edit", "docs/uv.lock", "ask"),
        ("Edit", "src/a.py", "allow"),
        ("Edit", "src/deep/a.py", "ask"),
        ("Edit", "test_a/b.py", "ask"),
        ("mcp__github__get", None, "allow"),
        ("mcp__github__delete", None, "deny"),
        ("WebFetch", "https://example.com/a", "allow"),
        ("WebFetch", "https://example.com.evil.test/", "ask"),
        ("Skill", "review", "allow"),
        ("Task", "Plan", "ask"),
        ("Task", "Explore", "allow"),
        ("deploy", None, "ask"),
    ],
)
def test_claude_codes_rules_keep_their_meaning(world, surface, value, expected):
    assert action(world, claude.convert({"permissions": CLAUDE}, ".", []), surface, value) == expected


def test_claude_codes_modes_are_never_loosened(world):
    def write_and_make(mode):
        policy = claude.convert({"permissions": {"defaultMode": mode}}, ".", [])
        return action(world, policy, "write", "a"), action(world, policy, "bash", "make")

    assert write_and_make("acceptEdits") == ("allow", "ask")
    assert write_and_make("plan") == ("deny", "ask")
    assert write_and_make("dontAsk") == ("deny", "deny")
    assert write_and_make("bypassPermissions") == ("ask", "ask")


def test_a_denied_name_covers_a_folder_at_any_depth(world):
    policy = claude.convert({"permissions": {"deny": ["Read(conf.d)", "Read(secrets/**)"]}}, ".", [])
    files = ["conf.d/a", "secrets/a", "web/secrets/a", "web/my-secrets/a"]
    assert [action(world, policy, "read", file) for file in files] == ["deny", "deny", "deny", "allow"]


def test_an_allow_for_one_editing_tool_does_not_spread_to_the_others(world):
    notes = []
    policy = claude.convert(
        {"permissions": {"allow": ["NotebookEdit", "MultiEdit(src/**)", "Write(src/**)"]}}, ".", notes
    )
    assert [action(world, policy, tool, "src/a.py") for tool in ("Write", "Edit")] == ["ask", "ask"]
    assert len(notes) == 3


def test_claude_codes_fences_outrank_its_allows(world):
    def verdicts(**switches):
        rules = {"allow": ["Read(//opt/**)", "Edit(//opt/**)"], "additionalDirectories": ["/srv"], **switches}
        policy = claude.convert({"permissions": rules}, ".", [])
        return [action(world, policy, tool, file) for tool in ("read", "write") for file in ("/opt/a", "/srv/a")]

    assert verdicts() == ["allow", "allow", "allow", "ask"]
    assert verdicts(blockReadsOutsideWorkingDirectories=True) == ["deny", "allow", "allow", "ask"]
    assert verdicts(blockWritesOutsideWorkingDirectories=True) == ["allow", "allow", "deny", "ask"]
    assert verdicts(denyInsteadOfPrompting=True) == ["allow", "allow", "allow", "deny"]


def test_a_deny_that_cannot_be_kept_as_it_is_is_widened(world):
    notes = []
    rules = {"allow": ["Bash", "Edit", "Deploy"], "deny": ["Bash(cd * && rm *)", "Bash(* > a.db)", "Deploy(prod)"]}
    policy = claude.convert({"permissions": rules}, ".", notes)
    calls = [("bash", "cd src && rm a"), ("bash", "ls > a.db"), ("deploy", None), ("bash", "ls > b")]
    assert [action(world, policy, *call) for call in calls] == ["deny", "deny", "deny", "allow"]
    assert len(notes) == 3


@pytest.mark.parametrize(
    ("surface", "value", "agent", "expected"),
    [
        ("write", "src/a", None, "allow"),
        ("write", "a", None, "ask"),
        ("write", "src/a", "plan", "deny"),
        ("bash", "make", None, "ask"),
        ("glob", ".", None, "deny"),
        ("grep", ".", None, "deny"),
        ("read", ".env", None, "deny"),
        ("read", "~/notes", None, "ask"),
        ("webfetch", "https://example.com", None, "allow"),
        ("mcp", "jira:create", None, "deny"),
        ("bash", "git log", None, "allow"),
        ("bash", "git log", "review", "deny"),
        ("read", "README.md", "review", "allow"),
    ],
)
def test_opencodes_rules_keep_their_meaning(world, surface, value, agent, expected):
    assert action(world, opencode.convert(OPENCODE, []), surface, value, agent) == expected


def test_a_wildcard_tool_name_keeps_its_place_in_the_order(world):
    def reading(permission, path):
        return action(world, opencode.convert({"permission": permission}, []), "read", path)

    assert reading({"r*": "allow", "read": {"secret.txt": "deny"}}, "secret.txt") == "deny"
    assert reading({"read": "allow", "r*": "deny"}, "README.md") == "deny"


def test_the_command_tells_the_products_apart_and_lists_what_it_left(tmp_path):
    def imported(data, *options):
        (tmp_path / "in.json").write_text(json.dumps(data), encoding="utf-8-sig")
        return cli("import", "in.json", *options, cwd=tmp_path)

    left = imported({"permissions": CLAUDE}).stderr
    assert all(rule in left for rule in ("Bash(ls a?)", "Bash(CI=1 make *)", "Edit(**/test_*.py)"))
    assert "doom_loop: not carried over" in imported(OPENCODE, "-o", "out.json").stderr
    assert "already exists" in imported(OPENCODE, "-o", "out.json").stderr
    assert json.loads(imported({"permission": {"read": "ask"}}).stdout) == {"permission": {"read": "ask"}}
    assert 'in.json: "allow" must be a list' in imported({"permissions": {"allow": "Bash"}}).stderr
