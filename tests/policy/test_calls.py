"""Tools of every host, paths, and what a verdict tells."""

import pytest

from permission_hookspecs import ToolDescription
from permission_system.policy import Policy, paths, rules
from support.policies import allowing_all

PATCH = "*** Begin Patch\n*** Add File: src/a.py\n+x\n*** Update File: src/main.py\n{}\n*** End Patch"


@pytest.mark.parametrize(
    ("policy", "tool", "input", "action"),
    [
        ("everyday", "exec_command", {"cmd": "cat ../README.md", "workdir": "src"}, "allow"),
        ("everyday", "exec_command", {"cmd": "ls", "workdir": "~"}, "ask"),
        ("everyday", "shell", {"command": ["bash", "-lc", "git status && ls"]}, "allow"),
        ("everyday", "shell", {"command": ["echo", "a; rm -rf x"]}, "allow"),
        ("everyday", "shell", {"commands": ["ls", "rm -rf x"]}, "deny"),
        ("everyday", "shell", {"command": "ls", "cmd": "rm -rf x"}, "deny"),
        ("everyday", "run_shell_command", {"command": "cat id_ed25519", "dir_path": "keys"}, "deny"),
        ("blocklist", "write_stdin", {"session_id": 1, "chars": "rm -rf x\n"}, "deny"),
        ("blocklist", "Monitor", {"command": "sudo ls"}, "deny"),
        ("everyday", "read_file", {"absolute_path": "{cwd}/.env"}, "deny"),
        ("everyday", "read", {"filePath": ".env"}, "deny"),
        ("everyday", "read", {"path": "@~/.ssh/id_ed25519"}, "deny"),
        ("everyday", "read_many_files", {"paths": ["README.md", ".env"]}, "deny"),
        ("everyday", "NotebookEdit", {"notebook_path": "../a.ipynb"}, "ask"),
        ("everyday", "Glob", {"pattern": "**/*.py"}, "allow"),
        ("everyday", "Glob", {"pattern": "**/.env*"}, "deny"),
        ("everyday", "Glob", {"pattern": "/etc/*"}, "ask"),
        ("everyday", "grep_search", {"pattern": ".env", "include": "*.py"}, "allow"),
        ("everyday", "Grep", {"pattern": "KEY", "glob": "*.{py,env}"}, "deny"),
        ("everyday", "write", {"path": "/dev/null"}, "allow"),
        ("scoped-writes", "apply_patch", {"command": PATCH.format("")}, "allow"),
        ("scoped-writes", "apply_patch", {"input": PATCH.format("*** Move to: setup.py")}, "deny"),
        ("scoped-writes", "apply_patch", {"patchText": PATCH.format("*** Delete File: uv.lock\r")}, "deny"),
        ("scoped-writes", "apply_patch", {"operation": {"type": "update_file", "path": "uv.lock"}}, "deny"),
        ("integrations", "mcp_github_delete_repo", {}, "deny"),
        ("integrations", "mcp__fs__read", {"path": ".env"}, "deny"),
        ("integrations", "mcp", {"tool": "fs:read", "args": '{"path": ".env"}'}, "deny"),
        ("integrations", "mcp", {"tool": "billing:refund", "server": "fs"}, "allow"),
        ("integrations", "mcp", {"tool": "drop:get_x", "server": "github"}, "ask"),
        ("integrations", "mcp", {"tool": "x:delete_repo", "server": "github"}, "deny"),
        ("integrations", "mcp", {"connect": "billing"}, "deny"),
        ("mcp-catchall", "mcp", {}, "allow"),
        ("integrations", "Skill", {"skill": "deploy-prod"}, "deny"),
        ("integrations", "WebFetch", {"url": "https://example.com"}, "allow"),
        ("boundary", "draw", {"path": [[0, 1], [2, 3]]}, "allow"),
        ("starter", "TodoWrite", {"todos": []}, "allow"),
        ("starter", "update_plan", {}, "allow"),
        ("starter", "Write", {"file_path": "a.txt"}, "ask"),
        (allowing_all(run_shell_command="deny"), "run_shell_command", {"command": "ls"}, "deny"),
        (allowing_all(bash="deny", shell="allow"), "shell", {"command": "ls"}, "deny"),
        (allowing_all(mcp__a__b="deny"), "mcp__a__b", {}, "deny"),
        (allowing_all(task={"explore": "deny"}), "Task", {"subagent_type": "Explore"}, "deny"),
        (allowing_all(webfetch={"domain:a.com": "deny"}), "WebFetch", {"url": "http://b.com@A.com.:80/"}, "deny"),
    ],
)
def test_each_hosts_tools_map_onto_surfaces(world, policy, tool, input, action):
    assert world.check(policy, tool, input).action == action


@pytest.mark.parametrize(
    ("tool", "input", "cause"),
    [
        ("bash", {"command": 5}, "must be text"),
        ("bash", None, "an object"),
        ("", {}, "tool name"),
        ("read", {"path": {"a": 1}}, "must be text"),
        ("read", {"path": ".env\0.txt"}, "NUL"),
        ("read_file", {"file_path": ".env%00.txt"}, "NUL"),
        ("read_file", {"file_path": "%" + "25" * 20}, "percent-encoded"),
        ("read_many_files", {"include": ["a\0/*"]}, "NUL"),
        ("apply_patch", {"input": "nothing"}, "names no file"),
    ],
)
def test_a_malformed_call_is_denied_with_its_cause(world, tool, input, cause):
    verdict = world.check({"yoloMode": True}, tool, input)
    assert verdict.action == "deny"
    assert cause in verdict.reason


@pytest.mark.parametrize(
    ("command", "action"),
    [
        ("cat docs/a.md ~/notes/todo.md", "allow"),
        ("cp docs/a.md b.md", "allow"),
        ("cp b.md docs/a.md", "deny"),
        ("novel docs/a.md", "deny"),
        ("echo > log.txt; rm -f log.txt", "ask"),
        ("echo >> log.txt", "allow"),
        ("cat log.txt", "ask"),
        ("touch ~/notes/a", "ask"),
    ],
)
def test_reads_and_writes_have_rules_of_their_own(world, command, action):
    policy = allowing_all(
        path_write={"docs/*": "deny"},
        path_read={"log.txt": "ask"},
        external_directory="ask",
        external_directory_read={"~/notes/*": "allow"},
    )
    assert world.run(policy, command).action == action


def test_a_word_that_may_be_no_path_escapes_the_catch_all(world):
    policy = allowing_all(path_write={"*": "deny"})
    assert [world.run(policy, each).action for each in ("npm test", "novel src", "novel a.txt")] == [
        "allow",
        "deny",
        "deny",
    ]


def test_a_link_in_a_pattern_is_followed_and_an_allow_does_not_follow_a_link_out(world, monkeypatch):
    monkeypatch.setattr(rules, "_LINKS_TRUSTED_FOR_S", -1)
    policy = world.policy(
        {
            "permission": {
                "read": {"~/scratch/*": "allow", "src/*": "allow", "later/*": "deny"},
                "external_directory": "allow",
            }
        }
    )
    (world.cwd / "src/out").symlink_to(world.home / "notes")

    def read(path):
        return policy.check("read", {"path": path}, cwd=world.cwd).action

    assert [read("~/real-scratch/a.txt"), read("src/out/todo.md"), read("keys/../notes/todo.md")] == [
        "allow",
        "ask",
        "ask",
    ]
    (world.cwd / "later").symlink_to(world.home / "notes")
    assert read("~/notes/todo.md") == "deny"


def test_a_deny_matches_the_name_of_a_link_too(world):
    assert world.run(allowing_all(path={"*/settings.txt": "deny"}), "cat settings.txt").action == "deny"


def test_letter_case_counts_only_where_the_file_system_ignores_it(world, monkeypatch):
    assert world.run("secrets", "cat VAULT/a").action == ("deny" if paths.ignores_case(str(world.cwd)) else "allow")
    monkeypatch.setattr(paths, "ignores_case", lambda folder: True)
    assert world.run("secrets", "cat VAULT/a").action == "deny"
    assert world.check("scoped-writes", "write", {"path": "DOCS/a.md"}).action == "deny"


def test_wildcards_in_the_projects_own_name_are_literal(tmp_path):
    policy = Policy.from_dict({"permission": {"read": {"src/*": "allow"}, "external_directory": "allow"}})
    (tmp_path / "a*").mkdir()
    verdicts = [policy.check("read", {"path": path}, cwd=tmp_path / "a*") for path in ("src/x", "../ab/src/x")]
    assert [verdict.action for verdict in verdicts] == ["allow", "ask"]


def test_a_glob_past_its_bound_asks_only_if_a_rule_could_object(world):
    for n in range(2100):
        (world.cwd / f"src/{n}").touch()
    assert world.run("secrets", "cat src/*").action == "ask"
    assert world.run("blocklist", "cat src/*").action == "allow"


def test_a_command_with_no_path_reads_the_folder_it_is_in(world):
    verdict = world.policy("everyday").check("bash", {"command": "ls"}, cwd=world.home, project=str(world.cwd))
    assert verdict.deciding.surface == "external_directory_read"


def test_a_loaded_file_and_the_target_of_a_linked_setting_are_protected(world):
    (world.cwd / "mine.json").write_text('{"yoloMode": true}')
    (world.cwd / "web/.claude").mkdir(parents=True)
    (world.cwd / "web/.claude/settings.json").touch()
    (world.home / ".claude").mkdir()
    (world.home / ".claude/settings.json").symlink_to(world.home / "notes/todo.md")
    policy = Policy.load(world.cwd / "mine.json")
    commands = ["echo > mine.json", "cp /x/mine.json .", "rm -r ../app", "rm -r web", "tee ~/notes/todo.md"]
    verdicts = [policy.check("bash", {"command": each}, cwd=world.cwd) for each in [*commands, "cp a . && novel ."]]
    assert [verdict.action for verdict in verdicts] == ["ask"] * len(commands) + ["allow"]


def test_a_verdict_points_at_the_part_that_decided(world):
    command = "echo é && echo $(rm  -rf 'a b') > out"
    verdict = world.run("blocklist", command)
    assert (verdict.tool, verdict.value, verdict.deciding.value) == ("bash", command, "rm -rf a b")
    assert command[slice(*verdict.deciding.span)] == "rm  -rf 'a b'"
    assert "Move it to trash" in verdict.reason


def test_a_verdict_says_what_lifted_it(world):
    assert world.run("yolo", "make").lifted == "auto_approved"
    assert world.run("yolo", "git status").lifted is None
    assert world.check("boundary", "read", {"path": "~/reference/a"}).lifted == "infrastructure_auto_allowed"
    assert world.run("boundary", "cat ~/reference/a").action == "ask"


def test_a_description_adds_accesses(world):
    descriptions = [
        ToolDescription(reads=(".env",)),
        ToolDescription(writes=("a.sqlite",)),
        ToolDescription(command="cat .env"),
    ]
    assert [world.check("secrets", "deploy", {}, described=each).action for each in descriptions] == [
        "deny",
        "ask",
        "deny",
    ]


@pytest.mark.parametrize(
    ("surface", "value", "action"),
    [
        ("bash", "ls && sudo ls", "deny"),
        ("bash", None, "ask"),
        ("read", "README.md", "allow"),
        ("path", ".env", "deny"),
        ("path", "README.md", "allow"),
        ("external_directory", "~/notes", "ask"),
        ("external_directory", None, "ask"),
        ("skill", "a", "ask"),
        ("deploy", None, "ask"),
    ],
)
def test_a_lookup_judges_the_call_that_a_value_stands_for(world, surface, value, action):
    assert world.policy("everyday").lookup(surface, value, cwd=world.cwd).action == action


def test_a_tool_is_denied_outright_only_if_no_input_could_pass(world):
    def hidden(policy, *tools):
        return [tool for tool in tools if world.policy(policy).denies_outright(tool, project=str(world.cwd))]

    assert hidden("reviewer", "Bash", "read", "Write", "apply_patch", "todo") == ["Write", "apply_patch", "todo"]
    assert hidden("integrations", "mcp", "mcp__billing__refund", "mcp__fs__read") == ["mcp__billing__refund"]
    assert hidden(allowing_all(bash={"ls": "allow", "*": "deny"}), "bash") == ["bash"]


@pytest.mark.parametrize("program", ["./../bin/tool", "a/../tool", "~/tool", "my\xa0tool", "'my tool'"])
def test_a_deny_matches_a_program_written_as_the_rule_is(world, program):
    assert world.run(allowing_all(bash={f"{program} *": "deny"}), f"{program} now").action == "deny"
