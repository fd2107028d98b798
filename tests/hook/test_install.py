"""`install`, `uninstall` and `doctor`, on settings files as people keep them."""

import json
import os
import shlex
import stat
import subprocess
import sys
import tomllib

import jsonc
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from permission_system.cli import cli
from permission_system.hook.agent_host import agent_hosts
from permission_system.policy import json_text
from support.hooks import ScriptedHost, denial

THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "their-hook"}]}
COMMENTED = """\
// Mine.
{
\t"ui": {"theme": "dark // not a comment"}, /* é */
\t"hooks": {
\t\t"BeforeTool": [
\t\t\t{"hooks": [{"type": "command", "command": "their-hook"}]} // keep
\t\t]
\t} // the end
}"""


@pytest.fixture(autouse=True)
def no_codex_on_the_path(monkeypatch, project):
    monkeypatch.setattr("shutil.which", lambda name: None)
    monkeypatch.chdir(project)


def run(*arguments, status=0):
    result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def settings_of(name, content=None):
    path = agent_hosts()[name].settings_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def gating_handler(name):
    hooks = jsonc.loads(settings_of(name).read_text())["hooks"]
    return hooks.get("PreToolUse", hooks.get("BeforeTool"))[-1]["hooks"][0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("claude-code", json.dumps({"model": "opus", "hooks": {"PreToolUse": [THEIRS]}}, indent=2) + "\n"),
        ("claude-code", '\ufeff{\r\n    "env": {"A": "é"},\r\n    "big": 1.0e400\r\n}\r\n'),
        ("claude-code", '{\r\n  "mixed": 1,\n  "endings": 2\r\n}'),
        ("codex", json.dumps({"hooks": {"Stop": [THEIRS]}})),
        ("codex", "{}"),
        ("gemini", COMMENTED),
        ("gemini", COMMENTED.replace("\n", "\r\n")),
    ],
)
def test_install_can_be_repeated_and_uninstall_gives_back_the_same_bytes(name, content):
    path = settings_of(name, content)
    assert "Would change" in run("install", name, "--dry-run")
    assert path.read_bytes() == content.encode()

    shown = run("install", name)
    assert f"-I -m permission_system hook {name}" in shown
    assert ("suggest --from-host" in shown) is (name != "gemini")  # its transcripts are not read
    installed = path.read_bytes()
    assert "already installed" in run("install", name)
    assert path.read_bytes() == installed

    run("uninstall", name)
    assert path.read_bytes() == content.encode()
    assert "not installed" in run("uninstall", name)


def test_links_and_modes_are_kept(tmp_path):
    (real := tmp_path / "dotfiles.json").write_text("{}")
    real.chmod(0o640)
    settings_of("claude-code").symlink_to(real)
    os.link(settings_of("gemini", "{}"), twin := tmp_path / "twin.json")

    run("install", "claude-code")
    run("install", "gemini")

    assert settings_of("claude-code").is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o640
    assert "hooks" in json.loads(real.read_text()) and "hooks" in json.loads(twin.read_text())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a": ', "not valid JSON"),
        ("[]", "must be a JSON object"),
        ('{"hooks": {"Stop": {}}}', "must be a list"),
        ('{"hooks": {}, "hooks": {}}', "twice"),
        ("{} // Claude Code would ignore this whole file", "would run no hook"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_cannot_take_the_hook_is_refused_and_left_alone(content, cause):
    before = (path := settings_of("claude-code", content)).read_bytes()
    assert cause in run("install", "claude-code", status=1)
    assert path.read_bytes() == before


def test_neither_of_codexs_files_changes_unless_both_can():
    (config := settings_of("codex").with_name("config.toml")).write_text('model = "a"\n')
    config.chmod(0o444)
    assert "read-only" in run("install", "codex", status=1)
    assert not settings_of("codex").exists()


def test_a_bom_that_would_hide_the_hook_from_its_host_is_dropped():
    path = settings_of("codex", "\ufeff{}")
    assert "byte order mark" in run("install", "codex")
    assert "hooks" in json.loads(path.read_text())


def test_an_older_entry_is_replaced_and_its_neighbour_kept():
    old = {"type": "command", "command": "'/old place/python' -I -m permission_system hook claude-code"}
    mention = {"type": "command", "command": "echo permission-system hook claude-code"}
    path = settings_of("claude-code", json.dumps({"hooks": {"Stop": [{"hooks": [old, mention]}]}}))
    run("install", "claude-code")
    first, second = json.loads(path.read_text())["hooks"]["Stop"]
    assert first == {"hooks": [mention]}
    assert shlex.split(second["hooks"][0]["command"])[0] == sys.executable


def test_other_codex_hooks_stay_trusted_when_ours_leaves_their_list():
    path = settings_of("codex")
    (config := path.with_name("config.toml")).write_text('model = "a"  # mine\n')
    run("install", "codex")
    hooks = json.loads(path.read_text())
    hooks["hooks"]["Stop"].append(THEIRS)
    path.write_text(json.dumps(hooks))
    with config.open("a") as file:
        file.write(f'\n# theirs\n[hooks.state."{path}:stop:1:0"]\ntrusted_hash = "t"\n\n# next\n[tui]\nb = 1\n')

    run("uninstall", "codex")

    state = {f"{path}:stop:0:0": {"trusted_hash": "t"}}
    assert tomllib.loads(config.read_text()) == {"model": "a", "hooks": {"state": state}, "tui": {"b": 1}}
    assert all(comment in config.read_text() for comment in ("# mine", "# theirs", "# next"))


def test_a_repository_cannot_shadow_the_hook_and_a_missing_python_blocks(project):
    (project / "permission_system.py").write_text("print('{}')")
    run("install", "gemini")
    command, call = gating_handler("gemini")["command"], json.dumps(ScriptedHost("gemini", project).shell_call("rm a"))
    options = {
        "shell": True,
        "input": call,
        "text": True,
        "capture_output": True,
        "env": os.environ | {"PYTHONPATH": "."},
    }

    assert denial(json.loads(subprocess.run(command, **options).stdout))
    gone = subprocess.run(command.replace(sys.executable, "/gone/python"), **options)
    assert gone.returncode == 2 and gone.stderr


def test_install_says_what_changes_and_how_to_get_quieter(home):
    assert '"extends": "develop"' in run("install", "claude-code")
    (home / "policy.json").unlink()

    shown = " ".join(run("install", "claude-code").split())

    assert "the starter applies" in shown
    assert "init --preset develop" in shown


def test_doctor_also_lints_the_policy(project, home):
    (home / "policy.json").write_text('{"permission": {"bash": {"git push *": "deny", "git *": "allow"}}}')
    run("install", "claude-code")
    assert '"git push *"' in run("doctor")


def test_doctor_passes_sound_hooks_and_names_each_fault(project, home):
    assert "No agent is gated" in run("doctor", status=1)
    for name in agent_hosts():
        run("install", name)
    assert run("doctor").count(" ok ") == 5 * len(agent_hosts())

    def fault(name, path, old, new):
        sound = path.read_text()
        assert old in sound
        path.write_text(sound.replace(old, new))
        output = run("doctor", name, status=1)
        path.write_text(sound)
        return output

    (local := project / ".claude/settings.local.json").parent.mkdir()
    local.write_text("{}")
    assert "disableAllHooks" in fault("claude-code", local, "{}", '{"disableAllHooks": true}')
    assert "PreToolUse must" in fault(
        "claude-code", settings_of("claude-code"), '"PreToolUse": [{', '"PreToolUse": [{"matcher": "a", '
    )
    assert "Codex skips it" in fault("codex", settings_of("codex"), '"timeout": 60', '"timeout": 61')
    (folders := settings_of("gemini").with_name("trustedFolders.json")).write_text("{}")
    assert "runs no hooks in this folder" in fault("gemini", folders, "{}", json.dumps({str(project): "DO_NOT_TRUST"}))
    assert "its timeout" in fault("gemini", settings_of("gemini"), "86460000", "86460")
    assert "if the hook crashed" in fault("gemini", settings_of("gemini"), " || exit 2", "")
    assert "not found" in fault("gemini", settings_of("gemini"), sys.executable, "/gone/python")
    assert "policy.json" in fault("gemini", home / "policy.json", "{", "{{")


GAPS = st.sampled_from(["", " ", "\n", "\n\t", " \r\n", " // ], {\n", '/* "a", */'])


@st.composite
def json_texts(draw, depth=0):
    kind = draw(st.sampled_from("[{" if depth == 0 else "[{vv" if depth < 3 else "v"))
    if kind == "v":
        return json.dumps(draw(st.sampled_from([1, None, 'a", // }', "\\"])))
    keys = [f'"k{at}"{draw(GAPS)}:' * (kind == "{") for at in range(draw(st.integers(0, 3)))]
    items = [f"{draw(GAPS)}{key}{draw(json_texts(depth + 1))}{draw(GAPS)}" for key in keys]
    return kind + (",".join(items) or draw(GAPS)) + {"[": "]", "{": "}"}[kind]


@given(json_texts(), st.data())
def test_an_edit_changes_one_value_and_keeps_every_comment(text, data):
    def comments(text):
        return text.count("// ], {"), text.count('/* "a", */')

    value = json_text.load(text)
    longer = json_text.append(text, [], {"new": 1}, "new" if isinstance(value, dict) else None)
    assert json_text.load(longer) == (value | {"new": {"new": 1}} if isinstance(value, dict) else [*value, {"new": 1}])
    assert comments(longer) == comments(text)

    value = json_text.load(longer)
    step = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    shorter = json_text.remove(longer, [step])
    del value[step]
    assert (json_text.load(shorter), comments(shorter)) == (value, comments(text))
