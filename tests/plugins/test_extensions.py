"""The `register_*` hooks, with plugins that are installed as pip would install them."""

import importlib.metadata
import json
import re
import sys
import zipfile

import pytest

from permission_system import PermissionSystem, PluginError, Policy, hookimpl
from permission_system.plugin_manager import installed
from permission_system.plugin_manager.extensions import ExtensionPoint
from support import ROOT, cli

HEAD = "import click\nfrom permission_system import hookimpl\n"
BROKEN = "import no_such_module\n"
LISTENER = HEAD + "@hookimpl\ndef permissions_ready(): ...\n"
ANNOUNCES_IMPORT = "import sys\nprint('IMPORTED', file=sys.stderr)\n"


def from_manual(hook):
    return re.search(rf"### {hook}\n.*?```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)[1]


def registering(hook, arguments):
    return HEAD + f"@hookimpl\ndef {hook}(register):\n    register({arguments})\n"


COMMAND = from_manual("register_commands")
IMPORTER = from_manual("register_importers")


def test_a_plugins_command_runs(install):
    install("acme", COMMAND)
    assert cli("waiting").stdout == "no\n"


def test_help_lists_plugins_commands_in_a_section_of_their_own(install):
    assert "From plugins" not in cli("--help").stdout
    install("acme", COMMAND)
    assert cli("--help").stdout.endswith("From plugins:\n  waiting  Say whether a prompt waits for an answer.\n")


def test_a_misspelt_command_is_matched_with_plugins_too(install):
    install("acme", COMMAND)
    assert "'waiting'" in cli("wating").stderr


@pytest.mark.parametrize(
    "line", ["permission-system waiting", "python -m permission_system waiting", "uv run permission-system waiting"]
)
def test_an_agent_cannot_run_a_plugins_command(install, line):
    install("acme", COMMAND)
    with PermissionSystem(Policy.from_dict({"permission": {"*": "allow"}})) as system:
        assert system.session().authorize("bash", {"command": line}).resolution == "policy_deny"


@pytest.mark.parametrize(
    ("hook", "arguments", "cause"),
    [
        ("register_commands", "click.Command('log')", "'log' is built in"),
        ("register_commands", "click.Command('--help')", "cannot be typed"),
        ("register_commands", "print", "takes a click.Command"),
        ("register_importers", "'toml'", "takes an Importer"),
        ("register_presets", "'starter', {}", "'starter' is built in"),
        ("register_effects", "{'git': '@read'}", "git"),
        ("register_hosts", "'acme'", "Host"),
    ],
)
def test_the_plugins_command_names_the_plugin_the_hook_and_the_mistake(install, hook, arguments, cause):
    install("acme", registering(hook, arguments))
    (status,) = [each for each in json.loads(cli("plugins", "--json").stdout) if each["name"] == "acme"]
    assert re.search(f"{hook}: Plugin acme .*{cause}", status["problem"])


def test_a_plugins_host_has_its_tool_judged_as_a_shell(install):
    install("acme", from_manual("register_hosts"))
    assert cli("check", "--tool", "acme_run", "--input", '{"script": "cat .env"}').returncode == 4


def test_a_built_in_command_is_not_replaced(install):
    install("acme", registering("register_commands", "click.Command('log')"))
    assert cli("log").stderr == "No decisions yet.\n"


def test_a_broken_plugin_is_reported_once_and_help_goes_on(install):
    install("acme", BROKEN + COMMAND)
    result = cli("--help")
    assert result.returncode == 0
    assert result.stderr.count("no_such_module") == 1


def test_the_command_of_a_broken_plugin_says_what_is_wrong(install):
    install("acme", BROKEN + COMMAND)
    assert "no_such_module" in cli("waiting").stderr


def test_a_disabled_plugin_adds_nothing(install, settings):
    install("acme", ANNOUNCES_IMPORT + COMMAND)
    settings(plugins={"acme": {"enabled": False}})
    result = cli("waiting")
    assert "No such command" in result.stderr
    assert "IMPORTED" not in result.stderr


@pytest.mark.parametrize(
    "words",
    [
        ["check", "git status"],
        ["log"],
        ["uninstall", "codex"],
        ["init", "--preset", "strict"],
        ["import", "--from", "pi", "x"],
    ],
)
def test_built_in_names_import_no_plugin(install, words, monkeypatch, tmp_path):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    install(
        "acme",
        ANNOUNCES_IMPORT + COMMAND + IMPORTER + from_manual("register_presets") + registering("register_effects", "{}"),
    )
    assert "IMPORTED" not in cli(*words).stderr


def test_help_imports_no_plugin_that_only_listens(install):
    install("acme", ANNOUNCES_IMPORT + LISTENER)
    assert cli("--help").stderr == ""


@pytest.mark.parametrize(("name", "options"), [("a.blocklist", []), ("a.txt", ["--from", "blocklist"])])
def test_a_plugins_importer_is_named_or_guessed(install, tmp_path, name, options):
    install("acme", IMPORTER)
    (file := tmp_path / name).write_text("\ufeffnc\r\ntelnet\r\n")
    result = cli("import", file, *options)
    assert json.loads(result.stdout)["permission"] == {"bash": {"nc *": "deny", "telnet *": "deny"}}
    assert "Read as a list of programs" in result.stderr
    assert "with any arguments" in result.stderr


def importer(recognises, convert):
    source = registering(
        "register_importers", f"Importer('acme', 'Acme', lambda file: {recognises}, lambda file: {convert})"
    )
    return "from permission_system import Importer\n" + source


@pytest.mark.parametrize(
    ("text", "title"),
    [('{"acme": 1, "permissions": {}}', "Acme"), ('{"permissions": {}}', "Claude"), ('prefix_rule(["ls"])', "Codex")],
)
def test_a_plugin_is_asked_first_and_leaves_other_files_to_the_built_in_importers(install, tmp_path, text, title):
    install("acme", importer("'acme' in file.json()", "{}"))
    (file := tmp_path / "rules").write_text(text)
    assert f"Read as {title}" in cli("import", file).stderr


@pytest.mark.parametrize(
    ("recognises", "convert", "cause"),
    [
        ("1 / 0", "{}", "acme failed"),
        ("True", "1 / 0", "acme failed"),
        ("True", "{'permission': {'bash': 'yes'}}", "yes"),
    ],
)
def test_a_faulty_importer_writes_nothing(install, tmp_path, recognises, convert, cause):
    install("acme", importer(recognises, convert))
    (file := tmp_path / "rules").write_text("x")
    assert re.match(f"Error: .*{cause}", cli("import", file, "-o", tmp_path / "out.json").stderr)
    assert not (tmp_path / "out.json").exists()


@pytest.fixture
def point():
    return ExtensionPoint("register_presets", lambda name: {name: name.upper()})


def test_a_plugin_that_is_passed_in_counts_for_its_system_alone():
    class Mine:
        @hookimpl
        def register_presets(self, register):
            register("mine", {})

    point = ExtensionPoint("register_presets", lambda name, policy: {name: policy})
    with PermissionSystem(Policy.from_dict({}), plugins=[Mine()]) as system:
        assert point.find("mine", system.plugins) == {}
        assert point.find("mine") is None


def test_a_host_that_is_passed_in_is_refused():
    class Mine:
        @hookimpl
        def register_hosts(self, register): ...

    with pytest.raises(PluginError, match=r"Mine.*register_hosts needs an installed plugin"):
        PermissionSystem(Policy.from_dict({}), plugins=[Mine()])


def test_neither_of_two_plugins_gets_a_name_that_both_register(install, point):
    for name in ("one", "two"):
        install(name, registering("register_presets", "'same'"))
    with pytest.raises(PluginError, match="one and two both register 'same'"):
        point.find("same")


def test_a_plugin_that_fails_half_way_adds_nothing(install, point):
    install("acme", registering("register_presets", "'first'") + "    1 / 0")
    assert point.added().items == {}


def test_a_broken_plugin_that_might_have_the_hook_is_an_error(install, point):
    install("acme", BROKEN + registering("register_presets", "'a'"))
    with pytest.raises(PluginError, match="no_such_module"):
        point.all()


def test_a_broken_notifier_changes_nothing(install, point):
    install("acme", BROKEN + LISTENER)
    assert point.all() == {}


def test_a_plugin_in_a_zip_file_is_found(point, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.writestr("zipped.py", registering("register_presets", "'a'"))
        archive.writestr("zipped-1.dist-info/METADATA", "Name: zipped\nVersion: 1\n")
        archive.writestr("zipped-1.dist-info/entry_points.txt", "[permission_system]\nzipped = zipped\n")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "app.zip")])
    assert point.all() == {"a": "A"}


def test_entry_points_are_read_as_importlib_reads_them(tmp_path, monkeypatch):
    declared = "[console_scripts]\nx = x:main\n[permission_system]\n# no = no\n a = acme.a : Outer.Inner [extra]\n"
    for folder, record, text in [
        ("late", "acme_tools-1.dist-info/METADATA", "[permission_system]\nshadowed = old\n"),
        ("early", "Acme.Tools-2.dist-info/METADATA", f"{declared}\nb=acme.b\n[other]\nc = c\n"),
        ("early", "egg.egg-info/PKG-INFO", "[permission_system]\negg = egg\n"),
    ]:
        (metadata := tmp_path / folder / record).parent.mkdir(parents=True)
        metadata.write_text(f"Metadata-Version: 2.1\nName: {metadata.parent.stem.partition('-')[0]}\nVersion: 2\n")
        metadata.with_name("entry_points.txt").write_text(text)
        monkeypatch.syspath_prepend(tmp_path / folder)
    expected = [
        (each.name, each.module, each.attr, f"{each.dist.name} {each.dist.version}")
        for each in importlib.metadata.entry_points(group="permission_system")
    ]
    assert sorted(installed.entry_points()) == sorted(expected)
    assert {name for name, *_ in expected} & {"a", "b", "egg", "shadowed"} == {"a", "b", "egg"}
