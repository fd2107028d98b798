"""What the arguments of a host's tool make it do."""

import pytest

from permission_system import config
from permission_system.policy import paths
from support.policies import allowing_all

GUARDED = allowing_all(
    bash={"*": "allow", "rm *": "deny"},
    path={"*.env": "deny", "~/.ssh/*": "deny", "vault/*": "deny"},
    external_directory="ask",
    agent={"worker": "deny", "general-purpose": "deny"},
    skill={"deploy": "deny"},
    mcp={"db": "deny"},
    web_fetch={
        "domain:blocked.example": "deny",
        "domain:192.0.2.1": "deny",
        "domain:xn--bcher-kva.example": "deny",
        "https://open.example/admin*": "deny",
    },
)


@pytest.mark.parametrize(
    ("arguments", "action"),
    [
        ({"anything": ".env"}, "deny"),
        ({"query": ".env"}, "deny"),
        ({"anything": "settings.txt"}, "deny"),  # a link into the vault
        ({"edits": [{"at": {"where": [".env"]}}]}, "deny"),
        ({"files": {".env": "new text"}}, "deny"),
        ({"to": "~/.ssh/not-there-yet"}, "deny"),
        ({"to": "~/.ssh/two words"}, "deny"),
        ({"to": "vault/not-there-yet"}, "deny"),
        ({"outputFile": "new.env"}, "deny"),
        ({"uri": "file://{cwd}/%2Eenv"}, "deny"),
        ({"uri": "file://localhost{cwd}/.env"}, "deny"),
        ({"to": ".claude/settings.json"}, "ask"),
        ({"anything": "/etc/passwd"}, "ask"),
        ({"to": "../new"}, "ask"),
        ({"text": "Please do not commit .env"}, "allow"),
        ({"query": "process.env"}, "allow"),
        ({"symbol": "process.env"}, "allow"),
        ({"query": "*.env"}, "allow"),
        ({"url": "https://example.com/a.env"}, "allow"),
        ({"route": "/users/42", "text": "/help", "separator": "/", "more": ".."}, "allow"),
        ({"text": "/etc/passwd is readable by all"}, "allow"),
        ({"repo": "acme/shop", "odd": "a\0b", "odder": "\ud800", "long": "a/" * 5000}, "allow"),
    ],
)
@pytest.mark.parametrize("tool", ["mcp__fs__do", "mcp_fs_do", "custom", "mcp"])
def test_a_string_is_a_path_if_it_names_a_file_or_plainly_is_one(world, tool, arguments, action):
    input = {"tool": "fs:do", "arguments": arguments} if tool == "mcp" else arguments
    assert world.check(GUARDED, tool, input).action == action


@pytest.mark.parametrize(
    ("read", "uri", "action"),
    [
        ("deny", "file://{cwd}/notes.md", "deny"),
        ("ask", "file://localhost{cwd}/notes.md", "ask"),
        ("deny", "file:notes.md", "deny"),
        ("deny", "file://[odd/not/here/two words", "deny"),
        ("deny", "table://users", "allow"),
        ({"*": "deny", "*.md": "allow"}, "file://{cwd}/notes.md", "allow"),
        ("allow", "FI\tLE:{cwd}\\%2Eenv", "deny"),
        ("allow", "file://{cwd}/.claude/settings.json", "allow"),  # only changing it asks
        ("allow", "file://{state}/ledger.db", "deny"),
    ],
)
@pytest.mark.parametrize("tool", ["mcp", "ReadMcpResourceTool"])
def test_a_resource_that_is_a_file_is_judged_as_a_read(world, tool, read, uri, action):
    given = {"uri": uri.format(cwd=world.cwd, state=config.state_dir())}
    input = {"tool": "read_resource", "arguments": given} if tool == "mcp" else given
    policy = allowing_all(read=read, path={"*.env": "deny"})
    assert world.check(policy, tool, {"server": "fs", **input}).action == action


def test_fetching_a_file_is_bound_by_the_catch_all_of_read(world):
    assert world.check(allowing_all(read="deny"), "WebFetch", {"url": f"file://{world.cwd}/a.md"}).action == "deny"


def test_arguments_of_any_depth_are_read(world):
    nested = [".env"]
    for _ in range(5000):
        nested = [nested]
    nested.append(nested)
    assert world.policy(GUARDED).check("custom", {"a": nested}, cwd=world.cwd).deciding.pattern == "*.env"


@pytest.mark.parametrize(
    ("tool", "input", "action"),
    [
        ("read_file", {"file_path": "%2Eenv"}, "deny"),
        ("read_file", {"file_path": "%252eenv"}, "deny"),
        ("read_file", {"file_path": "@/vault/a"}, "deny"),
        ("read_file", {"file_path": "a%20b.md"}, "allow"),
        ("Read", {"file_path": "%2Eenv"}, "allow"),
        ("Read", {"file_path": "keys/../settings.txt"}, "deny"),
        ("list_directory", {"dir_path": "%2E%2E"}, "ask"),
        ("write_file", {"file_path": "%2Egemini/settings.json"}, "ask"),
        ("run_shell_command", {"command": "cat a", "dir_path": "%76ault"}, "deny"),
        ("TodoWrite", {"todos": [{"content": ".env"}]}, "allow"),
        ("WebSearch", {"query": ".env"}, "allow"),
        ("LSP", {"operation": "hover", "filePath": ".env"}, "deny"),
        ("Workflow", {"scriptPath": ".env"}, "deny"),
        ("Agent", {"prompt": "x"}, "deny"),
        ("Agent", {"subagent_type": "Explore"}, "allow"),
        ("Task", {"subagent_type": "Worker"}, "deny"),
        ("invoke_agent", {"agent_name": "worker"}, "deny"),
        ("spawn_agent", {"agent_type": "worker"}, "deny"),
        ("Skill", {"skill": " /deploy"}, "deny"),
        ("Skill", {"skill": "a-plugin:deploy"}, "deny"),
        ("ReadMcpResourceTool", {"server": "db", "uri": "x"}, "deny"),
        ("ReadMcpResourceTool", {"server": "fs", "uri": "file://{cwd}/.env"}, "deny"),
        ("read_mcp_resource", {"uri": "db:table://users"}, "deny"),
        ("list_mcp_resources", {"serverName": "db"}, "deny"),
        ("list_mcp_resources", {"server": "fs"}, "allow"),
        ("Monitor", {"ws": {"url": "wss://blocked.example/"}}, "deny"),
        ("web_fetch", {"prompt": "Compare https://open.example/ with (HTTP://blocked.example)."}, "deny"),
        ("web_fetch", {"url": "https://open.example/", "prompt": "and https://blocked.example"}, "deny"),
        ("WebFetch", {"url": "https://open.example/", "prompt": "Does it link to https://blocked.example?"}, "allow"),
        ("PowerShell", {"command": "Get-ChildItem"}, "ask"),
        ("PowerShell", {"command": "rm x"}, "deny"),
        ("exec_command", {"cmd": "ls", "shell": "/bin/zsh"}, "allow"),
        ("exec_command", {"cmd": "ls", "shell": "./bash"}, "ask"),
        ("exec_command", {"cmd": "ls", "shell": "pwsh"}, "ask"),
        ("local_shell", {"command": ["ls"], "user": "root"}, "ask"),
        ("local_shell", {"command": ["ls"], "env": {"LD_PRELOAD": "./a.so"}}, "ask"),
        ("local_shell", {"command": ["ls"], "env": {"CI": "1"}}, "allow"),
        ("grep_search", {"pattern": "-Oprogram", "dir_path": "src"}, "ask"),
        ("grep_search", {"pattern": "--force", "dir_path": "src"}, "allow"),
    ],
)
def test_a_rule_binds_what_the_host_makes_of_an_argument(world, tool, input, action):
    assert world.check(GUARDED, tool, input).action == action


@pytest.mark.parametrize(
    "address",
    [
        "https://blocked%2Eexample/",
        " https://blo\tcked.example",
        "https://\N{FULLWIDTH LATIN SMALL LETTER B}locked\N{IDEOGRAPHIC FULL STOP}example/",
        "https://bloc\N{SOFT HYPHEN}ked.example/",
        "https:\\\\blocked.example\\@open.example/",
        "https://open.example\\@blocked.example/",
        "blocked.example:8080/a",
        "http://0xC0.0.2.1/",
        "http://3221225985/",
        "http://[::ffff:192.0.2.1]/",
        "https://bücher.example/",
        "https://me@OPEN.example:443/%61dmin",
        "file://{cwd}/.env",
    ],
)
def test_a_denied_address_is_denied_in_any_spelling(world, address):
    assert world.check(GUARDED, "WebFetch", {"url": address}).action == "deny"


def test_every_address_of_a_fetch_needs_an_allow(world):
    policy = {"permission": {"web_fetch": {"domain:a.example": "allow"}}}
    prompts = ["See https://a.example/x", "See https://a.example/x and https://b.example", "See nothing"]
    assert [world.check(policy, "web_fetch", {"prompt": each}).action for each in prompts] == ["allow", "ask", "ask"]


@pytest.mark.parametrize(
    ("tool", "input", "effect"),
    [
        ("Agent", {"isolation": "worktree"}, "read"),
        ("Agent", {"isolation": "remote"}, "unknown"),
        ("Agent", {"mode": "bypassPermissions"}, "unknown"),
        ("CronCreate", {"durable": False}, "read"),
        ("CronCreate", {"durable": True}, "unknown"),
        ("ExitWorktree", {"action": "keep"}, "read"),
        ("ExitWorktree", {"action": "remove"}, "edit"),
        ("ExitWorktree", {"action": "remove", "discard_changes": True}, "destroy"),
        ("Monitor", {"command": "tail README.md"}, "read"),
        ("Monitor", {"ws": {"url": "wss://a.example"}}, "unknown"),
        ("write_stdin", {"chars": "\x03"}, "read"),
        ("write_stdin", {"chars": "ls\n"}, "unknown"),
        ("shell", {"restart": True}, "read"),
    ],
)
def test_an_argument_can_change_a_tools_effect(world, tool, input, effect):
    assert world.check("starter", tool, input).effect == effect


def test_geminis_replace_is_judged_on_the_file_that_it_would_find(world):
    (world.cwd / "vault/old").mkdir(parents=True, exist_ok=True)
    (world.cwd / "vault/old/plan.txt").touch()

    def replace(path, old="a"):
        return world.check(GUARDED, "replace", {"file_path": path, "old_string": old}).action

    assert [replace(path) for path in ("plan.txt", "old/plan.txt", "%70lan.txt")] == ["deny"] * 3
    assert [replace("new/plan.txt"), replace("lan.txt"), replace("plan.txt", old="")] == ["allow"] * 3
    (world.cwd / "plan.txt").touch()
    assert replace("plan.txt") == "allow"


@pytest.mark.parametrize(
    "path",
    [
        "~/.claude.json",
        "~/.claude/shell-snapshots/snapshot-zsh.sh",
        "~/.claude/plugins/cache/a/hooks/hooks.json",
        "~/.claude/plans/../settings.json",
        "~/.gemini/tmp/bin/rg",
        "~/.gemini/trustedFolders.json",
        ".claude/\N{LATIN SMALL LETTER LONG S}ettings.json",
    ],
)
def test_a_file_through_which_a_host_takes_code_or_permissions_always_asks(world, path):
    assert world.check({"yoloMode": True}, "Write", {"file_path": path}).deciding.pattern == "<self-protection>"


def test_names_that_macos_takes_for_one_match_the_same_deny(world, monkeypatch):
    monkeypatch.setattr(paths, "ignores_case", lambda folder: True)
    policy = allowing_all(path={"*/id_rsa": "deny", "caf\xe9/*": "deny"})
    names = ["id_r\N{LATIN SMALL LETTER LONG S}a", "CAFE\N{COMBINING ACUTE ACCENT}/a"]
    assert [world.check(policy, "Read", {"file_path": name}).action for name in names] == ["deny", "deny"]


def test_a_path_through_the_data_volume_is_the_usual_path(world, tmp_path, monkeypatch):
    """Linux has no firmlinks, but a hard link is also one file under two real paths."""
    volume, key = tmp_path.resolve() / "Data", world.home / ".ssh/id_ed25519"
    twin = volume / key.relative_to("/")
    twin.parent.mkdir(parents=True)
    twin.hardlink_to(key)
    twin.with_name("other").touch()
    monkeypatch.setattr(paths, "_DATA_VOLUME", f"{volume}/")

    assert world.run(GUARDED, f"cat {twin}").action == "deny"
    assert paths.resolve(str(twin.with_name("other")), "/") == str(twin.with_name("other"))


@pytest.mark.parametrize(("surface", "tool", "key"), [("skill", "Skill", "skill"), ("agent", "Agent", "subagent_type")])
def test_an_allow_needs_a_names_own_letter_case_and_a_deny_does_not(world, surface, tool, key):
    policy = {"permission": {surface: {"*": "ask", "Notes": "allow", "deploy": "deny"}}}
    actions = [world.check(policy, tool, {key: name}).action for name in ("Notes", "notes", "DEPLOY")]
    assert actions == ["allow", "ask", "deny"]
