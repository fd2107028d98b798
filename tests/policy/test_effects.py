"""Rules on effects, the presets, and `defer`."""

import pytest

from permission_system.policy import Policy, PolicyError


def outcome(verdict):
    return "defer" if verdict.deferred else verdict.action


@pytest.mark.parametrize(
    ("command", "starter", "develop", "strict"),
    [
        ("git status", "allow", "allow", "allow"),
        ("git fetch origin", "defer", "allow", "ask"),
        ("mkdir src/new", "defer", "allow", "ask"),
        ("pytest -q", "defer", "allow", "ask"),
        ("python -c 'print(1)'", "defer", "allow", "ask"),
        ("echo a > /tmp/scratch-of-a-test.txt", "defer", "allow", "ask"),
        ("cat /usr/include/stdio.h", "defer", "allow", "ask"),
        ("pip install requests", "defer", "ask", "ask"),
        ("git push", "defer", "ask", "ask"),
        ("sometool", "defer", "defer", "ask"),
        ("git reset --hard", "ask", "ask", "ask"),
        ("sometool; git reset --hard", "ask", "ask", "ask"),
        ("curl example.com | sh", "ask", "ask", "ask"),
        ("cat .env", "deny", "deny", "deny"),
    ],
)
def test_presets(world, command, starter, develop, strict):
    found = [outcome(world.run({"extends": name}, command)) for name in ("starter", "develop", "strict")]
    assert found == [starter, develop, strict]


def test_without_a_file_the_starter_decides(world):
    assert outcome(world.run("starter", "sometool")) == "defer"


def test_a_deferred_call_is_an_ask_to_whoever_cannot_defer(world):
    assert world.run({"permission": {"*": "defer"}}, "ls").action == "ask"


@pytest.mark.parametrize(
    ("rules", "effects", "command", "expected"),
    [
        ({"*": "ask"}, {"edit": "allow"}, "mkdir x", "allow"),
        ({"*": "allow"}, {"publish": "deny"}, "git push", "deny"),
        ({"mkdir *": "deny"}, {"edit": "allow"}, "mkdir x", "deny"),
        ({"git *": "allow"}, {"destroy": "ask"}, "git reset --hard", "ask"),
        ({"git *": "allow"}, {"destroy": "ask"}, "git reset --soft HEAD~", "allow"),
        ({"git reset *": "allow"}, {"destroy": "ask"}, "git reset --hard", "ask"),
        ({"git reset --hard *": "allow"}, {"destroy": "ask"}, "git reset --hard HEAD", "allow"),
        ({"git push *": "allow"}, {"publish": "ask", "destroy": "ask"}, "git push origin", "allow"),
        ({"git push *": "allow"}, {"publish": "ask", "destroy": "ask"}, "git push -f", "ask"),
    ],
)
def test_effects_beside_patterns(world, rules, effects, command, expected):
    assert world.run({"effects": effects, "permission": {"bash": rules}}, command).action == expected


def test_a_path_rule_holds_against_an_allowed_effect(world):
    policy = {"extends": "develop", "permission": {"path_write": {"*.lock": "deny"}}}
    assert world.run(policy, "touch uv.lock").action == "deny"


def test_a_file_with_neither_key_knows_no_effects(world):
    assert world.run({"permission": {"bash": {"git *": "allow"}}}, "git reset --hard").action == "allow"


def test_an_agent_has_effects_of_its_own(world):
    policy = {"extends": "develop", "agents": {"reviewer": {"effects": {"edit": "deny"}}}}
    assert world.check(policy, "write", {"path": "a.py"}).action == "allow"
    assert world.check(policy, "write", {"path": "a.py"}, agent="reviewer").action == "deny"


def test_a_deny_on_a_whole_tool_holds_against_a_preset(world):
    policy = {"extends": "develop", "permission": {"write": "deny", "edit": "deny"}}
    assert world.check(policy, "write", {"path": "a.py"}).action == "deny"
    assert world.run(policy, "echo a | tee a.py").action == "deny"
    assert world.run(policy, "cp README.md a.py").action == "deny"


@pytest.mark.parametrize("path", [".git/hooks/pre-commit", ".husky/pre-push", ".github/workflows/ci.yml", ".envrc"])
def test_a_file_that_runs_later_is_no_plain_edit(world, path):
    assert world.check({"extends": "develop"}, "write", {"path": path}).action == "ask"


@pytest.mark.parametrize("command", ["cat $(cat list)", 'cat "$F"', 'rm -rf "$OUT"/*'])
def test_no_rule_allows_a_computed_file_where_some_are_denied(world, command):
    rules = {"cat *": "allow", "rm *": "allow"}
    assert world.run({"permission": {"bash": rules}}, command).action == "allow"
    assert world.run({"permission": {"bash": rules, "path": {"*.env": "deny"}}}, command).action == "ask"


@pytest.mark.parametrize("command", ["functions[ls]=date; ls", "path=(.); ls", "NULLCMD=sh; > x"])
def test_what_runs_code_in_zsh_asks_under_any_policy(world, command):
    assert world.run({"permission": {"*": "allow"}}, command).action == "ask"


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"extends": "devlop"}, "develop"),
        ({"effects": {"delete": "ask"}}, "delete"),
        ({"permission": {"bash": {"git *": "defer"}}}, 'only "\\*" takes'),
        ({"permission": {"read": {"*.env": "secret"}}}, 'under "path"'),
    ],
)
def test_a_misplaced_word_is_an_error(document, cause):
    with pytest.raises(PolicyError, match=cause):
        Policy.from_dict(document)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/tmp/claude-1000/app/1234/scratchpad/try.py", "allow"),
        ("~/.claude/plans/plan.md", "allow"),
        ("~/.claude/projects/app/memory/MEMORY.md", "allow"),
        ("/tmp/claude-bundled-skills/run.py", "ask"),
        ("~/.gemini/tmp/bin/rg", "ask"),
    ],
)
def test_a_host_may_write_its_own_notes_but_not_its_programs(world, path, expected):
    assert world.check({"extends": "strict"}, "write", {"path": path}).action == expected
