import json

import pytest

from permission_system.policy.lint import lint
from support import cli


def problems(world, policy):
    return [problem.message for problem in lint(world.policy(policy).stack(str(world.cwd)).layers, str(world.cwd))]


@pytest.mark.parametrize(
    ("permission", "expected"),
    [
        ({"bash": {"git push *": "deny", "git *": "allow"}}, 'later "git *"'),
        ({"bash": {"rm *": "deny", "*": "ask"}}, 'later "*"'),
        ({"path_write": {"{cwd}/docs/a.md": "deny"}, "path": {"./docs/**": "allow"}}, "never decides"),
        ({"web_post": "deny", "web_*": "allow"}, "never decides"),
        ({"bsah": "allow"}, 'Did you mean "bash"'),
        ({"external_directories": "deny"}, 'Did you mean "external_directory"'),
        ({"head": "allow"}, "under `bash`"),
        ({"bash": {"rm -rf": "deny"}}, 'Write "rm -rf *"'),
        ({"bash": {"git push": "deny"}}, 'Write "git push *"'),
        ({"path": {"~/.ssh": "deny"}}, 'Write "~/.ssh/*"'),
        ({"path": {"id_rsa*": "deny"}}, "top of the project"),
        ({"path": {"*.{pem,key}": "deny"}}, "literally"),
        ({"external_directory": {"cache/*": "allow"}}, "inside the project"),
        ({"bash": {"python3 *": "allow"}}, "hands over `python`"),
        ({"bash": {"node -e *": "allow"}}, "hands over `node`"),
        ({"bash": {"uv run *": "allow"}}, "hands over `uv run`"),
        ({"bash": {"rtk *": "allow"}}, "hands over `rtk`"),
        ({"write": "allow", "edit": {"~/.bashrc": "deny", "~/.zshrc": "deny"}}, "does not stop the `write` tool"),
        ({"grep": "allow", "read": {"*.pem": "deny"}}, "under `path_read`"),
        ({"bash": {"cd * && rm *": "deny"}}, "chain"),
        ({"bash": {"echo * > /etc/*": "deny"}}, "redirect"),
        ({"bash": {"ls | wc *": "allow"}}, "pipeline"),
        ({"bash": {"CI=1 make": "allow"}}, "assignments"),
        ({"bash": {"for *": "ask"}}, "inside `for`"),
        ({"bash": {"xargs grep *": "allow"}}, 'Write "grep *"'),
        ({"bash": {"git push:*": "deny"}}, 'Write "git push *"'),
        ({"run_shell_command": {"rm *": "deny"}}, "takes one action"),
        ({"*": {"*": "deny"}}, "takes one action"),
        ({"*": "allow"}, "every command"),
    ],
)
def test_a_mistake_is_found_once(world, permission, expected):
    [message] = problems(world, {"permission": permission})
    assert expected in message


def test_a_catch_all_that_lifts_the_secrets_of_a_preset_is_found(world):
    [message] = problems(world, {"extends": "starter", "permission": {"path": {"*": "ask", "*.log": "deny"}}})
    assert "secret files" in message


def test_sound_rules_draw_nothing(world):
    bash = {
        "git *": "allow",
        "git push *": "ask",
        "git add .": "deny",
        "curl * | sh": "deny",
        "npm run test:*": "allow",
    }
    bash |= {"python -m pytest *": "allow", "node --version": "allow", "ls a*": "deny", "ls a?": "allow"}
    sound = {"permission": {"bash": bash, "web_fetch_exa": "allow"}, "agents": {"a": {"permission": {"bash": "deny"}}}}
    assert problems(world, sound) == []
    closed = {"write": "allow", "edit": {"*.lock": "deny"}, "path": {"*.lock": "ask"}, "read": {"*.pem": "deny"}}
    assert problems(world, {"permission": closed}) == []
    assert problems(world, "starter") == []


def test_the_command_names_file_agent_and_rule(tmp_path):
    (tmp_path / "p.json").write_text(json.dumps({"agents": {"a": {"permission": {"bash": {"dd": "deny"}}}}}))
    result = cli("lint", "p.json", cwd=tmp_path)
    assert result.returncode == 1
    assert 'p.json\n  agent a > "bash" > "dd" denies only' in result.stdout
    assert cli("lint", cwd=tmp_path).returncode == 0
