import json

import pytest

from permission_system.plugins.importers import claude, codex, gemini, opencode
from permission_system.plugins.importers.gitignore import Roots
from permission_system.policy import PolicyError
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
        *["Bash(git:*)", "Bash(git push --force-with-lease)", "Bash(cat *)", "Bash(make a?)", "Bash(CI=1 make *)"],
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
        ("bash", "make ab", "ask"),
        ("bash", "make", "ask"),
        ("bash", "cat web/.env", "deny"),
        ("Read", "README.md", "allow"),
        ("Read", ".env", "deny"),
        ("Grep", "~/.ssh", "deny"),
        ("Read", "/opt/a/b", "allow"),
        ("Read", "~/notes/todo.md", "allow"),
        ("Read", "~/notes/old/todo.md", "allow"),
        ("Write", "/opt/a", "ask"),
        ("Write", "docs/a/b.md", "allow"),
        ("Edit", "docs/locked/a.md", "deny"),
        ("Edit", "docs/uv.lock", "ask"),
        ("Edit", "src/a.py", "allow"),
        ("Edit", "src/deep/a.py", "ask"),
        ("Edit", "test_a/b.py", "ask"),
        ("Edit", "web/test_a.py", "allow"),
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
    assert action(world, claude.convert({"permissions": CLAUDE}, Roots(), []), surface, value) == expected


def test_claude_codes_modes_are_never_loosened(world):
    def write_and_make(mode):
        policy = claude.convert({"permissions": {"defaultMode": mode}}, Roots(), [])
        return action(world, policy, "write", "a"), action(world, policy, "bash", "make")

    assert write_and_make("acceptEdits") == ("allow", "ask")
    assert write_and_make("plan") == ("deny", "ask")
    assert write_and_make("dontAsk") == ("deny", "deny")
    assert write_and_make("bypassPermissions") == ("ask", "ask")


def test_a_denied_name_covers_a_folder_at_any_depth(world):
    policy = claude.convert({"permissions": {"deny": ["Read(conf.d)", "Read(secrets/**)"]}}, Roots(), [])
    files = ["conf.d/a", "secrets/a", "web/secrets/a", "web/my-secrets/a"]
    assert [action(world, policy, "read", file) for file in files] == ["deny", "deny", "deny", "allow"]


def test_an_allow_for_one_editing_tool_does_not_spread_to_the_others(world):
    notes = []
    policy = claude.convert(
        {"permissions": {"allow": ["NotebookEdit", "MultiEdit(src/**)", "Write(src/**)"]}}, Roots(), notes
    )
    assert [action(world, policy, tool, "src/a.py") for tool in ("Write", "Edit")] == ["ask", "ask"]
    assert len(notes) == 3


def test_claude_codes_fences_outrank_its_allows(world):
    def verdicts(**switches):
        rules = {"allow": ["Read(//opt/**)", "Edit(//opt/**)"], "additionalDirectories": ["/srv"], **switches}
        policy = claude.convert({"permissions": rules}, Roots(), [])
        return [action(world, policy, tool, file) for tool in ("read", "write") for file in ("/opt/a", "/srv/a")]

    assert verdicts() == ["allow", "allow", "allow", "ask"]
    assert verdicts(blockReadsOutsideWorkingDirectories=True) == ["deny", "allow", "allow", "ask"]
    assert verdicts(blockWritesOutsideWorkingDirectories=True) == ["allow", "allow", "deny", "ask"]
    assert verdicts(denyInsteadOfPrompting=True) == ["allow", "allow", "allow", "deny"]


def test_a_deny_that_cannot_be_kept_as_it_is_is_widened(world):
    notes = []
    rules = {"allow": ["Bash", "Edit(**)", "Deploy"], "deny": ["Bash(cd * && rm *)", "Bash(* > a.db)", "Deploy(prod)"]}
    policy = claude.convert({"permissions": rules}, Roots(), notes)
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
        ("glob", Roots(), None, "deny"),
        ("grep", Roots(), None, "deny"),
        ("read", ".env", None, "deny"),
        ("read", "~/notes", None, "ask"),
        ("webfetch", "https://example.com", None, "allow"),
        ("mcp", "jira:create", None, "deny"),
        ("bash", "git log", None, "allow"),
        ("bash", "git log", "review", "deny"),
        ("read", "README.md", "review", "allow"),
        ("write", "src/a", "explore", "deny"),
        ("mcp", "forge:get", "explore", "deny"),
        ("read", "README.md", "explore", "allow"),
        ("bash", "make", "explore", "ask"),
        ("glob", ".", "explore", "deny"),
        ("todowrite", None, "general", "deny"),
        ("bash", "ls", "title", "deny"),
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
    def run(data, *options):
        (tmp_path / "in.json").write_text(json.dumps(data), encoding="utf-8-sig")
        return cli("import", "in.json", *options, cwd=tmp_path)

    left = run({"permissions": CLAUDE}).stderr
    assert all(
        rule in left
        for rule in (
            "Bash(make a?)",
            "Bash(CI=1 make *)",
        )
    )
    assert "doom_loop: not carried over" in run(OPENCODE, "-o", "out.json").stderr
    assert "already exists" in run(OPENCODE, "-o", "out.json").stderr
    assert json.loads(run({"permission": {"read": "ask"}}).stdout) == {"permission": {"read": "ask"}}
    assert 'in.json: "allow" must be a list' in run({"permissions": {"allow": "Bash"}}).stderr


def imported(**permissions):
    return claude.convert({"permissions": permissions}, Roots(), [])


@pytest.mark.parametrize(
    ("rule", "path", "expected"),
    [
        ("./.hidden", "sub/.hidden", "deny"),
        ("a\\ b.txt", "a b.txt", "deny"),
        ("p \\(1\\).txt", "p (1).txt", "deny"),
        ("Token.txt", "tOKEN.txt", "deny"),
        ("q/**/r/**/s.txt", "q/r/z/s.txt", "deny"),
        ("data/\\[x\\].txt", "data/[x].txt", "deny"),
        ("*.{db,sql}", "a.sql", "deny"),
        ("*.{db,sql}", "a.py", "allow"),
        ("/lib/**", "src/lib/a", "allow"),
        ("projects", "README.md", "allow"),  # a folder above the project has that name
    ],
)
def test_a_denied_path_is_read_as_gitignore_reads_it(world, rule, path, expected):
    assert action(world, imported(deny=[f"Read({rule})"]), "read", path) == expected


@pytest.mark.parametrize(
    ("permissions", "surface", "value", "expected"),
    [
        ({}, "bash", "git log | head", "allow"),
        ({"ask": ["Bash"]}, "bash", "ls", "ask"),
        ({"ask": ["*"]}, "bash", "ls", "ask"),
        ({"deny": ["*"]}, "read", "README.md", "deny"),
        ({"deny": ["B*"]}, "bash", "ls", "deny"),
        ({"deny": ["Web*"]}, "WebSearch", None, "deny"),
        ({"deny": ["mcp__*__drop"], "allow": ["mcp__db"]}, "mcp__db__drop", None, "deny"),
        ({"allow": ["mcp__*"]}, "mcp__mail__send", None, "ask"),
        ({"allow": ["mcp__ma*"]}, "mcp__mail__send", None, "ask"),
        ({"allow": ["bash", "Shell", "Bash()"]}, "bash", "make", "ask"),
        ({"allow": ["Bash(make * docs *)"]}, "bash", "make all docs", "ask"),
        ({"allow": ["WebFetch(domain:example.*)"]}, "WebFetch", "https://example.other.test", "ask"),
        ({"allow": ["Edit(*/**/**)"]}, "write", "new.txt", "ask"),
        ({"allow": ["Edit(**/**/src/*.py)"]}, "write", "src/new.py", "ask"),
        ({"deny": ["Read(*)"]}, "write", "new.txt", "deny"),
        ({"allow": ["Edit"]}, "write", "new.txt", "ask"),
        ({"allow": ["Edit(*.md)", "Edit(!README.md)"]}, "edit", "README.md", "ask"),
        ({"allow": ["Edit(~/**)"]}, "write", "~/.claude/commands/a.md", "ask"),
        ({"allow": ["Edit(~/**)"]}, "write", "~/.claude/plans/a.md", "allow"),
        ({"ask": ["Edit(a.db)"], "deny": ["Read(*.db)"]}, "edit", "a.db", "deny"),
        ({"deny": ["Edit(a.db)"], "ask": ["Read(*.db)"]}, "edit", "a.db", "deny"),
        ({"defaultMode": "acceptEdits"}, "write", ".git/hooks/pre-commit", "ask"),
        ({"defaultMode": "acceptEdits"}, "write", ".claude/worktrees/fix/a.py", "allow"),
        ({"defaultMode": "acceptEdits"}, "bash", "git commit -m a", "ask"),
    ],
)
def test_an_import_allows_no_more_than_claude_code(world, permissions, surface, value, expected):
    assert action(world, imported(**permissions), surface, value) == expected


def test_the_settings_of_a_subfolder_keep_their_place(world):
    (world.cwd / ".git").mkdir(exist_ok=True)
    (world.cwd / "web/.claude").mkdir(parents=True)
    (world.cwd / "web/.claude/settings.json").write_text('{"permissions": {"deny": ["Read(/data/**)"]}}')
    policy = json.loads(cli("import", "web/.claude/settings.json", cwd=world.cwd).stdout)
    assert action(world, policy, "read", "web/data/a") == "deny"


def test_a_repeated_key_matters_only_among_the_permissions(tmp_path):
    def run(text):
        (tmp_path / "opencode.json").write_text(text)
        return cli("import", "opencode.json", cwd=tmp_path)

    assert run('{"model": 1, "model": 2, "agent": {"a": {"top_p": 1, "top_p": 1}}, "permission": {}}').returncode == 0
    assert '"rm *" appears twice' in run('{"permission": {"bash": {"rm *": "deny", "rm *": "allow"}}}').stderr
    assert '"deny" appears twice' in run('{"permissions": {"deny": ["Bash"], "deny": []}}').stderr


def test_a_codex_rule_keeps_its_justification(world):
    policy = codex.convert('prefix_rule(["npm", ["i", "add"]], "forbidden", justification="Use pnpm")', [])
    assert "Use pnpm" in world.run(policy, "npm add left-pad").reason


def test_a_codex_rule_on_a_whole_script_binds_that_script(world):
    policy = codex.convert('prefix_rule(["bash", "-lc", "make clean"], decision="forbidden")', [])
    assert world.run(policy, "make clean").action == "deny"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\ndef ban(word):\n  pass", "line 2: cannot work out"),
        ('prefix_rule(["a"], decison="forbidden")', "takes only"),
        ('prefix_rule(["a"], "never")', "the decision is 'never'"),
        ("prefix_rule([])", "a list of words"),
        ("prefix_rule([", "not a valid rules file"),
        ('a = ["a"]\n' + "a = a + a\n" * 40, "limit"),
        ('a = ["a", "b"]\nprefix_rule([' + "a," * 40 + "])", "limit"),
    ],
)
def test_codex_rules_that_cannot_be_read_in_full_are_refused(text, message):
    with pytest.raises(PolicyError, match=message):
        codex.convert(text, [])


GEMINI = r"""
rule = [
  {toolName = "run_shell_command", commandPrefix = "git push", decision = "deny", priority = 200, denyMessage = "No"},
  {toolName = "run_shell_command", commandPrefix = "git push -n", decision = "allow", priority = 300},
  {toolName = "run_shell_command", commandPrefix = ["git", "make"], decision = "allow", priority = 100},
  {toolName = "run_shell_command", commandRegex = "git (tag|merge)|make\\s+up", decision = "ask_user", priority = 150},
  {toolName = "run_shell_command", commandRegex = "git p[uo]", decision = "ask_user", priority = 250},
  {toolName = "run_shell_command", commandRegex = "cargo [bt]", decision = "allow", priority = 100},
  {toolName = "run_shell_command", commandPrefix = "npm", decision = "allow", priority = 100, modes = ["yolo"]},
  {toolName = "read_file", argsPattern = '"file_path":".*\.db"', decision = "deny", priority = 100},
  {toolName = ["write_file", "path"], decision = "allow", priority = 100},
  {toolName = "*", mcpName = "docs", decision = "allow", priority = 100},
  {toolName = "mcp_docs_erase", decision = "deny", priority = 101},
]
"""


@pytest.mark.parametrize(
    ("surface", "value", "expected"),
    [
        ("bash", "git commit -m a", "allow"),
        ("bash", "git push", "deny"),
        ("bash", "git push -n", "allow"),
        ("bash", "git merge a", "ask"),
        ("bash", "git pull", "ask"),
        ("bash", "make up", "ask"),
        ("bash", "cargo run", "ask"),
        ("bash", "npm ci", "ask"),
        ("read_file", "a/b.db", "deny"),
        ("read_file", "README.md", "allow"),
        ("write_file", "a", "allow"),
        ("write_file", ".env", "deny"),
        ("mcp_docs_search", None, "allow"),
        ("mcp_docs_erase", None, "deny"),
    ],
)
def test_geminis_rules_keep_their_priority(world, surface, value, expected):
    assert action(world, gemini.convert(GEMINI, []), surface, value) == expected


def test_each_gemini_rule_that_changes_its_meaning_is_noted():
    gemini.convert(GEMINI, notes := [])
    assert sorted(note.split()[1] for note in notes) == ["5", "6", "7", "8", "9"]


def test_a_misspelt_gemini_condition_is_refused():
    with pytest.raises(PolicyError, match="commandprefix is not a known key"):
        gemini.convert('[[rule]]\ntoolName="run_shell_command"\ncommandprefix="ls"\ndecision="allow"\npriority=1', [])
