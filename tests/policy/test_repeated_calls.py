"""What is kept from one call to the next, to save time, never changes a verdict."""

import json

import pytest

from permission_system.policy import Policy
from support.policies import allowing_all


def verdict(policy, world, command):
    return policy.check("bash", {"command": command}, cwd=world.cwd)


def test_a_link_that_is_moved_counts_from_the_next_call(world):
    policy = world.policy(allowing_all(path={"*.env": "deny"}))
    link = world.cwd / "notes"
    link.symlink_to("notes.txt")
    assert verdict(policy, world, "cat notes").action == "allow"

    link.unlink()
    link.symlink_to(".env")
    assert verdict(policy, world, "cat notes").action == "deny"


@pytest.mark.parametrize("name", ["policy.json", "policy.jsonc"])
def test_a_projects_first_policy_file_counts_from_the_next_call(world, name):
    policy = Policy.discover()
    assert [verdict(policy, world, "ls").action for _ in range(2)] == ["allow", "allow"]

    (world.cwd / ".permission-system").mkdir()
    (world.cwd / ".permission-system" / name).write_text(json.dumps({"permission": {"bash": {"ls *": "deny"}}}))
    assert verdict(policy, world, "ls").action == "deny"


def test_a_token_that_is_stored_is_protected_from_the_next_call(world):
    policy, command = world.policy(allowing_all()), "python -c 'print(open(\"../../.state/state/token\").read())'"
    assert verdict(policy, world, command).action == "allow"

    (world.home / ".state/state").mkdir(parents=True)
    (world.home / ".state/state/token").touch()
    assert verdict(policy, world, command).action == "deny"


def test_the_same_words_have_the_effect_that_fits_each_place(world):
    policy = world.policy(allowing_all())
    lines = ["touch a.txt", "cd /etc && touch a.txt", "touch a.txt"]
    assert [verdict(policy, world, line).effect for line in lines] == ["edit", "unknown", "edit"]


def test_a_glob_is_not_taken_for_the_same_text_in_quotes(world):
    policy = world.policy(allowing_all(path={"*.env": "deny"}))
    assert [verdict(policy, world, line).action for line in ("cat '.en?'", "cat .en?")] == ["allow", "deny"]


@pytest.mark.parametrize("body", ["an END here\nEND\n", "text\nEN\\\nD\n", "text\\\nEND\nEND\n"])
def test_a_heredoc_ends_at_its_closing_line_wherever_else_the_delimiter_stands(world, body):
    policy = world.policy(allowing_all(bash={"*": "allow", "rm *": "deny"}))
    assert verdict(policy, world, f"cat <<END\n{body}rm a\necho END").deciding.value == "rm a"


def test_an_option_that_is_only_a_dash_and_a_value_is_judged(world):
    assert world.run(allowing_all(), "find . -=x").effect == "unknown"
