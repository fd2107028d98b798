"""Which policy file a project has, and that a worktree is the same project as its main checkout."""

import json
import subprocess

import pytest

from permission_system.policy import Policy, PolicyError
from support import cli


@pytest.fixture
def checkouts(world):
    script = (
        "git init -q && git -c user.name=a -c user.email=a@b commit -qm1 --allow-empty && git worktree add -q ../topic"
    )
    subprocess.run(script, shell=True, cwd=world.cwd, check=True)
    return world.cwd, world.cwd.parent / "topic"


def write_policy(folder, rules, name="policy.json"):
    (folder / ".permission-system").mkdir(exist_ok=True)
    (folder / ".permission-system" / name).write_text(json.dumps({"permission": {"bash": rules}}))


def action(command, cwd):
    return Policy.discover().check("bash", {"command": command}, cwd=cwd).action


def test_a_worktree_without_a_policy_has_that_of_the_main_checkout(checkouts):
    write_policy(checkouts[0], {"ls *": "deny"})
    assert action("ls", checkouts[1]) == "deny"


def test_trust_holds_for_the_same_file_in_a_worktree(checkouts):
    for folder in checkouts:
        write_policy(folder, {"sometool *": "allow"})
    assert cli("trust", cwd=checkouts[0]).returncode == 0
    assert action("sometool", checkouts[1]) == "allow"
    write_policy(checkouts[1], {"sometool *": "allow", "other *": "allow"})
    assert action("sometool", checkouts[1]) == "ask"


def test_a_sibling_worktree_may_be_read_but_not_its_secrets(checkouts):
    for name in ("notes.txt", ".env"):
        (checkouts[1] / name).write_text("a")
    assert action("cat ../topic/notes.txt", checkouts[0]) == "allow"
    assert action("git -C ../topic status", checkouts[0]) == "allow"
    assert action("cat ../topic/.env", checkouts[0]) == "deny"


def test_git_is_not_trusted_in_a_folder_that_looks_like_a_repository(checkouts):
    subprocess.run(["git", "init", "-q", "--bare", "vendor"], cwd=checkouts[0], check=True)
    assert action("cd vendor && git log", checkouts[0]) == "ask"


def test_a_policy_saved_as_jsonc_is_read(checkouts):
    write_policy(checkouts[0], {"ls *": "deny"}, "policy.jsonc")
    assert action("ls", checkouts[0]) == "deny"


def test_a_users_policy_saved_as_jsonc_is_read(world):
    (world.home / ".state").mkdir(exist_ok=True)
    (world.home / ".state/policy.jsonc").write_text('{"permission": {"bash": "deny"}} // all of it')
    assert action("ls", world.cwd) == "deny"


def test_a_policy_under_both_names_is_an_error(checkouts):
    for name in ("policy.json", "policy.jsonc"):
        write_policy(checkouts[0], {}, name)
    with pytest.raises(PolicyError, match=r"policy\.jsonc"):
        action("ls", checkouts[0])
