"""Reading, layering, trusting and reloading policy files."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from permission_system.policy import Policy, PolicyError, find_project
from support import cli

CLEAN = '{\n  "permission": {\n    "bash": {"ls *": "allow", "rm *": "deny"}\n  }\n}\n'


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def actions(policy, *commands, **options):
    return [policy.check("bash", {"command": command}, **options).action for command in commands]


@pytest.fixture
def user_file(world):
    return world.home / ".state/policy.json"


@pytest.fixture
def project_file(world):
    return world.cwd / ".permission-system/policy.json"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        b"// mine\n/* two\nlines */" + CLEAN.encode() + b"// the end",
        CLEAN.replace('"deny"}', '"deny",},').encode(),
        CLEAN.replace("allow", "Allow").replace("deny", " DENY").replace("bash", "Bash").encode(),
        CLEAN.replace("rm *", " rm  * ").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    (tmp_path / "p.json").write_bytes(content)
    assert actions(Policy.load(tmp_path / "p.json"), "ls", "rm a", "make") == ["allow", "deny", "ask"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            '/* a\nb\nc */\n{"agents": {"a": {},\n},\n"permission": {"read": "allow"\n"ls": "ask"}}',
            "line 7: .*add a comma",
        ),
        ("{\n“permission”: {}}", "line 2: .*straight double quotes"),
        ('{"permission": {"bash": {"rm *": "deny", "rm *": "allow"}}}', r'"rm \*" appears twice'),
        ('{"permission": {"bash": {"rm *": "denied"}}}', r'"permission" > "bash" > "rm \*" is "denied". Write "allow"'),
        ('{"permission": {"bash": {"ls": {"action": "allow"}}}}', 'Only "ask" and "deny" take this form'),
        ('{"yolomode": true}', 'Did you mean "yoloMode"'),
        ('{"yoloMode": "false"}', '"yoloMode" is "false"'),
        ('{"permissions": {"allow": []}}', "permission-system import"),
        ('{"shellTools": {"run": {}}}', '"commandArgument" is missing'),
        ("[]", "Write an object"),
        ("", "empty"),
        ("[" * 100_000, "nested too deeply"),
        (" " * (2 * 1024 * 1024) + "{}", "limit of 2 MiB"),
    ],
    ids=range(13),
)
def test_a_broken_file_names_itself_the_place_and_the_fix(tmp_path, content, expected):
    with pytest.raises(PolicyError, match=f"p.json.*{expected}"):
        Policy.load(save(tmp_path / "p.json", content))


def test_pis_display_keys_are_accepted():
    policy = Policy.from_dict({"debugLog": True, "toolInputPreviewMaxLength": 9, "permission": {"bash": "allow"}})
    assert actions(policy, "ls") == ["allow"]


def test_an_edit_of_the_same_size_applies_from_the_next_call(tmp_path):
    policy = Policy.load(save(tmp_path / "p.json", CLEAN))
    revisions = set()
    for name in ["rm", "mv", "cp"] * 5:
        save(tmp_path / "p.json", CLEAN.replace("rm *", f"{name} *"))
        assert actions(policy, f"{name} a") == ["deny"]
        revisions.add(policy.revision(str(tmp_path)))
    assert len(revisions) == 3


def test_a_broken_layer_refuses_calls_until_it_is_mended(world, user_file, project_file):
    policy = Policy.discover()
    for file in (user_file, project_file):
        save(file, "{")
        for _ in range(2):
            with pytest.raises(PolicyError, match=str(file)):
                actions(policy, "ls", cwd=world.cwd)
        save(file, CLEAN)
        assert actions(policy, "ls", cwd=world.cwd) == ["allow"]


def test_a_link_to_nothing_is_not_taken_for_no_policy(world, user_file):
    user_file.parent.mkdir()
    user_file.symlink_to("moved.json")
    with pytest.raises(PolicyError, match="cannot be read"):
        actions(Policy.discover(), "ls")


def test_an_untrusted_project_only_tightens(world, user_file, project_file):
    save(user_file, CLEAN)
    loose = {"yoloMode": True, "promptTimeoutMs": 5, "permission": {"bash": {"*": "allow", "ls -R *": "deny"}}}
    save(project_file, loose)
    policy, project = Policy.discover(), str(world.cwd)
    commands = ["ls", "ls -R", "make", "rm a"]
    untrusted = ["allow", "deny", "ask", "deny"]
    assert actions(policy, *commands, cwd=world.cwd / "src") == untrusted
    assert policy.settings(project).prompt_timeout_ms == 600_000
    revision = policy.revision(project)

    assert "yoloMode = true" in cli("trust", cwd=world.cwd / "src").stdout
    assert actions(policy, *commands, cwd=world.cwd) == ["allow", "deny", "allow", "allow"]
    assert policy.settings(project).prompt_timeout_ms == 5
    assert policy.revision(project) != revision

    save(project_file, loose | {"debugLog": True})
    assert actions(policy, *commands, cwd=world.cwd) == untrusted
    save(project_file, loose)
    cli("trust", "--revoke", world.cwd, check=True)
    assert actions(policy, *commands, cwd=world.cwd) == untrusted


def test_agents_blocks_come_after_both_files(world, user_file, project_file):
    save(user_file, {"permission": {"bash": "ask"}, "agents": {"a": {"permission": {"bash": {"make *": "allow"}}}}})
    save(project_file, {"agents": {"a": {"permission": {"bash": {"make deploy": "deny"}}}}})

    def deciding(command, agent):
        found = Policy.discover().check("bash", {"command": command}, cwd=world.cwd, agent=agent).deciding
        return found.action, found.origin, found.file

    assert deciding("make", "b") == ("ask", "global", str(user_file))
    assert deciding("make", "a") == ("allow", "agent", str(user_file))
    assert deciding("make deploy", "a") == ("deny", "project-agent", str(project_file))


def test_the_project_is_the_nearest_marked_folder_but_never_home(world):
    (world.home / ".git").mkdir()
    assert find_project(str(world.cwd / "src")) == str(world.cwd / "src")
    (world.cwd / ".git").touch()
    assert find_project(str(world.home / "app-link/src")) == str(world.cwd)


def test_a_folder_that_all_users_share_is_not_the_project_of_what_lies_in_it(tmp_path):
    (tmp_path / "shared/.git").mkdir(parents=True)
    (scratch := tmp_path / "shared/scratch").mkdir()
    scratch.parent.chmod(0o1777)
    assert find_project(str(scratch)) == str(scratch)


@pytest.mark.parametrize("mark", [".git/HEAD", ".permission-system/policy.json"])
def test_an_empty_git_folder_does_not_hide_the_project_above_it(tmp_path, mark):
    (tmp_path / "web/.git").mkdir(parents=True)
    assert find_project(str(tmp_path / "web/src")) == str(tmp_path / "web")
    (tmp_path / mark).parent.mkdir()
    (tmp_path / mark).touch()
    assert find_project(str(tmp_path / "web/src")) == str(tmp_path)


def test_a_snapshot_follows_its_files_and_ignores_the_readers_environment(world, user_file, monkeypatch):
    snapshot = json.loads(json.dumps(Policy.discover().snapshot()))
    inline = Policy.from_dict({"permission": {"bash": "allow", "path": {"~/notes/*": "deny"}}}).snapshot()
    monkeypatch.setenv("PERMISSION_SYSTEM_HOME", "/elsewhere")
    monkeypatch.setenv("HOME", "/elsewhere")
    policy = Policy.from_snapshot(snapshot)
    save(user_file, CLEAN)
    assert actions(policy, "rm a") == ["deny"]
    assert actions(Policy.from_snapshot(inline), f"cat {world.home}/notes/todo.md") == ["deny"]
    save(user_file, "{")
    for data in (snapshot, {"file": 1}):
        with pytest.raises(PolicyError):
            Policy.from_snapshot(data)


def test_threads_share_a_policy_while_its_file_is_replaced(tmp_path):
    policy = Policy.load(save(tmp_path / "p.json", CLEAN))

    def work(n):
        os.replace(save(tmp_path / f"{n}.json", CLEAN.replace("ls", f"ls{n}")), tmp_path / "p.json")
        return actions(policy, f"echo {n} | (cd a && rm {n})", cwd=tmp_path)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(200))) == [["deny"]] * 200
