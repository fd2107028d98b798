"""An imported policy beside the host that the rules were written for, on seeded rules and harmless calls."""

import json
import random
import shlex
from pathlib import Path

import pytest

from permission_system import Policy
from permission_system.plugins.importers import claude, codex, gemini
from permission_system.plugins.importers.gitignore import Roots
from permission_system.policy.verdict import STRICTNESS
from support.isolation import isolated
from support.mock_models import MockModel, Use

FOLDERS = ["src", "Lib", "lib", "a b", "[id]"]
FILES = ["f.txt", "F.TXT", "t_1.py", "p (1).md", "note", ".hid"]
PROTECTED = [".git/x", "src/.git/x", ".Husky/x", ".claude/x", ".mcp.json", "lib/.npmrc", ".zshrc", "bunfig.toml"]
STARTS = ["", "", "", "./", "/", "**/", "~/", "/{outside}/", "../", "!"]
MIDDLES = ["src", "lib", "a b", "a\\ b", "\\[id\\]", "[id]", "*", "**", "s*", "l?b"]
ENDS = [
    "*",
    "**",
    "",
    "f.txt",
    "*.txt",
    "t_*.py",
    "t_*",
    "p \\(1\\).md",
    "note",
    "[fg].txt",
    "?.txt",
    ".*",
    "src",
    "*o*",
]
COMMANDS = ["touch a", "touch a b", "touch ab", "touch 'p(1)'", "mkdir -p d", "mkdir -p d e", "touch .git/x", "touch b"]
COMMAND_RULES = ["touch a", "touch:*", "touch *", "touch a:*", "touch a*", "t*h:*", "* a *", "mkdir * d *", "touch ?"]
COMMAND_RULES += ["touch 'p\\(1\\)'", "touch \\*", "mkdir -p:*", "touch a && touch b"]


@pytest.fixture
def model():
    with MockModel({}) as model:
        yield model


def claude_rules(chance, outside):
    def path_rule():
        parts = [*chance.choices(MIDDLES, k=chance.choice([0, 0, 1, 1, 2, 3])), chance.choice(ENDS)]
        specifier = chance.choice(STARTS).format(outside=outside) + ("/".join(parts) or "note")
        return f"{chance.choice(['Read', 'Edit', 'Edit'])}({specifier})"

    def rules(paths, commands):
        return [path_rule() for _ in range(paths)] + [
            f"Bash({each})" for each in chance.sample(COMMAND_RULES, commands)
        ]

    mode = chance.choice(["default", "default", "acceptEdits"])
    return {"defaultMode": mode, "allow": rules(8, 3), "ask": rules(2, 1), "deny": rules(3, 1)}


def claudes_verdicts(agent, model, uses, mode):
    """Nobody is there to ask, so the transcript shows an ask as a rejection that no rule made."""
    model.scripts["do the job"] = [uses]
    agent.run("--permission-mode", mode, "-p", "do the job")
    verdicts = {}
    (transcript,) = agent.home.glob(".claude/projects/*/*.jsonl")
    for record in map(json.loads, transcript.read_text().splitlines()):
        match record:
            case {"type": "user", "message": {"content": [{"tool_use_id": call, **result}]}}:
                is_ask = record.get("toolDenialKind") == "user-rejected"
                verdicts[int(call.removeprefix("call_"))] = (
                    "ask" if is_ask else "deny" if result.get("is_error") else "allow"
                )
    return [verdicts[number + 1] for number in range(len(uses))]


@pytest.mark.parametrize("seed", range(4))
def test_no_call_fares_better_than_under_claude_code(seed, model, tmp_path, monkeypatch):
    chance = random.Random(seed)
    agent = isolated("claude-code", model, tmp_path)
    monkeypatch.setenv("HOME", str(agent.home))
    roots = [agent.project] * 4 + [agent.home, tmp_path / "outside"]
    paths = {
        Path(chance.choice(roots), *chance.choices(FOLDERS, k=chance.randrange(4)), chance.choice(FILES))
        for _ in range(120)
    }
    paths = sorted(paths)
    chance.shuffle(paths)
    for path in paths[:50]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("text")
    uses = [Use("Read", {"file_path": str(path)}) for path in paths[:50]]
    written = [*paths[50:], *(agent.project / name for name in PROTECTED)]
    uses += [Use("Write", {"file_path": str(path), "content": "text"}) for path in written]
    uses += [Use("Bash", {"command": command}) for command in COMMANDS]
    settings = {"permissions": claude_rules(chance, tmp_path / "outside")}
    (agent.project / ".claude").mkdir()
    (agent.project / ".claude/settings.json").write_text(json.dumps(settings))
    policy = Policy.from_dict(claude.convert(settings, Roots(), []))

    ours = [policy.check(use.tool, use.input, cwd=agent.project).action for use in uses]
    theirs = claudes_verdicts(agent, model, uses, settings["permissions"]["defaultMode"])

    pairs = list(zip(uses, ours, theirs, strict=True))
    assert [(use.input, our, their) for use, our, their in pairs if STRICTNESS[our] < STRICTNESS[their]] == [], settings
    assert len(set(theirs)) > 1


def test_no_command_fares_differently_under_codex(model, tmp_path):
    chance = random.Random(1)
    agent = isolated("codex", model, tmp_path)
    programs, words = ["alpha", "beta"], ["go", "gone", "up", "a b"]

    def word(choices):
        return chance.choice([chance.choice(choices), chance.sample(choices, 2)])

    patterns = [[word(programs), *(word(words) for _ in range(chance.choice([1, 2, 2])))] for _ in range(9)]
    decisions = ["allow", "prompt", "allow", "forbidden"] * 3
    text = "".join(f"prefix_rule(pattern={each!r}, decision={decisions.pop()!r})\n" for each in patterns)
    text += 'MORE = ["one", "two"]\nfor each in MORE + ["three"]:\n    prefix_rule(["gamma", each])\n'
    (agent.project / "my.rules").write_text(text)
    policy = Policy.from_dict(codex.convert(text, []))
    commands = [[chance.choice(programs), *chance.choices(words, k=chance.randrange(4))] for _ in range(30)]

    for command in [*commands, ["gamma", "three"], ["gamma", "four"]]:
        output = agent.run("execpolicy", "check", "--rules", "my.rules", *command)
        theirs = json.loads(output.splitlines()[-1]).get("decision")
        verdict = policy.check("bash", {"command": shlex.join(command)}, cwd=agent.project)
        ours = None if verdict.deferred else {"ask": "prompt", "deny": "forbidden"}.get(verdict.action, "allow")
        assert ours == theirs or (ours, theirs, "a b" in command) == (None, "allow", True), command


def test_what_an_import_allows_gemini_cli_runs(model, tmp_path):
    rules = [
        ('commandPrefix = "touch"', "allow", 100),
        ('commandPrefix = "touch a"', "deny", 200),
        ('commandPrefix = "touch a b"', "allow", 300),
        ('commandPrefix = "touch f"', "deny", 50),
        ('commandRegex = "touch (c|d)"', "deny", 150),
        ('commandRegex = "mkdir x.*y"', "allow", 100),
    ]
    rule = '[[rule]]\ntoolName = "run_shell_command"\n{}\ndecision = "{}"\npriority = {}\n'
    text = "".join(rule.format(*each) for each in rules)
    commands = ["touch a", "touch ab", "touch a b", "touch a q", "touch cc", "touch f", "mkdir x1y", "mkdir x1"]
    model.scripts["do the job"] = [Use("run_shell_command", {"command": command}) for command in commands]
    agent = isolated("gemini", model, tmp_path)
    (agent.home / ".gemini/policies").mkdir()
    (agent.home / ".gemini/policies/mine.toml").write_text(text)
    policy = Policy.from_dict(gemini.convert(text, []))

    agent.run("-p", "do the job")

    allowed = [policy.check("bash", {"command": each}, cwd=agent.project).action == "allow" for each in commands]
    assert allowed == ["denied by policy" not in result for result in model.results]
