"""check, init and schema, as a person runs them."""

import json

import jsonschema

from permission_system.policy import files
from support import ROOT, cli
from support.policies import CASES


def test_check_shows_each_part_and_exits_by_the_verdict(world):
    (world.cwd / "p.json").write_text((CASES / "policies/everyday.json").read_text())

    def check(*arguments, **options):
        return cli("check", "--policy", "p.json", *arguments, cwd=world.cwd, **options)

    denied = check("ls \x1b[2J && git push -f")
    assert denied.returncode == 4
    assert "History is shared" in denied.stdout
    assert [line.split(None, 2)[0] for line in denied.stdout.splitlines()[2:]] == ["allow", "deny"]
    assert '"git push --force *" in p.json' in denied.stdout
    assert "\x1b" not in denied.stdout
    assert check("-", input="make").returncode == 3
    assert check("--tool", "read", "README.md").returncode == 0
    verdict = json.loads(check("--tool", "Read", "--input", '{"file_path": ".env"}', "--json").stdout)
    assert (verdict["action"], verdict["tool"], verdict["deciding"]["pattern"]) == ("deny", "read", "*.env")
    assert check().returncode == 2
    (world.cwd / "p.json").write_text("{")
    assert check("ls").returncode == 1


def test_init_writes_the_starter_once(home, tmp_path):
    assert cli("init").returncode == 0
    assert files.decode((home / "policy.json").read_bytes(), "")["extends"] == "starter"
    assert cli("check", "git status", cwd=tmp_path).returncode == 0
    (home / "policy.json").write_text("{}")
    assert "already exists" in cli("init").stderr
    assert (home / "policy.json").read_text() == "{}"
    cli("init", "--project", cwd=tmp_path, check=True)
    assert "not trusted" in cli("check", "ls", cwd=tmp_path).stderr


def test_the_published_schema_is_current_and_accepts_good_policies():
    schema = json.loads((ROOT / "docs/policy.schema.json").read_text())
    assert json.loads(cli("schema").stdout) == schema, "run: permission-system schema > docs/policy.schema.json"
    validator = jsonschema.Draft202012Validator(schema)
    for file in [*(CASES / "policies").iterdir(), ROOT / "permission_system/policy/presets/starter.jsonc"]:
        validator.validate(files.decode(file.read_bytes(), file.name))
    assert not validator.is_valid({"permission": {"bash": {"ls": "maybe"}}})
    assert not validator.is_valid({"yolo": True})
