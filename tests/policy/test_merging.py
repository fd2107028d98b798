"""Adding rules to a policy file that a person wrote."""

import json
import random

import jsonc
import pytest

from permission_system.policy.merging import merge
from permission_system.policy.verdict import STRICTNESS
from support import cli

OWN = """\
// Mine.
{
  "extends": "starter",
  "permission": {
    "edit": "ask", // for now
    "bash": {
      "make *": "allow", // builds
      // Shared history.
      "git push *": "deny",
    },
    "path": {"*.db": "deny"}
  }
}
"""


def merged(permission, text=OWN):
    notes = []
    return merge(text, {"permission": permission}, notes), notes


@pytest.mark.parametrize(
    ("added", "surface", "value", "expected"),
    [
        ({"bash": {"git *": "allow"}}, "bash", "git commit", "allow"),
        ({"bash": {"git *": "allow"}}, "bash", "git push", "deny"),
        ({"bash": {"git *": "ask"}}, "bash", "git push", "deny"),
        ({"bash": {"git push *": "allow"}}, "bash", "git push", "deny"),
        ({"bash": {"make up *": "ask"}}, "bash", "make up", "ask"),
        ({"bash": {"make *": "deny"}}, "bash", "make", "deny"),
        ({"edit": {"src/*": "allow"}}, "edit", "src/a", "allow"),
        ({"edit": {"src/*": "allow"}}, "edit", "a", "ask"),
        ({"edit": "allow"}, "edit", "a", "ask"),
        ({"path_write": {"data/*": "ask"}}, "write", "data/a.db", "deny"),
    ],
)
def test_the_stricter_rule_holds(world, added, surface, value, expected):
    policy = world.policy(jsonc.loads(merged(added)[0]))
    assert policy.lookup(surface, value, cwd=world.cwd).action == expected


def test_an_agents_block_lifts_none_of_the_files_denies(world):
    text = merge(OWN, {"agents": {"explore": {"permission": {"bash": {"*": "allow", "git *": "allow"}}}}}, [])
    assert world.check(jsonc.loads(text), "bash", {"command": "git push"}, agent="explore").action == "deny"


def test_a_catch_all_allow_on_paths_leaves_the_presets_secrets_denied(world):
    text, _ = merged({"path": {"*": "allow"}})
    assert world.check(jsonc.loads(text), "read", {"path": ".env"}).action == "deny"


def test_comments_stay_with_their_rules():
    text, _ = merged({"bash": {"make up *": "ask"}, "edit": {"src/*": "allow"}})
    assert '"allow", // builds\n      "make up *": "ask",\n      // Shared history.\n      "git push *"' in text
    assert "// for now" in text


@pytest.mark.parametrize("seed", range(60))
def test_no_rule_of_either_side_is_lifted_in_silence(world, seed):
    chance = random.Random(seed)
    patterns = ["a *", "a b *", "a b c", "a * c", "* c", "a b*", "d *", "a --x *"]
    commands = ["a", "a b", "a b c", "a e c", "d c", "a bb", "a b --x", "d"]

    def rules():
        return {each: chance.choice(list(STRICTNESS)) for each in chance.sample(patterns, chance.randrange(1, 5))}

    def verdicts(bash):
        policy = world.policy({"permission": {"bash": bash}})
        return [policy.check("bash", {"command": each}, cwd=world.cwd) for each in commands]

    own, added = rules(), rules()
    text, notes = merged({"bash": added}, json.dumps({"permission": {"bash": own}}, indent=chance.choice([None, 2])))
    results = verdicts(json.loads(text)["permission"]["bash"])

    def lifted(side):
        ruled = [(old, new) for old, new in zip(verdicts(side), results, strict=True) if old.deciding.pattern]
        return [old.deciding.pattern for old, new in ruled if STRICTNESS[new.action] < STRICTNESS[old.action]]

    assert lifted(own) == []
    assert [each for each in lifted(added) if not any(note.startswith(f"bash > {each} (") for note in notes)] == []


def test_import_merges_into_the_users_file_once(home, tmp_path):
    (home / "policy.jsonc").write_bytes(OWN.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "a.rules").write_text('prefix_rule(pattern=["cargo", "build"])')

    assert '+      "cargo build *": "allow",' in cli("import", "a.rules", "--merge", cwd=tmp_path).stdout
    assert "Nothing to add" in cli("import", "a.rules", "--merge", cwd=tmp_path).stdout
    expected = OWN.replace('      "make', '      "cargo build *": "allow",\n      "make')
    assert (home / "policy.jsonc").read_bytes() == expected.replace("\n", "\r\n").encode("utf-8-sig")


def test_a_broken_file_is_left_alone(home, tmp_path):
    (home / "policy.json").write_text('{"permission": ')
    (tmp_path / "a.rules").write_text('prefix_rule(pattern=["make"])')
    assert "not valid JSON" in cli("import", "a.rules", "--merge", cwd=tmp_path).stderr
    assert (home / "policy.json").read_text() == '{"permission": '
