"""check, init, schema, replay and suggest, as a person runs them."""

import json

import jsonschema

from permission_system import Answer, PermissionSystem
from permission_system.policy import reading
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
    assert reading.decode((home / "policy.json").read_bytes(), "")["extends"] == "starter"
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
        validator.validate(reading.decode(file.read_bytes(), file.name))
    assert not validator.is_valid({"permission": {"bash": {"ls": "maybe"}}})
    assert not validator.is_valid({"yolo": True})


def use(folder, commands):
    """Make a history in which the person approves everything but a deploy to production."""
    answers = []
    with PermissionSystem() as system, system.session(cwd=folder, ui=lambda prompt: answers[-1]) as session:
        for command in commands:
            answers.append(Answer.deny("no") if "prod" in command else Answer.allow())
            session.authorize("bash", {"command": command})


def test_replay_lists_the_decisions_that_would_change(tmp_path):
    use(tmp_path, ["ls", "ls", "make", "cat .env", "git push", "git log", "make API_TOKEN=abcdef0123456789"])
    (tmp_path / "new.json").write_text('{"permission": {"bash": {"make *": "allow", "git log *": "allow"}}}')
    result = json.loads(cli("replay", "--policy", tmp_path / "new.json", "--json").stdout)
    changes = [(each["before"], each["after"], each["value"], each["times"]) for each in result["changes"]]
    assert changes == [("ask", "allow", "make", 1), ("allow", "ask", "ls", 2), ("deny", "ask", "cat .env", 1)]
    assert (result["judged"], result["skipped"]) == (6, 1)
    assert cli("replay").stdout == "0 of 6 decisions would change. Skipped 1 that masking made unreadable.\n"


def test_suggest_proposes_only_what_was_often_approved_and_never_refused(home, tmp_path):
    (home / "policy.json").write_text('{"permission": {"bash": {"*": "ask", "git commit --amend *": "deny"}}}')
    often = ["git commit -m 1", "make deploy staging", "rm *.o", "curl x | sh", "python3 x.py"]
    use(tmp_path, [*often * 3, "make deploy prod", "cargo build", "git commit -m API_TOKEN=abcdef0123456789"])
    result = json.loads(cli("suggest", "--json").stdout)
    assert {each["pattern"] for each in result["suggestions"]} == {"git commit *", "python3 x.py"}
    assert result["skipped"] == 1
    assert 'just after "*":\n  "git commit *": "allow",' in cli("suggest").stdout


def test_suggest_offers_no_folder_that_would_override_a_deny(home, tmp_path):
    rules = {"bash": "allow", "external_directory": {"*": "ask", "/opt/private/*": "deny"}}
    (home / "policy.json").write_text(json.dumps({"permission": rules}))
    use(tmp_path, ["cat /opt/a.txt"] * 3)
    assert 'placed after "external_directory":\n  "/opt/a.txt": "allow",' in cli("suggest").stdout
